//! The service `process.Process`: commands and terminals.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::body::Body;
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use base64::prelude::{BASE64_STANDARD, Engine as _};
use futures_util::{Stream, StreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};

use super::connect::{self, RequestFrames, only_message, plain_reply, stream_reply};
use super::error::{E2bError, E2bResult, parse};
use super::sandbox::{E2bSandbox, resolve_path};
use crate::engine::{HeldProcess, ProcessEnd, ProcessEvent, ProcessEvents, ProcessOutput, ProcessRequest};
use crate::policy::{EnvName, EnvValue};
use crate::protocol::Verdict;

#[derive(Deserialize)]
struct StartRequest {
    process: ProcessConfig,
    pty: Option<PtyRequest>,
    tag: Option<String>,
    stdin: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ProcessConfig {
    cmd: String,
    args: Vec<String>,
    envs: BTreeMap<EnvName, EnvValue>,
    cwd: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PtyRequest {
    size: PtySize,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PtySize {
    rows: u16,
    cols: u16,
}

/// The request of each call on one process.
#[derive(Default, Deserialize)]
#[serde(default)]
struct ProcessCall {
    process: ProcessSelector,
    pty: Option<PtyRequest>,
    input: ProcessInput,
    signal: String,
}

#[derive(Default, Deserialize)]
struct ProcessSelector {
    pid: Option<i64>,
    tag: Option<String>,
}

/// In base64.
#[derive(Default, Deserialize)]
struct ProcessInput {
    stdin: Option<String>,
    pty: Option<String>,
}

#[derive(Deserialize)]
struct StreamedInput {
    start: Option<ProcessCall>,
    data: Option<ProcessCall>,
}

pub async fn serve(sandbox: &E2bSandbox, method: &str, headers: &HeaderMap, body: &[u8]) -> Response {
    let followed = match method {
        "Start" => start(sandbox, headers, body).await,
        "Connect" => only_message(body).and_then(|call: ProcessCall| {
            let process = find(sandbox, &call.process)?;
            Ok((process.pid, process.follow().ok_or_else(|| no_process(&call.process))?))
        }),
        _ => return plain_reply(call(sandbox, method, body).await),
    };
    let keepalive = json!({ "event": { "keepalive": {} } });
    stream_reply(headers, keepalive, followed.map(|(pid, events)| messages(pid, events)))
}

async fn start(sandbox: &E2bSandbox, headers: &HeaderMap, body: &[u8]) -> E2bResult<(i32, ProcessEvents)> {
    let StartRequest { process: config, pty, tag, stdin } = only_message(body)?;
    sandbox.check_user(connect::user(headers).as_deref())?;
    let argv = Vec::from_iter([config.cmd].into_iter().chain(config.args));
    if argv.iter().any(|word| word.contains('\0')) {
        return Err(E2bError::invalid("a command cannot hold a NUL character"));
    }
    let cwd = config.cwd.as_deref().map(resolve_path).transpose()?;
    if let Some(cwd) = &cwd {
        let checked = sandbox.session.check_folder(cwd).await;
        checked.map_err(|outcome| E2bError::invalid(outcome.error.unwrap_or_default()))?;
    }
    let request = ProcessRequest {
        argv,
        env: config.envs,
        cwd,
        terminal: pty.map(|pty| (pty.size.rows, pty.size.cols)),
        takes_input: stdin != Some(false),
        timeout: connect::timeout(headers),
        tag,
    };
    let (process, events) = sandbox.session.start_process(request).await?;
    Ok((process.pid, events))
}

fn messages(pid: i32, events: ProcessEvents) -> impl Stream<Item = E2bResult<Value>> {
    let rest = stream::unfold(Some(events), async |events| {
        let mut events = events?;
        Some(match events.recv().await {
            Some(ProcessEvent::Output(output, bytes)) => {
                let name = match output {
                    ProcessOutput::Stdout => "stdout",
                    ProcessOutput::Stderr => "stderr",
                    ProcessOutput::Terminal => "pty",
                };
                (Ok(json!({ "data": { name: BASE64_STANDARD.encode(bytes) } })), Some(events))
            }
            Some(ProcessEvent::Ended(end)) => (end_event(&end), None),
            None => (Err(E2bError::sandbox_ended()), None),
        })
    });
    let first = stream::iter([Ok(json!({ "start": { "pid": pid } }))]);
    first.chain(rest).map(|event| event.map(|event| json!({ "event": event })))
}

fn end_event(ProcessEnd { outcome, signal, session_has_ended }: &ProcessEnd) -> E2bResult<Value> {
    let hints = outcome.denials.iter().map(|denial| format!("\nhint: {}: {}", denial.target, denial.hint));
    let error = outcome.error.clone().map(|error| error + &String::from_iter(hints));
    let failure = |status, start: &str| {
        E2bError::new(status, format!("{start}{}", error.as_deref().unwrap_or_default()))
    };
    match outcome.outcome {
        Verdict::Memory | Verdict::Disk | Verdict::CpuTime if *session_has_ended => {
            Err(failure(StatusCode::INTERNAL_SERVER_ERROR, "the sandbox has ended: "))
        }
        Verdict::Error | Verdict::Cancelled if *session_has_ended => Err(E2bError::sandbox_ended()),
        Verdict::Timeout => Err(connect::timed_out()),
        Verdict::SetupFailed | Verdict::Refused => Err(failure(StatusCode::INTERNAL_SERVER_ERROR, "")),
        _ => {
            let code = if signal.is_some() { -1 } else { outcome.exit_code.map_or(-1, i32::from) };
            let status =
                signal.map_or_else(|| format!("exit status {code}"), |signal| format!("signal {signal}"));
            let error = if outcome.outcome == Verdict::Cancelled { Some("killed".into()) } else { error };
            Ok(
                json!({ "end": { "exitCode": code, "exited": signal.is_none(), "status": status, "error": error } }),
            )
        }
    }
}

async fn call(sandbox: &E2bSandbox, method: &str, body: &[u8]) -> E2bResult<Value> {
    if method == "List" {
        let processes = sandbox.session.processes();
        return Ok(json!({ "processes": Vec::from_iter(processes.iter().map(|process| describe(process))) }));
    }
    let call: ProcessCall = parse(body)?;
    let process = || find(sandbox, &call.process);
    match method {
        "SendInput" => write(&*process()?, &call.input).await?,
        "CloseStdin" => process()?.close_input().await.map_err(|why| cannot("close the input of", why))?,
        "Update" => {
            if let Some(PtyRequest { size }) = &call.pty {
                process()?.resize((size.rows, size.cols)).map_err(|why| cannot("resize", why))?;
            }
        }
        "SendSignal" => {
            let signal = match call.signal.as_str() {
                "SIGNAL_SIGKILL" => libc::SIGKILL,
                "SIGNAL_SIGTERM" => libc::SIGTERM,
                other => return Err(E2bError::not_supported(format!("the signal `{other:.32}`"))),
            };
            process()?.signal(signal).await;
        }
        _ => return Err(E2bError::not_supported(format!("the call `{method:.64}` on processes"))),
    }
    Ok(json!({}))
}

/// Its requests come as a stream, for as long as the sandbox lasts.
pub async fn stream_input(sandbox: &E2bSandbox, headers: &HeaderMap, body: Body) -> Response {
    let feed = async {
        let mut frames = RequestFrames::new(body);
        let mut process = None;
        while let Some(StreamedInput { start, data }) = frames.next().await? {
            if let Some(start) = start {
                process = Some(find(sandbox, &start.process)?);
            }
            if let Some(data) = data {
                let process =
                    process.as_ref().ok_or_else(|| E2bError::invalid("the input names no process"))?;
                write(process, &data.input).await?;
            }
        }
        Ok(json!({}))
    };
    let done = tokio::select! {
        done = feed => done,
        () = connect::expiry(headers) => Err(connect::timed_out()),
        () = sandbox.session.closed() => Err(E2bError::sandbox_ended()),
    };
    stream_reply(&HeaderMap::new(), json!({}), Ok(stream::iter([done])))
}

async fn write(process: &HeldProcess, input: &ProcessInput) -> E2bResult<()> {
    let text = match (input, process.request.terminal) {
        (ProcessInput { pty: Some(text), .. }, Some(_)) | (ProcessInput { stdin: Some(text), .. }, None) => {
            text
        }
        (_, Some(_)) => {
            return Err(E2bError::invalid("the process is on a terminal, so its input must go to that"));
        }
        (_, None) => return Err(E2bError::invalid("the process has no terminal")),
    };
    let bytes = BASE64_STANDARD.decode(text).map_err(|_| E2bError::invalid("the input is not in base64"))?;
    process.write(&bytes).await.map_err(|why| cannot("write to", why))
}

fn cannot(action: &str, why: std::io::Error) -> E2bError {
    E2bError::invalid(format!("cannot {action} the process: {why}"))
}

fn find(sandbox: &E2bSandbox, selector: &ProcessSelector) -> E2bResult<Arc<HeldProcess>> {
    let is_chosen = |process: &Arc<HeldProcess>| match selector.pid {
        Some(pid) => pid == i64::from(process.pid),
        None => selector.tag.is_some() && selector.tag == process.request.tag,
    };
    sandbox.session.processes().into_iter().find(is_chosen).ok_or_else(|| no_process(selector))
}

fn no_process(selector: &ProcessSelector) -> E2bError {
    E2bError::not_found(match selector.pid {
        Some(pid) => format!("process with pid {pid} not found"),
        None => format!("process with tag {:.64} not found", selector.tag.as_deref().unwrap_or_default()),
    })
}

fn describe(process: &HeldProcess) -> Value {
    let ProcessRequest { argv, env, cwd, tag, .. } = &process.request;
    let config = json!({ "cmd": argv[0], "args": argv[1..], "envs": env, "cwd": cwd });
    json!({ "pid": process.pid, "tag": tag, "config": config })
}
