//! Languages that only compile and run. Each is a few lines of `builtin.toml` or of the config.
//!
//! One toolchain and one runner serve them all, and the definition travels with the code.

use std::ffi::OsString;

use super::definitions::InstalledLanguage;
use super::runner::{RunnerOptions, bash, bash_runner, encode_fields};
use super::toolchain::{Code, Dialect, RunnerSetup, Standalone, Toolchain};
use crate::error::Result;
use crate::sandbox::pack_file;

/// Contest solutions recurse deeply, and judges let them. Only what is used counts as memory.
const STACK: u64 = 256 << 20;

struct Defined;

pub static DEFINED: Dialect = Dialect {
    toolchain: &Defined,
    names: &[],
    endings: &[],
    script_endings: &[],
    interpreters: &[],
    handler_tool: None,
    sample: "",
};

impl Toolchain for Defined {
    fn name(&self) -> &'static str {
        "defined"
    }

    fn dialects(&self) -> &'static [&'static Dialect] {
        &[]
    }

    fn start_runner(&self, setup: RunnerSetup) {
        setup.command.argv = bash_runner(include_str!("runner.sh"));
        setup.command.stack = Some(STACK);
    }

    fn encode(&self, code: &Code, options: &RunnerOptions) -> Result<Vec<u8>> {
        let InstalledLanguage { definition, search, .. } = language_of(code);
        let first: [&str; 6] = [
            &options.builds_only.to_string(),
            search,
            &definition.file.0,
            definition.compile.as_ref().map_or("", |command| &command.0),
            &definition.run.0,
            &code.args.len().to_string(),
        ];
        encode_fields(first.into_iter().chain(code.args.iter().map(String::as_str)), code.text)
    }

    fn standalone(&self, code: &Code) -> Option<Standalone> {
        let InstalledLanguage { definition, search, .. } = language_of(code);
        let files = definition.compile.is_none().then(|| {
            let mut files = Vec::new();
            pack_file(&mut files, definition.file.0.as_ref(), code.text.as_bytes());
            files
        });
        Some(Standalone { argv: argv_of(&definition.run.0), search: search.clone(), files })
    }

    fn may_start_jobs(&self, _: &str) -> bool {
        false
    }
}

fn language_of<'a>(code: &Code<'a>) -> &'a InstalledLanguage {
    code.defined.expect("it was looked up before the call")
}

/// A command of plain words needs no shell, which would take longer than many programs do.
fn argv_of(command: &str) -> Vec<OsString> {
    if command.chars().all(|c| c.is_ascii_alphanumeric() || " /._-+:,=@".contains(c)) {
        return command.split_whitespace().map(OsString::from).collect();
    }
    bash(&format!(r#"exec {command} "$@""#), "bash")
}
