//! JavaScript and TypeScript, on deno.

mod installation;
mod npm;

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

pub use npm::{JSR, Npm};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use serde_json::{Map, Value, json};

use super::layout::{CODE_DIR, Tree, Variables, command_path, guest_path};
use super::package_manager::Manager;
use super::runner::{GuestFile, JsonRequest, Mode, RunnerOptions, guest_files};
use super::toolchain::{Code, Dialect, Discovery, RunnerSetup, StartupCache, Toolchain};
use crate::error::Result;
use crate::sandbox::{Entry, ResourceLimits};
use installation::{DENO_DIR, DenoInstallation};

const FLAGS: &str = "run -A --quiet --no-config --no-lock --no-code-cache --node-modules-dir=manual \
    --unstable-bare-node-builtins --unstable-sloppy-imports --unstable-detect-cjs \
    --preload=/sandbox/lib/test_hook.js";

const IMPORT_MAP: &str = "/sandbox/imports.json";

pub struct Deno;

pub static JAVASCRIPT: Dialect = Dialect {
    toolchain: &Deno,
    names: &["javascript", "js", "node", "nodejs"],
    endings: &["js", "mjs"],
    script_endings: &["cjs", "jsx"],
    interpreters: &["node", "deno"],
    handler_tool: Some("run_javascript"),
    sample: "function handler({ n }) { return new Promise((done) => setTimeout(done, 1, n * 7)) }",
};

pub static TYPESCRIPT: Dialect = Dialect {
    toolchain: &Deno,
    names: &["typescript", "ts"],
    endings: &["ts"],
    script_endings: &["mts", "cts", "tsx"],
    interpreters: &[],
    handler_tool: Some("run_typescript"),
    sample: "export function handler({ n }: { n: number }): number { return n * 7 }",
};

impl Toolchain for Deno {
    fn name(&self) -> &'static str {
        "deno"
    }

    fn dialects(&self) -> &'static [&'static Dialect] {
        static ALL: [&Dialect; 2] = [&JAVASCRIPT, &TYPESCRIPT];
        &ALL
    }

    fn discovery(&self) -> Option<&'static dyn Discovery> {
        Some(&DenoInstallation)
    }

    fn package_manager(&self) -> Option<Manager> {
        Some(&Npm)
    }

    fn guest_files(&self) -> &'static [GuestFile] {
        guest_files!(
            "call.ts" "cell.ts" "channel.ts" "clocks.ts" "deadline.ts" "ending.ts" "host.ts" "imports.ts" "packages.ts"
            "rewrite.ts" "runner.ts" "scan.ts" "script.ts" "session.ts" "session_imports.ts" "statements.ts"
            "test_hook.js" "testing.ts" "to_json.ts" "tokens.ts" "transpile.ts" "uses.ts"
            "installer.ts" "node.sh" "node_imports.cjs" "npm.sh" "npm.ts" "project.ts"
        )
    }

    fn add_variables(&self, limits: &ResourceLimits, _: u64, env: &mut Variables) {
        let mebibytes = (limits.memory >> 20).max(16);
        // By itself V8 would give up at half of the memory or less.
        let heap = format!("--max-old-space-size={mebibytes}");
        let nursery = format!("--max-semi-space-size={}", (mebibytes / 64).clamp(1, 32));
        env.insert("DENO_V8_FLAGS".into(), format!("{heap},{nursery}"));
        // node lets garbage fill all the heap that it is given, so the rest of the process needs room beside it.
        env.insert("NODE_OPTIONS".into(), format!("--max-old-space-size={}", mebibytes - mebibytes / 8));
        env.insert("DENO_NO_UPDATE_CHECK".into(), "1".into());
    }

    fn code_variables(&self) -> &'static [&'static str] {
        &["NODE_OPTIONS"]
    }

    fn add_runner_files(&self, cwd: &OsStr, tree: &mut Tree) {
        // The script's relative imports then start from the current folder, and not from its own.
        let (code, cwd) = (folder_url(CODE_DIR.as_ref()), folder_url(cwd));
        tree.insert(
            IMPORT_MAP.into(),
            Entry::file(json!({ "scopes": { &code: { &code: cwd } } }).to_string()),
        );
    }

    fn start_runner(&self, RunnerSetup { mode, has_network, command, .. }: RunnerSetup) {
        command.env.insert("DENO_NO_PACKAGE_JSON".into(), "1".into());
        command.merge_stderr = mode == Mode::Handler;
        command.argv = deno_run(command_path("deno"));
        // URL imports are fetched where the policy allows their host.
        if !has_network {
            command.argv.push("--cached-only".into());
        }
        command.argv.extend([
            format!("--import-map={IMPORT_MAP}").into(),
            guest_path("runner.ts"),
            CODE_DIR.into(),
        ]);
    }

    fn encode(&self, code: &Code, options: &RunnerOptions) -> Result<Vec<u8>> {
        let typescript = code.dialect == &TYPESCRIPT;
        Ok(JsonRequest { code: code.text, args: code.args, params: code.params, typescript }.encode(options))
    }

    fn undefined_name<'a>(&self, error: &'a str) -> Option<&'a str> {
        error.lines().find_map(|line| line.split_once("ReferenceError: ")?.1.strip_suffix(" is not defined"))
    }

    fn warm_ups(&self) -> &'static [u64] {
        &[0, 60, 30, 20]
    }

    fn startup_cache(&self) -> Option<StartupCache> {
        Some(StartupCache::Copied { place: DENO_DIR })
    }

    fn add_tool_imports(&self, imports: &Map<String, Value>, tree: &mut Tree) {
        let mut map = match tree.get(OsStr::new(IMPORT_MAP)) {
            Some(Entry::File(map)) => serde_json::from_slice(map).expect("we wrote it"),
            _ => json!({}),
        };
        map["imports"] = imports.clone().into();
        tree.insert(IMPORT_MAP.into(), Entry::file(map.to_string()));
    }

    fn scan_command(&self) -> Vec<OsString> {
        [deno_run("deno".into()), vec![guest_path("scan.ts")]].concat()
    }

    fn script_command(&self, _: bool) -> Vec<OsString> {
        deno_run("deno".into())
    }

    fn use_tool_imports(&self, argv: &mut Vec<OsString>) {
        if argv.starts_with(&deno_run("deno".into())) {
            argv.insert(2, format!("--import-map={IMPORT_MAP}").into());
        }
    }

    fn data_endings(&self) -> &'static [&'static str] {
        &["json"]
    }
}

fn deno_run(program: OsString) -> Vec<OsString> {
    [program].into_iter().chain(FLAGS.split(' ').map(OsString::from)).collect()
}

fn folder_url(path: &OsStr) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'_').remove(b'.');
    format!("file://{}/", percent_encode(path.as_bytes(), ESCAPED))
}
