//! `run_skill`, which runs a skill's script.

use rmcp::model::ToolAnnotations;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::engine::Offer;
use crate::error::Result;
use crate::protocol::Terms;
use crate::tools::annotations;
use crate::tools::arguments::ArgumentRules;
use crate::tools::definition::{Category, Dispatch, ResultShape, Tool, ToolContext};

pub struct RunSkill;

#[derive(Deserialize, JsonSchema)]
pub struct RunSkillArguments {
    name: String,
    args: Option<Vec<String>>,
}

impl Tool for RunSkill {
    type Arguments = RunSkillArguments;
    type Prepared = RunSkillArguments;

    const CATEGORY: Category = Category::CodeMode;
    const RESULT: ResultShape = ResultShape::Program;
    const ARGUMENT_RULES: ArgumentRules = ArgumentRules::RUN.with_large(&["args"]);

    fn name(&self) -> &'static str {
        "run_skill"
    }

    fn description(&self, _: &Offer) -> String {
        "Run a skill's script with command-line arguments.".into()
    }

    fn annotations(&self, offer: &Offer) -> ToolAnnotations {
        annotations::runs_code(offer)
    }

    fn prepare(&self, arguments: RunSkillArguments) -> Result<RunSkillArguments> {
        Ok(arguments)
    }

    async fn run(
        &self,
        arguments: RunSkillArguments,
        terms: Terms,
        context: ToolContext<'_>,
    ) -> Result<Dispatch> {
        let args = arguments.args.unwrap_or_default();
        let request = context.engine.skill_request(context.caller, terms, arguments.name, args).await?;
        Ok(Dispatch::Run(Box::new(request)))
    }
}
