//! Descriptors: passing, placing and inheriting them.

use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use nix::NixPath;
use nix::errno::Errno;
use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg};

/// SCM_MAX_FD.
const MAX_PER_MESSAGE: usize = 253;

/// Sends bytes, with copies of `fds`, over a Unix socket.
pub fn send(socket: BorrowedFd, bytes: &[u8], fds: &[BorrowedFd]) -> io::Result<usize> {
    let raw: Vec<RawFd> = fds.iter().map(AsRawFd::as_raw_fd).collect();
    let rights = [ControlMessage::ScmRights(&raw)];
    let control = if raw.is_empty() { &[][..] } else { &rights };
    Ok(sendmsg::<()>(socket.as_raw_fd(), &[IoSlice::new(bytes)], control, MsgFlags::MSG_NOSIGNAL, None)?)
}

/// Receives bytes and the descriptors that came with them, which close on exec.
pub fn receive(socket: BorrowedFd, buffer: &mut [u8]) -> io::Result<(usize, Vec<OwnedFd>)> {
    let mut space = nix::cmsg_space!([RawFd; MAX_PER_MESSAGE]);
    let mut parts = [IoSliceMut::new(buffer)];
    let message =
        recvmsg::<()>(socket.as_raw_fd(), &mut parts, Some(&mut space), MsgFlags::MSG_CMSG_CLOEXEC)?;
    if message.flags.contains(MsgFlags::MSG_CTRUNC) {
        // The descriptor table filled up. nix hides those that did arrive, which would stay open for ever.
        let (header, data) = space.split_at(size_of::<libc::cmsghdr>());
        let length = header.first_chunk().map_or(0, |bytes| usize::from_ne_bytes(*bytes));
        for raw in data[..length.saturating_sub(header.len())].as_chunks().0 {
            // SAFETY: the kernel has just installed this descriptor; our sockets get no other control message.
            drop(unsafe { OwnedFd::from_raw_fd(RawFd::from_ne_bytes(*raw)) });
        }
        return Err(Errno::EMFILE.into());
    }
    let mut fds = Vec::new();
    for control in message.cmsgs()? {
        if let ControlMessageOwned::ScmRights(raw) = control {
            // SAFETY: the kernel has just installed these descriptors for this call.
            fds.extend(raw.into_iter().map(|fd| unsafe { OwnedFd::from_raw_fd(fd) }));
        }
    }
    Ok((message.bytes, fds))
}

/// The first socket that systemd passed to this process. Returns it once.
pub fn activated_socket() -> io::Result<Option<OwnedFd>> {
    static TAKEN: AtomicBool = AtomicBool::new(false);
    let Some(raw) = sd_notify::listen_fds()?.next() else { return Ok(None) };
    if TAKEN.swap(true, Ordering::Relaxed) {
        return Ok(None);
    }
    // SAFETY: systemd left this descriptor open for this pid, and `TAKEN` gives it a single owner.
    Ok(Some(unsafe { OwnedFd::from_raw_fd(raw) }))
}

/// Closes every descriptor above standard error. For a program's first act, when nothing owns any.
pub fn close_inherited() -> nix::Result<()> {
    // SAFETY: close_range reads no memory, and no `OwnedFd` exists yet.
    Errno::result(unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) }).map(drop)
}

/// Closes a forked child's copy of a descriptor whose owner the child never returns to.
pub fn close_in_child(fd: BorrowedFd) {
    // SAFETY: children leave by exec or `_exit`, so the owner never uses or closes the number again.
    unsafe { libc::close(fd.as_raw_fd()) };
}

/// Makes `fds` descriptors 0, 1, 2 and so on, and marks all others to close on exec. Exec must follow.
pub fn place_for_exec(fds: &[BorrowedFd]) -> nix::Result<()> {
    let count = fds.len() as RawFd;
    // Sources move out of the way first: one may sit at another's final number.
    let lift = |fd: &BorrowedFd| nix::fcntl::fcntl(fd, nix::fcntl::F_DUPFD_CLOEXEC(count));
    let lifted = fds.iter().map(lift).collect::<nix::Result<Vec<RawFd>>>()?;
    for (number, source) in (0..).zip(lifted) {
        // SAFETY: dup2 reads no memory, and the owners of replaced numbers do not outlive the exec.
        Errno::result(unsafe { libc::dup2(source, number) })?;
    }
    // SAFETY: with this flag close_range only sets a flag on each descriptor.
    Errno::result(unsafe { libc::syscall(libc::SYS_close_range, count, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) })
        .map(drop)
}

