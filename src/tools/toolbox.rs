//! One caller's tools: which it has, and a call of one of them.

use std::sync::Arc;

use bytes::Bytes;
use tokio_util::sync::CancellationToken;

use super::cut::cut;
use super::definition::{Category, Dispatch, DynTool, ToolContext};
use super::describe::{describe_all, describe_server};
use super::feed::OutputFeed;
use super::list::{PROGRAM_TOOLS, TOOLS};
use super::output::{Audience, ToolOutput};
use super::own_limits::correct_hints;
use crate::config::Config;
use crate::engine::{Caller, Engine, MAX_COLLECTED, Progress};
use crate::error::{Error, ErrorKind, Result};
use crate::languages::{Language, Mode, Runner, SHELL, dialect_named};
use crate::policy::Size;
use crate::protocol::{Outcome, Terms, Verdict};

pub struct ToolCall<'a> {
    pub name: &'a str,
    /// A JSON object, or nothing.
    pub arguments: Bytes,
    pub audience: Audience,
    pub progress: Progress,
    /// Gets what the code prints, as it comes.
    pub output: Option<OutputFeed>,
}

/// The tools that the config gives this caller.
fn offered(engine: &Engine, caller: &Caller) -> impl Iterator<Item = &'static dyn DynTool> {
    TOOLS
        .iter()
        .copied()
        .filter(|tool| !(caller.is_end_user && tool.crosses_workspaces()))
        .filter(|tool| engine.offers(caller, tool.name(), tool.category() == Category::CodeMode))
}

fn find(engine: &Engine, caller: &Caller, name: &str) -> Result<&'static dyn DynTool> {
    offered(engine, caller).find(|tool| tool.name() == name).ok_or_else(|| {
        let names = Vec::from_iter(offered(engine, caller).map(|tool| tool.name())).join(", ");
        Error::new(format!("there is no tool of that name; the tools are {names}"))
            .or_kind(ErrorKind::NotFound)
    })
}

fn find_for(
    engine: &Engine,
    caller: &Caller,
    name: &str,
    audience: Audience,
) -> Result<&'static dyn DynTool> {
    match PROGRAM_TOOLS.iter().find(|(tool, _)| audience == Audience::Program && tool.name() == name) {
        Some((tool, needed)) if engine.offers(caller, needed, false) => Ok(*tool),
        Some((_, needed)) => {
            Err(Error::new(format!("`{name}` is only for callers who have the tool `{needed}`"))
                .or_kind(ErrorKind::NotFound))
        }
        None => find(engine, caller, name),
    }
}

/// Fails as [`call`] would for a listed tool.
pub fn check_offered(engine: &Engine, caller: &Caller, name: &str) -> Result<()> {
    find(engine, caller, name).map(drop)
}

/// Checks the names in the config's `tools` lists, and those of its languages.
pub fn check_lists(config: &Config) -> Result<()> {
    let mut names =
        config.languages.iter().flat_map(|(name, language)| language.aliases.iter().chain([name]));
    if let Some(name) = names.find(|name| dialect_named(name).is_some()) {
        let error =
            Error::new(format!("the config defines the language `{name}`, which has a runtime of its own"));
        return Err(error.hint("give it another name, or choose the program under [runtimes]"));
    }
    let lists = config.callers.values().map(|rule| &rule.tools).chain([&config.tools]);
    let known = Vec::from_iter(TOOLS.iter().map(|tool| tool.name()));
    match lists.flatten().flatten().find(|name| !known.contains(&name.as_str())) {
        Some(name) => Err(Error::new(format!("the config's `tools` has the unknown tool `{name}`"))
            .hint(format!("the tools are {}; rules for upstream tools go in a policy", known.join(", ")))),
        None => Ok(()),
    }
}

/// The caller's tools, as `audience` is told of them.
pub fn describe(engine: &Engine, caller: &Caller, audience: Audience) -> Vec<rmcp::model::Tool> {
    list(engine, caller, audience, true)
}

/// With the arguments that a model is not told of.
#[cfg(feature = "http")]
pub fn describe_in_full(engine: &Engine, caller: &Caller) -> Vec<rmcp::model::Tool> {
    list(engine, caller, Audience::Program, false)
}

