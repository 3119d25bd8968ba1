//! Finds what, in a writable host folder, would carry a run's changes out of the sandbox.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::error::{Error, Result};
use crate::sys::fd;

/// Each one found becomes a mount.
const MAX_FOUND: usize = 1000;

/// Each `.git`, whose hooks and config the host later runs, and each program with special rights, which a write
/// through `mmap` would not take away.
pub fn dangerous_to_write(root: &Path) -> Result<Vec<PathBuf>> {
    if root.metadata().is_ok_and(|file| is_privileged(root, &file)) {
        return Err(Error::new(format!(
            "cannot mount `{}` writable: it is setuid, setgid or has capabilities",
            root.display()
        )));
    }
    let mut found = Vec::new();
    let mut folders = Vec::from_iter(root.is_dir().then(|| root.to_owned()));
    while let Some(folder) = folders.pop() {
        // An earlier run may have locked a folder to keep us from looking inside.
        let listed = folder.read_dir().and_then(|entries| {
            entries.map(|entry| entry.map(|entry| (entry.path(), entry.metadata()))).collect()
        });
        let entries: Vec<(PathBuf, std::io::Result<Metadata>)> = match listed {
            Ok(entries) => entries,
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => continue,
            Err(error) if folder == root => {
                return Err(Error::new(format!("cannot list {}: {error}", root.display())));
            }
            Err(_) => {
                found.push(folder);
                continue;
            }
        };
        for (path, metadata) in entries {
            match metadata {
                Err(error) if error.kind() == std::io::ErrorKind::NotFound => {}
                Err(error) if folder == root => {
                    return Err(Error::new(format!("cannot read {}: {error}", path.display())));
                }
                Err(_) => {
                    found.push(folder.clone());
                    break;
                }
                Ok(file) if path.ends_with(".git") && file.is_symlink() => {
                    let error = Error::new(format!(
                        "cannot keep {} read-only: it is a symlink, which a run could replace",
                        path.display()
                    ));
                    return Err(error.hint("mount the folder read-only, or use --here without --write"));
                }
                Ok(file) if path.ends_with(".git") || is_privileged(&path, &file) => found.push(path),
                Ok(file) if file.is_dir() => folders.push(path),
                Ok(_) => {}
            }
        }
        if found.len() > MAX_FOUND {
            let error = Error::new(format!(
                "{} holds more than {MAX_FOUND} repositories and setuid programs to keep read-only",
                root.display()
            ));
            return Err(error.hint("mount a narrower folder"));
        }
    }
    Ok(found)
}

fn is_privileged(path: &Path, file: &Metadata) -> bool {
    let set_id = file.mode() & (libc::S_ISUID | libc::S_ISGID) != 0;
    file.is_file()
        && (set_id || (file.mode() & 0o111 != 0 && fd::attribute(path, c"security.capability").is_ok()))
}
