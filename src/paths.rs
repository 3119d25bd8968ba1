//! Path arithmetic, and the mount points within a folder.

use std::collections::BTreeMap;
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

/// The type of the file system at each mount point within `folder`.
///
/// See proc_pid_mountinfo(5). Of two mounts at one point the later is on top.
pub fn mounts_inside(folder: &Path) -> std::io::Result<BTreeMap<PathBuf, String>> {
    let table = std::fs::read("/proc/self/mountinfo")?;
    let mounts = table.split(|byte| *byte == b'\n').filter_map(|line| {
        let mut fields = line.split(|byte| *byte == b' ');
        let point = unescape_mount_point(fields.nth(4)?);
        let kind = fields.skip_while(|field| *field != b"-").nth(1)?;
        Some((point, String::from_utf8_lossy(kind).into_owned()))
    });
    Ok(mounts.filter(|(point, _)| point != folder && point.starts_with(folder)).collect())
}

/// The kernel writes blanks and backslashes as three octal digits.
fn unescape_mount_point(field: &[u8]) -> PathBuf {
    let mut pieces = field.split(|byte| *byte == b'\\');
    let mut path = pieces.next().unwrap_or_default().to_vec();
    for (digits, rest) in pieces.filter_map(|piece| piece.split_first_chunk::<3>()) {
        path.push(digits.iter().fold(0, |byte, digit| byte << 3 | digit & 7));
        path.extend(rest);
    }
    OsString::from_vec(path).into()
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
