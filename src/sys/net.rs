//! Interface set-up in a new network namespace, and what its sockets hold.

use std::ffi::CStr;
use std::net::Ipv4Addr;
use std::os::fd::{AsRawFd, BorrowedFd};

use nix::errno::Errno;

/// Brings the loopback interface up and gives it `extra` as a second address.
pub fn raise_loopback(socket: BorrowedFd, extra: Ipv4Addr) -> nix::Result<()> {
    let mut up = request(c"lo");
    up.ifr_ifru.ifru_flags = (libc::IFF_UP | libc::IFF_LOOPBACK | libc::IFF_RUNNING) as libc::c_short;

    let mut alias = request(c"lo:1");
    let mut address = libc::sockaddr { sa_family: libc::AF_INET as libc::sa_family_t, sa_data: [0; 14] };
    // The first two bytes are the port.
    address.sa_data[2..6].copy_from_slice(&extra.octets().map(|byte| byte as libc::c_char));
    alias.ifr_ifru.ifru_addr = address;

    for (command, request) in [(libc::SIOCSIFFLAGS, up), (libc::SIOCSIFADDR, alias)] {
        // SAFETY: both commands read one `ifreq`.
        Errno::result(unsafe { libc::ioctl(socket.as_raw_fd(), command, &request) })?;
    }
    Ok(())
}

/// A socket's `SK_MEMINFO_*` figures. See sock_diag(7).
pub fn socket_memory(socket: BorrowedFd) -> nix::Result<[u32; 8]> {
    let mut figures = [0; 8];
    let mut length = size_of_val(&figures) as libc::socklen_t;
    // SAFETY: the kernel writes at most `length` bytes.
    Errno::result(unsafe {
        libc::getsockopt(
            socket.as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_MEMINFO,
            figures.as_mut_ptr().cast(),
            &mut length,
        )
    })?;
    Ok(figures)
}

fn request(interface: &CStr) -> libc::ifreq {
    // SAFETY: `ifreq` is integers and a nullable pointer, so all zeroes is a value.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    for (slot, byte) in request.ifr_name.iter_mut().zip(interface.to_bytes()) {
        *slot = *byte as libc::c_char;
    }
    request
}
