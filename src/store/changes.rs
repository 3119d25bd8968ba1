//! Finds the files that were written in a workspace since some moment.
//!
//! A walk compares each file's ctime with that moment. A workspace that is too large to walk after every call
//! has its folders watched by inotify, which only has to say whether a walk is needed.

use std::collections::{BTreeSet, HashSet};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::PathBuf;
use std::sync::Arc;

use nix::errno::Errno;
use nix::sys::inotify::{AddWatchFlags as Events, InitFlags, Inotify};
use nix::sys::stat::FileStat;
use nix::time::{ClockId, clock_gettime};
use parking_lot::{Mutex, MutexGuard};

use super::Folder;
use super::walk::{Visitor, WalkEntry, is_folder, path_of, walk};

/// Watches come out of an allowance that the user's other programs share.
const MAX_WATCHES: usize = 8192;

type Time = (i64, i64);

/// One state of one file: its ctime, inode and size.
type FileVersion = (Time, u64, i64);

#[derive(Default)]
pub struct Changes(Mutex<Tracker>);

#[derive(Default)]
struct Tracker {
    /// Files seen with a ctime that the clock had not passed yet. By time alone, the next call would claim them.
    recent: Arc<HashSet<FileVersion>>,
    watch: Option<FolderWatch>,
    /// As of the last walk.
    folders: usize,
    /// Goes up whenever something may have been written.
    version: u64,
}

struct FolderWatch {
    inotify: Inotify,
    /// A folder has appeared, or events were lost.
    stale: bool,
}

/// A moment in a workspace's life.
#[derive(Clone)]
pub struct Mark {
    time: Time,
    earlier: Arc<HashSet<FileVersion>>,
    version: Option<u64>,
}

/// Of folders such as `.git` in one [`Written`].
const MAX_GENERATED: usize = 10;

/// How far a search may go.
#[derive(Clone, Copy, PartialEq)]
pub enum Effort {
    /// It fails with `E2BIG` after this many entries.
    Within(usize),
    Whole,
    /// It also starts a watch, if there is none that covers every folder.
    Watching,
}

/// Regular files: the first by path, and how many more there were.
#[derive(Default)]
pub struct Written {
    pub paths: BTreeSet<PathBuf>,
    /// If asked for, folders such as `.git`, each in place of its files.
    pub generated: BTreeSet<PathBuf>,
    pub omitted: u64,
}

/// The clock that the kernel stamps files with. It is up to a tick behind the exact one.
fn now() -> Time {
    clock_gettime(ClockId::CLOCK_REALTIME_COARSE).map_or((0, 0), |time| (time.tv_sec(), time.tv_nsec()))
}

/// Waits until no new [`Mark`] could take what has been written so far for later than itself. Blocks for a tick.
pub fn let_clock_pass() {
    let Ok(exact) = clock_gettime(ClockId::CLOCK_REALTIME) else { return };
    // The bound is for a clock that is set back.
    for _ in 0..50 {
        if now() > (exact.tv_sec(), exact.tv_nsec()) {
            return;
        }
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
}

fn stamp(stat: &FileStat) -> FileVersion {
    ((stat.st_ctime, stat.st_ctime_nsec), stat.st_ino, stat.st_size)
}

impl Changes {
    fn state(&self) -> MutexGuard<'_, Tracker> {
        self.0.lock()
    }

    pub fn mark(&self) -> Mark {
        let mut state = self.state();
        Mark { version: state.version(), earlier: state.recent.clone(), time: now() }
    }

    /// Whether anything was written since `mark`, if a watch can tell.
    pub fn any_since(&self, mark: &Mark) -> Option<bool> {
        mark.version.map(|then| self.state().version() != Some(then))
    }

    /// Keeps a file that we wrote ourselves out of the next call's list.
    pub fn exclude(&self, file: &FileStat) {
        self.state().remember(vec![stamp(file)]);
    }

    pub fn is_watched(&self) -> bool {
        self.state().watch.is_some()
    }

    pub fn is_too_large_to_watch(&self) -> bool {
        self.state().folders > MAX_WATCHES
    }

    pub fn unwatch(&self) {
        self.state().set_watch(None);
    }

    /// Walks `folder` for the first `most` files written since `mark`. With `folds`, a folder such as `.git` counts as one.
    pub fn since(
        &self,
        mark: &Mark,
        folder: &Folder,
        most: usize,
        folds: bool,
        effort: Effort,
    ) -> nix::Result<Written> {
        let renew =
            effort == Effort::Watching && !self.is_too_large_to_watch() && self.state().version().is_none();
        let inotify = renew.then(|| Inotify::init(InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK).ok());
        let mut search = ChangeSearch {
            mark,
            began: now(),
            most,
            folds,
            generated: None,
            budget: if let Effort::Within(entries) = effort { entries } else { usize::MAX },
            inotify: inotify.flatten(),
            folders: 0,
            written: Written::default(),
            recent: Vec::new(),
        };
        walk(folder.as_fd(), &mut search)?;
        let mut state = self.state();
        state.remember(search.recent);
        state.folders = search.folders;
        if renew {
            state.set_watch(search.inotify.map(|inotify| FolderWatch { inotify, stale: false }));
        }
        Ok(search.written)
    }
}

