//! The service `filesystem.Filesystem`, but for its watches.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};

use super::error::{E2bError, E2bResult, parse};
use super::sandbox::{E2bSandbox, resolve_path, timestamp};
use crate::engine::ACCOUNT;
use crate::store::EntryFacts;

/// A file's metadata is in the extended attributes with this prefix.
pub const METADATA: &str = "user.e2b.";

#[derive(Default, Deserialize)]
#[serde(default)]
struct FileCall {
    #[serde(alias = "source")]
    path: String,
    destination: String,
    depth: usize,
}

pub async fn call(sandbox: &E2bSandbox, method: &str, body: &[u8]) -> E2bResult<Value> {
    let call: FileCall = parse(body)?;
    let session = &sandbox.session;
    let mut path = resolve_path(&call.path)?;
    match method {
        "Stat" => {}
        "MakeDir" => {
            if !session.make_folder(&path).await? {
                return Err(E2bError::new(
                    StatusCode::CONFLICT,
                    format!("`{}` exists already", path.display()),
                ));
            }
        }
        "Move" => {
            let destination = resolve_path(&call.destination)?;
            session.rename(&path, destination.clone()).await?;
            path = destination;
        }
        "ListDir" => {
            let entries = session.list(&path, call.depth.max(1), METADATA).await?;
            let reply = move || json!({ "entries": Vec::from_iter(entries.iter().map(entry)) });
            return Ok(crate::blocking::blocking(reply).await);
        }
        "Remove" => return session.remove(&path).await.map(|()| json!({})).map_err(E2bError::from),
        _ => return Err(E2bError::not_supported(format!("the call `{method:.64}` on files"))),
    }
    Ok(json!({ "entry": entry(&session.describe(&path, METADATA).await?) }))
}

pub fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into()
}

/// A symlink has the type and the mode of its target.
pub fn entry(entry: &EntryFacts) -> Value {
    let followed = entry.target.as_ref().map_or(Some(&entry.metadata), |(_, there)| there.as_ref());
    let kind = match followed {
        Some(found) if found.is_dir() => "FILE_TYPE_DIRECTORY",
        Some(_) => "FILE_TYPE_FILE",
        None => "FILE_TYPE_SYMLINK",
    };
    // As `ls` shows them inside, where no other user is mapped.
    let (owner, group) = if entry.is_own { (ACCOUNT, ACCOUNT) } else { ("nobody", "nogroup") };
    json!({
        "name": name_of(&entry.path),
        "path": entry.path.to_string_lossy(),
        "type": kind,
        "size": entry.metadata.len().to_string(),
        "mode": followed.unwrap_or(&entry.metadata).mode() & 0o777,
        "permissions": permissions(&entry.metadata),
        "owner": owner,
        "group": group,
        "modifiedTime": entry.metadata.modified().ok().map(timestamp),
        "isSymlink": entry.target.is_some(),
        "symlinkTarget": entry.target.as_ref().map(|(target, _)| target.to_string_lossy()),
        "metadata": entry.attributes,
    })
}

/// As Go writes a mode.
fn permissions(metadata: &Metadata) -> String {
    let kind = match metadata.mode() & libc::S_IFMT {
        libc::S_IFDIR => "d",
        libc::S_IFLNK => "L",
        libc::S_IFIFO => "p",
        libc::S_IFSOCK => "S",
        libc::S_IFCHR => "Dc",
        libc::S_IFBLK => "D",
        _ => "-",
    };
    let bit = |(at, letter): (usize, char)| if metadata.mode() & (0o400 >> at) == 0 { '-' } else { letter };
    kind.chars().chain("rwxrwxrwx".chars().enumerate().map(bit)).collect()
}
