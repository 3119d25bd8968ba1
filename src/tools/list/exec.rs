//! `exec`, which runs a command for a program: with no shell, beside a session's other calls, and with large output.

use std::collections::BTreeMap;

use base64::Engine as _;
use rmcp::model::ToolAnnotations;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::engine::{CollectedExec, LiveOutput, Offer};
use crate::error::{Context, Error, Result};
use crate::policy::{EnvName, EnvValue};
use crate::protocol::{Exec, Terms};
use crate::tools::annotations;
use crate::tools::arguments::ArgumentRules;
use crate::tools::definition::{Category, Dispatch, ResultShape, Tool, ToolContext};
use crate::tools::files::BASE64;

pub struct ExecCommand;

#[derive(Deserialize, JsonSchema)]
pub struct ExecArguments {
    argv: Vec<String>,
    stdin_base64: Option<String>,
    /// Each as NAME=VALUE
    variables: Option<Vec<String>>,
    merge_stderr: Option<bool>,
    session: Option<String>,
}

pub struct PreparedExec {
    exec: Exec,
    stdin: Vec<u8>,
    env: BTreeMap<EnvName, EnvValue>,
}

impl Tool for ExecCommand {
    type Arguments = ExecArguments;
    type Prepared = PreparedExec;

    const CATEGORY: Category = Category::RunsCode;
    const RESULT: ResultShape = ResultShape::Program;
    const ARGUMENT_RULES: ArgumentRules =
        ArgumentRules::RUN.with_large(&["argv", "stdin_base64", "variables"]);

    fn name(&self) -> &'static str {
        "exec"
    }

    fn description(&self, _: &Offer) -> String {
        "Run a program with these arguments.".into()
    }

    fn annotations(&self, offer: &Offer) -> ToolAnnotations {
        annotations::runs_code(offer)
    }

    fn prepare(&self, arguments: ExecArguments) -> Result<PreparedExec> {
        let ExecArguments { argv, stdin_base64, variables, merge_stderr, session } = arguments;
        if argv.is_empty() || argv.iter().any(|argument| argument.contains('\0')) {
            return Err(Error::new("`argv` must name a program, and cannot hold a NUL character"));
        }
        let exec = Exec {
            argv: argv.into_iter().map(Into::into).collect(),
            merges_stderr: merge_stderr.unwrap_or(false),
            session,
            lists_files: true,
            ..Exec::default()
        };
        let stdin = BASE64.decode(stdin_base64.unwrap_or_default()).cannot(|| "read `stdin_base64`")?;
        let env =
            variables.iter().flatten().map(|variable| parse_variable(variable)).collect::<Result<_>>()?;
        Ok(PreparedExec { exec, stdin, env })
    }

    async fn run(&self, prepared: PreparedExec, terms: Terms, _: ToolContext<'_>) -> Result<Dispatch> {
        let PreparedExec { exec, stdin, env } = prepared;
        let terms = Terms { env, ..terms };
        Ok(Dispatch::Exec(Box::new(CollectedExec { exec, stdin, terms, live: LiveOutput::default() })))
    }
}

fn parse_variable(variable: &str) -> Result<(EnvName, EnvValue)> {
    let (name, value) = variable.split_once('=').ok_or("each of `variables` must be NAME=VALUE")?;
    Ok((EnvName::try_from(name.to_owned()).map_err(Error::new)?, value.parse::<EnvValue>()?))
}
