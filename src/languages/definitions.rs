//! The languages that are defined by data, and which of them a root file system has.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use indexmap::IndexMap;

use super::layout::{OWN_DIR, Tree};
use super::root::SystemRoot;
use super::runtime::{Stamp, stamp};
use super::rustup;
use crate::config::{Config, LanguageDefinition};
use crate::error::{Context, Error, ErrorKind, Result};
use crate::paths::{is_system_path, resolve};
use crate::sandbox::{Access, Entry, Owner};

static BUILTIN: LazyLock<IndexMap<String, LanguageDefinition>> =
    LazyLock::new(|| toml::from_str(include_str!("defined/builtin.toml")).expect("a test reads it"));

/// Ours and the config's, as runs in one root have them.
pub struct Definitions<'a> {
    pub config: &'a Config,
    pub root: &'a SystemRoot,
    /// What no toolchain's folder may hold.
    pub private: &'a [PathBuf],
}

/// One whose programs are all there.
#[derive(Debug)]
pub struct InstalledLanguage {
    pub(super) definition: LanguageDefinition,
    /// What goes in front of `PATH`.
    pub(super) search: String,
    /// Its main program, on the host or in the image.
    pub program: PathBuf,
    /// Changes with that program, if it is the host's.
    pub stamp: Option<Stamp>,
}

/// A toolchain that runs would not see otherwise.
struct ToolchainFolder {
    source: PathBuf,
    place: PathBuf,
}

impl<'a> Definitions<'a> {
    /// One in the config takes the place of ours of that name.
    fn all(&self) -> impl Iterator<Item = (&'a str, &'a LanguageDefinition)> + use<'a> {
        let own = &self.config.languages;
        let ours = BUILTIN.iter().filter(move |(name, _)| !own.contains_key(*name));
        ours.chain(own).map(|(name, definition)| (name.as_str(), definition))
    }

    /// Each one's name, with its toolchain or why that is missing.
    pub fn survey(&self) -> impl Iterator<Item = (&'a str, Result<InstalledLanguage>)> {
        self.all().map(|(name, definition)| (name, self.locate(name, definition)))
    }

    /// The names of those that can be used.
    pub fn installed(&self) -> impl Iterator<Item = &'a str> {
        self.survey().filter(|(_, found)| found.is_ok()).map(|(name, _)| name)
    }

    /// In any letter case. `None` if no language has that name.
    pub fn find(&self, name: &str) -> Option<Result<InstalledLanguage>> {
        let is_wanted = |own: &str| own.eq_ignore_ascii_case(name.trim());
        let by_alias = || self.all().find(|(_, it)| it.aliases.iter().any(|alias| is_wanted(alias)));
        let (name, definition) = self.all().find(|(own, _)| is_wanted(own)).or_else(by_alias)?;
        Some(self.locate(name, definition))
    }

    /// Adds the views of the toolchains that lie outside the system's folders.
    pub fn show_folders(&self, tree: &mut Tree) {
        let folders = self.all().filter_map(|(name, definition)| self.folder(name, definition).ok()?);
        for ToolchainFolder { source, place } in folders.filter(|folder| !is_system_path(&folder.place)) {
            if let Ok(file) = source.metadata() {
                tree.insert(place.into(), Entry::bind(source, Access::Read, Owner::of(&file)));
            }
        }
    }

    fn locate(&self, name: &str, definition: &LanguageDefinition) -> Result<InstalledLanguage> {
        let folder =
            self.folder(name, definition).map_err(|error| error.or_kind(ErrorKind::MissingRuntime))?;
        let mut found = Vec::new();
        for program in definition.programs() {
            let path = folder.as_ref().and_then(|folder| folder.find(program));
            let path = path.or_else(|| self.root.find(program));
            found.push(path.ok_or_else(|| self.missing(name, definition, program))?);
        }
        let program = found.swap_remove(0);
        let search = folder.map(|folder| format!("{0}/bin:{0}:", folder.place.display()));
        Ok(InstalledLanguage {
            definition: definition.clone(),
            search: search.unwrap_or_default(),
            stamp: self.root.image().is_none().then(|| stamp(&program)).flatten(),
            program,
        })
    }

    fn missing(&self, name: &str, definition: &LanguageDefinition, program: &str) -> Error {
        let place = self.root.image().map_or("runs have".into(), |image| format!("image `{image}` has"));
        let hint = match &definition.package {
            Some(package) => format!("install the `{package}` package"),
            None => format!("install `{program}` under /usr, or set `languages.{name}.folder` in the config"),
        };
        let error = Error::new(format!("{name} is not installed: {place} no `{program}`"));
        error.hint(hint).or_kind(ErrorKind::MissingRuntime)
    }

    /// A run on an image gets none, since the host's programs may not start there.
    fn folder(&self, name: &str, definition: &LanguageDefinition) -> Result<Option<ToolchainFolder>> {
        let (given, place) = match &definition.folder {
            _ if self.root.image().is_some() => return Ok(None),
            Some(folder) => (folder.0.clone(), folder.0.clone()),
            // It runs from anywhere, so a run need not learn where the host keeps it.
            None if definition.programs()[0] == "rustc" => match rustup::default_toolchain() {
                Some(folder) => (folder, Path::new(OWN_DIR).join("rustup")),
                None => return Ok(None),
            },
            None => return Ok(None),
        };
        let source = given.canonicalize().cannot(|| format!("find {name}'s folder {}", given.display()))?;
        if let Some(private) = self.private.iter().find(|private| resolve(private).starts_with(&source)) {
            let error = format!(
                "{name}'s folder {} holds {}, which no run may see",
                given.display(),
                private.display()
            );
            return Err(Error::new(error).hint("name a folder that has only the toolchain"));
        }
        Ok(Some(ToolchainFolder { source, place }))
    }
}

impl ToolchainFolder {
    /// The program's path on the host. It is a name, or its whole path inside.
    fn find(&self, program: &str) -> Option<PathBuf> {
        let inner = Path::new(program).strip_prefix(&self.place).unwrap_or(program.as_ref());
        let is_program = |path: &PathBuf| {
            path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
        };
        let places = [self.source.join("bin").join(inner), self.source.join(inner)];
        places.into_iter().filter(|_| inner.is_relative()).find(is_program)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hint_in_empty_image(config: &str, name: &str) -> Option<String> {
        let empty = tempfile::tempdir().unwrap();
        let root = SystemRoot::of_image("empty", empty.path().into(), None);
        let config = toml::from_str(config).unwrap();
        Definitions { config: &config, root: &root, private: &[] }.find(name)?.unwrap_err().hint
    }

    #[test]
    fn each_of_ours_names_its_package_and_the_config_can_replace_it() {
        assert!(BUILTIN.values().all(|definition| definition.package.is_some()));
        assert_eq!(hint_in_empty_image("", " C++ ").unwrap(), "install the `g++` package");
        assert_eq!(hint_in_empty_image("", "cobol"), None);
        let own = "languages.cpp = { file = 'a.cc', run = 'cling a.cc', package = 'cling' }";
        assert_eq!(hint_in_empty_image(own, "cpp").unwrap(), "install the `cling` package");
    }
}
