//! The namespaces that init and a template make for themselves.

use std::net::Ipv4Addr;
use std::os::fd::AsFd;

use nix::sched::{CloneFlags, unshare};
use nix::sys::socket::{AddressFamily, SockFlag, SockType, socket};
use nix::unistd::sethostname;

use crate::sandbox::failure::{During, SetupFailure, Step};
use crate::sys::net;

pub fn enter_namespaces() -> Result<(), SetupFailure> {
    use CloneFlags as F;
    unshare(F::CLONE_NEWNS | F::CLONE_NEWNET | F::CLONE_NEWIPC | F::CLONE_NEWUTS | F::CLONE_NEWCGROUP)
        .and_then(|()| sethostname("sandbox"))
        .during(Step::Namespaces)?;
    // getaddrinfo's AI_ADDRCONFIG finds no IPv4 name, not even localhost, while 127.0.0.1 is the only address.
    socket(AddressFamily::Inet, SockType::Datagram, SockFlag::SOCK_CLOEXEC, None)
        .and_then(|socket| net::raise_loopback(socket.as_fd(), Ipv4Addr::new(127, 0, 0, 2)))
        .during(Step::Loopback)
}
