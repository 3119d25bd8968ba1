//! Starts one of the operator's own programs on the host, with some paths hidden from it.
//!
//! This is no sandbox: the program keeps the user's files and network. It gets user, mount and pid namespaces,
//! so that it can reach neither those paths nor the engine's process, and so that all its children end with it.
//!
//! | Process | Does |
//! |---|---|
//! | this program, started afresh | makes the namespaces, and waits |
//! | pid 1 | covers the paths, reaps, and exits once the program has or the engine closes standard input |
//! | the program | runs with no capability |

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use nix::mount::{MsFlags, mount};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sched::{CloneFlags, unshare};
use nix::sys::prctl;
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, getegid, geteuid, getpid, setsid};
use serde::{Deserialize, Serialize};

use super::confinement::follow;
use super::failure::Step;
use super::views::map_ids;
use crate::error::{Context, Error, Result};
use crate::sys::recipe::Syscall;
use crate::sys::{entry, fd, process};

const NAME: &CStr = c"sandboxd-host";

/// Holds the [`HostProgram`]. Unlike an argument, other users cannot read it.
const VARIABLE: &str = "SANDBOXD_HOST_PROGRAM";

/// For the program to exit after the end of its input, and again after SIGTERM.
const GRACE_MS: u16 = 1000;

#[derive(Serialize, Deserialize)]
pub struct HostProgram {
    pub argv: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub cwd: PathBuf,
    pub hidden: Vec<PathBuf>,
}

entry::divert_main!(NAME, main);

fn main() -> ! {
    let Err(error) = enter();
    fail(&error)
}

fn fail(error: &Error) -> ! {
    eprintln!("{error}");
    process::exit(127)
}

impl HostProgram {
    /// The command that starts it. Its standard input must be a pipe.
    pub fn command(&self) -> Result<Command> {
        let mut command = start_again();
        let plan = serde_json::to_string(self).cannot(|| "describe the program")?;
        command.env(VARIABLE, plan);
        Ok(command)
    }

    fn cover(&self) -> Result<()> {
        let none = None::<&str>;
        let inert = MsFlags::MS_NOSUID | MsFlags::MS_NODEV | MsFlags::MS_NOEXEC;
        mount(Some("proc"), "/proc", Some("proc"), inert, none).cannot(|| "mount /proc")?;
        for path in &self.hidden {
            // What we cannot reach, the program cannot either.
            let Ok(found) = path.metadata() else { continue };
            let covered = if found.is_dir() {
                mount(Some("tmpfs"), path, Some("tmpfs"), inert | MsFlags::MS_RDONLY, none)
            } else {
                mount(Some("/dev/null"), path, none, MsFlags::MS_BIND, none)
            };
            covered.cannot(|| format!("hide {}", path.display()))?;
        }
        Ok(())
    }

    fn supervise(&self, parent: BorrowedFd) -> Result<Infallible> {
        self.cover()?;
        prctl::set_pdeathsig(Signal::SIGKILL).and(prctl::set_dumpable(false)).cannot(|| "set up pid 1")?;
        // No signal comes for a parent that died before that call.
        if poll(&mut [PollFd::new(parent, PollFlags::POLLIN)], PollTimeout::ZERO) == Ok(1) {
            process::exit(127);
        }
        // With an empty bounding set, not even uid 0 has a capability after exec.
        follow(
            &Syscall::drop_privileges().into_iter().map(|call| (Step::Capabilities, call)).collect(),
            None,
        )?;
        let (_, program) = process::fork(CloneFlags::empty(), None, || {
            let Err(error) = self.exec();
            fail(&error)
        })
        .cannot(|| "fork")?;
        process::reap_automatically(true);

        let input = io::stdin();
        let ended = || PollFd::new(program.as_fd(), PollFlags::POLLIN);
        // With no event asked for, only the pipe's hang-up is reported.
        let _ = poll(&mut [ended(), PollFd::new(input.as_fd(), PollFlags::empty())], PollTimeout::NONE);
        if poll(&mut [ended()], GRACE_MS) == Ok(0) {
            // This is pid 1, so the signal stays within the namespace.
            let _ = kill(Pid::from_raw(-1), Signal::SIGTERM);
            let _ = poll(&mut [ended()], GRACE_MS);
        }
        process::exit(0)
    }

    fn exec(&self) -> Result<Infallible> {
        std::env::set_current_dir(&self.cwd).cannot(|| format!("start in {}", self.cwd.display()))?;
        let error = Command::new(&self.argv[0]).args(&self.argv[1..]).env_clear().envs(&self.env).exec();
        Err(error).cannot(|| format!("run `{}`", self.argv[0]))
    }
}

fn enter() -> Result<Infallible> {
    let program: HostProgram =
        serde_json::from_str(&std::env::var(VARIABLE).unwrap_or_default()).cannot(|| "read what to start")?;
    let uid = geteuid().as_raw();
    let gid = getegid().as_raw();
    let separate = || {
        fd::close_inherited()?;
        setsid()?;
        process::default_signal_actions();
        unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWPID)?;
        map_ids(getpid(), &[(uid, uid)], &[(gid, gid)])
    };
    separate().cannot(|| "make its namespaces")?;
    let myself = process::open_pidfd(getpid()).cannot(|| "open its own process")?;
    process::fork(CloneFlags::empty(), None, || {
        let Err(error) = program.supervise(myself.as_fd());
        fail(&error)
    })
    .and_then(|_| process::wait_any(0))
    .cannot(|| "fork")?;
    process::exit(0)
}
