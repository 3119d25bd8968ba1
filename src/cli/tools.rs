//! `sandboxctl tools` and `sandboxctl skills`.

use std::path::PathBuf;

use clap::{Args, Subcommand, ValueHint};
use serde_json::{Value, json};

use super::args::{EngineChoice, Options};
use super::backend::{Backend, Stay};
use super::reports::table;
use super::{note, print, printable};
use crate::api::control::messages::{Answer, Wants};
use crate::api::control::tools::Question;
use crate::engine::Detail;
use crate::error::{Context, Error, Result};
use crate::upstream::{read_samples, write_files};

#[derive(Args)]
pub struct ToolsArgs {
    #[command(subcommand)]
    action: ToolsAction,
    /// The policy whose tools to use
    #[arg(long, global = true, value_name = "NAME|FILE")]
    policy: Option<String>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum ToolsAction {
    /// List the tools that code may call
    List {
        /// Ask the servers again, in place of the cache
        #[arg(long)]
        refresh: bool,
    },
    /// Find tools and skills, as `search_tools` does
    Search {
        #[arg(required = true)]
        query: Vec<String>,
        /// How much to say of each
        #[arg(long, default_value = "summary")]
        detail: Detail,
    },
    /// Write the typed wrappers to a folder, for editors
    Generate {
        /// Where to put `servers/`, `runtime/` and `import_map.json`
        #[arg(long, value_name = "DIR", default_value = ".", value_hint = ValueHint::DirPath)]
        out: PathBuf,
    },
    /// Infer result types by calling the tools that are listed as safe
    Discover {
        /// The list [default: discovery_config.json beside mcp_config.json]
        #[arg(value_name = "FILE")]
        file: Option<PathBuf>,
        /// Call nothing, and print a list to review, of the tools that say they are read-only
        #[arg(long, conflicts_with = "file")]
        draft: bool,
    },
}

#[derive(Subcommand)]
pub enum SkillsAction {
    /// List the configured skills and your saved ones
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        options: Options,
    },
    /// Run a skill's script
    Run {
        #[command(flatten)]
        options: Options,
        /// The skill, and then its own arguments
        #[arg(required = true, trailing_var_arg = true, value_name = "NAME [ARG]")]
        words: Vec<String>,
    },
    /// Remove one of your saved skills
    Rm { name: String },
}

/// Asks, and shows the answer. A part that is missing is a warning, and a failing status.
fn ask(
    choice: &EngineChoice,
    options: &Options,
    question: Question,
    show: impl FnOnce(Value) -> Result<String>,
) -> Result<u8> {
    let mut backend = Backend::choose(choice, options, Stay::Brief)?;
    let Answer::Tools(reply) = backend.ask(Wants::Tools(question))? else { return Err(backend.lost()) };
    let (answer, faults) = reply?;
    print(show(answer)?)?;
    faults.iter().for_each(|fault| note(format_args!("warning: {}", printable(fault))));
    Ok((!faults.is_empty()).into())
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), printable)
}

/// A row for each entry, with its name and one more key.
fn rows(entries: Value, key: &str, as_json: bool) -> Result<String> {
    let row = |entry: &Value| vec![text(&entry["name"]), text(&entry[key])];
    Ok(match entries.as_array() {
        _ if as_json => format!("{entries}\n"),
        Some(all) if !all.is_empty() => table(all.iter().map(row).collect()),
        _ => String::new(),
    })
}

/// Each entry's name, with its other keys beneath.
fn paragraphs(entries: Value) -> String {
    let members = entries.as_array().into_iter().flatten().filter_map(Value::as_object).flatten();
    let line = |(key, value): (&String, &Value)| match key.as_str() {
        "name" => format!("{}\n", text(value)),
        _ => format!("  {key}: {}\n", text(value)),
    };
    members.map(line).collect()
}

pub fn tools(choice: &EngineChoice, ToolsArgs { action, policy, json }: ToolsArgs) -> Result<u8> {
    let options = Options { policy, ..Options::default() };
    match action {
        ToolsAction::List { refresh } => {
            ask(choice, &options, Question::List { afresh: refresh }, |all| rows(all, "description", json))
        }
        ToolsAction::Search { query, detail } => {
            ask(choice, &options, Question::Search(query.join(" "), detail), |all| {
                Ok(if json { format!("{all}\n") } else { paragraphs(all) })
            })
        }
        ToolsAction::Generate { out } => ask(choice, &options, Question::Generate, |files| {
            let files = serde_json::from_value(files).cannot(|| "read the wrappers")?;
            write_files(&out, &files).cannot(|| format!("write to {}", out.display()))?;
            let summary = format!("wrote {} files in {}", files.len(), out.display());
            Ok(format!(
                "{}\n",
                if json { json!(files.keys().collect::<Vec<_>>()).to_string() } else { summary }
            ))
        }),
        ToolsAction::Discover { draft: true, .. } => {
            ask(choice, &options, Question::Draft, |draft| Ok(format!("{draft:#}\n")))
        }
        ToolsAction::Discover { file, .. } => {
            let beside = choice
                .load_config()?
                .mcp_config_file()
                .map(|file| file.with_file_name("discovery_config.json"));
            let file = file.or(beside.filter(|file| file.exists())).ok_or_else(|| {
                Error::new("there is no discovery_config.json beside mcp_config.json")
                    .hint("draft one with `sandboxctl tools discover --draft`, and review it; or name a file")
            })?;
            ask(choice, &options, Question::Discover(read_samples(&file)?), |all| {
                rows(all, "signature", json)
            })
        }
    }
}

pub fn skills(choice: &EngineChoice, action: SkillsAction) -> Result<u8> {
    match action {
        SkillsAction::List { json, options } => {
            ask(choice, &options, Question::Skills, |all| rows(all, "description", json))
        }
        SkillsAction::Rm { name } => {
            ask(choice, &Options::default(), Question::RemoveSkill(name), |_| Ok(String::new()))
        }
        SkillsAction::Run { options, words } => {
            let arguments = json!({ "name": words[0], "args": words[1..] });
            super::run::report(
                &Backend::choose(choice, &options, Stay::Brief)?.call("run_skill", arguments)?,
                false,
                false,
            )
        }
    }
}
