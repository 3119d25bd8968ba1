//! A server that is a program of ours to start.

use std::process::Stdio;
use std::time::Duration;

use parking_lot::Mutex;
use rmcp::RoleClient;
use rmcp::transport::async_rw::AsyncRwTransport;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, DuplexStream};
use tokio::net::unix::pipe::{Receiver, Sender};
use tokio::task::JoinHandle;
use tokio_util::sync::DropGuard;

use super::{Bypass, LargeArguments, MAX_MESSAGE_BYTES, Results};
use crate::config::{self, ServerProgram};
use crate::error::{Context, Result};
use crate::sandbox::HostProgram;
use crate::upstream::host::{Pipes, ServerHost};
use crate::upstream::text::redact;

/// What a program needs of our environment to find its files. None is a key.
const INHERITED: [&str; 7] = ["HOME", "LANG", "LOGNAME", "PATH", "SHELL", "TMPDIR", "USER"];

/// Of standard error, enough for the end of a traceback.
const MAX_STDERR_BYTES: usize = 16 << 10;
const MAX_QUOTED_BYTES: usize = 600;

const BUFFER_BYTES: usize = 64 << 10;

/// The end of what the latest program wrote to standard error.
#[derive(Default)]
pub struct StderrTail(Mutex<Option<JoinHandle<String>>>);

impl StderrTail {
    /// As the end of a sentence, if the program has ended and said anything.
    pub async fn take(&self) -> String {
        let Some(reader) = self.0.lock().take() else { return String::new() };
        match tokio::time::timeout(Duration::from_millis(500), reader).await {
            Ok(Ok(said)) if !said.is_empty() => format!("; it said: {said}"),
            _ => String::new(),
        }
    }
}

pub async fn start(
    server: &config::Server,
    program: &ServerProgram,
    host: &ServerHost,
    said: &StderrTail,
    bypass: &Bypass,
) -> Result<(AsyncRwTransport<RoleClient, DuplexStream, DuplexStream>, Option<DropGuard>)> {
    let pipes = match &server.policy {
        Some(policy) => (host.confine)(server.name.clone(), policy.clone(), program.clone()).await?,
        None => start_on_host(program, host)?,
    };
    let (guard, ending) = pipes.sandbox.unzip();
    let watch = || {
        let stdout = Receiver::from_owned_fd(pipes.stdout)?;
        let stderr = Receiver::from_owned_fd(pipes.stderr)?;
        std::io::Result::Ok((Sender::from_owned_fd(pipes.stdin)?, stdout, stderr))
    };
    let (stdin, stdout, mut stderr) = watch().cannot(|| "watch its pipes")?;
    let keys = server.keys.clone();
    *said.0.lock() = Some(tokio::spawn(async move {
        let mut tail = Vec::with_capacity(2 * MAX_STDERR_BYTES);
        while let Ok(1..) = stderr.read_buf(&mut tail).await {
            tail.drain(..tail.len().saturating_sub(MAX_STDERR_BYTES));
        }
        if let Some(ending) = ending {
            tail.extend(format!("\n{}", ending.await.unwrap_or_default()).bytes());
        }
        // Before the cut, which could leave half a key.
        let text = redact(String::from_utf8_lossy(&tail).trim().into(), &keys);
        text[text.ceil_char_boundary(text.len().saturating_sub(MAX_QUOTED_BYTES))..].into()
    }));
    let (messages, sink) = tokio::io::duplex(BUFFER_BYTES);
    tokio::spawn(pass_replies(stdout, sink, bypass.results.clone()));
    let (requests, source) = tokio::io::duplex(BUFFER_BYTES);
    tokio::spawn(pass_requests(source, stdin, bypass.arguments.clone()));
    Ok((AsyncRwTransport::new_client(messages, requests).with_max_line_length(MAX_MESSAGE_BYTES), guard))
}

/// Gives the server rmcp's lines, with large arguments put back.
async fn pass_requests(
    source: DuplexStream,
    mut stdin: Sender,
    arguments: LargeArguments,
) -> std::io::Result<()> {
    let mut lines = BufReader::new(source).lines();
    while let Some(line) = lines.next_line().await? {
        if let Ok(line) = arguments.restore(line + "\n") {
            stdin.write_all(line.as_bytes()).await?;
        }
    }
    Ok(())
}

/// Gives rmcp the server's lines, with tools' results set aside. One that is too long goes as it is, to be refused.
async fn pass_replies(stdout: Receiver, mut sink: DuplexStream, results: Results) -> std::io::Result<()> {
    let mut stdout = BufReader::with_capacity(BUFFER_BYTES, stdout);
    let mut starts_line = true;
    loop {
        let mut part = Vec::new();
        if (&mut stdout).take(MAX_MESSAGE_BYTES as u64).read_until(b'\n', &mut part).await? == 0 {
            return Ok(());
        }
        let ends_line = part.ends_with(b"\n");
        if starts_line && ends_line {
            part = results.set_aside(part).await;
        }
        starts_line = ends_line;
        sink.write_all(&part).await?;
    }
}

fn start_on_host(program: &ServerProgram, host: &ServerHost) -> Result<Pipes> {
    let inherited = INHERITED.iter().filter_map(|name| Some(((*name).to_owned(), std::env::var(name).ok()?)));
    let on_host = HostProgram {
        argv: program.argv.clone(),
        env: inherited.chain(program.env.clone()).collect(),
        cwd: program.cwd.clone().into(),
        hidden: host.private.clone(),
    };
    let mut command = tokio::process::Command::from(on_host.command()?);
    let mut spawn = || {
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let pipes = Pipes {
            stdin: child.stdin.take().expect("piped").into_owned_fd()?,
            stdout: child.stdout.take().expect("piped").into_owned_fd()?,
            stderr: child.stderr.take().expect("piped").into_owned_fd()?,
            sandbox: None,
        };
        tokio::spawn(async move { child.wait().await });
        std::io::Result::Ok(pipes)
    };
    spawn().cannot(|| "start a process")
}
