//! The memory that the sockets of the run's network namespace hold.

use std::collections::HashSet;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use nix::dir::Dir;
use nix::fcntl::readlinkat;
use nix::sys::socket::{AddressFamily, SockFlag, SockProtocol, SockType, socket};
use nix::sys::stat::fstat;
use nix::unistd::Pid;
use procfs::process::FDTarget;

use super::processes::Member;
use crate::sys::{net, process};

/// The most that a socket can queue: a full default buffer and one more message.
const FULL: u64 = 416 << 10;

/// The kernel's own records of one.
const EMPTY: u64 = 4 << 10;

/// So many are taken to be empty without a look.
const FEW: u64 = 64;

/// Descriptors beyond so many are not looked at, since that would hold up the sample.
const MAX_DESCRIPTORS: u64 = 8192;

// From linux/sock_diag.h, unix_diag.h and inet_diag.h. See sock_diag(7).
const SOCK_DIAG_BY_FAMILY: u16 = 20;
const UDIAG_SHOW_MEMINFO: u32 = 0x20;
const HEADER: usize = size_of::<libc::nlmsghdr>();

/// Where a family's replies keep what we read.
struct Layout {
    /// The offset of the inode number, in the structure that comes before the attributes.
    inode: usize,
    /// The size of that structure.
    fixed: usize,
    /// The attribute with the `SK_MEMINFO_*` figures.
    attribute: u16,
}

const UNIX: Layout = Layout { inode: 4, fixed: 16, attribute: 5 };
const INET: Layout = Layout { inode: 68, fixed: 72, attribute: 7 };

#[derive(Default)]
pub struct Census {
    /// In the sockets that could be measured.
    pub bytes: u64,
    /// The most that the others can hold.
    pub unseen: u64,
    /// The run's descriptors that are not known to be sockets. `None` if they were not looked at.
    pub other_descriptors: Option<u64>,
    measured: u64,
    inodes: HashSet<u64>,
}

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

impl Census {
    /// `before` is a recent [`count`]. Stops once the bytes pass `enough`, since the run goes on growing meanwhile.
    pub fn take(members: &[Member], before: u64, enough: u64) -> io::Result<Self> {
        let mut census = Self::default();
        if before <= FEW {
            return Ok(census);
        }
        for (request, layout) in requests() {
            // A kernel may lack the module for a family.
            let _ = census.add_listed(&request, layout);
        }
        if census.bytes > enough {
            return Ok(census);
        }
        let mut budget = MAX_DESCRIPTORS;
        let others = members.iter().map(|member| {
            let open = member.open_files();
            let Some(left) = budget.checked_sub(open) else { return open };
            budget = left;
            census.add_open(member).unwrap_or(open)
        });
        census.other_descriptors = Some(others.sum());
        // One that was made or closed meanwhile may have been missed.
        census.unseen = at_most(before.min(count()?).saturating_sub(census.measured));
        Ok(census)
    }

    fn add(&mut self, inode: u64, figures: &[u32]) {
        let held = [
            libc::SK_MEMINFO_RMEM_ALLOC,
            libc::SK_MEMINFO_WMEM_ALLOC,
            libc::SK_MEMINFO_WMEM_QUEUED,
            libc::SK_MEMINFO_OPTMEM,
            libc::SK_MEMINFO_BACKLOG,
        ];
        // One that waits to be accepted, or was closed, has no inode.
        if inode == 0 || self.inodes.insert(inode) {
            self.measured += 1;
            self.bytes += EMPTY
                + held.iter().filter_map(|at| figures.get(*at as usize)).map(|n| u64::from(*n)).sum::<u64>();
        }
    }

    /// Adds the sockets that the kernel lists for `request`.
    fn add_listed(&mut self, request: &[u8], layout: &Layout) -> nix::Result<()> {
        let kernel: OwnedFd = socket(
            AddressFamily::Netlink,
            SockType::Raw,
            SockFlag::SOCK_CLOEXEC,
            SockProtocol::NetlinkSockDiag,
        )?;
        let length = (HEADER + request.len()) as u32;
        let flags = (libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16;
        let header =
            [&length.to_ne_bytes()[..], &SOCK_DIAG_BY_FAMILY.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8]];
        nix::unistd::write(&kernel, &[&header.concat(), request].concat())?;

        let mut buffer = vec![0; 32 << 10];
        loop {
            let received = nix::unistd::read(&kernel, &mut buffer)?;
            let mut messages = &buffer[..received];
            while let Some(&[a, b, c, d, e, f]) = messages.first_chunk() {
                // The end of the list, or an error.
                if u16::from_ne_bytes([e, f]) != SOCK_DIAG_BY_FAMILY {
                    return Ok(());
                }
                let (message, rest) = messages.split_at(u32::from_ne_bytes([a, b, c, d]) as usize);
                let (fixed, attributes) = message[HEADER..].split_at(layout.fixed);
                // The mere record of a connection that is opening or has closed has none, and `count` omits it too.
                if let Some(figures) = find_attribute(attributes, layout.attribute) {
                    self.add(words(fixed)[layout.inode / 4].into(), &words(figures));
                }
                messages = rest;
            }
        }
    }

    /// Adds those that the kernel does not list, since they were reset or never connected. Asking a socket itself keeps
    /// it open for a moment, so the others are spared that. Returns the number of descriptors that are not sockets.
    fn add_open(&mut self, member: &Member) -> Option<u64> {
        let pidfd = process::open_pidfd(Pid::from_raw(member.status.tgid)).ok()?;
        let mut others = 0;
        // One system call for each, where `Process::fd` makes four.
        let folder = member.process.open_relative("fd").ok()?;
        for entry in Dir::from_fd(folder.try_clone().ok()?.into()).ok()?.into_iter().flatten() {
            let Ok(number) = entry.file_name().to_string_lossy().parse() else { continue };
            let Ok(target) = readlinkat(&folder, entry.file_name()) else { continue };
            let Ok(FDTarget::Socket(inode)) = target.to_string_lossy().parse() else {
                others += 1;
                continue;
            };
            if !self.inodes.contains(&inode)
                && let Ok(socket) = process::copy_descriptor(pidfd.as_fd(), number)
                && let Ok(figures) = net::socket_memory(socket.as_fd())
                && let Ok(copied) = fstat(&socket)
            {
                self.add(copied.st_ino, &figures);
            }
        }
        Some(others)
    }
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

fn find_attribute(mut attributes: &[u8], wanted: u16) -> Option<&[u8]> {
    loop {
        let &[a, b, c, d] = attributes.first_chunk()?;
        let length = usize::from(u16::from_ne_bytes([a, b]));
        let value = attributes.get(4..length)?;
        if u16::from_ne_bytes([c, d]) == wanted {
            return Some(value);
        }
        attributes = attributes.get(length.next_multiple_of(4)..)?;
    }
}

fn words(bytes: &[u8]) -> Vec<u32> {
    bytes.as_chunks().0.iter().map(|word| u32::from_ne_bytes(*word)).collect()
}
