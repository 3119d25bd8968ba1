//! Changes a file's mode for a payload that is uid 0, without the setuid and setgid bits that it asked for.
//!
//! A package manager would fail if it were refused them. Landlock does not govern modes, and init has the payload's uid,
//! mounts and lack of capabilities, so it can change no file that the payload could not.

use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, open, openat2};
use nix::sys::stat::{FchmodatFlags, Mode, fchmodat};

use super::trace;

pub fn change_mode(call: &libc::seccomp_notif, syscall: &str) -> nix::Result<()> {
    let args = call.data.args;
    let mode = if matches!(syscall, "chmod" | "fchmod") { args[1] } else { args[2] };
    let file = if syscall == "fchmod" {
        descriptor_of(call.pid, args[0] as i32)?
    } else {
        let path = trace::given_paths(call.pid, syscall, &args).next().flatten().ok_or(Errno::EPERM)?;
        let follows = syscall != "fchmodat2" || args[3] as i32 & libc::AT_SYMLINK_NOFOLLOW == 0;
        find(call.pid, &path, follows)?
    };
    let own = format!("/proc/self/fd/{}", file.as_raw_fd());
    fchmodat(AT_FDCWD, &*own, Mode::from_bits_truncate(mode as u32 & 0o1777), FchmodatFlags::FollowSymlink)
}

fn descriptor_of(thread: u32, number: i32) -> nix::Result<OwnedFd> {
    open(&*format!("/proc/{thread}/fd/{number}"), OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty())
        .map_err(|_| Errno::EPERM)
}

fn find(thread: u32, path: &Path, follows: bool) -> nix::Result<OwnedFd> {
    // That is how glibc changes a mode without following a symlink.
    if let Some(number) = path.strip_prefix("/proc/self/fd").ok().and_then(|it| it.to_str()?.parse().ok()) {
        return descriptor_of(thread, number);
    }
    let flags = OFlag::O_PATH | OFlag::O_CLOEXEC | if follows { OFlag::empty() } else { OFlag::O_NOFOLLOW };
    // Any other way through `/proc` could lead to init's own descriptors.
    openat2(AT_FDCWD, path, OpenHow::new().flags(flags).resolve(ResolveFlag::RESOLVE_NO_MAGICLINKS))
}
