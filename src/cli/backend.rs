//! The engine that `sandboxctl` talks to: a daemon, or its own on another thread. Both speak the same protocol.

use std::io::{self, ErrorKind, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::thread::JoinHandle;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::args::{EngineChoice, Options};
use crate::api::control::messages::{Answer, Opening, Wants};
use crate::config::places;
use crate::engine::{Caller, Engine, Settings};
use crate::error::{Context, Error, Result};
use crate::protocol::{Image, Outcome, Status, Terms};
use crate::sys::fd;

/// What the daemon's engine has on its main thread.
const ENGINE_STACK: usize = 8 << 20;

pub struct Backend {
    kind: Kind,
    pinned: Terms,
}

enum Kind {
    /// With the connection that found it, until that is used.
    Daemon(PathBuf, Option<UnixStream>),
    Local(Option<(mpsc::UnboundedSender<UnixStream>, JoinHandle<Result<()>>)>),
}

/// How long a local engine will live, and so whether parking sandboxes pays.
#[derive(PartialEq)]
pub enum Stay {
    Brief,
    Long,
}

impl Backend {
    pub fn choose(choice: &EngineChoice, options: &Options, stay: Stay) -> Result<Self> {
        if !choice.is_local()
            && !options.need_local()
            && let Some((socket, stream)) = find_daemon(choice)?
        {
            tracing::debug!("using the daemon at {}", socket.display());
            return Ok(Self { kind: Kind::Daemon(socket, Some(stream)), pinned: options.terms_for_daemon() });
        }
        Self::local(options.local_settings(choice.load_config()?)?, options.terms_for_local(), stay)
    }

    pub fn local(mut settings: Settings, pinned: Terms, stay: Stay) -> Result<Self> {
        tracing::debug!("running the engine in this process");
        crate::api::control::raise_descriptor_limit()?;
        if stay == Stay::Brief {
            (settings.config.max_parked, settings.config.is_brief) = (0, true);
        }
        let (connect, mut connections) = mpsc::unbounded_channel::<UnixStream>();
        let serve = async move {
            let engine = Engine::start(settings)?;
            while let Some(stream) = connections.recv().await {
                let stream =
                    stream.set_nonblocking(true).and_then(|()| tokio::net::UnixStream::from_std(stream));
                tokio::spawn(crate::api::control::serve(
                    engine.clone(),
                    Caller::myself(),
                    stream.cannot(|| "reach the engine")?,
                ));
            }
            engine.cancel_all();
            engine.shutdown().await;
            Ok(())
        };
        let thread =
            std::thread::Builder::new().stack_size(ENGINE_STACK).spawn(move || super::block_on(serve)?);
        let thread = thread.cannot(|| "start the engine's thread")?;
        Ok(Self { kind: Kind::Local(Some((connect, thread))), pinned })
    }

    /// The daemon's socket, or `None` for a local engine.
    pub fn socket(&self) -> Option<&Path> {
        match &self.kind {
            Kind::Daemon(socket, _) => Some(socket),
            Kind::Local(_) => None,
        }
    }

    /// For every connection from now on.
    pub fn pin_workspace(&mut self, name: String) {
        self.pinned.workspace = Some(name);
    }

    pub fn open(&mut self, wants: Wants) -> Result<Link> {
        let stream = match &mut self.kind {
            Kind::Daemon(socket, first) => first.take().map_or_else(|| UnixStream::connect(&*socket), Ok),
            Kind::Local(engine) => UnixStream::pair().map(|(ours, theirs)| {
                // If the engine could not start, our end finds itself closed, and `lost` has the cause.
                let _ = engine.as_ref().map(|(connect, _)| connect.send(theirs));
                ours
            }),
        };
        let link =
            Link { stream: stream.cannot(|| "reach the engine")?, buffer: Vec::new(), fds: Vec::new() };
        link.send(&Opening::Sandboxctl { pinned: self.pinned.clone(), wants }).map_err(|_| self.lost())?;
        Ok(link)
    }

    /// Why a connection ended before its answer.
    pub fn lost(&mut self) -> Error {
        match &self.kind {
            Kind::Daemon(socket, _) => {
                Error::new(format!("the daemon at {} closed the connection", socket.display()))
                    .hint("it may have stopped, or be another version than sandboxctl; see its log")
            }
            Kind::Local(_) => self.stop().err().unwrap_or_else(|| Error::new("the engine stopped")),
        }
    }

    pub fn stop(&mut self) -> Result<()> {
        let Kind::Local(engine) = &mut self.kind else { return Ok(()) };
        let Some((connect, thread)) = engine.take() else { return Ok(()) };
        drop(connect);
        thread.join().unwrap_or_else(|_| Err(Error::new("the engine crashed")))
    }

    pub fn ask(&mut self, wants: Wants) -> Result<Answer> {
        self.open(wants)?.receive().ok_or_else(|| self.lost())
    }

    pub fn status(&mut self) -> Result<Status> {
        match self.ask(Wants::Status)? {
            Answer::Status(status) => Ok(status),
            _ => Err(self.lost()),
        }
    }

    /// Calls an MCP tool.
    pub fn call(&mut self, tool: &str, arguments: Value) -> Result<Outcome> {
        let meta = json!({ "io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}, "progressToken": 1, crate::api::mcp::WHOLE: true });
        let params = json!({ "name": tool, "arguments": arguments, "_meta": meta });
        let mut link = self.open(Wants::Mcp)?;
        link.send(&json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params }))
            .map_err(|_| self.lost())?;
        let mut activity = String::from("running");
        let reply = loop {
            let message: Message = link.receive().ok_or_else(|| self.lost())?;
            match message.params {
                None => break message,
                Some(Said { message: now }) if now != activity && now != "running" => {
                    super::note(format_args!("sandboxctl: {now}"));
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
struct Message {
    params: Option<Said>,
    result: Option<ToolResult>,
    error: Option<Said>,
}

#[derive(Deserialize)]
struct Said {
    message: String,
}

#[derive(Deserialize)]
struct ToolResult {
    content: Vec<Value>,
}

impl Drop for Backend {
    fn drop(&mut self) {
        // A failure to start has been reported by now.
        let _ = self.stop();
    }
}

/// A named socket must answer. Of the usual ones, only one that is absent or stale is passed over.
fn find_daemon(choice: &EngineChoice) -> Result<Option<(PathBuf, UnixStream)>> {
    let named = choice.named_socket();
    let usual = places::user_sockets().chain([places::SYSTEM_SOCKET.into()]).filter(|_| named.is_none());
    for socket in named.clone().into_iter().chain(usual) {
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
    let fix = match group.mem.contains(&user) {
        true => "you were added after this session began, so log in again".into(),
        false => format!("run `sudo usermod -aG {} {user}` and log in again", group.name),
    };
    Error::new(format!(
        "you are not in the `{}` group, which the daemon at {} is open to",
        group.name,
        socket.display()
    ))
    .hint(format!("{fix}; or use --local to run without it"))
}

/// One connection to the engine.
pub struct Link {
    pub stream: UnixStream,
    buffer: Vec<u8>,
    /// Those that came with the lines so far.
    pub fds: Vec<OwnedFd>,
}

impl Link {
    pub fn send(&self, message: &impl Serialize) -> io::Result<()> {
        let mut line = serde_json::to_vec(message)?;
        line.push(b'\n');
        (&self.stream).write_all(&line)
    }

    /// Whether a whole line has been read already, so that the socket need not become readable for it.
    pub fn has_line(&self) -> bool {
        self.buffer.contains(&b'\n')
    }

    /// The next line. `None` if the connection ends, or the line is something else.
    pub fn receive<T: DeserializeOwned>(&mut self) -> Option<T> {
        let mut searched = 0;
        loop {
            if let Some(end) = self.buffer[searched..].iter().position(|byte| *byte == b'\n') {
                let rest = self.buffer.split_off(searched + end + 1);
                return serde_json::from_slice(&std::mem::replace(&mut self.buffer, rest)).ok();
            }
            searched = self.buffer.len();
            let mut chunk = [0; 8192];
            let (count, fds) =
                fd::receive(self.stream.as_fd(), &mut chunk).ok().filter(|(count, _)| *count > 0)?;
            self.buffer.extend(&chunk[..count]);
            self.fds.extend(fds);
        }
    }
}
