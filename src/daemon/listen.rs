//! Takes the listening socket from systemd, or makes it.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, OpenOptionsExt, PermissionsExt, chown, symlink};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use nix::sys::stat::{Mode, umask};

use crate::config::{Group, places};
use crate::error::{Context, Error, Result};
use crate::sys::fd;

/// A socket file of our own making, removed when dropped.
pub struct SocketFile {
    path: PathBuf,
    _lock: File,
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        // One that is left is cleared by the next start.
        let _ = fs::remove_file(&self.path);
    }
}

pub fn from_systemd() -> Result<Option<UnixListener>> {
    Ok(fd::activated_socket().cannot(|| "take the socket from systemd")?.map(UnixListener::from))
}

/// Shows a client that lacks `XDG_RUNTIME_DIR` the way to `socket`, if that is the user's usual one.
pub fn leave_link(state: &Path, socket: &Path) {
    let is_usual = std::env::var_os("XDG_RUNTIME_DIR").is_some_and(|folder| socket.starts_with(folder))
        && places::user_socket().is_ok_and(|usual| usual == socket);
    if is_usual {
        let link = state.join(places::SOCKET_LINK);
        // There may be none yet. One that stays behind after a stop leads nowhere, and is passed over.
        let _ = fs::remove_file(&link);
        if let Err(error) = symlink(socket, &link) {
            tracing::warn!(%error, "cannot make {}", link.display());
        }
    }
}

/// Listens at `path`, for this user and for `group`.
pub fn bind(path: &Path, group: Option<Group>) -> Result<(UnixListener, SocketFile)> {
    let action = || format!("listen on {}", path.display());
    let taken = || {
        Error::new(format!("another daemon is listening on {}", path.display()))
            .hint("stop it, or give this one another --socket")
    };
    let mode = if group.is_some() { 0o755 } else { 0o700 };
    path.parent()
        .map_or(Ok(()), |folder| DirBuilder::new().recursive(true).mode(mode).create(folder))
        .cannot(action)?;

    // Held for life, so that of two daemons starting at once neither removes the other's socket as stale.
    let mut options = File::options();
    let lock = options
        .append(true)
        .create(true)
        .mode(0o600)
        .custom_flags(libc::O_NOFOLLOW)
        .open(path.with_added_extension("lock"))
        .cannot(action)?;
    match lock.try_lock() {
        Err(TryLockError::WouldBlock) => return Err(taken()),
        other => other.cannot(action)?,
    }
    match path.symlink_metadata() {
        Ok(file) if !file.file_type().is_socket() => {
            return Err("it exists and is not a socket").cannot(action);
        }
        Ok(_) if UnixStream::connect(path).is_ok() => return Err(taken()),
        Ok(_) => fs::remove_file(path).cannot(action)?,
        Err(_) => {}
    }

    // The mode must be right from the first moment.
    let usual = umask(Mode::from_bits_truncate(0o177));
    let bound = UnixListener::bind(path);
    umask(usual);
    let listener = bound.cannot(action)?;
    let socket_file = SocketFile { path: path.into(), _lock: lock };
    let open_to = |Group(group)| -> io::Result<()> {
        chown(path, None, Some(group))?;
        fs::set_permissions(path, Permissions::from_mode(0o660))
    };
    group.map_or(Ok(()), open_to).cannot(action)?;
    Ok((listener, socket_file))
}
