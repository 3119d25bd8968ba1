//! Reports changes in a folder of a held session. The kernel keeps them until they are asked for.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::errno::Errno;
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, InotifyEvent, WatchDescriptor};
use parking_lot::Mutex;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::OwnedSemaphorePermit;

use super::session::HeldSession;
use crate::error::Context;
use crate::protocol::{Failure, Outcome};
use crate::store::{EntryFacts, SessionTree, path_of};
use crate::sys::fd;

const MAX_FOLDERS: usize = 4096;

/// Taken at one time. The kernel's queue is as long, unless the host has changed that.
const MAX_CHANGES: usize = 16384;

#[derive(Clone, Copy, PartialEq)]
pub enum FolderChangeKind {
    Created,
    Written,
    Removed,
    /// Its new name, if that is watched, is `Created`.
    MovedAway,
    AttributesChanged,
}

const KINDS: [(AddWatchFlags, FolderChangeKind); 6] = [
    (AddWatchFlags::IN_CREATE, FolderChangeKind::Created),
    (AddWatchFlags::IN_MOVED_TO, FolderChangeKind::Created),
    (AddWatchFlags::IN_MODIFY, FolderChangeKind::Written),
    (AddWatchFlags::IN_DELETE, FolderChangeKind::Removed),
    (AddWatchFlags::IN_MOVED_FROM, FolderChangeKind::MovedAway),
    (AddWatchFlags::IN_ATTRIB, FolderChangeKind::AttributesChanged),
];

pub struct FolderChange {
    pub kind: FolderChangeKind,
    /// From the watched folder.
    pub name: PathBuf,
    /// As it is now, if that was asked for and it is still there.
    pub facts: Option<EntryFacts>,
}

pub struct HeldWatch {
    session: Arc<HeldSession>,
    top: PathBuf,
    state: Arc<Mutex<WatchState>>,
    /// The same instance, for the reactor.
    queue: AsyncFd<OwnedFd>,
    _share: OwnedSemaphorePermit,
}

/// Its methods block.
struct WatchState {
    inotify: Inotify,
    /// From the top.
    folders: HashMap<WatchDescriptor, PathBuf>,
    is_recursive: bool,
    /// Describe each entry, with the attributes that have this prefix.
    describes: Option<&'static str>,
}

impl HeldSession {
    /// With a prefix in `describes`, each change comes with its entry and those of its attributes.
    pub async fn watch_folder(
        self: &Arc<Self>,
        path: &Path,
        is_recursive: bool,
        describes: Option<&'static str>,
    ) -> Result<HeldWatch, Box<Outcome>> {
        let share = self.take_share(&self.shares.watches, "watches").map_err(Outcome::from)?;
        let begin = move |tree: &SessionTree, top: &Path| {
            let inotify = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC)?;
            let queue = inotify.as_fd().try_clone_to_owned()?;
            let mut state = WatchState { inotify, folders: HashMap::new(), is_recursive, describes };
            state.add(tree, top, Path::new(""))?;
            Ok((state, queue))
        };
        let (state, queue) = self.file_call("watch", path, begin).await?;
        let queue = fd::watch(queue, Interest::READABLE).cannot(|| "watch the folder");
        Ok(HeldWatch {
            session: self.clone(),
            top: path.into(),
            state: Arc::new(Mutex::new(state)),
            queue: queue.map_err(|error| Outcome::from(Failure::from(error)))?,
            _share: share,
        })
    }
}

impl HeldWatch {
    /// Waits until there may be a change to take. Safe to cancel.
    pub async fn changed(&self) {
        if let Ok(mut ready) = self.queue.readable().await {
            ready.clear_ready();
        }
    }

    /// The changes since the last call.
    pub async fn take(&self) -> Result<Vec<FolderChange>, Failure> {
        let state = self.state.clone();
        self.session.files.in_tree("watch", &self.top, move |tree, top| state.lock().take(tree, top)).await
    }
}

