//! Tells the folders that tools fill for themselves from those with a user's own files.

use std::os::fd::BorrowedFd;
use std::path::Path;

use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};

const NAMES: &str = ".git .hg .svn .venv node_modules __pycache__ .pytest_cache .mypy_cache .ruff_cache .tox .nox \
    .cache .next .nuxt .svelte-kit .gradle .ipynb_checkpoints site-packages";

/// A virtual environment or a build cache can have any name, and has one of these files.
const MARKERS: [&str; 2] = ["pyvenv.cfg", "CACHEDIR.TAG"];

/// Deeper folders are told only by name, which saves calls in a large tree.
const MAX_MARKED_DEPTH: usize = 3;

/// For the folder at `path` in a tree, which `from` leads to from the folder `at`.
pub fn is_generated(path: &Path, at: BorrowedFd, from: &Path) -> bool {
    let how = OpenHow::new()
        .flags(OFlag::O_PATH | OFlag::O_CLOEXEC)
        .resolve(ResolveFlag::RESOLVE_BENEATH | ResolveFlag::RESOLVE_NO_SYMLINKS);
    NAMES.split_whitespace().any(|name| path.ends_with(name))
        || path.components().count() <= MAX_MARKED_DEPTH
            && MARKERS.iter().any(|marker| openat2(at, &from.join(marker), how).is_ok())
}
