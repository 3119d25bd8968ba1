//! An engine's side of a draft: it readies the draft for each call, and keeps it mounted between them.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use nix::time::ClockId;
use parking_lot::Mutex;

use super::draft::{Draft, FILES, GIT, WORK, layers_of, now};
use super::git::{GitSettings, SandboxGit};
use crate::error::{Context, Error, Result};
use crate::paths::mounts_inside;
use crate::sandbox::{DraftLayer, DraftLink, DraftMount, DraftPlan, Owner, start_draft_server};
use crate::store::fresh_id;

/// The longest tick of the kernel's coarse clock, twice.
const MAX_TICK_MS: usize = 20;

#[derive(Default)]
pub struct DraftKeeper(Mutex<Option<KeptDraft>>);

struct KeptDraft {
    draft: Arc<Draft>,
    git: Arc<SandboxGit>,
    link: Option<DraftLink>,
    /// What the last call was, or would have been, told.
    notice: Option<String>,
}

/// What a sandbox needs of a draft.
#[derive(Clone)]
pub struct DraftView {
    pub mount: DraftMount,
    pub git: Arc<SandboxGit>,
    draft: Arc<Draft>,
}

impl DraftView {
    /// Git cannot read a hidden file, and would take one that it tracks for changed. Blocks.
    pub fn skip_in_git(&self, hidden: &[PathBuf]) -> Result<()> {
        let action = || "update the draft's git index";
        if self.draft.skip_in_git(hidden).cannot(action)?
            && let Ok(link) = DraftLink::connect(&self.draft.socket())
        {
            link.refresh().cannot(action)?;
        }
        Ok(())
    }
}

/// No one applies or discards the draft while this lasts.
pub struct DraftUse {
    /// What this call's result should say of the draft's git.
    pub notice: Option<String>,
    _lock: File,
}

impl DraftKeeper {
    /// Readies the draft at `home` for a call. `payload_uid` counts only under root. Blocks.
    pub fn begin(&self, home: &Path, payload_uid: u32) -> Result<(DraftView, DraftUse)> {
        let mut kept = self.0.lock();
        let kept = match &mut *kept {
            Some(kept) => kept,
            none => {
                let draft = Draft::at(home)?;
                let settings = GitSettings::read(draft.folder(), draft.repository.as_ref());
                let git = Arc::new(settings.for_sandbox(draft.folder(), draft.repository.as_ref()));
                none.insert(KeptDraft { draft: Arc::new(draft), git, link: None, notice: None })
            }
        };
        let draft = &kept.draft;
        let action = || format!("mount the draft of {}", draft.folder().display());
        [draft.folder()].into_iter().chain(draft.git_folder()).try_for_each(refuse_inner_mounts)?;
        let lock = draft.use_lock()?;
        let is_alone = lock.try_lock().is_ok();
        lock.lock_shared().cannot(action)?;

        let start = now(ClockId::CLOCK_REALTIME);
        let mut locked = draft.lock()?;
        let running = DraftLink::connect(&draft.socket()).ok().filter(|link| link.refresh().is_ok());
        if running.is_none() {
            draft.retire_mounts().cannot(action)?;
            locked.record.files.tidy(&locked.files, false).cannot(action)?;
        }
        if is_alone {
            locked.record.since = start;
        }
        let host_id = nix::unistd::geteuid().is_root().then_some(payload_uid);
        for name in [FILES, GIT].into_iter().filter(|name| draft.layer(name).exists()) {
            std::os::unix::fs::lchown(draft.layer(name), host_id, host_id).cannot(action)?;
        }
        let notice = match &locked.git {
            Some(git) => git.follow_host(&mut locked.record.refs, &locked.files)?,
            None => None,
        };
        locked.save()?;
        let link = match running {
            Some(link) => link,
            None => mount(draft, host_id).map_err(|cause| explain(draft, &cause))?,
        };
        // Whatever the host changes from here on must get a stamp that is later than `start`.
        for _ in (0..MAX_TICK_MS).take_while(|_| now(ClockId::CLOCK_REALTIME_COARSE) < start) {
            std::thread::sleep(Duration::from_millis(1));
        }
        let mount = DraftMount { socket: draft.socket().into(), id: link.refresh().cannot(action)? };
        kept.link = Some(link);
        let is_news = std::mem::replace(&mut kept.notice, notice.clone()) != notice;
        let notice = notice.filter(|_| is_news);
        Ok((
            DraftView { mount, git: kept.git.clone(), draft: kept.draft.clone() },
            DraftUse { notice, _lock: lock },
        ))
    }
}

/// An overlay would show what lies beneath a mount, and for an ordinary user the kernel refuses to make one.
fn refuse_inner_mounts(folder: &Path) -> Result<()> {
    let mut mounts = mounts_inside(folder).cannot(|| "list the host's mounts")?;
    let Some((point, _)) = mounts.pop_first() else { return Ok(()) };
    let error =
        format!("cannot keep a draft of `{}`: {} is a mount point", folder.display(), point.display());
    Err(Error::new(error).hint("use --review in a folder without one, or --here alone"))
}

fn mount(draft: &Draft, host_id: Option<u32>) -> io::Result<DraftLink> {
    let id = fresh_id();
    let store = layers_of(draft.home());
    let give_away = |path: &Path| std::os::unix::fs::lchown(path, host_id, host_id);
    give_away(&store)?;
    give_away(&store.join(WORK))?;
    let mut layers = Vec::new();
    for (lower, upper) in
        [(draft.folder(), FILES)].into_iter().chain(draft.git_folder().map(|git| (git, GIT)))
    {
        let work = format!("{WORK}/{upper}-{id:x}");
        fs::create_dir(store.join(&work))?;
        give_away(&store.join(&work))?;
        layers.push(DraftLayer {
            lower: lower.into(),
            owner: Owner::of(&lower.metadata()?),
            upper: upper.into(),
            work,
        });
    }
    start_draft_server(&draft.socket(), &DraftPlan { store: store.into(), layers, host_id, id })
}

fn explain(draft: &Draft, cause: &io::Error) -> Error {
    let error = Error::new(format!("cannot mount the draft of {}: {cause}", draft.folder().display()));
    error.hint(match cause.raw_os_error() {
        Some(libc::EINVAL) => {
            "a draft needs a state folder on a local disk such as ext4, XFS or Btrfs, and not on an overlay or NFS; \
             choose one with --state-dir"
        }
        _ => "`sandboxctl doctor` checks that this host can make sandboxes",
    })
}
