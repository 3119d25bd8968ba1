//! Fills in a server's variables, and notes which values are keys.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::entry::{ServerEntry, scalar};
use super::server::{Protocol, ServerAddress, ServerProgram};
use crate::config::EnvFile;
use crate::error::{Error, Result};
use crate::policy::EnvValue;
use crate::policy::document::Document;

/// A setting with one of these in its name holds a key.
const KEY_WORDS: [&str; 8] = ["key", "token", "secret", "passw", "auth", "credential", "cookie", "_pat_"];

/// A shorter value would match ordinary text.
const MIN_KEY_BYTES: usize = 8;

/// A config in one of these belongs to the project around it.
const CLIENT_FOLDERS: [&str; 5] = [".vscode", ".cursor", ".gemini", ".codex", ".zed"];

pub struct Expander<'a> {
    variables: &'a EnvFile,
    folder: &'a Path,
    pub keys: BTreeSet<String>,
    /// The files that values came from.
    pub sources: Vec<PathBuf>,
}

impl<'a> Expander<'a> {
    pub fn new(variables: &'a EnvFile, folder: &'a Path) -> Self {
        Self { variables, folder, keys: BTreeSet::new(), sources: Vec::new() }
    }

    /// A file that holds keys.
    pub fn source(&mut self, path: &str) -> Result<PathBuf> {
        let path = path.strip_prefix("~/").map_or_else(|| path.into(), |rest| format!("${{HOME}}/{rest}"));
        let file = self.folder.join(self.expand(&path)?);
        self.sources.push(file.clone());
        Ok(file)
    }

    pub fn program(&mut self, entry: &ServerEntry, env_file: Option<&Path>) -> Result<ServerAddress> {
        let mut env = env_file.map(EnvFile::read).transpose()?.unwrap_or_default().0;
        env.extend(entry.env_vars.iter().filter_map(|name| Some((name.clone(), self.variables.get(name)?))));
        for (name, value) in &env {
            self.note(name, value);
        }
        env.extend(self.table(&entry.env)?);
        env.values().try_for_each(|value| value.parse::<EnvValue>().map(drop)).map_err(Error::new)?;

        let mut argv: Vec<String> = Vec::new();
        for word in entry.command.iter().cloned().chain(entry.args.iter().map(scalar)) {
            // The `$NAME`s of a script are its shell's to read.
            let is_script = matches!(argv.last().map(String::as_str), Some("-c" | "-lc" | "-ec"));
            argv.push(self.substitute(&word, !is_script)?);
        }
        for (place, word) in argv.iter().enumerate().filter(|(_, word)| word.starts_with("--")) {
            let next = || (&**word, argv.get(place + 1).map_or("", |next| next));
            let (flag, value) = word.split_once('=').unwrap_or_else(next);
            self.note(flag, value);
        }
        let cwd = self.folder.join(self.expand(entry.cwd.as_deref().unwrap_or("."))?);
        Ok(ServerAddress::Program(ServerProgram {
            argv,
            env,
            cwd: crate::paths::normalize(&cwd).display().to_string(),
        }))
    }

    pub fn web(&mut self, entry: &ServerEntry, protocol: Option<Protocol>) -> Result<ServerAddress> {
        let url = self.expand(entry.url.as_deref().unwrap_or_default())?;
        let mut headers = self.table(&entry.headers)?;
        for (header, name) in &entry.env_http_headers {
            if let Some(value) = self.variables.get(name) {
                self.note(&format!("{header}_{name}"), &value);
                headers.insert(header.clone(), value);
            }
        }
        if let Some(name) = &entry.bearer_token_env_var {
            let token = self.value(name)?;
            self.note("token", &token);
            headers.insert("Authorization".into(), format!("Bearer {token}"));
        }
        Ok(ServerAddress::Web { url, headers, protocol })
    }

