//! `close_session`, which ends a session.

use rmcp::model::ToolAnnotations;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::engine::{Offer, no_such_session};
use crate::error::Result;
use crate::protocol::{Outcome, Terms, Verdict};
use crate::tools::annotations;
use crate::tools::arguments::ArgumentRules;
use crate::tools::definition::{Category, Dispatch, ResultShape, Tool, ToolContext};

pub struct CloseSession;

#[derive(Deserialize, JsonSchema)]
pub struct CloseArguments {
    session: String,
}

impl Tool for CloseSession {
    type Arguments = CloseArguments;
    type Prepared = CloseArguments;

    const CATEGORY: Category = Category::Other;
    const RESULT: ResultShape = ResultShape::Program;
    const ARGUMENT_RULES: ArgumentRules = ArgumentRules { ignored: &["timeout"], ..ArgumentRules::WORKSPACE };

    fn name(&self) -> &'static str {
        "close_session"
    }

    fn description(&self, _: &Offer) -> String {
        "End a session and its processes.".into()
    }

    fn annotations(&self, _: &Offer) -> ToolAnnotations {
        annotations::changes_sandbox_state()
    }

    fn prepare(&self, arguments: CloseArguments) -> Result<CloseArguments> {
        Ok(arguments)
    }

    async fn run(
        &self,
        arguments: CloseArguments,
        terms: Terms,
        context: ToolContext<'_>,
    ) -> Result<Dispatch> {
        let name = arguments.session;
        let outcome = match context.engine.close_session_in(context.caller, &name, &terms).await {
            Ok(0) => Outcome::failed(Verdict::Error, no_such_session(&name)),
            Ok(_) => Outcome { outcome: Verdict::Ok, exit_code: Some(0), ..Outcome::default() },
            Err(failure) => Outcome::from(failure),
        };
        Ok(context.finish(outcome).await)
    }
}
