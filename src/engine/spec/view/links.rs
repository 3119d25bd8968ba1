//! Follows a host path through its symlinks, unless a run could have made one of them.

use std::path::{Component, Path, PathBuf};

use crate::error::{Error, Result};

/// MAXSYMLINKS.
const MAX_LINKS: usize = 40;

/// Where `path` leads. A link in one of the `writable` folders, which a run could point anywhere, is an error.
pub fn follow(path: &Path, writable: &[PathBuf]) -> Result<PathBuf> {
    let mut real = PathBuf::new();
    let mut rest = path.to_owned();
    let mut links = 0;
    loop {
        let mut parts = rest.components();
        let Some(part) = parts.next() else { return Ok(real) };
        let mut after = parts.as_path().to_owned();
        if part == Component::ParentDir {
            real.pop();
        } else if let Ok(target) = real.join(part).read_link()
            && links < MAX_LINKS
        {
            if writable.iter().any(|folder| real.starts_with(folder)) {
                let link = real.join(part);
                let error = format!("`{}` is a symlink in a folder that a run can write", link.display());
                return Err(Error::new(error).hint("name the path that it points to"));
            }
            after = target.join(after);
            links += 1;
        } else if part != Component::CurDir {
            real.push(part);
        }
        rest = after;
    }
}
