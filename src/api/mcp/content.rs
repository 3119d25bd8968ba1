//! A tool's output as the content of an MCP result.

use serde::Serialize;

use crate::tools::{Audience, Picture, ToolOutput};

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "lowercase", rename_all_fields = "camelCase")]
enum ContentBlock<'a> {
    Text { text: &'a str },
    Image { data: &'a str, mime_type: &'a str },
}

/// The members of an MCP result that hold `output`, as JSON text.
pub fn result_members(output: &ToolOutput, audience: Audience) -> String {
    let mut blocks = vec![ContentBlock::Text { text: &output.object }];
    for Picture { mime_type, data } in &output.pictures {
        blocks.push(ContentBlock::Image { data, mime_type });
    }
    let content = serde_json::to_string(&blocks).expect("plain data");
    // Given structured content, Codex, opencode and Claude Code show a model none of the blocks.
    if audience != Audience::Program && !output.pictures.is_empty() {
        return format!(r#""content":{content}"#);
    }
    format!(r#""content":{content},"structuredContent":{}"#, output.object)
}
