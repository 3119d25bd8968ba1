//! Finds what, in a host folder, must be hidden or would carry a run's changes out of the sandbox.

use std::collections::BTreeSet;
use std::fs::{DirEntry, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::walk::{WalkStep, walk};
use crate::error::{Error, Result};
use crate::policy::project::{HostRun, is_in_dependencies, is_secret};
use crate::policy::{PathMatch, PathPattern};
use crate::sys::fd;

/// Each one found becomes a mount.
const MAX_FOUND: usize = 1000;

/// What to look for in one walk.
#[derive(Default)]
pub struct Sought<'a> {
    /// Each `.git`, whose hooks and config the host later runs, and each folder that could conceal one.
    pub repositories: bool,
    /// Each program with special rights, which a write through `mmap` would not take away. Only this needs a call
    /// for each file.
    pub privileged: bool,
    pub host_run: Option<&'a HostRun>,
    pub secrets: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Finding {
    Repository,
    Privileged,
    Unlistable,
    HostRun,
    Secret,
}

pub fn scan(root: &Path, sought: &Sought) -> Result<BTreeSet<(PathBuf, Finding)>> {
    if sought.privileged && root.metadata().is_ok_and(|file| is_privileged(|| root.into(), &file)) {
        return Err(Error::new(format!(
            "cannot mount `{}` writable: it is setuid, setgid or has capabilities",
            root.display()
        )));
    }
    if !root.is_dir() {
        return Ok(BTreeSet::new());
    }
    let found = walk(root, |folder, step| match look_into(root, folder, sought, step) {
        Err(error) if error.kind() == ErrorKind::NotFound || !sought.repositories => Ok(()),
        Err(error) if folder == root => Err(Error::new(format!("cannot list {}: {error}", root.display()))),
        // An earlier run may have locked a folder to keep us from looking inside.
        Err(_) => {
            step.found.push((folder.into(), Finding::Unlistable));
            Ok(())
        }
        Ok(()) => Ok(()),
    })?;
    Ok(found.into_iter().collect())
}

fn look_into(
    root: &Path,
    folder: &Path,
    sought: &Sought,
    step: &mut WalkStep<(PathBuf, Finding)>,
) -> io::Result<()> {
    let relative = folder.strip_prefix(root).unwrap_or(folder);
    let is_own = !is_in_dependencies(relative);
    let host_run = sought.host_run.filter(|rules| is_own && !rules.covers(relative));
    for entry in folder.read_dir()? {
        let entry = entry?;
        let name = entry.file_name();
        let mut note = |finding| step.found.push((entry.path(), finding));
        if name == ".git" {
            if sought.repositories {
                note(Finding::Repository);
            }
            continue;
        }
        if host_run.is_some_and(|rules| rules.has(relative, &name)) {
            note(Finding::HostRun);
        }
        let Some(kind) = unless_gone(entry.file_type())? else { continue };
        if kind.is_dir() {
            if sought.repositories || !is_in_dependencies(name.as_ref()) {
                step.next.push(entry.path());
            }
            continue;
        }
        if sought.secrets && is_own && is_secret(folder, &name) {
            note(Finding::Secret);
        }
        if sought.privileged
            && unless_gone(entry.metadata())?.is_some_and(|file| is_privileged(|| entry.path(), &file))
        {
            note(Finding::Privileged);
        }
    }
    Ok(())
}

fn unless_gone<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Refuses a folder in which what was `found` cannot be protected.
pub fn check(root: &Path, found: &BTreeSet<(PathBuf, Finding)>) -> Result<()> {
    let is_linked =
        |(path, finding): &&(PathBuf, Finding)| *finding == Finding::Repository && path.is_symlink();
    if let Some((path, _)) = found.iter().find(is_linked) {
        let error = Error::new(format!(
            "cannot keep {} read-only: it is a symlink, which a run could replace",
            path.display()
        ));
        return Err(error.hint("mount the folder read-only, or use --here without --write"));
    }
    if found.iter().filter(|(_, finding)| *finding != Finding::Secret).count() > MAX_FOUND {
        let error = Error::new(format!(
            "{} holds more than {MAX_FOUND} repositories and setuid programs to keep read-only",
            root.display()
        ));
        return Err(error.hint("mount a narrower folder"));
    }
    Ok(())
}

pub fn check_hidden(count: usize, what: &str, hint: &str) -> Result<()> {
    if count > MAX_FOUND {
        return Err(Error::new(format!("there are more than {MAX_FOUND} {what} to hide")).hint(hint));
    }
    Ok(())
}

/// The outermost paths within `root` that match `pattern`. No symlink to a folder is followed.
pub fn matches(root: &Path, pattern: &PathPattern) -> Result<Vec<PathBuf>> {
    let start = if pattern.start.starts_with(root) { &pattern.start } else { root };
    match pattern.compare(start) {
        PathMatch::No => return Ok(Vec::new()),
        PathMatch::Yes => return Ok(vec![start.into()]),
        PathMatch::Beneath => {}
    }
    walk(start, |folder, step| {
        let listed: io::Result<Vec<DirEntry>> = folder.read_dir().and_then(Iterator::collect);
        // A name in a folder that cannot be listed could still be opened.
        if listed.as_ref().is_err_and(|error| error.kind() == ErrorKind::PermissionDenied) {
            step.found.push(folder.into());
        }
        for entry in listed.unwrap_or_default() {
            match pattern.compare(&entry.path()) {
                PathMatch::Yes => step.found.push(entry.path()),
                PathMatch::Beneath if entry.file_type().is_ok_and(|kind| kind.is_dir()) => {
                    step.next.push(entry.path())
                }
                _ => {}
            }
        }
        Ok(())
    })
}

fn is_privileged(path: impl Fn() -> PathBuf, file: &Metadata) -> bool {
    let set_id = file.mode() & (libc::S_ISUID | libc::S_ISGID) != 0;
    file.is_file()
        && (set_id || (file.mode() & 0o111 != 0 && fd::attribute(&path(), c"security.capability").is_ok()))
}
