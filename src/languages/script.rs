//! Scripts that are given as files: which runtime takes one, what it may import, and how its files reach a sandbox.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::registry::dialects;
use super::runner::bash;
use super::toolchain::{Dialect, Toolchain};
use crate::json::without_bom;

fn has_ending(file: &Path, endings: &[&str]) -> bool {
    file.extension().is_some_and(|own| endings.iter().any(|ending| own.eq_ignore_ascii_case(ending)))
}

fn is_source(dialect: &Dialect, file: &Path) -> bool {
    has_ending(file, dialect.endings) || has_ending(file, dialect.script_endings)
}

/// The language of a file whose text a runner can take.
pub fn dialect_of(file: &Path) -> Option<&'static Dialect> {
    dialects().find(|dialect| has_ending(file, dialect.endings))
}

/// By the file's ending, or else by its `#!` line.
pub fn toolchain_for(file: &Path, content: &[u8]) -> Option<&'static dyn Toolchain> {
    let by_first_line = || {
        let line = without_bom(content).strip_prefix(b"#!")?.split(|byte| *byte == b'\n').next()?;
        str::from_utf8(line).ok()?.split(['/', ' ', '\t', '\r']).find_map(|word| {
            let name = word.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
            dialects().find(|dialect| dialect.interpreters.contains(&name))
        })
    };
    let dialect = dialects().find(|dialect| is_source(dialect, file)).or_else(by_first_line)?;
    Some(dialect.toolchain)
}

/// Whether a script can get this file by importing it. `path` is from the script's folder.
pub fn may_import(toolchain: &dyn Toolchain, path: &Path) -> bool {
    let is_plain = path.is_relative() && path.iter().all(|part| !part.as_bytes().starts_with(b"."));
    let is_code = toolchain.dialects().iter().any(|dialect| is_source(dialect, path));
    is_plain && (is_code || has_ending(path, toolchain.data_endings()))
}

/// `argv`, made to wait until the files on its request pipe are in `/code`.
pub fn after_unpacking(argv: Vec<OsString>) -> Vec<OsString> {
    [bash(include_str!("unpack.sh"), "sandboxctl"), argv].concat()
}
