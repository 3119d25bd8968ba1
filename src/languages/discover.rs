//! Finds the runtimes: in the config, then on `PATH`, then where their installers put them.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::guest_files::{self, Comparison};
use super::layout::{GUEST_DIR, Tree};
use super::package_manager::InstallerProgram;
use super::probe::{self, Unusable};
use super::registry::{TOOLCHAINS, managers};
use super::root::SystemRoot;
use super::runtime::{Runtime, Stamp, stamp};
use super::setup::RUN_SETUP;
use super::system::{PackagedEtc, system_tree};
use super::toolchain::{Discovery, Toolchain};
use crate::config::{RuntimePaths, places};
use crate::error::{Context, Error, ErrorKind, Result};
use crate::images::StoredImage;
use crate::sandbox::{Entry, Owner};
use crate::store::{Store, make_private, set_aside, write_atomically};

const VERSION: &str = env!("CARGO_PKG_VERSION");

pub struct Finder {
    configured: RuntimePaths,
    /// `PATH`, without entries that depend on the current folder.
    pub search: Vec<PathBuf>,
    installed: [PathBuf; 2],
    store: Store,
    guest_files: PathBuf,
    /// A file of earlier probes was set aside, and no caller has been told.
    found_damage: AtomicBool,
}

/// Each runtime, or why it is missing, and the file tree that shows them all.
#[derive(Debug)]
pub struct Runtimes {
    /// By the toolchain's name.
    found: BTreeMap<String, Probed>,
    installer_candidates: Vec<(PathBuf, Stamp)>,
    etc: PackagedEtc,
    pub tree: Tree,
    /// The host folder with the runners' files.
    pub guest_files: PathBuf,
    pub root: SystemRoot,
    /// `None` for the host's own.
    pub image: Option<ImageBase>,
}

