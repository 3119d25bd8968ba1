//! What defines a tool.

use bytes::Bytes;
use futures_util::future::BoxFuture;
use rmcp::model::ToolAnnotations;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::arguments::{self, ArgumentRules};
use super::output::{Audience, ToolOutput};
use crate::engine::{Caller, CollectedExec, Engine, Grading, Offer, Request};
use crate::error::{Error, Result};
use crate::json;
use crate::protocol::{Outcome, Terms, Verdict};

pub trait Tool: Sync + 'static {
    /// A struct with a field for each of the tool's own arguments, the required ones first. Models read the fields'
    /// doc comments. See [`arguments`] for the types that a field can have.
    type Arguments: DeserializeOwned + JsonSchema;
    /// What [`Tool::prepare`] makes of the arguments.
    type Prepared: Send + 'static;

    const CATEGORY: Category;
    const RESULT: ResultShape;
    const ARGUMENT_RULES: ArgumentRules;
    /// Whether it changes what the caller's other workspaces see. An end user is then not offered it.
    const CROSSES_WORKSPACES: bool = false;

    fn name(&self) -> &'static str;

    fn description(&self, offer: &Offer) -> String;

    /// Adds what depends on the offer to the schemas of its arguments.
    fn complete_schema(&self, _properties: &mut Map<String, Value>, _offer: &Offer) {}

    fn annotations(&self, offer: &Offer) -> ToolAnnotations;

    /// Does the work that grows with the arguments' size. For large ones it runs off the engine's thread.
    fn prepare(&self, arguments: Self::Arguments) -> Result<Self::Prepared>;

    /// An error is recorded and answered as a refusal.
    fn run(
        &self,
        prepared: Self::Prepared,
        terms: Terms,
        context: ToolContext<'_>,
    ) -> impl Future<Output = Result<Dispatch>> + Send;
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Category {
    /// Runs code that the caller sends. Its description also says what the sandbox has.
    RunsCode,
    /// Works on a workspace's files, without passing through the queue.
    Files,
    /// Offered only in code mode.
    CodeMode,
    Other,
}

/// Which keys a tool's result has, also when the call is refused.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ResultShape {
    /// A run's, with `result` and `logs`.
    Handler,
    /// A run's, with `stdout` and `stderr`.
    Program,
    /// The tool's own, in place of a run's.
    OwnKeys,
}

/// What becomes of a call.
pub enum Dispatch {
    Done(ToolOutput),
    /// The engine is to run this.
    Run(Box<Request>),
    /// The engine is to run this on each of its cases.
    Grade(Box<Grading>),
    /// The engine is to run this command.
    Exec(Box<CollectedExec>),
}

impl Dispatch {
    pub fn run(mut request: Request, terms: Terms) -> Self {
        request.terms = terms;
        Self::Run(Box::new(request))
    }
}

/// Who calls which tool.
#[derive(Clone, Copy)]
pub struct ToolContext<'a> {
    pub engine: &'a Engine,
    pub caller: &'a Caller,
    pub audience: Audience,
    pub tool: &'static dyn DynTool,
}

impl ToolContext<'_> {
    /// Records a call that ran no code, and answers with its outcome.
    pub async fn finish(self, outcome: Outcome) -> Dispatch {
        let outcome = self.record(outcome);
        Dispatch::Done(match self.tool.result_shape() {
            ResultShape::OwnKeys => ToolOutput::with_keys(outcome, Value::Null, None),
            ResultShape::Handler | ResultShape::Program => ToolOutput::of(outcome, self.audience).await,
        })
    }

    /// Records a call that succeeded without running code, and answers with the keys of the object `own`.
    pub fn succeed(self, own: Value) -> Dispatch {
        let outcome = self.record(Outcome { outcome: Verdict::Ok, ..Outcome::default() });
        Dispatch::Done(ToolOutput::with_keys(outcome, own, None))
    }

    fn record(self, outcome: Outcome) -> Outcome {
        let is_handler = self.tool.result_shape() == ResultShape::Handler;
        self.engine.turn_away(self.caller, self.tool.name(), is_handler, outcome)
    }
}

/// A [`Tool`] without its types, so that one list can hold them all.
pub trait DynTool: Sync {
    fn name(&self) -> &'static str;
    fn category(&self) -> Category;
    fn result_shape(&self) -> ResultShape;
    fn argument_rules(&self) -> ArgumentRules;
    fn crosses_workspaces(&self) -> bool;
    fn description(&self, offer: &Offer) -> String;
    fn annotations(&self, offer: &Offer) -> ToolAnnotations;
    fn schema(&self, generator: &mut SchemaGenerator) -> Schema;
    fn complete_schema(&self, properties: &mut Map<String, Value>, offer: &Offer);
    /// `given` is a JSON object, or empty.
    fn start<'a>(&'static self, given: Bytes, context: ToolContext<'a>) -> BoxFuture<'a, Result<Dispatch>>;
}

impl<T: Tool> DynTool for T {
    fn name(&self) -> &'static str {
        Tool::name(self)
    }

    fn category(&self) -> Category {
        T::CATEGORY
    }

    fn result_shape(&self) -> ResultShape {
        T::RESULT
    }

    fn argument_rules(&self) -> ArgumentRules {
        T::ARGUMENT_RULES
    }

    fn crosses_workspaces(&self) -> bool {
        T::CROSSES_WORKSPACES
    }

    fn description(&self, offer: &Offer) -> String {
        Tool::description(self, offer)
    }

    fn annotations(&self, offer: &Offer) -> ToolAnnotations {
        Tool::annotations(self, offer)
    }

    fn schema(&self, generator: &mut SchemaGenerator) -> Schema {
        T::Arguments::json_schema(generator)
    }

    fn complete_schema(&self, properties: &mut Map<String, Value>, offer: &Offer) {
        Tool::complete_schema(self, properties, offer);
    }

    fn start<'a>(&'static self, given: Bytes, context: ToolContext<'a>) -> BoxFuture<'a, Result<Dispatch>> {
        Box::pin(async move {
            let text = given.clone();
            let read = move || -> Result<_> {
                let (arguments, terms) = arguments::read(&text, T::ARGUMENT_RULES)?;
                Ok((self.prepare(arguments)?, terms))
            };
            let (prepared, terms) = json::offload(given.len(), read).await?;
            // Dropping the last copy lets the connection's next request in, so it must happen on this thread.
            drop(given);
            match self.run(prepared, terms, context).await? {
                Dispatch::Run(request) if request.session.is_some() && request.terms.cpu_time.is_some() => {
                    Err(Error::new("`cpu_time` cannot be used in a session, whose processes share one limit"))
                }
                dispatch => Ok(dispatch),
            }
        })
    }
}
