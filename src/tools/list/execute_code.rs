//! `execute_code`, which runs a whole program, once or on each of many cases.

use rmcp::model::ToolAnnotations;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::engine::{Grading, Offer, Request};
use crate::error::{Error, Result};
use crate::languages::{Language, dialects};
use crate::protocol::Terms;
use crate::tools::annotations;
use crate::tools::arguments::{ArgumentRules, JsonText};
use crate::tools::cases::{read_cases, read_comparison};
use crate::tools::definition::{Category, Dispatch, ResultShape, Tool, ToolContext};
use crate::tools::describe::runtime_of;

pub struct ExecuteCode;

#[derive(Deserialize, JsonSchema)]
pub struct ProgramArguments {
    language: String,
    code: String,
    args: Option<Vec<String>>,
    stdin: Option<String>,
    session: Option<String>,
    /// Runs it once for each, with an empty /workspace, for a verdict
    #[schemars(with = "Option<Vec<Value>>", extend("items" = {
        "type": "object",
        "properties": { "stdin": { "type": "string" }, "expected": { "type": "string" } }
    }))]
    cases: Option<JsonText>,
    /// Compare every byte, trailing white space too
    exact: Option<bool>,
    /// Compare word by word, and let numbers differ by this much
    #[schemars(with = "Option<f64>")]
    tolerance: Option<String>,
    /// A program that is given the paths of the input, the output and the expected text, and prints `ok` or `wrong`
    checker: Option<String>,
    /// Python by default
    checker_language: Option<String>,
    /// Skip the cases after the first that fails
    stop_on_failure: Option<bool>,
}

/// Each with the name of its language.
pub enum PreparedProgram {
    Once(Box<Request>, String),
    /// The second name is the checker's.
    Graded(Box<Grading>, [String; 2]),
}

impl Tool for ExecuteCode {
    type Arguments = ProgramArguments;
    type Prepared = PreparedProgram;

    const CATEGORY: Category = Category::RunsCode;
    const RESULT: ResultShape = ResultShape::Program;
    const ARGUMENT_RULES: ArgumentRules = ArgumentRules {
        for_programs: &["exact", "tolerance", "checker", "checker_language", "stop_on_failure"],
        ..ArgumentRules::CODE.with_large(&["code", "args", "stdin", "cases", "checker"])
    };

    fn name(&self) -> &'static str {
        "execute_code"
    }

    fn description(&self, offer: &Offer) -> String {
        format!(
            "Run a one-file program for its stdout, stderr and exit_code. It has {}, {} (Node compatible) and {} (no cgo).",
            runtime_of(Language::Python, offer),
            runtime_of(Language::JavaScript, offer),
            runtime_of(Language::Go, offer)
        )
    }

    fn complete_schema(&self, properties: &mut Map<String, Value>, offer: &Offer) {
        let present = dialects().filter(|dialect| offer.has(dialect.toolchain));
        // Clients that check a call against the list have always been able to say `node`.
        let names = present.flat_map(|dialect| {
            dialect.names.iter().enumerate().filter(|(place, name)| *place == 0 || **name == "node")
        });
        let names = names.map(|(_, name)| *name).chain(offer.languages.iter().map(String::as_str));
        properties["language"]["enum"] = names.collect();
    }

    fn annotations(&self, offer: &Offer) -> ToolAnnotations {
        annotations::runs_code(offer)
    }

    fn prepare(&self, arguments: ProgramArguments) -> Result<PreparedProgram> {
        let ProgramArguments { language, code, args, stdin, session, cases, checker, .. } = arguments;
        let mut request = Request::program_named(&language, &code, args.unwrap_or_default());
        let comparison = read_comparison(arguments.exact, arguments.tolerance, checker.is_some())?;
        let size = cases.as_ref().map_or(0, |cases| cases.0.len());
        let cases = cases.map(|cases| read_cases(&cases.0, comparison)).transpose()?.unwrap_or_default();
        if cases.is_empty() {
            if checker.is_some() {
                return Err(Error::new("`checker` needs `cases`"));
            }
            request.session = session;
            return Ok(PreparedProgram::Once(request.stdin(stdin.unwrap_or_default()).into(), language));
        }
        if stdin.is_some() || session.is_some() {
            return Err(Error::new(
                "each of `cases` has its own input and sandbox, so leave out `stdin` and `session`",
            ));
        }
        let checker_language = arguments.checker_language.unwrap_or_else(|| "python".into());
        let checker = checker
            .map(|code| Request::program_named(&checker_language, &code, Grading::checker_arguments()));
        let stops_on_failure = arguments.stop_on_failure.unwrap_or(false);
        let grading = Grading { request, cases, checker, stops_on_failure, size };
        Ok(PreparedProgram::Graded(grading.into(), [language, checker_language]))
    }

    async fn run(
        &self,
        mut prepared: PreparedProgram,
        terms: Terms,
        context: ToolContext<'_>,
    ) -> Result<Dispatch> {
        let requests = match &mut prepared {
            PreparedProgram::Once(request, language) => vec![(&mut **request, &*language)],
            PreparedProgram::Graded(grading, languages) => {
                let Grading { request, checker, .. } = &mut **grading;
                [request].into_iter().chain(checker).zip(&*languages).collect()
            }
        };
        for (request, language) in requests {
            request.terms = terms.clone();
            if let Err(failure) = context.engine.find_language(context.caller, language, request).await {
                return Ok(context.finish(failure.into()).await);
            }
        }
        Ok(match prepared {
            PreparedProgram::Once(request, _) => Dispatch::Run(request),
            PreparedProgram::Graded(grading, _) => Dispatch::Grade(grading),
        })
    }
}
