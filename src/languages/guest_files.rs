//! The guest runners' files. They are written to the cache once, so that a sandbox gets them with one mount.
//!
//! Beside their folder are the runtimes' startup caches, each named as the folder with a fingerprint after a dot.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use tempfile::TempDir;

use super::registry::TOOLCHAINS;
use super::runner::GuestFile;
use super::toolchain::StartupCache;
use crate::store::{Store, entries, lock_folder, make_private, remove_tree, set_aside};

/// In a startup cache whose files lie among the guest files: the length of each, by its path there.
const LENGTHS: &str = "lengths.json";

/// How closely the files are compared with ours.
#[derive(Clone, Copy, PartialEq)]
pub enum Comparison {
    /// Reads only those whose size or time has changed.
    Quick,
    Whole,
}

/// The modification time that each file is given, so that any later write shows.
fn unpacked_at() -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(1_000_000_000)
}

fn files() -> impl Iterator<Item = &'static GuestFile> {
    TOOLCHAINS.into_iter().flat_map(|toolchain| toolchain.guest_files())
}

/// The folder of this build's guest files, and whether it had to be written. A damaged one is set aside. Blocks.
pub fn unpack(store: &Store, comparison: Comparison) -> io::Result<(PathBuf, bool)> {
    let mut hasher = blake3::Hasher::new();
    for file in files() {
        hasher.update(&file.hash.to_le_bytes());
    }
    let folder = store.cache().join(format!("kit-{}", &hasher.finalize().to_hex()[..16]));
    if folder.exists() && find_damage(&folder, comparison).is_none() {
        return Ok((folder, false));
    }

    let draft = write_draft(&store.cache())?;
    // Another engine may be repairing it too, so it is checked again under the lock.
    let lock = lock_folder(&folder).ok();
    if lock.is_some()
        && let Some(cause) = find_damage(&folder, Comparison::Whole)
    {
        set_aside(store.root(), &folder, cause)?;
    }
    if !folder.exists() {
        // These were made of the files that have gone, and would keep the new ones from being cached.
        for cache in startup_caches(&folder) {
            let _ = remove_tree(&cache);
        }
    }
    match fs::rename(draft.path(), &folder) {
        // Another engine may have got there first, with the same files.
        Err(error) if !folder.exists() => Err(error),
        _ => Ok((folder, true)),
    }
}

/// Notes in the startup cache `cache` what a runtime has written to the subfolder `part` of `folder`. Blocks.
pub fn record_lengths(folder: &Path, part: &str, cache: &Path) -> io::Result<()> {
    let mut lengths = BTreeMap::new();
    for entry in folder.join(part).read_dir()? {
        let entry = entry?;
        // Another engine's draft may have gone by now.
        if let Ok(file) = entry.metadata() {
            lengths.insert(Path::new(part).join(entry.file_name()), file.len());
        }
    }
    fs::write(cache.join(LENGTHS), serde_json::to_vec(&lengths)?)
}

fn startup_caches(folder: &Path) -> impl Iterator<Item = PathBuf> {
    let beside = entries(folder.parent().unwrap_or(folder));
    beside.filter(move |path| path != folder && path.file_stem() == folder.file_name())
}

/// An error that says nothing of the file, such as a lack of descriptors, is no damage.
fn find_damage(folder: &Path, comparison: Comparison) -> Option<String> {
    for GuestFile { name, text, .. } in files() {
        let path = folder.join(name);
        let is_untouched = |file: fs::Metadata| {
            file.len() == text.len() as u64 && file.modified().ok() == Some(unpacked_at())
        };
        if comparison == Comparison::Quick && path.metadata().is_ok_and(is_untouched) {
            continue;
        }
        match fs::read(path).map_err(|error| error.kind()) {
            Ok(found) if found != text.as_bytes() => return Some(format!("{name} has changed")),
            Err(ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::IsADirectory) => {
                return Some(format!("{name} is missing"));
            }
            _ => {}
        }
    }
    for cache in startup_caches(folder) {
        let record = fs::read(cache.join(LENGTHS)).unwrap_or_default();
        let lengths: BTreeMap<PathBuf, u64> = serde_json::from_slice(&record).unwrap_or_default();
        for (name, length) in lengths {
            // A runtime does without one that is missing.
            if fs::metadata(folder.join(&name)).is_ok_and(|found| found.len() != length) {
                return Some(format!("{} has changed", name.display()));
            }
        }
    }
    None
}

fn write_draft(cache: &Path) -> io::Result<TempDir> {
    make_private(cache)?;
    let draft = tempfile::tempdir_in(cache)?;
    // The payload may be another user, whatever our umask.
    let open_up = |path: &Path| {
        let mut parts = path.ancestors().take_while(|part| part.starts_with(draft.path()));
        parts.try_for_each(|part| fs::set_permissions(part, Permissions::from_mode(0o755)))
    };
    for GuestFile { name, text, .. } in files() {
        let path = draft.path().join(name);
        fs::create_dir_all(path.parent().unwrap_or(draft.path()))?;
        let mut file = File::create(&path)?;
        file.write_all(text.as_bytes())?;
        file.set_modified(unpacked_at())?;
        open_up(&path)?;
    }
    for toolchain in TOOLCHAINS {
        if let Some(StartupCache::InGuestFiles { folder, .. }) = toolchain.startup_cache() {
            fs::create_dir_all(draft.path().join(folder))?;
            open_up(&draft.path().join(folder))?;
        }
    }
    Ok(draft)
}
