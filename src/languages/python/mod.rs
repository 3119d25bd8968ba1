//! Python. Its runner can serve as a template, from which sandboxes are forked.

mod dist_info;
mod installation;
mod leading_imports;
mod pip;
mod popular;
mod uv;

use std::ffi::OsString;

pub use pip::Pip;

use super::layout::{Variables, guest_path, set_all};
use super::package_manager::{Manager, Requirement};
use super::runner::{GuestFile, JsonRequest, Mode, RunnerOptions, guest_files};
use super::toolchain::{
    Code, Dialect, Discovery, Forking, RunnerSetup, StartupCache, Toolchain, starts_shell_job,
};
use crate::error::Result;
use crate::sandbox::ResourceLimits;
use installation::PythonInstallation;

pub struct Python;

pub static PYTHON: Dialect = Dialect {
    toolchain: &Python,
    names: &["python", "python3", "py"],
    endings: &["py"],
    script_endings: &[],
    interpreters: &["python", "uv"],
    handler_tool: Some("run_python"),
    sample: "async def handler(params):\n    return params['n'] * 7",
};

impl Toolchain for Python {
    fn name(&self) -> &'static str {
        "python"
    }

    fn dialects(&self) -> &'static [&'static Dialect] {
        static ALL: [&Dialect; 1] = [&PYTHON];
        &ALL
    }

    fn discovery(&self) -> Option<&'static dyn Discovery> {
        Some(&PythonInstallation)
    }

    fn package_manager(&self) -> Option<Manager> {
        Some(&Pip)
    }

    fn guest_files(&self) -> &'static [GuestFile] {
        guest_files!(
            "_sandboxd/cells.py" "_sandboxd/charts.py" "_sandboxd/displays.py" "_sandboxd/fonts.py"
            "_sandboxd/kinds.py" "_sandboxd/magics.py" "_sandboxd/notebook.py" "_sandboxd/rich.py"
            "_sandboxd/__init__.py" "_sandboxd/ahead.py" "_sandboxd/ending.py" "_sandboxd/entry.py"
            "_sandboxd/frames.py" "_sandboxd/guard.py" "_sandboxd/hooks.py" "_sandboxd/imports.py"
            "_sandboxd/libraries.py" "_sandboxd/libraries.txt" "_sandboxd/pictures.py" "_sandboxd/script.py"
            "_sandboxd/session.py" "_sandboxd/template.py" "_sandboxd/values.py" "runner.py" "save_figures.py"
            "scan.py" "_sandboxd/long_script.py" "_sandboxd/runner.py" "_sandboxd/venvs.py"
            "_sandboxd/installer.py" "_sandboxd/late_imports.py" "_sandboxd/pip.py" "_sandboxd/requirements.py"
            "pip_command.py" "site/sitecustomize.py"
        )
    }

    fn add_variables(&self, _: &ResourceLimits, threads: u64, env: &mut Variables) {
        // What was printed before a timeout must have left the process.
        set_all(env, [("PYTHONUNBUFFERED", "1"), ("PYTHONDONTWRITEBYTECODE", "1")]);
        env.insert("PYTHON_CPU_COUNT".into(), threads.to_string());
        if let Some(path) = env.get_mut("PATH") {
            path.insert_str(0, &format!("{}:", installation::LAUNCHERS));
        }
    }

    fn code_variables(&self) -> &'static [&'static str] {
        &["PYTHONHOME", "PYTHONPATH"]
    }

    /// The runner merges its own streams for a handler, so that one sandbox serves either mode.
    fn start_runner(&self, setup: RunnerSetup) {
        setup.command.argv = vec![setup.runtime.program.clone().into(), guest_path("runner.py")];
    }

    /// Keeps the installed packages from the interpreter's start, where their `.pth` files would run ahead of the
    /// call. The runner puts the variable back. `-s` would do, but is passed on to the workers of process pools.
    fn finish_runner_variables(&self, env: &mut Variables) {
        if let Some(real) = env.insert("PYTHONUSERBASE".into(), "/dev/null".into()) {
            env.insert("SANDBOXD_USER_BASE".into(), real);
        }
    }

    fn encode(&self, code: &Code, options: &RunnerOptions) -> Result<Vec<u8>> {
        let request =
            JsonRequest { code: code.text, args: code.args, params: code.params, typescript: false };
        Ok(request.encode(options))
    }

    fn undefined_name<'a>(&self, error: &'a str) -> Option<&'a str> {
        error.lines().last()?.strip_prefix("NameError: name '")?.strip_suffix("' is not defined")
    }

    fn may_start_jobs(&self, code: &str) -> bool {
        code.contains("Popen") || starts_shell_job(code)
    }

    fn warm_ups(&self) -> &'static [u64] {
        &[0, 30]
    }

    fn forking(&self) -> Option<&'static dyn Forking> {
        Some(&Self)
    }

    fn startup_cache(&self) -> Option<StartupCache> {
        Some(StartupCache::InGuestFiles {
            folder: "_sandboxd/__pycache__",
            disabled_by: "PYTHONDONTWRITEBYTECODE",
        })
    }

    fn add_search_path(&self, folders: &[&str], env: &mut Variables) {
        let earlier = env.get("PYTHONPATH").map(String::as_str).filter(|path| !path.is_empty());
        let path = folders.iter().copied().chain(earlier).collect::<Vec<_>>().join(":");
        env.insert("PYTHONPATH".into(), path);
    }

    fn scan_command(&self) -> Vec<OsString> {
        vec!["python3".into(), guest_path("scan.py")]
    }

    fn script_command(&self, saves_figures: bool) -> Vec<OsString> {
        let mut argv = vec!["python3".into()];
        if saves_figures {
            argv.push(guest_path("save_figures.py"));
        }
        argv
    }
}

impl Forking for Python {
    fn leading_imports(&self, code: &str, mode: Mode) -> Vec<String> {
        let runners_own = leading_imports::needs_event_loop(code, mode).then(|| "import asyncio".into());
        runners_own.into_iter().chain(leading_imports::leading_imports(code)).collect()
    }

    fn imports_package(&self, statement: &str, package: &Requirement) -> bool {
        leading_imports::library_of(statement) == popular::import_name(package)
    }

    fn steers_start(&self, variable: &str) -> bool {
        variable.starts_with("PYTHON")
    }
}
