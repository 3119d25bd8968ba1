//! The size of the machine, as a run is told it.
//!
//! Runtimes size their heaps and caches by `/proc/meminfo` or sysinfo(2). Both give the run's limit in place of the
//! host's memory, and no swap.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};

use crate::sys::memory;

/// `/proc/meminfo` is written again once the memory in use has changed by this much.
const STEP: u64 = 1 << 20;

/// The other fields that `free`, psutil and their like expect.
const ZERO_FIELDS: &str = "Buffers Cached SwapCached Active Inactive Active(file) Inactive(file) SwapTotal SwapFree \
    Dirty Writeback Mapped Shmem Slab SReclaimable SUnreclaim";

pub struct MemoryInfo {
    /// What covers `/proc/meminfo`.
    meminfo: File,
    total: u64,
    used: u64,
}

impl MemoryInfo {
    pub fn new(meminfo: File, limit: u64) -> io::Result<Self> {
        let memory_info = Self { meminfo, total: limit.min(memory::sysinfo()?.totalram), used: 0 };
        memory_info.write_meminfo()?;
        Ok(memory_info)
    }

    pub fn set_used(&mut self, used: u64) -> io::Result<()> {
        let used = used.min(self.total);
        if used.abs_diff(self.used) < STEP {
            return Ok(());
        }
        self.used = used;
        self.write_meminfo()
    }

    /// The length never changes, so a reader always finds every line.
    fn write_meminfo(&self) -> io::Result<()> {
        let free = self.total - self.used;
        let figures = [
            ("MemTotal", self.total),
            ("MemFree", free),
            ("MemAvailable", free),
            ("CommitLimit", self.total),
            ("Committed_AS", self.used),
        ];
        let fields = figures.into_iter().chain(ZERO_FIELDS.split_whitespace().map(|name| (name, 0)));
        let text: String = fields.map(|(name, bytes)| format!("{name}: {:13} kB\n", bytes >> 10)).collect();
        self.meminfo.write_all_at(text.as_bytes(), 0)
    }

    /// Does the work of a held `sysinfo`. Fails if the thread's memory cannot be written.
    pub fn answer_sysinfo(&self, thread: u32, address: u64) -> nix::Result<()> {
        let mut info = memory::sysinfo()?;
        info.totalram = if is_starting_jvm(thread) { info.totalram.min(3 * self.total) } else { self.total };
        info.freeram = self.total - self.used;
        info.sharedram = 0;
        info.bufferram = 0;
        info.totalswap = 0;
        info.freeswap = 0;
        memory::write_sysinfo(thread, address, &info)
    }
}

/// A JVM lets its heap have a quarter of the memory that it finds as it starts, and each variable that changes the
/// share also makes it print a line. So it is told three times the limit then, while it has only the launcher's two
/// threads. Java code that asks later gets the true figure.
fn is_starting_jvm(thread: u32) -> bool {
    // A folder has two links more than it has folders.
    fs::metadata(format!("/proc/{thread}/task")).is_ok_and(|threads| threads.nlink() == 2 + 2)
        && fs::read_to_string(format!("/proc/{thread}/maps")).is_ok_and(|maps| maps.contains("/libjvm.so\n"))
}
