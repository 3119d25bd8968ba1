//! What a caller asks for.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::admission::Progress;
use super::live_output::{LiveOutput, Stream};
use crate::error::{ErrorKind, Result};
use crate::languages::{
    Cell, Code, DEFINED, Dialect, InstalledLanguage, Language, Mode, Requirement, Runner, RunnerOptions,
    SHELL, Standalone, clean_source, dialect_named,
};
use crate::policy::Span;
use crate::protocol::{Failure, Terms};

/// One piece of code to run, and the terms to run it on.
#[derive(Debug, Clone)]
pub struct Request {
    pub(crate) task: Task,
    pub(crate) dialect: &'static Dialect,
    /// For a language that is defined by data, once it has been looked up.
    pub(crate) defined: Option<Arc<InstalledLanguage>>,
    pub(crate) code: String,
    pub(crate) stdin: String,
    pub(crate) terms: Terms,
    pub(crate) session: Option<String>,
    /// In a session, it runs as a notebook's cell.
    pub(crate) cell: Option<Cell>,
    pub(crate) progress: Progress,
    pub(crate) output: LiveOutput,
    pub(crate) skill: Option<SkillRun>,
    /// Its result leaves out noise, such as the redraws of a progress bar. A program gets everything.
    pub(crate) is_for_model: bool,
}

#[derive(Debug, Clone)]
pub(crate) enum Task {
    /// The params are JSON.
    Handler { params: String },
    /// With no `cwd`, it starts where the policy says.
    Program { args: Vec<String>, cwd: String },
    /// At least one, all of one manager.
    Install(Vec<Requirement>),
}

/// Marks a request as a skill's.
#[derive(Debug, Clone)]
pub(crate) struct SkillRun {
    /// The host folder with the skill's other files.
    pub folder: Option<PathBuf>,
}

impl Request {
    fn new(task: Task, dialect: &'static Dialect, code: &str) -> Self {
        Self {
            task,
            dialect,
            defined: None,
            code: clean_source(code),
            stdin: String::new(),
            terms: Terms::default(),
            session: None,
            cell: None,
            progress: Progress::default(),
            output: LiveOutput::default(),
            skill: None,
            is_for_model: false,
        }
    }

    /// Runs `code`, then calls its entry function with `params`. The outcome has a `result` and `logs`.
    ///
    /// In a [`Language`] that has no entry functions, it runs as a program with `params` as its one argument.
    pub fn handler(language: Language, code: &str, params: Value) -> Self {
        Self::handler_in(language.dialect(), code, params.to_string())
    }

    pub(crate) fn handler_in(dialect: &'static Dialect, code: &str, params: String) -> Self {
        if dialect.handler_tool.is_none() {
            return Self::program_in(dialect, code, vec![params]);
        }
        let params = if params == "null" { "{}".into() } else { params };
        Self::new(Task::Handler { params }, dialect, code)
    }

    /// Runs `code` as a plain program. The outcome has `stdout`, `stderr` and an `exit_code`.
    pub fn program(language: Language, code: &str, args: impl IntoIterator<Item = String>) -> Self {
        Self::program_in(language.dialect(), code, args.into_iter().collect())
    }

    pub(crate) fn program_in(dialect: &'static Dialect, code: &str, args: Vec<String>) -> Self {
        Self::new(Task::Program { args, cwd: String::new() }, dialect, code)
    }

    /// In any language that `execute_code` takes. It must pass through [`Engine::find_language`](super::Engine).
    pub(crate) fn program_named(language: &str, code: &str, args: Vec<String>) -> Self {
        Self::program_in(dialect_named(language).unwrap_or(&DEFINED), code, args)
    }

    /// Runs a shell `command`, in `cwd` if given. The outcome is as for a program.
    pub fn shell(command: &str, cwd: Option<&str>) -> Self {
        Self::new(Task::Program { args: Vec::new(), cwd: cwd.unwrap_or_default().into() }, &SHELL, command)
    }

