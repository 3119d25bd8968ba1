//! What `sandboxctl tools` and `skills` ask of an engine.

use serde_json::json;

use crate::engine::{Caller, Detail, Engine};
use crate::error::{Error, Result};
use crate::protocol::{SearchDetail, Terms, ToolsReply, ToolsRequest};
use crate::upstream::{Samples, ToolAccess, draft_samples};

pub async fn answer(engine: &Engine, caller: &Caller, request: ToolsRequest) -> Result<ToolsReply> {
    let terms = Terms::default();
    let access = || {
        engine.tools(caller, &terms)?.ok_or_else(|| {
            Error::new("no upstream server is configured")
                .hint("add one to mcp_config.json beside sandboxd.toml, or name a file with --mcp-config")
        })
    };
    match request {
        ToolsRequest::List { refresh } => {
            let faults = access()?.list_all(refresh).await;
            let value =
                access()?.tools().await.iter().map(|listed| Detail::Summary.of_tool(listed)).collect();
            Ok(ToolsReply { value, faults })
        }
        ToolsRequest::Search(query, detail) => {
            let detail = match detail {
                SearchDetail::Name => Detail::Name,
                SearchDetail::Summary => Detail::Summary,
                SearchDetail::Full => Detail::Full,
            };
            let found = engine.search(caller, &terms, query, detail).await?;
            Ok(ToolsReply { value: found.matches.into(), faults: found.unavailable })
        }
        ToolsRequest::Generate => {
            let faults = access()?.list_all(false).await;
            Ok(ToolsReply { value: json!(access()?.files().await?), faults })
        }
        ToolsRequest::Draft => {
            let faults = access()?.list_all(false).await;
            Ok(ToolsReply { value: draft_samples(&access()?.tools().await), faults })
        }
        ToolsRequest::Discover(_) if !engine.is_admin(caller) => {
            Err(Error::new("only an admin may run discovery, since every caller gets its types"))
        }
        ToolsRequest::Discover(samples) => discover(engine, caller, access()?, samples).await,
        ToolsRequest::Skills => {
            let (skills, faults) = engine.skills(caller, &terms).await?;
            let entries = skills.iter().map(|skill| {
                let script = skill.script.as_ref().ok().and_then(|(file, _)| file.file_name()?.to_str());
                json!({ "name": skill.name, "description": skill.description, "saved": skill.is_saved, "script": script })
            });
            let faults = faults.into_iter().map(|fault| fault.message).collect();
            Ok(ToolsReply { value: entries.collect(), faults })
        }
        ToolsRequest::RemoveSkill(name) => engine
            .edit_skills(caller, &terms, move |library| library.remove(&name))
            .await
            .map(|()| ToolsReply::default()),
    }
}

/// Calls each sample's tool, and learns the type of its result.
async fn discover(
    engine: &Engine,
    caller: &Caller,
    access: ToolAccess,
    samples: Samples,
) -> Result<ToolsReply> {
    let terms = Terms::default();
    let mut typed = Vec::new();
    let mut faults = Vec::new();
    for (tool, arguments) in samples {
        let arguments = arguments.to_string().into_bytes();
        let outcome = engine.call_tool_as(caller, &terms, &tool, arguments, &Default::default()).await;
        let outcome = outcome.with_value().await;
        let learned = match outcome.error {
            None => access.learn_result(&tool, &outcome.result.unwrap_or_default()).await,
            Some(error) => Err(Error::new(error)),
        };
        match learned {
            Ok(()) => typed.push(tool),
            Err(error) => faults.push(error.message),
        }
    }
    let tools = access.tools().await;
    let typed = tools.iter().filter(|listed| typed.contains(&listed.tool.id));
    Ok(ToolsReply { value: typed.map(|listed| Detail::Summary.of_tool(listed)).collect(), faults })
}