fn list(engine: &Engine, caller: &Caller, audience: Audience, is_brief: bool) -> Vec<rmcp::model::Tool> {
    let mut offer = engine.offer(caller);
    if caller.pinned.timeout.is_none() {
        for policy in &mut offer.policies {
            let limits = &mut Arc::make_mut(policy).limits;
            limits.timeout = audience.default_timeout(limits.timeout);
        }
    }
    describe_all(&Vec::from_iter(offered(engine, caller)), &offer, &caller.pinned, is_brief)
}

/// What an MCP client tells its model of this server.
pub fn instructions(engine: &Engine, caller: &Caller) -> String {
    describe_server(&Vec::from_iter(offered(engine, caller)), &engine.offer(caller))
}

pub fn is_file_tool(name: &str) -> bool {
    TOOLS.iter().any(|tool| tool.category() == Category::Files && tool.name() == name)
}

/// Upstream tools are for code to call, so a caller that may run none has none.
pub fn reaches_upstream(engine: &Engine, caller: &Caller) -> bool {
    offered(engine, caller).any(|tool| tool.category() == Category::RunsCode)
}

/// Parks sandboxes, in the background, for what a caller that is about to use its tools is likely to run.
pub fn prepare(engine: &Engine, caller: &Caller) {
    let handler =
        |language: Language| Runner { toolchain: language.dialect().toolchain, mode: Mode::Handler };
    let shell = Runner { toolchain: SHELL.toolchain, mode: Mode::Program };
    engine.expect(caller, vec![handler(Language::Python), shell, handler(Language::JavaScript)]);
}

/// Fails only if the caller has no such tool. Anything else that goes wrong is in the output, and in the history.
pub async fn call(
    engine: &Engine,
    caller: &Caller,
    call: ToolCall<'_>,
    cancel: &CancellationToken,
) -> Result<ToolOutput> {
    let ToolCall { name, arguments, audience, progress, output } = call;
    let tool = find_for(engine, caller, name, audience)?;
    let context = ToolContext { engine, caller, audience, tool };
    let dispatch = match tool.start(arguments, context).await {
        Ok(dispatch) => dispatch,
        Err(error) => context.finish(Outcome::failed(Verdict::Refused, error)).await,
    };
    let (mut output, terms) = match dispatch {
        Dispatch::Done(output) => (output, Terms::default()),
        Dispatch::Exec(mut command) => {
            if let Some(feed) = output {
                command.live = feed.sink(Size(MAX_COLLECTED));
            }
            let outcome = Box::pin(engine.exec_collected(caller, *command, cancel)).await;
            (ToolOutput::of(outcome, audience).await, Terms::default())
        }
        Dispatch::Grade(mut grading) => {
            grading.request.progress = progress;
            grading.request.is_for_model = audience != Audience::Program;
            let terms = grading.request.terms.clone();
            let mut outcome = Box::pin(engine.grade_as(caller, *grading, cancel)).await;
            correct_hints(engine, caller, &terms, &mut outcome);
            (ToolOutput::of(outcome, audience).await, terms)
        }
        Dispatch::Run(mut request) => {
            request.progress = progress;
            request.is_for_model = audience != Audience::Program;
            if let Some(feed) = output
                && let Ok(policy) = engine.policy_for(caller, &request.terms)
            {
                request.output = feed.sink(policy.limits.output);
            }
            let has_timeout = tool.argument_rules().shared.contains(&"timeout");
            if has_timeout && request.terms.timeout.or(caller.pinned.timeout).is_none() {
                let of_policy = engine.timeout(caller, &request.terms);
                request.terms.timeout = of_policy.map(|timeout| audience.default_timeout(timeout));
            }
            let terms = request.terms.clone();
            let mut outcome = engine.run_as(caller, *request, cancel).await;
            correct_hints(engine, caller, &terms, &mut outcome);
            (ToolOutput::of(outcome, audience).await, terms)
        }
    };
    if !output.files.is_empty() {
        output.workspace = engine.files(caller, &terms).ok().map(|files| files.name().into());
    }
    if output.object.len() > audience.max_result() {
        return Ok(Box::pin(cut(engine, caller, &terms, output)).await);
    }
    Ok(output)
}
