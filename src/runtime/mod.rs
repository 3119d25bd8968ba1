//! What each language needs to see, and how it starts.

mod discover;
mod guest;
pub mod install;
mod kit;
mod priming;
mod probe;
pub mod script;
mod system;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

pub use discover::{Finder, Probed, Runtimes};
pub use guest::{
    Briefing, CODE_DIR, DENO_DIR, GO_CACHE, GO_PROGRAM, Mode, Runner, add_imports, clean_source,
};
pub use kit::{BYTECODE, KIT};
pub use priming::*;
pub use system::{
    PackagedEtc, VAR_TMP, WORKSPACE, announce_memory, base_environment, make_room_in_etc,
    shows as is_system_path, system_tree, thread_budget,
};

use crate::sandbox::{Access, Entry, Owner};

/// Names in a sandbox's file tree.
pub type Tree = BTreeMap<OsString, Entry>;

/// Our own folder in every sandbox.
pub const OWN_DIR: &str = "/sandbox";

/// The kernel reads 256 bytes of a `#!` line.
const MAX_INTERPRETER_PATH: usize = 240;

/// A language that code can be written in.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Language {
    /// CPython 3.9 or later.
    Python,
    /// deno, with its Node compatibility.
    JavaScript,
    /// deno, without type checking.
    TypeScript,
    /// One `package main` file, without cgo.
    Go,
}

impl Language {
    /// Reads the names that people and models use, in any letter case.
    pub fn from_name(name: &str) -> Option<Self> {
        Some(match name.trim().to_lowercase().as_str() {
            "python" | "python3" | "py" => Self::Python,
            "javascript" | "js" | "node" | "nodejs" => Self::JavaScript,
            "typescript" | "ts" => Self::TypeScript,
            "go" | "golang" => Self::Go,
            _ => return None,
        })
    }
}

/// A program that runs one or more languages.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Python,
    Deno,
    Go,
}

impl Kind {
    pub const ALL: [Self; 3] = [Self::Python, Self::Deno, Self::Go];

    /// The oldest version that the runner works with.
    fn oldest(self) -> Option<&'static str> {
        match self {
            Self::Python => Some("3.9"),
            Self::Deno => Some("2.8"),
            Self::Go => None,
        }
    }

    /// Its commands, the usual one first.
    fn commands(self) -> &'static [&'static str] {
        match self {
            Self::Python => &["python3", "python"],
            Self::Deno => &["deno"],
            Self::Go => &["go"],
        }
    }
}

impl From<Language> for Kind {
    fn from(language: Language) -> Self {
        match language {
            Language::Python => Self::Python,
            Language::JavaScript | Language::TypeScript => Self::Deno,
            Language::Go => Self::Go,
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["python", "deno", "go"][*self as usize])
    }
}

/// An installed runtime.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Runtime {
    /// The real binary, past any shim, venv or symlink.
    pub program: PathBuf,
    pub version: String,
    /// Its libraries and standard library: where it looks for each, and the real path.
    needs: Vec<(PathBuf, PathBuf)>,
    /// Folders among those that hold the host's own packages.
    foreign: Vec<PathBuf>,
    /// Go's root, and its folder of tools.
    go_dirs: Option<(PathBuf, PathBuf)>,
    owner: (u32, u32),
    /// Of `program`, when it was probed.
    stamp: Stamp,
    fingerprint: String,
}

/// What `doctor` and `setup` need to know beside an engine's status.
#[derive(Debug, Serialize, Deserialize)]
pub struct Inventory {
    /// For each of `python`, `deno` and `uv`, a program that was passed over for its age.
    pub too_old: BTreeMap<String, String>,
    pub uv: crate::error::Result<Runtime>,
    /// Whether Go's standard library has been compiled.
    pub go_is_built: bool,
}

/// Changes when a file is replaced or rewritten.
pub type Stamp = (u64, i64, i64, u64);

pub fn stamp(path: &Path) -> Option<Stamp> {
    path.metadata().ok().map(|file| (file.ino(), file.mtime(), file.mtime_nsec(), file.size()))
}

impl Runtime {
    /// The host paths that it runs from.
    pub fn host_paths(&self) -> impl Iterator<Item = &Path> {
        self.needs.iter().map(|(_, real)| real.as_path()).chain([self.program.as_path()])
    }

    fn is_current(&self) -> bool {
        stamp(&self.program) == Some(self.stamp)
    }

    /// Differs between any two builds.
    pub fn fingerprint(&self) -> &str {
        &self.fingerprint
    }

    /// Adds its view, and its commands in `/sandbox/bin`.
    pub fn show(&self, commands: &[&str], tree: &mut Tree) {
        let bind = |real: &Path| Entry::bind(real, Access::Read, Owner::User(self.owner.0, self.owner.1));
        let command = |name: &str| OsString::from(format!("{OWN_DIR}/bin/{name}"));
        // A lone binary can go anywhere, and so need not tell where the host keeps it.
        if let [name] = commands
            && self.needs.is_empty()
            && self.go_dirs.is_none()
        {
            tree.insert(command(name), bind(&self.program));
            return;
        }
        let mut shown: Vec<&Path> = Vec::new();
        for (sought, real) in
            self.needs.iter().map(|(sought, real)| (sought, real)).chain([(&self.program, &self.program)])
        {
            if !system::shows(sought) && !shown.iter().any(|folder| sought.starts_with(folder)) {
                tree.insert(sought.into(), bind(real));
                shown.push(sought);
            }
        }
        tree.extend(
            self.foreign
                .iter()
                .filter(|folder| !system::shows(folder))
                .map(|folder| (folder.into(), Entry::EmptyFolder)),
        );
        tree.extend(commands.iter().map(|name| (command(name), Entry::Symlink(self.program.clone().into()))));
        if let Some((root, _)) = &self.go_dirs {
            tree.insert(command("gofmt"), Entry::Symlink(root.join("bin/gofmt").into()));
        }
    }

    /// Adds the Python commands that `PATH` finds first, which start it by its path on the host.
    ///
    /// Python takes the path that it was started by for `sys.executable`, and venvs and `#!` lines keep that. Through
    /// a symlink they would name a folder that the host lacks.
    fn add_python_launchers(&self, tree: &mut Tree) {
        let program = self.program.display().to_string();
        let script = if program.len() <= MAX_INTERPRETER_PATH && !program.contains(char::is_whitespace) {
            // The kernel adds the script's own path, which -X takes as an option that means nothing.
            format!("#!{program} -X\n")
        } else {
            format!("#!/bin/sh\nexec '{}' \"$@\"\n", program.replace('\'', r"'\''"))
        };
        tree.insert(format!("{OWN_DIR}/python/python3").into(), Entry::Program(script.as_bytes().into()));
        tree.insert(format!("{OWN_DIR}/python/python").into(), Entry::Symlink("python3".into()));
    }
}
