//! The state folder, which several engines may share.
//!
//! ```text
//! format                         the layout's version
//! workspaces/CALLER/NAME/files   a /workspace; `usage` beside it is its last measured size
//! workspaces/.transient          those being removed, and those lent to `run --out`
//! history.db                     one record a run; the newest may wait in history.spool
//! skills/CALLER/NAME             what `save_skill` kept
//! tokens/HASH                    the name of a token for HTTP; `http-token` has the first in the clear
//! daemon.sock                    a link to the socket of the user's daemon
//! damaged/TIME-RANDOM            something that could not be read, kept for the operator
//! runtimes/                      what `sandboxctl setup` installed
//! cache/                         safe to delete while no engine runs; each holds a shared flock on it
//! ```

mod changes;
mod damaged;
mod excerpt;
mod folder;
mod history;
mod listing;
mod litter;
mod remove;
mod tokens;
mod turn;
mod upload;
mod usage;
mod walk;
mod workspace;

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

pub use changes::{Changes, Effort, Mark, Written};
pub use damaged::{Damaged, list_damaged, set_aside};
pub use excerpt::{Excerpt, Range};
pub use folder::Folder;
pub use history::{History, Record};
pub use listing::{FileKind, Page, Scope};
pub use litter::Litter;
pub use remove::remove_tree;
pub use tokens::{Token, Tokens, no_such_token, random_text, read_token};
pub use turn::take_turn;
pub use upload::{NoRoom, Upload};
pub use usage::Usage;
pub use walk::MAX_DEPTH;
pub use workspace::{Lease, NOBODY, Workspace, Workspaces, fresh_id};

use crate::error::{Context, Error, Result};

const FORMAT: &str = "1";

#[derive(Debug, Clone)]
pub struct Store {
    root: PathBuf,
}

impl Store {
    pub fn open(root: &Path) -> Result<Self> {
        let action = || format!("open the state folder {}", root.display());
        match read_format(root).cannot(action)?.as_str() {
            // Views are opened without following symlinks.
            FORMAT => Ok(Self { root: root.canonicalize().cannot(action)? }),
            other => Err(Error::new(format!(
                "the state folder {} has format {other:?}, and this sandboxd reads format {FORMAT}",
                root.display()
            ))
            .hint("upgrade sandboxd, or give it another state folder")),
        }
    }

    /// Marks the folder as in use until the file is dropped. With `tidy`, and no other user, also finds the litter.
    pub fn enter(&self, tidy: bool) -> Result<(fs::File, Litter)> {
        let enter = || {
            make_private(&self.cache())?;
            let presence = fs::File::open(self.cache())?;
            let litter = (tidy && presence.try_lock().is_ok()).then(|| Litter::find(&self.root));
            presence.lock_shared().map(|()| (presence, litter.unwrap_or_default()))
        };
        enter().cannot(|| format!("open {}", self.cache().display()))
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn runtimes(&self) -> PathBuf {
        self.root.join("runtimes")
    }

    /// Where a caller's saved skills are.
    pub fn skills(&self, caller: &str) -> PathBuf {
        self.root.join("skills").join(caller)
    }

    /// The callers that have workspaces or saved skills.
    pub fn callers(&self) -> BTreeSet<String> {
        let folders = ["workspaces", "skills"].into_iter().flat_map(|kind| entries(&self.root.join(kind)));
        let names = folders.filter_map(|folder| Some(folder.file_name()?.to_str()?.to_owned()));
        names.filter(|name| !name.starts_with('.')).collect()
    }

    pub fn cache(&self) -> PathBuf {
        self.root.join("cache")
    }
}

/// The layout's version. A new folder gets ours, and so does one whose marker is damaged, as there is no other yet.
fn read_format(root: &Path) -> io::Result<String> {
    let marker = root.join("format");
    let read = || {
        let text = String::from_utf8_lossy(crate::json::without_bom(&fs::read(&marker)?)).trim().to_owned();
        io::Result::Ok(text.starts_with(|first: char| first.is_ascii_digit()).then_some(text))
    };
    if let Ok(Some(format)) = read() {
        return Ok(format);
    }
    make_private(root)?;
    let _turn = lock_folder(root)?;
    match read() {
        Ok(Some(format)) => return Ok(format),
        Ok(None) => drop(set_aside(root, &marker, "it holds no version number")?),
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        Err(error) => return Err(error),
    }
    write_atomically(&marker, format!("{FORMAT}\n").as_bytes(), true).map(|()| FORMAT.into())
}

/// Waits for an exclusive lock on a folder, which is held until the result is dropped. Blocks.
pub fn lock_folder(folder: &Path) -> io::Result<fs::File> {
    let file = fs::File::open(folder)?;
    file.lock().map(|()| file)
}

/// Makes a folder, and its missing parents, for this user alone.
pub fn make_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

/// The paths in a folder. One that cannot be read has none.
pub fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Readers see the old content or the new. If `durable`, so they do after a power cut.
pub fn write_atomically(path: &Path, content: &[u8], durable: bool) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(path.parent().ok_or(io::ErrorKind::InvalidInput)?)?;
    file.write_all(content)?;
    if durable {
        file.as_file().sync_all()?;
    }
    Ok(file.persist(path).map(drop)?)
}
