//! The tools that find upstream tools, and run and save skills.

use serde_json::{Value, json};

use super::answer::Answer;
use super::arguments::Arguments;
use crate::engine::{Caller, Detail, Engine, Request};
use crate::error::{Error, Result};
use crate::languages::{Dialect, dialect_named};
use crate::protocol::{Outcome, Terms, Verdict};

/// Of the servers' names in a description, which must not grow with the catalogue.
const LONGEST_NAMES: usize = 100;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum CodeTool {
    Search,
    RunSkill,
    SaveSkill,
}

/// A call that is answered, or code that is still to run.
pub enum Step {
    Done(Answer),
    Run(Box<Request>),
}

/// A call's arguments, read.
pub struct CodeTask {
    terms: Terms,
    work: Work,
}

enum Work {
    Search { query: String, detail: Detail },
    RunSkill { name: String, args: Vec<String> },
    SaveSkill { name: String, about: String, dialect: &'static Dialect, code: String },
}

impl CodeTool {
    pub fn name(self) -> &'static str {
        match self {
            Self::Search => "search_tools",
            Self::RunSkill => "run_skill",
            Self::SaveSkill => "save_skill",
        }
    }

    /// The required ones, then the optional.
    pub fn arguments(self) -> (&'static [&'static str], &'static [&'static str]) {
        match self {
            Self::Search => (&["query"], &["detail"]),
            Self::RunSkill => (&["name"], &["args"]),
            Self::SaveSkill => (&["name", "description", "language", "code"], &[]),
        }
    }

    pub fn purpose(self, servers: &[String]) -> String {
        match self {
            Self::Search if servers.is_empty() => "Find skills.".into(),
            Self::Search => {
                let mut names = servers.join(", ");
                if names.len() > LONGEST_NAMES {
                    names = format!("{}...", crate::upstream::clip(&names, LONGEST_NAMES));
                }
                format!(
                    "Find skills, and tools of {names}. Call tools from code, as each match shows (shell: mcp-call NAME JSON), and return only what you need."
                )
            }
            Self::RunSkill => "Run a skill's script with command-line arguments.".into(),
            Self::SaveSkill => "Keep a script for run_skill. Describe its arguments.".into(),
        }
    }

    pub fn parse(self, given: &[u8]) -> Result<CodeTask> {
        let (required, optional) = self.arguments();
        let mut args = Arguments::new(given, required, &[optional, &super::tools::COMMON].concat())?;
        let terms = args.timed_terms()?;
        let work = match self {
            Self::Search => {
                let detail = args.text("detail")?.map_or(Ok(Detail::Summary), |word| {
                    serde_json::from_value(word.to_lowercase().into())
                        .map_err(|_| Error::new("`detail` must be name, summary or full"))
                })?;
                Work::Search { query: args.required("query")?, detail }
            }
            Self::RunSkill => Work::RunSkill { name: args.required("name")?, args: args.list("args")? },
            Self::SaveSkill => Work::SaveSkill {
                dialect: dialect_named(&args.required("language")?).ok_or_else(|| {
                    Error::new("`language` must be python, javascript, typescript, go or bash")
                })?,
                name: args.required("name")?,
                about: args.required("description")?,
                code: args.required("code")?,
            },
        };
        Ok(CodeTask { terms, work })
    }

    pub async fn call(self, engine: &Engine, caller: &Caller, task: Result<CodeTask>) -> Step {
        let done = |own: Value| {
            let outcome = Outcome { outcome: Verdict::Ok, ..Outcome::default() };
            Step::Done(Answer::with_keys(engine.turn_away(caller, self.name(), false, outcome), own, None))
        };
        let attempt = async {
            let CodeTask { terms, work } = task?;
            Ok::<_, Error>(match work {
                Work::Search { query, detail } => {
                    done(json!(engine.search(caller, &terms, query, detail).await?))
                }
                Work::RunSkill { name, args } => {
                    Step::Run(engine.skill_request(caller, terms, name, args).await?.into())
                }
                Work::SaveSkill { name, about, dialect, code } => {
                    let saved = json!({ "name": name });
                    engine
                        .edit_skills(caller, &terms, move |library| {
                            library.save(&name, &about, dialect, &code)
                        })
                        .await?;
                    done(saved)
                }
            })
        };
        let refusal = match attempt.await {
            Ok(step) => return step,
            Err(error) => {
                engine.turn_away(caller, self.name(), false, Outcome::failed(Verdict::Refused, error))
            }
        };
        Step::Done(match self {
            Self::RunSkill => Answer::of(refusal).await,
            _ => Answer::with_keys(refusal, Value::Null, None),
        })
    }
}
