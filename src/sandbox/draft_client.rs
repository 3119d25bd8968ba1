//! A connection to the process that holds a draft's overlays.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;

use nix::errno::Errno;
use nix::sys::socket::{AddressFamily, SockFlag, SockType, UnixAddr, connect, socket};
use serde::{Deserialize, Serialize};

use super::wire;

#[derive(Serialize, Deserialize)]
pub enum DraftRequest {
    Refresh,
    /// A mount of the overlay on this host folder.
    View(OsString),
}

/// The id of the mounts, or an errno.
pub type DraftReply = Result<u64, i32>;

/// The overlays stay mounted while one of these is open. Its calls block.
pub struct DraftLink(pub(super) OwnedFd);

impl DraftLink {
    pub fn connect(path: &Path) -> io::Result<Self> {
        let link = socket(AddressFamily::Unix, SockType::SeqPacket, SockFlag::SOCK_CLOEXEC, None)?;
        let (address, _folder) = socket_address(path)?;
        connect(link.as_raw_fd(), &address)?;
        Ok(Self(link))
    }

    /// Makes the overlays see what the host has changed. Returns the id of the mounts.
    pub fn refresh(&self) -> io::Result<u64> {
        wire::send(&self.0, &DraftRequest::Refresh, &[])?;
        Ok(self.receive()?.0)
    }

    pub(super) fn view(&self, folder: &OsStr) -> io::Result<OwnedFd> {
        wire::send(&self.0, &DraftRequest::View(folder.into()), &[])?;
        Ok(self.receive()?.1.ok_or(Errno::EBADF)?)
    }

    pub(super) fn receive(&self) -> io::Result<(u64, Option<OwnedFd>)> {
        let (reply, mut fds) = wire::receive::<DraftReply>(&self.0)?.ok_or(Errno::EPIPE)?;
        Ok((reply.map_err(io::Error::from_raw_os_error)?, fds.pop()))
    }
}

/// An address holds only 108 bytes, so this one leads through the open folder.
pub fn socket_address(path: &Path) -> io::Result<(UnixAddr, File)> {
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(Errno::EINVAL)?;
    let folder = File::open(folder)?;
    let short = Path::new(&format!("/proc/self/fd/{}", folder.as_raw_fd())).join(name);
    Ok((UnixAddr::new(&short)?, folder))
}
