//! The descriptor-based mount calls.

use std::ffi::{CStr, CString};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

use nix::errno::Errno;

use super::new_fd;

pub const READ_ONLY: u64 = libc::MOUNT_ATTR_RDONLY;
pub const NO_SUID: u64 = libc::MOUNT_ATTR_NOSUID;
pub const NO_DEVICES: u64 = libc::MOUNT_ATTR_NODEV;
pub const NO_EXEC: u64 = libc::MOUNT_ATTR_NOEXEC;

const EMPTY: &CStr = c"";

/// A detached copy of the mounts at and below `source`.
pub fn clone_tree(source: BorrowedFd) -> nix::Result<OwnedFd> {
    let flags =
        libc::OPEN_TREE_CLONE | libc::OPEN_TREE_CLOEXEC | (libc::AT_EMPTY_PATH | libc::AT_RECURSIVE) as u32;
    // SAFETY: the path is a static C string, and open_tree returns a new descriptor.
    unsafe { new_fd(libc::syscall(libc::SYS_open_tree, source.as_raw_fd(), EMPTY.as_ptr(), flags)) }
}

/// A new, detached file system. An option with an empty value is a flag.
pub fn create(kind: &CStr, options: &[(&CStr, &str)], attributes: u64) -> nix::Result<OwnedFd> {
    // SAFETY: `kind` ends in NUL, and fsopen returns a new descriptor.
    let context = unsafe { new_fd(libc::syscall(libc::SYS_fsopen, kind.as_ptr(), libc::FSOPEN_CLOEXEC)) }?;
    let configure = |command: libc::c_uint, key: Option<&CStr>, value: Option<&CStr>| {
        let [key, value] = [key, value].map(|text| text.map_or(std::ptr::null(), CStr::as_ptr));
        // SAFETY: `key` and `value` are null or C strings that outlive the call.
        Errno::result(unsafe {
            libc::syscall(libc::SYS_fsconfig, context.as_raw_fd(), command, key, value, 0)
        })
    };
    for (key, value) in options {
        let value = CString::new(*value).map_err(|_| Errno::EINVAL)?;
        if value.is_empty() {
            configure(libc::FSCONFIG_SET_FLAG, Some(key), None)?
        } else {
            configure(libc::FSCONFIG_SET_STRING, Some(key), Some(&value))?
        };
    }
    configure(libc::FSCONFIG_CMD_CREATE, None, None)?;
    // SAFETY: fsmount reads no memory and returns a new descriptor.
    unsafe {
        new_fd(libc::syscall(libc::SYS_fsmount, context.as_raw_fd(), libc::FSMOUNT_CLOEXEC, attributes))
    }
}

/// Sets attributes on a whole detached tree and makes it private, so that later mounts stay off the host.
/// With `owners`, file ownership is seen through that user namespace's mapping.
pub fn restrict_tree(tree: BorrowedFd, attributes: u64, owners: Option<BorrowedFd>) -> nix::Result<()> {
    let change = libc::mount_attr {
        attr_set: attributes | owners.map_or(0, |_| libc::MOUNT_ATTR_IDMAP),
        attr_clr: 0,
        propagation: libc::MS_PRIVATE,
        userns_fd: owners.map_or(0, |fd| fd.as_raw_fd() as u64),
    };
    set_attributes(tree, libc::AT_RECURSIVE, &change)
}

/// Shows the files of one detached mount through the mapping of `owners`, leaving those below it as they are.
pub fn map_owners(mount: BorrowedFd, owners: BorrowedFd) -> nix::Result<()> {
    let userns_fd = owners.as_raw_fd() as u64;
    let change =
        libc::mount_attr { attr_set: libc::MOUNT_ATTR_IDMAP, attr_clr: 0, propagation: 0, userns_fd };
    set_attributes(mount, 0, &change)
}

/// Makes one mount read-only, leaving those below it as they are.
pub fn seal(mount: BorrowedFd) -> nix::Result<()> {
    set_attributes(
        mount,
        0,
        &libc::mount_attr { attr_set: READ_ONLY, attr_clr: 0, propagation: 0, userns_fd: 0 },
    )
}

fn set_attributes(mount: BorrowedFd, flags: libc::c_int, change: &libc::mount_attr) -> nix::Result<()> {
    let fd = mount.as_raw_fd();
    let flags = flags | libc::AT_EMPTY_PATH;
    let size = size_of_val(change);
    // SAFETY: the kernel reads a static C string and `size` bytes of `change`.
    Errno::result(unsafe { libc::syscall(libc::SYS_mount_setattr, fd, EMPTY.as_ptr(), flags, change, size) })
        .map(drop)
}

/// Attaches a detached tree on top of `target`.
pub fn attach(tree: BorrowedFd, target: BorrowedFd) -> nix::Result<()> {
    let from = tree.as_raw_fd();
    let to = target.as_raw_fd();
    let empty = EMPTY.as_ptr();
    let flags = libc::MOVE_MOUNT_F_EMPTY_PATH | libc::MOVE_MOUNT_T_EMPTY_PATH;
    // SAFETY: the kernel reads only a static C string.
    Errno::result(unsafe { libc::syscall(libc::SYS_move_mount, from, empty, to, empty, flags) }).map(drop)
}