impl WatchState {
    /// Watches the folder `name`, and in a recursive watch those beneath it. Returns what it found there.
    fn add(&mut self, tree: &SessionTree, top: &Path, name: &Path) -> io::Result<Vec<FolderChange>> {
        let wanted = KINDS.iter().fold(AddWatchFlags::IN_ONLYDIR, |all, (flag, _)| all | *flag);
        let mut found = Vec::new();
        let mut pending = vec![name.to_owned()];
        while let Some(folder) = pending.pop() {
            let opened = match tree.open_folder(&top.join(&folder)) {
                // One beneath the top may have gone, or be closed to the session.
                Err(error) if error.raw_os_error().is_some() && folder != Path::new("") => continue,
                opened => opened?,
            };
            self.folders.insert(self.inotify.add_watch(&path_of(opened.as_fd()), wanted)?, folder.clone());
            if self.folders.len() > MAX_FOLDERS {
                return Err(io::Error::new(
                    io::ErrorKind::InvalidInput,
                    format!("it has over {MAX_FOLDERS} folders"),
                ));
            }
            if !self.is_recursive {
                break;
            }
            for (child, metadata) in tree.children(&top.join(&folder)).unwrap_or_default() {
                let name = folder.join(child);
                if found.len() < MAX_CHANGES {
                    found.push(FolderChange {
                        kind: FolderChangeKind::Created,
                        name: name.clone(),
                        facts: None,
                    });
                    if metadata.is_file() && metadata.len() > 0 {
                        found.push(FolderChange {
                            kind: FolderChangeKind::Written,
                            name: name.clone(),
                            facts: None,
                        });
                    }
                }
                if metadata.is_dir() {
                    pending.push(name);
                }
            }
        }
        Ok(found)
    }

    fn take(&mut self, tree: &SessionTree, top: &Path) -> io::Result<Vec<FolderChange>> {
        let mut changes = Vec::new();
        while changes.len() < MAX_CHANGES {
            let events = match self.inotify.read_events() {
                Err(Errno::EAGAIN) => break,
                events => events?,
            };
            for event in events {
                self.note(tree, top, event, &mut changes)?;
            }
        }
        if let Some(prefix) = self.describes {
            let is_there = |change: &&mut FolderChange| {
                !matches!(change.kind, FolderChangeKind::Removed | FolderChangeKind::MovedAway)
            };
            for change in changes.iter_mut().filter(is_there) {
                change.facts = tree.describe(&top.join(&change.name), prefix).ok();
            }
        }
        Ok(changes)
    }

    fn note(
        &mut self,
        tree: &SessionTree,
        top: &Path,
        InotifyEvent { wd, mask, name, .. }: InotifyEvent,
        changes: &mut Vec<FolderChange>,
    ) -> io::Result<()> {
        if mask.contains(AddWatchFlags::IN_Q_OVERFLOW) {
            return Err(io::Error::other("more changed than could be kept, so some changes are lost"));
        }
        if mask.contains(AddWatchFlags::IN_IGNORED) {
            self.folders.remove(&wd);
        }
        let kind = KINDS.iter().find(|(flag, _)| mask.contains(*flag));
        let (Some(folder), Some(name), Some(&(_, kind))) = (self.folders.get(&wd), name, kind) else {
            return Ok(());
        };
        let name = folder.join(name);
        changes.push(FolderChange { kind, name: name.clone(), facts: None });
        if !self.is_recursive || !mask.contains(AddWatchFlags::IN_ISDIR) {
            return Ok(());
        }
        match kind {
            // It may have been filled before it could be watched.
            FolderChangeKind::Created => changes.extend(self.add(tree, top, &name)?),
            FolderChangeKind::MovedAway => {
                for (wd, _) in self.folders.extract_if(|_, folder| folder.starts_with(&name)) {
                    // It may have been deleted since.
                    let _ = self.inotify.rm_watch(wd);
                }
            }
            _ => {}
        }
        Ok(())
    }
}
