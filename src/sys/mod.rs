//! System calls that nix lacks, behind safe signatures. The only `unsafe` in the crate.

#![allow(unsafe_code)]

pub mod entry;
pub mod fd;
pub mod glob;
pub mod memory;
pub mod mount;
pub mod net;
pub mod process;
pub mod recipe;
pub mod seccomp;
pub mod signal;
pub mod tty;

use std::os::fd::{FromRawFd, OwnedFd, RawFd};

use nix::errno::Errno;

/// Takes ownership of the descriptor that a system call returned.
///
/// # Safety
/// `returned` is negative, or a new descriptor that nothing else owns.
unsafe fn new_fd(returned: libc::c_long) -> nix::Result<OwnedFd> {
    // SAFETY: the caller vouches that the descriptor is open and unowned.
    Errno::result(returned).map(|raw| unsafe { OwnedFd::from_raw_fd(raw as RawFd) })
}
