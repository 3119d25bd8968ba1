//! A sandbox in a subfolder sees only that, so its git gets a sparse checkout of it. See git-sparse-checkout(1).

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use super::repository::{Repository, run};
use crate::drafts::patterns::exact_pattern;
use crate::error::{Context, Result};

/// The list of patterns and the index, by their paths in the git folder.
pub fn files(repository: &Repository) -> Result<[(PathBuf, Vec<u8>); 2]> {
    let action = || "copy git's index";
    let folder = repository.temporary_folder()?;
    let index = folder.path().join("index");
    std::fs::copy(repository.git_dir().join("index"), &index)
        .and_then(|_| repository.give_away(&index))
        .cannot(action)?;
    let mut outside = Vec::new();
    for path in repository.tracked()?.iter().filter(|path| !path.starts_with(&repository.prefix)) {
        outside.extend(path.as_os_str().as_bytes());
        outside.push(0);
    }
    let mut mark = repository.git(&["update-index", "--skip-worktree", "-z", "--stdin"])?;
    run(mark.env("GIT_INDEX_FILE", &index), &outside)?;

    let pattern = [&exact_pattern(&repository.prefix), &b"/\n"[..]].concat();
    let own = &repository.own;
    Ok([
        (own.join("info/sparse-checkout"), pattern),
        (own.join("index"), std::fs::read(index).cannot(action)?),
    ])
}
