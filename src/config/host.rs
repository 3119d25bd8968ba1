//! The cores and memory that this process may use, and the defaults that follow from them.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use nix::sys::resource::{Resource, getrlimit};

const SLOTS_PER_CORE: usize = 4;
const MEMORY_PER_SLOT: u64 = 256 << 20;

/// Runs often sleep, and the memory budget bounds them too, so a small host needs no fewer.
pub(super) const MIN_SLOTS: usize = 8;

const PARKED_PER_SLOT: usize = 2;

/// A parked deno holds about half of this.
const MEMORY_PER_PARKED: u64 = 64 << 20;

/// A parked sandbox holds about 10, and the pool must leave most of them to calls.
const DESCRIPTORS_PER_PARKED: u64 = 48;

/// How many parked sandboxes the limit on descriptors allows.
pub(super) static PARKED_POSSIBLE: LazyLock<usize> = LazyLock::new(|| {
    (getrlimit(Resource::RLIMIT_NOFILE).map_or(u64::MAX, |(_, max)| max) / DESCRIPTORS_PER_PARKED) as usize
});

#[derive(Clone, Copy)]
pub struct HostSize {
    pub cores: usize,
    pub memory: u64,
}

impl HostSize {
    /// Within the CPU affinity, and the limits of our cgroup and those above it. It is read once.
    pub fn get() -> Self {
        static SIZE: LazyLock<HostSize> = LazyLock::new(|| {
            let membership = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
            let limit = memory_limit(Path::new("/sys/fs/cgroup"), &membership).unwrap_or(u64::MAX);
            HostSize {
                cores: std::thread::available_parallelism().map_or(1, usize::from),
                memory: nix::sys::sysinfo::sysinfo().map_or(limit, |host| host.ram_total().min(limit)),
            }
        });
        *SIZE
    }

    pub(super) fn slots(self) -> usize {
        (self.cores * SLOTS_PER_CORE).min((self.memory / MEMORY_PER_SLOT) as usize).max(MIN_SLOTS)
    }

    pub(super) fn parked(self) -> usize {
        (self.slots() * PARKED_PER_SLOT).min((self.memory / MEMORY_PER_PARKED) as usize).max(1)
    }
}

/// The least `memory.max` from our cgroup v2 upwards. `membership` is the text of /proc/self/cgroup.
fn memory_limit(mount: &Path, membership: &str) -> Option<u64> {
    let own = Path::new(membership.lines().find_map(|line| line.strip_prefix("0::/"))?);
    let read = |cgroup| fs::read_to_string(mount.join(cgroup).join("memory.max")).ok()?.trim().parse().ok();
    own.ancestors().filter_map(read).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_defaults_follow_the_scarcer_of_cores_and_memory() {
        for (cores, mebibytes, expected) in [
            (2, 24 << 10, (8, 16)),
            (1, 3 << 10, (8, 16)),
            (64, 256 << 10, (256, 512)),
            (64, 8 << 10, (32, 64)),
            (64, 256, (8, 4)),
        ] {
            let host = HostSize { cores, memory: mebibytes << 20 };
            assert_eq!((host.slots(), host.parked()), expected);
        }
    }

    #[test]
    fn the_tightest_cgroup_on_the_way_up_gives_the_limit() {
        let mount = tempfile::tempdir().unwrap();
        for (cgroup, limit) in [("", "9000\n"), ("a", "5000\n"), ("a/b", "max\n"), ("other", "1\n")] {
            fs::create_dir_all(mount.path().join(cgroup)).unwrap();
            fs::write(mount.path().join(cgroup).join("memory.max"), limit).unwrap();
        }
        let limits = ["4:memory:/other\n0::/a/b\n", "0::/\n", "4:memory:/a\n"];
        assert_eq!(limits.map(|text| memory_limit(mount.path(), text)), [Some(5000), Some(9000), None]);
    }
}
