//! The run's end of the network relay.
//!
//! Every address is local here. A TCP `connect` to one that is not the run's own is held while the engine is
//! offered a listener on it. The engine judges each accepted connection again, so nothing rests on the address
//! that we read from the payload's memory: holding the call only lets a refusal come at once, and have a name.

use std::collections::{HashMap, HashSet};
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use ipnet::Ipv4Net;
use nix::errno::Errno;
use nix::sys::socket::{AddressFamily, SockFlag, SockProtocol, SockType, socket};

use super::trace::read_memory;
use crate::sandbox::protocol::SandboxReport;
use crate::sandbox::wire;
use crate::sys::fd;

/// With more questions open than this, no further call is read, so neither side's socket can fill.
const MAX_PENDING: usize = 32;

/// Makes every address local, and gives the engine the sockets of the run's DNS server.
pub fn open(control: &OwnedFd) -> io::Result<()> {
    route_all_to_loopback(libc::AF_INET)?;
    // A host may have no IPv6.
    let _ = std::fs::write("/proc/sys/net/ipv6/ip_nonlocal_bind", "1")
        .and_then(|()| route_all_to_loopback(libc::AF_INET6));
    let server = (Ipv4Addr::LOCALHOST, 53);
    wire::send(
        control,
        &SandboxReport::Dns,
        &[UdpSocket::bind(server)?.as_fd(), TcpListener::bind(server)?.as_fd()],
    )
}

/// `ip route add local default dev lo`. See rtnetlink(7).
fn route_all_to_loopback(family: libc::c_int) -> io::Result<()> {
    const LOOPBACK_INDEX: u32 = 1;
    let flags = (libc::NLM_F_REQUEST | libc::NLM_F_ACK | libc::NLM_F_CREATE) as u16;
    let route = [
        family as u8,
        0,
        0,
        0,
        libc::RT_TABLE_LOCAL,
        libc::RTPROT_BOOT,
        libc::RT_SCOPE_HOST,
        libc::RTN_LOCAL,
        0,
        0,
        0,
        0,
    ];
    let header =
        [&36u32.to_ne_bytes()[..], &libc::RTM_NEWROUTE.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8]].concat();
    let device =
        [&8u16.to_ne_bytes()[..], &libc::RTA_OIF.to_ne_bytes(), &LOOPBACK_INDEX.to_ne_bytes()].concat();

    let kernel =
        socket(AddressFamily::Netlink, SockType::Raw, SockFlag::SOCK_CLOEXEC, SockProtocol::NetlinkRoute)?;
    nix::unistd::write(&kernel, &[&header[..], &route, &device].concat())?;
    let mut reply = [0; 64];
    nix::unistd::read(&kernel, &mut reply)?;
    match i32::from_ne_bytes([reply[16], reply[17], reply[18], reply[19]]) {
        0 => Ok(()),
        negated => Err(io::Error::from_raw_os_error(-negated)),
    }
}

/// Gives the engine a listener on which to serve the run.
pub fn offer(control: &OwnedFd, address: SocketAddr, report: &SandboxReport) -> io::Result<()> {
    wire::send(control, report, &[TcpListener::bind(address)?.as_fd()])
}

/// Gives the engine a socket with which to reach a server inside.
pub fn lend_socket(control: &OwnedFd) -> io::Result<()> {
    let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
    wire::send(
        control,
        &SandboxReport::Socket,
        &[socket(AddressFamily::Inet, SockType::Stream, flags, None)?.as_fd()],
    )
}

pub struct Connects<'a> {
    control: &'a OwnedFd,
    /// The loopback addresses that stand for names.
    stand_ins: Option<Ipv4Net>,
    /// Held calls by destination, and why no listener could be made there.
    pending: HashMap<SocketAddr, (Vec<u64>, Option<Errno>)>,
    served: HashSet<SocketAddr>,
}

impl<'a> Connects<'a> {
    pub fn new(control: &'a OwnedFd, stand_ins: Option<Ipv4Net>) -> Self {
        Self { control, stand_ins, pending: HashMap::new(), served: HashSet::new() }
    }

    pub fn is_full(&self) -> bool {
        self.pending.len() >= MAX_PENDING
    }

    /// Whether this `connect` has to wait for the engine.
    pub fn hold(&mut self, call: &libc::seccomp_notif) -> io::Result<bool> {
        let Some(address) = destination(call)
            .filter(|address| self.is_outside(address.ip()) && !self.served.contains(address))
        else {
            return Ok(false);
        };
        // Resolvers connect UDP sockets just to sort addresses.
        let socket = format!("/proc/{}/fd/{}", call.pid, call.data.args[0] as i32);
        if !fd::attribute(Path::new(&socket), c"system.sockprotoname")
            .is_ok_and(|protocol| protocol.starts_with(b"TCP"))
        {
            return Ok(false);
        }
        if let Some((calls, _)) = self.pending.get_mut(&address) {
            calls.push(call.id);
            return Ok(true);
        }
        let listener = TcpListener::bind(address);
        wire::send(
            self.control,
            &SandboxReport::Connect(address),
            Vec::from_iter(listener.iter().map(AsFd::as_fd)).as_slice(),
        )?;
        let failure = listener.err().map(|error| Errno::try_from(error).unwrap_or(Errno::EINVAL));
        self.pending.insert(address, (vec![call.id], failure));
        Ok(true)
    }

    /// Takes the engine's word on a destination, and returns the calls that waited for it with their answer.
    pub fn release(&mut self, address: SocketAddr, permitted: bool) -> (Vec<u64>, nix::Result<()>) {
        let (calls, failure) = self.pending.remove(&address).unwrap_or_default();
        let answer = if permitted { failure.map_or(Ok(()), Err) } else { Err(Errno::EACCES) };
        self.served.extend(answer.map(|()| address));
        (calls, answer)
    }

    fn is_outside(&self, ip: IpAddr) -> bool {
        let stands_in = matches!((ip, self.stand_ins), (IpAddr::V4(ip), Some(range)) if range.contains(&ip));
        stands_in || !(ip.is_loopback() || ip.is_unspecified())
    }
}

fn destination(call: &libc::seccomp_notif) -> Option<SocketAddr> {
    let [_, pointer, length, ..] = call.data.args;
    let bytes = read_memory(call.pid, pointer, (length as u32 as usize).min(24))?;
    let ip: IpAddr = match libc::c_int::from(u16::from_ne_bytes(*bytes.first_chunk()?)) {
        libc::AF_INET => (*bytes.get(4..)?.first_chunk::<4>()?).into(),
        libc::AF_INET6 => (*bytes.get(8..)?.first_chunk::<16>()?).into(),
        _ => return None,
    };
    Some(SocketAddr::new(ip.to_canonical(), u16::from_be_bytes([bytes[2], bytes[3]])))
        .filter(|address| address.port() != 0)
}
