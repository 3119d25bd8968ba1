//! `sandboxctl run FILE`.
//!
//! The script's folder is never mounted. A scanner, in a sandbox, asks for the files that the script imports,
//! and the run gets copies of just those.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::fs::{File, Permissions};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use nix::sys::signalfd::SignalFd;
use serde_json::Value;
use tempfile::{NamedTempFile, TempPath};

use super::args::{ExecArgs, RunArgs};
use super::backend::Backend;
use super::connection::ControlConnection;
use super::exec;
use super::output::printable;
use crate::error::{Context, Error, Result};
use crate::languages::{CODE_DIR, Toolchain, script};
use crate::policy::Size;
use crate::protocol::{ControlReply, ControlRequest, Exec, Sources};
use crate::store::Folder;

/// Of a script together with its imports.
pub const MAX_SCRIPT_SIZE: Size = Size(8 << 20);

/// Of all that a scanner prints.
const MAX_SCAN_OUTPUT: u64 = 1 << 20;

pub struct Script {
    pub toolchain: &'static dyn Toolchain,
    /// Its real path.
    path: PathBuf,
    name: PathBuf,
    /// It and its imports, by their paths from its folder.
    files: BTreeMap<PathBuf, Vec<u8>>,
    /// Those of them that differ from their originals, in line endings or a byte order mark.
    cleaned: BTreeSet<PathBuf>,
}

impl Script {
    pub fn open(given: &Path) -> Result<Self> {
        let action = || format!("read {}", given.display());
        let hint = "give a script's path, or one of js, ts, python and go with -f FILE or -c CODE";
        let path = given.canonicalize().cannot(action).map_err(|error| error.hint(hint))?;
        let mut name = PathBuf::from(path.file_name().unwrap_or_default());
        let content = read_beside(&path, &name, MAX_SCRIPT_SIZE.0).cannot(action)?;
        let toolchain = script::toolchain_for(&name, &content).ok_or_else(|| {
            Error::new(format!("cannot tell the language of {}", given.display()))
                .hint("end its name in .py, .js, .ts, .go or .sh, or start it with a #! line; for another language, use `run LANGUAGE --file FILE`")
        })?;
        if let Some(ending) = toolchain.required_ending() {
            name.set_extension(ending);
        }
        let mut script =
            Self { toolchain, path, name: name.clone(), files: BTreeMap::new(), cleaned: BTreeSet::new() };
        script.keep(&name, &content);
        Ok(script)
    }

    fn add(&mut self, path: &Path) -> io::Result<&[u8]> {
        let room = MAX_SCRIPT_SIZE.0 - self.files.values().map(|content| content.len() as u64).sum::<u64>();
        let content = read_beside(&self.path, path, room)?;
        Ok(self.keep(path, &content))
    }

    fn keep(&mut self, path: &Path, content: &[u8]) -> &[u8] {
        let clean = self.toolchain.clean_script(content);
        if clean != content {
            self.cleaned.insert(path.into());
        }
        self.files.entry(path.into()).or_insert(clean)
    }

    /// For a script that runs in place: a copy of each cleaned file, with the path that it is to cover.
    fn clean_copies(&self) -> io::Result<Vec<(TempPath, PathBuf)>> {
        let copy = |path: &PathBuf| {
            let original = self.path.with_file_name(path);
            let mut copy = NamedTempFile::new()?;
            copy.write_all(&self.files[path])?;
            copy.as_file().set_permissions(Permissions::from_mode(original.metadata()?.mode() & 0o700))?;
            Ok((copy.into_temp_path(), original))
        };
        self.cleaned.iter().map(copy).collect()
    }

    fn exec(&self, argv: Vec<OsString>, needs: Option<Value>) -> Exec {
        let files = self.files.iter().map(|(path, content)| (&**path, &**content));
        Exec { argv, sources: Some(Sources::new(self.toolchain.name(), files, needs)), ..Exec::default() }
    }

    /// Returns the script's exit status.
    pub fn run(mut self, backend: &mut Backend, signals: &SignalFd, args: &RunArgs) -> Result<u8> {
        let needs = self.scan(backend, signals)?;
        let is_here = args.options.here
            && self.path.ends_with(&self.name)
            && std::env::current_dir().is_ok_and(|here| self.path.starts_with(here));
        let file = if is_here { self.path.clone() } else { Path::new(CODE_DIR).join(&self.name) };
        let argv = [&self.toolchain.script_command(args.out.is_some()), &[file.into()][..], &args.words[1..]]
            .concat();
        let shown = ExecArgs {
            out: None,
            options: args.options.clone(),
            session: args.session.clone(),
            explain: false,
            no_stdin: false,
            publish: Vec::new(),
            json: args.json,
            command: argv.clone(),
        };
        let copies = if is_here {
            self.clean_copies().cannot(|| "make a clean copy of the script")?
        } else {
            Vec::new()
        };
        let covers = copies.iter().map(|(copy, original)| (copy.to_path_buf(), original.clone())).collect();
        exec::run_and_report(backend, signals, Exec { covers, ..self.exec(argv, needs) }, &shown)
    }

