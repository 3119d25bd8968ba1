//! One page of a tree's entries, in memory that does not grow with the tree.

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::Folder;
use super::walk::{Visitor, WalkEntry, is_folder, walk};

/// A page ends once its paths add up to this many bytes.
pub(super) const MAX_PAGE_BYTES: usize = 64 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum FileKind {
    File,
    Directory,
    Symlink,
    Other,
}

impl FileKind {
    pub fn of(mode: u32) -> Self {
        match mode & libc::S_IFMT {
            libc::S_IFREG => Self::File,
            libc::S_IFDIR => Self::Directory,
            libc::S_IFLNK => Self::Symlink,
            _ => Self::Other,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Scope {
    Children,
    Everything,
    /// Everything but the contents of folders such as `.git`.
    Own,
    /// Regular files at any depth.
    Files,
}

/// Entries in the order of their paths, each with its size.
#[derive(Default)]
pub struct Page {
    pub entries: BTreeMap<PathBuf, (FileKind, u64)>,
    /// The folders among them whose contents [`Scope::Own`] leaves out.
    pub unopened: BTreeSet<PathBuf>,
    /// The first path that did not fit.
    pub next: Option<PathBuf>,
}

struct Lister<'a> {
    page: Page,
    bytes: usize,
    scope: Scope,
    from: &'a Path,
    most: usize,
}

impl Folder {
    /// At most `most` entries, starting at the path `from`.
    pub fn list(&self, scope: Scope, from: &Path, most: usize) -> nix::Result<Page> {
        let mut lister = Lister { page: Page::default(), bytes: 0, scope, from, most };
        walk(self.as_fd(), &mut lister)?;
        Ok(lister.page)
    }
}

impl Visitor for Lister<'_> {
    fn visit(&mut self, found: &WalkEntry) -> nix::Result<bool> {
        let (Page { entries, unopened, next }, path) = (&mut self.page, found.path);
        if path < self.from {
            return Ok(self.scope != Scope::Children && self.from.starts_with(path));
        }
        // No call could open a longer path.
        let length = path.as_os_str().len();
        if next.as_deref().is_some_and(|next| path >= next) || length >= libc::PATH_MAX as usize {
            return Ok(false);
        }
        let stat = found.stat()?;
        let kind = FileKind::of(stat.st_mode);
        if self.scope != Scope::Files || kind == FileKind::File {
            entries.insert(path.into(), (kind, stat.st_size as u64));
            self.bytes += length;
        }
        let is_unopened = self.scope == Scope::Own && is_folder(&stat) && found.is_generated();
        unopened.extend(is_unopened.then(|| path.into()));
        while (entries.len() > self.most || self.bytes > MAX_PAGE_BYTES)
            && let Some((last, _)) = entries.pop_last()
        {
            self.bytes -= last.as_os_str().len();
            unopened.remove(&last);
            *next = Some(last);
        }
        Ok(self.scope != Scope::Children && is_folder(&stat) && !is_unopened)
    }
}
