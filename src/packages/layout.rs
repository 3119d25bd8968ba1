//! For each manager: how its installer is run, and how runs see the result.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde_json::json;

use super::{Lock, Manager, Requirement};
use crate::runtime::{OWN_DIR, Runtime, Tree};
use crate::sandbox::{Access, Command, Entry, Owner};

/// One run of an installer.
pub struct Job<'a> {
    pub manager: Manager,
    pub base: &'a Lock,
    /// With none, `base` is made again exactly.
    pub new: &'a [Requirement],
    /// Build source-only packages, which runs their code.
    pub may_build: bool,
    /// Only to see whether installing works, so it gives up soon.
    pub is_trial: bool,
}

impl Manager {
    /// Where its environment is, in the installer's sandbox and in every run.
    pub fn place(self) -> String {
        format!("{OWN_DIR}/packages/{self}")
    }

    /// Its lock files, which are kept in the [`Lock`].
    pub fn lock_files(self) -> &'static [&'static str] {
        match self {
            Self::Pip => &[],
            Self::Npm => &["package.json", "deno.lock", "deno.json"],
            Self::Go => &["go.mod", "go.sum"],
        }
    }

    /// The folders that even an empty environment has. For pip it is the user site, which Python reads by itself.
    pub fn folders(self, runtime: &Runtime) -> Vec<String> {
        match self {
            Self::Pip => vec![format!(
                "lib/python{}/site-packages",
                runtime.version.split('.').take(2).collect::<Vec<_>>().join(".")
            )],
            Self::Npm => vec!["node_modules".into(), "remote".into()],
            Self::Go => Vec::new(),
        }
    }

    /// Shows the environment in `folder` to a run. If it is `live`, packages are still being added to it.
    pub fn show(
        self,
        folder: &Path,
        live: bool,
        runtime: &Runtime,
        tree: &mut Tree,
        env: &mut BTreeMap<String, String>,
    ) {
        let place = self.place();
        let mut bind = |inside: &str, source: PathBuf, access| {
            tree.insert(inside.into(), Entry::bind(source, access, Owner::System))
        };
        let commands = match self {
            Self::Pip => {
                bind(&place, folder.into(), Access::Read);
                env.insert("PYTHONUSERBASE".into(), place.clone());
                format!("{place}/{}/bin", self.folders(runtime)[0])
            }
            Self::Npm => {
                // At the root, it is found from any folder.
                bind("/node_modules", folder.join("node_modules"), Access::Read);
                let remote = folder.join("remote");
                if live {
                    // An overlay would not see later additions, so the runner copies them to deno's cache.
                    bind(&place, remote, Access::Read);
                } else if remote.read_dir().is_ok_and(|mut modules| modules.next().is_some()) {
                    // deno adds a run's own URL imports to this cache.
                    bind(&format!("{}/remote", crate::runtime::DENO_DIR), remote, Access::Discard);
                }
                if !["/usr/bin/node", "/usr/local/bin/node"].iter().any(|node| Path::new(node).exists()) {
                    tree.insert(
                        format!("{OWN_DIR}/bin/node").into(),
                        Entry::Program(include_bytes!("scripts/node.sh")[..].into()),
                    );
                }
                "/node_modules/.bin".into()
            }
            Self::Go => {
                bind(&place, folder.into(), Access::Read);
                // `go` looks upward for these, from any folder that has none of its own.
                tree.extend(self.lock_files().iter().map(|name| {
                    (format!("/{name}").into(), Entry::Symlink(format!("{place}/{name}").into()))
                }));
                env.insert("GOMODCACHE".into(), format!("{place}/mod"));
                // `go` fails if it cannot add a module's index to the build cache, which is read-only.
                env.insert("GODEBUG".into(), "goindex=0".into());
                format!("{place}/bin")
            }
        };
        let own = format!("{OWN_DIR}/bin:");
        env.entry("PATH".into())
            .and_modify(|path| *path = path.replacen(&own, &format!("{own}{commands}:"), 1));
    }
}

impl Job<'_> {
    /// The files that the installer starts from.
    pub fn inputs(&self) -> BTreeMap<String, String> {
        let mut files = self.base.files.clone();
        if self.manager == Manager::Npm && !self.new.is_empty() {
            let (jsr, npm): (Vec<_>, Vec<_>) = self
                .base
                .requested_with(self.new)
                .into_iter()
                .partition(|wanted| wanted.name.starts_with("jsr:"));
            let ranges =
                npm.iter().map(|wanted| (&wanted.name, wanted.rest.strip_prefix('@').unwrap_or("*")));
            let imports = jsr.iter().map(|wanted| (wanted.name.replace("jsr:", ""), wanted.to_string()));
            files.insert(
                "package.json".into(),
                json!({ "dependencies": BTreeMap::from_iter(ranges) }).to_string(),
            );
            // As entries here, packages are fetched with all that they export.
            files.insert("deno.json".into(), json!({ "imports": BTreeMap::from_iter(imports) }).to_string());
        }
        files
    }

    pub fn prepare(&self, runtime: &Runtime, command: &mut Command) {
        let (place, requested) = (self.manager.place(), self.base.requested_with(self.new));
        let spelled = |list: &[Requirement]| list.iter().map(ToString::to_string).collect::<Vec<_>>();
        let (script, args) = match self.manager {
            Manager::Pip => {
                command.env.insert("SITE".into(), format!("{place}/{}", self.manager.folders(runtime)[0]));
                // The packages' commands name it in their `#!` lines.
                command.env.insert("PYTHON".into(), runtime.program.display().to_string());
                if self.is_trial {
                    command.env.insert("UV_HTTP_RETRIES".into(), "0".into());
                }
                // The bytecode is the point.
                command.env.remove("PYTHONDONTWRITEBYTECODE");
                let (exact, wanted) = if self.new.is_empty() {
                    (Some("--no-deps"), &self.base.installed)
                } else {
                    (None, &requested)
                };
                let flags = [exact, (!self.may_build).then_some("--only-binary=:all:"), Some("--")]
                    .into_iter()
                    .flatten();
                (include_str!("scripts/pip.sh"), flags.map(String::from).chain(spelled(wanted)).collect())
            }
            Manager::Npm => (include_str!("scripts/npm.sh"), Vec::new()),
            Manager::Go => {
                runtime.add_go_environment(true, &mut command.env);
                command.env.insert(
                    "PACKAGES".into(),
                    requested.iter().map(|wanted| &*wanted.name).collect::<Vec<_>>().join(" "),
                );
                (include_str!("scripts/go.sh"), spelled(self.new))
            }
        };
        command.env.extend([("OUT".into(), place), ("NO_COLOR".into(), "1".into())]);
        command.argv = ["/bin/bash", "-c", script, "installer"]
            .map(String::from)
            .into_iter()
            .chain(args)
            .map(OsString::from)
            .collect();
        command.merge_stderr = true;
    }
}

/// Makes `pip install` and its like give up on the network at once, and name the way that works.
pub fn add_installer_hints(tree: &mut Tree) {
    let command = |name: &str| OsString::from(format!("{OWN_DIR}/bin/{name}"));
    tree.insert(command("pip"), Entry::Program(include_bytes!("scripts/installer-hint.sh")[..].into()));
    tree.extend(["pip3", "npm"].map(|name| (command(name), Entry::Symlink("pip".into()))));
}
