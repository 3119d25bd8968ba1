//! `shell`, which runs a bash command.

use rmcp::model::ToolAnnotations;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::engine::{Offer, Request};
use crate::error::Result;
use crate::protocol::Terms;
use crate::tools::annotations;
use crate::tools::arguments::ArgumentRules;
use crate::tools::definition::{Category, Dispatch, ResultShape, Tool, ToolContext};

pub struct ShellCommand;

#[derive(Deserialize, JsonSchema)]
pub struct ShellArguments {
    command: String,
    /// Folder to start in
    cwd: Option<String>,
    stdin: Option<String>,
    /// Name of a lasting sandbox. It keeps `&` jobs, /tmp, the folder and variables
    session: Option<String>,
}

impl Tool for ShellCommand {
    type Arguments = ShellArguments;
    type Prepared = Request;

    const CATEGORY: Category = Category::RunsCode;
    const RESULT: ResultShape = ResultShape::Program;
    const ARGUMENT_RULES: ArgumentRules = ArgumentRules::CODE.with_large(&["command", "stdin"]);

    fn name(&self) -> &'static str {
        "shell"
    }

    fn description(&self, _: &Offer) -> String {
        "Run a bash command for its stdout, stderr and exit_code, with the host's /usr read-only and no root."
            .into()
    }

    fn annotations(&self, offer: &Offer) -> ToolAnnotations {
        annotations::runs_code(offer)
    }

    fn prepare(&self, arguments: ShellArguments) -> Result<Request> {
        let mut request = Request::shell(&arguments.command, arguments.cwd.as_deref());
        request.session = arguments.session;
        Ok(request.stdin(arguments.stdin.unwrap_or_default()))
    }

    async fn run(&self, request: Request, terms: Terms, _: ToolContext<'_>) -> Result<Dispatch> {
        Ok(Dispatch::run(request, terms))
    }
}
