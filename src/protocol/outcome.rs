//! What a caller gets back.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::cases::CaseResult;
use super::remedy::Remedy;
use crate::error::{Error, ErrorKind};
use crate::json;

/// The result of a run. As JSON it is the result object of the MCP tools and of `--json`.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Outcome {
    /// Whether `outcome` is [`Verdict::Ok`].
    pub success: bool,
    /// How the run ended.
    pub outcome: Verdict,
    /// What the entry function returned. Handlers only.
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "null_is_a_value")]
    pub result: Option<Value>,
    /// The same as JSON text, which is all that the daemon needs. While this is set, `result` is null.
    #[serde(skip)]
    pub(crate) raw_result: Option<String>,
    #[serde(skip)]
    pub(crate) cell: Option<Box<CellReport>>,
    /// Everything printed or logged, a line an entry. Handlers only.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub logs: Option<Vec<String>>,
    /// Standard output. Programs and shell commands only.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stdout: Option<String>,
    /// Standard error. Programs and shell commands only.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stderr: Option<String>,
    /// The exit status, or 128 plus the signal. Programs and shell commands only.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<u8>,
    /// What went wrong, for a model to act on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// The name of the error number, such as `ENOENT`, if a file could not be used or a command executed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub errno: Option<String>,
    /// The parts of `error`, where the failure is ours and not the code's.
    #[serde(skip)]
    pub(crate) cause: Option<Box<Error>>,
    /// Something that the caller would not expect, such as a session that lost its variables.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub notice: Option<String>,
    /// The code ended with some of its processes still running.
    #[serde(skip)]
    pub(crate) left_running: bool,
    /// How many of `cases` are `ok`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub passed: Option<u64>,
    /// One for each case of the call, in its order. None if the program does not compile.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub cases: Vec<CaseResult>,
    /// Packages that this call added, with their versions.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub installed: Vec<String>,
    /// Figures and images that the code showed or returned. Over MCP they are image blocks.
    #[serde(skip)]
    pub images: Vec<Image>,
    /// Bytes left out of the middle of each stream that was cut.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub truncated: BTreeMap<String, u64>,
    /// What the sandbox refused.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub denials: Vec<Denial>,
    /// The regular files that the run wrote in a persistent workspace, by their paths within it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<String>,
    /// How many more it wrote than `files` has room for.
    #[serde(skip_serializing_if = "is_zero")]
    pub files_omitted: u64,
    /// How many calls the code made to upstream tools.
    #[serde(skip_serializing_if = "is_zero")]
    pub tool_calls: u64,
    /// Each of them, for the history.
    #[serde(skip)]
    pub(crate) tool_records: Vec<Value>,
    /// From admission to the result.
    pub duration_ms: f64,
    /// User and system time of the whole process tree, the runtime's start included.
    pub cpu_ms: f64,
    /// The most memory seen in use.
    pub peak_memory_bytes: u64,
    /// Names the run in the history and the logs.
    pub run_id: String,
}

/// What a notebook's cell showed and raised.
#[derive(Debug, Clone, Default, Deserialize)]
#[cfg_attr(not(feature = "http"), expect(dead_code))]
pub(crate) struct CellReport {
    /// Each in all its forms, such as `text`, `html` and `png`.
    pub results: Vec<serde_json::Map<String, Value>>,
    /// Its name and its message.
    pub error: Option<(String, String)>,
}

/// A picture from a run.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Image {
    /// The bytes of a PNG file.
    pub png: Vec<u8>,
}

impl Image {
    pub(crate) fn from_base64(text: &str) -> Option<Self> {
        BASE64_STANDARD
            .decode(text)
            .ok()
            .filter(|bytes| bytes.starts_with(b"\x89PNG"))
            .map(|png| Self { png })
    }

    pub(crate) fn to_base64(&self) -> String {
        BASE64_STANDARD.encode(&self.png)
    }
}

/// How a run ended.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Verdict {
    /// The code ran to its end without an error.
    Ok,
    /// The code raised, exited with a failure, or was killed by a signal.
    #[default]
    Error,
    /// It ran out of wall time.
    Timeout,
    /// It passed the memory limit.
    Memory,
    /// It passed the limit on bytes or files.
    Disk,
    /// It passed the limit on CPU time.
    CpuTime,
    /// The caller gave up, or the engine stopped.
    Cancelled,
    /// The call is not permitted, and none of its code ran.
    Refused,
    /// The sandbox could not be built, and none of the code ran.
    SetupFailed,
}

/// Something that the sandbox refused.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Denial {
    /// What sort of thing it was.
    pub kind: DenialKind,
    /// The path, host, system call or limit.
    pub target: String,
    /// Why, and the argument, flag or narrowest policy line that would allow it.
    pub hint: String,
    #[serde(skip)]
    pub(crate) remedy: Option<Box<Remedy>>,
}

