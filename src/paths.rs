//! Path arithmetic that touches no file.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Component, Path, PathBuf};

use percent_encoding::{percent_decode_str, percent_encode_byte};

/// Starts the text of a path that is not UTF-8. We write no other path with two slashes in a row.
const ESCAPED: &str = "bytes://";

/// An absolute path without `.` and `..`, as if no part of it were a symlink.
pub fn normalize(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for part in path.components() {
        match part {
            Component::ParentDir => _ = normal.pop(),
            other => normal.push(other),
        }
    }
    normal
}

/// Where `path` is when the folder `from` is seen at `to`. `None` if it is not within `from`.
pub fn rebase(path: &Path, from: &Path, to: &Path) -> Option<PathBuf> {
    // Collecting drops the trailing slash that joining an empty path leaves.
    Some(to.join(path.strip_prefix(from).ok()?).components().collect())
}

/// Text that no other path has. A path that is not UTF-8 gets a prefix, and `%XX` for each stray byte and each `%`.
pub fn to_text(path: &Path) -> String {
    if let Some(text) = path.to_str() {
        return text.into();
    }
    let mut text = String::from(ESCAPED);
    for chunk in path.as_os_str().as_bytes().utf8_chunks() {
        text += &chunk.valid().replace('%', "%25");
        text.extend(chunk.invalid().iter().map(|byte| percent_encode_byte(*byte)));
    }
    text
}

/// The reverse of [`to_text`], also after the name of a folder was put before it.
pub fn from_text(text: &str) -> PathBuf {
    match text.split_once(ESCAPED) {
        Some((folder, escaped)) if folder.is_empty() || folder.ends_with('/') => {
            OsString::from_vec(folder.bytes().chain(percent_decode_str(escaped)).collect()).into()
        }
        _ => text.into(),
    }
}

/// The real path of the part that exists, with the rest as it is.
pub fn resolve(path: &Path) -> PathBuf {
    let existing = path.ancestors().find_map(|part| rebase(path, part, &part.canonicalize().ok()?));
    existing.unwrap_or_else(|| path.into())
}

/// The host's programs and libraries, which every run sees.
pub const SYSTEM_FOLDERS: [&str; 7] = ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32"];

pub fn is_system_path(path: &Path) -> bool {
    SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_path_comes_back_from_its_text() {
        let pieces: [&[u8]; 9] =
            [b"a", b"/", b"%", b"FF", b"\xff", b"\xc3", b"\xa9", b"bytes:", b"\xef\xbf\xbd"];
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..5000 {
            let bytes = Vec::from_iter((0..6).flat_map(|_| pieces[random.usize(..pieces.len())]).copied());
            let path: PathBuf = Path::new(&OsString::from_vec(bytes)).components().collect();
            assert_eq!(from_text(&to_text(&path)).as_os_str(), path.as_os_str());
        }
    }
}
