//! What a language's package manager provides, and the requirements that it reads.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::layout::{OWN_DIR, Tree, Variables, command_path, guest_path};
use super::probe::Unusable;
use super::runtime::Runtime;
use crate::config::PackagesConfig;
use crate::error::{Error, Result};
use crate::sandbox::Entry;

const MAX_REQUIREMENT: usize = 256;

const MAX_LISTED: usize = 64;

/// Managers are compared, and stored, by name.
pub type Manager = &'static dyn PackageManager;

pub trait PackageManager: Sync {
    fn name(&self) -> &'static str;

    /// Splits a requirement in the manager's own syntax into its canonical name and the rest. It must refuse URLs,
    /// paths and options, which could make an installer run code.
    fn split(&self, text: &str) -> Option<(String, String)>;

    /// What goes between a name and a `version` that was given apart from it.
    fn version_separator(&self, _version: &str) -> &'static str {
        "@"
    }

    /// The spelling in which names are compared.
    fn canonical(&self, name: &str) -> String {
        name.into()
    }

    /// The package that a missing import stands for, and whether it may be installed on that guess alone.
    fn package_of<'a>(&self, import: &'a str) -> Option<(&'a str, bool)>;

    /// The requirements in a block of metadata that a script carries.
    fn declared(&self, _block: &str) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// How a script can ask for the package `name` outright, as the end of a sentence.
    fn how_to_declare(&self, name: &str) -> String;

    /// What comes before the module's name, in the runtime's error for one that is missing.
    fn missing_module_prefixes(&self) -> &'static [&'static str];

    /// Whether `code` has one of its commands that install.
    fn is_run_by(&self, _code: &str) -> bool {
        false
    }

    /// Why a package does not work here and what does, if a failed run has `said` so.
    fn explain_failure(&self, _said: &str) -> Option<&'static str> {
        None
    }

    /// Whether a run can ask for its packages.
    fn installs_during_runs(&self) -> bool {
        false
    }

    /// Replaces its commands, in a run that has no network. Where the policy `installs`, they ask the engine.
    fn add_stand_ins(&self, _installs: bool, _tree: &mut Tree, _env: &mut Variables) {}

    /// Has the programs that a run starts ask for the packages that they import and lack.
    fn watch_imports(&self, _tree: &mut Tree, _env: &mut Variables) {}

    /// A rule of the operator's, beside `allow` and `deny`, on what may be asked for.
    fn check_allowed(&self, _config: &PackagesConfig, _name: &str) -> Result<(), NotAllowed> {
        Ok(())
    }

    /// For each mirror: its setting, and the variables that may name it, with the installer's own first.
    fn mirror_settings<'a>(
        &self,
        config: &'a PackagesConfig,
    ) -> Vec<(&'a Option<String>, &'static [&'static str])>;

    /// A small package with no dependencies, with which `doctor` tries an install.
    fn sample(&self) -> Option<&'static str> {
        None
    }

    /// The program that installs, if that is not the runtime.
    fn installer(&self) -> Option<&'static dyn InstallerProgram> {
        None
    }

    /// The files that the installer starts from.
    fn inputs(&self, job: &InstallJob) -> BTreeMap<String, String> {
        job.lock_files.clone()
    }

    /// With these, an install adds to the environment that is there, in place of starting afresh.
    fn install_records(&self) -> Option<&'static dyn InstallRecords> {
        None
    }

    /// The installer's command. It fills the folder `$OUT`, and lists the packages in `$OUT/installed`.
    fn install_command(&self, job: &InstallJob, runtime: &Runtime, env: &mut Variables) -> Vec<OsString>;

    /// If the installer's `output` says that a package must be built: a package that needs no build. Installing that
    /// one shows which hosts the build may reach.
    fn needs_build(&self, _output: &str) -> Option<&'static str> {
        None
    }

    /// Files of an environment that are kept in the workspace's record.
    fn lock_files(&self) -> &'static [&'static str] {
        &[]
    }

    /// The folders that even an empty environment has.
    fn folders(&self, _runtime: &Runtime) -> Vec<String> {
        Vec::new()
    }

    /// Whether an environment serves any version of the runtime.
    fn is_portable(&self) -> bool {
        false
    }

    /// Shows an environment to a run, and returns the folder of its commands.
    fn mount(&self, environment: &Mounting, tree: &mut Tree, env: &mut Variables) -> String;

    /// Variables that every run needs, given the `mirrors` in use.
    fn add_mirror_variables(&self, _config: &PackagesConfig, _env: &mut Variables) {}
}

