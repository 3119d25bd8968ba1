//! The code interpreter's routes: `/execute` and `/contexts`.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use axum::Json;
use axum::body::Body;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use futures_util::{StreamExt, stream};
use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::error::{E2bError, E2bResult, parse};
use super::sandbox::{CodeContext, E2bSandbox, resolve_path};
use crate::engine::{ACCOUNT_HOME, Request};
use crate::languages::{Cell, Dialect, SHELL, dialect_named};
use crate::policy::{EnvName, EnvValue};
use crate::protocol::{Outcome, Verdict, label};
use crate::store::fresh_id;
use crate::tools::{OutputFeed, OutputPiece};

const DEFAULT_LANGUAGE: &str = "python";

/// A sandbox lists these from its start. Each default context has its language's name for an id.
const LISTED_LANGUAGES: [&str; 2] = [DEFAULT_LANGUAGE, "javascript"];

const MAX_CONTEXTS: usize = 16;

#[derive(Deserialize)]
struct ExecuteRequest {
    code: String,
    context_id: Option<String>,
    language: Option<String>,
    env_vars: Option<BTreeMap<EnvName, EnvValue>>,
}

#[derive(Deserialize)]
struct NewContext {
    language: Option<String>,
    cwd: Option<String>,
}

pub async fn serve(sandbox: &Arc<E2bSandbox>, method: &str, path: &str, body: &[u8]) -> E2bResult {
    if sandbox.contexts.lock().is_empty() {
        for language in LISTED_LANGUAGES {
            add_default(&mut sandbox.contexts.lock(), dialect(Some(language))?);
        }
    }
    match (method, &*Vec::from_iter(path.split('/').skip(1))) {
        ("POST", ["execute"]) => execute(sandbox, parse(body)?),
        ("GET", ["contexts"]) => {
            let contexts = sandbox.contexts.lock();
            Ok(Json(Vec::from_iter(contexts.iter().map(|(id, context)| describe(id, context))))
                .into_response())
        }
        ("POST", ["contexts"]) => add_context(sandbox, parse(body)?).await,
        ("POST", ["contexts", id, "restart"]) | ("DELETE", ["contexts", id]) => {
            {
                let mut contexts = sandbox.contexts.lock();
                let context = contexts.get_mut(*id).ok_or_else(|| no_context(id))?;
                if context.dialect == &SHELL {
                    return Err(one_shell());
                }
                context.executions = 0;
                if method == "DELETE" {
                    contexts.shift_remove(*id);
                }
            }
            sandbox.session.end_context(id).await;
            Ok(StatusCode::OK.into_response())
        }
        _ => Err(E2bError::not_supported("this route of the interpreter")),
    }
}

fn dialect(language: Option<&str>) -> E2bResult<&'static Dialect> {
    let language = language.unwrap_or(DEFAULT_LANGUAGE);
    dialect_named(language).filter(|dialect| dialect.handler_tool.is_some() || *dialect == &SHELL).ok_or_else(
        || {
            E2bError::not_supported(format!(
                "an interpreter for `{language:.32}`; run its programs as commands"
            ))
        },
    )
}

fn language_of(dialect: &Dialect) -> &'static str {
    if dialect == &SHELL { "bash" } else { dialect.names[0] }
}

fn add_default(contexts: &mut IndexMap<String, CodeContext>, dialect: &'static Dialect) -> String {
    let id = language_of(dialect).to_owned();
    contexts.entry(id.clone()).or_insert_with(|| CodeContext {
        dialect,
        cwd: ACCOUNT_HOME.into(),
        executions: 0,
    });
    id
}

fn describe(id: &str, context: &CodeContext) -> Value {
    json!({ "id": id, "language": language_of(context.dialect), "cwd": context.cwd })
}

fn no_context(id: &str) -> E2bError {
    E2bError::not_found(format!("there is no context `{id:.64}`"))
}

fn one_shell() -> E2bError {
    E2bError::not_supported("contexts for bash, but for its default one")
}

async fn add_context(sandbox: &E2bSandbox, asked: NewContext) -> E2bResult {
    let dialect = dialect(asked.language.as_deref())?;
    if dialect == &SHELL {
        return Err(one_shell());
    }
    let cwd: PathBuf = resolve_path(asked.cwd.as_deref().unwrap_or_default())?;
    sandbox.session.check_folder(&cwd).await?;
    let mut contexts = sandbox.contexts.lock();
    if contexts.len() >= MAX_CONTEXTS {
        let error = format!("a sandbox can have at most {MAX_CONTEXTS} contexts; remove one");
        return Err(E2bError::new(StatusCode::TOO_MANY_REQUESTS, error));
    }
    let id = format!("{:016x}", fresh_id());
    let context = CodeContext { dialect, cwd, executions: 0 };
    let reply = Json(describe(&id, &context));
    contexts.insert(id, context);
    Ok(reply.into_response())
}

