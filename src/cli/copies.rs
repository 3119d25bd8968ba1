//! Copies single files into and out of a workspace, for `workspace cp` and `run --out`.

use std::fs::{File, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use super::backend::Backend;
use super::connection::ControlConnection;
use super::output::{printable, printable_lines};
use crate::error::{Context, Error, Result};
use crate::protocol::{ControlReply, ControlRequest, WorkspaceReply, WorkspaceRequest};
use crate::store::Folder;

/// Sends a request, and returns the first reply to it.
pub fn begin(
    backend: &mut Backend,
    request: WorkspaceRequest,
) -> Result<(ControlConnection, WorkspaceReply)> {
    let mut connection = backend.open(ControlRequest::Workspace(request))?;
    next_reply(backend, &mut connection).map(|reply| (connection, reply))
}

pub fn next_reply(backend: &mut Backend, connection: &mut ControlConnection) -> Result<WorkspaceReply> {
    match connection.receive()? {
        // The message may quote a name that a run chose.
        Some(ControlReply::Workspace(reply)) => reply.map_err(|error| Error {
            message: printable_lines(&error.message),
            hint: error.hint.as_deref().map(printable_lines),
            ..error
        }),
        _ => Err(backend.lost()),
    }
}

/// Whether a path can only mean a folder.
pub fn names_a_folder(path: &Path) -> bool {
    let text = path.as_os_str().as_bytes();
    path.file_name().is_none() || text.ends_with(b"/") || text.ends_with(b"/.")
}

/// Whether a path in a workspace can only mean a folder.
pub fn names_a_workspace_folder(path: &Path) -> bool {
    names_a_folder(path) || path == Path::new(crate::languages::WORKSPACE)
}

pub fn copy_in(backend: &mut Backend, from: &Path, to: &Path) -> Result<()> {
    let action = || format!("read {}", from.display());
    let is_stdin = from.as_os_str() == "-";
    let (mut source, executable): (Box<dyn Read>, bool) = if is_stdin {
        (Box::new(io::stdin().lock()), false)
    } else {
        let (metadata, file) =
            File::open(from).and_then(|file| Ok((file.metadata()?, file))).cannot(action)?;
        if metadata.is_dir() {
            return Err("it is a folder; add -r to copy it").cannot(action);
        }
        (Box::new(file), metadata.mode() & 0o100 != 0)
    };
    let into_folder = names_a_workspace_folder(to);
    let name = if into_folder && !is_stdin { from.file_name() } else { None };
    if into_folder && name.is_none() {
        return Err(Error::new("name the file to write, as in default:data.csv"));
    }
    let path = name.map_or(to.into(), |name| to.join(name)).into();
    let (mut connection, _) = begin(backend, WorkspaceRequest::Upload { path, executable })?;
    let pipe = connection.fds.pop().ok_or_else(|| backend.lost())?;
    match copy_bytes(&mut source, File::from(pipe)) {
        Ok(size) => drop(connection.send(&size)),
        // The engine has stopped reading, and says why next.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => {}
        Err(error) => return Err(error).cannot(action),
    }
    next_reply(backend, &mut connection).map(drop)
}

pub fn copy_out(backend: &mut Backend, from: &Path, to: &Path) -> Result<()> {
    if to.as_os_str() == "-" {
        let (mut connection, mut pipe, _) = begin_download(backend, from)?;
        return match copy_bytes(&mut pipe, io::stdout().lock()) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
            copied => copied
                .cannot(|| "write to standard output")
                .and_then(|_| next_reply(backend, &mut connection))
                .map(drop),
        };
    }
    let to = if to.is_dir() || names_a_folder(to) {
        to.join(from.file_name().unwrap_or_default())
    } else {
        to.into()
    };
    let to = to
        .canonicalize()
        .or_else(|_| std::path::absolute(&to))
        .cannot(|| format!("write {}", to.display()))?;
    Destination::open(to.parent().unwrap_or(&to))?.download(
        backend,
        from,
        to.file_name().unwrap_or_default().as_ref(),
    )
}

/// The connection, the file's bytes, and whether it is executable.
fn begin_download(backend: &mut Backend, path: &Path) -> Result<(ControlConnection, File, bool)> {
    let (mut connection, reply) = begin(backend, WorkspaceRequest::Download { path: path.into() })?;
    match (reply, connection.fds.pop()) {
        (WorkspaceReply::Pipe { executable }, Some(pipe)) => Ok((connection, pipe.into(), executable)),
        _ => Err(backend.lost()),
    }
}

/// Not `io::copy`: its splice would hold the engine's pipe locked while it waits for the other side.
fn copy_bytes(from: &mut impl Read, mut to: impl Write) -> io::Result<u64> {
    let mut buffer = vec![0; 256 << 10];
    let mut total = 0;
    while let count @ 1.. = from.read(&mut buffer)? {
        to.write_all(&buffer[..count])?;
        total += count as u64;
    }
    to.flush().map(|()| total)
}

/// A folder of the caller's. Files appear in it whole, and no symlink leads one out of it.
pub struct Destination {
    path: PathBuf,
    folder: Folder,
}

impl Destination {
    pub fn open(folder: &Path) -> Result<Self> {
        let opened =
            folder.canonicalize().and_then(|path| Ok(Self { folder: Folder::open(&path, None)?, path }));
        opened.cannot(|| format!("write to {}", folder.display()))
    }

    pub fn download(&self, backend: &mut Backend, from: &Path, to: &Path) -> Result<()> {
        let (mut connection, mut pipe, executable) = begin_download(backend, from)?;
        self.write(to, &mut pipe, executable, || next_reply(backend, &mut connection).map(drop))
    }

    /// The file is put in place only if `confirm` succeeds, once all is read.
    pub fn write(
        &self,
        to: &Path,
        content: &mut impl Read,
        executable: bool,
        confirm: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let action = || self.writing(to);
        // Made with this mode, so that the umask applies.
        let mode = Permissions::from_mode(if executable { 0o777 } else { 0o666 });
        let staged = tempfile::Builder::new().permissions(mode).tempfile_in(&self.path).cannot(action)?;
        let file = staged.as_file();
        copy_bytes(content, file).cannot(action)?;
        confirm()?;
        file.metadata().and_then(|made| self.folder.prepare(file, to, made.mode())).cannot(action)?;
        self.folder.place(staged.path(), to).cannot(action)
    }

    /// Makes a folder, or a symlink to `target`.
    pub fn make(&self, path: &Path, target: Option<&Path>) -> Result<()> {
        let made = match target {
            Some(target) => self.folder.put_symlink(target, path, &self.path),
            None => self.folder.make_folders(path).map(drop),
        };
        made.cannot(|| self.writing(path))
    }

    /// How many folders down from the top `folder` really is, whatever symlinks are on the way to it.
    pub fn depth_of(&self, folder: &Path) -> Option<usize> {
        Some(self.path.join(folder).canonicalize().ok()?.strip_prefix(&self.path).ok()?.components().count())
    }

    fn writing(&self, path: &Path) -> String {
        format!("write {}", printable(&self.path.join(path).to_string_lossy()))
    }
}
