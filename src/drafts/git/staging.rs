//! Moves what the draft has staged onto the host's new commit.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::index::{GitIndex, IndexEntry};
use super::refs::GitLayer;
use super::repository::run;
use super::sparse;
use crate::drafts::layer::Layer;

/// The mode and id of each path.
type Versions = HashMap<Vec<u8>, (String, String)>;

impl GitLayer {
    /// The host's index, with the entries in which the draft's differs from the commit `old`. `None` if one of these
    /// cannot be read.
    pub(super) fn restage(&self, old: Option<&str>, new: &str, files: &Layer) -> Option<GitIndex> {
        let id_bytes = self.repository.id_bytes();
        let own = GitIndex::read(&self.layer.upper, &self.repository.index(), id_bytes)?;
        let old = old.map_or(Some(Versions::new()), |old| self.versions_in(old))?;
        let new = self.versions_in(new)?;
        // The draft's index began as a copy of the host's, whose staged files the host may have committed since.
        let is_drafts = |path: &[u8]| {
            let inner = as_path(path).strip_prefix(&self.repository.prefix);
            inner.is_ok_and(|inner| old.get(path) == new.get(path) || files.has_touched(inner))
        };
        let listed: HashSet<&[u8]> = own.entries.iter().map(|entry| &*entry.path).collect();
        let removed: HashSet<&[u8]> =
            old.keys().map(Vec::as_slice).filter(|path| !listed.contains(path) && is_drafts(path)).collect();
        let is_staged = |entry: &&IndexEntry| {
            entry.version().is_none_or(|version| old.get(&entry.path) != Some(&version))
                && is_drafts(&entry.path)
        };
        let staged = Vec::from_iter(own.entries.iter().filter(is_staged));

        // A staged file also displaces what is within its path, and a file in the place of one of its folders.
        let paths: HashSet<&Path> = staged.iter().map(|entry| as_path(&entry.path)).collect();
        let folders: HashSet<&Path> = paths.iter().flat_map(|path| path.ancestors()).collect();
        let mut index = sparse::host_index(&self.repository)?;
        index.entries.retain(|entry| {
            let path = as_path(&entry.path);
            !removed.contains(&*entry.path)
                && !folders.contains(path)
                && !path.ancestors().any(|above| paths.contains(above))
        });
        index.entries.extend(staged.into_iter().cloned());
        Some(index)
    }

    fn versions_in(&self, commit: &str) -> Option<Versions> {
        let mut list = self.repository.git(&["ls-tree", "-r", "-z", "--full-tree", commit]).ok()?;
        let listed = run(&mut list, b"").ok()?;
        let parse = |line: &[u8]| {
            let tab = line.iter().position(|byte| *byte == b'\t')?;
            let mut words = str::from_utf8(&line[..tab]).ok()?.split(' ');
            Some((line[tab + 1..].to_vec(), (words.next()?.into(), words.nth(1)?.into())))
        };
        Some(listed.split(|byte| *byte == 0).filter_map(parse).collect())
    }
}

pub fn as_path(bytes: &[u8]) -> &Path {
    OsStr::from_bytes(bytes).as_ref()
}
