//! A runner's standard input, which is a file so that a program can size it and seek in it.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use nix::fcntl::{OFlag, open};
use nix::sys::stat::{Mode, fstat};

use crate::sandbox::wire;

/// The engine asks for a file by giving a socket in place of the pipe, and is sent the end to write to.
///
/// The file is in the run's tmpfs, and so is counted. A memfd would take extended attributes without bound.
pub fn replace_with_file(stdin: &mut OwnedFd) -> io::Result<()> {
    if fstat(&*stdin)?.st_mode & libc::S_IFMT != libc::S_IFSOCK {
        return Ok(());
    }
    let flags = OFlag::O_TMPFILE | OFlag::O_WRONLY | OFlag::O_CLOEXEC;
    let writer = open("/dev/shm", flags, Mode::S_IRUSR)?;
    let reader = File::open(format!("/proc/self/fd/{}", writer.as_raw_fd()))?;
    // An engine that has dropped its end has no input to give.
    let _ = wire::send(&*stdin, &(), &[writer.as_fd()]);
    *stdin = reader.into();
    Ok(())
}
