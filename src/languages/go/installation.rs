//! Finds Go on the host, and compiles its standard library.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::config::RuntimePaths;
use crate::languages::layout::{Tree, Variables, command_path, set_all};
use crate::languages::probe::{self, Unusable};
use crate::languages::runtime::Runtime;
use crate::languages::toolchain::{BuildCache, Discovery};
use crate::policy::AbsolutePath;
use crate::sandbox::Entry;

const CACHE: &str = "/sandbox/go-cache";

/// Lists the archives of the standard library.
pub const STANDARD_IMPORTS: &str = "/sandbox/go-cache/importcfg";

const QUESTION: [&str; 4] = ["env", "GOVERSION", "GOROOT", "GOTOOLDIR"];

pub struct GoInstallation;

impl Discovery for GoInstallation {
    fn commands(&self) -> &'static [&'static str] {
        &["go"]
    }

    fn configured<'a>(&self, paths: &'a RuntimePaths) -> Option<&'a AbsolutePath> {
        paths.go.as_ref()
    }

    fn other_folders(&self) -> Vec<PathBuf> {
        vec!["/usr/local/go/bin".into(), "/usr/lib/go/bin".into()]
    }

    fn probe(&self, found: &Path) -> Result<Runtime, Unusable> {
        let mut question = Command::new(found);
        question.args(QUESTION).env("GOTOOLCHAIN", "local");
        let mut facts = probe::ask("go", found, &mut question, None)?;
        let root = facts.path;
        let tools = probe::real(&facts.folders.pop().unwrap_or_default())?;
        let program = probe::real(&root.join("bin/go")).or_else(|_| probe::real(found))?;
        let mut runtime = probe::describe(program, &facts.version, vec![root.clone(), tools.clone()])?;
        runtime.version = facts.version.trim_start_matches("go").into();
        runtime.named_folders = [("root".into(), root), ("tools".into(), tools)].into();
        Ok(runtime)
    }

    fn image_question(&self) -> &'static [&'static str] {
        &QUESTION
    }

    fn read_image_paths(&self, paths: &[&Path], runtime: &mut Runtime) {
        let folders = ["root", "tools"].into_iter().zip(paths);
        runtime.named_folders = folders.map(|(name, path)| (name.into(), path.into())).collect();
    }

    fn how_to_install(&self) -> &'static str {
        "install the `golang-go` package (Debian, Ubuntu) or `golang` (Fedora, RHEL), then run `sandboxctl setup`"
    }

    fn add_files(&self, runtime: &Runtime, tree: &mut Tree) {
        tree.insert(command_path("gofmt"), Entry::Symlink(runtime.folder("root").join("bin/gofmt").into()));
    }
}

/// The settings of every `go` command. They are part of the cache's keys, so its build has the same.
pub fn add_settings(runtime: &Runtime, has_cache: bool, env: &mut Variables) {
    env.insert("GOROOT".into(), runtime.folder("root").display().to_string());
    set_all(env, [("GOTOOLCHAIN", "local"), ("CGO_ENABLED", "0"), ("GOFLAGS", "-buildvcs=false")]);
    if has_cache {
        env.insert("GOCACHE".into(), CACHE.into());
    }
}

pub struct StandardLibrary;

impl BuildCache for StandardLibrary {
    fn title(&self) -> &'static str {
        "Go's standard library"
    }

    fn place(&self) -> &'static str {
        CACHE
    }

    fn is_used_by(&self, script: &str) -> bool {
        script.match_indices("go ").any(|(at, word)| {
            let rest = &script[at + word.len()..];
            let starts_word = !script[..at].ends_with(char::is_alphanumeric);
            starts_word
                && ["run", "build", "test", "vet", "install"].iter().any(|verb| rest.starts_with(verb))
        })
    }

    fn build_command(&self) -> Vec<OsString> {
        let format = "{{if .Export}}packagefile {{.ImportPath}}={{.Export}}{{end}}";
        let script = format!("nice go list -export -f '{format}' std >{STANDARD_IMPORTS}");
        ["/bin/sh", "-c", &script].map(OsString::from).into()
    }

    fn quick_sample(&self) -> &'static str {
        "cd /tmp; echo 'package main; func main() {}' >main.go; go tool compile -p main main.go && echo 42"
    }
}
