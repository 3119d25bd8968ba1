//! One draft's folder in the state folder.
//!
//! ```text
//! drafts/ID/draft.json      the format's version, the project's path, and what the host had
//!           layers/files    the upper layer of the project, and `layers/git` that of its git folder
//!           layers/work     the overlays' work folders
//!           overwritten/    the host's versions of what each `apply --force` replaced
//!           skipped         the hidden files that we have told the draft's git to pass over
//!           mount.sock      the process that has them mounted
//!           in-use          each run holds a shared lock on it, and `apply` and `discard` an exclusive one
//! ```

use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use super::bases::Bases;
use super::git::{GitLayer, RefBases, Repository};
use super::layer::Layer;
use super::tree::{FileTree, Node, set_mode};
use crate::error::{Context, Error, Result};
use crate::paths::{from_text, to_text};
use crate::store::{Store, entries, lock_folder, make_private, remove_tree, write_atomically};

const FORMAT: u32 = 1;
const RECORD: &str = "draft.json";

pub(super) const FILES: &str = "files";
pub(super) const GIT: &str = "git";
pub(super) const WORK: &str = "work";

/// The content of `draft.json`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct DraftRecord {
    format: u32,
    folder: String,
    /// Whatever has no base yet was first changed after this time, in nanoseconds.
    pub since: i64,
    pub files: Bases,
    pub refs: RefBases,
}

pub struct Draft {
    home: PathBuf,
    folder: PathBuf,
    pub(super) repository: Option<Repository>,
}

/// A draft whose record no one else can change meanwhile.
pub(super) struct LockedDraft {
    pub record: DraftRecord,
    pub files: Layer,
    pub git: Option<GitLayer>,
    saved: DraftRecord,
    file: PathBuf,
    _turn: File,
}

/// A short name for a project's folder.
pub fn project_id(folder: &Path) -> String {
    blake3::hash(folder.as_os_str().as_bytes()).to_hex()[..16].to_owned()
}

/// The folder that holds all that runs write to the draft at `home`.
pub fn layers_of(home: &Path) -> PathBuf {
    home.join("layers")
}

impl Draft {
    /// The draft of `folder`, which is made if it is new.
    pub fn create(store: &Store, folder: &Path) -> Result<Self> {
        let home = store.drafts().join(project_id(folder));
        let create = || {
            make_private(&layers_of(&home).join(WORK))?;
            let _turn = lock_folder(&home)?;
            if home.join(RECORD).exists() {
                return Ok(());
            }
            let record = DraftRecord {
                format: FORMAT,
                folder: to_text(folder),
                // If layers are there without their record, nothing is known of what the host had.
                since: 0,
                files: Bases::default(),
                refs: RefBases::default(),
            };
            write_atomically(&home.join(RECORD), &serde_json::to_vec(&record)?, true)
        };
        create().cannot(|| format!("make a draft in {}", home.display()))?;
        Ok(Self { home, folder: folder.into(), repository: Repository::find(folder) })
    }

    /// `None` if `folder` has no draft.
    pub fn find(store: &Store, folder: &Path) -> Result<Option<Self>> {
        let exists = store.drafts().join(project_id(folder)).exists();
        exists.then(|| Self::create(store, folder)).transpose()
    }

    pub(super) fn at(home: &Path) -> Result<Self> {
        let folder = from_text(&read_record(home)?.folder);
        Ok(Self { home: home.into(), repository: Repository::find(&folder), folder })
    }

    pub fn home(&self) -> &Path {
        &self.home
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// The git folder, whose changes the draft also takes.
    pub fn git_folder(&self) -> Option<&Path> {
        self.repository.as_ref().map(|repository| &*repository.common)
    }

    /// The `.git` file that leads there, if it is outside the folder.
    pub fn git_link(&self) -> Option<PathBuf> {
        let link = self.repository.as_ref()?.top.join(".git");
        (link.is_file() && !link.starts_with(&self.folder)).then_some(link)
    }

    pub(super) fn layer(&self, name: &str) -> PathBuf {
        layers_of(&self.home).join(name)
    }

    pub(super) fn backups(&self) -> PathBuf {
        self.home.join("overwritten")
    }

    pub(super) fn socket(&self) -> PathBuf {
        self.home.join("mount.sock")
    }

    pub(super) fn use_lock(&self) -> Result<File> {
        let path = self.home.join("in-use");
        File::options().append(true).create(true).open(&path).cannot(|| format!("open {}", path.display()))
    }

    /// Makes the next run mount the layers afresh. Call it before they are edited.
    pub(super) fn retire_mounts(&self) -> io::Result<()> {
        match fs::remove_file(self.socket()) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => {}
        }
        for leftover in entries(&self.layer(WORK)) {
            // It holds nothing of value, and the next mount tries again.
            let _ = remove_tree(&leftover);
        }
        Ok(())
    }

