//! `/api/v1`: the tools, the history and the engine's status as plain JSON.

use std::time::Duration;

use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{Path, Query};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::sse::Event;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::app::AppState;
use super::error::HttpError;
use super::events;
use super::hang_up::until_hang_up;
use super::query::check_pinned_policy;
use crate::api::control::survey::{self, SURVEY};
use crate::engine::{Caller, Detail, Progress, Request};
use crate::protocol::{Outcome, Terms, Verdict};
use crate::tools::{self, Audience, OutputFeed, OutputPiece, ToolCall, ToolOutput};

pub const TOOL: &str = "/api/v1/tools/{tool}";
pub const EVENTS: &str = r#"The events `stdout` and `stderr`, each with {"text": ...}, and then `result`"#;
pub const DEFAULT_RUNS: u32 = 50;
pub const MAX_RUNS: u32 = 1000;

/// The survey waits its turn like any run, and a status is most wanted when all slots are taken.
const SURVEY_TIMEOUT: Duration = Duration::from_secs(10);

/// Enough to read a server's tools from the cache, or to start a quick one.
const BRIEF_WAIT: Duration = Duration::from_millis(250);

type JsonResult = Result<Json<Value>, HttpError>;

#[derive(Deserialize)]
pub struct LimitQuery {
    limit: Option<u32>,
}

#[derive(Deserialize)]
pub struct ProgressQuery {
    #[serde(default)]
    progress: bool,
}

#[derive(Deserialize)]
pub struct WaitQuery {
    wait: Option<bool>,
}

pub async fn tools(app: AppState, caller: Extension<Caller>) -> JsonResult {
    check_pinned_policy(&app.engine, &caller)?;
    tools::prepare(&app.engine, &caller);
    Ok(Json(json!({ "tools": tools::describe(&app.engine, &caller, Audience::Program) })))
}

pub async fn call(
    app: AppState,
    Extension(caller): Extension<Caller>,
    name: Result<Path<String>, PathRejection>,
    query: Result<Query<ProgressQuery>, QueryRejection>,
    headers: HeaderMap,
    body: Bytes,
) -> Result<Response, HttpError> {
    let Path(name) = name?;
    let (tell, activity) = query?.progress.then(|| watch::channel(String::new())).unzip();
    let is_upstream = name.contains("__") && tools::reaches_upstream(&app.engine, &caller);
    let arguments = crate::json::offload(body.len(), move || arguments(&body)).await?;
    let feed = events::are_preferred(&headers).then(OutputFeed::default);
    // A stream's status is sent before the call has begun.
    if feed.is_some() && !is_upstream {
        tools::check_offered(&app.engine, &caller, &name)?;
    }
    let engine = app.engine.clone();
    let output = feed.clone();
    let answer = until_hang_up(move |gone| async move {
        let _ending = output.as_ref().map(OutputFeed::end_on_drop);
        if is_upstream {
            let outcome =
                engine.call_tool_as(&caller, &Terms::default(), &name, arguments.into(), &gone).await;
            return Ok(ToolOutput::of(outcome, Audience::Program).await);
        }
        let progress = Progress(tell);
        let call = ToolCall { name: &name, arguments, audience: Audience::Program, progress, output };
        tools::call(&engine, &caller, call, &gone).await
    });
    match feed {
        Some(feed) => Ok(events::respond(output_then_result(feed, activity, answer))),
        None => {
            let body = result_body(answer.await?).await;
            Ok(([(header::CONTENT_TYPE, "application/json")], body).into_response())
        }
    }
}

fn output_then_result(
    feed: OutputFeed,
    activity: Option<watch::Receiver<String>>,
    answer: impl Future<Output = crate::error::Result<ToolOutput>>,
) -> impl Stream<Item = Event> {
    let pieces = stream::unfold((feed, activity), async |(feed, mut activity)| {
        let (name, text) = tokio::select! {
            biased;
            Some(text) = next_activity(&mut activity) => ("progress", text),
            piece = feed.next() => piece.map(|OutputPiece { stream, text }| (stream, text))?,
        };
        // As JSON, since an event's data cannot hold a carriage return.
        Some((Event::default().event(name).data(json!({ "text": text }).to_string()), (feed, activity)))
    });
    pieces.chain(stream::once(async {
        let result = match answer.await {
            Ok(output) => result_body(output).await,
            // A reload has just taken the tool away.
            Err(error) => Outcome::failed(Verdict::Refused, error).to_text(),
        };
        crate::json::offload(result.len(), || Event::default().event("result").data(result)).await
    }))
}

