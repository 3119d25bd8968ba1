//! `find_session`, which tells a program whether a session and its workspace are still there.

use rmcp::model::ToolAnnotations;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use crate::engine::Offer;
use crate::error::Result;
use crate::protocol::Terms;
use crate::tools::annotations;
use crate::tools::arguments::ArgumentRules;
use crate::tools::definition::{Category, Dispatch, ResultShape, Tool, ToolContext};

pub struct FindSession;

#[derive(Deserialize, JsonSchema)]
pub struct FindArguments {
    session: String,
}

impl Tool for FindSession {
    type Arguments = FindArguments;
    type Prepared = String;

    const CATEGORY: Category = Category::Other;
    const RESULT: ResultShape = ResultShape::OwnKeys;
    const ARGUMENT_RULES: ArgumentRules = ArgumentRules::FILES;

    fn name(&self) -> &'static str {
        "find_session"
    }

    fn description(&self, _: &Offer) -> String {
        "Say whether a session is live, and whether its workspace is stored.".into()
    }

    fn annotations(&self, _: &Offer) -> ToolAnnotations {
        annotations::read_only()
    }

    fn prepare(&self, arguments: FindArguments) -> Result<String> {
        Ok(arguments.session)
    }

    async fn run(&self, name: String, terms: Terms, context: ToolContext<'_>) -> Result<Dispatch> {
        Ok(match context.engine.find_session(context.caller, &name, terms) {
            Ok((is_live, is_stored)) => context.succeed(json!({ "live": is_live, "stored": is_stored })),
            Err(failure) => context.finish(failure.into()).await,
        })
    }
}
