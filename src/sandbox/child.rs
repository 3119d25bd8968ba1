//! A launcher's child, from its fork until it may go on.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use nix::fcntl::OFlag;
use nix::sched::CloneFlags;
use nix::unistd::{Pid, pipe2, write};

use super::failure::{During, SetupFailure, Step};
use super::protocol::SandboxReport;
use super::views::map_ids;
use super::wire;
use crate::sys::{fd, process};

/// A child in new user and pid namespaces, which waits for its ids to be mapped.
pub struct Child {
    pid: Pid,
    pidfd: OwnedFd,
    tell_mapped: OwnedFd,
}

/// The child makes the other namespaces itself: the network's is slow, and would hold up the next launch.
pub fn spawn(cgroup: Option<OwnedFd>, main: impl FnOnce(OwnedFd)) -> Result<Child, SetupFailure> {
    let (mapped, tell_mapped) = pipe2(OFlag::O_CLOEXEC).during(Step::Fork)?;
    let (pid, pidfd) = process::fork(
        CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWPID,
        cgroup.as_ref().map(AsFd::as_fd),
        || {
            // Standard output is /dev/null. The engine's log must not stay open in a sandbox.
            nix::unistd::dup2_stderr(io::stdout()).expect("dup2");
            cgroup.iter().chain([&tell_mapped]).for_each(|fd| fd::close_in_child(fd.as_fd()));
            main(mapped);
        },
    )
    .during(Step::UserNamespace)?;
    Ok(Child { pid, pidfd, tell_mapped })
}

impl Child {
    pub fn release(
        self,
        control: &OwnedFd,
        uids: &[(u32, u32)],
        gids: &[(u32, u32)],
    ) -> Result<(), SetupFailure> {
        map_ids(self.pid, uids, gids).during(Step::MapIds)?;
        wire::send(control, &SandboxReport::Launched, &[self.pidfd.as_fd()]).during(Step::Fork)?;
        match write(&self.tell_mapped, &[1]) {
            // The child has already failed, and reports the cause itself.
            Ok(_) | Err(nix::errno::Errno::EPIPE) => Ok(()),
            Err(errno) => Err(errno).during(Step::Fork),
        }
    }
}
