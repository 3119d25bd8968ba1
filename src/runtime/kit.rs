//! The guest runners' files. They are written to the cache once, so that a sandbox gets them with one mount.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

/// Where a sandbox has them.
pub const KIT: &str = "/sandbox/lib";

/// Within the kit, where Python looks for their bytecode.
pub const BYTECODE: &str = "_sandboxd/__pycache__";

macro_rules! files {
    ($($name:literal)*) => { &[$(($name, include_str!(concat!("guest/", $name)))),*] };
}

const FILES: &[(&str, &str)] = files!(
    "_sandboxd/__init__.py" "_sandboxd/ahead.py" "_sandboxd/ending.py" "_sandboxd/entry.py" "_sandboxd/frames.py"
    "_sandboxd/guard.py" "_sandboxd/hooks.py" "_sandboxd/imports.py" "_sandboxd/libraries.py"
    "_sandboxd/libraries.txt" "_sandboxd/pictures.py" "_sandboxd/script.py" "_sandboxd/session.py"
    "_sandboxd/template.py" "_sandboxd/values.py"
    "call.ts" "channel.ts" "deadline.ts" "host.ts" "imports.ts" "packages.ts"
    "rewrite.ts" "runner.py" "runner.ts" "save_figures.py" "scan.py" "scan.ts"
    "script.ts" "session.ts" "session_imports.ts" "statements.ts"
    "to_json.ts" "tokens.ts" "transpile.ts"
    "clocks.ts" "ending.ts" "test_hook.js" "testing.ts" "uses.ts"
);

/// The folder of this build's kit, which is written if it is not there. Blocks.
pub fn unpack(cache: &Path) -> io::Result<PathBuf> {
    let mut hasher = blake3::Hasher::new();
    FILES.iter().flat_map(|(name, text)| [name, text]).for_each(|part| _ = hasher.update(part.as_bytes()));
    let folder = cache.join(format!("kit-{}", &hasher.finalize().to_hex()[..16]));
    if folder.exists() {
        return Ok(folder);
    }
    crate::store::make_private(cache)?;
    let draft = tempfile::tempdir_in(cache)?;
    fs::create_dir_all(draft.path().join(BYTECODE))?;
    for (path, text) in FILES.iter().map(|(name, text)| (draft.path().join(name), text)) {
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::write(&path, text)?;
        // The payload may be another user, whatever our umask.
        let parts = path.ancestors().take_while(|part| part.starts_with(draft.path()));
        parts.into_iter().try_for_each(|part| fs::set_permissions(part, Permissions::from_mode(0o755)))?;
    }
    fs::set_permissions(draft.path().join(BYTECODE), Permissions::from_mode(0o755))?;
    // Another engine may have got there first, with the same files.
    fs::rename(draft.path(), &folder).or_else(|error| if folder.exists() { Ok(()) } else { Err(error) })?;
    Ok(folder)
}
