//! The memory that the sockets of the run's network namespace hold.

use std::io;
use std::os::fd::OwnedFd;

use nix::sys::socket::{AddressFamily, SockFlag, SockProtocol, SockType, socket};

/// The most that a socket can queue: a full default buffer and one more message.
const FULL: u64 = 416 << 10;

/// The kernel's own records of one.
const EMPTY: u64 = 4 << 10;

/// So many are taken to be empty without a look.
pub const FEW: u64 = 64;

// From linux/sock_diag.h, unix_diag.h and inet_diag.h. See sock_diag(7).
const SOCK_DIAG_BY_FAMILY: u16 = 20;
const UDIAG_SHOW_MEMINFO: u32 = 0x20;
const HEADER: usize = size_of::<libc::nlmsghdr>();

/// Where a family's replies keep the `SK_MEMINFO_*` figures.
struct Layout {
    /// The size of the structure that comes before the attributes.
    fixed: usize,
    attribute: u16,
}

const UNIX: Layout = Layout { fixed: 16, attribute: 5 };
const INET: Layout = Layout { fixed: 72, attribute: 7 };

/// Those in flight, or closed with data queued, are included.
pub fn count() -> io::Result<u64> {
    let text = std::fs::read_to_string("/proc/net/sockstat")?;
    text.split_whitespace()
        .nth(2)
        .and_then(|count| count.parse().ok())
        .ok_or(io::ErrorKind::InvalidData.into())
}

pub fn at_most(count: u64) -> u64 {
    count.saturating_sub(FEW) * FULL
}

/// What the sockets that the kernel lists do hold, and the most that the others can. `before` is a recent [`count`].
pub fn measure(before: u64) -> io::Result<(u64, u64)> {
    if before <= FEW {
        return Ok((0, 0));
    }
    // A kernel may lack the module for a family, whose sockets then count as full.
    let listed: Vec<u64> =
        requests().flat_map(|(request, layout)| list(&request, layout)).flatten().collect();
    // One that was made or closed meanwhile may be missing from the list.
    let unlisted = before.min(count()?).saturating_sub(listed.len() as u64);
    Ok((listed.iter().sum(), at_most(unlisted)))
}

/// A `unix_diag_req`, and an `inet_diag_req_v2` for each family and protocol, all for sockets in any state.
fn requests() -> impl Iterator<Item = (Vec<u8>, &'static Layout)> {
    let any_state = [0xff; 4];
    let unix =
        [[libc::AF_UNIX as u8, 0, 0, 0], any_state, [0; 4], UDIAG_SHOW_MEMINFO.to_ne_bytes(), [0; 4], [0; 4]];
    let inet = [libc::AF_INET, libc::AF_INET6].into_iter().flat_map(move |family| {
        [libc::IPPROTO_TCP, libc::IPPROTO_UDP].map(|protocol| {
            let head = [family as u8, protocol as u8, 1 << (INET.attribute - 1), 0];
            ([&head[..], &any_state, &[0; 48]].concat(), &INET)
        })
    });
    inet.chain([(unix.concat(), &UNIX)])
}

/// The bytes of each socket that `request` finds.
fn list(request: &[u8], layout: &Layout) -> nix::Result<Vec<u64>> {
    let kernel: OwnedFd =
        socket(AddressFamily::Netlink, SockType::Raw, SockFlag::SOCK_CLOEXEC, SockProtocol::NetlinkSockDiag)?;
    let length = (HEADER + request.len()) as u32;
    let flags = (libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16;
    let header =
        [&length.to_ne_bytes()[..], &SOCK_DIAG_BY_FAMILY.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8]];
    nix::unistd::write(&kernel, &[&header.concat(), request].concat())?;

    let mut sizes = Vec::new();
    let mut buffer = vec![0; 32 << 10];
    loop {
        let received = nix::unistd::read(&kernel, &mut buffer)?;
        let mut messages = &buffer[..received];
        while let Some(&[a, b, c, d, e, f]) = messages.first_chunk() {
            // The end of the list, or an error.
            if u16::from_ne_bytes([e, f]) != SOCK_DIAG_BY_FAMILY {
                return Ok(sizes);
            }
            let (message, rest) = messages.split_at(u32::from_ne_bytes([a, b, c, d]) as usize);
            sizes.extend(queued(&message[HEADER + layout.fixed..], layout).map(|bytes| EMPTY + bytes));
            messages = rest;
        }
    }
}

/// `None` for the mere record of a connection that is opening or has closed, which [`count`] omits too.
fn queued(mut attributes: &[u8], layout: &Layout) -> Option<u64> {
    loop {
        let &[a, b, c, d] = attributes.first_chunk()?;
        let length = usize::from(u16::from_ne_bytes([a, b]));
        let (figures, _) = attributes.get(4..length)?.as_chunks::<4>();
        if u16::from_ne_bytes([c, d]) == layout.attribute {
            let held = [
                libc::SK_MEMINFO_RMEM_ALLOC,
                libc::SK_MEMINFO_WMEM_ALLOC,
                libc::SK_MEMINFO_WMEM_QUEUED,
                libc::SK_MEMINFO_OPTMEM,
                libc::SK_MEMINFO_BACKLOG,
            ];
            return held
                .iter()
                .map(|at| Some(u64::from(u32::from_ne_bytes(*figures.get(*at as usize)?))))
                .sum();
        }
        attributes = attributes.get(length.next_multiple_of(4)..)?;
    }
}