/// A separate program that installs packages.
pub trait InstallerProgram: Sync {
    fn name(&self) -> &'static str;

    /// `runtime` is the one that it will install for, if there is one. Temporary files go in `cache`, since a
    /// container's `/tmp` may be read-only.
    fn probe(&self, found: &Path, runtime: Option<&Runtime>, cache: &Path) -> Result<Runtime, Unusable>;
}

/// What an installer knows of the packages that are there. Paths start in one of the manager's `folders`.
pub trait InstallRecords: Sync {
    /// If `folder` is a package's record, the file in it that lists the package's files.
    fn list_in(&self, folder: &Path) -> Option<PathBuf>;

    fn files_in(&self, list: &str) -> Vec<PathBuf>;

    /// The file that `file` was compiled from. No list names it, and it goes with its source.
    fn source_of(&self, file: &Path) -> Option<PathBuf>;
}

/// Why a package may not be installed, and the fix.
pub struct NotAllowed {
    pub why: &'static str,
    pub hint: String,
}

/// One run of an installer.
pub struct InstallJob<'a> {
    /// All that has been asked for, with `new`.
    pub requested: Vec<Requirement>,
    /// With none, the environment of `installed` and `lock_files` is made again exactly.
    pub new: &'a [Requirement],
    pub installed: &'a [Requirement],
    pub lock_files: &'a BTreeMap<String, String>,
    /// The `new` ones get their latest versions, even if they are installed.
    pub upgrades: bool,
    /// Build source-only packages, which runs their code.
    pub may_build: bool,
    /// Only to see whether installing works, so it gives up soon.
    pub is_trial: bool,
}

/// An environment that a run is to see.
pub struct Mounting<'a> {
    pub folder: &'a Path,
    /// Where [`PackageManager`]'s `place` says.
    pub place: String,
    /// Packages are still being added to it.
    pub is_live: bool,
    pub runtime: &'a Runtime,
}

impl dyn PackageManager {
    /// Where its environment is, in the installer's sandbox and in every run.
    pub fn place(&self) -> String {
        format!("{OWN_DIR}/packages/{}", self.name())
    }

    /// Shows the environment in `folder` to a run, with its commands on `PATH`.
    pub fn show(
        &self,
        folder: &Path,
        is_live: bool,
        runtime: &Runtime,
        tree: &mut Tree,
        env: &mut Variables,
    ) {
        let commands = self.mount(&Mounting { folder, place: self.place(), is_live, runtime }, tree, env);
        let own = format!("{OWN_DIR}/bin:");
        if let Some(path) = env.get_mut("PATH") {
            *path = path.replacen(&own, &format!("{own}{commands}:"), 1);
        }
    }

    /// The variables that point the installer at a mirror: from the config, or else as we were given them.
    pub fn mirrors(&self, config: &PackagesConfig) -> Vec<(String, String)> {
        let inherited = |name: &&str| std::env::var(name).ok().filter(|value| !value.is_empty());
        let settings = self.mirror_settings(config).into_iter();
        let mirror = |(configured, names): (&Option<String>, &[&str])| {
            Some((names[0].into(), configured.clone().or_else(|| names.iter().find_map(inherited))?))
        };
        settings.filter_map(mirror).collect()
    }

    /// The `user:password@` parts of the mirrors, which no caller may see.
    pub fn logins(&self, config: &PackagesConfig) -> Vec<String> {
        let login = |url: &str| {
            let authority = url.split_once("://")?.1.split('/').next()?;
            Some(authority[..=authority.rfind('@')?].to_owned())
        };
        self.mirrors(config).iter().flat_map(|(_, urls)| urls.split([',', '|']).filter_map(login)).collect()
    }
}

/// Gives a trait object the comparisons and forms of its `name()`.
macro_rules! identified_by_name {
    ($name:ident) => {
        impl PartialEq for dyn $name {
            fn eq(&self, other: &Self) -> bool {
                self.name() == other.name()
            }
        }

        impl Eq for dyn $name {}

        impl PartialOrd for dyn $name {
            fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
                Some(self.cmp(other))
            }
        }

        impl Ord for dyn $name {
            fn cmp(&self, other: &Self) -> std::cmp::Ordering {
                self.name().cmp(other.name())
            }
        }

        impl std::fmt::Display for dyn $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(self.name())
            }
        }

        impl std::fmt::Debug for dyn $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(self.name())
            }
        }

        impl serde::Serialize for dyn $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(self.name())
            }
        }
    };
}
pub(super) use identified_by_name;

