//! Bounds the memory in shared anonymous mappings.
//!
//! Their pages outlive MADV_DONTNEED, partial unmapping and the fork that touched them, and are then in no process's
//! figures. So an object counts whole for as long as any part of it is mapped, unless that much cannot have been touched.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::Path;

use nix::unistd::{SysconfVar, sysconf};
use procfs::ProcError;
use procfs::process::MMapPath;

use super::processes::{Member, last_pid, stats};
use crate::sys::memory::sysinfo;

const PAGE: u64 = 4096;

/// More than a host has, and little enough that sums of it do not overflow.
const MAX_SIZE: u64 = 1 << 44;

#[derive(Default)]
pub struct Mappings {
    /// By thread, the size of a request whose object has not been seen.
    requests: HashMap<u32, u64>,
    batches: Vec<Batch>,
    /// What was asked for while a non-dumpable process hid its mappings.
    hidden: u64,
    largest: u64,
    /// Taken before the oldest object was made. `None` once the faults since then can no longer be known.
    baseline: Option<Baseline>,
}

/// A page comes into being by a fault, and the kernel counts the faults of each process.
struct Baseline {
    faults: HashMap<i32, u64>,
    last_pid: i32,
    /// The pages that init may have touched for the run.
    by_init: u64,
}

/// Objects that appeared together. Which request made which is unknown, so those left count as the largest.
struct Batch {
    inodes: Vec<u64>,
    /// Largest first.
    sizes: Vec<u64>,
}

impl Mappings {
    /// Notes a request that is about to go ahead.
    pub fn request(&mut self, thread: u32, size: u64, members: impl FnOnce() -> Vec<Member>) {
        // The thread's last request has ended, so if its object is not there now, it is gone.
        if self.requests.contains_key(&thread) {
            self.measure(&members());
        }
        if self.requests.is_empty() && self.batches.is_empty() && self.hidden == 0 {
            self.baseline = Baseline::take().ok();
        }
        let size = size.min(MAX_SIZE).next_multiple_of(PAGE);
        self.requests.insert(thread, size);
        self.largest = self.largest.max(size);
    }

    /// Notes a held call, whose argument init may read or write, and so fault in.
    pub fn note_held_call(&mut self) {
        if let Some(baseline) = &mut self.baseline {
            baseline.by_init += 4;
        }
    }

    /// How much of `mapped` bytes can have been touched: no more than the run has had faults for, and no more than
    /// the shared memory of the whole host, less what is known to be `in_files`.
    pub fn touched_at_most(&mut self, mapped: u64, in_files: u64) -> io::Result<u64> {
        if mapped == 0 {
            return Ok(0);
        }
        let host = sysinfo()?;
        let on_host = (host.sharedram + host.totalswap - host.freeswap).saturating_sub(in_files);
        let Some(faults) = self.baseline.as_ref().and_then(Baseline::faults_since) else {
            self.baseline = None;
            return Ok(mapped.min(on_host));
        };
        let page = sysconf(SysconfVar::PAGE_SIZE)?.map_or(PAGE, |size| size as u64);
        // One fault can bring a huge page, which is as many pages as a table has entries.
        let huge = procfs::vmstat().ok().and_then(|counts| counts.get("nr_shmem_hugepages").copied());
        let pages = faults + huge.unwrap_or(0) as u64 * (page / 8);
        Ok(mapped.min(on_host).min(pages * page))
    }

    /// The bytes in objects that are still mapped.
    pub fn measure(&mut self, members: &[Member]) -> u64 {
        if self.largest == 0 {
            return 0;
        }
        match mapped_objects(members) {
            Some(inodes) => self.update(inodes),
            None => {
                self.hidden =
                    self.requests.drain().fold(self.hidden, |sum, (_, size)| (sum + size).min(MAX_SIZE))
            }
        }
        self.hidden + self.batches.iter().flat_map(|batch| &batch.sizes[..batch.inodes.len()]).sum::<u64>()
    }

    fn update(&mut self, mut inodes: HashSet<u64>) {
        self.hidden = 0;
        self.batches.iter_mut().for_each(|batch| batch.inodes.retain(|inode| inodes.remove(inode)));
        self.batches.retain(|batch| !batch.inodes.is_empty());

        let mut sizes: Vec<u64> = self.requests.values().copied().collect();
        if inodes.len() >= sizes.len() {
            self.requests.clear();
            sizes.resize(inodes.len(), self.largest);
        }
        // A live thread's request may still be under way.
        self.requests.retain(|thread, _| Path::new(&format!("/proc/{thread}")).exists());
        if !inodes.is_empty() {
            sizes.sort_unstable_by(|a, b| b.cmp(a));
            self.batches.push(Batch { inodes: inodes.into_iter().collect(), sizes });
        }
    }
}

impl Baseline {
    fn take() -> io::Result<Self> {
        Ok(Self { last_pid: last_pid()?, faults: faults()?, by_init: 0 })
    }

    /// `None` if a process or thread has gone, which may have taken its count along.
    fn faults_since(&self) -> Option<u64> {
        let now = faults().ok()?;
        let last_pid = last_pid().ok()?;
        let mut all = self.faults.keys().copied().chain(self.last_pid + 1..=last_pid);
        if last_pid < self.last_pid || !all.all(|pid| Path::new(&format!("/proc/{pid}")).exists()) {
            return None;
        }
        (self.by_init + now.values().sum::<u64>()).checked_sub(self.faults.values().sum())
    }
}

fn faults() -> io::Result<HashMap<i32, u64>> {
    Ok(stats()?.iter().map(|stat| (stat.pid, stat.minflt + stat.majflt)).collect())
}

/// `None` if a process hides its mappings.
fn mapped_objects(members: &[Member]) -> Option<HashSet<u64>> {
    let mut inodes = HashSet::new();
    for member in members {
        match member.process.maps() {
            Ok(maps) => inodes
                .extend(maps.iter().filter(|map| is_shared_anonymous(&map.pathname)).map(|map| map.inode)),
            Err(ProcError::NotFound(_)) => {}
            Err(_) => return None,
        }
    }
    Some(inodes)
}

fn is_shared_anonymous(name: &MMapPath) -> bool {
    match name {
        MMapPath::Path(path) => path.as_os_str() == "/dev/zero (deleted)",
        // One that prctl has named.
        MMapPath::Other(label) => label.starts_with("anon_shmem:"),
        _ => false,
    }
}
