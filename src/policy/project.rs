//! The files of a project that need care: those that hold secrets, and those that the host's tools run unasked.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use crate::paths::{normalize, resolve};

/// A shell, an editor, git or a coding agent runs what these hold, on entering or opening the folder.
const RUN_BY_HOST: [&str; 32] = [
    ".claude",
    ".codex",
    ".cursor",
    ".devcontainer",
    ".devcontainer.json",
    ".dir-locals.el",
    ".direnv",
    ".envrc",
    ".exrc",
    ".gemini",
    ".githooks",
    ".husky",
    ".idea",
    ".lefthook",
    ".lefthook.yml",
    ".mcp.json",
    ".mise",
    ".mise.local.toml",
    ".mise.toml",
    ".nvim.lua",
    ".opencode",
    ".pre-commit-config.yaml",
    ".vscode",
    ".windsurf",
    ".zed",
    "lefthook-local.yml",
    "lefthook.yaml",
    "lefthook.yml",
    "mise.local.toml",
    "mise.toml",
    "opencode.json",
    "opencode.jsonc",
];

/// Installers replace these whole, and what is in them is published.
const DEPENDENCY_FOLDERS: [&str; 2] = ["node_modules", "site-packages"];

/// A `.env` file with one of these in its name is meant to be shared.
const EXAMPLES: [&str; 5] = ["example", "sample", "template", "dist", "defaults"];

const SSH_KEYS: [&str; 6] = ["id_rsa", "id_dsa", "id_ecdsa", "id_ecdsa_sk", "id_ed25519", "id_ed25519_sk"];

/// Of a key or of git's settings.
const MAX_READ: u64 = 1 << 20;

/// Knows which paths of one folder the host's tools run unasked.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct HostRun {
    /// What git's `core.hooksPath` names, from the folder.
    hooks: Vec<PathBuf>,
}

impl HostRun {
    /// Reads git's settings, so it blocks.
    pub fn of(folder: &Path) -> Self {
        let Some(top) = repository_of(folder) else { return Self::default() };
        let own = git_folder(top);
        let common = own.join(read_start(&own.join("commondir")).trim_end());
        let home = std::env::home_dir().unwrap_or_else(|| "/".into());
        let files = [
            own.join("config.worktree"),
            common.join("config"),
            home.join(".gitconfig"),
            home.join(".config/git/config"),
        ];
        let named = files.iter().flat_map(|file| hooks_paths(&read_start(file)));
        let named = named.map(|path| path.strip_prefix("~/").map_or(top.join(&path), |rest| home.join(rest)));
        let inside = |path: PathBuf| Some(path.strip_prefix(folder).ok()?.to_owned());
        let hooks = named.flat_map(|path| [normalize(&path), resolve(&path)]).filter_map(inside);
        Self { hooks: hooks.filter(|path| !path.as_os_str().is_empty()).collect() }
    }

    /// Whether the entry `name` of the subfolder `parent` is one.
    pub fn has(&self, parent: &Path, name: &OsStr) -> bool {
        RUN_BY_HOST.iter().any(|known| name == *known)
            || name.as_encoded_bytes().ends_with(b".code-workspace")
            || self
                .hooks
                .iter()
                .any(|hooks| hooks.file_name() == Some(name) && hooks.parent() == Some(parent))
    }

    /// Whether a path within the folder is one, or lies in one.
    pub fn covers(&self, relative: &Path) -> bool {
        relative
            .ancestors()
            .filter_map(|path| path.parent().zip(path.file_name()))
            .any(|(parent, name)| self.has(parent, name) && !is_in_dependencies(parent))
    }
}

pub fn is_in_dependencies(relative: &Path) -> bool {
    relative.iter().any(|name| DEPENDENCY_FOLDERS.iter().any(|known| name == *known))
}

/// The top of the git work tree in which `folder` lies.
pub fn repository_of(folder: &Path) -> Option<&Path> {
    folder.ancestors().find(|top| top.join(".git").exists())
}

/// In a linked work tree, `.git` is a file that names the folder.
fn git_folder(top: &Path) -> PathBuf {
    let own = top.join(".git");
    read_start(&own).strip_prefix("gitdir: ").map_or(own, |path| top.join(path.trim_end()))
}

fn hooks_paths(settings: &str) -> Vec<PathBuf> {
    let value = |line: &str| {
        let (key, value) = line.split_once('=')?;
        let value = value.trim();
        let value = match value.strip_prefix('"') {
            Some(quoted) => quoted.split('"').next(),
            None => value.split(['#', ';']).next().map(str::trim),
        };
        value.filter(|_| key.trim().eq_ignore_ascii_case("hookspath")).map(PathBuf::from)
    };
    settings.lines().filter_map(value).collect()
}

/// Whether the entry `name` of `folder` is a `.env` file or a private key. It may read the file.
pub fn is_secret(folder: &Path, name: &OsStr) -> bool {
    let text = name.to_string_lossy();
    let ends_in = |endings: &[&str]| endings.iter().any(|ending| text.ends_with(ending));
    let content = || read_start(&folder.join(name));
    let is_suspect = if text.starts_with(".env.") || text.ends_with(".env") {
        !text.split('.').any(|part| EXAMPLES.contains(&part))
    } else if SSH_KEYS.contains(&&*text) || ends_in(&[".p12", ".pfx", ".ppk"]) {
        true
    } else if ends_in(&[".pem", ".key"]) {
        // Certificates and public keys have these endings too.
        let content = content();
        content.contains("PRIVATE KEY") || !content.contains("-----BEGIN ")
    } else if !text.contains('.') && (text.starts_with("id_") || ends_in(&["key", "_rsa", "_ed25519"])) {
        let content = content();
        content.starts_with("-----BEGIN ") && content.contains("PRIVATE KEY")
    } else {
        false
    };
    // A virtual environment is often called `.env`.
    is_suspect && folder.join(name).is_file()
}

/// The start of a regular file, or nothing.
pub fn read_start(path: &Path) -> String {
    let mut bytes = Vec::new();
    if path.is_file() {
        // It may have become a FIFO since.
        let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path);
        let _ = file.and_then(|file| file.take(MAX_READ).read_to_end(&mut bytes));
    }
    String::from_utf8_lossy(&bytes).into_owned()
}
