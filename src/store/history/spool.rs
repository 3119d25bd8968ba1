//! `history.spool`: a line for each record that is not in the database yet.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::Record;
use crate::store::damaged::{keep_part, set_aside};

const FILE: &str = "history.spool";

/// Past this size it is time to move the records to the database.
pub const MAX_SIZE: u64 = 128 << 10;

/// Returns the file's new size.
pub fn append(state: &Path, records: &[Record]) -> io::Result<u64> {
    // A line that a full disk cut short must not swallow the next.
    let lines: String = records.iter().map(|record| format!("\n{}\n", record.to_line())).collect();
    let mut file = File::options().append(true).create(true).mode(0o600).open(state.join(FILE))?;
    file.lock()?;
    file.write_all(lines.as_bytes())?;
    Ok(file.metadata()?.len())
}

/// The file, locked, after its records were read.
pub struct Spool {
    state: PathBuf,
    file: File,
    bad_lines: Vec<u8>,
}

impl Spool {
    /// There is no spool to clear if the file is missing or empty.
    pub fn read(state: &Path) -> io::Result<(Option<Self>, Vec<Record>)> {
        let path = state.join(FILE);
        let mut file = match File::options().read(true).write(true).open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Default::default()),
            Err(error) if error.kind() == ErrorKind::IsADirectory => {
                return set_aside(state, &path, "it is a folder").map(|_| Default::default());
            }
            opened => opened?,
        };
        file.lock()?;
        let mut content = Vec::new();
        if file.read_to_end(&mut content)? == 0 {
            return Ok(Default::default());
        }
        let mut records = Vec::new();
        let mut bad_lines = Vec::new();
        for line in content.split_inclusive(|byte| *byte == b'\n') {
            match serde_json::from_slice(line) {
                Ok(record) => records.push(record),
                Err(_) if line.trim_ascii().is_empty() => {}
                Err(_) => bad_lines.extend(line),
            }
        }
        Ok((Some(Self { state: state.into(), file, bad_lines }), records))
    }

    /// Empties it in place, since another engine may be waiting for its lock.
    pub fn clear(self) -> io::Result<()> {
        let Self { state, file, bad_lines } = self;
        if !bad_lines.is_empty()
            && let Err(error) = keep_part(&state, &state.join(FILE), &bad_lines, "some lines are not records")
        {
            // They stay for the next try, without the records that have been written.
            file.write_all_at(&bad_lines, 0)?;
            file.set_len(bad_lines.len() as u64)?;
            return Err(error);
        }
        file.set_len(0)
    }
}
