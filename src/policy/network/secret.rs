//! An entry of `[[network.secrets]]`. It says where a value is kept, and never holds one.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Endpoint;
use super::text::written_as_text;

/// A credential that is put into the headers of requests to one host.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Secret {
    /// The environment variable in which the code finds the placeholder.
    pub env: Variable,
    /// The HTTPS host that gets the real value: `api.example.com`, or `api.example.com:8443`.
    pub host: Endpoint,
    /// The file that holds the value.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<SecretFile>,
    /// In place of `file`: the variable of the engine's own that holds it. If that is not set, the entry is left out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from_env: Option<Variable>,
}

impl Secret {
    pub fn file(&self) -> Option<&Path> {
        self.file.as_ref().map(AsRef::as_ref)
    }

    /// The value of `from_env`, if it has one.
    pub fn variable(&self) -> Option<String> {
        std::env::var(&self.from_env.as_ref()?.0).ok().filter(|value| !value.trim().is_empty())
    }

    /// Where the value is kept, in words.
    pub fn origin(&self) -> String {
        let variable = self.from_env.iter().map(|name| format!("${name}"));
        self.file.iter().map(SecretFile::to_string).chain(variable).collect()
    }
}

/// An environment variable's name.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Variable(String);

impl FromStr for Variable {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let starts_well = text.starts_with(|c: char| !c.is_ascii_digit());
        if starts_well && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
            return Ok(Self(text.into()));
        }
        Err(format!("`{text}` is not a variable's name: use letters, digits and `_`, with no digit first"))
    }
}

impl fmt::Display for Variable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// An absolute path, once its policy is loaded: a relative one would depend on where the daemon was started.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SecretFile(PathBuf);

impl AsRef<Path> for SecretFile {
    fn as_ref(&self) -> &Path {
        &self.0
    }
}

impl FromStr for SecretFile {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.starts_with('/') || crate::policy::paths::is_portable(text) {
            return Ok(Self(text.into()));
        }
        Err(format!("`{text}` is a relative path: start it with `/`"))
    }
}

impl fmt::Display for SecretFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.display().fmt(f)
    }
}

written_as_text!(Variable, SecretFile);
