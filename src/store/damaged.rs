//! Damaged state is moved out of the way and kept, so that work goes on and the operator can still recover it.
//!
//! Each item gets a folder of its own, `damaged/TIME-RANDOM`, which holds the item and a note of the cause.

use std::fmt::Display;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{make_private, write_atomically};

const FOLDER: &str = "damaged";

/// No name of a caller, workspace or skill starts with a dot.
const NOTE: &str = ".cause.json";

/// Something that was set aside. It is listed until the operator deletes or moves `kept`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Damaged {
    /// Where it was.
    pub original: String,
    /// Where it is now.
    pub kept: String,
    pub cause: String,
    /// RFC 3339, in UTC.
    pub found: String,
}

/// Moves the file or folder at `path` aside, within the state folder `state`, and returns its new path. Blocks.
///
/// Hold the lock that guards `path`, if it has one: another engine may have replaced it with a sound one.
pub fn set_aside(state: &Path, path: &Path, cause: impl Display) -> io::Result<PathBuf> {
    let name = path.file_name().ok_or(ErrorKind::InvalidInput)?;
    keep(state, path, cause, |folder| {
        let kept = folder.join(name);
        match fs::rename(path, &kept) {
            // A part of the state folder may be a mount of its own.
            Err(error) if error.kind() == ErrorKind::CrossesDevices => {
                let id = folder.file_name().unwrap_or_default().display();
                let beside = path.with_file_name(format!(".damaged-{id}-{}", name.display()));
                fs::rename(path, &beside).map(|()| beside)
            }
            moved => moved.map(|()| kept),
        }
    })
}

/// As [`set_aside`], for the damaged part of a file at `path` that must stay where it is. Blocks.
pub(super) fn keep_part(state: &Path, path: &Path, part: &[u8], cause: impl Display) -> io::Result<PathBuf> {
    let name = path.file_name().ok_or(ErrorKind::InvalidInput)?;
    keep(state, path, cause, |folder| {
        let kept = folder.join(name);
        write_atomically(&kept, part, true).map(|()| kept)
    })
}

/// Reads a file of JSON. `None` if there is none, or if it was damaged and has been set aside. Blocks.
pub(super) fn read_or_set_aside<T: DeserializeOwned>(state: &Path, path: &Path) -> io::Result<Option<T>> {
    let cause = match fs::read(path).map(|bytes| serde_json::from_slice(crate::json::without_bom(&bytes))) {
        Ok(Ok(value)) => return Ok(Some(value)),
        Ok(Err(error)) => error.to_string(),
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        Err(error) if error.kind() == ErrorKind::IsADirectory => "it is a folder".into(),
        Err(error) => return Err(error),
    };
    set_aside(state, path, cause).map(|_| None)
}

/// `place` puts the item into the new folder, and returns its path.
fn keep(
    state: &Path,
    original: &Path,
    cause: impl Display,
    place: impl FnOnce(&Path) -> io::Result<PathBuf>,
) -> io::Result<PathBuf> {
    let found = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
    make_private(&state.join(FOLDER))?;
    let prefix = format!("{}-", found.replace([':', '-'], ""));
    let folder = tempfile::Builder::new().prefix(&prefix).tempdir_in(state.join(FOLDER))?.keep();
    let kept = place(&folder).inspect_err(|_| drop(fs::remove_dir(&folder)))?;
    let note = Damaged {
        original: original.display().to_string(),
        kept: kept.display().to_string(),
        cause: cause.to_string(),
        found,
    };
    tracing::warn!("{} is damaged ({}), and was set aside as {}", note.original, note.cause, note.kept);
    // The item is safe by now, and is listed even without its note.
    if let Err(error) = write_atomically(&folder.join(NOTE), &serde_json::to_vec_pretty(&note)?, true) {
        tracing::warn!(%error, "cannot save why {} was set aside", note.kept);
    }
    Ok(kept)
}

/// What has been set aside in the state folder `state`, oldest first. Blocks.
pub fn list_damaged(state: &Path) -> Vec<Damaged> {
    let mut folders: Vec<_> = super::entries(&state.join(FOLDER)).collect();
    folders.sort();
    folders.iter().filter_map(|folder| describe(folder)).collect()
}

fn describe(folder: &Path) -> Option<Damaged> {
    let note =
        fs::read(folder.join(NOTE)).ok().and_then(|text| serde_json::from_slice::<Damaged>(&text).ok());
    // Looked for, since the state folder may have moved.
    let inside = super::entries(folder).filter(|path| !path.ends_with(NOTE)).min();
    match (note, inside) {
        (Some(note), Some(kept)) => Some(Damaged { kept: kept.display().to_string(), ..note }),
        (Some(note), None) => fs::symlink_metadata(&note.kept).is_ok().then_some(note),
        (None, Some(kept)) => Some(Damaged {
            original: kept.file_name()?.display().to_string(),
            kept: kept.display().to_string(),
            cause: "the cause was not recorded".into(),
            found: humantime::format_rfc3339_seconds(folder.metadata().ok()?.modified().ok()?).to_string(),
        }),
        (None, None) => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_item_is_kept_with_its_cause_until_it_is_deleted() {
        let state = tempfile::tempdir().unwrap();
        let path = state.path().join("record");
        let kept = ["first", "second"].map(|content| {
            fs::write(&path, content).unwrap();
            set_aside(state.path(), &path, format!("the {content} cause")).unwrap()
        });
        assert!(!path.exists());
        assert_eq!(kept.each_ref().map(|kept| fs::read_to_string(kept).unwrap()), ["first", "second"]);
        assert_eq!(set_aside(state.path(), &path, "gone").unwrap_err().kind(), ErrorKind::NotFound);
        assert_eq!(list_damaged(state.path()).len(), 2);

        fs::remove_file(&kept[0]).unwrap();
        let [left] = &list_damaged(state.path())[..] else { panic!("one is left") };
        assert_eq!(left.cause, "the second cause");
        assert_eq!([Path::new(&left.original), Path::new(&left.kept)], [&path, &kept[1]]);
    }
}
