//! A caller's tools, however it reaches them: over MCP, over REST, or through the agent.

use std::sync::Arc;

use bytes::Bytes;
use serde_json::{Map, Value};
use tokio_util::sync::CancellationToken;

use super::answer::{Answer, Audience, Picture};
use super::code_mode::Step;
pub use super::tools::surroundings;
use super::tools::{Action, Tool};
use crate::engine::{Caller, Engine, Progress};
use crate::error::{Context, Error, Result};
use crate::json;
use crate::languages::{Language, Mode, Runner, SHELL};
use crate::protocol::{Outcome, Terms, Verdict};

/// What a client that lists the tools is likely to call.
fn likely_runners() -> Vec<Runner> {
    let handler =
        |language: Language| Runner { toolchain: language.dialect().toolchain, mode: Mode::Handler };
    let shell = Runner { toolchain: SHELL.toolchain, mode: Mode::Program };
    vec![handler(Language::Python), shell, handler(Language::JavaScript)]
}

/// A call of a tool.
pub struct Call<'a> {
    pub name: &'a str,
    /// A JSON object, or nothing.
    pub arguments: Bytes,
    pub audience: Audience,
    pub progress: Progress,
}

/// What a tool answers the agent.
pub struct Reply {
    /// The result object.
    pub object: Value,
    pub pictures: Vec<Picture>,
}

/// The tools that the config gives this caller, as a model is told of them.
pub fn describe(engine: &Engine, caller: &Caller) -> Vec<rmcp::model::Tool> {
    describe_to(Audience::Program, engine, caller)
}

pub fn describe_to(audience: Audience, engine: &Engine, caller: &Caller) -> Vec<rmcp::model::Tool> {
    let tools: Vec<Tool> = Tool::offered(engine, caller).collect();
    let mut offer = engine.offer(caller);
    if caller.pinned.timeout.is_none() {
        for policy in &mut offer.policies {
            let limits = &mut Arc::make_mut(policy).limits;
            limits.timeout = audience.default_timeout(limits.timeout);
        }
    }
    Tool::describe_all(&tools, &offer, &caller.pinned)
}

/// Upstream tools are for code to call, so a caller that may run none has none.
pub fn reaches_upstream(engine: &Engine, caller: &Caller) -> bool {
    Tool::offered(engine, caller).any(|tool| matches!(tool, Tool::Run(_) | Tool::ExecuteCode | Tool::Shell))
}

/// Parks sandboxes, in the background, for a caller that is about to use its tools.
pub fn prepare(engine: &Engine, caller: &Caller) {
    engine.expect(caller, likely_runners());
}

/// As [`answer`], for the agent.
pub async fn call(
    engine: &Engine,
    caller: &Caller,
    name: &str,
    arguments: Map<String, Value>,
    progress: Progress,
    cancel: &CancellationToken,
) -> Result<Reply> {
    let arguments = Value::from(arguments).to_string().into();
    let call = Call { name, arguments, audience: Audience::Agent, progress };
    let Answer { object, pictures, .. } = answer(engine, caller, call, cancel).await?;
    Ok(Reply { object: json::to_value(&object).cannot(|| "read the result")?, pictures })
}

/// Fails only if the caller has no such tool. Anything else that goes wrong is in the answer, and in the history.
pub async fn answer(
    engine: &Engine,
    caller: &Caller,
    call: Call<'_>,
    cancel: &CancellationToken,
) -> Result<Answer> {
    let offered = || Tool::offered(engine, caller);
    let tool = offered().find(|tool| tool.name() == call.name).ok_or_else(|| {
        let names = offered().map(Tool::name).collect::<Vec<_>>().join(", ");
        Error::new(format!("there is no tool of that name; the tools are {names}"))
    })?;
    let Call { arguments, audience, progress, .. } = call;
    let given = arguments.clone();
    let action = json::offload(given.len(), move || tool.action(&given)).await;
    // Here and not on the other thread, since it lets the connection's next request in.
    drop(arguments);
    let recorded = |outcome| Answer::of(engine.turn_away(caller, tool.name(), tool.is_handler(), outcome));
    let step = match action {
        Ok(Action::Run(request)) => Step::Run(request),
        Ok(Action::File(tool, task)) => Step::Done(tool.call(engine, caller, task, audience).await),
        Ok(Action::Code(tool, task)) => Box::pin(tool.call(engine, caller, task)).await,
        Ok(Action::CloseSession(name, terms)) => {
            Step::Done(recorded(close_session(engine, caller, &name, &terms).await).await)
        }
        Err(error) => Step::Done(recorded(Outcome::failed(Verdict::Refused, error)).await),
    };
    let (answer, terms) = match step {
        Step::Done(answer) => (answer, Terms::default()),
        Step::Run(mut request) => {
            request.progress = progress;
            if request.terms.timeout.or(caller.pinned.timeout).is_none() && tool != Tool::InstallPackage {
                let of_policy = engine.timeout(caller, &request.terms);
                request.terms.timeout = of_policy.map(|timeout| audience.default_timeout(timeout));
            }
            let terms = request.terms.clone();
            (Answer::of(engine.run_as(caller, *request, cancel).await).await, terms)
        }
    };
    if answer.object.len() > audience.max_result() {
        return Ok(Box::pin(super::cut::cut(engine, caller, &terms, answer)).await);
    }
    Ok(answer)
}

async fn close_session(engine: &Engine, caller: &Caller, name: &str, terms: &Terms) -> Outcome {
    match engine.close_session_in(caller, name, terms).await {
        Ok(0) => Outcome::failed(Verdict::Error, format!("there is no live session named `{name:.64}`")),
        Ok(_) => Outcome { outcome: Verdict::Ok, exit_code: Some(0), ..Outcome::default() },
        Err(failure) => Outcome::from(failure),
    }
}
