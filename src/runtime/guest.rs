//! The guest runners: small programs that start ahead of a request and wait for its code on a pipe.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use serde::Serialize;
use serde_json::json;

use super::{Kind, Language, OWN_DIR, Runtime, Runtimes, Tree};
use crate::error::{Error, Result};
use crate::sandbox::{Command, Entry};

/// Where a runner puts the caller's code.
pub const CODE_DIR: &str = "/code";

/// Go's build cache, and in it the list of the standard library's archives.
pub const GO_CACHE: &str = "/sandbox/go-cache";
const GO_IMPORTS: &str = "/sandbox/go-cache/importcfg";

/// What the Go runner builds, and runs at once if it is there.
pub const GO_PROGRAM: &str = "/code/main";

pub(super) const IMPORT_MAP: &str = "/sandbox/imports.json";

/// deno's cache, in its default place.
pub const DENO_DIR: &str = "/home/sandbox/.cache/deno";

pub(super) const DENO_FLAGS: &str = "run -A --quiet --no-config --no-lock --no-code-cache --node-modules-dir=manual \
    --unstable-bare-node-builtins --unstable-sloppy-imports --unstable-detect-cjs \
    --preload=/sandbox/lib/test_hook.js";

/// How code is run.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Mode {
    /// For its entry function's result.
    Handler,
    Program,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Runner {
    Language(Kind, Mode),
    Shell,
}

/// What a runner is told beside the code.
#[derive(Default, Serialize)]
pub struct Briefing {
    /// It may answer that it needs packages, in place of running the code.
    pub ask: bool,
    /// The requirements that are met.
    pub have: Vec<String>,
    /// It is to serve further requests.
    pub session: bool,
    /// The call's timeout.
    pub timeout_ms: u64,
    /// Since the session's last call.
    pub packages_changed: bool,
}

#[derive(Serialize)]
struct Header<'a> {
    mode: &'a str,
    typescript: bool,
    args: &'a [String],
    code_bytes: usize,
    params_bytes: usize,
    #[serde(flatten)]
    briefing: &'a Briefing,
}

impl Runner {
    pub fn kind(self) -> Option<Kind> {
        match self {
            Self::Language(kind, _) => Some(kind),
            Self::Shell => None,
        }
    }

    /// The milliseconds of idleness before each step that it can take ahead. Later steps cost more and gain less.
    pub fn warm_ups(self) -> &'static [u64] {
        match self.kind() {
            Some(Kind::Python) => &[0, 30],
            Some(Kind::Deno) => &[0, 60, 30, 20],
            _ => &[],
        }
    }

    /// Whether `code` is about to need Go's standard library.
    pub fn uses_go(self, code: &str) -> bool {
        let builds = |(at, _): (usize, &str)| {
            let starts_word = !code[..at].ends_with(char::is_alphanumeric);
            starts_word
                && ["run", "build", "test", "vet", "install"]
                    .iter()
                    .any(|verb| code[at + 3..].starts_with(verb))
        };
        self.kind().map_or_else(|| code.match_indices("go ").any(builds), |kind| kind == Kind::Go)
    }

    /// Makes `command` start this runner, and adds what it needs to `tree`.
    pub fn prepare(
        self,
        runtimes: &Runtimes,
        has_network: bool,
        command: &mut Command,
        tree: &mut Tree,
    ) -> Result<()> {
        let bash = |script: &str| {
            let lines: Vec<&str> = script.lines().filter(|line| !line.starts_with('#')).collect();
            vec!["/bin/bash".into(), "-c".into(), lines.join("; ").into(), "bash".into()]
        };
        let own = |name: &str| OsString::from(format!("{OWN_DIR}/{name}"));
        let runtime = self.kind().map(|kind| runtimes.get(kind)).transpose()?;
        command.runner = true;
        // Python's runner does this itself, so that one sandbox serves either mode.
        command.merge_stderr = self == Self::Language(Kind::Deno, Mode::Handler);
        command.env.insert("NO_COLOR".into(), "1".into());
        command.argv = match self.kind() {
            None => bash(include_str!("guest/shell.sh")),
            Some(Kind::Python) => {
                vec![runtimes.get(Kind::Python)?.program.clone().into(), own("lib/runner.py")]
            }
            Some(Kind::Go) => {
                // With modules installed, their list takes in the standard library's.
                let imports = if tree.contains_key(std::ffi::OsStr::new("/go.mod")) {
                    "/sandbox/packages/go/importcfg"
                } else {
                    GO_IMPORTS
                };
                let tools =
                    runtime.and_then(|go| go.go_dirs.clone()).map(|(_, tools)| tools).unwrap_or_default();
                [bash(include_str!("guest/go.sh")), vec![tools.into(), imports.into()]].concat()
            }
            Some(Kind::Deno) => {
                // The script's relative imports then start from the current folder, and not from its own.
                let (code, cwd) = (folder_url(CODE_DIR.as_bytes()), folder_url(command.cwd.as_bytes()));
                tree.insert(
                    IMPORT_MAP.into(),
                    Entry::file(json!({ "scopes": { &code: { &code: cwd } } }).to_string()),
                );
                command.env.insert("DENO_NO_PACKAGE_JSON".into(), "1".into());
                let last =
                    [format!("--import-map={IMPORT_MAP}").into(), own("lib/runner.ts"), CODE_DIR.into()];
                [own("bin/deno")]
                    .into_iter()
                    .chain(DENO_FLAGS.split(' ').map(OsString::from))
                    // URL imports are fetched where the policy allows their host.
                    .chain((!has_network).then(|| "--cached-only".into()))
                    .chain(last)
                    .collect()
            }
        };
        Ok(())
    }

    /// A request for a language's runner. With `params` it is for a handler.
    pub fn frame(
        language: Language,
        code: &str,
        args: &[String],
        params: Option<&str>,
        briefing: &Briefing,
    ) -> Result<Vec<u8>> {
        if language == Language::Go {
            let first = [briefing.ask.to_string(), args.len().to_string()];
            return fields(first.iter().chain(args).map(String::as_str), code);
        }
        let mode = if params.is_some() { "handler" } else { "program" };
        let params = params.unwrap_or("{}");
        let header = Header {
            mode,
            typescript: language == Language::TypeScript,
            args,
            code_bytes: code.len(),
            params_bytes: params.len(),
            briefing,
        };
        Ok([&serde_json::to_string(&header).expect("plain data"), "\n", code, params].concat().into_bytes())
    }

    pub fn shell_frame(command: &str, cwd: &str) -> Result<Vec<u8>> {
        fields([cwd].into_iter(), command)
    }
}