    fn table(&mut self, table: &BTreeMap<String, Value>) -> Result<BTreeMap<String, String>> {
        let mut expanded = BTreeMap::new();
        for (name, value) in table.iter().filter(|(_, value)| !value.is_null()) {
            let written = scalar(value);
            // All of it is meant as a variable, so the server must not get its name in place of a key.
            if let Some(variable) = without_scheme(&written).strip_prefix('$')
                && leading_name(variable) == Some(variable)
                && variable == variable.to_uppercase()
            {
                self.value(variable)?;
            }
            let value = self.expand(&written)?;
            self.note(name, &value);
            expanded.insert(name.clone(), value);
        }
        Ok(expanded)
    }

    fn note(&mut self, name: &str, value: &str) {
        let name = format!("_{}_", name.to_lowercase());
        let key = without_scheme(value);
        let is_path = key.starts_with('/') && Path::new(key).exists();
        if KEY_WORDS.iter().any(|word| name.contains(word)) && key.len() >= MIN_KEY_BYTES && !is_path {
            self.keys.insert(key.into());
        }
    }

    fn expand(&mut self, text: &str) -> Result<String> {
        self.substitute(text, true)
    }

    /// Replaces `${...}`, `{env:NAME}` and `{file:PATH}`. With `bare`, also each `$NAME` that is set.
    fn substitute(&mut self, mut text: &str, bare: bool) -> Result<String> {
        let mut done = String::new();
        while let Some(at) = text.find(['$', '{']) {
            done.push_str(&text[..at]);
            let (mark, rest) = text[at..].split_at(1);
            let braced = match mark {
                "$" => rest.strip_prefix('{'),
                _ if rest.starts_with("env:") || rest.starts_with("file:") => Some(rest),
                _ => None,
            };
            if let Some((reference, after)) = braced.and_then(|inside| inside.split_once('}')) {
                done.push_str(&self.value(reference)?);
                text = after;
            } else if bare
                && mark == "$"
                && let Some(name) = leading_name(rest)
                && self.variables.get(name).is_some()
            {
                done.push_str(&self.value(name)?);
                text = &rest[name.len()..];
            } else {
                done.push_str(mark);
                text = rest;
            }
        }
        Ok(done + text)
    }

    fn value(&mut self, reference: &str) -> Result<String> {
        if let Some(path) = reference.strip_prefix("file:") {
            let text = Document::read(&self.source(path)?)?.text;
            let value = text.trim_start_matches('\u{feff}').trim();
            self.note(path, value);
            return Ok(value.into());
        }
        let (name, fallback) = reference.split_once(":-").map_or((reference, None), |(a, b)| (a, Some(b)));
        let name = match name {
            "workspaceFolder" => {
                let is_clients = CLIENT_FOLDERS.iter().any(|own| self.folder.ends_with(own));
                let project = if is_clients { self.folder.parent() } else { None };
                return Ok(project.unwrap_or(self.folder).display().to_string());
            }
            "pathSeparator" | "/" => return Ok("/".into()),
            "userHome" => "HOME".into(),
            // An editor would ask the user for it.
            _ if let Some(id) = name.strip_prefix("input:") => id.to_uppercase().replace(['-', '.'], "_"),
            _ => name.trim_start_matches("env:").to_owned(),
        };
        let set = self.variables.get(&name).filter(|value| !value.is_empty() || fallback.is_none());
        let value = set.or(fallback.map(String::from)).ok_or_else(|| {
            Error::new(format!(
                "`${{{reference}}}` has no value; set {name} in `env_file` or in sandboxd's environment"
            ))
        })?;
        self.note(&name, &value);
        Ok(value)
    }
}

fn without_scheme(value: &str) -> &str {
    ["Bearer ", "Basic "].iter().find_map(|scheme| value.strip_prefix(scheme)).unwrap_or(value)
}

/// The variable's name that `text` starts with. `$_`, which shells set, is none.
fn leading_name(text: &str) -> Option<&str> {
    let end = text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(text.len());
    text.starts_with(|c: char| c.is_ascii_alphabetic()).then(|| &text[..end])
}
