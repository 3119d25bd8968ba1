//! Packages from npm and jsr, which deno installs.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsString;
use std::path::Path;
use std::sync::LazyLock;

use serde_json::json;

use super::installation::DENO_DIR;
use crate::config::PackagesConfig;
use crate::languages::layout::{Tree, Variables};
use crate::languages::package_manager::{
    InstallJob, Manager, Mounting, PackageManager, add_commands, has_command, is_word, listed_words, made_of,
};
use crate::languages::runner::bash;
use crate::languages::runtime::Runtime;
use crate::sandbox::{Access, Entry, Owner};

/// The other registry, whose name starts those of its packages.
pub const JSR: &str = "jsr";

/// The widely used packages, which are the only ones that a bare import installs.
const POPULAR: &str = include_str!("popular.txt");

pub struct Npm;

impl PackageManager for Npm {
    fn name(&self) -> &'static str {
        "npm"
    }

    fn split(&self, text: &str) -> Option<(String, String)> {
        let (registry, text) = match text.strip_prefix("jsr:") {
            Some(text) => ("jsr:", text),
            None => ("", text.strip_prefix("npm:").unwrap_or(text)),
        };
        let version_at = text.match_indices('@').map(|(at, _)| at).find(|at| *at > 0);
        let (name, rest) = text.split_at(version_at.unwrap_or(text.len()));
        let name_fits = match name.strip_prefix('@') {
            Some(scoped) => scoped
                .split_once('/')
                .is_some_and(|(scope, name)| is_word(scope, "._-") && is_word(name, "._-")),
            None => is_word(name, "._-") && registry.is_empty(),
        };
        let range_fits = rest.strip_prefix('@').is_none_or(|range| {
            !range.is_empty() && !range.starts_with('.') && made_of(range, ".*^~<>=|+- ")
        });
        (name_fits && range_fits).then(|| (format!("{registry}{name}"), rest.into()))
    }

    fn package_of<'a>(&self, import: &'a str) -> Option<(&'a str, bool)> {
        // Only an `npm:` or `jsr:` specifier can have a version.
        let is_explicit = import.contains(':') || import.rfind('@').is_some_and(|at| at > 0);
        Some((import, is_explicit || is_popular(import)))
    }

    fn how_to_declare(&self, name: &str) -> String {
        format!("import it as `npm:{name}`")
    }

    fn missing_module_prefixes(&self) -> &'static [&'static str] {
        &[
            "Cannot find module '",
            "Cannot find package '",
            "Cannot find package \"",
            "Could not resolve \"",
            "Could not find a matching package for '",
            "Import \"",
        ]
    }

    fn is_run_by(&self, code: &str) -> bool {
        let installs = has_command(code, &["npm"], &["install", "i", "add", "ci"]) || code.contains("npx ");
        installs && !code.contains("--offline")
    }

    fn explain_failure(&self, said: &str) -> Option<&'static str> {
        let lacks_addon = said.contains("Could not locate the bindings file")
            || said.contains("No native build was found")
            || said.lines().any(|line| line.contains("Cannot find module") && line.contains(".node'"));
        lacks_addon.then_some(
            "this package makes its native part in an install script, and those are never run. Use one that \
             ships its own: libsql or sql.js for sqlite3 and better-sqlite3 (run_javascript also has node:sqlite), \
             @napi-rs/canvas for canvas, bcryptjs for bcrypt",
        )
    }

    fn installs_during_runs(&self) -> bool {
        true
    }

    fn add_stand_ins(&self, _: bool, tree: &mut Tree, _: &mut Variables) {
        add_commands(&["npm", "npx"], "npm.sh", tree);
    }

    fn watch_imports(&self, tree: &mut Tree, _: &mut Variables) {
        add_commands(&["node"], "node.sh", tree);
    }

    fn mirror_settings<'a>(
        &self,
        config: &'a PackagesConfig,
    ) -> Vec<(&'a Option<String>, &'static [&'static str])> {
        vec![
            (&config.npm_registry, &["NPM_CONFIG_REGISTRY", "npm_config_registry"]),
            (&config.jsr_registry, &["JSR_URL"]),
        ]
    }

    fn sample(&self) -> Option<&'static str> {
        Some("ms")
    }

    fn inputs(&self, job: &InstallJob) -> BTreeMap<String, String> {
        let mut files = job.lock_files.clone();
        if job.new.is_empty() {
            return files;
        }
        let (jsr, npm): (Vec<_>, Vec<_>) =
            job.requested.iter().partition(|each| each.name.starts_with("jsr:"));
        let ranges = npm.iter().map(|wanted| (&wanted.name, wanted.rest.strip_prefix('@').unwrap_or("*")));
        files.insert(
            "package.json".into(),
            json!({ "dependencies": BTreeMap::from_iter(ranges) }).to_string(),
        );
        // As entries here, packages are fetched with all that they export.
        let imports = jsr.iter().map(|wanted| (wanted.name.replace("jsr:", ""), wanted.to_string()));
        files.insert("deno.json".into(), json!({ "imports": BTreeMap::from_iter(imports) }).to_string());
        files
    }

    fn install_command(&self, _: &InstallJob, _: &Runtime, _: &mut Variables) -> Vec<OsString> {
        bash(include_str!("install.sh"), "installer")
    }

    fn lock_files(&self) -> &'static [&'static str] {
        &["package.json", "deno.lock", "deno.json"]
    }

    fn folders(&self, _: &Runtime) -> Vec<String> {
        vec!["node_modules".into(), "remote".into()]
    }

    fn is_portable(&self) -> bool {
        true
    }

    fn mount(&self, environment: &Mounting, tree: &mut Tree, _: &mut Variables) -> String {
        let bind = |name: &str, access| Entry::bind(environment.folder.join(name), access, Owner::System);
        // At the root, it is found from any folder.
        tree.insert("/node_modules".into(), bind("node_modules", Access::Read));
        if environment.is_live {
            // An overlay would not see later additions, so the runner copies them to deno's cache.
            tree.insert((&environment.place).into(), bind("remote", Access::Read));
        } else if environment.folder.join("remote").read_dir().is_ok_and(|mut found| found.next().is_some()) {
            // deno adds a run's own URL imports to this cache.
            tree.insert(format!("{DENO_DIR}/remote").into(), bind("remote", Access::Discard));
        }
        if !["/usr/bin/node", "/usr/local/bin/node"].iter().any(|node| Path::new(node).exists()) {
            add_commands(&["node"], "node.sh", tree);
        }
        "/node_modules/.bin".into()
    }

    /// deno finds its copy of a `jsr:` module by the URL that it came from.
    fn add_mirror_variables(&self, config: &PackagesConfig, env: &mut Variables) {
        let manager: Manager = &Self;
        env.extend(
            manager.mirrors(config).into_iter().filter(|(name, url)| name == "JSR_URL" && !url.contains('@')),
        );
    }
}

fn is_popular(name: &str) -> bool {
    static NAMES: LazyLock<HashSet<&str>> = LazyLock::new(|| listed_words(POPULAR).collect());
    NAMES.contains(name)
        || name.split_once('/').is_some_and(|(scope, _)| NAMES.contains(&*format!("{scope}/*")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::languages::package_manager::Requirement;

    #[test]
    fn every_popular_name_can_be_found_and_installed() {
        for name in listed_words(POPULAR).map(|name| name.replace('*', "any")) {
            assert!(is_popular(&Requirement::parse(&Npm, &name, None).unwrap().name));
        }
    }
}
