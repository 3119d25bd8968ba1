//! What a tool answers, and who reads it.

use std::time::Duration;

use serde::Serialize;
use serde_json::Value;

use super::image_blocks;
use crate::json;
use crate::policy::Span;
use crate::protocol::Outcome;

/// The TypeScript SDK gives up on a call after this long, whatever progress it hears of.
const CLIENT_TIMEOUT: Span = Span(Duration::from_secs(60));

/// Leaves the time to start the run, to stop it and to answer.
const TIMEOUT_WITHIN_CLIENTS: Span = Span(Duration::from_secs(55));

/// Who reads the answer.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Audience {
    /// It takes everything as it is.
    Program,
    /// A model behind an MCP client.
    Model,
    /// The model of our own agent.
    Agent,
}

impl Audience {
    /// In bytes of the result object.
    pub fn max_result(self) -> usize {
        match self {
            Self::Program => usize::MAX,
            // Claude Code takes about 50,000 characters.
            Self::Model => 48_000,
            // Every later round sends it again.
            Self::Agent => 32 << 10,
        }
    }

    /// The timeout of a call that names none. One that would end just as the client gives up ends a little sooner.
    pub fn default_timeout(self, of_policy: Span) -> Span {
        if self == Self::Model && of_policy <= CLIENT_TIMEOUT {
            return of_policy.min(TIMEOUT_WITHIN_CLIENTS);
        }
        of_policy
    }
}

pub struct ToolOutput {
    /// The result object, as JSON on one line.
    pub object: String,
    pub success: bool,
    pub run_id: String,
    pub pictures: Vec<Picture>,
    /// What a run wrote, and the name of the workspace that has it.
    pub files: Vec<String>,
    pub workspace: Option<String>,
}

#[derive(Serialize, schemars::JsonSchema)]
pub struct Picture {
    pub mime_type: &'static str,
    /// As base64.
    pub data: String,
}

impl ToolOutput {
    pub async fn of(mut outcome: Outcome, audience: Audience) -> Self {
        json::offload(outcome.size(), move || {
            let blocks =
                if audience == Audience::Model { image_blocks::take(&mut outcome) } else { Vec::new() };
            let blocks = blocks.into_iter().map(|(mime_type, data)| Picture { mime_type, data });
            let pictures = outcome
                .images
                .iter()
                .map(|image| Picture { mime_type: "image/png", data: image.to_base64() });
            Self {
                object: outcome.to_text(),
                success: outcome.success,
                pictures: pictures.chain(blocks).collect(),
                run_id: outcome.run_id,
                files: outcome.files,
                workspace: None,
            }
        })
        .await
    }

    /// For a tool that runs no code, and has the keys in `own` in place of a run's.
    pub fn with_keys(outcome: Outcome, own: Value, picture: Option<Picture>) -> Self {
        let mut object = outcome.to_json();
        if let Value::Object(object) = &mut object {
            object.retain(|key, _| {
                ["success", "outcome", "error", "errno", "denials", "notice", "duration_ms", "run_id"]
                    .contains(&key.as_str())
            });
            if let Value::Object(own) = own {
                object.extend(own);
            }
        }
        Self {
            object: serde_json::to_string(&object).expect("plain data"),
            success: outcome.success,
            run_id: outcome.run_id,
            pictures: Vec::from_iter(picture),
            files: Vec::new(),
            workspace: None,
        }
    }

    /// About how many bytes it takes to send.
    pub fn size(&self) -> usize {
        self.object.len() + self.pictures.iter().map(|picture| picture.data.len()).sum::<usize>()
    }
}
