//! A sandbox in a subfolder sees only that, so its git gets a sparse checkout of it. See git-sparse-checkout(1).

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::index::GitIndex;
use super::repository::{Repository, run};
use crate::drafts::patterns::exact_pattern;
use crate::drafts::tree::FileTree;

/// A copy of the host's index in one file, in which git passes over all that is outside the project.
pub fn host_index(repository: &Repository) -> Option<GitIndex> {
    let folder = repository.temporary_folder().ok()?;
    let original = repository.common.join(repository.index());
    let copy = folder.path().join("index");
    let written = original.metadata().and_then(|file| file.modified()).ok()?;
    std::fs::copy(original, &copy).ok()?;
    // By that time, git tells which files it must read again.
    std::fs::File::open(&copy).and_then(|file| file.set_modified(written)).ok()?;
    repository.give_away(&copy).ok()?;
    let mut outside = Vec::new();
    for path in repository.tracked().ok()?.iter().filter(|path| !path.starts_with(&repository.prefix)) {
        outside.extend(path.as_os_str().as_bytes());
        outside.push(0);
    }
    let mark = ["update-index", "--force-write-index", "--skip-worktree", "-z", "--stdin"];
    run(repository.git(&mark).ok()?.env("GIT_INDEX_FILE", &copy), &outside).ok()?;
    GitIndex::read(&FileTree::host(folder.path()).ok()?, "index".as_ref(), repository.id_bytes())
}

/// The list of patterns, and its path in the git folder. `hidden` is from the top of the working tree.
pub fn patterns(repository: &Repository, hidden: &[&Path]) -> (PathBuf, Vec<u8>) {
    let mut text = [&exact_pattern(&repository.prefix), &b"/\n"[..]].concat();
    for path in hidden {
        text.extend([&b"!"[..], &exact_pattern(path), b"\n"].concat());
    }
    (repository.own.join("info/sparse-checkout"), text)
}
