//! What the guest runners share. A runner starts ahead of a request, and waits for its code on a pipe.

use std::collections::BTreeMap;
use std::ffi::OsString;

use serde::Serialize;
use xxhash_rust::const_xxh64::xxh64;

use crate::error::{Error, Result};
use crate::policy::{EnvName, EnvValue};

/// One of a runner's files.
pub struct GuestFile {
    pub name: &'static str,
    pub text: &'static str,
    /// Of both, so that a start need not read the text.
    pub hash: u64,
}

impl GuestFile {
    pub const fn new(name: &'static str, text: &'static str) -> Self {
        Self { name, text, hash: xxh64(text.as_bytes(), xxh64(name.as_bytes(), 0)) }
    }
}

/// The named files of the `guest` folder beside the caller.
macro_rules! guest_files {
    ($($name:literal)*) => {
        const { &[$(GuestFile::new($name, include_str!(concat!("guest/", $name)))),*] }
    };
}
pub(super) use guest_files;

/// How code is run.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// For its entry function's result.
    Handler,
    Program,
}

/// What a runner is told beside the code.
#[derive(Default, Serialize)]
pub struct RunnerOptions {
    /// It may answer that it needs packages, in place of running the code.
    pub ask: bool,
    /// The requirements that are met.
    pub have: Vec<String>,
    /// It is to serve further requests.
    pub session: bool,
    /// The call's timeout.
    pub timeout_ms: u64,
    /// Since the session's last call.
    pub packages_changed: bool,
    /// The call's own variables, for an interpreter that was started without them.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<EnvName, EnvValue>,
    /// It is to run nothing, and to answer with a NUL and then the packed files that it built.
    #[serde(skip)]
    pub builds_only: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cell: Option<Cell>,
}

/// Has a session's interpreter run code as a notebook does. It calls no entry function, keeps standard error apart, and
/// replies with a [`CellReport`](crate::protocol::CellReport).
#[derive(Debug, Clone, Serialize)]
pub struct Cell {
    /// Names its interpreter.
    #[serde(skip)]
    pub context: String,
    /// Where that starts.
    #[serde(skip)]
    pub cwd: std::path::PathBuf,
    /// Variables for this cell alone.
    pub env: super::layout::Variables,
}

/// The request of a runner that reads JSON: a header line, the code, then the params.
pub struct JsonRequest<'a> {
    pub code: &'a str,
    pub args: &'a [String],
    /// For a handler.
    pub params: Option<&'a str>,
    pub typescript: bool,
}

impl JsonRequest<'_> {
    /// All but a handler's params, which may be large and so are sent from where they are.
    pub fn encode(&self, options: &RunnerOptions) -> Vec<u8> {
        #[derive(Serialize)]
        struct Header<'a> {
            mode: Mode,
            typescript: bool,
            args: &'a [String],
            code_bytes: usize,
            params_bytes: usize,
            #[serde(flatten)]
            options: &'a RunnerOptions,
        }
        let params = self.params.unwrap_or("{}");
        let header = Header {
            mode: if self.params.is_some() { Mode::Handler } else { Mode::Program },
            typescript: self.typescript,
            args: self.args,
            code_bytes: self.code.len(),
            params_bytes: params.len(),
            options,
        };
        let rest = if self.params.is_some() { "" } else { params };
        [&serde_json::to_string(&header).expect("plain data"), "\n", self.code, rest].concat().into_bytes()
    }
}

/// The request of a runner that is written in bash: each field ends in a NUL, and the body is the rest.
pub fn encode_fields<'a>(fields: impl IntoIterator<Item = &'a str>, body: &'a str) -> Result<Vec<u8>> {
    let parts: Vec<&str> = fields.into_iter().chain([body]).collect();
    if parts.iter().any(|part| part.contains('\0')) {
        return Err(Error::new("the code and its arguments cannot hold a NUL character"));
    }
    Ok(parts.join("\0").into_bytes())
}

/// The command for a runner that is written in bash. It is one line, so that errors carry the code's line numbers.
pub fn bash_runner(script: &str) -> Vec<OsString> {
    let lines: Vec<&str> = script.lines().filter(|line| !line.starts_with('#')).collect();
    bash(&lines.join("; "), "bash")
}

/// The command that runs `script`, with `name` as its `$0`.
pub fn bash(script: &str, name: &str) -> Vec<OsString> {
    ["/bin/bash", "-c", script, name].map(OsString::from).into()
}

/// Code as its author meant it: without a byte order mark, CRLF line ends, or a Markdown fence around it.
pub fn clean_source(code: &str) -> String {
    let code = code.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let fenced = || {
        let (opening, rest) = code.trim().split_once('\n')?;
        let fence = &opening[..opening.find(|c| c != '`').unwrap_or(opening.len())];
        if fence.len() >= 3 { rest.strip_suffix(fence).map(String::from) } else { None }
    };
    fenced().unwrap_or(code)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_fence_around_everything_is_removed() {
        assert_eq!(clean_source("\u{feff}\r\n```python\r\nx = 1\r\n```\r\n"), "x = 1\n");
        assert_eq!(clean_source("````\ns = '''\n```\n'''\n````"), "s = '''\n```\n'''\n");
        assert_eq!(clean_source("`a\nb`"), "`a\nb`");
    }
}
