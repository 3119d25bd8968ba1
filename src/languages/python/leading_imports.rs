//! The imports that a Python script starts with, which a parked interpreter can do ahead of the next such script.

use crate::languages::package_manager::listed_words;
use crate::languages::runner::Mode;

const MAX_LINES: usize = 128;
const MAX_STATEMENT: usize = 1024;

/// The runner goes by the same list for what these import in turn.
const LIBRARIES: &str = include_str!("guest/_sandboxd/libraries.txt");

/// Modules that the runner has loaded anyway, or that load in no time.
const QUICK: [&str; 14] = [
    "__future__",
    "builtins",
    "collections",
    "enum",
    "functools",
    "io",
    "itertools",
    "json",
    "math",
    "operator",
    "os",
    "re",
    "sys",
    "time",
];

/// The slow imports that `code` starts with, one module to a statement and without aliases.
///
/// They end before the first statement that might be anything but the import of a known library, since that
/// one could change how a later import goes.
pub fn leading_imports(code: &str) -> Vec<String> {
    let statements = leading_statements(code);
    let imports = statements.iter().map_while(|statement| parse(statement)).flatten();
    let is_quick = |import: &String| QUICK.contains(&library_of(import));
    imports
        .take_while(|import| is_quick(import) || is_known(library_of(import)))
        .filter(|import| !is_quick(import))
        .collect()
}

/// Whether the runner imports asyncio before the script starts: for an async entry function, or a top-level `await`.
pub fn needs_event_loop(code: &str, mode: Mode) -> bool {
    let has_async_entry = || code.contains("async def handler(") || code.contains("async def main(");
    let awaits = |line: &str| {
        let statement = line.split(['#', '"', '\'', ':']).next().unwrap_or_default();
        !line.starts_with([' ', '\t']) && statement.split([' ', '(', '=']).any(|word| word == "await")
    };
    mode == Mode::Handler && (has_async_entry() || code.contains("await ") && code.lines().any(awaits))
}

/// The first part of the module's name, in one of the statements that [`leading_imports`] gives.
pub fn library_of(import: &str) -> &str {
    import.split([' ', '.']).nth(1).unwrap_or_default()
}

fn is_known(library: &str) -> bool {
    listed_words(LIBRARIES).any(|name| name == library)
}

/// Without comments and the docstring. This is a filter on characters, which ends at any that an import cannot hold.
fn leading_statements(code: &str) -> Vec<String> {
    let mut statements = Vec::new();
    let mut open = String::new();
    let mut lines = code.lines().take(MAX_LINES);
    while let Some(line) = lines.next() {
        let quotes = ["\"\"\"", "'''"].into_iter().find(|quotes| line.starts_with(quotes));
        if let Some(quotes) = quotes {
            let mut text = std::iter::once(&line[quotes.len()..]).chain(&mut lines);
            let end = text.find_map(|line| line.split_once(quotes));
            if end.is_some_and(|(last, after)| !last.ends_with('\\') && after.trim().is_empty()) {
                continue;
            }
            break;
        }
        let (text, comment) = line.split_once('#').unwrap_or((line, ""));
        // A coding comment would change how the rest is read, and Python ends a line at a carriage return.
        let is_odd = comment.contains("coding") && !comment.contains("utf-8") || comment.contains('\r');
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "_., \t*();".contains(c);
        if is_odd || open.len() + text.len() > MAX_STATEMENT || !text.chars().all(is_plain) {
            break;
        }
        open = format!("{open} {text}");
        if !open.contains('(') || open.contains(')') {
            statements.extend(open.split(';').filter(|part| !part.trim().is_empty()).map(String::from));
            open.clear();
        }
    }
    statements
}

fn parse(statement: &str) -> Option<Vec<String>> {
    let spaced = statement.replace(['(', ')'], " ").replace(',', " , ");
    let words: Vec<&str> = spaced.split_whitespace().collect();
    let names = |list: &[&str]| -> Option<Vec<String>> {
        let items = list.split(|word| *word == ",").filter(|item| !item.is_empty());
        let name = |item: &[&str]| match item {
            [name] | [name, "as", _] => Some(name.to_string()),
            _ => None,
        };
        items.map(name).collect()
    };
    // Such a module is a program.
    if statement.contains("__main__") {
        return None;
    }
    match words[..] {
        ["import", ref list @ ..] => Some(names(list)?.iter().map(|name| format!("import {name}")).collect()),
        ["from", module, "import", ref list @ ..] => {
            Some(vec![format!("from {module} import {}", names(list)?.join(", "))])
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slow_imports_at_the_very_start_count_however_they_are_laid_out() {
        let code = "# note\n'''A script.\nimport yaml\n'''\nimport os, csv\n\nimport pandas as pd  # tables
from numpy.linalg import (\n    inv as i,\n    det,\n)\nimport gzip; gzip.open()\nimport bz2\n";
        let expected = ["import csv", "import pandas", "from numpy.linalg import inv, det", "import gzip"];
        assert_eq!(leading_imports(code), expected);
    }

    #[test]
    fn only_a_handler_that_is_sure_to_await_needs_an_event_loop() {
        for (code, expected) in [
            ("async def handler(params): pass", true),
            ("rows = await fetch()", true),
            ("print(await fetch())", true),
            ("async def fetch():\n    await other()", false),
            ("async def fetch(): await other()", false),
            ("# await it\nprint('we await it')", false),
        ] {
            assert_eq!(needs_event_loop(code, Mode::Handler), expected, "{code}");
            assert!(!needs_event_loop(code, Mode::Program));
        }
    }

    #[test]
    fn they_end_at_anything_that_could_change_a_later_import() {
        for between in [
            "os.environ['A'] = '1'",
            "import settings",
            "import os, settings, numpy",
            "from . import a",
            "from unittest import __main__",
            "'''text'''; setup()",
            "# a\rsetup()",
            "setup()",
        ] {
            assert_eq!(leading_imports(&format!("import csv\n{between}\nimport numpy")), ["import csv"]);
        }
    }
}
