//! The guest runners' files. They are written to the cache once, so that a sandbox gets them with one mount.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::registry::TOOLCHAINS;
use super::toolchain::StartupCache;

/// The folder of this build's guest files, which is written if it is not there. Blocks.
pub fn unpack(cache: &Path) -> io::Result<PathBuf> {
    let files = || TOOLCHAINS.into_iter().flat_map(|toolchain| toolchain.guest_files());
    let mut hasher = blake3::Hasher::new();
    for (name, text) in files() {
        hasher.update(name.as_bytes()).update(text.as_bytes());
    }
    let folder = cache.join(format!("kit-{}", &hasher.finalize().to_hex()[..16]));
    if folder.exists() {
        return Ok(folder);
    }

    crate::store::make_private(cache)?;
    let draft = tempfile::tempdir_in(cache)?;
    // The payload may be another user, whatever our umask.
    let open_up = |path: &Path| {
        let mut parts = path.ancestors().take_while(|part| part.starts_with(draft.path()));
        parts.try_for_each(|part| fs::set_permissions(part, Permissions::from_mode(0o755)))
    };
    for (name, text) in files() {
        let path = draft.path().join(name);
        fs::create_dir_all(path.parent().unwrap_or(draft.path()))?;
        fs::write(&path, text)?;
        open_up(&path)?;
    }
    for toolchain in TOOLCHAINS {
        if let Some(StartupCache::InGuestFiles { folder, .. }) = toolchain.startup_cache() {
            fs::create_dir_all(draft.path().join(folder))?;
            open_up(&draft.path().join(folder))?;
        }
    }
    match fs::rename(draft.path(), &folder) {
        // Another engine may have got there first, with the same files.
        Err(error) if !folder.exists() => Err(error),
        _ => Ok(folder),
    }
}
