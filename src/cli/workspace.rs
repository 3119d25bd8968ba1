//! `sandboxctl workspace`, and the copies that `run --out` makes.

use std::ffi::OsStr;
use std::fs::{File, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use bytesize::ByteSize;

use super::args::{EngineChoice, Options, WorkspaceAction, WorkspaceArgs};
use super::backend::Backend;
use super::connection::ControlConnection;
use super::local::EngineLifetime;
use super::output::{print, printable, printable_lines, table};
use crate::error::{Context, Error, Result};
use crate::policy::is_plain_name;
use crate::protocol::{ControlReply, ControlRequest, WorkspaceReply, WorkspaceRequest, WorkspaceSummary};
use crate::store::Folder;

pub fn main(choice: &EngineChoice, WorkspaceArgs { action, caller }: WorkspaceArgs) -> Result<u8> {
    let policy = if let WorkspaceAction::Cp { policy, .. } = &action { policy.clone() } else { None };
    let backend =
        &mut Backend::choose(choice, &Options { policy, ..Options::default() }, EngineLifetime::Brief)?;
    backend.act_for(caller);
    match action {
        WorkspaceAction::List { json } => return list(backend, json),
        WorkspaceAction::Rm { names } => names.into_iter().try_for_each(|name| {
            backend.pin_workspace(name);
            begin(backend, WorkspaceRequest::Remove).map(drop)
        })?,
        WorkspaceAction::Cp { from, to, .. } => match (in_workspace(&from), in_workspace(&to)) {
            (None, Some((name, path))) => {
                backend.pin_workspace(name);
                copy_in(backend, from.as_ref(), &path)?;
            }
            (Some((name, path)), None) => {
                backend.pin_workspace(name);
                copy_out(backend, &path, to.as_ref())?;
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

fn list(backend: &mut Backend, as_json: bool) -> Result<u8> {
    let (_, WorkspaceReply::Listed(workspaces)) = begin(backend, WorkspaceRequest::List)? else {
        return Err(backend.lost());
    };
    if as_json {
        return print(format!("{}\n", serde_json::json!(workspaces)));
    }
    let row = |WorkspaceSummary { name, bytes, files }| {
        vec![
            name,
            ByteSize(bytes).to_string(),
            if files == u64::MAX { "too deep".into() } else { files.to_string() },
        ]
    };
    let heading = ["NAME", "SIZE", "FILES"].map(String::from).into();
    print(table([heading].into_iter().chain(workspaces.into_iter().map(row)).collect()))
}

/// Whether a path can only mean a folder.
fn names_a_folder(path: &Path) -> bool {
    let text = path.as_os_str().as_bytes();
    path.file_name().is_none() || text.ends_with(b"/") || text.ends_with(b"/.")
}

fn copy_in(backend: &mut Backend, from: &Path, to: &Path) -> Result<()> {
    let action = || format!("read {}", from.display());
    let is_stdin = from.as_os_str() == "-";
    let (mut source, executable): (Box<dyn Read>, bool) = if is_stdin {
        (Box::new(io::stdin().lock()), false)
    } else {
        let (metadata, file) =
            File::open(from).and_then(|file| Ok((file.metadata()?, file))).cannot(action)?;
        if metadata.is_dir() {
            return Err("it is a folder; copy its files one by one, or an archive of it").cannot(action);
        }
        (Box::new(file), metadata.mode() & 0o100 != 0)
    };
    let into_folder = names_a_folder(to) || to == Path::new(crate::languages::WORKSPACE);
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

fn copy_out(backend: &mut Backend, from: &Path, to: &Path) -> Result<()> {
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
        let action = || format!("write {}", printable(&self.path.join(to).to_string_lossy()));
        // Made with this mode, so that the umask applies.
        let mode = Permissions::from_mode(if executable { 0o777 } else { 0o666 });
        let staged = tempfile::Builder::new().permissions(mode).tempfile_in(&self.path).cannot(action)?;
        let file = staged.as_file();
        copy_bytes(content, file).cannot(action)?;
        confirm()?;
        file.metadata().and_then(|made| self.folder.put(file, staged.path(), to, made.mode())).cannot(action)
    }
}
