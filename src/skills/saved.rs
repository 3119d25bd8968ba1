//! Finds the skills that `save_skill` wrote and that can no longer be read.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

use super::folder::MANIFEST;
use super::front_matter;
use crate::error::{Context, Result};
use crate::store::{entries, lock_folder, set_aside};

/// Sets aside each damaged skill in `skills_dir`, one caller's folder within the state folder `state`. Blocks.
pub fn set_aside_damaged(state: &Path, skills_dir: &Path) -> Result<()> {
    let check = || {
        // A skill that is being saved or removed looks damaged.
        let _lock = match lock_folder(skills_dir) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            locked => locked?,
        };
        for folder in entries(skills_dir).filter(|path| path.is_dir()) {
            // A save that failed at its first step has left nothing to keep.
            if entries(&folder).next().is_some()
                && let Some(cause) = damage(&folder)?
            {
                set_aside(state, &folder, cause)?;
            }
        }
        io::Result::Ok(())
    };
    check().cannot(|| format!("check the skills in {}", skills_dir.display()))
}

fn damage(folder: &Path) -> io::Result<Option<String>> {
    let Some(manifest) = read_text(&folder.join(MANIFEST))? else {
        return Ok(Some(format!("{MANIFEST} is missing, or is not text")));
    };
    let keys = match front_matter::split(&manifest) {
        Ok((keys, _)) => keys,
        Err(why) => return Ok(Some(format!("{MANIFEST}: {why}"))),
    };
    if keys.get("description").is_none_or(|text| text.trim().is_empty()) {
        return Ok(Some(format!("{MANIFEST} has no `description`")));
    }
    match keys.get("script").map(|name| name.trim()) {
        Some(script) if read_text(&folder.join(script))?.is_none() => {
            Ok(Some(format!("{script} is missing, or is not text")))
        }
        _ => Ok(None),
    }
}

/// Fails only for a cause that may pass, such as a lack of descriptors.
fn read_text(file: &Path) -> io::Result<Option<String>> {
    use ErrorKind::{InvalidData, InvalidInput, IsADirectory, NotFound};
    match fs::read_to_string(file) {
        // A crash leaves the lost blocks of a file as zeros.
        Ok(text) => Ok((!text.ends_with('\0')).then_some(text)),
        Err(error) if matches!(error.kind(), NotFound | InvalidData | InvalidInput | IsADirectory) => {
            Ok(None)
        }
        Err(error) => Err(error),
    }
}