/// Reads an extended attribute of at most 64 bytes.
pub fn attribute(path: &Path, name: &std::ffi::CStr) -> nix::Result<Vec<u8>> {
    let mut value = [0u8; 64];
    // SAFETY: both strings end in NUL, and the kernel writes at most `value.len()` bytes.
    let length = path.with_nix_path(|path| unsafe {
        libc::getxattr(path.as_ptr(), name.as_ptr(), value.as_mut_ptr().cast(), value.len())
    })?;
    Ok(value[..Errno::result(length)? as usize].to_vec())
}

/// Sets an extended attribute, or removes it.
pub fn set_attribute(path: &Path, name: &std::ffi::CStr, value: Option<&[u8]>) -> nix::Result<()> {
    // SAFETY: both strings end in NUL, and the kernel reads only `value.len()` bytes.
    let done = path.with_nix_path(|path| unsafe {
        match value {
            Some(value) => {
                libc::setxattr(path.as_ptr(), name.as_ptr(), value.as_ptr().cast(), value.len(), 0)
            }
            None => libc::removexattr(path.as_ptr(), name.as_ptr()),
        }
    })?;
    Errno::result(done).map(drop)
}

/// The length of the list of a file's extended attributes.
pub fn attribute_names_length(file: BorrowedFd) -> nix::Result<u64> {
    // SAFETY: with a size of 0 the kernel writes nothing.
    Errno::result(unsafe { libc::flistxattr(file.as_raw_fd(), std::ptr::null_mut(), 0) })
        .map(|length| length as u64)
}

/// Fails with EAGAIN if anyone else has the file open. See fcntl(2).
pub fn take_write_lease(file: BorrowedFd) -> nix::Result<()> {
    // SAFETY: F_SETLEASE takes an integer.
    Errno::result(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, libc::F_WRLCK) }).map(drop)
}

/// How much of what was written to a pipe or a Unix socket its reader has yet to take. Fails for any other file.
pub fn unread_output(writer: BorrowedFd) -> nix::Result<usize> {
    let request = match nix::sys::stat::fstat(writer)?.st_mode & libc::S_IFMT {
        libc::S_IFIFO => libc::FIONREAD,
        // Also called SIOCOUTQ. It counts the buffers' overhead too.
        libc::S_IFSOCK => libc::TIOCOUTQ,
        _ => return Err(Errno::ENOTTY),
    };
    let mut bytes: libc::c_int = 0;
    // SAFETY: both requests write one int.
    Errno::result(unsafe { libc::ioctl(writer.as_raw_fd(), request, &mut bytes) })?;
    Ok(bytes as usize)
}

/// Moves a descriptor to a number of at least `lowest`.
pub fn lift(fd: OwnedFd, lowest: usize) -> nix::Result<OwnedFd> {
    let raw = nix::fcntl::fcntl(&fd, nix::fcntl::F_DUPFD_CLOEXEC(lowest as RawFd))?;
    // SAFETY: F_DUPFD_CLOEXEC returned a new descriptor.
    unsafe { super::new_fd(raw.into()) }
}

/// Treats a received descriptor as the timer that it is.
pub fn into_timer(fd: OwnedFd) -> nix::sys::timerfd::TimerFd {
    // SAFETY: the descriptor is owned, and on any other kind of file the timer calls just fail.
    unsafe { nix::sys::timerfd::TimerFd::from_owned_fd(fd) }
}

/// Registers a descriptor with tokio's reactor.
pub fn watch(fd: OwnedFd, interest: tokio::io::Interest) -> io::Result<tokio::io::unix::AsyncFd<OwnedFd>> {
    // SAFETY: the `AsyncFd` owns the descriptor, and no code of ours replaces it through `get_mut`.
    Ok(unsafe { tokio::io::unix::AsyncFd::register_with_interest(fd, interest) }?)
}

/// The supplementary groups that a Unix socket's peer had when it connected.
pub fn peer_groups(socket: BorrowedFd) -> nix::Result<Vec<u32>> {
    let mut groups = vec![0u32; 64];
    loop {
        let mut size = size_of_val(&groups[..]) as libc::socklen_t;
        // SAFETY: the kernel writes at most `size` bytes, which `groups` has, and then the size that it needs.
        let status = unsafe {
            libc::getsockopt(
                socket.as_raw_fd(),
                libc::SOL_SOCKET,
                libc::SO_PEERGROUPS,
                groups.as_mut_ptr().cast(),
                &mut size,
            )
        };
        let outcome = Errno::result(status);
        groups.resize(size as usize / size_of::<u32>(), 0);
        if outcome != Err(Errno::ERANGE) {
            return outcome.map(|_| groups);
        }
    }
}
