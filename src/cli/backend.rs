//! The engine that `sandboxctl` talks to: a daemon, or its own on another thread. Both speak the same protocol.

use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::{Value, json};

use super::args::{EngineChoice, Options};
use super::connection::{ControlConnection, RpcError};
use super::local::{EngineLifetime, LocalEngine};
use super::output::note;
use super::review::Reviewed;
use crate::config::places;
use crate::error::{Context, Error, Result};
use crate::protocol::{
    ControlReply, ControlRequest, Image, LIVE_OUTPUT, Opening, Outcome, RUNNING, Service, Status, Terms,
    Version, WHOLE_RESULT,
};
use crate::sandbox::Launcher;

pub struct Backend {
    kind: BackendKind,
    pinned: Terms,
    /// The caller that an admin acts for.
    on_behalf: Option<String>,
    /// It comes after the engine, which must stop before the summary.
    _review: Option<Reviewed>,
}

enum BackendKind {
    /// With the connection that found it, until that is used.
    Daemon(PathBuf, Option<UnixStream>),
    Local(LocalEngine),
}

impl Backend {
    pub fn choose(choice: &EngineChoice, options: &Options, lifetime: EngineLifetime) -> Result<Self> {
        if let Some(daemon) = Self::daemon(choice, options)? {
            return Ok(daemon);
        }
        if lifetime == EngineLifetime::OneRun {
            // Before the settings are read, since they hold secrets.
            Launcher::fork_ahead();
            crate::sys::memory::share_one_heap();
        }
        let mut settings = options.local_settings(choice.load_config()?)?;
        let review =
            options.review.then(|| Reviewed::begin(&mut settings.policies, &settings.config)).transpose()?;
        let engine = LocalEngine::start(settings, lifetime)?;
        Ok(Self { _review: review, ..Self::local(engine, options.terms_for_local()) })
    }

    /// `None` if there is no daemon, or if the arguments call for a local engine.
    pub fn daemon(choice: &EngineChoice, options: &Options) -> Result<Option<Self>> {
        if choice.is_local() || options.need_local() {
            return Ok(None);
        }
        let Some((socket, stream)) = find_daemon(choice)? else { return Ok(None) };
        tracing::debug!("using the daemon at {}", socket.display());
        Ok(Some(Self {
            kind: BackendKind::Daemon(socket, Some(stream)),
            pinned: options.terms_for_daemon(),
            on_behalf: None,
            _review: None,
        }))
    }

    pub fn local(engine: LocalEngine, pinned: Terms) -> Self {
        Self { kind: BackendKind::Local(engine), pinned, on_behalf: None, _review: None }
    }

    /// The daemon's socket, or `None` for a local engine.
    pub fn socket(&self) -> Option<&Path> {
        match &self.kind {
            BackendKind::Daemon(socket, _) => Some(socket),
            BackendKind::Local(_) => None,
        }
    }

    /// For every connection from now on.
    pub fn pin_workspace(&mut self, name: String) {
        self.pinned.workspace = Some(name);
    }

    /// For every request from now on. Only an admin may name a caller.
    pub fn act_for(&mut self, caller: Option<String>) {
        self.on_behalf = caller;
    }

    /// Sends a request on a new connection.
    pub fn open(&mut self, mut request: ControlRequest) -> Result<ControlConnection> {
        // The hints of an agent's calls go to its model.
        let at_terminal = !matches!(request, ControlRequest::Ask { .. });
        if let Some(caller) = self.on_behalf.clone() {
            request = ControlRequest::OnBehalf { caller, request: Box::new(request) };
        }
        self.connect_for(
            Service::Control { version: Version::current(), request: Box::new(request) },
            at_terminal,
        )
    }

    pub fn connect(&mut self, wants: Service) -> Result<ControlConnection> {
        self.connect_for(wants, false)
    }

    /// With `at_terminal`, hints are worded for the person who typed the command.
    fn connect_for(&mut self, wants: Service, at_terminal: bool) -> Result<ControlConnection> {
        let stream = match &mut self.kind {
            BackendKind::Daemon(socket, first) => {
                first.take().map_or_else(|| UnixStream::connect(&*socket), Ok)
            }
            BackendKind::Local(engine) => engine.connect(),
        };
        let connection = ControlConnection::new(stream.cannot(|| "reach the engine")?);
        connection
            .send(&Opening::Sandboxctl { pinned: Terms { at_terminal, ..self.pinned.clone() }, wants })
            .map_err(|_| self.lost())?;
        Ok(connection)
    }

