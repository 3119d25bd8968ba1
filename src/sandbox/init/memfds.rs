//! Memfds, whose pages are in no process's figures.
//!
//! One that cannot be sealed is an unnamed file in the run's tmpfs, and is counted with that. Only a real memfd takes
//! seals. Init makes it, keeps a descriptor to measure it by, and lets go once no one else has it open.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::fcntl::{OFlag, open};
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, WatchDescriptor};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::stat::Mode;

use crate::sys::fd;

const SEALABLE: u32 = libc::MFD_ALLOW_SEALING | libc::MFD_NOEXEC_SEAL;

/// Huge pages are left out, as a kernel without them would.
const KNOWN_FLAGS: u32 = SEALABLE | libc::MFD_CLOEXEC | libc::MFD_EXEC;

/// The kernel's own records of one.
const EMPTY: u64 = 2 << 10;

/// No quota bounds a memfd's extended attributes. Each holds at most 64 KiB, and its name is at least 7 bytes.
const PER_BYTE_OF_NAMES: u64 = 16 << 10;

/// A file that is being closed can outlast its last descriptor by this long.
const CLOSE_TAKES: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Memfds {
    held: Vec<Memfd>,
    released: Vec<Released>,
    /// Says when a released one is gone.
    watcher: Option<Inotify>,
}

struct Memfd {
    file: File,
    /// The length of the names of the attributes that it was made with, such as a security label.
    own_names: u64,
}

struct Released {
    watch: WatchDescriptor,
    bytes: u64,
    since: Instant,
}

impl Memfds {
    /// Does the work of a held `memfd_create`, for a run that may have `max_held` sealable ones.
    pub fn create(&mut self, name: &[u8], flags: u32, max_held: u64) -> nix::Result<OwnedFd> {
        if flags & !KNOWN_FLAGS != 0 {
            return Err(Errno::EINVAL);
        }
        if flags & SEALABLE == 0 {
            return open("/dev/shm", OFlag::O_TMPFILE | OFlag::O_RDWR | OFlag::O_CLOEXEC, Mode::S_IRWXU);
        }
        if self.held.len() as u64 >= max_held {
            self.release_unused();
        }
        if self.held.len() as u64 >= max_held {
            return Err(Errno::EMFILE);
        }
        // The kernel does not count this first descriptor as having the file open, so a lease would overlook it.
        let first = memfd_create(name, MFdFlags::from_bits_retain(flags))?;
        let reopen = |access| open(&*path_of(&first), access | OFlag::O_CLOEXEC, Mode::empty());
        let file = File::from(reopen(OFlag::O_RDONLY)?);
        self.held.push(Memfd { own_names: fd::attribute_names_length(file.as_fd())?, file });
        reopen(OFlag::O_RDWR)
    }

    /// The bytes in those that take seals. `None` if one cannot be read, being kept only by an `O_PATH` descriptor.
    pub fn measure(&mut self) -> io::Result<Option<u64>> {
        self.release_unused();
        if self.released.iter().any(|released| released.since.elapsed() > CLOSE_TAKES) {
            return Ok(None);
        }
        let held: io::Result<u64> = self.held.iter().map(Memfd::bytes).sum();
        Ok(Some(held? + self.released.iter().map(|released| released.bytes).sum::<u64>()))
    }

    fn release_unused(&mut self) {
        for held in std::mem::take(&mut self.held) {
            match self.watch_if_unused(&held) {
                Ok(released) => self.released.push(released),
                Err(_) => self.held.push(held),
            }
        }
        while !self.released.is_empty()
            && let Some(Ok(events)) = self.watcher.as_ref().map(Inotify::read_events)
        {
            self.released.retain(|released| events.iter().all(|event| event.wd != released.watch));
        }
    }

    /// A write lease is given only while no one else has the file open, mapped or in flight on a socket.
    fn watch_if_unused(&mut self, held: &Memfd) -> io::Result<Released> {
        fd::take_write_lease(held.file.as_fd())?;
        let watcher = match &mut self.watcher {
            Some(watcher) => watcher,
            none => none.insert(Inotify::init(InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK)?),
        };
        let watch = watcher.add_watch(&*path_of(&held.file), AddWatchFlags::IN_DELETE_SELF)?;
        Ok(Released { watch, bytes: held.bytes()?, since: Instant::now() })
    }
}

impl Memfd {
    fn bytes(&self) -> io::Result<u64> {
        let names = fd::attribute_names_length(self.file.as_fd())?.saturating_sub(self.own_names);
        Ok(EMPTY + self.file.metadata()?.blocks() * 512 + names * PER_BYTE_OF_NAMES)
    }
}

fn path_of(file: &impl AsRawFd) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}
