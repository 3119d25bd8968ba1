//! What the commands print, and the status of their own failure.

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use crate::error::{Context, Result};

/// The status of a failure that is ours and not the code's.
pub const OUR_FAILURE: u8 = 125;

static HAS_PRINTED: AtomicBool = AtomicBool::new(false);

/// Whether [`print`] has been used.
pub fn has_printed() -> bool {
    HAS_PRINTED.load(Ordering::Relaxed)
}

/// Writes a result to standard output. A reader that has left is not an error.
pub fn print(text: impl AsRef<[u8]>) -> Result<u8> {
    HAS_PRINTED.store(true, Ordering::Relaxed);
    match io::stdout().write_all(text.as_ref()).and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(error).cannot(|| "write to standard output")
        }
        _ => Ok(0),
    }
}

/// Writes a line to standard error, if anyone is there.
pub fn note(text: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "{text}");
}

/// Text from inside a sandbox, made safe to show as part of one of our own lines.
pub fn printable(text: &str) -> String {
    text.chars().flat_map(|c| if c.is_control() { c.escape_default().collect() } else { vec![c] }).collect()
}

/// As [`printable`], for text of several lines.
pub fn printable_lines(text: &str) -> String {
    text.lines().map(printable).collect::<Vec<_>>().join("\n")
}

/// Rows of equal length, in aligned columns.
pub fn table(rows: Vec<Vec<String>>) -> String {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<usize> = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
    let line = |row: &Vec<String>| {
        row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}  ")).collect::<String>()
    };
    rows.iter().map(|row| format!("{}\n", line(row).trim_end())).collect()
}
