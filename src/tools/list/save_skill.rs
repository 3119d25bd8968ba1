//! `save_skill`, which keeps a script for later calls.

use rmcp::model::ToolAnnotations;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};
use serde_json::json;

use crate::engine::Offer;
use crate::error::Result;
use crate::languages::{Dialect, dialect_named, dialects};
use crate::protocol::Terms;
use crate::skills::Library;
use crate::tools::annotations;
use crate::tools::arguments::{ArgumentRules, must_be_one_of};
use crate::tools::definition::{Category, Dispatch, ResultShape, Tool, ToolContext};

pub struct SaveSkill;

#[derive(Deserialize, JsonSchema)]
pub struct SaveSkillArguments {
    name: String,
    description: String,
    #[serde(deserialize_with = "dialect")]
    #[schemars(with = "String", extend("enum" = ["python", "typescript", "javascript", "go", "bash"]))]
    language: &'static Dialect,
    code: String,
}

impl Tool for SaveSkill {
    type Arguments = SaveSkillArguments;
    type Prepared = SaveSkillArguments;

    const CATEGORY: Category = Category::CodeMode;
    const RESULT: ResultShape = ResultShape::OwnKeys;
    const ARGUMENT_RULES: ArgumentRules = ArgumentRules::NO_WORKSPACE.with_large(&["description", "code"]);
    const CROSSES_WORKSPACES: bool = true;

    fn name(&self) -> &'static str {
        "save_skill"
    }

    fn description(&self, _: &Offer) -> String {
        "Keep a script for run_skill. Describe its arguments.".into()
    }

    fn annotations(&self, _: &Offer) -> ToolAnnotations {
        // It replaces a skill of the same name.
        annotations::changes_sandbox_state().destructive(true)
    }

    fn prepare(&self, arguments: SaveSkillArguments) -> Result<SaveSkillArguments> {
        Ok(arguments)
    }

    async fn run(
        &self,
        arguments: SaveSkillArguments,
        terms: Terms,
        context: ToolContext<'_>,
    ) -> Result<Dispatch> {
        let SaveSkillArguments { name, description, language, code } = arguments;
        let saved = json!({ "name": name });
        let save = move |library: &Library| library.save(&name, &description, language, &code);
        context.engine.edit_skills(context.caller, &terms, save).await?;
        Ok(context.succeed(saved))
    }
}

fn dialect<'de, D: Deserializer<'de>>(deserializer: D) -> Result<&'static Dialect, D::Error> {
    let name = String::deserialize(deserializer)?;
    dialect_named(&name).ok_or_else(|| must_be_one_of(dialects().map(|dialect| dialect.names[0])))
}