    /// Why a connection ended before its answer.
    pub fn lost(&mut self) -> Error {
        match &self.kind {
            BackendKind::Daemon(socket, _) => {
                Error::new(format!("the daemon at {} closed the connection", socket.display()))
                    .hint("it may have stopped; see its log")
            }
            BackendKind::Local(_) => self.stop().err().unwrap_or_else(|| Error::new("the engine stopped")),
        }
    }

    pub fn stop(&mut self) -> Result<()> {
        match &mut self.kind {
            BackendKind::Daemon(..) => Ok(()),
            BackendKind::Local(engine) => engine.stop(),
        }
    }

    pub fn ask(&mut self, request: ControlRequest) -> Result<ControlReply> {
        self.open(request)?.receive()?.ok_or_else(|| self.lost())
    }

    pub fn status(&mut self) -> Result<Status> {
        match self.connect(Service::Status)?.receive()? {
            Some(ControlReply::Status(status)) => Ok(status),
            _ => Err(self.lost()),
        }
    }

    /// Calls an MCP tool.
    pub fn call(&mut self, tool: &str, arguments: Value) -> Result<Outcome> {
        let meta = json!({ "io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}, "progressToken": 1, WHOLE_RESULT: true, LIVE_OUTPUT: false });
        let params = json!({ "name": tool, "arguments": arguments, "_meta": meta });
        let mut connection = self.connect_for(Service::Mcp, true)?;
        connection
            .send(&json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params }))
            .map_err(|_| self.lost())?;
        let mut activity = String::from(RUNNING);
        let reply = loop {
            let line = connection.receive_line().ok_or_else(|| self.lost())?;
            let message: McpMessage = serde_json::from_slice(&line).cannot(|| "read the result")?;
            match message.params {
                None => break message,
                Some(ProgressParams { message: now }) if now != activity && now != RUNNING => {
                    note(format_args!("sandboxctl: {now}"));
                    activity = now;
                }
                Some(_) => {}
            }
        };
        let blocks = reply.result.map(|result| result.content).unwrap_or_default();
        let images = blocks.iter().filter_map(|block| Image::from_base64(block["data"].as_str()?)).collect();
        match blocks.first().and_then(|block| block["text"].as_str()) {
            Some(text) => Ok(Outcome { images, ..Outcome::from_text(text).cannot(|| "read the result")? }),
            None => Err(Error::new(
                reply.error.map_or("the engine's reply has no result".into(), |error| error.message),
            )),
        }
    }
}

/// What we read of an MCP reply, or of a notification of progress.
#[derive(Deserialize)]
struct McpMessage {
    params: Option<ProgressParams>,
    result: Option<ToolResult>,
    error: Option<RpcError>,
}

#[derive(Deserialize)]
struct ProgressParams {
    message: String,
}

#[derive(Deserialize)]
struct ToolResult {
    content: Vec<Value>,
}

/// A named socket must answer. Of the usual ones, only one that is absent or stale is passed over.
fn find_daemon(choice: &EngineChoice) -> Result<Option<(PathBuf, UnixStream)>> {
    let named = choice.named_socket();
    let sockets = match &named {
        Some(socket) => vec![socket.clone()],
        None => places::user_sockets().chain([places::SYSTEM_SOCKET.into()]).collect(),
    };
    for socket in sockets {
        match UnixStream::connect(&socket) {
            Ok(stream) => return Ok(Some((socket, stream))),
            Err(error) if error.kind() == ErrorKind::PermissionDenied => return Err(not_admitted(&socket)),
            Err(_) if named.is_none() => {}
            Err(error) => {
                let error = Error::new(format!("no daemon answers at {}: {error}", socket.display()));
                return Err(error.hint("start sandboxd there, or use --local to run without one"));
            }
        }
    }
    Ok(None)
}

fn not_admitted(socket: &Path) -> Error {
    use nix::unistd::{Group, User, getuid};
    let open_to_group = socket.metadata().ok().filter(|file| file.mode() & 0o020 != 0);
    let Some(group) = open_to_group.and_then(|file| Group::from_gid(file.gid().into()).ok()?) else {
        return Error::new(format!("the daemon at {} is not open to you", socket.display()))
            .hint("its operator can open it with `socket_group`; or use --local to run without it");
    };
    let user = User::from_uid(getuid()).ok().flatten().map_or_else(|| getuid().to_string(), |user| user.name);
    let fix = if group.mem.contains(&user) {
        "you were added after this session began, so log in again".into()
    } else {
        format!("run `sudo usermod -aG {} {user}` and log in again", group.name)
    };
    Error::new(format!(
        "you are not in the `{}` group, which the daemon at {} is open to",
        group.name,
        socket.display()
    ))
    .hint(format!("{fix}; or use --local to run without it"))
}
