//! Reads the run's processes from `/proc`.

use std::io;
use std::sync::OnceLock;
use std::time::Duration;

use nix::unistd::Pid;
use procfs::process::{Process, Stat, Status};

/// The count of open files is too high while a process exits: it hides its own, and its children's seem unshared.
pub const MAX_EXIT_TIME: Duration = Duration::from_millis(250);

static SPAWNER: OnceLock<i32> = OnceLock::new();

/// One live process. Its figures are a live thread's, since an exited main thread reports none.
pub struct Member {
    pub process: Process,
    pub status: Status,
}

impl Member {
    pub fn read(pid: i32) -> Option<Self> {
        let at = |id: i32| {
            let process = Process::new(id).ok()?;
            Some(Self { status: process.status().ok()?, process })
        };
        let main = at(pid)?;
        if main.status.rssanon.is_some() || main.status.threads == 1 {
            return Some(main);
        }
        main.process
            .tasks()
            .ok()?
            .filter_map(|task| at(task.ok()?.tid))
            .find(|thread| thread.status.rssanon.is_some())
    }

    /// Whether it has given up its memory since it was read, or before.
    pub fn has_exited(&self) -> bool {
        !self.process.status().is_ok_and(|status| status.rssanon.is_some())
    }

    /// `None` for a non-dumpable process.
    pub fn written_bytes(&self) -> Option<u64> {
        match self.process.io() {
            Ok(io) => Some(io.write_bytes),
            Err(_) if self.has_exited() => Some(0),
            Err(_) => None,
        }
    }

    /// A non-dumpable process hides its descriptors, and is counted by the size of its table.
    pub fn open_files(&self) -> u64 {
        self.process.fd_count().map_or(self.status.fdsize.into(), |count| count as u64)
    }
}

pub fn pids() -> io::Result<impl Iterator<Item = i32>> {
    let names =
        std::fs::read_dir("/proc")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    Ok(names.filter(|pid| *pid != 1 && SPAWNER.get() != Some(pid)))
}

/// A session's spawner runs none of the caller's code, and so counts no more than init does.
pub fn leave_out_spawner(pid: Pid) {
    SPAWNER.get_or_init(|| pid.as_raw());
}

pub fn stats() -> io::Result<Vec<Stat>> {
    Ok(pids()?.filter_map(|pid| Process::new(pid).ok()?.stat().ok()).collect())
}

/// Whether any thread is running, or waits for a core or a disk.
pub fn has_runnable_thread() -> io::Result<bool> {
    let threads = pids()?.filter_map(|pid| Process::new(pid).ok()?.tasks().ok()).flatten();
    Ok(threads.filter_map(|thread| thread.ok()?.stat().ok()).any(|stat| matches!(stat.state, 'R' | 'D')))
}

/// The id of the run's newest process or thread.
pub fn last_pid() -> io::Result<i32> {
    let text = std::fs::read_to_string("/proc/loadavg")?;
    text.split_whitespace().last().and_then(|pid| pid.parse().ok()).ok_or(io::ErrorKind::InvalidData.into())
}
