//! A TOML file whose errors show their place and a hint.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use serde::de::DeserializeOwned;

use crate::error::{Context, Error, Result};

const MAX_BYTES: u64 = 1 << 20;

pub struct Document {
    /// How errors name it.
    pub label: String,
    pub text: String,
}

impl Document {
    pub fn read(path: &Path) -> Result<Self> {
        let label = path.display().to_string();
        let mut text = String::new();
        let read = File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_string(&mut text));
        if read.cannot(|| format!("read {label}"))? as u64 > MAX_BYTES {
            return Err(Error::new(format!("{label} is larger than 1 MiB")));
        }
        Ok(Self { label, text })
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        toml::from_str(&self.text).map_err(|error| {
            let offset = error.span().map_or(0, |span| span.start);
            if let Some(hint) = self.misplaced::<T>(offset) {
                return self.error_at(offset, "this line is read as part of the table above it").hint(hint);
            }
            let Some(UnknownName { kind, written, known }) = UnknownName::of(&error) else {
                return self.error_at(offset, error.message()).hint(
                    "the keys and their forms are in docs/reference/policy.md and docs/reference/config.md",
                );
            };
            let guess = nearest(written, known.iter().copied());
            self.error_at(offset, &format!("unknown {kind} `{written}`"))
                .hint(format!("did you mean `{guess}`? The {kind}s here are: {}", known.join(", ")))
        })
    }

    /// The fix for a line such as `limits.memory = "1GiB"`, which is right by itself but stands below a `[table]`.
    fn misplaced<T: DeserializeOwned>(&self, offset: usize) -> Option<String> {
        let start = self.text.get(..offset)?.rfind('\n')? + 1;
        let (above, rest) = self.text.split_at(start);
        let line = rest.lines().next()?.trim();
        let (table, setting) = line.split_once('.')?;
        let is_misplaced = table.chars().all(|c| c.is_ascii_lowercase() || c == '_')
            && above.lines().any(|line| line.trim_start().starts_with('['))
            && toml::from_str::<T>(line).is_ok();
        is_misplaced.then(|| {
            format!("write it under `[{table}]` as: {:.160}", setting.replace(char::is_control, " "))
        })
    }

    /// An error on the line of the key at `path`.
    pub fn error_at_key(&self, path: &[&str], message: &str) -> Error {
        let find = || {
            let root = toml::de::DeTable::parse(&self.text).ok()?;
            let first = root.get_ref().get(path[0])?;
            path[1..]
                .iter()
                .try_fold(first, |value, key| value.get_ref().get(key))
                .map(|value| value.span().start)
        };
        self.error_at(find().unwrap_or(0), message)
    }

    fn error_at(&self, offset: usize, message: &str) -> Error {
        let number =
            self.text.as_bytes()[..offset.min(self.text.len())].iter().filter(|byte| **byte == b'\n').count()
                + 1;
        // The fault may be a character that cannot be seen, such as a pasted no-break space.
        let show = |c: char| {
            let is_invisible = !" \t".contains(c) && (c.is_whitespace() || c.is_control());
            if is_invisible { c.escape_default().to_string() } else { c.to_string() }
        };
        let line: String =
            self.text.lines().nth(number - 1).unwrap_or("").chars().take(160).map(show).collect();
        Error::new(format!("{}:{number}: {message}\n{number:>5} | {line}", self.label))
    }
}

/// A key or a value that is not one of those allowed.
pub struct UnknownName<'a> {
    /// `key` or `value`.
    pub kind: &'static str,
    pub written: &'a str,
    pub known: Vec<&'a str>,
}

impl<'a> UnknownName<'a> {
    /// toml keeps only serde's wording: "unknown field `a`, expected one of `b`, `c`".
    pub fn of(error: &'a toml::de::Error) -> Option<Self> {
        let mut parts = error.message().split('`');
        let kind = match parts.next()? {
            "unknown field " => "key",
            "unknown variant " => "value",
            _ => return None,
        };
        let mut quoted = parts.step_by(2);
        Some(Self { kind, written: quoted.next()?, known: quoted.collect() })
    }
}

/// The known word most like `written`.
pub fn nearest<'a>(written: &str, known: impl Iterator<Item = &'a str>) -> &'a str {
    let written: String = written.chars().take(64).flat_map(char::to_lowercase).collect();
    let likeness = |word: &str| strsim::jaro_winkler(&written, word);
    known.max_by(|a, b| likeness(a).total_cmp(&likeness(b))).unwrap_or_default()
}
