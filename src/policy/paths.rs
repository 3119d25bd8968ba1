//! Paths as a policy writes them: from `/`, `~/` or the file's own folder, optional, or a pattern.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use glob::{MatchOptions, Pattern};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use toml::{Table, Value};

use super::AbsolutePath;
use crate::paths::{normalize, resolve};

/// In the value of `PATH`, these stand for what it would otherwise be.
const INHERITED_PATH: [&str; 2] = ["$PATH", "${PATH}"];

/// An entry of `read` or `write`. It is absolute once its policy is loaded.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct ShownPath {
    pub path: PathBuf,
    /// It is left out where the host lacks it.
    pub is_optional: bool,
}

impl From<PathBuf> for ShownPath {
    fn from(path: PathBuf) -> Self {
        Self { path, is_optional: false }
    }
}

impl TryFrom<String> for ShownPath {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let (text, is_optional) = split_optional(&text);
        if text.contains('*') {
            return Err(format!("`{text}` looks like a pattern, which only `hide` takes; name each path"));
        }
        Ok(Self { path: checked(text)?, is_optional })
    }
}

impl From<ShownPath> for String {
    fn from(ShownPath { path, is_optional }: ShownPath) -> Self {
        format!("{}{}", path.display(), if is_optional { "?" } else { "" })
    }
}

/// An entry of `hide`: a path, or a pattern.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct HiddenPath(pub PathBuf);

impl TryFrom<String> for HiddenPath {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        // What is hidden need never exist, so the mark changes nothing.
        let text = split_optional(&text).0;
        if text.contains('*') {
            if text.contains('{') {
                return Err(format!("`{text}` has braces, which patterns do not take; write each one out"));
            }
            Pattern::new(text).map_err(|error| format!("`{text}` is not a pattern: {}", error.msg))?;
            if text.starts_with("**/") || !text.contains('/') {
                return Ok(Self(format!("/**/{}", text.trim_start_matches("**/")).into()));
            }
        }
        checked(text).map(Self)
    }
}

impl HiddenPath {
    /// A name such as `[id]` is hidden both as it stands and as a pattern.
    pub fn is_pattern(&self) -> bool {
        has_wildcard(&self.0)
    }

    /// Follows the symlinks before its first wildcard, so it blocks.
    pub fn pattern(&self) -> Option<PathPattern> {
        let fixed = self.0.ancestors().find(|folder| !has_wildcard(folder)).filter(|_| self.is_pattern())?;
        let parts = self.0.strip_prefix(fixed).ok()?.iter().map(|part| match part.to_str()? {
            "**" => Some(None),
            part => Pattern::new(part).ok().map(Some),
        });
        Some(PathPattern { start: resolve(fixed), parts: parts.collect::<Option<_>>()? })
    }
}

/// A pattern, ready to be matched against real paths.
pub struct PathPattern {
    /// The folder before the first wildcard.
    pub start: PathBuf,
    /// `None` is `**`.
    parts: Vec<Option<Pattern>>,
}

/// How a path stands to a [`PathPattern`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum PathMatch {
    No,
    /// Something beneath it might match.
    Beneath,
    /// It matches, or a folder above it does.
    Yes,
}

impl PathPattern {
    pub fn compare(&self, path: &Path) -> PathMatch {
        let Ok(rest) = path.strip_prefix(&self.start) else { return PathMatch::No };
        // Each place in the pattern that the names so far can have led to.
        let mut places = vec![0];
        let mut names = rest.iter();
        loop {
            let mut next = 0;
            while let Some(&place) = places.get(next) {
                if matches!(self.parts.get(place), Some(None)) && !places.contains(&(place + 1)) {
                    places.push(place + 1);
                }
                next += 1;
            }
            if places.contains(&self.parts.len()) {
                return PathMatch::Yes;
            }
            let Some(name) = names.next().map(|name| name.to_string_lossy()) else {
                return if places.is_empty() { PathMatch::No } else { PathMatch::Beneath };
            };
            let advance = |place: &usize| match &self.parts[*place] {
                None => Some(*place),
                Some(part) => part.matches_with(&name, MatchOptions::new()).then_some(place + 1),
            };
            places = places.iter().filter_map(advance).collect();
            places.sort_unstable();
            places.dedup();
        }
    }
}

fn has_wildcard(path: &Path) -> bool {
    path.to_string_lossy().contains(['*', '?', '['])
}

fn split_optional(text: &str) -> (&str, bool) {
    text.strip_suffix('?').map_or((text, false), |text| (text, true))
}

