//! What we take from the user's git config, and what the sandbox's git gets of it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::repository::{Repository, host_git, run};
use crate::config::places;
use crate::drafts::patterns::exact_pattern;
use crate::paths::{normalize, resolve};

/// The rest may hold credentials, or name programs that the sandbox lacks.
const PASSED_ON: [&str; 5] = ["user.name", "user.email", "init.defaultbranch", "core.autocrlf", "core.eol"];

/// Owners and inodes differ in a sandbox, which would make git read every file. And `gc` would copy every object.
const OWN_SETTINGS: &str = "[core]\ncheckStat = minimal\n[gc]\nauto = 0\n[maintenance]\nauto = false\n";

/// A hidden file is outside the patterns, and yet something is there.
const SPARSE_SETTINGS: &str = "[core]\nsparseCheckout = true\nsparseCheckoutCone = false\n[sparse]\nexpectFilesOutsideOfPatterns = true\n";

#[derive(Default)]
pub struct GitSettings {
    passed_on: Vec<(String, String)>,
    /// The user's own rules of what to ignore.
    pub excludes: Vec<u8>,
    /// Config files, and hooks.
    obeyed: Vec<PathBuf>,
}

/// The files for a sandbox's git.
pub struct SandboxGit {
    config: String,
    excludes: Vec<u8>,
    /// Of the working tree.
    top: PathBuf,
}

impl SandboxGit {
    /// The user's rules, and one for each `hidden` file, which `git add` would fail to read.
    pub fn excludes<'a>(&self, hidden: impl Iterator<Item = &'a Path>) -> Vec<u8> {
        let own = hidden.filter_map(|path| path.strip_prefix(&self.top).ok()).map(exact_pattern);
        Vec::from_iter([self.excludes.clone()].into_iter().chain(own)).join(&b'\n')
    }

    /// The config, for a sandbox that has its `usual` config and the `excludes` at these paths.
    pub fn config(&self, usual: &str, excludes: &str) -> String {
        format!("[include]\npath = {usual}\n{}[core]\nexcludesFile = {excludes}\n", self.config)
    }
}

impl GitSettings {
    /// Without git there are none. Listing the config runs no program, whoever wrote it.
    pub fn read(folder: &Path, repository: Option<&Repository>) -> Self {
        let top = repository.map_or(folder, |repository| &repository.top);
        let listed = host_git(top).and_then(|mut git| {
            git.envs(repository.map(|repository| ("GIT_DIR", repository.git_dir())));
            run(git.args(["config", "--list", "--show-origin", "-z"]), b"").ok()
        });
        let listed = listed.unwrap_or_default();
        let home = places::home().unwrap_or_default();
        let path_from = |base: &Path, text: &[u8]| match text.strip_prefix(b"~/") {
            Some(rest) => home.join(OsStr::from_bytes(rest)),
            None => base.join(OsStr::from_bytes(text)),
        };
        let config_home =
            std::env::var_os("XDG_CONFIG_HOME").map_or_else(|| home.join(".config"), PathBuf::from);
        let mut excludes = config_home.join("git/ignore");
        let mut hooks = repository.map(|repository| repository.common.join("hooks"));
        let mut settings = Self::default();
        let mut fields = listed.split(|byte| *byte == 0);
        while let Some((origin, entry)) = fields.next().zip(fields.next()) {
            let file = path_from(top, origin.strip_prefix(b"file:").unwrap_or_default());
            let mut parts = entry.splitn(2, |byte| *byte == b'\n');
            let key = String::from_utf8_lossy(parts.next().unwrap_or_default());
            let value = parts.next().unwrap_or_default();
            match &*key {
                // The sandbox gets this file's content, so a project's own config must not choose it.
                "core.excludesfile" if !is_local(&file, top, repository) => excludes = path_from(top, value),
                "core.hookspath" => hooks = Some(path_from(top, value)),
                "core.fsmonitor" => settings.obeyed.push(path_from(top, value)),
                _ if key.starts_with("include") && key.ends_with(".path") => {
                    settings.obeyed.push(path_from(file.parent().unwrap_or(top), value));
                }
                _ if PASSED_ON.contains(&&*key) => {
                    settings.passed_on.push((key.into(), String::from_utf8_lossy(value).into()));
                }
                _ => {}
            }
        }
        // A hook is often a symlink to a script of the project.
        settings
            .obeyed
            .extend(hooks.iter().flat_map(|hooks| crate::store::entries(hooks)).filter(|it| it.is_symlink()));
        settings.obeyed.extend(hooks);
        settings.excludes = std::fs::read(excludes).unwrap_or_default();
        for (key, variable) in [("user.name", "GIT_AUTHOR_NAME"), ("user.email", "GIT_AUTHOR_EMAIL")] {
            settings.passed_on.extend(std::env::var(variable).ok().map(|value| (key.into(), value)));
        }
        settings
    }

    /// The paths in `folder` that git, or a shell through `PATH`, would run or obey.
    pub fn obeyed_in(&self, folder: &Path) -> Vec<PathBuf> {
        let search = std::env::var_os("PATH").unwrap_or_default();
        let paths = self.obeyed.iter().cloned().chain(std::env::split_paths(&search));
        let forms = paths.flat_map(|path| [resolve(&path), normalize(&path)]);
        let within = forms.filter_map(|path| Some(path.strip_prefix(folder).ok()?.to_owned()));
        within.filter(|path| path.parent().is_some()).collect()
    }

    pub fn for_sandbox(self, folder: &Path, repository: Option<&Repository>) -> SandboxGit {
        let mut config = String::from(OWN_SETTINGS);
        if repository.is_some_and(Repository::is_in_subfolder) {
            config += SPARSE_SETTINGS;
        }
        for (key, value) in &self.passed_on {
            let (section, name) = key.split_once('.').unwrap_or_default();
            let value = value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
            config += &format!("[{section}]\n{name} = \"{value}\"\n");
        }
        SandboxGit { config, excludes: self.excludes, top: repository.map_or(folder, |it| &it.top).into() }
    }
}

fn is_local(file: &Path, top: &Path, repository: Option<&Repository>) -> bool {
    file.starts_with(top) || repository.is_some_and(|repository| file.starts_with(&repository.common))
}
