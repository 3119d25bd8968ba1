//! `search_tools`, which finds upstream tools and skills.

use rmcp::model::ToolAnnotations;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};
use serde_json::json;

use crate::engine::{Detail, Offer};
use crate::error::Result;
use crate::protocol::Terms;
use crate::tools::annotations;
use crate::tools::arguments::{ArgumentRules, must_be_one_of};
use crate::tools::definition::{Category, Dispatch, ResultShape, Tool, ToolContext};
use crate::upstream::clip;

/// Of the servers' names in the description, which must not grow with the catalogue.
const MAX_NAMES_BYTES: usize = 100;

const DETAILS: [&str; 3] = ["name", "summary", "full"];

pub struct SearchTools;

#[derive(Deserialize, JsonSchema)]
pub struct SearchArguments {
    query: String,
    #[serde(deserialize_with = "detail")]
    #[schemars(with = "Option<String>", extend("enum" = DETAILS))]
    detail: Option<Detail>,
}

impl Tool for SearchTools {
    type Arguments = SearchArguments;
    type Prepared = SearchArguments;

    const CATEGORY: Category = Category::CodeMode;
    const RESULT: ResultShape = ResultShape::OwnKeys;
    const ARGUMENT_RULES: ArgumentRules = ArgumentRules::NO_WORKSPACE;

    fn name(&self) -> &'static str {
        "search_tools"
    }

    fn description(&self, offer: &Offer) -> String {
        if offer.servers.is_empty() {
            return "Find skills.".into();
        }
        let mut names = offer.servers.join(", ");
        if names.len() > MAX_NAMES_BYTES {
            names = format!("{}...", clip(&names, MAX_NAMES_BYTES));
        }
        format!(
            "Find skills, and tools of {names}. Call tools from code, as each match shows (shell: mcp-call NAME JSON), and return only what you need."
        )
    }

    fn annotations(&self, _: &Offer) -> ToolAnnotations {
        annotations::read_only()
    }

    fn prepare(&self, arguments: SearchArguments) -> Result<SearchArguments> {
        Ok(arguments)
    }

    async fn run(
        &self,
        arguments: SearchArguments,
        terms: Terms,
        context: ToolContext<'_>,
    ) -> Result<Dispatch> {
        let detail = arguments.detail.unwrap_or(Detail::Summary);
        let found = context.engine.search(context.caller, &terms, arguments.query, detail).await?;
        Ok(context.succeed(json!(found)))
    }
}

fn detail<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Detail>, D::Error> {
    let Some(word) = Option::<String>::deserialize(deserializer)? else { return Ok(None) };
    serde_json::from_value(word.to_lowercase().into()).map_err(|_| must_be_one_of(DETAILS.into_iter()))
}