    /// Empties a layer in one step.
    pub(super) fn clear(&self, name: &str) -> io::Result<()> {
        let bin = tempfile::tempdir_in(self.layer(WORK))?.keep();
        set_mode(FileTree::upper(&self.layer(name))?.top(), 0o700)?;
        fs::rename(self.layer(name), bin.join("old"))?;
        Ok(remove_tree(&bin)?)
    }

    /// Has the draft's git pass over the tracked files at or within `hidden`. Returns whether that changed anything.
    pub(super) fn skip_in_git(&self, hidden: &[PathBuf]) -> io::Result<bool> {
        let list = self.home.join("skipped");
        let Some(repository) = self.repository.clone() else { return Ok(false) };
        let hidden = Vec::from_iter(hidden.iter().filter(|path| path.starts_with(&self.folder)));
        if hidden.is_empty() && !list.exists() {
            return Ok(false);
        }
        let _turn = lock_folder(&self.home)?;
        let layer = self.open_layer(&repository.common, GIT)?;
        GitLayer { repository, layer }.skip_hidden(&hidden, &list)
    }

    fn open_layer(&self, host: &Path, name: &str) -> io::Result<Layer> {
        // The merged folder has the upper one's mode.
        if make_private(&self.layer(WORK)).and_then(|()| fs::create_dir(self.layer(name))).is_ok() {
            let mode = Node::at(nix::fcntl::AT_FDCWD, host.as_os_str())?.map_or(0o755, |it| it.mode);
            set_mode(FileTree::upper(&self.layer(name))?.top(), mode)?;
        }
        Ok(Layer::open(host, &self.layer(name), &self.layer(WORK))?)
    }

    /// Takes the lock, and notes the bases of what runs have changed since the last time.
    pub(super) fn lock(&self) -> Result<LockedDraft> {
        let action = || format!("read the draft of {}", self.folder.display());
        let turn = lock_folder(&self.home).cannot(action)?;
        let saved = read_record(&self.home)?;
        let files = self.open_layer(&self.folder, FILES).cannot(action)?;
        let git = self.repository.clone().map(|repository| {
            self.open_layer(&repository.common, GIT)
                .map(|layer| GitLayer { repository, layer })
                .cannot(action)
        });
        let mut record = saved.clone();
        record.files.note(&files, record.since).cannot(action)?;
        let file = self.home.join(RECORD);
        Ok(LockedDraft { record, files, git: git.transpose()?, saved, file, _turn: turn })
    }
}

impl LockedDraft {
    pub fn save(&mut self) -> Result<()> {
        if self.record != self.saved {
            let text = serde_json::to_vec(&self.record).expect("a record is maps and numbers");
            // With an older `since`, a host's edit is only more likely to be taken for a conflict.
            let matters = self.record.files != self.saved.files || self.record.refs != self.saved.refs;
            write_atomically(&self.file, &text, matters)
                .cannot(|| format!("write {}", self.file.display()))?;
            self.saved = self.record.clone();
        }
        Ok(())
    }
}

fn read_record(home: &Path) -> Result<DraftRecord> {
    #[derive(Deserialize)]
    struct FormatOnly {
        format: u32,
    }

    let file = home.join(RECORD);
    let action = || format!("read {}", file.display());
    let text = fs::read(&file).cannot(action)?;
    let parsed = serde_json::from_slice::<DraftRecord>(&text);
    let format = match &parsed {
        Ok(record) => record.format,
        Err(_) => serde_json::from_slice::<FormatOnly>(&text).map_or(FORMAT, |record| record.format),
    };
    if format != FORMAT {
        let error = format!(
            "the draft in {} has format {format}, and this sandboxd reads format {FORMAT}",
            home.display()
        );
        return Err(Error::new(error).hint("upgrade sandboxd"));
    }
    let hint = "delete that file; the changes stay, and those to existing files will count as conflicts";
    parsed.cannot(action).map_err(|error| error.hint(hint))
}

/// In nanoseconds. Files are stamped by the coarse clock.
pub(super) fn now(clock: ClockId) -> i64 {
    clock_gettime(clock).map_or(0, |time| time.tv_sec() * 1_000_000_000 + time.tv_nsec())
}