impl Drop for Tracker {
    fn drop(&mut self) {
        self.set_watch(None);
    }
}

impl Tracker {
    /// `None` unless every folder is watched.
    fn version(&mut self) -> Option<u64> {
        let watch = self.watch.as_mut().filter(|watch| !watch.stale)?;
        // Each read takes about a hundred events. A longer queue is not worth the engine's time.
        for _ in 0..8 {
            let Ok(events) = watch.inotify.read_events() else { return Some(self.version) };
            self.version += 1;
            if events.iter().any(|event| event.mask.intersects(Events::IN_ISDIR | Events::IN_Q_OVERFLOW)) {
                break;
            }
        }
        watch.stale = true;
        None
    }

    fn set_watch(&mut self, watch: Option<FolderWatch>) {
        self.version += 1;
        if let Some(old) = std::mem::replace(&mut self.watch, watch) {
            // Closing it waits for the kernel, some milliseconds.
            let _ = std::thread::Builder::new().spawn(move || drop(old));
        }
    }

    fn remember(&mut self, stamps: Vec<FileVersion>) {
        if !stamps.is_empty() {
            let now = now();
            let all = self.recent.iter().copied().chain(stamps);
            self.recent = Arc::new(all.filter(|(time, ..)| *time >= now).collect());
        }
    }
}

struct ChangeSearch<'a> {
    mark: &'a Mark,
    began: Time,
    most: usize,
    folds: bool,
    /// The outermost such folder that the walk is in.
    generated: Option<PathBuf>,
    budget: usize,
    inotify: Option<Inotify>,
    folders: usize,
    written: Written,
    recent: Vec<FileVersion>,
}

impl Visitor for ChangeSearch<'_> {
    fn enter(&mut self, folder: BorrowedFd) {
        // A write through a mapping shows only when the file is closed.
        let events = Events::IN_MODIFY | Events::IN_CLOSE_WRITE | Events::IN_CREATE | Events::IN_MOVED_TO;
        self.folders += 1;
        self.inotify = self.inotify.take().filter(|inotify| {
            self.folders <= MAX_WATCHES && inotify.add_watch(&path_of(folder), events).is_ok()
        });
    }

    fn visit(&mut self, found: &WalkEntry) -> nix::Result<bool> {
        self.budget = self.budget.checked_sub(1).ok_or(Errno::E2BIG)?;
        let stat = found.stat()?;
        self.generated.take_if(|folder| !found.path.starts_with(folder));
        if self.folds && self.generated.is_none() && is_folder(&stat) && found.is_generated() {
            self.generated = Some(found.path.into());
        }
        let stamp @ (changed, ..) = stamp(&stat);
        if stat.st_mode & libc::S_IFMT != libc::S_IFREG || changed < self.mark.time {
            return Ok(is_folder(&stat));
        }
        if changed >= self.began {
            self.recent.push(stamp);
        }
        if !self.mark.earlier.contains(&stamp) {
            let Written { paths, generated, omitted } = &mut self.written;
            if let Some(folder) = &self.generated
                && (generated.len() < MAX_GENERATED || generated.contains(folder))
            {
                generated.insert(folder.clone());
                return Ok(false);
            }
            let is_listed =
                self.generated.is_none() && found.path.as_os_str().len() < libc::PATH_MAX as usize;
            paths.extend(is_listed.then(|| found.path.into()));
            if !is_listed || paths.len() > self.most && paths.pop_last().is_some() {
                *omitted += 1;
            }
        }
        Ok(false)
    }
}
