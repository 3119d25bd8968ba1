//! What `sandboxctl tools` and `skills` ask of an engine.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::engine::{Caller, Detail, Engine};
use crate::error::{Error, Result};
use crate::protocol::Terms;
use crate::upstream::{Samples, draft_samples};

#[derive(Serialize, Deserialize)]
pub enum Question {
    List { afresh: bool },
    Search(String, Detail),
    Generate,
    Draft,
    Discover(Samples),
    Skills,
    RemoveSkill(String),
}

/// The answer, and whatever kept it from being whole.
pub type Reply = (Value, Vec<String>);

pub async fn answer(engine: &Engine, caller: &Caller, question: Question) -> Result<Reply> {
    let terms = Terms::default();
    let access = || {
        engine.tools(caller, &terms)?.ok_or_else(|| {
            Error::new("no upstream server is configured")
                .hint("add one to mcp_config.json beside sandboxd.toml, or name a file with --mcp-config")
        })
    };
    match question {
        Question::List { afresh } => {
            let faults = access()?.list_all(afresh).await;
            Ok((
                access()?.tools().await.iter().map(|listed| Detail::Summary.of_tool(listed)).collect(),
                faults,
            ))
        }
        Question::Search(query, detail) => {
            let found = engine.search(caller, &terms, query, detail).await?;
            Ok((found.matches.into(), found.unavailable))
        }
        Question::Generate => {
            let faults = access()?.list_all(false).await;
            Ok((json!(access()?.files().await?), faults))
        }
        Question::Draft => {
            let faults = access()?.list_all(false).await;
            Ok((draft_samples(&access()?.tools().await), faults))
        }
        Question::Discover(_) if !engine.is_admin(caller) => {
            Err(Error::new("only an admin may run discovery, since every caller gets its types"))
        }
        Question::Discover(samples) => {
            let (access, mut typed, mut faults) = (access()?, Vec::new(), Vec::new());
            for (tool, arguments) in samples {
                let arguments = arguments.to_string().into_bytes();
                let outcome =
                    engine.call_tool_as(caller, &terms, &tool, arguments, &Default::default()).await;
                let outcome = outcome.with_value().await;
                let learned = match outcome.error {
                    None => access.learn_result(&tool, &outcome.result.unwrap_or_default()).await,
                    Some(error) => Err(Error::new(error)),
                };
                learned.map_or_else(|error| faults.push(error.message), |()| typed.push(tool));
            }
            let tools = access.tools().await;
            let typed = tools.iter().filter(|listed| typed.contains(&listed.tool.id));
            Ok((typed.map(|listed| Detail::Summary.of_tool(listed)).collect(), faults))
        }
        Question::Skills => {
            let (skills, faults) = engine.skills(caller, &terms).await?;
            let entries = skills.iter().map(|skill| {
                let script = skill.script.as_ref().ok().and_then(|(file, _)| file.file_name()?.to_str());
                json!({ "name": skill.name, "description": skill.description, "saved": skill.is_saved, "script": script })
            });
            Ok((entries.collect(), faults.into_iter().map(|fault| fault.message).collect()))
        }
        Question::RemoveSkill(name) => engine
            .edit_skills(caller, &terms, move |library| library.remove(&name))
            .await
            .map(|()| Reply::default()),
    }
}
