//! `delete_workspace`, with which a program ends a workspace's sessions and deletes its files.

use rmcp::model::ToolAnnotations;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::engine::Offer;
use crate::error::{Error, Result};
use crate::protocol::Terms;
use crate::tools::annotations;
use crate::tools::arguments::ArgumentRules;
use crate::tools::definition::{Category, Dispatch, ResultShape, Tool, ToolContext};
use crate::tools::output::ToolOutput;

pub struct DeleteWorkspace;

#[derive(Deserialize, JsonSchema)]
pub struct DeleteArguments {}

impl Tool for DeleteWorkspace {
    type Arguments = DeleteArguments;
    type Prepared = ();

    const CATEGORY: Category = Category::Other;
    const RESULT: ResultShape = ResultShape::OwnKeys;
    const ARGUMENT_RULES: ArgumentRules = ArgumentRules::FILES;

    fn name(&self) -> &'static str {
        "delete_workspace"
    }

    fn description(&self, _: &Offer) -> String {
        "End a workspace's sessions, and delete it.".into()
    }

    fn annotations(&self, _: &Offer) -> ToolAnnotations {
        annotations::changes_sandbox_state().destructive(true)
    }

    fn prepare(&self, _: DeleteArguments) -> Result<()> {
        Ok(())
    }

    async fn run(&self, (): (), terms: Terms, context: ToolContext<'_>) -> Result<Dispatch> {
        if terms.workspace.is_none() {
            return Err(Error::new("`workspace` is required"));
        }
        let owner = context.engine.pinned_to(context.caller, terms)?;
        let outcome = context.engine.remove_workspace(&owner).await;
        Ok(Dispatch::Done(ToolOutput::with_keys(outcome, Value::Null, None)))
    }
}
