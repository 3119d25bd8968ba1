//! Where a hint's line goes in a policy file that exists. TOML takes each table and key only once, and a line at the
//! end of a file belongs to its last table.

use std::path::Path;

use toml::de::DeTable;
use toml::{Table, Value};

use crate::policy::document::Document;

/// The edit to `file` that has the effect of the TOML `line`. What is to be pasted comes last.
pub fn edit_of(file: &Path, line: &str) -> String {
    placed(file, line).unwrap_or_else(|| format!("add to `{}`: {line}", file.display()))
}

fn placed(file: &Path, line: &str) -> Option<String> {
    // Opening a pipe a second time could wait for ever.
    if !file.is_file() {
        return None;
    }
    let Document { label, text } = Document::read(file).ok()?;
    let (table, settings) = line.parse::<Table>().ok()?.into_iter().next()?;
    let (key, value) = settings.as_table()?.iter().next()?;

    let at_top = format!("add at the top of `{label}`: {line}");
    let root = DeTable::parse(&text).ok()?;
    let Some(written) = root.get_ref().get(table.as_str()) else { return Some(at_top) };
    if written.get_ref().get(key.as_str()).is_some() {
        return Some(match value {
            Value::Array(items) => {
                format!("add to the list `{table}.{key}` in `{label}`: {}", items.first()?)
            }
            _ => format!("give `{table}.{key}` a new value in `{label}`: {value}"),
        });
    }
    Some(match text[written.span()].chars().next() {
        Some('[') => format!("add under `[{table}]` in `{label}`: {key} = {value}"),
        Some('{') => format!("add inside the braces of `{table}` in `{label}`: {key} = {value}"),
        _ => at_top,
    })
}
