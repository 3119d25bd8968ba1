//! Installs uv and deno from their makers' Python packages, pinned by hash in `setup.txt`.
//!
//! The download is left to a package manager of the host, which knows the user's mirror, proxy and CA.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::error::{Context, Error, Result};

/// The hint for a program that [`install`] can fetch.
pub const RUN_SETUP: &str = "run `sandboxctl setup` (for the system service, `sudo sandboxctl setup`)";

const PINS: &str = include_str!("setup.txt");

/// Runs the host's pip or, failing that, the pip wheel that Python keeps for new virtual environments.
const RUN_PIP: &str = r#"
import glob, importlib.util, os, runpy, sys, sysconfig
if not importlib.util.find_spec("pip"):
    bundled = os.path.join(sysconfig.get_path("stdlib"), "ensurepip", "_bundled")
    for folder in filter(None, [bundled, sysconfig.get_config_var("WHEEL_PKG_DIR"), "/usr/share/python-wheels"]):
        sys.path += glob.glob(os.path.join(glob.escape(folder), "pip-*.whl"))
runpy.run_module("pip", run_name="__main__", alter_sys=True)
"#;

/// In order of preference.
const DOWNLOADERS: [Downloader; 2] = [
    Downloader {
        program: "python3",
        leading: &["-I", "-c", RUN_PIP],
        // Only the native program is kept, so the Python version that its wrapper needs does not matter.
        install: &["install", "--no-user", "--no-compile", "--ignore-requires-python"],
    },
    // A copy, because a hard link would share its mode and contents with uv's cache.
    Downloader { program: "uv", leading: &[], install: &["pip", "install", "--link-mode=copy"] },
];

/// A program that [`install`] can fetch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Installable {
    /// The Python package manager.
    Uv,
    /// The JavaScript and TypeScript runtime.
    Deno,
}

impl Installable {
    pub const ALL: [Self; 2] = [Self::Uv, Self::Deno];

    /// The name of the program, and of its package.
    pub fn name(self) -> &'static str {
        match self {
            Self::Uv => "uv",
            Self::Deno => "deno",
        }
    }

    fn requirement(self) -> &'static str {
        let start = format!("{}==", self.name());
        PINS.split("\n\n").find(|entry| entry.starts_with(&start)).expect("setup.txt pins every program")
    }
}

/// Installs `program` as the single file `into/NAME` and returns its absolute path.
///
/// Blocks until it is done, with the package manager's progress on stderr. A failure leaves an earlier
/// installation as it was.
pub fn install(program: Installable, into: &Path) -> Result<PathBuf> {
    install_with(&DOWNLOADERS, program, into)
}

fn install_with(managers: &[Downloader], program: Installable, into: &Path) -> Result<PathBuf> {
    let name = program.name();
    let manager = managers.iter().find(|manager| manager.is_present()).ok_or_else(|| {
        Error::new(format!("cannot install {name}: found neither pip nor uv to download it with")).hint(
            format!("install your distribution's `python3-pip` package, or put `{name}` on PATH yourself"),
        )
    })?;

    let action = || format!("install {name} in `{}`", into.display());
    let into = std::path::absolute(into).cannot(action)?;
    fs::create_dir_all(&into).and_then(|()| open_to_all(&into)).cannot(action)?;
    // Beside the destination, since a rename cannot cross file systems.
    let staging = tempfile::Builder::new().prefix(".install-").tempdir_in(&into).cannot(action)?;
    let fetched = manager.fetch(program, staging.path())?;

    let destination = into.join(name);
    open_to_all(&fetched)
        .and_then(|()| File::open(&fetched)?.sync_all())
        .and_then(|()| fs::rename(&fetched, &destination))
        .cannot(action)?;
    Ok(destination)
}

/// A sandbox may run as another user than the one who installs, whatever that one's umask.
fn open_to_all(path: &Path) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(0o755))
}

/// A package manager that takes pip's options.
struct Downloader {
    program: &'static str,
    /// The arguments of every call.
    leading: &'static [&'static str],
    /// The arguments that start an installation.
    install: &'static [&'static str],
}