/// Gives deno's import map these `imports`.
pub fn add_imports(tree: &mut Tree, imports: serde_json::Map<String, serde_json::Value>) {
    let mut map = match tree.get(std::ffi::OsStr::new(IMPORT_MAP)) {
        Some(Entry::File(map)) => serde_json::from_slice(map).expect("we wrote it"),
        _ => json!({}),
    };
    map["imports"] = imports.into();
    tree.insert(IMPORT_MAP.into(), Entry::file(map.to_string()));
}

/// For the runners written in bash: each field ends in a NUL, and the body is the rest.
fn fields<'a>(fields: impl Iterator<Item = &'a str>, body: &'a str) -> Result<Vec<u8>> {
    let parts: Vec<&str> = fields.chain([body]).collect();
    match parts.iter().any(|part| part.contains('\0')) {
        true => Err(Error::new("the code and its arguments cannot hold a NUL character")),
        false => Ok(parts.join("\0").into_bytes()),
    }
}

fn folder_url(path: &[u8]) -> String {
    let escape = |byte: &u8| match byte {
        b'/' | b'-' | b'_' | b'.' | b'0'..=b'9' | b'A'..=b'Z' | b'a'..=b'z' => char::from(*byte).to_string(),
        _ => format!("%{byte:02X}"),
    };
    format!("file://{}/", path.iter().map(escape).collect::<String>())
}

impl Runtime {
    /// The settings of every `go` command. They are part of the cache's keys, so its build has the same.
    pub fn add_go_environment(&self, cached: bool, env: &mut BTreeMap<String, String>) {
        let root = self.go_dirs.as_ref().map(|(root, _)| root.display().to_string()).unwrap_or_default();
        let settings = [
            ("GOROOT", &*root),
            ("GOTOOLCHAIN", "local"),
            ("CGO_ENABLED", "0"),
            ("GOFLAGS", "-buildvcs=false"),
        ];
        let settings = settings.into_iter().chain(cached.then_some(("GOCACHE", GO_CACHE)));
        env.extend(settings.map(|(name, value)| (name.into(), value.into())));
    }

    /// Makes `command` compile the standard library into [`GO_CACHE`].
    pub fn prepare_go_cache_build(&self, command: &mut Command) {
        command.merge_stderr = true;
        self.add_go_environment(true, &mut command.env);
        let format = "{{if .Export}}packagefile {{.ImportPath}}={{.Export}}{{end}}";
        let script = format!("nice go list -export -f '{format}' std >{GO_IMPORTS}");
        command.argv = ["/bin/sh", "-c", &script].map(OsString::from).into();
    }
}

/// Code as its author meant it: without a byte order mark, CRLF line ends, or a Markdown fence around it.
pub fn clean_source(code: &str) -> String {
    let code = code.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let fenced = || {
        let (opening, rest) = code.trim().split_once('\n')?;
        let fence = &opening[..opening.find(|c| c != '`').unwrap_or(opening.len())];
        rest.strip_suffix(fence).filter(|_| fence.len() >= 3).map(String::from)
    };
    fenced().unwrap_or(code)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_fence_around_everything_is_removed() {
        assert_eq!(clean_source("\u{feff}\r\n```python\r\nx = 1\r\n```\r\n"), "x = 1\n");
        assert_eq!(clean_source("````\ns = '''\n```\n'''\n````"), "s = '''\n```\n'''\n");
        assert_eq!(clean_source("`a\nb`"), "`a\nb`");
    }
}