/// The request for the engine, and its number among its context's.
fn prepare(sandbox: &E2bSandbox, asked: ExecuteRequest) -> E2bResult<(Request, u64)> {
    let mut contexts = sandbox.contexts.lock();
    let id = match (asked.context_id, asked.language.as_deref()) {
        (Some(_), Some(_)) => return Err(E2bError::invalid("give a context or a language, but not both")),
        (Some(id), None) => id,
        (None, language) => add_default(&mut contexts, dialect(language)?),
    };
    let context = contexts.get_mut(&id).ok_or_else(|| no_context(&id))?;
    context.executions += 1;
    let env = asked.env_vars.unwrap_or_default().into_iter().map(|(name, value)| (name.0, value.0));
    if context.dialect == &SHELL {
        return Ok((Request::shell(&with_variables(asked.code, env.collect())?, None), context.executions));
    }
    let mut request = Request::handler_in(context.dialect, &asked.code, "{}".into());
    request.cell = Some(Cell { context: id, cwd: context.cwd.clone(), env: env.collect() });
    Ok((request, context.executions))
}

/// Shell code that has these variables, and leaves the shell without them.
fn with_variables(code: String, env: BTreeMap<String, String>) -> E2bResult<String> {
    if env.is_empty() {
        return Ok(code);
    }
    let quote = |text: &str| format!("'{}'", text.replace('\'', r"'\''"));
    let mut assignments = String::new();
    for (name, value) in &env {
        let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        if !is_plain || name.starts_with(|first: char| first.is_ascii_digit()) {
            return Err(E2bError::invalid(format!("bash cannot have a variable named `{name:.64}`")));
        }
        assignments += &format!("{name}={} ", quote(value));
    }
    Ok(format!("{assignments}eval {}", quote(&code)))
}

/// A client that hangs up interrupts the code.
fn execute(sandbox: &Arc<E2bSandbox>, asked: ExecuteRequest) -> E2bResult {
    let (mut request, count) = prepare(sandbox, asked)?;
    let feed = OutputFeed::default();
    request.output = feed.sink(sandbox.session.policy.limits.output);
    let gone = CancellationToken::new();
    let on_hang_up = gone.clone().drop_guard();
    let end_of_output = feed.end_on_drop();
    let session = sandbox.session.clone();
    let call = tokio::spawn(async move {
        let _end_of_output = end_of_output;
        let outcome = session.run(request, &gone).await;
        (outcome, session.is_ending())
    });
    let first = stream::iter([json!({ "type": "number_of_executions", "execution_count": count })]);
    let output = stream::unfold(feed, async |feed| Some((output_line(feed.next().await?), feed)));
    let last = stream::once(async move {
        let _on_hang_up = on_hang_up;
        stream::iter(
            call.await.map(|(outcome, has_ended)| last_lines(outcome, has_ended)).unwrap_or_default(),
        )
    });
    let lines = first.chain(output).chain(last.flatten()).map(|line| Ok::<_, Infallible>(ascii_line(&line)));
    Ok(([(header::CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(lines)).into_response())
}

/// The Python SDK also ends a line at characters such as U+2028, and the JavaScript one decodes each chunk apart.
fn ascii_line(message: &Value) -> String {
    let mut line = String::new();
    for character in message.to_string().chars() {
        if character.is_ascii() {
            line.push(character);
        } else {
            line.extend(character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
        }
    }
    line + "\n"
}

fn output_line(OutputPiece { stream, text }: OutputPiece) -> Value {
    let now = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_nanos() as u64);
    json!({ "type": stream, "text": text, "timestamp": now })
}

/// The results, and then the error.
fn last_lines(mut outcome: Outcome, has_ended: bool) -> Vec<Value> {
    let report = outcome.cell.take().unwrap_or_default();
    let mut lines = Vec::from_iter(report.results.into_iter().map(|mut result| {
        result.insert("type".into(), "result".into());
        Value::Object(result)
    }));
    if let Some(notice) = outcome.notice.take() {
        lines.push(output_line(OutputPiece { stream: "stderr", text: format!("[sandboxd: {notice}]\n") }));
    }
    if let Some(traceback) = outcome.error {
        let (name, value) = match (report.error, outcome.outcome) {
            (_, Verdict::Error | Verdict::Cancelled) if has_ended => {
                ("SandboxEnded".into(), E2bError::sandbox_ended().message)
            }
            (Some(error), Verdict::Error) => error,
            (_, verdict) => (heck::AsUpperCamelCase(label(verdict)).to_string(), traceback.clone()),
        };
        let hints =
            outcome.denials.iter().map(|denial| format!("\nhint: {}: {}", denial.target, denial.hint));
        let traceback = traceback + &String::from_iter(hints);
        lines.push(json!({ "type": "error", "name": name, "value": value, "traceback": traceback }));
    }
    lines
}
