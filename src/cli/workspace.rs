//! `sandboxctl workspace`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use bytesize::ByteSize;

use super::args::{EngineChoice, Options, WorkspaceAction, WorkspaceArgs};
use super::backend::Backend;
use super::copies::{begin, copy_in, copy_out};
use super::local::EngineLifetime;
use super::output::{print, table};
use super::trees::{copy_tree_in, copy_tree_out};
use crate::error::{Error, Result};
use crate::policy::is_plain_name;
use crate::protocol::{WorkspaceReply, WorkspaceRequest, WorkspaceSummary};

pub fn main(choice: &EngineChoice, WorkspaceArgs { action, caller }: WorkspaceArgs) -> Result<u8> {
    let policy = match &action {
        WorkspaceAction::Cp { policy, .. } | WorkspaceAction::Copy { policy, .. } => policy.clone(),
        _ => None,
    };
    let backend =
        &mut Backend::choose(choice, &Options { policy, ..Options::default() }, EngineLifetime::Brief)?;
    backend.act_for(caller);
    match action {
        WorkspaceAction::List { json } => return list(backend, json),
        WorkspaceAction::Rm { names } => {
            let mut status = 0;
            for name in names {
                backend.pin_workspace(name);
                if let Err(error) = begin(backend, WorkspaceRequest::Remove) {
                    super::output::note(format_args!("error: {error}"));
                    status = 1;
                }
            }
            return Ok(status);
        }
        WorkspaceAction::Copy { from, to, .. } => {
            if from.contains(':') || to.contains(':') {
                return Err(Error::new("`workspace copy` takes the names of two workspaces")
                    .hint("`workspace cp` copies files"));
            }
            backend.pin_workspace(from);
            begin(backend, WorkspaceRequest::Copy { to })?;
        }
        WorkspaceAction::Cp { from, to, recursive, .. } => match (in_workspace(&from), in_workspace(&to)) {
            (None, Some((name, path))) => {
                backend.pin_workspace(name);
                let copy = if recursive { copy_tree_in } else { copy_in };
                copy(backend, from.as_ref(), &path)?;
            }
            (Some((name, path)), None) => {
                backend.pin_workspace(name);
                let copy = if recursive { copy_tree_out } else { copy_out };
                copy(backend, &path, to.as_ref())?;
            }
            _ => {
                let error =
                    Error::new("exactly one side of a copy must be NAME:PATH, as in default:data.csv");
                return Err(error.hint("put ./ before a file of your own that has a colon in its name"));
            }
        },
    }
    Ok(0)
}

fn in_workspace(argument: &OsStr) -> Option<(String, PathBuf)> {
    let mut parts = argument.as_bytes().splitn(2, |byte| *byte == b':');
    let name = str::from_utf8(parts.next()?).ok().filter(|name| is_plain_name(name))?;
    let path = OsStr::from_bytes(parts.next()?);
    Some((name.into(), path.to_str().map_or_else(|| path.into(), crate::paths::from_text)))
}

fn list(backend: &mut Backend, as_json: bool) -> Result<u8> {
    let (_, WorkspaceReply::Listed(workspaces)) = begin(backend, WorkspaceRequest::List)? else {
        return Err(backend.lost());
    };
    if as_json {
        return print(format!("{}\n", serde_json::json!(workspaces)));
    }
    let row = |WorkspaceSummary { name, bytes, files, last_used }| {
        vec![
            name,
            ByteSize(bytes).to_string(),
            if files == u64::MAX { "too deep".into() } else { files.to_string() },
            last_used.unwrap_or("-".into()),
        ]
    };
    let heading = ["NAME", "SIZE", "FILES", "LAST USED"].map(String::from).into();
    print(table([heading].into_iter().chain(workspaces.into_iter().map(row)).collect()))
}