impl Downloader {
    fn command(&self) -> Command {
        let mut command = Command::new(self.program);
        // The current folder could hold a `uv.toml`, a `.python-version` or a module named `pip`.
        command.current_dir("/").args(self.leading).stdin(Stdio::null());
        command
    }

    fn is_present(&self) -> bool {
        self.command().arg("--version").output().is_ok_and(|output| output.status.success())
    }

    /// Unpacks the package under `staging`, and returns the path of its program.
    fn fetch(&self, program: Installable, staging: &Path) -> Result<PathBuf> {
        let action = || format!("download {}", program.name());
        let requirements = staging.join("requirements.txt");
        let target = staging.join("target");
        fs::write(&requirements, program.requirement()).cannot(action)?;
        let status = self
            .command()
            .args(self.install)
            // `--target` also makes it lawful on a system whose Python is externally managed (PEP 668).
            .args(["--require-hashes", "--only-binary=:all:", "--no-deps", "--target"])
            .arg(&target)
            .arg("-r")
            .arg(&requirements)
            .env("TMPDIR", staging)
            // As variables, because an older pip rejects options that it does not know.
            .env("PIP_DISABLE_PIP_VERSION_CHECK", "1")
            .env("PIP_REQUIRE_VIRTUALENV", "0")
            .env("PIP_ROOT_USER_ACTION", "ignore")
            .stdout(io::stderr())
            .status()
            .cannot(action)?;
        if !status.success() {
            return Err(Error::new(format!("cannot {}: the package manager failed ({status})", action()))
                .hint("its message is above; it takes its mirror, proxy and CA from its own settings"));
        }
        Ok(target.join("bin").join(program.name()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ABSENT: Downloader = Downloader { program: "false", leading: &[], install: &[] };

    /// Unpacks a private `deno` that holds the requirement it was given, then exits with the status in `$1`.
    const FAKE: &str = r#"
        [ "$1" = --version ] && exit
        umask 077 && mkdir -p "$6/bin" && cp "$8" "$6/bin/deno" && exit "$1"
    "#;

    fn fake(install: &'static [&'static str]) -> Downloader {
        Downloader { program: "sh", leading: &["-c", FAKE, "sh"], install }
    }

    fn names(folder: &Path) -> Vec<std::ffi::OsString> {
        fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name()).collect()
    }

    #[test]
    fn each_program_has_one_pin_with_hashes() {
        for program in [Installable::Uv, Installable::Deno] {
            let requirement = program.requirement();
            assert_eq!(requirement.matches("==").count(), 1, "{requirement}");
            assert!(requirement.matches("--hash=sha256:").count() >= 2, "{requirement}");
        }
    }

    #[test]
    fn the_first_manager_present_leaves_one_file_that_all_can_run() {
        let into = tempfile::tempdir().unwrap();
        fs::set_permissions(&into, Permissions::from_mode(0o700)).unwrap();
        let path = install_with(&[ABSENT, fake(&["0"])], Installable::Deno, into.path()).unwrap();
        assert_eq!(fs::read_to_string(&path).unwrap(), Installable::Deno.requirement());
        assert_eq!(names(into.path()), ["deno"]);
        for path in [&path, into.path()] {
            assert_eq!(fs::metadata(path).unwrap().permissions().mode() & 0o777, 0o755);
        }
    }

    #[test]
    fn a_failure_keeps_the_old_program_and_leaves_no_other_file() {
        let into = tempfile::tempdir().unwrap();
        fs::write(into.path().join("deno"), "old").unwrap();
        let error = install_with(&[fake(&["3"])], Installable::Deno, into.path()).unwrap_err();
        assert_eq!(error.message, "cannot download deno: the package manager failed (exit status: 3)");
        assert_eq!(names(into.path()), ["deno"]);
        assert_eq!(fs::read_to_string(into.path().join("deno")).unwrap(), "old");
    }

    #[test]
    fn with_no_manager_the_hint_names_the_package() {
        let into = tempfile::tempdir().unwrap();
        let error = install_with(&[ABSENT], Installable::Uv, into.path()).unwrap_err();
        assert!(error.hint.unwrap().contains("python3-pip"));
    }
}