    /// Adds the script's imports to its files, and returns the packages that it needs.
    fn scan(&mut self, backend: &mut Backend, signals: &SignalFd) -> Result<Option<Value>> {
        let mut argv = self.toolchain.scan_command();
        argv.push(Path::new(CODE_DIR).join(&self.name).into());
        let mut connection = backend.open(ControlRequest::Exec(self.exec(argv, None)))?;
        let mut needs = None;
        let mut complaints = Vec::new();
        let outcome = loop {
            match (
                next_answer(&mut connection, signals)?,
                <[_; 3]>::try_from(std::mem::take(&mut connection.fds)),
            ) {
                (Some(ControlReply::Started { .. }), Ok(streams)) => {
                    let [input, output, errors] = streams.map(File::from);
                    needs = self.serve(output, input)?;
                    // Without them, the exit status still tells of a failure.
                    let _ = errors.take(4096).read_to_end(&mut complaints);
                }
                (Some(ControlReply::Ended(outcome, _)), _) => break outcome,
                _ => return Err(backend.lost()),
            }
        };
        let Some(error) = outcome.error else { return Ok(needs) };
        let hint = outcome.denials.first().map(|denial| printable(&denial.hint));
        let message = match printable(String::from_utf8_lossy(&complaints).trim()) {
            said if said.is_empty() => error,
            said => format!("cannot find the script's imports: {error}: {said}"),
        };
        Err(Error::new(message).maybe_hint(hint))
    }

    /// Answers the scanner, which has read hostile code and so may be hostile itself.
    fn serve(&mut self, questions: File, mut answers: File) -> Result<Option<Value>> {
        let mut needs = None;
        for line in BufReader::new(questions.take(MAX_SCAN_OUTPUT)).split(b'\n').map_while(Result::ok) {
            let Some(path) = line.strip_prefix(b"?").map(|path| Path::new(OsStr::from_bytes(path))) else {
                needs = line.strip_prefix(b"=").and_then(|json| serde_json::from_slice(json).ok());
                continue;
            };
            let answer = match script::may_import(self.toolchain, path).then(|| self.add(path)) {
                Some(Ok(content)) => [format!("{}\n", content.len()).as_bytes(), content].concat(),
                Some(Err(error))
                    if !matches!(
                        error.kind(),
                        io::ErrorKind::NotFound | io::ErrorKind::NotADirectory | io::ErrorKind::IsADirectory
                    ) =>
                {
                    return Err(error)
                        .cannot(|| format!("read the import {}", printable(&path.to_string_lossy())));
                }
                _ => b"-1\n".into(),
            };
            // A scanner that has died is reported by the engine.
            let _ = answers.write_all(&answer);
        }
        Ok(needs)
    }
}

/// Reads at most `room` bytes of the file at `path` from the folder of `script`.
fn read_beside(script: &Path, path: &Path, room: u64) -> io::Result<Vec<u8>> {
    let mut content = Vec::new();
    Folder::open(script.parent().unwrap_or(script), None)?
        .read(path)?
        .take(room + 1)
        .read_to_end(&mut content)?;
    if content.len() as u64 > room {
        let why =
            format!("a script and its imports can be {MAX_SCRIPT_SIZE} in all; use `exec --here` for more");
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, why));
    }
    if content.starts_with(b"\xff\xfe") || content.starts_with(b"\xfe\xff") {
        return Err(io::Error::new(io::ErrorKind::InvalidData, "it is in UTF-16; save it as UTF-8"));
    }
    Ok(content)
}

fn next_answer(connection: &mut ControlConnection, signals: &SignalFd) -> Result<Option<ControlReply>> {
    loop {
        match exec::wait(connection, signals, None).cannot(|| "wait for the scanner")? {
            None => return connection.receive(),
            Some(nix::sys::signal::Signal::SIGWINCH) => {}
            Some(signal) => crate::sys::process::exit(128 + signal as i32),
        }
    }
}
