//! What a person does with a draft: look at it, apply it or discard it.

use std::collections::{BTreeSet, HashSet};
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::changes::{DraftContents, DraftSearch, FileChange, Hold};
use super::draft::{Draft, FILES, GIT, LockedDraft};
use super::git::{Divergence, GitLayer, GitSettings, RefChange, keep_hosts_head};
use super::ignore::IgnoreRules;
use super::layer::Touched;
use super::tree::{NodeKind, is_folder, names_in};
use super::{apply, patch};
use crate::error::{Context, Error, ErrorKind, Result};
use crate::policy::project::HostRun;

/// A run that has just replied may still hold the draft for a moment.
const WAIT_FOR_RUNS: Duration = Duration::from_secs(1);

/// Which changes a command is about.
#[derive(Default)]
pub struct Selection {
    /// From the top of the project. None means all, and `.git` stands for the commits.
    pub paths: BTreeSet<PathBuf>,
    /// Also what git ignores.
    pub ignored: bool,
}

impl Selection {
    fn has(&self, path: &Path) -> bool {
        self.paths.is_empty() || path.ancestors().any(|above| self.paths.contains(above))
    }

    fn has_change(&self, change: &FileChange) -> bool {
        change.parts().any(|part| self.has(&part.path))
    }

    fn has_commits(&self) -> bool {
        self.has(Path::new(".git"))
    }
}

/// What `apply` did.
#[derive(Default)]
pub struct Applied {
    pub files: usize,
    pub held: Vec<FileChange>,
    pub failed: Vec<(PathBuf, io::Error)>,
    pub refs: Vec<RefChange>,
    /// A file was in conflict, or could not be written.
    pub is_refused: bool,
    /// Why the commits stay in the draft.
    pub refs_error: Option<Error>,
    /// The folder with the host's versions of what `force` overwrote.
    pub backup: Option<PathBuf>,
    /// The host has moved on, so it was not switched to the draft's branch.
    pub kept_head: bool,
}

pub struct Review<'a> {
    draft: &'a Draft,
    locked: LockedDraft,
    selection: Selection,
    unasked: RunUnasked,
    changes: Vec<FileChange>,
    /// The paths within the selection that git ignores, and that were not asked for.
    pub left_out: Vec<PathBuf>,
    unseen: Vec<PathBuf>,
    _exclusive: Option<File>,
}

impl<'a> Review<'a> {
    /// For looking, which runs may go on beside.
    pub fn open(draft: &'a Draft, selection: Selection) -> Result<Self> {
        Self::new(draft, selection, None)
    }