identified_by_name!(PackageManager);

/// A package's name and version, and nothing else. It is stored as `MANAGER:REQUIREMENT`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(into = "String")]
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
        let mut whole = text.trim().to_owned();
        let version = version.unwrap_or_default().trim();
        if !version.is_empty() && !version.eq_ignore_ascii_case("latest") {
            whole += manager.version_separator(version);
            whole += version;
        }
        let Some((name, rest)) = manager.split(&whole) else {
            let shown = whole.escape_debug().to_string();
            let error = Error::new(format!("`{shown:.100}` is not a {manager} package's name and version"));
            return Err(error.hint("URLs, paths, git specs and options are refused"));
        };
        // As it will be stored, since it is checked again when it is read.
        if name.len() + rest.len() > MAX_REQUIREMENT {
            return Err(Error::new(format!(
                "a package's name and version are at most {MAX_REQUIREMENT} bytes"
            )));
        }
        Ok(Self { manager, name, rest })
    }

    /// Reads one requirement, or several with spaces or commas between them.
    pub fn parse_list(manager: Manager, text: &str) -> Result<Vec<Self>> {
        let mut starts = vec![0];
        let mut depth = 0;
        for (at, c) in text.char_indices() {
            let before = &text[starts[starts.len() - 1]..at];
            // A space or a comma may also be inside a range, a list of extras or a marker.
            let is_complete = || {
                !before.contains(';')
                    && before
                        .trim_end_matches(is_separator)
                        .ends_with(|c: char| c.is_ascii_alphanumeric() || "]*".contains(c))
            };
            let is_name = c.is_ascii_alphabetic() || c == '@';
            match c {
                '[' => depth += 1,
                ']' => depth -= 1,
                _ if depth == 0 && before.ends_with(is_separator) && is_name && is_complete() => {
                    starts.push(at)
                }
                _ => {}
            }
            if starts.len() > MAX_LISTED || at > MAX_LISTED * MAX_REQUIREMENT {
                return Err(Error::new(format!("at most {MAX_LISTED} packages can be named at once")));
            }
        }
        let ends = starts.iter().skip(1).copied().chain([text.len()]);
        let parts =
            starts.iter().zip(ends).map(|(start, end)| text[*start..end].trim_end_matches(is_separator));
        parts.map(|part| Self::parse(manager, part, None)).collect()
    }

    /// Whether `pattern`, a name in which a final `*` stands for any ending, covers this package.
    /// After `MANAGER:`, it is for that manager alone.
    pub fn matches(&self, pattern: &str) -> bool {
        let pattern = match pattern.split_once(':') {
            Some((manager, rest)) if manager.trim().eq_ignore_ascii_case(self.manager.name()) => rest,
            _ => pattern,
        };
        match pattern.strip_suffix('*') {
            Some(start) => self.name.starts_with(&self.manager.canonical(start)),
            None => self.name == self.manager.canonical(pattern),
        }
    }

    /// Several, as a person would list them.
    pub fn list(requirements: &[Self]) -> String {
        requirements.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
    }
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

fn is_separator(c: char) -> bool {
    c == ',' || c.is_whitespace()
}

/// Makes each of these commands run the guest file `script`, which goes by the name that it was started with.
pub fn add_commands(names: &[&str], script: &str, tree: &mut Tree) {
    tree.extend(names.iter().map(|name| (command_path(name), Entry::Symlink(guest_path(script)))));
}

/// Whether `code` has one of `programs` followed, after any options, by one of `verbs`.
pub fn has_command(code: &str, programs: &[&str], verbs: &[&str]) -> bool {
    let words = code.split(|c: char| !c.is_ascii_alphanumeric() && c != '-');
    let words = words.filter(|word| !word.is_empty() && !word.starts_with('-'));
    words
        .clone()
        .zip(words.skip(1))
        .any(|(program, verb)| programs.contains(&program) && verbs.contains(&verb))
}

pub fn made_of(text: &str, others: &str) -> bool {
    text.chars().all(|c| c.is_ascii_alphanumeric() || others.contains(c))
}

pub fn is_word(text: &str, others: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric()) && made_of(text, others)
}

/// The words of one of our lists of names, without its comments.
pub fn listed_words(list: &'static str) -> impl Iterator<Item = &'static str> {
    list.lines().filter(|line| !line.starts_with('#')).flat_map(str::split_whitespace)
}
