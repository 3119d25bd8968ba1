//! The namespaces that init and a template make for themselves.

use std::fs::File;
use std::net::Ipv4Addr;
use std::os::fd::{AsFd, OwnedFd};

use nix::sched::{CloneFlags, unshare};
use nix::sys::socket::{AddressFamily, SockFlag, SockType, socket};
use nix::unistd::sethostname;

use crate::sandbox::failure::{During, SetupFailure, Step};
use crate::sandbox::protocol::SandboxReport;
use crate::sandbox::wire;
use crate::sys::net;

/// Gives the engine what it takes to add views.
pub fn lend(control: &OwnedFd) -> std::io::Result<()> {
    let user = File::open("/proc/self/ns/user")?;
    let mounts = File::open("/proc/self/ns/mnt")?;
    wire::send(control, &SandboxReport::Namespaces, &[user.as_fd(), mounts.as_fd()])
}

/// Takes a copy of the mounts as they are now.
pub fn enter_mounts() -> Result<(), SetupFailure> {
    unshare(CloneFlags::CLONE_NEWNS).during(Step::Namespaces)
}

/// The namespaces that depend on nothing in a plan.
pub fn enter_all_but_mounts() -> Result<(), SetupFailure> {
    use CloneFlags as F;
    unshare(F::CLONE_NEWNET | F::CLONE_NEWIPC | F::CLONE_NEWUTS | F::CLONE_NEWCGROUP)
        .and_then(|()| sethostname("sandbox"))
        .during(Step::Namespaces)?;
    // getaddrinfo's AI_ADDRCONFIG finds no IPv4 name, not even localhost, while 127.0.0.1 is the only address.
    socket(AddressFamily::Inet, SockType::Datagram, SockFlag::SOCK_CLOEXEC, None)
        .and_then(|socket| net::raise_loopback(socket.as_fd(), Ipv4Addr::new(127, 0, 0, 2)))
        .during(Step::Loopback)
}
