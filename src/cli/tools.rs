//! `sandboxctl tools` and `sandboxctl skills`.

use serde_json::{Value, json};

use super::args::{EngineChoice, Options, SkillsAction, ToolsAction, ToolsArgs};
use super::backend::Backend;
use super::local::EngineLifetime;
use super::output::{note, print, printable, table};
use crate::error::{Context, Error, Result};
use crate::protocol::{ControlReply, ControlRequest, ToolsReply, ToolsRequest};
use crate::upstream::{read_samples, write_files};

/// Asks, and shows the answer. A part that is missing is a warning, and a failing status.
fn ask(
    choice: &EngineChoice,
    options: &Options,
    request: ToolsRequest,
    show: impl FnOnce(Value) -> Result<String>,
) -> Result<u8> {
    let mut backend = Backend::choose(choice, options, EngineLifetime::Brief)?;
    let ControlReply::Tools(reply) = backend.ask(ControlRequest::Tools(request))? else {
        return Err(backend.lost());
    };
    let ToolsReply { value, faults } = reply?;
    print(show(value)?)?;
    for fault in &faults {
        note(format_args!("warning: {}", printable(fault)));
    }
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
            ask(choice, &options, ToolsRequest::List { refresh }, |all| rows(all, "description", json))
        }
        ToolsAction::Search { query, detail } => {
            ask(choice, &options, ToolsRequest::Search(query.join(" "), detail), |all| {
                Ok(if json { format!("{all}\n") } else { paragraphs(all) })
            })
        }
        ToolsAction::Generate { out } => ask(choice, &options, ToolsRequest::Generate, |files| {
            let files = serde_json::from_value(files).cannot(|| "read the wrappers")?;
            write_files(&out, &files).cannot(|| format!("write to {}", out.display()))?;
            let summary = format!("wrote {} files in {}", files.len(), out.display());
            Ok(format!(
                "{}\n",
                if json { json!(files.keys().collect::<Vec<_>>()).to_string() } else { summary }
            ))
        }),
        ToolsAction::Discover { draft: true, .. } => {
            ask(choice, &options, ToolsRequest::Draft, |draft| Ok(format!("{draft:#}\n")))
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
            ask(choice, &options, ToolsRequest::Discover(read_samples(&file)?), |all| {
                rows(all, "signature", json)
            })
        }
    }
}

pub fn skills(choice: &EngineChoice, action: SkillsAction) -> Result<u8> {
    match action {
        SkillsAction::List { json, options } => {
            ask(choice, &options, ToolsRequest::Skills, |all| rows(all, "description", json))
        }
        SkillsAction::Rm { name } => {
            ask(choice, &Options::default(), ToolsRequest::RemoveSkill(name), |_| Ok(String::new()))
        }
        SkillsAction::Run { options, words } => {
            let arguments = json!({ "name": words[0], "args": words[1..] });
            super::run::report(
                &Backend::choose(choice, &options, EngineLifetime::Brief)?.call("run_skill", arguments)?,
                false,
                false,
            )
        }
    }
}