impl Denial {
    /// One whose hint is the same for every reader.
    pub(crate) fn new(kind: DenialKind, target: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { kind, target: target.into(), hint: hint.into(), remedy: None }
    }
}

/// The sort of thing in a [`Denial`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum DenialKind {
    /// A path that is read-only, or not shared with the run.
    File,
    /// A host or address.
    Network,
    /// A system call.
    Syscall,
    /// A limit that was reached.
    Limit,
    /// A package that may not be installed.
    Package,
    /// An upstream tool, or a limit on calling them.
    Tool,
}

impl Outcome {
    /// The result object. A handler's always has `error`, which is null on success.
    pub fn to_json(&self) -> Value {
        match self.raw_result {
            Some(_) => json::to_value(&self.to_text()),
            None => serde_json::to_value(self.object()),
        }
        .expect("an outcome is plain data")
    }

    /// As [`Self::to_json`], without building a tree.
    pub(crate) fn to_text(&self) -> String {
        let text = serde_json::to_string(&self.object()).expect("an outcome is plain data");
        match (&self.raw_result, text.split_once(r#""result":null"#)) {
            (Some(result), Some((before, after))) => format!(r#"{before}"result":{result}{after}"#),
            _ => text,
        }
    }

    /// The reverse of [`Self::to_text`].
    pub(crate) fn from_text(text: &str) -> serde_json::Result<Self> {
        let mut object = json::to_value(text)?;
        // To deserialize it once more would misread what `to_value` has read.
        let result = object.as_object_mut().and_then(|object| object.remove("result"));
        Ok(Self { result, ..serde_json::from_value(object)? })
    }

    fn object(&self) -> impl Serialize {
        #[derive(Serialize)]
        struct Object<'a> {
            #[serde(flatten)]
            outcome: &'a Outcome,
            #[serde(skip_serializing_if = "Option::is_none")]
            error: Option<()>,
        }
        Object { outcome: self, error: (self.logs.is_some() && self.error.is_none()).then_some(()) }
    }

    /// About how many bytes its large parts take.
    pub(crate) fn size(&self) -> usize {
        let streams = [&self.stdout, &self.stderr, &self.error].into_iter().flatten().map(String::len);
        let logs = self.logs.iter().flatten().map(|line| line.len() + 3);
        let images = self.images.iter().map(|image| image.png.len());
        let result = self.raw_result.iter().map(String::len);
        streams.chain(logs).chain(images).chain(result).chain(self.cases.iter().map(CaseResult::size)).sum()
    }

    /// Fills in `result`, for a caller in this process.
    pub(crate) async fn with_value(mut self) -> Self {
        if let Some(raw) = self.raw_result.take() {
            self.result = json::offload(raw.len(), move || json::to_value(&raw).ok()).await;
        }
        self
    }

    pub(crate) fn set_errno(&mut self, errno: nix::errno::Errno) {
        self.errno = Some(format!("{errno:?}"));
    }

    pub(crate) fn add_notice(&mut self, notice: String) {
        self.notice = Some(match self.notice.take() {
            Some(earlier) => format!("{earlier}\n{notice}"),
            None => notice,
        });
    }

    pub(crate) fn failed(outcome: Verdict, error: impl ToString) -> Self {
        Self { outcome, error: Some(error.to_string()), ..Self::default() }
    }

    /// What went wrong, if anything did. Where that has no hint of its own, it gets the first denial's.
    pub(crate) fn to_error(&self) -> Option<Error> {
        let mut error = self.cause.as_deref().cloned().or_else(|| self.error.clone().map(Error::new))?;
        error.hint = error.hint.or_else(|| self.denials.first().map(|denial| denial.hint.clone()));
        Some(if self.outcome == Verdict::Refused { error.or_kind(ErrorKind::Refused) } else { error })
    }

    /// Adds the keys that a tool's result always has, which one that never ran still lacks.
    pub(crate) fn complete(&mut self, handler: bool) {
        self.success = self.outcome == Verdict::Ok;
        if handler {
            self.result.get_or_insert_default();
            self.logs.get_or_insert_default();
            self.exit_code = None;
        } else {
            self.stdout.get_or_insert_default();
            self.stderr.get_or_insert_default();
            self.exit_code.get_or_insert(125);
        }
    }
}

pub(crate) fn milliseconds(time: std::time::Duration) -> f64 {
    time.as_micros() as f64 / 1000.0
}

/// The name that a unit variant has in JSON.
pub(crate) fn label(variant: impl Serialize) -> String {
    serde_json::to_value(variant).ok().and_then(|name| name.as_str().map(String::from)).unwrap_or_default()
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

fn null_is_a_value<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(deserializer).map(Some)
}
