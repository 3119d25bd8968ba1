//! The payload's process, from fork to exec.

use std::convert::Infallible;
use std::ffi::{CString, OsStr};
use std::fs::File;
use std::io::BufReader;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{OFlag, open};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::SigSet;
use nix::sys::stat::Mode;
use nix::unistd::{Pid, chdir, execve};

use crate::sandbox::confinement::{Confinement, follow};
use crate::sandbox::failure::{During, SetupFailure, Step};
use crate::sandbox::packed::unpack;
use crate::sandbox::plan::{Command, Plan};
use crate::sandbox::protocol::SandboxReport;
use crate::sandbox::wire;
use crate::sys::{fd, process, tty};

/// Descriptors 0 to 4.
pub const STREAMS: usize = 5;
const REQUEST: usize = 3;

/// Confines this process, and `then` goes on with the gate.
pub fn main(
    confinement: &Confinement,
    ruleset: OwnedFd,
    gate: OwnedFd,
    then: impl FnOnce(&OwnedFd) -> Result<Infallible, SetupFailure>,
) {
    // Above the numbers that the streams take, so that a failed exec can still be reported.
    let gate = fd::lift(gate, STREAMS).expect("a spare descriptor");
    let Err(failure) = confine(confinement, ruleset, &gate).and_then(|()| then(&gate));
    let _ = wire::send(&gate, &SandboxReport::Failed(failure), &[]);
    process::exit(127);
}

/// Call it once the process has sent its descriptors. A send fails once all runs have more in flight than the sender's
/// limit, so one run could keep every other from starting. See ETOOMANYREFS in unix(7).
pub fn limit_open_files(pid: Pid, plan: &Plan) -> Result<(), SetupFailure> {
    process::lower_limit(pid, libc::RLIMIT_NOFILE, plan.limits.open_files).during(Step::Rlimits)
}

fn confine(confinement: &Confinement, ruleset: OwnedFd, gate: &OwnedFd) -> Result<(), SetupFailure> {
    SigSet::empty().thread_set_mask().during(Step::Fork)?;
    let listener = follow(&confinement.payload, Some(ruleset.as_fd()))?;
    wire::send(gate, &SandboxReport::Confined, Vec::from_iter(listener.iter().map(AsFd::as_fd)).as_slice())
        .during(Step::Seccomp)
}

/// Waits for the run's one command, and execs it.
pub fn start(gate: &OwnedFd, pipes: &[OwnedFd]) -> Result<Infallible, SetupFailure> {
    let Some((command, _)) = wire::receive::<Command>(gate).during(Step::Streams)? else { process::exit(0) };
    if let Some(folder) = &command.unpack_into {
        let request = File::from(pipes[REQUEST].try_clone().during(Step::Streams)?);
        unpack(BufReader::with_capacity(64 << 10, request), folder.as_ref())
            .during(Step::place(folder.as_ref()))?;
    }
    prepare(&command, pipes, |master| wire::send(gate, &SandboxReport::Terminal, &[master]))?;
    exec(&command).during(Step::Exec)
}

/// Enters the command's folder, and puts its streams in place.
pub fn prepare(
    command: &Command,
    pipes: &[OwnedFd],
    send_terminal: impl FnOnce(BorrowedFd) -> std::io::Result<()>,
) -> Result<(), SetupFailure> {
    chdir(command.cwd.as_os_str()).during(Step::EnterFolder(command.cwd.display().to_string()))?;
    if let Some(bytes) = command.stack {
        let (_, hard) = getrlimit(Resource::RLIMIT_STACK).during(Step::Rlimits)?;
        setrlimit(Resource::RLIMIT_STACK, bytes.min(hard), hard).during(Step::Rlimits)?;
    }
    let terminal =
        command.terminal.map(|size| open_terminal(size, send_terminal)).transpose().during(Step::Terminal)?;

    let mut streams: Vec<BorrowedFd> =
        pipes.iter().take(if command.runner { STREAMS } else { 3 }).map(AsFd::as_fd).collect();
    if let Some(terminal) = &terminal {
        streams[..2].fill(terminal.as_fd());
    }
    if command.merge_stderr {
        streams[2] = streams[1];
    }
    fd::place_for_exec(&streams).during(Step::Streams)?;
    // Its number may be one that a stream has now.
    std::mem::forget(terminal);
    Ok(())
}

fn open_terminal(
    size: (u16, u16),
    send: impl FnOnce(BorrowedFd) -> std::io::Result<()>,
) -> std::io::Result<OwnedFd> {
    let master = open("/dev/ptmx", OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC, Mode::empty())?;
    let terminal = tty::adopt_peer(master.as_fd())?;
    tty::resize(master.as_fd(), size)?;
    send(master.as_fd())?;
    Ok(terminal)
}

/// Like execvpe(3), which would search our `PATH` and not the command's.
pub fn exec(command: &Command) -> nix::Result<Infallible> {
    let text = |bytes: &OsStr| CString::new(bytes.as_bytes()).map_err(|_| Errno::EINVAL);
    let argv = command.argv.iter().map(|arg| text(arg)).collect::<Result<Vec<_>, _>>()?;
    let env = command.env.iter().map(|(name, value)| text(format!("{name}={value}").as_ref()));
    let env = env.collect::<Result<Vec<_>, _>>()?;
    let program = command.argv.first().filter(|program| !program.is_empty()).ok_or(Errno::ENOENT)?;
    let search =
        if program.as_bytes().contains(&b'/') { "" } else { command.env.get("PATH").map_or("", |path| path) };

    let mut cause = Errno::ENOENT;
    for folder in search.split(':') {
        let path = text(Path::new(folder).join(program).as_os_str())?;
        match execve(&path, &argv, &env) {
            Err(Errno::ENOENT | Errno::ENOTDIR) => {}
            Err(Errno::EACCES) => cause = Errno::EACCES,
            // A script with no #! line.
            Err(Errno::ENOEXEC) => {
                return execve(c"/bin/sh", &[&[c"sh".into(), path], &argv[1..]].concat(), &env);
            }
            other => return other,
        }
    }
    Err(cause)
}
