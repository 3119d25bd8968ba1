//! Finds the toolchains of the user who started us, for `filesystem.toolchains`.
//!
//! Only our own environment and what it leads to are trusted. A run may have written anything in the project, so a
//! path from there is followed only to a folder that is plainly an installation.

mod layouts;

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

pub use self::layouts::UNSET_VARIABLES;
use self::layouts::*;
use super::project::{is_secret, read_start};
use crate::paths::{is_system_path, normalize, resolve};

/// MAXSYMLINKS.
const MAX_LINKS: usize = 40;

/// Many unrelated things are kept in these, as in a home folder.
const SHARED_FOLDERS: [&str; 7] = ["/home", "/media", "/mnt", "/opt", "/srv", "/tmp", "/var/tmp"];
const SHARED_IN_HOME: [&str; 4] = [".cache", ".config", ".local", ".local/share"];

/// What a run needs in order to use the user's toolchains.
#[derive(Debug, Default)]
pub struct UserToolchains {
    /// Real paths to show read-only. None lies in another.
    pub shown: BTreeSet<PathBuf>,
    /// The symlinks on the way to them, each with its target.
    pub links: BTreeMap<PathBuf, PathBuf>,
    pub credentials: BTreeSet<PathBuf>,
    /// The usable folders of `PATH`, in order.
    pub search: Vec<String>,
    pub variables: BTreeMap<String, String>,
    /// Generated settings, by their place in the sandbox.
    pub files: Vec<(&'static str, String)>,
}

struct ToolchainSearch<'a> {
    home: PathBuf,
    project: Option<&'a Path>,
    /// The installations that have been looked through.
    seen: BTreeSet<PathBuf>,
    found: UserToolchains,
}

impl UserToolchains {
    /// Blocks. It starts no program.
    pub fn find(project: Option<&Path>) -> Self {
        let home = resolve(&std::env::home_dir().unwrap_or_else(|| "/".into()));
        let mut search = ToolchainSearch { home, project, seen: BTreeSet::new(), found: Self::default() };
        MANAGERS.iter().for_each(|manager| search.add_manager(manager));
        search.add_variables();
        for folder in std::env::var("PATH").unwrap_or_default().split(':') {
            search.add_search_folder(folder);
        }
        for environment in project.iter().flat_map(|project| [".venv", "venv"].map(|it| project.join(it))) {
            search.add_base_of(&environment);
        }
        search.add_mise_settings();

        let mut found = search.found;
        let all = found.shown.clone();
        found.shown.retain(|path| !path.ancestors().skip(1).any(|folder| all.contains(folder)));
        found
    }
}