/// Whether it starts at the home folder or at the policy's own.
pub fn is_portable(text: &str) -> bool {
    matches!(text.split('/').next(), Some("~" | "." | "..")) && !text.contains('\0')
}

fn checked(text: &str) -> Result<PathBuf, String> {
    if is_portable(text) {
        return Ok(text.into());
    }
    match AbsolutePath::try_from(PathBuf::from(text.replace('*', "x"))) {
        Ok(_) => Ok(Path::new(text).components().collect()),
        Err(_) => {
            Err(format!("`{text}` must be a path that starts with / and has no `..`, or with ~/ or ./"))
        }
    }
}

/// `text` as an absolute path, if it starts at the home folder or at `folder`.
pub fn anchored(text: &str, folder: &Path) -> Result<String, String> {
    let (path, is_optional) = split_optional(text);
    if !is_portable(path) {
        return Ok(text.into());
    }
    let path = match path.strip_prefix('~') {
        Some(rest) => {
            let home = std::env::home_dir().filter(|home| home.is_absolute());
            home.ok_or_else(|| format!("`{text}` needs a home folder, and HOME is not set"))?
                .join(rest.trim_start_matches('/'))
        }
        None => folder.join(path),
    };
    let path = normalize(&path);
    let path = path.to_str().ok_or_else(|| format!("`{text}` leads to a path that is not UTF-8"))?;
    Ok(format!("{path}{}", if is_optional { "?" } else { "" }))
}

/// Makes each path of a policy file in `folder` absolute. An error comes with its key.
pub fn anchor_all(table: &mut Table, folder: &Path) -> Result<(), ([&'static str; 2], String)> {
    for key in
        [["filesystem", "read"], ["filesystem", "write"], ["filesystem", "hide"], ["network", "secrets"]]
    {
        let list = table.get_mut(key[0]).and_then(|table| table.get_mut(key[1])?.as_array_mut());
        for entry in list.into_iter().flatten() {
            let entry = if entry.is_table() { entry.get_mut("file") } else { Some(entry) };
            if let Some(Value::String(text)) = entry {
                *text = anchored(text, folder).map_err(|error| (key, error))?;
            }
        }
    }
    // Without `$PATH` the value is taken as it stands.
    if let Some(search) = search_path(table).filter(|search| search.split(':').any(is_inherited)) {
        let folders: Result<Vec<_>, _> = search.split(':').map(|entry| anchored(entry, folder)).collect();
        *search = folders.map_err(|error| (["env", "PATH"], error))?.join(":");
    }
    Ok(())
}

/// The value of `env.PATH`.
pub fn search_path(table: &mut Table) -> Option<&mut String> {
    match table.get_mut("env")?.get_mut("PATH")? {
        Value::String(text) => Some(text),
        _ => None,
    }
}

fn is_inherited(entry: &str) -> bool {
    INHERITED_PATH.contains(&entry)
}

/// A value of `PATH`, with `inherited` in place of `$PATH`.
pub fn extend_search_path(value: &str, inherited: &str) -> String {
    let entries = value.split(':').map(|entry| if is_inherited(entry) { inherited } else { entry });
    entries.collect::<Vec<_>>().join(":")
}

impl JsonSchema for ShownPath {
    fn schema_name() -> Cow<'static, str> {
        "ShownPath".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let description =
            "A path from `/`, `~/` or `./`, this file's folder. A trailing `?` makes it optional.";
        json_schema!({ "type": "string", "description": description })
    }
}

impl JsonSchema for HiddenPath {
    fn schema_name() -> Cow<'static, str> {
        "HiddenPath".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let description =
            "A path from `/`, `~/` or `./`, this file's folder, or a pattern such as `./**/*.pem`.";
        json_schema!({ "type": "string", "description": description })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_matches_by_the_parts_of_a_path() {
        use PathMatch::*;
        for (pattern, path, expected) in [
            ("/no/*.pem", "/no/.a.pem", Yes),
            ("/no/*.pem", "/no/a.pem/inside", Yes),
            ("/no/*.pem", "/no/sub", No),
            ("/no/*/key", "/no/sub", Beneath),
            ("/no/**/k[ae]y", "/no/key", Yes),
            ("/no/**/**/k?y", "/no/a/b/key", Yes),
            ("/no/**/key", "/other/key", No),
            ("*.pem", "/any/where/a.pem", Yes),
            ("**/a/b", "/x/a/a/b", Yes),
            ("**/a/b", "/x/a/c", Beneath),
        ] {
            let compiled = HiddenPath::try_from(pattern.to_owned()).unwrap().pattern().unwrap();
            assert_eq!(compiled.compare(path.as_ref()), expected, "{pattern} on {path}");
        }
    }
}
