//! What init knows of a session's commands: which process each is, and what it has started.

use std::collections::{HashMap, HashSet};
use std::io;

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;

use super::pause::Pause;
use super::processes::stats;
use crate::sandbox::protocol::{CommandId, CommandOrder, ProcessStatus};

/// Each round finds what was forked during the one before.
const MAX_KILL_ROUNDS: usize = 100;

/// A pid and its start time, which tells it from a later process with that pid.
pub type ProcessKey = (i32, u64);

#[derive(Default)]
pub struct Commands {
    running: HashMap<Pid, RunningCommand>,
    /// The processes that there were at the last tally.
    pub earlier: HashSet<ProcessKey>,
    pause: Option<Pause>,
}

struct RunningCommand {
    id: CommandId,
    stops_when_done: bool,
    is_done: bool,
}

/// A process's place among the others.
struct Lineage {
    pid: i32,
    parent: i32,
    /// In the sense of setsid(2). Each command leads one.
    leader: i32,
    is_spared: bool,
}

impl Commands {
    pub fn add(&mut self, id: CommandId, pid: Pid, stops_when_done: bool) {
        self.running.insert(pid, RunningCommand { id, stops_when_done, is_done: false });
    }

    pub fn set_paused(&mut self, is_paused: bool) -> io::Result<()> {
        self.pause.take().map(Pause::end).transpose()?;
        self.pause = is_paused.then(Pause::begin).transpose()?;
        Ok(())
    }

    /// For each sample of the watchdog.
    pub fn keep_paused(&self) -> io::Result<()> {
        self.pause.as_ref().map_or(Ok(()), Pause::enforce)
    }

    /// A runner that stops itself has finished.
    pub fn note_stopped(&mut self, pid: Pid) {
        if self.pause.as_ref().is_some_and(|pause| pause.has_stopped(pid)) {
            return;
        }
        if let Some(command) = self.running.get_mut(&pid).filter(|command| command.stops_when_done) {
            command.is_done = true;
            pass_signal(pid, libc::SIGKILL);
        }
    }

    /// The command that this process was, if it was one, and its status.
    pub fn note_ended(&mut self, pid: Pid, status: ProcessStatus) -> Option<(CommandId, ProcessStatus)> {
        let command = self.running.remove(&pid)?;
        Some((command.id, if command.is_done { ProcessStatus::Finished } else { status }))
    }

    /// Does nothing for a command that has ended.
    pub fn obey(&self, id: CommandId, order: CommandOrder) -> io::Result<()> {
        let Some((&pid, _)) = self.running.iter().find(|(_, command)| command.id == id) else {
            return Ok(());
        };
        match order {
            CommandOrder::Signal(number) => pass_signal(pid, number),
            CommandOrder::SignalTree { own, others, spares_earlier } => {
                self.signal_tree(pid, Signal::try_from(own)?, Signal::try_from(others)?, spares_earlier)?
            }
        }
        Ok(())
    }

    fn signal_tree(&self, command: Pid, own: Signal, others: Signal, spares_earlier: bool) -> io::Result<()> {
        let mut signalled = HashSet::new();
        for _ in 0..if others == Signal::SIGKILL { MAX_KILL_ROUNDS } else { 1 } {
            let lineage = |stat: procfs::process::Stat| Lineage {
                pid: stat.pid,
                parent: stat.ppid,
                leader: stat.session,
                is_spared: spares_earlier && self.earlier.contains(&(stat.pid, stat.starttime)),
            };
            let processes: Vec<Lineage> = stats()?.into_iter().map(lineage).collect();
            let mut found = tree_of(command.as_raw(), &processes);
            found.retain(|pid| signalled.insert(*pid));
            if found.is_empty() {
                break;
            }
            for pid in found.into_iter().map(Pid::from_raw) {
                // It may have exited since.
                let _ = kill(pid, if pid == command { own } else { others });
            }
        }
        Ok(())
    }
}

/// The process may be exiting, in which case its status follows.
pub fn pass_signal(pid: Pid, number: i32) {
    let _ = Signal::try_from(number).and_then(|signal| match signal {
        // A terminal would send these to the whole job.
        Signal::SIGINT | Signal::SIGQUIT | Signal::SIGHUP => killpg(pid, signal),
        _ => kill(pid, signal),
    });
}

/// A command, the orphans that it has left, and their descendants. Each parent comes before its children.
fn tree_of(command: i32, processes: &[Lineage]) -> Vec<i32> {
    let mut children: HashMap<i32, Vec<i32>> = HashMap::new();
    for process in processes.iter().filter(|process| !process.is_spared && process.pid != command) {
        let is_its_orphan = process.parent == 1 && process.leader == command;
        children.entry(if is_its_orphan { command } else { process.parent }).or_default().push(process.pid);
    }
    let mut tree = vec![command];
    let mut next = 0;
    while let Some(parent) = tree.get(next) {
        tree.extend(children.remove(parent).unwrap_or_default());
        next += 1;
    }
    tree
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tree(processes: &[(i32, i32, i32, bool)]) -> Vec<i32> {
        let lineage = |&(pid, parent, leader, is_spared)| Lineage { pid, parent, leader, is_spared };
        tree_of(10, &Vec::from_iter(processes.iter().map(lineage)))
    }

    #[test]
    fn a_tree_has_orphans_and_children_that_lead_their_own_but_no_other_commands_jobs() {
        let processes = [
            (5, 1, 4, false),
            (10, 1, 10, true),
            (11, 10, 11, false),
            (12, 1, 10, false),
            (13, 12, 10, false),
        ];
        assert_eq!(tree(&processes), [10, 11, 12, 13]);
    }

    #[test]
    fn a_spared_job_keeps_the_children_that_it_has_had_since() {
        assert_eq!(
            tree(&[(10, 1, 10, true), (11, 10, 10, true), (12, 11, 10, false), (13, 10, 10, false)]),
            [10, 13]
        );
    }
}
