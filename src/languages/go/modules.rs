//! Go modules, which `go` itself installs.

use std::ffi::OsString;

use crate::config::PackagesConfig;
use crate::languages::layout::{Tree, Variables};
use crate::languages::package_manager::{InstallJob, Mounting, NotAllowed, PackageManager, is_word};
use crate::languages::runner::bash;
use crate::languages::runtime::Runtime;
use crate::sandbox::{Access, Entry, Owner};

/// Set where modules are installed.
pub const CACHE_VARIABLE: &str = "GOMODCACHE";

pub struct Modules;

impl PackageManager for Modules {
    fn name(&self) -> &'static str {
        "go"
    }

    fn split(&self, text: &str) -> Option<(String, String)> {
        let (path, rest) = text.split_at(text.find('@').unwrap_or(text.len()));
        let has_host = path.split('/').next().is_some_and(|host| host.contains('.'));
        let path_fits = has_host && path.split('/').all(|part| is_word(part, "._~-") && !part.contains(".."));
        let version_fits = rest.strip_prefix('@').is_none_or(|version| is_word(version, ".+-"));
        (path_fits && version_fits).then(|| (path.into(), rest.into()))
    }

    fn version_separator(&self, version: &str) -> &'static str {
        if version.starts_with(|c: char| c.is_ascii_digit()) && version.contains('.') { "@v" } else { "@" }
    }

    /// An import is the module's own address, so it is no guess.
    fn package_of<'a>(&self, import: &'a str) -> Option<(&'a str, bool)> {
        Some((import, true))
    }

    fn how_to_declare(&self, _: &str) -> String {
        "import it by its whole path".into()
    }

    fn missing_module_prefixes(&self) -> &'static [&'static str] {
        &["could not import "]
    }

    /// A proxy fetches from whatever host a module's path names, which would carry data out.
    fn check_allowed(&self, config: &PackagesConfig, name: &str) -> Result<(), NotAllowed> {
        let host = name.split('/').next().unwrap_or_default();
        if config.go_hosts.iter().any(|allowed| allowed == host) {
            return Ok(());
        }
        let hint = format!("add \"{host}\" to `packages.go_hosts` in the config");
        Err(NotAllowed { why: "its host is not on the operator's list", hint })
    }

    fn mirror_settings<'a>(
        &self,
        config: &'a PackagesConfig,
    ) -> Vec<(&'a Option<String>, &'static [&'static str])> {
        vec![(&config.go_proxy, &["GOPROXY"]), (&config.go_sumdb, &["GOSUMDB"])]
    }

    fn install_command(&self, job: &InstallJob, _: &Runtime, env: &mut Variables) -> Vec<OsString> {
        let names: Vec<&str> = job.requested.iter().map(|wanted| &*wanted.name).collect();
        env.insert("PACKAGES".into(), names.join(" "));
        let mut argv = bash(include_str!("install.sh"), "installer");
        argv.extend(job.new.iter().map(|wanted| wanted.to_string().into()));
        argv
    }

    fn lock_files(&self) -> &'static [&'static str] {
        &["go.mod", "go.sum"]
    }

    fn mount(&self, environment: &Mounting, tree: &mut Tree, env: &mut Variables) -> String {
        let place = &environment.place;
        tree.insert(place.into(), Entry::bind(environment.folder, Access::Read, Owner::System));
        // `go` looks upward for these, from any folder that has none of its own.
        for name in self.lock_files() {
            tree.insert(format!("/{name}").into(), Entry::Symlink(format!("{place}/{name}").into()));
        }
        if !environment.is_live || environment.folder.join("go.mod").exists() {
            env.insert(CACHE_VARIABLE.into(), format!("{place}/mod"));
            // `go` fails if it cannot add a module's index to the build cache, which is read-only.
            env.insert("GODEBUG".into(), "goindex=0".into());
        }
        format!("{place}/bin")
    }
}