/// `None` if the client did not ask for it, or the call has ended.
async fn next_activity(activity: &mut Option<watch::Receiver<String>>) -> Option<String> {
    let activity = activity.as_mut()?;
    activity.changed().await.ok()?;
    Some(activity.borrow_and_update().clone())
}

/// The result object, with its pictures as `images`.
async fn result_body(mut output: ToolOutput) -> String {
    if output.pictures.is_empty() {
        return output.object;
    }
    crate::json::offload(output.size(), move || {
        let images = serde_json::to_string(&output.pictures).expect("plain data");
        output.object.pop();
        format!(r#"{},"images":{images}}}"#, output.object)
    })
    .await
}

/// The JSON object in the body, as text.
fn arguments(body: &Bytes) -> Result<Bytes, HttpError> {
    let invalid = |why: String| {
        HttpError::new(
            StatusCode::BAD_REQUEST,
            format!("the body must be a JSON object of arguments: {why:.300}"),
        )
    };
    let object = crate::json::without_bom(body).trim_ascii();
    if object.is_empty() {
        return Ok("{}".into());
    }
    let text = str::from_utf8(object).map_err(|error| invalid(error.to_string()))?;
    crate::json::for_each_member(text, |_, _| Ok(())).map_err(|error| invalid(error.to_string()))?;
    Ok(body.slice_ref(object))
}

pub async fn runs(
    app: AppState,
    caller: Extension<Caller>,
    page: Result<Query<LimitQuery>, QueryRejection>,
) -> JsonResult {
    let limit = page?.limit.unwrap_or(DEFAULT_RUNS);
    if limit > MAX_RUNS {
        return Err(HttpError::new(StatusCode::BAD_REQUEST, format!("`limit` is at most {MAX_RUNS}")));
    }
    let runs = app.engine.history(&caller, limit).await;
    Ok(Json(json!({ "runs": runs.map_err(|error| HttpError(StatusCode::INTERNAL_SERVER_ERROR, error))? })))
}

pub async fn status(app: AppState, caller: Extension<Caller>) -> Json<Value> {
    let engine = &app.engine;
    let known = engine.status(&caller).await;
    // Once for the daemon's life, and as no one's run.
    let survey = app.layers.get_or_try_init(async || {
        let engine = engine.clone();
        let mut doctor = Caller::myself();
        doctor.name = "doctor".into();
        let run =
            until_hang_up(
                |gone| async move { engine.run_as(&doctor, Request::shell(SURVEY, None), &gone).await },
            );
        let Ok(survey) = tokio::time::timeout(SURVEY_TIMEOUT, run).await else { return Err(json!([])) };
        let checks = json!(survey::checks(&survey, &known));
        if survey.success { Ok(checks) } else { Err(checks) }
    });
    let mut status = json!(known);
    status["layers"] = survey.await.map_or_else(|failed| failed, Value::clone);
    status["admin"] = engine.is_admin(&caller).into();
    let offer = engine.offer(&caller);
    let details = offer.policies.iter().map(|policy| {
        json!({ "name": policy.name, "summary": tools::surroundings(policy), "limits": policy.limits })
    });
    status["policy_details"] = details.collect();
    Json(status)
}

pub async fn servers(
    app: AppState,
    caller: Extension<Caller>,
    query: Result<Query<WaitQuery>, QueryRejection>,
) -> JsonResult {
    let wait = if query?.wait == Some(false) { BRIEF_WAIT } else { Duration::MAX };
    let access = app
        .engine
        .tools(&caller, &Terms::default())
        .map_err(|error| HttpError(StatusCode::FORBIDDEN, error))?;
    let access = match access {
        Some(access) if tools::reaches_upstream(&app.engine, &caller) => access,
        _ => return Ok(Json(json!({ "servers": [] }))),
    };
    let describe = |tool| {
        let mut entry = Detail::Full.of_tool(&tool);
        entry["programs"] = tool.sample_programs();
        entry
    };
    let servers = access.by_server(wait).await.into_iter().map(|(name, tools)| match tools {
        Some(Ok(tools)) => {
            json!({ "name": name, "tools": Value::from_iter(tools.into_iter().map(describe)) })
        }
        Some(Err(why)) => json!({ "name": name, "tools": [], "error": why }),
        None => json!({ "name": name, "tools": [], "starting": true }),
    });
    Ok(Json(json!({ "servers": Value::from_iter(servers) })))
}
