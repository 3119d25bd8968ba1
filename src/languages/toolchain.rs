//! What a language's folder provides. Most methods have a default, for a language that lacks the feature.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

use super::definitions::InstalledLanguage;
use super::layout::{Tree, Variables};
use super::package_manager::{Manager, Requirement, identified_by_name};
use super::probe::Unusable;
use super::runner::{GuestFile, Mode, RunnerOptions};
use super::runtime::Runtime;
use crate::config::RuntimePaths;
use crate::error::Result;
use crate::policy::AbsolutePath;
use crate::sandbox::{Command, ResourceLimits};

/// A program that runs one or more languages, with the guest code that drives it.
pub trait Toolchain: Sync {
    fn name(&self) -> &'static str;

    fn dialects(&self) -> &'static [&'static Dialect];

    /// `None` for one that every host has.
    fn discovery(&self) -> Option<&'static dyn Discovery> {
        None
    }

    /// What one of those needs, which an image may lack.
    fn needs_program(&self) -> Option<&'static str> {
        None
    }

    fn package_manager(&self) -> Option<Manager> {
        None
    }

    /// Files for `/sandbox/lib`, each with its path there.
    fn guest_files(&self) -> &'static [GuestFile] {
        &[]
    }

    /// Variables for every run, whatever its language. `threads` is the size for a pool of workers.
    fn add_variables(&self, _limits: &ResourceLimits, _threads: u64, _env: &mut Variables) {}

    /// More of those, where the runtime is installed.
    fn add_runtime_variables(&self, _runtime: &Runtime, _has_build_cache: bool, _env: &mut Variables) {}

    /// Variables that make the runtime load code as it starts. A runner that has one is not started ahead.
    fn code_variables(&self) -> &'static [&'static str] {
        &[]
    }

    /// Adds what the runner needs to the tree, for a start in `cwd`.
    fn add_runner_files(&self, _cwd: &OsStr, _tree: &mut Tree) {}

    /// Makes the command start the runner.
    fn start_runner(&self, setup: RunnerSetup);

    /// Last changes to a runner's variables, after the policy's.
    fn finish_runner_variables(&self, _env: &mut Variables) {}

    /// The bytes for the runner's request pipe.
    fn encode(&self, code: &Code, options: &RunnerOptions) -> Result<Vec<u8>>;

    /// The variable whose absence is the `error` that ended a call.
    fn undefined_name<'a>(&self, _error: &'a str) -> Option<&'a str> {
        None
    }

    /// Whether a process that `code` leaves running may be meant to go on. A runtime's own helpers are not.
    fn may_start_jobs(&self, code: &str) -> bool {
        starts_shell_job(code)
    }

    /// The milliseconds of idleness before each step that a waiting runner can take ahead.
    fn warm_ups(&self) -> &'static [u64] {
        &[]
    }

    fn forking(&self) -> Option<&'static dyn Forking> {
        None
    }

    fn startup_cache(&self) -> Option<StartupCache> {
        None
    }

    fn build_cache(&self) -> Option<&'static dyn BuildCache> {
        None
    }

    /// Where its runner looks for a program that was built from the same code before. Such a runner sends each
    /// program that it builds down its reply pipe.
    fn program_path(&self) -> Option<&'static str> {
        None
    }

    /// How the code runs without the runner, if it does.
    fn standalone(&self, _code: &Code) -> Option<Standalone> {
        None
    }

    /// Lets its code import upstream tools' wrappers, by these names.
    fn add_tool_imports(&self, _imports: &Map<String, Value>, _tree: &mut Tree) {}

    /// Lets its code import the modules in these `folders`.
    fn add_search_path(&self, _folders: &[&str], _env: &mut Variables) {}

    /// The command that finds a script's imports and runs none of it. The script's path is added.
    ///
    /// It prints `?PATH` for each file that may be an import, and is answered with a line that has the file's
    /// size, or -1, and then with its bytes. Its last line may be `=` and the JSON of what the script needs.
    /// Only a toolchain whose dialects have endings is asked, for this and the next.
    fn scan_command(&self) -> Vec<OsString> {
        Vec::new()
    }

    /// The command that runs a script's file. Its path and its arguments are added.
    fn script_command(&self, _saves_figures: bool) -> Vec<OsString> {
        Vec::new()
    }

    /// Changes that command for a sandbox that has upstream tools.
    fn use_tool_imports(&self, _argv: &mut Vec<OsString>) {}

    /// The ending that a script's file must have, if the tools know no other spelling.
    fn required_ending(&self) -> Option<&'static str> {
        None
    }

    /// The endings of files, other than its sources, that a script can import.
    fn data_endings(&self) -> &'static [&'static str] {
        &[]
    }

    /// A script's file as the runtime must get it, however an editor saved it.
    fn clean_script(&self, content: &[u8]) -> Vec<u8> {
        // Most read any line ending, and a byte order mark that is not before a `#!` line.
        let text = crate::json::without_bom(content);
        if text.starts_with(b"#!") { text.into() } else { content.into() }
    }
}

identified_by_name!(Toolchain);

