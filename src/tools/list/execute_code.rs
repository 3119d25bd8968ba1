//! `execute_code`, which runs a whole program.

use rmcp::model::ToolAnnotations;
use schemars::JsonSchema;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

use crate::engine::{Offer, Request};
use crate::error::Result;
use crate::languages::Language;
use crate::protocol::Terms;
use crate::tools::annotations;
use crate::tools::arguments::ArgumentRules;
use crate::tools::definition::{Category, Dispatch, ResultShape, Tool, ToolContext};
use crate::tools::describe::runtime_of;

pub struct ExecuteCode;

#[derive(Deserialize, JsonSchema)]
pub struct ProgramArguments {
    #[serde(deserialize_with = "language")]
    #[schemars(with = "String", extend("enum" = ["python", "node", "javascript", "typescript", "go"]))]
    language: Language,
    code: String,
    args: Option<Vec<String>>,
    stdin: Option<String>,
    session: Option<String>,
}

impl Tool for ExecuteCode {
    type Arguments = ProgramArguments;
    type Prepared = Request;

    const CATEGORY: Category = Category::RunsCode;
    const RESULT: ResultShape = ResultShape::Program;
    const ARGUMENT_RULES: ArgumentRules = ArgumentRules::RUN.with_large(&["code", "args", "stdin"]);

    fn name(&self) -> &'static str {
        "execute_code"
    }

    fn description(&self, offer: &Offer) -> String {
        format!(
            "Run a whole program for its stdout, stderr and exit_code: python ({}), node or typescript (Node compatibility of {}), or go ({}; one file, no cgo).",
            runtime_of(Language::Python, offer),
            runtime_of(Language::JavaScript, offer),
            runtime_of(Language::Go, offer)
        )
    }

    fn annotations(&self, offer: &Offer) -> ToolAnnotations {
        annotations::runs_code(offer)
    }

    fn prepare(&self, arguments: ProgramArguments) -> Result<Request> {
        let mut request =
            Request::program(arguments.language, &arguments.code, arguments.args.unwrap_or_default());
        request.session = arguments.session;
        Ok(request.stdin(arguments.stdin.unwrap_or_default()))
    }

    async fn run(&self, request: Request, terms: Terms, _: ToolContext<'_>) -> Result<Dispatch> {
        Ok(Dispatch::run(request, terms))
    }
}

fn language<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Language, D::Error> {
    let name = String::deserialize(deserializer)?;
    Language::from_name(&name).ok_or_else(|| {
        D::Error::custom(format!("unknown language `{name:.64}`; use python, node, typescript or go"))
    })
}
