//! The CPU time of a run's whole process tree.
//!
//! The kernel adds a child's time to whoever waits for it. Where SIGCHLD is ignored no one does, and the time is gone
//! with the child. So each process's last figure is kept, and such children are read far more often.

use std::collections::HashMap;
use std::io;
use std::time::{Duration, Instant};

use nix::time::ClockId;
use nix::unistd::Pid;
use procfs::process::Stat;

use super::processes::{last_pid, stats};

/// USER_HZ is 100 on every supported architecture. Asking for it takes a call that init's filter refuses.
const TICK_MILLIS: u64 = 10;

/// For how long after the last new process more are expected.
const FORKING_LASTS: Duration = Duration::from_millis(200);

#[derive(Default)]
pub struct CpuLedger {
    live: HashMap<i32, ProcessTimes>,
    /// The last figures of all processes that have gone.
    gone: Duration,
    /// The part of the run's time that the kernel has dropped.
    dropped: Duration,
    last_pid: i32,
    /// When a process was last made, in a run that had one ignoring SIGCHLD.
    unwaited_fork: Option<Instant>,
}

struct ProcessTimes {
    /// Tells it from a later process with its pid.
    started: u64,
    own: Duration,
    /// That of the children that it has waited for.
    children: Duration,
    parent_ignores: bool,
}

impl CpuLedger {
    pub fn update(&mut self) -> io::Result<()> {
        let last_pid = last_pid()?;
        let has_forked = std::mem::replace(&mut self.last_pid, last_pid) != last_pid;
        if !has_forked
            && self.live.len() == 1
            && let Some((pid, account)) = self.live.iter_mut().next()
            && let Some(own) = own_time(*pid)
        {
            account.own = own;
            return Ok(());
        }
        let stats = stats()?;
        let ignoring: Vec<i32> =
            stats.iter().filter(|stat| ignores_children(stat)).map(|stat| stat.pid).collect();
        if has_forked && !ignoring.is_empty() {
            self.unwaited_fork = Some(Instant::now());
        }
        let mut before = std::mem::take(&mut self.live);
        for stat in stats {
            let Some(own) = own_time(stat.pid) else { continue };
            if before.get(&stat.pid).is_some_and(|account| account.started == stat.starttime) {
                before.remove(&stat.pid);
            }
            let account = ProcessTimes {
                started: stat.starttime,
                own,
                children: Duration::from_millis((stat.cutime + stat.cstime) as u64 * TICK_MILLIS),
                parent_ignores: ignoring.contains(&stat.ppid),
            };
            self.live.insert(stat.pid, account);
        }
        before.into_values().for_each(|account| self.close(account));
        Ok(())
    }

    /// Init has waited for this process, and so has its whole time.
    pub fn note_reaped(&mut self, pid: Pid) {
        self.gone += self.live.remove(&pid.as_raw()).map_or(Duration::ZERO, |account| account.own);
    }

    /// For when every process has ended.
    pub fn close_all(&mut self) {
        std::mem::take(&mut self.live).into_values().for_each(|account| self.close(account));
    }

    fn close(&mut self, account: ProcessTimes) {
        self.gone += account.own;
        if account.parent_ignores {
            self.dropped += account.own + account.children;
        }
    }

    /// The live processes, each with its start time.
    pub fn processes(&self) -> impl ExactSizeIterator<Item = (i32, u64)> {
        self.live.iter().map(|(pid, account)| (*pid, account.started))
    }

    /// The time of the live processes alone.
    pub fn own(&self) -> Duration {
        self.live.values().map(|account| account.own).sum()
    }

    /// Differs between two updates if any process has run between them.
    pub fn activity(&self) -> (i32, usize, Duration) {
        (self.last_pid, self.live.len(), self.own())
    }

    /// Whether brief children may come and go without a trace.
    pub fn needs_close_watch(&self) -> bool {
        self.unwaited_fork.is_some_and(|time| time.elapsed() < FORKING_LASTS)
    }

    /// The larger of two counts: the kernel's omits children under SA_NOCLDWAIT, which does not show in `/proc`, and
    /// ours omits brief ones.
    pub fn total(&self, reaped: Duration) -> Duration {
        let children: Duration = self.live.values().map(|account| account.children).sum();
        self.own() + self.gone.max(reaped + children + self.dropped)
    }
}

fn own_time(pid: i32) -> Option<Duration> {
    ClockId::pid_cpu_clock_id(Pid::from_raw(pid)).and_then(ClockId::now).ok().map(Duration::from)
}

fn ignores_children(stat: &Stat) -> bool {
    stat.sigignore & 1 << (libc::SIGCHLD - 1) != 0
}
