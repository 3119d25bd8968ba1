//! Sets the skip-worktree bit of the tracked files that a run cannot read. See git-update-index(1).

use std::collections::BTreeSet;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::index::GitIndex;
use super::refs::GitLayer;
use super::sparse;
use super::staging::as_path;
use crate::store::write_atomically;

impl GitLayer {
    /// `list` keeps the paths whose bits we have set, to clear them once they are shown. Returns whether the index changed.
    pub fn skip_hidden(&self, hidden: &[&PathBuf], list: &Path) -> io::Result<bool> {
        let repository = &self.repository;
        let file = repository.index();
        let Some(mut index) = GitIndex::read(self.layer.source_of(&file), &file, repository.id_bytes())
        else {
            return Ok(false);
        };
        let hidden = hidden.iter().filter_map(|path| path.strip_prefix(&repository.top).ok());
        let hidden: BTreeSet<&[u8]> = hidden.map(|path| path.as_os_str().as_bytes()).collect();
        let earlier = std::fs::read(list).unwrap_or_default();
        let mut ours: BTreeSet<Vec<u8>> =
            earlier.split(|byte| *byte == 0).filter(|path| !path.is_empty()).map(Vec::from).collect();
        let mut has_changed = false;
        for entry in &mut index.entries {
            if is_within(&entry.path, &hidden) {
                if entry.set_skipped(true) {
                    ours.insert(entry.path.clone());
                    has_changed = true;
                }
            } else if ours.remove(&entry.path) {
                has_changed |= entry.set_skipped(false);
            }
        }
        if has_changed {
            self.layer.put(&file, &index.into_bytes())?;
            if repository.is_in_subfolder() {
                let (file, text) =
                    sparse::patterns(repository, &Vec::from_iter(ours.iter().map(|it| as_path(it))));
                self.layer.put(&file, &text)?;
            }
            write_atomically(list, &Vec::from_iter(ours).join(&0), false)?;
        }
        Ok(has_changed)
    }
}

/// It compares bytes, as this runs for each tracked file at each start.
fn is_within(path: &[u8], hidden: &BTreeSet<&[u8]>) -> bool {
    let folders = (0..path.len()).filter(|end| path[*end] == b'/').map(|end| &path[..end]);
    folders.chain([path]).any(|part| hidden.contains(part))
}
