//! Go. The standard library is compiled once, and the runner calls the compiler and the linker directly.

mod installation;
mod modules;

use std::ffi::OsString;

pub use modules::Modules;

use super::layout::Variables;
use super::package_manager::Manager;
use super::runner::{RunnerOptions, bash, bash_runner, encode_fields};
use super::runtime::Runtime;
use super::toolchain::{BuildCache, Code, Dialect, Discovery, RunnerSetup, Standalone, Toolchain};
use crate::error::Result;
use crate::sandbox::ResourceLimits;
use installation::{GoInstallation, STANDARD_IMPORTS, StandardLibrary};

const PROGRAM: &str = "/code/main";

pub struct Go;

pub static GO: Dialect = Dialect {
    toolchain: &Go,
    names: &["go", "golang"],
    endings: &["go"],
    script_endings: &[],
    interpreters: &[],
    handler_tool: None,
    sample: "package main\nimport \"fmt\"\nfunc main() { fmt.Print(6 * 7) }",
};

impl Toolchain for Go {
    fn name(&self) -> &'static str {
        "go"
    }

    fn dialects(&self) -> &'static [&'static Dialect] {
        static ALL: [&Dialect; 1] = [&GO];
        &ALL
    }

    fn discovery(&self) -> Option<&'static dyn Discovery> {
        Some(&GoInstallation)
    }

    fn package_manager(&self) -> Option<Manager> {
        Some(&Modules)
    }

    fn add_variables(&self, limits: &ResourceLimits, threads: u64, env: &mut Variables) {
        let mebibytes = (limits.memory >> 20).max(16);
        // Go would let its heap double between collections.
        env.insert("GOMEMLIMIT".into(), format!("{}MiB", mebibytes - mebibytes / 8));
        env.insert("GOMAXPROCS".into(), threads.to_string());
    }

    fn add_runtime_variables(&self, runtime: &Runtime, has_build_cache: bool, env: &mut Variables) {
        installation::add_settings(runtime, has_build_cache, env);
    }

    fn start_runner(&self, setup: RunnerSetup) {
        // With modules installed, their list takes in the standard library's.
        let has_modules = setup.command.env.contains_key(modules::CACHE_VARIABLE);
        let imports = if has_modules { "/sandbox/packages/go/importcfg" } else { STANDARD_IMPORTS };
        setup.command.argv = bash_runner(include_str!("runner.sh"));
        setup.command.argv.extend([setup.runtime.folder("tools").into(), imports.into()]);
        setup.command.argv.extend(setup.in_session.then(|| "session".into()));
    }

    fn encode(&self, code: &Code, options: &RunnerOptions) -> Result<Vec<u8>> {
        let first = [options.ask.to_string(), options.builds_only.to_string(), code.args.len().to_string()];
        encode_fields(first.iter().chain(code.args).map(String::as_str), code.text)
    }

    fn build_cache(&self) -> Option<&'static dyn BuildCache> {
        Some(&StandardLibrary)
    }

    fn program_path(&self) -> Option<&'static str> {
        Some(PROGRAM)
    }

    fn standalone(&self, _: &Code) -> Option<Standalone> {
        Some(Standalone { argv: vec![PROGRAM.into()], search: String::new(), files: None })
    }

    fn required_ending(&self) -> Option<&'static str> {
        Some("go")
    }

    fn scan_command(&self) -> Vec<OsString> {
        bash(include_str!("scan.sh"), "sandboxctl")
    }

    fn script_command(&self, _: bool) -> Vec<OsString> {
        // `go run` turns every failure into status 1.
        let script = r#"(cd "${1%/*}/" && go build -o /code/.program "./${1##*/}") && exec -a "$1" /code/.program "${@:2}""#;
        bash(script, "sandboxctl")
    }
}
