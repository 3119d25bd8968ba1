//! Tells from outside whether a session's processes have run, so that its own watchdog need not wake to look.

use std::os::fd::OwnedFd;
use std::time::Duration;

use nix::time::ClockId;

use super::cgroup::host_pid;

/// A session's processes as they were when its watchdog stopped.
pub struct Sleep {
    /// `None` for a process that has gone.
    clocks: Vec<Option<ClockId>>,
    cpu_time: Duration,
}

impl Sleep {
    pub(super) fn new(pidfds: impl Iterator<Item = OwnedFd>, cpu_time: Duration) -> Self {
        let clock = |pidfd| ClockId::pid_cpu_clock_id(host_pid(&pidfd)?).ok();
        Self { clocks: pidfds.map(clock).collect(), cpu_time }
    }

    /// Whether it has no process, so that nothing can end the sleep from inside.
    pub fn is_empty(&self) -> bool {
        self.clocks.is_empty()
    }

    /// Whether any of them has run since, however briefly. A new process needs a parent that has.
    pub fn is_over(&self) -> bool {
        let used =
            self.clocks.iter().map(|clock| clock.and_then(|clock| clock.now().ok()).map(Duration::from));
        used.sum::<Option<Duration>>() != Some(self.cpu_time)
    }
}
