//! `sandboxctl` has no engine. For all but a few commands to a daemon, it execs the `sandboxd` beside it.

use std::env::args_os;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use super::output::printable;
use crate::error::{Context, Error, Result};

const RELEASE: &str = env!("CARGO_PKG_VERSION");

/// With the release, this is the first argument. A `sandboxd` that does not know the flag quotes it in its error.
const FLAG: &str = "--needs-sandboxd-";

const REINSTALL: &str = "install sandboxd and sandboxctl of one release in the same folder";

/// Has `sandboxd` carry out our command line, in this process. Returns only if it cannot be started.
pub fn to_sandboxd() -> Result<u8> {
    let ourselves = sandboxctl_path()?;
    let sandboxd = ourselves.with_file_name("sandboxd");
    let error = Command::new(&sandboxd)
        .arg0(ourselves)
        .arg(format!("{FLAG}{RELEASE}"))
        .args(args_os().skip(1))
        .exec();
    Err(Error::new(format!("this command needs {}, which cannot be run: {error}", sandboxd.display()))
        .hint(REINSTALL))
}

/// The release of the `sandboxctl` that started this `sandboxd`, if one did.
pub fn requested_release() -> Option<String> {
    Some(args_os().nth(1)?.to_str()?.strip_prefix(FLAG)?.into())
}

/// Fails unless `release` is ours.
pub fn accept(release: &str) -> Result<()> {
    if release != RELEASE {
        let release = printable(release);
        let error = format!("this is sandboxctl {release}, but the sandboxd beside it is {RELEASE}");
        return Err(Error::new(error).hint(REINSTALL));
    }
    // Lists of processes must not show this as a daemon.
    nix::sys::prctl::set_name(c"sandboxctl").cannot(|| "name this process")
}

/// The command line that `sandboxctl` was given.
pub fn command_line() -> Vec<OsString> {
    let mut line = Vec::from_iter(args_os());
    if requested_release().is_some() {
        line.remove(1);
    }
    line
}

pub fn sandboxctl_path() -> Result<PathBuf> {
    match (requested_release(), args_os().next()) {
        (Some(_), Some(path)) => Ok(path.into()),
        _ => std::env::current_exe().cannot(|| "find this program's path"),
    }
}
