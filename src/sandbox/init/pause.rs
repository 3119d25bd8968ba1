//! Stops all of a session's processes, and lets them go on.
//!
//! A shell on a terminal must not see its job stop, or it would take the terminal back. So parents are stopped before
//! their children, and continued after them.

use std::collections::HashSet;
use std::io;

use nix::poll::poll;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use procfs::process::{Process, Stat};

use super::processes::stats;

/// For all processes on terminals together to take their signal.
const MAX_WAIT_MS: u32 = 200;

pub struct Pause {
    /// These were stopped before the pause, and stay so after it.
    were_stopped: HashSet<i32>,
}

impl Pause {
    pub fn begin() -> io::Result<Self> {
        let processes = oldest_first()?;
        let were_stopped = processes.iter().filter(|stat| is_stopped(stat)).map(|stat| stat.pid).collect();
        let mut waits = 0..MAX_WAIT_MS;
        for stat in processes.iter().filter(|stat| stat.tty_nr != 0) {
            signal(stat, Signal::SIGSTOP);
            let is_running = || {
                let now = Process::new(stat.pid).and_then(|process| process.stat());
                now.is_ok_and(|now| !is_stopped(&now))
            };
            while is_running() && waits.next().is_some() {
                let _ = poll(&mut [], 1u8);
            }
        }
        // Unlike a walk over /proc, this misses no child that is being forked. It fails if there is no process.
        let _ = kill(Pid::from_raw(-1), Signal::SIGSTOP);
        Ok(Self { were_stopped })
    }

    /// Stops any process that runs again, as one can with a timer that sends it SIGCONT.
    pub fn enforce(&self) -> io::Result<()> {
        stats()?.iter().filter(|stat| !is_stopped(stat)).for_each(|stat| signal(stat, Signal::SIGSTOP));
        Ok(())
    }

    pub fn has_stopped(&self, pid: Pid) -> bool {
        !self.were_stopped.contains(&pid.as_raw())
    }

    pub fn end(self) -> io::Result<()> {
        let processes = oldest_first()?;
        for stat in processes.iter().rev().filter(|stat| !self.were_stopped.contains(&stat.pid)) {
            signal(stat, Signal::SIGCONT);
        }
        Ok(())
    }
}

fn oldest_first() -> io::Result<Vec<Stat>> {
    let mut processes = stats()?;
    processes.sort_by_key(|stat| (stat.starttime, stat.pid));
    Ok(processes)
}

/// A zombie may have threads that still run.
fn is_stopped(stat: &Stat) -> bool {
    stat.state == 'T' || stat.state == 'Z' && stat.num_threads == 1
}

fn signal(stat: &Stat, signal: Signal) {
    // It may have exited since.
    let _ = kill(Pid::from_raw(stat.pid), signal);
}
