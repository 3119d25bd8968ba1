//! Files as one stream: each is its relative path and its size, both ended by a NUL, and then its bytes.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, BufRead, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

pub fn pack_file(packed: &mut Vec<u8>, path: &Path, content: &[u8]) {
    packed.extend(path.as_os_str().as_bytes());
    packed.extend(format!("\0{}\0", content.len()).bytes());
    packed.extend(content);
}

/// Writes them as executable files. The paths are not checked, so only a confined process may call it.
pub(super) fn unpack(mut packed: impl BufRead, folder: &Path) -> io::Result<()> {
    while let Some(name) = read_field(&mut packed)? {
        let size = read_field(&mut packed)?.and_then(|size| str::from_utf8(&size).ok()?.trim().parse().ok());
        let size: u64 = size.ok_or(io::ErrorKind::InvalidData)?;
        let path = folder.join(OsStr::from_bytes(&name));
        if name.contains(&b'/') {
            fs::create_dir_all(path.parent().unwrap_or(folder))?;
        }
        let mut file = File::options().write(true).create(true).truncate(true).mode(0o755).open(path)?;
        if io::copy(&mut (&mut packed).take(size), &mut file)? < size {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(())
}

fn read_field(packed: &mut impl BufRead) -> io::Result<Option<Vec<u8>>> {
    let mut field = Vec::new();
    packed.read_until(0, &mut field)?;
    Ok(field.pop().map(|_| field))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_arrive_whole_or_the_stream_is_refused() {
        let files: [(&str, &[u8]); 3] = [("a", b"\x001\0"), ("b/c d", b""), ("e", b"last")];
        let mut packed = Vec::new();
        for (path, content) in files {
            pack_file(&mut packed, path.as_ref(), content);
        }
        let folder = tempfile::tempdir().unwrap();
        unpack(&packed[..], folder.path()).unwrap();
        for (path, content) in files {
            assert_eq!(fs::read(folder.path().join(path)).unwrap(), content);
        }
        let cut = unpack(&packed[..packed.len() - 1], folder.path());
        assert_eq!(cut.unwrap_err().kind(), io::ErrorKind::UnexpectedEof);
    }
}
