//! The root file system that a policy asks for.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const MAX_NAME: usize = 250;

/// The name of an image that was pulled or imported.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct ImageName(String);

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum RootMode {
    /// No run can change it.
    #[default]
    ReadOnly,
    /// The run is uid 0 with no capability, and its changes are its own. Needs an `image`.
    Writable,
}

impl RootMode {
    pub fn is_read_only(&self) -> bool {
        *self == Self::ReadOnly
    }
}

impl ImageName {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// Leaves out what Docker does, so that each spelling of a reference gives the same name.
impl FromStr for ImageName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut name = text.trim();
        for usual in ["index.docker.io/", "docker.io/", "library/"] {
            name = name.trim_start_matches(usual);
        }
        let name = name.trim_end_matches(":latest");
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-/:@".contains(c);
        if name.len() > MAX_NAME || !name.starts_with(char::is_alphanumeric) || !name.chars().all(is_plain) {
            return Err(format!(
                "an image's name is 1 to {MAX_NAME} letters, digits or any of `._-/:@`, and starts with a letter or digit"
            ));
        }
        Ok(Self(name.into()))
    }
}

impl TryFrom<String> for ImageName {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for ImageName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_of_a_reference_gives_one_name() {
        let name = |text: &str| text.parse::<ImageName>().map(|name| name.0).ok();
        for text in ["debian", " debian:latest ", "library/debian", "docker.io/library/debian:latest"] {
            assert_eq!(name(text).as_deref(), Some("debian"));
        }
        assert_eq!(name("localhost:5000/library/a:1").as_deref(), Some("localhost:5000/library/a:1"));
        for text in ["", "..", "/a", "a b", "a+b", "é", &"a".repeat(251)] {
            assert_eq!(name(text), None, "{text}");
        }
    }
}
