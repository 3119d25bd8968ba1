//! Finds the runtimes: in the config, then on `PATH`, then where their installers put them.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::probe::{self, Unusable};
use super::{Kind, PackagedEtc, Runtime, Stamp, Tree, stamp, system_tree};
use crate::config::{RuntimePaths, places};
use crate::error::{Context, Error, Result};
use crate::sandbox::{Access, Entry, Owner};
use crate::store::{Store, make_private, set_aside, write_atomically};

const RUN_SETUP: &str = "run `sandboxctl setup` (for the system service, `sudo sandboxctl setup`)";

/// Files in the cache, with earlier probes.
const SAVED_RUNTIMES: &str = concat!("runtimes-", env!("CARGO_PKG_VERSION"), ".json");
const SAVED_UV: &str = concat!("runtimes-uv-", env!("CARGO_PKG_VERSION"), ".json");

pub struct Finder {
    configured: RuntimePaths,
    /// `PATH`, without entries that depend on the current folder.
    pub search: Vec<PathBuf>,
    installed: [PathBuf; 2],
    store: Store,
    kit: PathBuf,
    /// A file of earlier probes was set aside, and no caller has been told.
    found_damage: AtomicBool,
}

/// Each runtime, or why it is missing, and the file tree that shows them all.
#[derive(Debug)]
pub struct Runtimes {
    found: BTreeMap<Kind, Probed>,
    uv_candidates: Vec<(PathBuf, Stamp)>,
    etc: PackagedEtc,
    pub tree: Tree,
    /// The host folder with the runners' files.
    pub kit: PathBuf,
}

/// Probing takes up to a second, so its result is kept while the candidates stay the same.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Probed {
    #[serde(flatten)]
    search: Search,
    pub runtime: Result<Runtime>,
    /// Names the first candidate that was passed over for its age.
    pub too_old: Option<String>,
}

/// All that a probe's result depends on, beside the program that it finds.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Search {
    candidates: Vec<(PathBuf, Stamp)>,
    /// What pyenv's shims go by, or the Python that uv was asked with.
    selection: Option<String>,
}

impl Search {
    fn programs(&self) -> impl Iterator<Item = PathBuf> {
        self.candidates.iter().map(|(path, _)| path.clone())
    }

    fn has_result(&self, known: &Probed) -> bool {
        known.search == *self && known.runtime.as_ref().is_ok_and(Runtime::is_current)
    }

    fn first_usable(
        &self,
        name: &str,
        results: impl IntoIterator<Item = Result<Runtime, Unusable>>,
        hint: &str,
    ) -> Probed {
        let mut too_old = None;
        let mut broken = None;
        for result in results {
            match result {
                Ok(runtime) => return Probed { search: self.clone(), runtime: Ok(runtime), too_old },
                Err(Unusable::TooOld(error)) => too_old = too_old.or(Some(error.message)),
                Err(Unusable::Broken(error)) => broken = broken.or(Some(error.message)),
            }
        }
        let message = match too_old.as_ref().or(broken.as_ref()) {
            Some(cause) => format!("{name} is not usable: {cause}"),
            None => format!("{name} is not installed"),
        };
        Probed { search: self.clone(), runtime: Err(Error::new(message).hint(hint)), too_old }
    }
}

impl Runtimes {
    pub fn probed(&self, kind: Kind) -> &Probed {
        &self.found[&kind]
    }

