//! `run_python`, `run_javascript` and `run_typescript`, which run code and call its entry function.

use rmcp::model::ToolAnnotations;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::engine::{Offer, Request};
use crate::error::Result;
use crate::languages::Language;
use crate::protocol::Terms;
use crate::tools::annotations;
use crate::tools::arguments::{ArgumentRules, JsonText};
use crate::tools::definition::{Category, Dispatch, ResultShape, Tool, ToolContext};
use crate::tools::describe::runtime_of;

pub struct RunHandler(pub Language);

#[derive(Deserialize, JsonSchema)]
pub struct HandlerArguments {
    code: String,
    /// The entry function's argument
    #[schemars(with = "Option<Map<String, Value>>")]
    params: Option<JsonText>,
    /// Name of a lasting sandbox. It keeps variables
    session: Option<String>,
}

impl Tool for RunHandler {
    type Arguments = HandlerArguments;
    type Prepared = Request;

    const CATEGORY: Category = Category::RunsCode;
    const RESULT: ResultShape = ResultShape::Handler;
    const ARGUMENT_RULES: ArgumentRules = ArgumentRules::CODE.with_large(&["code", "params"]);

    fn name(&self) -> &'static str {
        self.0.dialect().handler_tool.expect("only such languages have this tool")
    }

    fn description(&self, offer: &Offer) -> String {
        let runtime = runtime_of(self.0, offer);
        let returns = "Its value, or else the last expression, is `result`; what is printed is `logs`.";
        match self.0 {
            Language::Python => format!(
                "Run Python ({runtime}), then call `handler(params)` or `main(params)` if defined; async works. {returns} Plots come back as images."
            ),
            language => format!(
                "Run {language:?} ({runtime}, with Node's built-in modules), then call `main(params)`, `handler(params)` or the default export if defined; async works. {returns}"
            ),
        }
    }

    fn annotations(&self, offer: &Offer) -> ToolAnnotations {
        annotations::runs_code(offer)
    }

    fn prepare(&self, arguments: HandlerArguments) -> Result<Request> {
        let params = arguments.params.map_or_else(|| "null".into(), |params| params.0);
        let mut request = Request::handler_in(self.0.dialect(), &arguments.code, params);
        request.session = arguments.session;
        Ok(request)
    }

    async fn run(&self, request: Request, terms: Terms, _: ToolContext<'_>) -> Result<Dispatch> {
        Ok(Dispatch::run(request, terms))
    }
}