impl ToolchainSearch<'_> {
    fn is_in_project(&self, path: &Path) -> bool {
        self.project.is_some_and(|project| path.starts_with(project))
    }

    /// Whether showing all of `folder` would show far more than a toolchain.
    fn is_too_wide(&self, folder: &Path) -> bool {
        self.home.starts_with(folder)
            || folder.parent() == Some("/home".as_ref())
            || self.project.is_some_and(|project| project.starts_with(folder))
            || SHARED_FOLDERS.iter().any(|shared| Path::new(shared).starts_with(folder))
            || SHARED_IN_HOME.iter().any(|shared| self.home.join(shared) == folder)
    }

    /// Where `path` leads, with the links on the way noted. `None` if it is missing or leads through the project.
    fn follow(&mut self, path: &Path) -> Option<PathBuf> {
        let mut real = PathBuf::new();
        let mut rest = path.to_owned();
        let mut links = Vec::new();
        while let Some(part) = rest.components().next() {
            let mut after: PathBuf = rest.components().skip(1).collect();
            let next = real.join(part);
            if self.is_in_project(&next) || links.len() > MAX_LINKS {
                return None;
            } else if part == Component::ParentDir {
                real.pop();
            } else if next.symlink_metadata().ok()?.is_symlink() {
                let target = next.read_link().ok()?;
                after = target.join(after);
                links.push((next, target));
            } else if part != Component::CurDir {
                real = next;
            }
            rest = after;
        }
        self.found.links.extend(links.into_iter().filter(|(link, _)| !is_system_path(link)));
        Some(real)
    }

    fn show(&mut self, path: &Path) -> Option<PathBuf> {
        let real = self.follow(path).filter(|real| !self.is_too_wide(real))?;
        if !is_system_path(&real) {
            self.found.shown.insert(real.clone());
        }
        Some(real)
    }

    fn hide_credentials(&mut self, root: &Path) {
        let mut installations = vec![root.to_owned()];
        for nested in NESTED {
            let parents = match nested.strip_suffix("/*") {
                Some(outer) => subfolders(&root.join(outer)),
                None => vec![root.join(nested)],
            };
            let inside = parents.iter().flat_map(|parent| subfolders(parent));
            installations.extend(inside.filter(|folder| folder.join("bin").exists()));
        }
        let files = installations.iter().flat_map(|root| CREDENTIAL_FILES.map(|file| root.join(file)));
        self.found.credentials.extend(files.filter(|file| file.exists()));
    }

    fn add_manager(&mut self, manager: &VersionManager) {
        let named = std::env::var_os(manager.variable).map(PathBuf::from).filter(|path| path.is_absolute());
        let Some(root) = self.follow(&named.unwrap_or_else(|| self.home.join(manager.usual))) else { return };
        if !self.is_too_wide(&root) {
            manager.parts.iter().for_each(|part| drop(self.show(&root.join(part))));
            self.hide_credentials(&root);
            let versions = ["toolchains", "versions"].map(|folder| root.join(folder).read_dir());
            for link in versions.into_iter().flatten().flatten().flatten().map(|entry| entry.path()) {
                if link.is_symlink() && is_installation(&link) {
                    self.add_installation(&link);
                }
            }
            self.found.variables.insert(manager.variable.into(), root.display().to_string());
        }
    }

    fn add_variables(&mut self) {
        let set = |name: &str| Some((name.to_owned(), std::env::var(name).ok()?));
        self.found.variables.extend(SELECTING_VARIABLES.into_iter().filter_map(set));
        for (name, value) in INSTALLATION_VARIABLES.into_iter().filter_map(set) {
            let root = Path::new(&value);
            if self.is_in_project(root) {
                self.add_base_of(root);
            } else if !root.is_absolute() || self.add_installation(root).is_none() {
                continue;
            }
            self.found.variables.insert(name, value);
        }
    }

    fn add_installation(&mut self, root: &Path) -> Option<()> {
        let root = self.show(root)?;
        if !is_system_path(&root) && self.seen.insert(root.clone()) {
            self.hide_credentials(&root);
            self.add_base_of(&root);
        }
        Some(())
    }

    /// Adds the interpreter that a virtual environment was made from.
    fn add_base_of(&mut self, environment: &Path) {
        let settings = read_start(&environment.join("pyvenv.cfg"));
        let pairs = settings.lines().filter_map(|line| line.split_once('='));
        let homes = pairs.filter(|(key, _)| key.trim() == "home").map(|(_, folder)| folder.trim().into());
        let programs = ["python", "python3"].map(|name| environment.join("bin").join(name).read_link());
        for path in homes.take(1).chain(programs.into_iter().flatten()).filter(|path| path.is_absolute()) {
            let real = resolve(&path);
            if let Some(root) = real.ancestors().take(3).find(|root| is_installation(root))
                && self.add_installation(root).is_some()
            {
                self.follow(&path);
            }
        }
    }

    fn add_search_folder(&mut self, entry: &str) {
        let folder = Path::new(entry);
        // A snap cannot start in a sandbox.
        let is_wanted = folder.is_absolute() && !folder.starts_with("/snap");
        if !is_wanted || self.found.search.iter().any(|earlier| earlier == entry) {
            return;
        }
        if self.is_in_project(&normalize(folder)) || self.is_in_project(&resolve(folder)) {
            self.found.search.push(entry.into());
            return;
        }
        let Some(real) = self.show(folder) else { return };
        self.found.search.push(entry.into());
        if is_system_path(&real) && !real.starts_with("/usr/local") {
            ALTERNATIVES.iter().for_each(|name| self.add_linked_program(&real.join(name)));
            return;
        }
        self.add_around(&real);
        for file in real.read_dir().into_iter().flatten().flatten() {
            let name = file.file_name();
            if file.file_type().is_ok_and(|kind| kind.is_symlink()) {
                self.add_linked_program(&file.path());
            } else if is_secret(&real, &name) || CREDENTIAL_FILES.iter().any(|known| name == *known) {
                self.found.credentials.insert(file.path());
            }
        }
    }

    fn add_linked_program(&mut self, link: &Path) {
        let is_program = link.metadata().is_ok_and(|file| file.is_file() && file.mode() & 0o111 != 0);
        if let Some(real) = is_program.then(|| self.show(link)).flatten()
            && let Some(folder) = real.parent()
        {
            self.add_around(folder);
        }
    }

    /// Adds what the programs in `folder` need from around it.
    fn add_around(&mut self, folder: &Path) {
        if is_system_path(folder) || !self.seen.insert(folder.join("*")) {
            return;
        }
        if folder.starts_with("/nix/store") {
            self.show("/nix/store".as_ref());
            return;
        }
        if let Some(packages) = folder.ancestors().filter(|it| it.ends_with("node_modules")).last() {
            self.show(packages);
            return;
        }
        let is_for_programs = ["bin", "sbin", "condabin"].iter().any(|name| folder.ends_with(name));
        let Some(prefix) = folder.parent().filter(|_| is_for_programs) else { return };
        if prefix == self.home.join(".local") {
            self.add_user_packages(prefix);
        } else if is_installation(prefix) {
            self.add_installation(prefix);
        } else if !self.is_too_wide(prefix) {
            PREFIX_PARTS.iter().for_each(|part| drop(self.show(&prefix.join(part))));
            if prefix.join("Cellar").exists() {
                self.show(&prefix.join("opt"));
            }
            self.hide_credentials(prefix);
        }
    }

    /// What `pip install --user` made, for its commands in `~/.local/bin`.
    fn add_user_packages(&mut self, prefix: &Path) {
        for library in subfolders(&prefix.join("lib")) {
            if self.show(&library.join("site-packages")).is_some() {
                self.found.variables.insert("PYTHONUSERBASE".into(), prefix.display().to_string());
            }
        }
    }

    /// mise's shims need its list of versions, but the same file may set secret variables.
    fn add_mise_settings(&mut self) {
        const PLACE: &str = "/sandbox/mise/config.toml";
        if !self.found.variables.contains_key("MISE_DATA_DIR") {
            return;
        }
        let text = read_start(&self.home.join(".config/mise/config.toml"));
        let mut settings: toml::Table = text.parse().unwrap_or_default();
        settings.retain(|key, _| key == "tools");
        self.found.files.push((PLACE, settings.to_string()));
        self.found.variables.insert("MISE_GLOBAL_CONFIG_FILE".into(), PLACE.into());
        self.found.variables.insert("MISE_TRUSTED_CONFIG_PATHS".into(), "/".into());
    }
}

fn subfolders(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|it| it.path()).collect()
}
