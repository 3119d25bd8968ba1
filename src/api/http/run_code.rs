//! `POST /run_code`, with SandboxFusion's request and reply.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use axum::Extension;
use axum::http::{Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use base64::Engine as _;
use bytes::Bytes;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::app::AppState;
use super::body::parse_json;
use super::error::HttpError;
use super::hang_up::until_hang_up;
use super::openapi::schema;
use super::route::HttpRoute;
use crate::engine::{Caller, MAX_WHOLE_OUTPUT, NotRun, Request, SingleReport, SingleRun, workspace_path};
use crate::error::Error;
use crate::json;
use crate::policy::{Size, Span};
use crate::protocol::{Failure, Outcome, Verdict};
use crate::tools::{self, files::BASE64};

/// In `files`, and in `fetch_files`.
const MAX_FILES: usize = 1000;

/// Other keys are ignored, as SandboxFusion does.
#[derive(Deserialize, JsonSchema)]
struct RunCodeRequest {
    code: String,
    language: String,
    stdin: Option<String>,
    /// Seconds; 10 by default.
    compile_timeout: Option<f64>,
    /// Seconds; 10 by default.
    run_timeout: Option<f64>,
    /// MiB, or -1 for the policy's limit.
    #[serde(rename = "memory_limit_MB")]
    memory_limit: Option<f64>,
    /// Each path with its content in base64.
    files: Option<BTreeMap<String, Option<String>>>,
    fetch_files: Option<Vec<String>>,
}

#[derive(Serialize, JsonSchema)]
struct RunCodeReply {
    status: RunStatus,
    message: String,
    compile_result: Option<StepResult>,
    run_result: Option<StepResult>,
    executor_pod_name: Option<String>,
    files: BTreeMap<String, String>,
}

#[derive(Serialize, JsonSchema)]
enum RunStatus {
    Success,
    Failed,
    SandboxError,
}

#[derive(Serialize, JsonSchema)]
struct StepResult {
    status: StepStatus,
    /// Seconds.
    execution_time: f64,
    /// Seconds.
    cpu_time: f64,
    return_code: Option<u8>,
    stdout: String,
    stderr: String,
}

#[derive(Serialize, JsonSchema)]
enum StepStatus {
    Finished,
    TimeLimitExceeded,
}

/// A request that has been read.
struct ReadRequest {
    single: SingleRun,
    language: String,
    /// As they were written, which is how the reply names them.
    fetch_files: Vec<String>,
}

pub fn route() -> HttpRoute {
    HttpRoute::new(Method::POST, "/run_code", "Compile and run a program, as SandboxFusion does", run_code)
        .pins()
        .takes(schema::<RunCodeRequest>())
        .gives(schema::<RunCodeReply>())
}

async fn run_code(
    app: AppState,
    Extension(caller): Extension<Caller>,
    body: Bytes,
) -> Result<Response, HttpError> {
    let withheld =
        |_| HttpError::new(StatusCode::FORBIDDEN, "the config does not offer `execute_code` to this token");
    tools::check_offered(&app.engine, &caller, "execute_code").map_err(withheld)?;
    let ReadRequest { mut single, language, fetch_files } =
        json::offload(body.len(), move || read(&body)).await?;
    let engine = app.engine.clone();
    let done = until_hang_up(move |gone| async move {
        match engine.find_language(&caller, &language, &mut single.request).await {
            Ok(()) => engine.run_single_as(&caller, single, &gone).await,
            Err(failure) => Err(NotRun::Invalid(failure)),
        }
    });
    let report = match done.await {
        Ok(report) => Ok(report),
        Err(NotRun::Fault(failure)) => Err(Error::from(failure)),
        Err(NotRun::Invalid(failure)) => return Err(HttpError(StatusCode::BAD_REQUEST, failure.into())),
        Err(NotRun::Busy(failure)) => return Ok(try_again(failure)),
    };
    let size = report.as_ref().map_or(0, report_size);
    let encode = move || {
        let reply = report.and_then(|report| RunCodeReply::of(report, fetch_files));
        serde_json::to_string(&reply.unwrap_or_else(RunCodeReply::of_fault)).expect("plain data")
    };
    Ok(([(header::CONTENT_TYPE, "application/json")], json::offload(size, encode).await).into_response())
}

/// verl sends a request again after a 504, and after no other status.
fn try_again(failure: Failure) -> Response {
    ([(header::RETRY_AFTER, "1")], HttpError(StatusCode::GATEWAY_TIMEOUT, failure.into())).into_response()
}

fn report_size(report: &SingleReport) -> usize {
    let outcomes = [&report.compile, &report.run].into_iter().flatten().map(Outcome::size);
    outcomes.chain(report.fetched.iter().flatten().map(Vec::len)).sum()
}

fn invalid(message: String) -> HttpError {
    HttpError::new(StatusCode::BAD_REQUEST, message)
}

fn read(body: &[u8]) -> Result<ReadRequest, HttpError> {
    let given: RunCodeRequest = parse_json(body, "`code` and `language`")?;
    let mut request = Request::program_named(&given.language, &given.code, Vec::new());
    request.stdin = given.stdin.unwrap_or_default();
    request.terms.timeout = Some(seconds("run_timeout", given.run_timeout)?);
    let mebibytes = given.memory_limit.filter(|limit| *limit > 0.0);
    request.terms.memory = mebibytes.map(|limit| Size((limit * f64::from(1 << 20)).ceil() as u64));

    let fetch_files = given.fetch_files.unwrap_or_default();
    let given_files = given.files.unwrap_or_default();
    if fetch_files.len().max(given_files.len()) > MAX_FILES {
        return Err(invalid(format!("`files` and `fetch_files` can each have at most {MAX_FILES} paths")));
    }
    let mut files = Vec::new();
    for (path, content) in given_files {
        let Some(mut content) = content else { continue };
        content.retain(|c| !c.is_ascii_whitespace());
        let content = BASE64.decode(content);
        let content =
            content.map_err(|why| invalid(format!("the file `{path:.200}` is not base64: {why}")))?;
        files.push((inner_path(&path)?, content.into()));
    }
    let single = SingleRun {
        request,
        compile_timeout: Some(seconds("compile_timeout", given.compile_timeout)?),
        files,
        fetch: fetch_files.iter().map(|path| inner_path(path)).collect::<Result<_, _>>()?,
    };
    Ok(ReadRequest { single, language: given.language, fetch_files })
}

fn seconds(name: &str, given: Option<f64>) -> Result<Span, HttpError> {
    let time = Duration::try_from_secs_f64(given.unwrap_or(10.0)).ok().filter(|time| !time.is_zero());
    time.map(Span).ok_or_else(|| invalid(format!("`{name}` must be a number of seconds above 0")))
}

fn inner_path(given: &str) -> Result<PathBuf, HttpError> {
    workspace_path(Path::new(given)).map_err(|failure| HttpError(StatusCode::BAD_REQUEST, failure.into()))
}

impl RunCodeReply {
    fn of(report: SingleReport, fetch_files: Vec<String>) -> Result<Self, Error> {
        let last = report.run.as_ref().or(report.compile.as_ref()).expect("one of them ran");
        let is_success = last.outcome == Verdict::Ok;
        // The caller would compare a part of it, and find that wrong.
        if is_success && last.truncated.contains_key("stdout") {
            return Err(Error::new(format!("the program printed more than {MAX_WHOLE_OUTPUT}")));
        }
        let message = last.error.clone().unwrap_or_default();
        let fetched = fetch_files.into_iter().zip(report.fetched);
        Ok(Self {
            status: if is_success { RunStatus::Success } else { RunStatus::Failed },
            message,
            compile_result: report.compile.map(StepResult::of),
            run_result: report.run.map(StepResult::of),
            executor_pod_name: None,
            files: fetched.filter_map(|(path, content)| Some((path, BASE64.encode(content?)))).collect(),
        })
    }

    fn of_fault(error: Error) -> Self {
        Self {
            status: RunStatus::SandboxError,
            message: error.to_string(),
            compile_result: None,
            run_result: None,
            executor_pod_name: None,
            files: BTreeMap::new(),
        }
    }
}

impl StepResult {
    fn of(outcome: Outcome) -> Self {
        let (status, return_code) = match outcome.outcome {
            Verdict::Timeout | Verdict::CpuTime => (StepStatus::TimeLimitExceeded, None),
            Verdict::Memory => (StepStatus::Finished, Some(137)),
            _ => (StepStatus::Finished, outcome.exit_code),
        };
        Self {
            status,
            execution_time: outcome.duration_ms / 1000.0,
            cpu_time: outcome.cpu_ms / 1000.0,
            return_code,
            stdout: outcome.stdout.unwrap_or_default(),
            stderr: outcome.stderr.unwrap_or_default(),
        }
    }
}