    /// For `apply` and `discard`.
    pub fn open_exclusive(draft: &'a Draft, selection: Selection) -> Result<Self> {
        let lock = draft.use_lock()?;
        let deadline = Instant::now() + WAIT_FOR_RUNS;
        while lock.try_lock().is_err() {
            if Instant::now() > deadline {
                let error = Error::new(format!("the draft of {} is in use", draft.folder().display()));
                return Err(error.hint("wait until its runs have ended").or_kind(ErrorKind::Conflict));
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        Self::new(draft, selection, Some(lock))
    }

    fn new(draft: &'a Draft, selection: Selection, exclusive: Option<File>) -> Result<Self> {
        let mut locked = draft.lock()?;
        locked.save()?;
        let mut unasked = RunUnasked::default();
        let mut contents = DraftContents::default();
        if names_in(locked.files.upper.top()) != Ok(Vec::new()) {
            let repository = draft.repository.as_ref();
            let settings = GitSettings::read(draft.folder(), repository);
            unasked =
                RunUnasked { known: HostRun::of(draft.folder()), obeyed: settings.obeyed_in(draft.folder()) };
            let search = DraftSearch {
                layer: &locked.files,
                bases: &locked.record.files,
                rules: IgnoreRules::new(&locked.files, repository, &settings),
                // Naming a folder does not ask for what is ignored within it, unless it is ignored itself.
                wants_ignored: &wants_ignored(&selection),
                runs_unasked: &|path| unasked.has(path),
            };
            contents = search.run().cannot(|| format!("read the draft of {}", draft.folder().display()))?;
        }
        let DraftContents { changes, mut left_out, unseen } = contents;
        left_out.retain(|path| selection.has(path));
        Ok(Self { draft, locked, selection, unasked, changes, left_out, unseen, _exclusive: exclusive })
    }

    pub fn changes(&self) -> impl Iterator<Item = &FileChange> {
        self.changes.iter().filter(|change| !change.is_implied && self.selection.has_change(change))
    }

    /// What the host has put in folders that the draft removed. `apply` leaves it there.
    pub fn unseen(&self) -> impl Iterator<Item = &Path> {
        self.unseen.iter().map(PathBuf::as_path).filter(|path| self.selection.has(path))
    }

    fn git(&self) -> Option<&GitLayer> {
        self.locked.git.as_ref().filter(|_| self.selection.has_commits())
    }

    /// The folders within the git folder that hold commits which `apply` cannot bring over.
    pub fn stranded(&self) -> Vec<PathBuf> {
        self.git().map(GitLayer::stranded).unwrap_or_default()
    }

    pub fn divergence(&self) -> Option<Divergence> {
        self.git()?.divergence(&self.locked.record.refs)
    }

    /// The branches, tags and stashes that the draft has made or moved.
    pub fn refs(&self) -> Vec<RefChange> {
        self.git().map(|git| git.changes(&self.locked.record.refs)).unwrap_or_default()
    }

    /// The commits that `apply` would bring over, each with its patch.
    pub fn commits(&self) -> Result<Vec<u8>> {
        self.git().map_or(Ok(Vec::new()), |git| git.log(&self.refs()))
    }

    /// A chosen path at which the draft has nothing.
    pub fn unmatched(&self) -> Option<&Path> {
        let changed = self.changes.iter().flat_map(FileChange::parts).map(|part| &part.path);
        let touched: HashSet<&Path> =
            changed.chain(&self.left_out).chain(&self.unseen).flat_map(|path| path.ancestors()).collect();
        let is_touched =
            |chosen: &Path| chosen.parent().is_none() || chosen == ".git" || touched.contains(chosen);
        self.selection.paths.iter().map(PathBuf::as_path).find(|chosen| !is_touched(chosen))
    }

    pub fn patch(&self, change: &FileChange) -> io::Result<Vec<u8>> {
        if change.hold == Some(Hold::Repository) {
            return Ok(Vec::new());
        }
        let prefix = self.draft.repository.as_ref().map_or(Path::new(""), |repository| &repository.prefix);
        patch::patch(&self.locked.files, prefix, change)
    }

    /// Where a symlink of the draft leads.
    pub fn target(&self, change: &FileChange) -> Option<PathBuf> {
        change.at.draft.filter(|node| node.kind == NodeKind::Symlink)?;
        let read = self
            .locked
            .files
            .upper
            .in_parent(change.path(), 0, |folder, name| nix::fcntl::readlinkat(folder, name));
        read.ok().map(PathBuf::from)
    }

    /// With `force`, it also overwrites what the host has changed.
    pub fn apply(mut self, force: bool) -> Result<Applied> {
        let action = || format!("apply the draft of {}", self.draft.folder().display());
        let mut applied = Applied::default();
        let mut chosen = Vec::new();
        for change in self.changes() {
            match self.hold(change, force) {
                Some(hold) => applied.held.push(FileChange { hold: Some(hold), ..change.clone() }),
                None => chosen.push(change),
            }
        }
        applied.is_refused = applied.held.iter().any(|it| it.hold == Some(Hold::Conflict));
        let mut refs = self.refs();
        if chosen.is_empty() && refs.is_empty() && self.unseen().next().is_none() {
            return Ok(applied);
        }
        let parents: HashSet<&Path> =
            chosen.iter().flat_map(|it| it.parts()).flat_map(|it| it.path.ancestors()).collect();
        chosen.extend(
            self.changes.iter().filter(|change| change.is_implied && parents.contains(change.path())),
        );

        self.draft.retire_mounts().cannot(action)?;
        applied.backup = apply::back_up(&self.locked.files, &chosen, &self.draft.backups())
            .cannot(|| "keep a copy of the host's files")?;
        let failed = apply::apply(&self.locked.files, &chosen).cannot(action)?;
        let is_done = |part: &Touched| !failed.contains_key(&part.path);
        applied.files =
            chosen.iter().filter(|change| !change.is_implied && change.parts().all(is_done)).count();
        let parts =
            chosen.iter().filter(|it| !it.is_implied || it.at.draft.is_some()).flat_map(|it| it.parts());
        let done = Vec::from_iter(parts.filter(|part| is_done(part)).cloned());
        applied.failed = failed.into_iter().collect();
        self.locked.files.forget_all(self.unseen()).cannot(action)?;
        let LockedDraft { record, files, .. } = &mut self.locked;
        record.files.settle(files, &done, record.since).cannot(action)?;
        self.locked.save()?;

        applied.is_refused |= !applied.failed.is_empty();
        if let Some(git) = self.locked.git.as_ref().filter(|_| !refs.is_empty()) {
            // On the draft's branch, the host's newer work would look uncommitted.
            let divergence = git.divergence(&self.locked.record.refs);
            let has_moved_on = refs.iter().any(|it| it.is_head() && it.conflict) || divergence.is_some();
            if has_moved_on {
                keep_hosts_head(&mut refs);
            }
            // A path that the draft has changed again since then is in this review.
            let discarded = self.locked.record.refs.discarded.iter().map(Path::new);
            let is_reviewed = |path: &&Path| self.changes.iter().any(|it| it.path().starts_with(path));
            let discarded = Vec::from_iter(discarded.filter(|path| !is_reviewed(path)));
            let imported = match applied.is_refused {
                true => Err(Error::new("some files were not applied")),
                false => git.import(&refs, &discarded, divergence.as_ref(), force),
            };
            match imported {
                Ok(()) => {
                    match git.stranded().is_empty() {
                        true => self.draft.clear(GIT),
                        false => git.forget_imported(),
                    }
                    .cannot(action)?;
                    applied.kept_head = has_moved_on && !refs.iter().any(|it| it.is_head() || it.conflict);
                    applied.refs = refs;
                    self.locked.record.refs.discarded.clear();
                    self.locked.save()?;
                }
                Err(error) => applied.refs_error = Some(error),
            }
        }
        Ok(applied)
    }

    fn hold(&self, change: &FileChange, force: bool) -> Option<Hold> {
        let is_named = |path: &Path| {
            path.ancestors().any(|above| self.selection.paths.contains(above) && self.unasked.has(above))
        };
        let needs_naming = change.parts().any(|part| self.unasked.has(&part.path) && !is_named(&part.path));
        let stays = |hold: &Hold| *hold != Hold::RunsUnasked && !(force && *hold == Hold::Conflict);
        change.hold.filter(stays).or(needs_naming.then_some(Hold::RunsUnasked))
    }

    /// Returns how many of the listed changes went.
    pub fn discard(mut self) -> Result<usize> {
        let action = || format!("discard the draft of {}", self.draft.folder().display());
        let count = self.changes().count() + self.refs().len() + self.stranded().len();
        let files = &self.locked.files;
        let renamed =
            self.changes().filter(|it| it.from.is_some()).flat_map(FileChange::parts).map(|it| &it.path);
        let paths = Vec::from_iter(self.selection.paths.iter().chain(renamed).cloned());
        // A file that stands where the host has a folder hides all that is within.
        let in_the_way =
            self.changes.iter().map(|it| &it.at).filter(|it| it.draft.is_some() && !is_folder(it.draft));
        let in_the_way: HashSet<&Path> = in_the_way.map(|file| &*file.path).collect();
        for path in &paths {
            let mut above = path.ancestors().skip(1);
            if let Some(file) = above.find(|it| in_the_way.contains(it) && !self.selection.has(it)) {
                let error = format!("cannot restore {path:?}: the draft has a file in place of its folder");
                return Err(Error::new(error).hint(format!("discard {file:?} too")));
            }
        }
        self.draft.retire_mounts().cannot(action)?;
        if self.selection.has(Path::new("")) {
            self.draft.clear(FILES).cannot(action)?;
            self.locked.record.files = Default::default();
        } else {
            paths.iter().try_for_each(|path| files.forget(path)).cannot(action)?;
            self.locked.record.files.retain_touched(files);
        }
        if self.selection.has_commits() && self.draft.layer(GIT).exists() {
            self.draft.clear(GIT).cannot(action)?;
            self.locked.record.refs.discarded.clear();
        } else if self
            .locked
            .git
            .as_ref()
            .is_some_and(|git| !git.changes(&self.locked.record.refs).is_empty())
        {
            self.locked.record.refs.discarded.extend(paths.into_iter().map(PathBuf::into_os_string));
        }
        self.locked.save().map(|()| count)
    }
}

/// Whether to take or enter a path that git ignores. It is asked in the order of a walk.
fn wants_ignored(selection: &Selection) -> impl Fn(&Path) -> bool {
    let on_the_way: HashSet<&Path> = selection.paths.iter().flat_map(|path| path.ancestors()).collect();
    // The named paths that are ignored themselves.
    let asked_for = std::cell::RefCell::new(HashSet::<PathBuf>::new());
    move |path| {
        let mut asked_for = asked_for.borrow_mut();
        if selection.paths.contains(path) {
            asked_for.insert(path.into());
        }
        selection.ignored || on_the_way.contains(path) || path.ancestors().any(|it| asked_for.contains(it))
    }
}

/// The paths that host tools run unasked.
#[derive(Default)]
struct RunUnasked {
    known: HostRun,
    /// Those that git's config or `PATH` leads to.
    obeyed: Vec<PathBuf>,
}

impl RunUnasked {
    fn has(&self, path: &Path) -> bool {
        // With a `HEAD` in it, git may take any folder for a repository, and obey the config there.
        path.ends_with("HEAD") || self.known.covers(path) || self.obeyed.iter().any(|it| path.starts_with(it))
    }
}