    /// The host paths that runtimes run from, and the programs that a probe would start on the host.
    pub fn host_paths(&self) -> impl Iterator<Item = &Path> {
        let candidates =
            self.found.values().flat_map(|probed| &probed.search.candidates).chain(&self.uv_candidates);
        let in_use = self.available().flat_map(|(_, runtime)| runtime.host_paths());
        in_use.chain(candidates.map(|(path, _)| path.as_path()))
    }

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
            store: store.clone(),
            found_damage: false.into(),
        })
    }

    /// Blocks. With `afresh`, earlier probes are ignored.
    pub fn find(&self, afresh: bool) -> Runtimes {
        let mut known: BTreeMap<Kind, Probed> = self.load(SAVED_RUNTIMES).unwrap_or_default();
        if afresh {
            known.clear();
        }
        let found: BTreeMap<_, _> =
            Kind::ALL.into_iter().map(|kind| (kind, self.find_one(kind, known.get(&kind)))).collect();
        if found != known {
            self.save(SAVED_RUNTIMES, &found);
        }
        let etc = PackagedEtc::prepare(&self.store.cache());
        let mut tree = system_tree();
        etc.show(&mut tree);
        let uv_candidates = self.uv_candidates();
        let mut runtimes = Runtimes { found, uv_candidates, etc, tree: Tree::new(), kit: self.kit.clone() };
        runtimes.available().for_each(|(kind, runtime)| runtime.show(kind.commands(), &mut tree));
        if let Ok(python) = runtimes.get(Kind::Python) {
            python.add_python_launchers(&mut tree);
        }
        tree.insert(super::KIT.into(), Entry::bind(&self.kit, Access::Read, Owner::System));
        runtimes.tree = tree;
        runtimes
    }

    /// The uv that installs packages for `python`. Only installs need it, so a start does not look for it. Blocks.
    pub fn find_uv(&self, python: Option<&Runtime>) -> Probed {
        let search = Search {
            candidates: self.uv_candidates(),
            selection: python.map(|python| python.fingerprint().into()),
        };
        let known = self.load(SAVED_UV).filter(|known| search.has_result(known));
        known.unwrap_or_else(|| {
            let results = search.programs().map(|path| probe::probe_uv(&path, python, &self.store.cache()));
            let found = search.first_usable("uv", results, RUN_SETUP);
            self.save(SAVED_UV, &found);
            found
        })
    }

    /// True once after a file of earlier probes was set aside.
    pub fn take_damage(&self) -> bool {
        self.found_damage.swap(false, Ordering::Relaxed)
    }

    /// JSON of another shape is from another build, and no damage.
    fn load<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        let file = self.store.cache().join(name);
        match serde_json::from_slice(&fs::read(&file).ok()?) {
            Err(error) if !error.is_data() => {
                if set_aside(self.store.root(), &file, error).is_ok() {
                    self.found_damage.store(true, Ordering::Relaxed);
                }
                None
            }
            parsed => parsed.ok(),
        }
    }

    fn save(&self, name: &str, found: &impl Serialize) {
        let save = || {
            make_private(&self.store.cache())?;
            write_atomically(&self.store.cache().join(name), &serde_json::to_vec(found)?, false)
        };
        if let Err(error) = save() {
            tracing::warn!(%error, "cannot save the list of runtimes");
        }
    }

    fn find_one(&self, kind: Kind, known: Option<&Probed>) -> Probed {
        let configured =
            [&self.configured.python, &self.configured.deno, &self.configured.go][kind as usize].as_ref();
        let paths = configured.map_or_else(|| self.usual_places(kind), |path| vec![path.0.clone()]);
        let search = Search { candidates: existing(paths), selection: std::env::var("PYENV_VERSION").ok() };
        // An earlier build may have accepted an older version.
        let is_too_old =
            |runtime: &Runtime| kind.oldest().is_some_and(|oldest| probe::is_older(&runtime.version, oldest));
        if let Some(known) = known
            && search.has_result(known)
            && !known.runtime.as_ref().is_ok_and(is_too_old)
        {
            return known.clone();
        }

        let name = kind.to_string();
        if let Some(path) = configured {
            let result = match search.candidates.is_empty() {
                true => Err(Error::new(format!("{} does not exist", path.0.display())).into()),
                false => probe::probe(kind, &path.0),
            };
            return search.first_usable(&name, [result], &format!("correct `runtimes.{kind}` in the config"));
        }
        let from_uv = std::iter::once_with(|| if kind == Kind::Python { self.uv_python() } else { None });
        let results = search.programs().chain(from_uv.flatten()).map(|path| probe::probe(kind, &path));
        search.first_usable(&name, results, how_to_add(kind))
    }

    fn uv_candidates(&self) -> Vec<(PathBuf, Stamp)> {
        existing(self.search.iter().chain(&self.installed).map(|folder| folder.join("uv")))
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
        let find = ["python", "find", "--no-config", "--no-project", "--no-python-downloads"];
        self.uv_candidates().into_iter().find_map(|(uv, _)| {
            let found = probe::output(Command::new(uv).args(find).arg("--python-preference=only-managed"));
            found.ok().map(|path| path.trim().into())
        })
    }
}

fn existing(paths: impl IntoIterator<Item = PathBuf>) -> Vec<(PathBuf, Stamp)> {
    paths.into_iter().filter_map(|path| stamp(&path).map(|stamp| (path, stamp))).collect()
}

fn how_to_add(kind: Kind) -> &'static str {
    match kind {
        Kind::Python => "install the `python3` package (3.9 or later), or run `uv python install`",
        Kind::Deno => RUN_SETUP,
        Kind::Go => {
            "install the `golang-go` package (Debian, Ubuntu) or `golang` (Fedora, RHEL), then run `sandboxctl setup`"
        }
    }
}
