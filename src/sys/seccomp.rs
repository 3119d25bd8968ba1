//! Answering a seccomp filter's notifications. See seccomp_unotify(2).

use std::os::fd::{AsRawFd, BorrowedFd};

use nix::errno::Errno;

/// The next held call. ENOENT means that its thread has since been interrupted.
pub fn receive(listener: BorrowedFd) -> nix::Result<libc::seccomp_notif> {
    // SAFETY: the structure is all integers, and the ioctl writes exactly one, which it wants zeroed.
    unsafe {
        let mut call: libc::seccomp_notif = std::mem::zeroed();
        Errno::result(libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call))?;
        Ok(call)
    }
}

/// Lets a held call go ahead, or fails it with an errno.
pub fn answer(listener: BorrowedFd, id: u64, verdict: nix::Result<()>) -> nix::Result<()> {
    let (error, flags) = match verdict {
        Ok(()) => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
        Err(errno) => (-(errno as i32), 0),
    };
    send(listener, libc::seccomp_notif_resp { id, val: 0, error, flags })
}

/// Makes a held call return 0 without running.
pub fn answer_done(listener: BorrowedFd, id: u64) -> nix::Result<()> {
    send(listener, libc::seccomp_notif_resp { id, val: 0, error: 0, flags: 0 })
}

fn send(listener: BorrowedFd, response: libc::seccomp_notif_resp) -> nix::Result<()> {
    // SAFETY: the ioctl reads one `seccomp_notif_resp`.
    Errno::result(unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &response) })
        .map(drop)
}

/// Makes a held call return a copy of `fd`.
pub fn answer_with_fd(listener: BorrowedFd, id: u64, fd: BorrowedFd, close_on_exec: bool) -> nix::Result<()> {
    let request = libc::seccomp_notif_addfd {
        id,
        flags: libc::SECCOMP_ADDFD_FLAG_SEND as u32,
        srcfd: fd.as_raw_fd() as u32,
        newfd: 0,
        newfd_flags: if close_on_exec { libc::O_CLOEXEC as u32 } else { 0 },
    };
    // SAFETY: the ioctl reads one `seccomp_notif_addfd`.
    Errno::result(unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ADDFD, &request) })
        .map(drop)
}
