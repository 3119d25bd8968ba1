//! A package's name and version, and nothing else: a URL, a path or an option could make an installer run code.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Manager;
use crate::error::{Error, Result};

const LONGEST: usize = 256;

/// Stored as `MANAGER:REQUIREMENT`, and checked again when read.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Requirement {
    pub manager: Manager,
    /// In its canonical spelling.
    pub name: String,
    /// What follows the name in the manager's own syntax, such as `[extra]>=2` or `@^4`.
    pub rest: String,
}

impl Requirement {
    /// Reads `text` in the manager's own syntax. A separate `version` may be bare, such as `1.2`.
    pub fn parse(manager: Manager, text: &str, version: Option<&str>) -> Result<Self> {
        let version = version
            .map(str::trim)
            .filter(|version| !version.is_empty() && !version.eq_ignore_ascii_case("latest"));
        let joint = match (manager, version) {
            (_, None) => "",
            (Manager::Pip, Some(version)) if version.starts_with(['=', '<', '>', '~', '!']) => "",
            (Manager::Pip, _) => "==",
            (Manager::Go, Some(version))
                if version.starts_with(|c: char| c.is_ascii_digit()) && version.contains('.') =>
            {
                "@v"
            }
            _ => "@",
        };
        let whole = format!("{}{joint}{}", text.trim(), version.unwrap_or_default());
        let parts = match manager {
            Manager::Pip => pip(&whole),
            Manager::Npm => npm(&whole),
            Manager::Go => go(&whole),
        };
        // As it will be stored, since it is checked again when it is read.
        if parts.as_ref().is_some_and(|(name, rest)| name.len() + rest.len() > LONGEST) {
            return Err(Error::new(format!("a package's name and version are at most {LONGEST} bytes")));
        }
        parts.map(|(name, rest)| Self { manager, name, rest }).ok_or_else(|| {
            Error::new(format!(
                "`{:.100}` is not a {manager} package's name and version",
                whole.escape_debug().to_string()
            ))
            .hint("URLs, paths, git specs and options are refused")
        })
    }

    /// Whether `pattern`, a name in which a final `*` stands for any ending, covers this package.
    /// After `MANAGER:`, it is for that manager alone.
    pub fn matches(&self, pattern: &str) -> bool {
        let pattern = match pattern.split_once(':') {
            Some((manager, rest)) if Manager::named(manager) == Some(self.manager) => rest,
            _ => pattern,
        };
        let canonical = |name: &str| {
            if self.manager == Manager::Pip { canonical_distribution(name) } else { name.into() }
        };
        match pattern.strip_suffix('*') {
            Some(start) => self.name.starts_with(&canonical(start)),
            None => self.name == canonical(pattern),
        }
    }
}

fn made_of(text: &str, others: &str) -> bool {
    text.chars().all(|c| c.is_ascii_alphanumeric() || others.contains(c))
}

fn is_word(text: &str, others: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric()) && made_of(text, others)
}

/// PEP 503's spelling.
pub(super) fn canonical_distribution(name: &str) -> String {
    let mut letters: Vec<char> =
        name.chars().map(|c| if "._".contains(c) { '-' } else { c.to_ascii_lowercase() }).collect();
    letters.dedup_by(|a, b| (*a, *b) == ('-', '-'));
    letters.into_iter().collect()
}

fn pip(text: &str) -> Option<(String, String)> {
    let (wanted, marker) =
        text.split_once(';').map_or((text, None), |(wanted, marker)| (wanted, Some(marker.trim())));
    let (name, rest) = wanted.split_at(
        wanted.find(|c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c)).unwrap_or(wanted.len()),
    );
    // Without its space, `==1 2` would name another version.
    let words: Vec<&str> = rest.split(' ').filter(|word| !word.is_empty()).collect();
    let is_inner = |c: char| c.is_ascii_alphanumeric() || c == '.';
    if words.windows(2).any(|pair| pair[0].ends_with(is_inner) && pair[1].starts_with(is_inner)) {
        return None;
    }
    let rest = words.concat();
    let (extras, versions) =
        rest.strip_prefix('[').map_or(Some(("", &*rest)), |rest| rest.split_once(']'))?;
    let versions_fit = versions.is_empty()
        || versions
            .split(',')
            .all(|each| each.starts_with(['=', '<', '>', '~', '!']) && made_of(each, "=<>~!.*+-"));
    // uv would take these for files.
    let is_archive = [".whl", ".zip", ".gz", ".tgz", ".bz2", ".xz", ".zst", ".tar"]
        .iter()
        .any(|ending| format!("{name}{rest}").to_lowercase().ends_with(ending));
    let fits = is_word(name, "._-")
        && made_of(extras, ",._-")
        && versions_fit
        && !is_archive
        && marker.is_none_or(|marker| made_of(marker, " _.<>=!~'\"()-"));
    fits.then(|| {
        (canonical_distribution(name), marker.map_or(rest.clone(), |marker| format!("{rest}; {marker}")))
    })
}

