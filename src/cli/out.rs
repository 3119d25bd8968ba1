//! `--out DIR`.

use std::ffi::OsString;
use std::path::Path;

use super::backend::Backend;
use super::connection::ControlConnection;
use super::copies::{Destination, begin, next_reply};
use super::output::note;
use crate::error::{Context, Error, Result};
use crate::paths::normalize;
use crate::policy::{Mount, Writes};
use crate::protocol::{Image, WorkspaceReply, WorkspaceRequest};

/// A writable view of `folder`, if it is a subfolder of the current one, which is made if it is new.
pub fn view_in_project(folder: &Path) -> Result<Option<Mount>> {
    let action = || format!("make {}", folder.display());
    std::fs::create_dir_all(folder).cannot(action)?;
    let project = std::env::current_dir().cannot(action)?;
    let host = normalize(&project.join(folder));
    let is_within = host != project && host.starts_with(&project);
    // The project may be a stranger's, whose symlink must not choose what a run can write.
    if is_within && host.canonicalize().cannot(action)? != host {
        return Err(Error::new(format!("--out {} is a symlink in the project", folder.display())));
    }
    Ok(is_within.then_some(Mount { host, inside: None, writes: Writes::Kept }))
}

/// The engine notes what is written in the workspace for as long as this lasts.
pub struct Out {
    destination: Destination,
    connection: ControlConnection,
}

impl Out {
    /// Call it before the run, which then gets the right workspace from `backend`.
    pub fn begin(backend: &mut Backend, folder: &Path) -> Result<Self> {
        std::fs::create_dir_all(folder).cannot(|| format!("make {}", folder.display()))?;
        let destination = Destination::open(folder)?;
        let (connection, WorkspaceReply::Collecting(workspace)) = begin(backend, WorkspaceRequest::Collect)?
        else {
            return Err(backend.lost());
        };
        backend.pin_workspace(workspace);
        Ok(Self { destination, connection })
    }

    /// Copies every file that it can, since an ephemeral workspace is gone afterwards.
    pub fn finish(mut self, backend: &mut Backend, figures: &[Image]) -> Result<()> {
        self.connection.send(&()).map_err(|_| backend.lost())?;
        let WorkspaceReply::Written(paths) = next_reply(backend, &mut self.connection)? else {
            return Err(backend.lost());
        };
        let names = (1..)
            .map(|number| OsString::from(format!("figure-{number}.png")))
            .filter(|name| !paths.contains(name));
        let destination = &self.destination;
        let files = paths.iter().map(|path| destination.download(backend, path.as_ref(), path.as_ref()));
        let figures = figures
            .iter()
            .zip(names)
            .map(|(figure, name)| destination.write(name.as_ref(), &mut &figure.png[..], false, || Ok(())));
        match files
            .chain(figures)
            .filter_map(Result::err)
            .inspect(|error| note(format_args!("error: {error}")))
            .count()
        {
            0 => Ok(()),
            count => Err(Error::new(format!("{count} of the run's files did not reach --out"))),
        }
    }
}
