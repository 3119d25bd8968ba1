//! What the caller gets back.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::protocol::{Outcome, Verdict};

/// The agent's reply.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Report")]
pub struct AgentReport {
    /// `success` if the model reached an answer. Whether that is what was asked for is for `summary` to say.
    pub status: AgentStatus,
    /// The model's answer, or as much of it as there is.
    pub summary: String,
    /// The one of `files` that the summary names first, or else the last written.
    pub output_file: Option<String>,
    /// Why there is no answer.
    pub error: Option<String>,
    pub metrics: Metrics,
    /// `ok`, `error`, `timeout`, `cancelled`, `refused` or `setup_failed`.
    #[schemars(with = "String")]
    pub outcome: Verdict,
    /// The workspace files that were written and are still there, oldest first.
    pub files: Vec<String>,
    /// Names the request in the history.
    pub run_id: String,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum AgentStatus {
    Success,
    #[default]
    Error,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct Metrics {
    /// The sum of what the endpoint reported.
    pub tokens_used: u64,
    /// As the endpoint gave it, or else as configured.
    pub model_name: String,
    /// The model's own calls, failed ones included.
    pub tool_calls_count: u64,
    /// Those of them that failed.
    pub failed_tool_calls_count: u64,
    /// Calls that the code made to upstream tools.
    pub upstream_calls_count: u64,
    /// Requests to the endpoint, retries included.
    pub model_requests_count: u64,
    /// The sum of the runs' `duration_ms`.
    pub code_exec_time_ms: f64,
    /// The whole request.
    pub total_time_ms: f64,
}

impl AgentReport {
    pub(super) fn ended(&mut self, outcome: Outcome) {
        self.status = if outcome.success { AgentStatus::Success } else { AgentStatus::Error };
        self.outcome = outcome.outcome;
        self.error = outcome.error;
        self.run_id = outcome.run_id;
        let named = self.files.iter().filter_map(|file| Some((mention(&self.summary, file)?, file))).min();
        self.output_file = named.map(|(_, file)| file).or(self.files.last()).cloned();
    }
}

/// Where `text` first has `path` as a whole, and not as a part of another path or word.
fn mention(text: &str, path: &str) -> Option<usize> {
    let is_inner = |c: char| c.is_alphanumeric() || "_-/".contains(c);
    text.match_indices(path).map(|(at, _)| at).find(|at| {
        let before = &text[..*at];
        let after = &text[at + path.len()..];
        let before = before.trim_end_matches("/workspace/").trim_end_matches("./");
        !before.ends_with(|c| is_inner(c) || c == '.') && !after.trim_start_matches('.').starts_with(is_inner)
    })
}

#[cfg(test)]
mod tests {
    use super::mention;

    #[test]
    fn a_path_is_mentioned_only_as_a_whole() {
        for text in ["a.csv", "See a.csv.", "in `/workspace/a.csv`,", "(./a.csv)", "data.csv and a.csv"] {
            assert_eq!(mention(text, "a.csv"), text.rfind("a.csv"), "{text}");
        }
        for text in ["data.csv", "out/a.csv", "a.csv.gz", "old.a.csv", "a.csv2"] {
            assert_eq!(mention(text, "a.csv"), None, "{text}");
        }
    }
}
