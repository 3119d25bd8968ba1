//! `workspace cp -r`. Each file arrives whole, and the copy stops at the first that cannot.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};

use super::backend::Backend;
use super::copies::{Destination, begin, copy_in, copy_out, names_a_folder, names_a_workspace_folder};
use super::output::{note, printable};
use crate::error::{Context, Error, ErrorKind, Result};
use crate::protocol::{TreeEntry, WorkspaceReply, WorkspaceRequest};

/// The name that a folder keeps inside another. As with `cp`, `FOLDER/.` stands for its content.
fn own_name(folder: &Path) -> &OsStr {
    if folder.as_os_str().as_bytes().ends_with(b"/.") {
        return OsStr::new("");
    }
    folder.file_name().unwrap_or_default()
}

fn skip(path: &Path, why: &str) {
    note(format_args!("sandboxctl: left out {}: {why}", printable(&path.to_string_lossy())));
}

const NOT_A_FILE: &str = "it is a FIFO, a socket or a device";

pub fn copy_tree_in(backend: &mut Backend, from: &Path, to: &Path) -> Result<()> {
    if !from.is_dir() {
        return copy_in(backend, from, to);
    }
    let to = if names_a_workspace_folder(to) { to.join(own_name(from)) } else { to.into() };
    send_folder(backend, from, &to)
}

fn send_folder(backend: &mut Backend, from: &Path, to: &Path) -> Result<()> {
    let action = || format!("read {}", from.display());
    let mut entries = fs::read_dir(from).and_then(Iterator::collect::<Result<Vec<_>, _>>).cannot(action)?;
    entries.sort_by_key(fs::DirEntry::file_name);
    begin(backend, WorkspaceRequest::Make { path: to.into(), target: None })?;
    for entry in entries {
        let kind = entry.file_type().cannot(action)?;
        let from = entry.path();
        let to = to.join(entry.file_name());
        if kind.is_dir() {
            send_folder(backend, &from, &to)?;
        } else if kind.is_file() {
            copy_in(backend, &from, &to)?;
        } else if kind.is_symlink() {
            let target = Some(from.read_link().cannot(action)?.into());
            begin(backend, WorkspaceRequest::Make { path: to.into(), target })?;
        } else {
            skip(&from, NOT_A_FILE);
        }
    }
    Ok(())
}

pub fn copy_tree_out(backend: &mut Backend, from: &Path, to: &Path) -> Result<()> {
    let (mut entries, mut next) = match list(backend, from, OsString::new()) {
        // It is no folder.
        Err(error) if error.kind() == ErrorKind::Conflict => return copy_out(backend, from, to),
        listed => listed?,
    };
    if to.as_os_str() == "-" {
        return Err(Error::new("a folder cannot be written to standard output"));
    }
    let name = if from == Path::new(crate::languages::WORKSPACE) { OsStr::new("") } else { own_name(from) };
    let to = if to.is_dir() || names_a_folder(to) { to.join(name) } else { to.into() };
    fs::create_dir_all(&to).cannot(|| format!("make {}", to.display()))?;
    let destination = Destination::open(&to)?;
    loop {
        for (path, entry) in entries {
            fetch(backend, &destination, &from.join(&path), path.as_ref(), entry)?;
        }
        let Some(cursor) = next else { return Ok(()) };
        (entries, next) = list(backend, from, cursor)?;
    }
}

type TreePage = (Vec<(OsString, TreeEntry)>, Option<OsString>);

fn list(backend: &mut Backend, folder: &Path, from: OsString) -> Result<TreePage> {
    match begin(backend, WorkspaceRequest::Entries { path: folder.into(), from })?.1 {
        WorkspaceReply::Entries { entries, next } => Ok((entries, next)),
        _ => Err(backend.lost()),
    }
}

fn fetch(
    backend: &mut Backend,
    destination: &Destination,
    from: &Path,
    to: &Path,
    entry: TreeEntry,
) -> Result<()> {
    match entry {
        TreeEntry::File => return destination.download(backend, from, to),
        TreeEntry::Folder => return destination.make(to, None),
        TreeEntry::Symlink(target) => {
            let depth = to.parent().and_then(|folder| destination.depth_of(folder));
            if depth.is_some_and(|depth| stays_inside(target.as_ref(), depth)) {
                return destination.make(to, Some(target.as_ref()));
            }
            skip(from, "it is a symlink that may lead out of the folder");
        }
        TreeEntry::Other => skip(from, NOT_A_FILE),
    }
    Ok(())
}

/// For a symlink that a run made, `depth` folders down. A `..` after a name could climb out of another symlink.
fn stays_inside(target: &Path, depth: usize) -> bool {
    let parts = || target.components().filter(|part| *part != Component::CurDir);
    let climbs = parts().take_while(|part| *part == Component::ParentDir).count();
    climbs <= depth && parts().skip(climbs).all(|part| matches!(part, Component::Normal(_)))
}
