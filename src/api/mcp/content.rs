//! A tool's output as the content of an MCP result.

use std::path::Path;

use rmcp::model::ProtocolVersion;
use serde::Serialize;

use super::resources::uri_of;
use crate::paths;
use crate::tools::{Audience, Picture, ToolOutput};

/// A model reads each of them, beside the whole list in `files`.
const MAX_LINKS: usize = 5;
const MAX_LINKED_PATH: usize = 200;

/// Folders that programs fill for themselves.
const CACHES: [&str; 2] = ["__pycache__", "node_modules"];

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case", rename_all_fields = "camelCase")]
enum ContentBlock<'a> {
    Text { text: &'a str },
    Image { data: &'a str, mime_type: &'a str },
    ResourceLink { uri: String, name: &'a str },
}

/// The members of an MCP result that hold `output`, as JSON text, for a client of this `version`.
pub fn result_members(output: &ToolOutput, audience: Audience, version: Option<ProtocolVersion>) -> String {
    let mut blocks = vec![ContentBlock::Text { text: &output.object }];
    for Picture { mime_type, data } in &output.pictures {
        blocks.push(ContentBlock::Image { data, mime_type });
    }
    // An older client fails on a block that it does not know.
    if let Some(workspace) = &output.workspace
        && version.is_some_and(|version| version >= ProtocolVersion::V_2025_06_18)
    {
        for name in worth_linking(&output.files) {
            blocks.push(ContentBlock::ResourceLink { uri: uri_of(workspace, &paths::from_text(name)), name });
        }
    }
    let content = serde_json::to_string(&blocks).expect("plain data");
    // Given structured content, Codex, opencode and Claude Code show a model none of the blocks.
    if audience != Audience::Program && !output.pictures.is_empty() {
        return format!(r#""content":{content}"#);
    }
    format!(r#""content":{content},"structuredContent":{}"#, output.object)
}

/// Those of a run's files that a person is most likely to want: the nearest to the top that are not hidden.
fn worth_linking(files: &[String]) -> Vec<&str> {
    let is_hidden = |path: &str| {
        path.split('/').any(|part| part.is_empty() || part.starts_with('.') || CACHES.contains(&part))
    };
    let paths = files.iter().map(String::as_str);
    let mut shown = Vec::from_iter(paths.filter(|path| path.len() <= MAX_LINKED_PATH && !is_hidden(path)));
    shown.sort_by_key(|path| Path::new(path).components().count());
    shown.truncate(MAX_LINKS);
    shown
}
