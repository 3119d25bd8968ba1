//! What would lift a refusal, and how that is put to whoever reads it.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::placement;
use crate::policy::{Catalog, Policy, Size, Span, WorkspaceMode};

/// The parts of a hint, kept so that it can be worded again once its reader is known.
#[derive(Debug, Clone, PartialEq)]
pub struct Remedy {
    pub why: String,
    pub policy: String,
    pub edit: PolicyEdit,
    pub lack: Lack,
}

#[derive(Debug, Clone, PartialEq)]
pub enum PolicyEdit {
    /// A TOML line.
    Add(String),
    /// A clause such as "take it out of `filesystem.hide`".
    Change(String),
}

/// What the run lacked, where a flag, an argument or another policy may give it.
#[derive(Debug, Clone, PartialEq)]
pub enum Lack {
    Other,
    Read(PathBuf),
    Write(PathBuf),
    Network,
    /// An entry of `network.allow`, in work on a project.
    Host(String),
    Installs,
    LastingFiles,
    Memory(Size),
    Disk,
    Time(Span),
}

/// Who reads a hint, and what they can change. The default is a caller with no choices.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Reader {
    /// A person who typed a `sandboxctl` command. Anyone else calls tools.
    pub at_terminal: bool,
    /// The engine is the command's own, so its flags may raise limits.
    pub has_own_engine: bool,
    pub in_session: bool,
    pub has_set_memory: bool,
    /// The policy's file, if the reader may edit it.
    pub policy_file: Option<PolicyFile>,
    /// The most that a call may ask for.
    pub max_timeout: Option<Span>,
    pub max_memory: Option<Size>,
    /// Where something other than the policy holds that limit, how to raise it.
    pub timeout_cap: Option<String>,
    pub memory_cap: Option<String>,
    pub disk_cap: Option<String>,
    pub other_policies: Vec<OtherPolicy>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum PolicyFile {
    Existing(PathBuf),
    /// Where a file would replace a built-in policy.
    New(PathBuf),
}

/// A policy that the reader may name instead.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct OtherPolicy {
    name: String,
    reaches_any_host: bool,
    installs: bool,
    keeps_files: bool,
    memory: Size,
}

impl OtherPolicy {
    pub fn of(policy: &Policy) -> Self {
        Self {
            name: policy.name.clone(),
            reaches_any_host: policy.network.allow.iter().any(|rule| rule.to_string() == "*:*"),
            installs: policy.packages.install,
            keeps_files: policy.filesystem.workspace == WorkspaceMode::Persistent,
            memory: policy.limits.memory,
        }
    }

    fn gives(&self, lack: &Lack) -> bool {
        match lack {
            Lack::Network | Lack::Host(_) => self.reaches_any_host,
            Lack::Installs => self.installs,
            Lack::LastingFiles => self.keeps_files,
            Lack::Memory(wanted) => self.memory >= *wanted,
            _ => false,
        }
    }
}

impl Remedy {
    /// A policy line, if there is one, ends the hint.
    pub fn hint_for(&self, reader: &Reader) -> String {
        let ways = match (self.cap(reader), self.own_choice(reader)) {
            (Some(cap), _) => cap.into(),
            (None, Some(choice)) if self.is_overridden(reader) => choice,
            (None, choice) => match choice.or_else(|| self.other_policy(reader)) {
                Some(choice) => format!("{choice}, or {}", self.edit_for(reader)),
                None => self.edit_for(reader),
            },
        };
        format!("{}. To allow it, {ways}", self.why)
    }

    /// Whether the reader's own value would still hold after a change to the policy.
    fn is_overridden(&self, reader: &Reader) -> bool {
        match self.lack {
            Lack::Time(_) => true,
            Lack::Memory(_) => reader.has_set_memory,
            _ => false,
        }
    }

    fn cap<'a>(&self, reader: &'a Reader) -> Option<&'a str> {
        match self.lack {
            Lack::Time(_) => reader.timeout_cap.as_deref(),
            Lack::Memory(_) => reader.memory_cap.as_deref(),
            Lack::Disk => reader.disk_cap.as_deref(),
            _ => None,
        }
    }

    /// The flag or argument that lifts it.
    fn own_choice(&self, reader: &Reader) -> Option<String> {
        if reader.at_terminal {
            return self.flag(reader).map(|flag| format!("run it with `{flag}`"));
        }
        match self.lack {
            Lack::Time(wanted) if reader.max_timeout.is_some_and(|max| wanted <= max) => {
                Some(format!("call again with `timeout: {}`", wanted.0.as_secs_f64()))
            }
            _ => None,
        }
    }

    fn flag(&self, reader: &Reader) -> Option<String> {
        // These flags start an engine of the command's own, which has none of the daemon's sessions.
        let mount = |path: &Path, mode: &str| {
            let path = path.to_str().filter(|path| !reader.in_session && !path.contains(':'))?;
            Some(format!("--mount {}", shell_word(&format!("{path}{mode}"))))
        };
        match &self.lack {
            Lack::Read(path) => mount(path, ""),
            Lack::Host(host) => Some(format!("--allow-net {}", shell_word(host))),
            Lack::Write(path) => mount(path, ":rw"),
            Lack::Time(wanted) => (reader.has_own_engine
                || reader.max_timeout.is_some_and(|max| *wanted <= max))
            .then(|| format!("--timeout {wanted}")),
            Lack::Memory(wanted) => (reader.has_own_engine
                || reader.max_memory.is_some_and(|max| *wanted <= max))
            .then(|| format!("--memory {wanted}")),
            _ => None,
        }
    }

    fn other_policy(&self, reader: &Reader) -> Option<String> {
        let other = reader.other_policies.iter().find(|other| other.gives(&self.lack))?;
        Some(match reader.at_terminal {
            true => format!("run it with `--policy {}`", other.name),
            false => format!("call again with `policy: \"{}\"`", other.name),
        })
    }

    fn edit_for(&self, reader: &Reader) -> String {
        let policy = &self.policy;
        let reload = if reader.has_own_engine { "" } else { "reload the daemon after you " };
        match (&self.edit, &reader.policy_file) {
            (PolicyEdit::Add(line), Some(PolicyFile::Existing(file))) => {
                format!("{reload}{}", placement::edit_of(file, line))
            }
            (PolicyEdit::Add(line), Some(PolicyFile::New(file))) => format!(
                "{reload}create `{}` with this line after `extends = \"{policy}\"`: {line}",
                file.display()
            ),
            (PolicyEdit::Change(change), Some(PolicyFile::Existing(file))) => {
                format!("{reload}{change} in `{}`", file.display())
            }
            (PolicyEdit::Add(line), None) if Catalog::is_built_in(policy) => {
                format!("the operator must add to a policy that extends `{policy}`: {line}")
            }
            (PolicyEdit::Add(line), None) => format!("add to policy `{policy}`: {line}"),
            (PolicyEdit::Change(change), _) => format!("{change} in policy `{policy}`"),
        }
    }
}

/// `text` as one word of a shell command.
pub fn shell_word(text: &str) -> String {
    if text.chars().all(|c| c.is_alphanumeric() || "/._-:+,@=".contains(c)) {
        return text.into();
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}
