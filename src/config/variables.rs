//! Values for `${VAR}`: those of an env file, then the process's own.

use std::collections::BTreeMap;
use std::path::Path;

use crate::error::{Error, Result};
use crate::policy::document::Document;

/// Not `Debug`, since the values are keys.
#[derive(Default)]
pub struct EnvFile(pub BTreeMap<String, String>);

impl EnvFile {
    pub fn read(file: &Path) -> Result<Self> {
        let text = Document::read(file)?.text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        let pairs = dotenvy::from_read_iter(text.as_bytes()).enumerate().map(|(before, pair)| {
            // The parser's own message would quote the key.
            pair.map_err(|_| {
                Error::new(format!("{}: entry {} is not NAME=VALUE", file.display(), before + 1))
                    .hint("put a value that has spaces, quotes or `$` in single quotes")
            })
        });
        pairs.collect::<Result<_>>().map(Self)
    }

    pub fn get(&self, name: &str) -> Option<String> {
        self.0.get(name).cloned().or_else(|| std::env::var(name).ok())
    }
}
