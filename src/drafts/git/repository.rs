//! Finds the repository that a project is in, and runs the host's git there.

use std::ffi::OsStr;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::error::{Context, Error, Result};
use crate::policy::project::read_start;

/// No hook or helper runs, nothing is fetched, and the index stays in one file.
const SETTINGS: [&str; 6] = [
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "protocol.allow=never",
    "gc.auto=0",
    "core.splitIndex=false",
    "index.sparse=false",
];

/// These would lead git to another repository, as they do in a hook.
const LOCATING_VARIABLES: [&str; 7] = [
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_COMMON_DIR",
    "GIT_INDEX_FILE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_NAMESPACE",
];

#[derive(Clone)]
pub struct Repository {
    /// The top of the working tree.
    pub top: PathBuf,
    /// Where the project is in that.
    pub prefix: PathBuf,
    /// The folder with the objects and refs.
    pub common: PathBuf,
    /// Where this working tree's `HEAD` and index are in that.
    pub own: PathBuf,
    owner: (u32, u32),
}

impl Repository {
    /// The sandbox will see the git folder, so a `.git` file is believed only if that folder names it in turn.
    pub fn find(folder: &Path) -> Option<Self> {
        let home = crate::config::places::home().and_then(|home| home.canonicalize().ok());
        let top = folder.ancestors().find(|top| top.join(".git").symlink_metadata().is_ok())?;
        // A repository of someone's dotfiles is no part of the project.
        if top.parent().is_none() || home.is_some_and(|home| home.starts_with(top)) {
            return None;
        }
        let link = top.join(".git");
        let kind = link.symlink_metadata().ok()?;
        let (common, own) = if kind.is_dir() {
            (link, PathBuf::new())
        } else {
            let own = read_path(top, &link, "gitdir: ")?;
            if read_path(&own, &own.join("gitdir"), "").as_ref() == Some(&link) {
                let common = own.parent()?.parent()?;
                (common.to_owned(), own.strip_prefix(common).ok()?.to_owned())
            } else {
                // A submodule's config has the way back.
                let config = std::fs::read_to_string(own.join("config")).ok()?;
                let back = config.lines().find_map(|line| line.trim().strip_prefix("worktree = "))?;
                (own.join(back).canonicalize().ok()? == top).then_some((own, PathBuf::new()))?
            }
        };
        let found = common.metadata().ok()?;
        let is_whole = common.join("objects").is_dir() && common.join(&own).join("HEAD").is_file();
        let prefix = folder.strip_prefix(top).ok()?.to_owned();
        (is_whole && found.uid() == folder.metadata().ok()?.uid() && !folder.starts_with(&common))
            .then(|| Self { top: top.into(), prefix, common, own, owner: (found.uid(), found.gid()) })
    }

    pub fn git_dir(&self) -> PathBuf {
        self.common.join(&self.own)
    }

    /// Where this working tree's index is in the git folder.
    pub fn index(&self) -> PathBuf {
        self.own.join("index")
    }

    pub fn is_in_subfolder(&self) -> bool {
        self.prefix.parent().is_some()
    }

    /// The length of an object's id, by `extensions.objectFormat`.
    pub fn id_bytes(&self) -> usize {
        let config = read_start(&self.common.join("config")).to_lowercase().replace([' ', '\t'], "");
        if config.lines().any(|line| line == "objectformat=sha256") { 32 } else { 20 }
    }

    /// Root runs it as the repository's owner.
    pub fn git(&self, args: &[&str]) -> Result<Command> {
        let mut command = host_git(&self.top).ok_or_else(|| Error::new("git is not installed"))?;
        command.env("GIT_DIR", self.git_dir()).env("GIT_WORK_TREE", &self.top).env("GIT_NO_LAZY_FETCH", "1");
        command.args(SETTINGS.iter().flat_map(|setting| ["-c", setting])).args(args);
        if nix::unistd::geteuid().is_root() {
            command.uid(self.owner.0).gid(self.owner.1);
        }
        Ok(command)
    }

    /// A folder that [`Self::git`] can write to.
    pub fn temporary_folder(&self) -> Result<tempfile::TempDir> {
        let folder = tempfile::tempdir().cannot(|| "make a temporary folder")?;
        self.give_away(folder.path()).cannot(|| "make a temporary folder").map(|()| folder)
    }

    pub fn give_away(&self, path: &Path) -> std::io::Result<()> {
        let uid = nix::unistd::geteuid().is_root().then_some(self.owner.0);
        std::os::unix::fs::lchown(path, uid, None)
    }

    /// The paths in the host's index, from the top.
    pub fn tracked(&self) -> Result<Vec<PathBuf>> {
        let listed = run(&mut self.git(&["ls-files", "-z"])?, b"")?;
        let paths = listed.split(|byte| *byte == 0).filter(|path| !path.is_empty());
        Ok(paths.map(|path| OsStr::from_bytes(path).into()).collect())
    }
}

/// The real path that the regular `file` holds after `label`, relative to `folder`.
fn read_path(folder: &Path, file: &Path, label: &str) -> Option<PathBuf> {
    file.symlink_metadata().ok().filter(|file| file.is_file() && file.len() < 8192)?;
    let text = std::fs::read(file).ok()?;
    folder.join(OsStr::from_bytes(text.strip_prefix(label.as_bytes())?.trim_ascii_end())).canonicalize().ok()
}

/// The first git on `PATH` that is not in `folder`, where a draft could have put one. It starts in that folder.
pub fn host_git(folder: &Path) -> Option<Command> {
    let search = std::env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into());
    let programs =
        std::env::split_paths(&search).filter(|path| path.is_absolute()).map(|path| path.join("git"));
    let is_outside = |path: &Path| path.canonicalize().is_ok_and(|real| !real.starts_with(folder));
    let program =
        programs.into_iter().find(|path| is_outside(path) && path.parent().is_some_and(is_outside))?;
    let mut command = Command::new(program);
    command.current_dir(folder).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    for name in LOCATING_VARIABLES {
        command.env_remove(name);
    }
    Some(command)
}

/// What it prints, if it succeeds. It must read all of `input` before it prints much.
pub fn run(command: &mut Command, input: &[u8]) -> Result<Vec<u8>> {
    let mut child = command.spawn().cannot(|| "run git")?;
    if let Some(mut stdin) = child.stdin.take() {
        // If it has stopped reading, its own message says why.
        let _ = stdin.write_all(input);
    }
    let output = child.wait_with_output().cannot(|| "run git")?;
    if output.status.success() {
        return Ok(output.stdout);
    }
    Err(Error::new(format!("git says: {:.500}", String::from_utf8_lossy(&output.stderr).trim())))
}
