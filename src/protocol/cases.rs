//! What a caller gets back for each input of a graded program.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What came of one case. One whose output matched has only its verdict and its figures.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct CaseResult {
    /// Whether it passed, and if not, why.
    pub verdict: CaseVerdict,
    /// Standard output.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stdout: Option<String>,
    /// Standard error.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stderr: Option<String>,
    /// The exit status, or 128 plus the signal.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<u8>,
    /// How the program failed, or what the checker said of its output.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// Bytes left out of the middle of each stream that was cut. The verdict is of the whole.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub truncated: BTreeMap<String, u64>,
    /// User and system time of its whole process tree.
    pub cpu_ms: f64,
    /// The most memory seen in use.
    pub peak_memory_bytes: u64,
}

/// How a case ended.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum CaseVerdict {
    /// The program exited with status 0, and printed what was expected, if anything was.
    Ok,
    /// It exited with status 0, and printed something else.
    Wrong,
    /// It exited with a failure, or was killed by a signal.
    Error,
    /// It ran out of time.
    Timeout,
    /// It passed the limit on CPU time.
    CpuTime,
    /// It passed the memory limit.
    Memory,
    /// It was not judged, since the call stopped first.
    #[default]
    Skipped,
}

impl CaseResult {
    /// About how many bytes it takes as JSON.
    pub(crate) fn size(&self) -> usize {
        let texts = [&self.stdout, &self.stderr, &self.error].into_iter().flatten();
        64 + texts.map(String::len).sum::<usize>()
    }
}