/// A language, as people name it and as its files end.
#[derive(Debug, PartialEq)]
pub struct Dialect {
    pub toolchain: &'static dyn Toolchain,
    /// In lower case, the usual one first.
    pub names: &'static [&'static str],
    /// Of files whose text a runner can take, the usual one first.
    pub endings: &'static [&'static str],
    /// Of other files that run as scripts.
    pub script_endings: &'static [&'static str],
    /// What a `#!` line may name.
    pub interpreters: &'static [&'static str],
    /// The tool that calls its entry function, if it has such a thing.
    pub handler_tool: Option<&'static str>,
    /// Code for `doctor` that gives 42. An entry function gets `{"n": 6}`.
    pub sample: &'static str,
}

/// How a runtime is found on the host.
pub trait Discovery: Sync {
    /// The usual one first.
    fn commands(&self) -> &'static [&'static str];

    fn configured<'a>(&self, _paths: &'a RuntimePaths) -> Option<&'a AbsolutePath> {
        None
    }

    /// Where its installers put it, beside the folders of `PATH`.
    fn other_folders(&self) -> Vec<PathBuf> {
        Vec::new()
    }

    /// A program to try when all others have failed. `folders` are those that were searched.
    fn last_resort(&self, _folders: &[PathBuf]) -> Option<PathBuf> {
        None
    }

    /// The oldest version that the runner works with.
    fn oldest(&self) -> Option<&'static str> {
        None
    }

    fn probe(&self, found: &Path) -> Result<Runtime, Unusable>;

    /// The arguments with which an image's copy prints its version, and then any paths, a line each.
    fn image_question(&self) -> &'static [&'static str];

    fn read_image_paths(&self, _paths: &[&Path], _runtime: &mut Runtime) {}

    /// Whether the host's copy can serve on an image that has none.
    fn needs_only_libc(&self) -> bool {
        false
    }

    /// The hint for a host that lacks it.
    fn how_to_install(&self) -> &'static str;

    /// What runs need of it, beside its own files and commands.
    fn add_files(&self, _runtime: &Runtime, _tree: &mut Tree) {}
}

/// For a runner that can serve as a template, and do a script's leading imports ahead.
pub trait Forking: Sync {
    /// The statements, if doing them ahead is safe and saves time.
    fn leading_imports(&self, code: &str, mode: Mode) -> Vec<String>;

    /// Whether one of those statements imports `package`.
    fn imports_package(&self, statement: &str, package: &Requirement) -> bool;

    /// Whether this variable acts as the runtime starts, on files that a template does not have.
    fn steers_start(&self, variable: &str) -> bool;
}

/// What the runtime makes of the runner's files as it starts, kept so that later starts need not make it again.
pub enum StartupCache {
    /// It goes in this folder of the guest files, unless the variable is set.
    InGuestFiles { folder: &'static str, disabled_by: &'static str },
    /// It goes in this folder, which the runtime writes to, so each run gets a copy.
    Copied { place: &'static str },
}

/// Something that is compiled once for each installation, and is read-only to every run.
pub trait BuildCache: Sync {
    /// What it holds, as in "cannot build ...".
    fn title(&self) -> &'static str;

    fn place(&self) -> &'static str;

    /// Whether a shell script is about to need it.
    fn is_used_by(&self, script: &str) -> bool;

    /// The command that fills it.
    fn build_command(&self) -> Vec<OsString>;

    /// A shell script for `doctor` that prints 42, and needs no cache.
    fn quick_sample(&self) -> &'static str;
}

/// Which runner a sandbox starts.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Runner {
    pub toolchain: &'static dyn Toolchain,
    pub mode: Mode,
}

pub struct RunnerSetup<'a> {
    pub runtime: &'a Runtime,
    pub mode: Mode,
    pub has_network: bool,
    /// Earlier commands may have left files in `/code`.
    pub in_session: bool,
    pub command: &'a mut Command,
}

/// What a runner is to run.
pub struct Code<'a> {
    pub dialect: &'static Dialect,
    /// For a language that is defined by data.
    pub defined: Option<&'a InstalledLanguage>,
    pub text: &'a str,
    pub args: &'a [String],
    /// JSON, for an entry function.
    pub params: Option<&'a str>,
    /// The folder to start in, or nothing.
    pub cwd: &'a str,
}

/// A program that is started directly, in a sandbox that has its files in `/code`.
pub struct Standalone {
    /// The call's arguments are added.
    pub argv: Vec<OsString>,
    /// What goes in front of `PATH`.
    pub search: String,
    /// Packed. With none, the runner must [build](RunnerOptions::builds_only) them.
    pub files: Option<Vec<u8>>,
}

/// Whether `code` has a shell command that puts a process in the background.
pub fn starts_shell_job(code: &str) -> bool {
    let is_lone = |(at, _): (usize, &str)| {
        !code[..at].ends_with(['&', '>', '<', '|']) && !code[at + 1..].starts_with(['&', '>'])
    };
    code.match_indices('&').any(is_lone)
        || ["setsid", "daemon", "detach"].iter().any(|word| code.contains(word))
}
