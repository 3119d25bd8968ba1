//! Shell commands and scripts, on the host's bash.

use std::ffi::OsString;

use super::runner::{RunnerOptions, bash, bash_runner, encode_fields};
use super::toolchain::{Code, Dialect, RunnerSetup, Toolchain};
use crate::error::Result;
use crate::json::without_bom;

pub struct Shell;

pub static BASH: Dialect = Dialect {
    toolchain: &Shell,
    names: &["bash", "sh", "shell"],
    endings: &["sh"],
    script_endings: &["bash"],
    interpreters: &["sh", "bash"],
    handler_tool: None,
    sample: "echo $((6 * 7))",
};

impl Toolchain for Shell {
    fn name(&self) -> &'static str {
        "shell"
    }

    fn dialects(&self) -> &'static [&'static Dialect] {
        static ALL: [&Dialect; 1] = [&BASH];
        &ALL
    }

    fn needs_program(&self) -> Option<&'static str> {
        Some("/bin/bash")
    }

    fn code_variables(&self) -> &'static [&'static str] {
        &["BASH_ENV"]
    }

    fn start_runner(&self, setup: RunnerSetup) {
        let script = if setup.in_session { include_str!("session.sh") } else { include_str!("runner.sh") };
        setup.command.argv = bash_runner(script);
    }

    fn encode(&self, code: &Code, options: &RunnerOptions) -> Result<Vec<u8>> {
        if code.args.is_empty() && options.env.is_empty() {
            return encode_fields([code.cwd], code.text);
        }
        // On the script's first line, so that errors have its own line numbers.
        let mut script = String::new();
        // What the session's last command left has replaced those that bash was started with.
        for (name, value) in &options.env {
            script += &format!("builtin export -- {}={} 2>/dev/null; ", quote(&name.0), quote(&value.0));
        }
        let words: String = code.args.iter().map(|word| format!(" {}", quote(word))).collect();
        encode_fields([code.cwd], &format!("{script}builtin set --{words}; {}", code.text))
    }

    fn scan_command(&self) -> Vec<OsString> {
        bash(include_str!("scan.sh"), "sandboxctl")
    }

    fn script_command(&self, _: bool) -> Vec<OsString> {
        vec!["/bin/bash".into()]
    }

    fn clean_script(&self, content: &[u8]) -> Vec<u8> {
        with_unix_line_endings(without_bom(content))
    }
}

fn quote(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}

/// bash takes a carriage return for part of a word.
fn with_unix_line_endings(script: &[u8]) -> Vec<u8> {
    // Such as an installer with an archive at its end.
    if script.contains(&0) {
        return script.into();
    }
    if !script.contains(&b'\n') {
        return script.iter().map(|byte| if *byte == b'\r' { b'\n' } else { *byte }).collect();
    }
    let lines = || script.split_inclusive(|byte| *byte == b'\n');
    let is_saved_so =
        lines().find(|line| !line.starts_with(b"#!")).is_some_and(|line| line.ends_with(b"\r\n"));
    // In a file that was saved with LF, those of a here-document are data.
    if !is_saved_so && script.windows(2).any(|pair| pair == b"<<") {
        return script.into();
    }
    let parts = lines().flat_map(|line| line.strip_suffix(b"\r\n").map_or([line, b""], |text| [text, b"\n"]));
    parts.flatten().copied().collect()
}