fn npm(text: &str) -> Option<(String, String)> {
    let (registry, text) = text
        .strip_prefix("jsr:")
        .map_or(("", text.strip_prefix("npm:").unwrap_or(text)), |text| ("jsr:", text));
    let (name, rest) =
        text.split_at(text.match_indices('@').map(|(at, _)| at).find(|at| *at > 0).unwrap_or(text.len()));
    let name_fits = match name.strip_prefix('@') {
        Some(scoped) => {
            scoped.split_once('/').is_some_and(|(scope, name)| is_word(scope, "._-") && is_word(name, "._-"))
        }
        None => is_word(name, "._-") && registry.is_empty(),
    };
    let range_fits = rest
        .strip_prefix('@')
        .is_none_or(|range| !range.is_empty() && !range.starts_with('.') && made_of(range, ".*^~<>=|+- "));
    (name_fits && range_fits).then(|| (format!("{registry}{name}"), rest.into()))
}

fn go(text: &str) -> Option<(String, String)> {
    let (path, rest) = text.split_at(text.find('@').unwrap_or(text.len()));
    let has_host = path.split('/').next().is_some_and(|host| host.contains('.'));
    let path_fits = has_host && path.split('/').all(|part| is_word(part, "._~-") && !part.contains(".."));
    (path_fits && rest.strip_prefix('@').is_none_or(|version| is_word(version, ".+-")))
        .then(|| (path.into(), rest.into()))
}

impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.name, self.rest)
    }
}

impl From<Requirement> for String {
    fn from(requirement: Requirement) -> Self {
        format!("{}:{requirement}", requirement.manager)
    }
}

impl TryFrom<String> for Requirement {
    type Error = String;

    /// With no manager in front, it is pip's.
    fn try_from(text: String) -> Result<Self, String> {
        let (manager, rest) = match text.split_once(':') {
            Some(("jsr", _)) => (Manager::Npm, &*text),
            Some((name, rest)) if let Some(manager) = Manager::named(name) => (manager, rest),
            _ => (Manager::Pip, &*text),
        };
        Self::parse(manager, rest, None).map_err(|error| error.message)
    }
}

#[cfg(test)]
mod tests {
    use super::Manager::{Go, Npm, Pip};
    use super::*;

    #[test]
    fn names_and_versions_are_read_and_survive_storage() {
        for (manager, text, version, shown) in [
            (Pip, " Ruamel.YAML ", None, "ruamel-yaml"),
            (Pip, "numpy", Some("1.26.*"), "numpy==1.26.*"),
            (
                Pip,
                "httpx[http2] >= 0.2, <1 ;python_version<'3.12'",
                None,
                "httpx[http2]>=0.2,<1; python_version<'3.12'",
            ),
            (Npm, "npm:@types/node", Some("^20 || 22"), "@types/node@^20 || 22"),
            (Npm, "jsr:@std/path@1", Some("latest"), "jsr:@std/path@1"),
            (Go, "example.test/a/v2", Some("2.1.0"), "example.test/a/v2@v2.1.0"),
        ] {
            let parsed = Requirement::parse(manager, text, version).unwrap();
            assert_eq!(parsed.to_string(), shown);
            assert_eq!(Requirement::try_from(String::from(parsed.clone())), Ok(parsed));
        }
    }

    #[test]
    fn everything_else_is_refused() {
        let anywhere = [
            "",
            "-e",
            "--no-binary=x",
            ".",
            "./x",
            "../x",
            "/x",
            "a b",
            "a\nb",
            "https://a.test/x",
            "git+https://a.test/x",
            "a@file:x",
            "$(id)",
        ];
        let particular = [
            (Pip, "x.whl"),
            (Pip, "x-1.tar.gz"),
            (Pip, "x @ y"),
            (Pip, "x==1 2"),
            (Npm, "a/b"),
            (Npm, "a@."),
            (Npm, "a@npm:b"),
            (Go, "fmt"),
            (Go, "a.test/..."),
        ];
        for (manager, text) in Manager::ALL
            .into_iter()
            .flat_map(|manager| anywhere.map(|text| (manager, text)))
            .chain(particular)
        {
            let error = Requirement::parse(manager, text, None).unwrap_err();
            assert!(error.message.ends_with("package's name and version"), "{manager} {text}");
        }
    }

    #[test]
    fn whatever_is_read_survives_storage_and_is_no_option_path_or_url() {
        use crate::property::{cases, joined};
        let pieces = [
            "a", "B", "1", ".", "-", "_", " ", "==", ">", "[", "]", ",", ";", "@", "/", ":", "a.test/",
            "jsr:", "npm:", ".whl", "\n", "é",
        ];
        let mut read = 0;
        cases(10_000, |random| {
            let (text, version) = (joined(random, &pieces, 6), joined(random, &pieces, 1));
            for parsed in
                Manager::ALL.map(|it| Requirement::parse(it, &text, Some(&version))).into_iter().flatten()
            {
                let shown = parsed.to_string().replace("jsr:", "");
                assert!(!shown.starts_with(['-', '.', '/']) && !shown.contains([':', '\n']), "{shown}");
                assert_eq!(Requirement::try_from(String::from(parsed.clone())), Ok(parsed), "{text:?}");
                read += 1;
            }
        });
        assert!(read > 300, "{read}");
    }

    #[test]
    fn the_length_is_that_of_the_stored_form() {
        let parse = |length| Requirement::parse(Pip, &format!("{};m", "a".repeat(length)), None);
        assert_eq!(Requirement::try_from(String::from(parse(253).unwrap())).unwrap().to_string().len(), 256);
        assert_eq!(parse(254).unwrap_err().message, "a package's name and version are at most 256 bytes");
    }
}
