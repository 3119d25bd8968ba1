//! Opens the state folder, checks its format, and names its parts.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::damaged::set_aside;
use super::files::{entries, lock_folder, make_private, write_atomically};
use super::leftovers::Leftovers;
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

    /// Marks the folder as in use until the file is dropped. With `tidy`, and no other user, also finds the leftovers.
    pub fn enter(&self, tidy: bool) -> Result<(fs::File, Leftovers)> {
        let enter = || {
            make_private(&self.cache())?;
            let presence = fs::File::open(self.cache())?;
            let leftovers = (tidy && presence.try_lock().is_ok()).then(|| Leftovers::find(&self.root));
            presence.lock_shared().map(|()| (presence, leftovers.unwrap_or_default()))
        };
        enter().cannot(|| format!("open {}", self.cache().display()))
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn drafts(&self) -> PathBuf {
        self.root.join("drafts")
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
