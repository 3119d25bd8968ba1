//! Finds the runtimes: in the config, then on `PATH`, then where their installers put them.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde::{Deserialize, Serialize};

use super::{Kind, PackagedEtc, Runtime, Stamp, Tree, probe, stamp, system_tree};
use crate::config::{RuntimePaths, places};
use crate::error::{Context, Error, Result};
use crate::sandbox::{Access, Entry, Owner};
use crate::store::{Store, make_private, write_atomically};

pub struct Finder {
    configured: RuntimePaths,
    /// `PATH`, without entries that depend on the current folder.
    pub search: Vec<PathBuf>,
    installed: [PathBuf; 2],
    cache: PathBuf,
    kit: PathBuf,
}

/// Each runtime, or why it is missing, and the file tree that shows them all.
#[derive(Debug)]
pub struct Runtimes {
    found: BTreeMap<Kind, Probed>,
    etc: PackagedEtc,
    pub tree: Tree,
    /// The host folder with the runners' files.
    pub kit: PathBuf,
}

/// Probing takes up to a second, so its result is kept while the candidates stay the same.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Probed {
    candidates: Vec<(PathBuf, Stamp)>,
    /// What pyenv's shims go by.
    selection: Option<String>,
    runtime: Result<Runtime>,
}

impl Runtimes {
    pub fn get(&self, kind: Kind) -> Result<&Runtime> {
        self.found[&kind].runtime.as_ref().map_err(Error::clone)
    }

    /// Whether each binary is still the one that was probed.
    pub fn is_current(&self) -> bool {
        self.etc.is_current() && self.available().all(|(_, runtime)| runtime.is_current())
    }

    pub fn available(&self) -> impl Iterator<Item = (Kind, &Runtime)> {
        Kind::ALL.into_iter().filter_map(|kind| Some((kind, self.get(kind).ok()?)))
    }
}

impl Finder {
    pub fn new(configured: RuntimePaths, store: &Store) -> Result<Self> {
        let path = std::env::var_os("PATH").unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into());
        Ok(Self {
            kit: super::kit::unpack(&store.cache())
                .cannot(|| format!("write to {}", store.cache().display()))?,
            configured,
            search: std::env::split_paths(&path).filter(|folder| folder.is_absolute()).collect(),
            installed: [store.runtimes(), places::SYSTEM_RUNTIMES.into()],
            cache: store.cache().join(concat!("runtimes-", env!("CARGO_PKG_VERSION"), ".json")),
        })
    }

    /// Blocks. With `afresh`, earlier probes are ignored.
    pub fn find(&self, afresh: bool) -> Runtimes {
        let saved = fs::read(&self.cache).ok().filter(|_| !afresh);
        let known: BTreeMap<Kind, Probed> =
            saved.and_then(|text| serde_json::from_slice(&text).ok()).unwrap_or_default();
        let found: BTreeMap<_, _> =
            Kind::ALL.into_iter().map(|kind| (kind, self.find_one(kind, known.get(&kind)))).collect();
        if found != known
            && let Err(error) = self.save(&found)
        {
            tracing::warn!(%error, "cannot save the list of runtimes");
        }
        let etc = PackagedEtc::prepare(self.cache.parent().expect("a file in the cache"));
        let mut tree = system_tree();
        etc.show(&mut tree);
        let mut runtimes = Runtimes { found, etc, tree: Tree::new(), kit: self.kit.clone() };
        runtimes.available().for_each(|(kind, runtime)| runtime.show(kind, &mut tree));
        tree.insert(super::KIT.into(), Entry::bind(&self.kit, Access::Read, Owner::System));
        runtimes.tree = tree;
        runtimes
    }

    fn save(&self, found: &BTreeMap<Kind, Probed>) -> std::io::Result<()> {
        self.cache.parent().map_or(Ok(()), make_private)?;
        write_atomically(&self.cache, &serde_json::to_vec(found)?, false)
    }

    /// The first `name` on `PATH`, or among those that `setup` installed, that is no shim and so runs in a sandbox.
    pub fn program(&self, name: &str) -> Option<PathBuf> {
        self.search.iter().chain(&self.installed).map(|folder| folder.join(name)).find(|path| {
            let mut magic = [0; 4];
            fs::File::open(path).and_then(|mut file| std::io::Read::read_exact(&mut file, &mut magic)).is_ok()
                && magic == *b"\x7fELF"
        })
    }

    fn find_one(&self, kind: Kind, known: Option<&Probed>) -> Probed {
        let configured =
            [&self.configured.python, &self.configured.deno, &self.configured.go][kind as usize].as_ref();
        let paths = configured.map_or_else(|| self.usual_places(kind), |path| vec![path.0.clone()]);
        let candidates: Vec<_> =
            paths.into_iter().filter_map(|path| stamp(&path).map(|stamp| (path, stamp))).collect();
        let selection = std::env::var("PYENV_VERSION").ok();
        let current = |known: &&Probed| {
            let unchanged = known.runtime.as_ref().is_ok_and(Runtime::is_current);
            unchanged && known.candidates == candidates && known.selection == selection
        };
        if let Some(known) = known.filter(current) {
            return known.clone();
        }

        let from_uv = std::iter::once_with(|| {
            self.uv_python().filter(|_| kind == Kind::Python && configured.is_none())
        });
        let mut cause = None;
        let mut programs = candidates.iter().map(|(path, _)| path.clone()).chain(from_uv.flatten());
        let runtime = programs.find_map(|path| {
            probe::probe(kind, &path).map_err(|error| cause.get_or_insert(error).clone()).ok()
        });
        let runtime = runtime.ok_or_else(|| {
            let cause = cause
                .map(|error| error.message)
                .or(configured.map(|path| format!("{} does not exist", path.0.display())));
            let message = cause.map_or_else(
                || format!("{kind} is not installed"),
                |cause| format!("{kind} is not usable: {cause}"),
            );
            Error::new(message).hint(configured.map_or_else(
                || how_to_add(kind).into(),
                |_| format!("correct `runtimes.{kind}` in the config"),
            ))
        });
        Probed { candidates, selection, runtime }
    }

    fn usual_places(&self, kind: Kind) -> Vec<PathBuf> {
        let mut folders = [&self.search[..], &self.installed].concat();
        match kind {
            Kind::Python => {}
            Kind::Deno => folders.extend(places::home().map(|home| home.join(".deno/bin"))),
            Kind::Go => folders.extend(["/usr/local/go/bin", "/usr/lib/go/bin"].map(PathBuf::from)),
        }
        kind.commands().iter().flat_map(|name| folders.iter().map(move |folder| folder.join(name))).collect()
    }

    fn uv_python(&self) -> Option<PathBuf> {
        let mut find = Command::new(self.program("uv")?);
        find.args([
            "python",
            "find",
            "--no-config",
            "--no-project",
            "--managed-python",
            "--no-python-downloads",
        ]);
        probe::output(&mut find).ok().map(|path| Path::new(path.trim()).to_owned())
    }
}

fn how_to_add(kind: Kind) -> &'static str {
    match kind {
        Kind::Python => "install the `python3` package (3.9 or later), or run `uv python install`",
        Kind::Deno => "run `sandboxctl setup` (for the system service, `sudo sandboxctl setup`)",
        Kind::Go => {
            "install the `golang-go` package (Debian, Ubuntu) or `golang` (Fedora, RHEL), then run `sandboxctl setup`"
        }
    }
}