    /// Adds a package to the workspace, for later runs. `package` is a name, with or without a version.
    pub fn install(language: Language, package: &str) -> Result<Self> {
        let manager = language.dialect().toolchain.package_manager().expect("each `Language` has one");
        let wanted = Requirement::parse(manager, package, None);
        Ok(Self::install_all(vec![wanted.map_err(|error| error.or_kind(ErrorKind::InvalidInput))?]))
    }

    pub(crate) fn install_all(wanted: Vec<Requirement>) -> Self {
        let code = Requirement::list(&wanted);
        Self::new(Task::Install(wanted), &SHELL, &code)
    }

    /// Runs it in the lasting sandbox of this name, which keeps its variables, processes and temporary files.
    pub fn session(self, name: impl Into<String>) -> Self {
        Self { session: Some(name.into()), ..self }
    }

    /// Gives the code standard input. Without it, the first read finds the end.
    pub fn stdin(self, text: impl Into<String>) -> Self {
        Self { stdin: text.into(), ..self }
    }

    /// Has `listener` called with each chunk that the code prints, while it runs. It must not block.
    ///
    /// It gets every byte, whatever the policy's `limits.output`, and a chunk may end inside a character.
    pub fn on_output(self, listener: impl Fn(Stream, &[u8]) + Send + Sync + 'static) -> Self {
        Self { output: LiveOutput::to(listener), ..self }
    }

    /// Picks one of the config's `policies` by name.
    pub fn policy(mut self, name: impl Into<String>) -> Self {
        self.terms.policy = Some(name.into());
        self
    }

    /// Picks the folder at `/workspace`, where the policy keeps one.
    pub fn workspace(mut self, name: impl Into<String>) -> Self {
        self.terms.workspace = Some(name.into());
        self
    }

    /// Sets the wall time, up to the policy's `max_timeout`.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.terms.timeout = Some(Span(timeout));
        self
    }

    pub(crate) fn args(&self) -> &[String] {
        match &self.task {
            Task::Program { args, .. } => args,
            _ => &[],
        }
    }

    pub(crate) fn is_handler(&self) -> bool {
        matches!(self.task, Task::Handler { .. })
    }

    /// The tool that the history names.
    pub(crate) fn tool(&self) -> &'static str {
        match self.task {
            _ if self.skill.is_some() => "run_skill",
            Task::Install(_) => "install_package",
            Task::Handler { .. } if let Some(tool) = self.dialect.handler_tool => tool,
            _ if self.dialect == &SHELL => "shell",
            _ => "execute_code",
        }
    }

    pub(crate) fn runner(&self) -> Runner {
        let mode = if self.is_handler() { Mode::Handler } else { Mode::Program };
        Runner { toolchain: self.dialect.toolchain, mode }
    }

    fn source(&self) -> Code<'_> {
        let (params, cwd) = match &self.task {
            Task::Handler { params } => (Some(params.as_str()), ""),
            Task::Program { cwd, .. } => (None, cwd.as_str()),
            Task::Install(_) => (None, ""),
        };
        Code {
            dialect: self.dialect,
            defined: self.defined.as_deref(),
            text: &self.code,
            args: self.args(),
            params,
            cwd,
        }
    }

    pub(crate) fn standalone(&self) -> Option<Standalone> {
        self.dialect.toolchain.standalone(&self.source())
    }

    pub(crate) fn is_compiled(&self) -> bool {
        self.standalone().is_some_and(|standalone| standalone.files.is_none())
    }

    /// About how many bytes it holds while it waits.
    pub(crate) fn size(&self) -> usize {
        let Code { text, args, params, cwd, .. } = self.source();
        let args: usize = args.iter().map(|word| size_of_val(word) + word.len()).sum();
        text.len() + args + params.map_or(0, str::len) + cwd.len() + self.stdin.len()
    }

    /// A handler's params, or nothing.
    pub(crate) fn params(&self) -> &str {
        self.source().params.unwrap_or_default()
    }

    /// The bytes for the runner's request pipe, which [`Self::params`] must follow.
    pub(crate) fn encode(&self, options: &RunnerOptions) -> Result<Vec<u8>, Failure> {
        self.dialect.toolchain.encode(&self.source(), options).map_err(Failure::refused)
    }
}