/// What the runtimes of an image were made from.
#[derive(Debug)]
pub struct ImageBase {
    pub stored: StoredImage,
    pub host: Arc<Runtimes>,
    /// The toolchains whose runtime is the host's, by name.
    pub(super) lent: Vec<&'static str>,
    /// In place of [`Runtimes::tree`], for a run that may change the image's folders.
    pub writable_tree: Tree,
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
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct Search {
    candidates: Vec<(PathBuf, Stamp)>,
    /// What pyenv's shims go by, or the runtime that an installer was asked with.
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

impl Probed {
    /// The result of no search.
    pub(super) fn of(runtime: Result<Runtime>) -> Self {
        Self { search: Search::default(), runtime, too_old: None }
    }
}

impl Runtimes {
    pub(super) fn with_image(
        image: ImageBase,
        root: SystemRoot,
        found: BTreeMap<String, Probed>,
        tree: Tree,
    ) -> Self {
        Self {
            found,
            installer_candidates: Vec::new(),
            etc: PackagedEtc::default(),
            tree,
            guest_files: image.host.guest_files.clone(),
            root,
            image: Some(image),
        }
    }

    /// These themselves, unless they are an image's.
    pub fn of_host(self: &Arc<Self>) -> &Arc<Self> {
        self.image.as_ref().map_or(self, |image| &image.host)
    }

    /// The toolchains that have to be found, each with what came of that.
    pub fn all(&self) -> impl Iterator<Item = (&'static dyn Toolchain, &Probed)> {
        TOOLCHAINS.into_iter().filter_map(|toolchain| Some((toolchain, self.found.get(toolchain.name())?)))
    }

    pub fn available(&self) -> impl Iterator<Item = (&'static dyn Toolchain, &Runtime)> {
        self.all().filter_map(|(toolchain, probed)| Some((toolchain, probed.runtime.as_ref().ok()?)))
    }

    /// A toolchain that every host has gets an empty description.
    pub fn get(&self, toolchain: &dyn Toolchain) -> Result<&Runtime> {
        static PART_OF_THE_SYSTEM: LazyLock<Runtime> = LazyLock::new(Runtime::default);
        match self.found.get(toolchain.name()) {
            Some(probed) => {
                probed.runtime.as_ref().map_err(|error| error.clone().or_kind(ErrorKind::MissingRuntime))
            }
            None => Ok(&PART_OF_THE_SYSTEM),
        }
    }

    /// The host paths that runtimes run from, and the programs that a probe would start on the host.
    pub fn host_paths(&self) -> impl Iterator<Item = &Path> {
        let candidates = self.found.values().flat_map(|probed| &probed.search.candidates);
        let in_use = self.available().flat_map(|(_, runtime)| runtime.host_paths());
        in_use.chain(candidates.chain(&self.installer_candidates).map(|(path, _)| path.as_path()))
    }

    /// Whether each binary is still the one that was probed.
    pub fn is_current(&self) -> bool {
        self.etc.is_current() && self.available().all(|(_, runtime)| runtime.is_current())
    }
}

impl Finder {
    pub fn new(configured: RuntimePaths, store: &Store) -> Result<Self> {
        let path = std::env::var_os("PATH").unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into());
        Ok(Self {
            guest_files: unpack_guest_files(store, Comparison::Quick)?.0,
            configured,
            search: std::env::split_paths(&path).filter(|folder| folder.is_absolute()).collect(),
            installed: [store.runtimes(), places::SYSTEM_RUNTIMES.into()],
            store: store.clone(),
            found_damage: false.into(),
        })
    }

    /// Blocks. With `afresh`, earlier probes are ignored.
    pub fn find(&self, afresh: bool) -> Runtimes {
        let saved = format!("runtimes-{VERSION}.json");
        let mut known: BTreeMap<String, Probed> = self.load(&saved).unwrap_or_default();
        if afresh {
            known.clear();
        }
        let etc = PackagedEtc::prepare(&self.store.cache());
        let mut tree = system_tree();
        etc.show(&mut tree);
        let mut found = BTreeMap::new();
        for toolchain in TOOLCHAINS {
            let Some(discovery) = toolchain.discovery() else { continue };
            let probed = self.find_one(toolchain.name(), discovery, known.get(toolchain.name()));
            if let Ok(runtime) = &probed.runtime {
                runtime.show(discovery.commands(), &mut tree);
                discovery.add_files(runtime, &mut tree);
            }
            found.insert(toolchain.name().into(), probed);
        }
        if found != known {
            self.save(&saved, &found);
        }
        tree.insert(GUEST_DIR.into(), Entry::common(&self.guest_files, Owner::System));
        let installers = managers().filter_map(|manager| manager.installer());
        let installer_candidates = installers.flat_map(|installer| self.candidates(installer)).collect();
        let guest_files = self.guest_files.clone();
        Runtimes {
            found,
            installer_candidates,
            etc,
            tree,
            guest_files,
            root: SystemRoot::host(),
            image: None,
        }
    }

    /// The program that installs packages for `runtime`. Only installs need it, so a start does not look. Blocks.
    pub fn find_installer(&self, installer: &dyn InstallerProgram, runtime: Option<&Runtime>) -> Probed {
        let saved = format!("runtimes-{}-{VERSION}.json", installer.name());
        let search = Search {
            candidates: self.candidates(installer),
            selection: runtime.map(|runtime| runtime.fingerprint().into()),
        };
        if let Some(known) = self.load(&saved).filter(|known| search.has_result(known)) {
            return known;
        }
        let results = search.programs().map(|path| installer.probe(&path, runtime, &self.store.cache()));
        let found = search.first_usable(installer.name(), results, RUN_SETUP);
        self.save(&saved, &found);
        found
    }

    /// Whether they were damaged or gone, and have been written again. Blocks.
    pub fn repair_guest_files(&self) -> Result<bool> {
        Ok(unpack_guest_files(&self.store, Comparison::Whole)?.1)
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

    fn find_one(&self, name: &str, discovery: &dyn Discovery, known: Option<&Probed>) -> Probed {
        let configured = discovery.configured(&self.configured);
        let paths = configured.map_or_else(|| self.usual_places(discovery), |path| vec![path.0.clone()]);
        let search = Search { candidates: existing(paths), selection: std::env::var("PYENV_VERSION").ok() };
        // An earlier build may have accepted an older version.
        let is_too_old = |runtime: &Runtime| {
            discovery.oldest().is_some_and(|oldest| probe::is_older(&runtime.version, oldest))
        };
        if let Some(known) = known
            && search.has_result(known)
            && !known.runtime.as_ref().is_ok_and(is_too_old)
        {
            return known.clone();
        }

        if let Some(path) = configured {
            let result = if search.candidates.is_empty() {
                Err(Error::new(format!("{} does not exist", path.0.display())).into())
            } else {
                discovery.probe(&path.0)
            };
            return search.first_usable(name, [result], &format!("correct `runtimes.{name}` in the config"));
        }
        let last = std::iter::once_with(|| discovery.last_resort(&self.folders())).flatten();
        let results = search.programs().chain(last).map(|path| discovery.probe(&path));
        search.first_usable(name, results, discovery.how_to_install())
    }

    fn folders(&self) -> Vec<PathBuf> {
        [&self.search[..], &self.installed].concat()
    }

    fn candidates(&self, installer: &dyn InstallerProgram) -> Vec<(PathBuf, Stamp)> {
        existing(self.folders().iter().map(|folder| folder.join(installer.name())))
    }

    fn usual_places(&self, discovery: &dyn Discovery) -> Vec<PathBuf> {
        let folders = [self.folders(), discovery.other_folders()].concat();
        let commands = discovery.commands().iter();
        commands.flat_map(|name| folders.iter().map(move |folder| folder.join(name))).collect()
    }
}

fn unpack_guest_files(store: &Store, comparison: Comparison) -> Result<(PathBuf, bool)> {
    guest_files::unpack(store, comparison).cannot(|| format!("write to {}", store.cache().display()))
}

fn existing(paths: impl IntoIterator<Item = PathBuf>) -> Vec<(PathBuf, Stamp)> {
    paths.into_iter().filter_map(|path| stamp(&path).map(|stamp| (path, stamp))).collect()
}
