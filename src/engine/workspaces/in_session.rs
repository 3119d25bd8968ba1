//! What differs when a file call names a session.

use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};

use crate::languages::{HOME, WORKSPACE};
use crate::protocol::Denial;
use crate::protocol::denials::Visibility;
use crate::protocol::denials::error_text::FileError;
use crate::sandbox::SessionFs;
use crate::store::{Lease, SessionTree};

pub struct SessionFiles {
    pub(super) tree: SessionTree,
    visibility: Visibility,
    /// The session outlasts the call.
    pub(super) is_lasting: bool,
}

impl SessionFiles {
    pub fn new(fs: SessionFs, workspace: Option<Lease>, visibility: Visibility, is_lasting: bool) -> Self {
        Self { tree: SessionTree { fs, workspace, workspace_at: WORKSPACE.as_ref() }, visibility, is_lasting }
    }

    /// The refusal behind a failure at `path`, if the policy caused it.
    pub(super) fn denial(&self, path: &Path, cause: &io::Error) -> Option<Denial> {
        let error = match cause.kind() {
            ErrorKind::NotFound => FileError::Missing,
            ErrorKind::ReadOnlyFilesystem => FileError::ReadOnly,
            ErrorKind::PermissionDenied => FileError::Forbidden,
            _ => return None,
        };
        self.visibility.of_error(error, &inside(path))
    }
}

/// The path as results show it: relative if it is plainly within `/workspace`, and else absolute.
///
/// Only the session can tell where a `..` leads, since a symlink may come before it.
pub(super) fn session_path(given: &Path, start: Option<&Path>) -> PathBuf {
    let start = start.unwrap_or(WORKSPACE.as_ref());
    let whole = given.strip_prefix("~").map_or_else(|_| start.join(given), |rest| Path::new(HOME).join(rest));
    let is_plain = whole.components().all(|part| part != Component::ParentDir);
    whole.strip_prefix(WORKSPACE).ok().filter(|_| is_plain).unwrap_or(&whole).components().collect()
}

/// The absolute path in the sandbox.
pub(super) fn inside(path: &Path) -> PathBuf {
    Path::new(WORKSPACE).join(path)
}
