//! The runtimes of an image. Nothing of an image runs on the host: each was asked about itself in a sandbox, when the
//! image was added.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::discover::{ImageBase, Probed, Runtimes};
use super::layout::{GUEST_DIR, Tree, Variables, command_path};
use super::probe;
use super::registry::TOOLCHAINS;
use super::root::{SYSTEM_PATH, SystemRoot};
use super::runtime::Runtime;
use super::system::{ImageFolder, scratch_folders};
use super::toolchain::{Discovery, Toolchain};
use crate::error::{Context, Error, Result};
use crate::images::StoredImage;
use crate::sandbox::Entry;

/// An image that has it can run the host's programs that need only the C library.
const GLIBC_LOADER: &str =
    if cfg!(target_arch = "aarch64") { "/lib/ld-linux-aarch64.so.1" } else { "/lib64/ld-linux-x86-64.so.2" };

/// These describe the run, and not the image.
const OUR_VARIABLES: [&str; 4] = ["HOME", "HOSTNAME", "USER", "LOGNAME"];

impl Runtimes {
    /// Blocks.
    pub fn of_image(stored: StoredImage, host: Arc<Self>) -> Result<Self> {
        let search = stored.record.env.iter().find(|(name, _)| name.0 == "PATH");
        let root =
            SystemRoot::of_image(stored.name.as_str(), stored.root(), search.map(|(_, path)| &*path.0));
        let mut ours: Tree = scratch_folders().collect();
        ours.insert(GUEST_DIR.into(), host.tree[OsStr::new(GUEST_DIR)].clone());
        let mut found = BTreeMap::new();
        let mut lent = Vec::new();
        for toolchain in TOOLCHAINS {
            let Some(discovery) = toolchain.discovery() else {
                let missing = toolchain.needs_program().filter(|program| root.find(program).is_none());
                found
                    .extend(missing.map(|it| (toolchain.name().into(), Probed::of(Err(lacks(&stored, it))))));
                continue;
            };
            let runtime = match (program_in(&root, discovery), host.get(toolchain)) {
                (Some(program), _) => describe(&stored, toolchain.name(), discovery, program).inspect(|it| {
                    let link = |name: &&str| (command_path(name), Entry::Symlink(it.program.clone().into()));
                    ours.extend(discovery.commands().iter().map(link));
                }),
                (None, Ok(runtime)) if discovery.needs_only_libc() && root.find(GLIBC_LOADER).is_some() => {
                    runtime.show(discovery.commands(), &mut ours);
                    lent.push(toolchain.name());
                    Ok(runtime.clone())
                }
                (None, _) => Err(lacks(&stored, discovery.commands()[0])),
            };
            if let Ok(runtime) = &runtime {
                discovery.add_files(runtime, &mut ours);
            }
            found.insert(toolchain.name().into(), Probed::of(runtime));
        }
        let folder = ImageFolder(stored.root());
        let action = || format!("read the image `{}`", stored.name);
        let writable_tree = folder.writable_tree(ours.clone()).cannot(action)?;
        let tree = folder.read_only_tree(ours).cannot(action)?;
        Ok(Self::with_image(ImageBase { stored, host, lent, writable_tree }, root, found, tree))
    }

    /// The commands whose output [`Self::of_image`] needs, each with its toolchain's name.
    pub fn image_questions(&self) -> Vec<(&'static str, Vec<OsString>)> {
        let question = |toolchain: &'static dyn Toolchain| {
            let discovery = toolchain.discovery()?;
            let program = program_in(&self.root, discovery)?;
            let arguments = discovery.image_question().iter().map(OsString::from);
            Some((toolchain.name(), [program.into()].into_iter().chain(arguments).collect()))
        };
        TOOLCHAINS.into_iter().filter_map(question).collect()
    }

    /// Those that a toolchain's runtime comes from. What it builds there is shared with all who use it, so an image
    /// must have no hand in the work of one of the host's.
    pub fn origin(self: &Arc<Self>, toolchain: &dyn Toolchain) -> &Arc<Self> {
        if self.is_from_image(toolchain) { self } else { self.of_host() }
    }

    pub fn is_from_image(&self, toolchain: &dyn Toolchain) -> bool {
        self.image.as_ref().is_some_and(|image| !image.lent.contains(&toolchain.name()))
    }

    /// The image's `Env`.
    pub fn image_variables(&self) -> impl Iterator<Item = (&str, &str)> {
        let all = self.image.iter().flat_map(|image| &image.stored.record.env);
        all.map(|(name, value)| (&*name.0, &*value.0)).filter(|(name, _)| !OUR_VARIABLES.contains(name))
    }

    /// Our own commands stay ahead of the image's `PATH`.
    pub fn add_image_variables(&self, env: &mut Variables) {
        for (name, value) in self.image_variables() {
            let value = match env.get(name) {
                Some(ours) if name == "PATH" => ours.replace(SYSTEM_PATH, value),
                _ => value.into(),
            };
            env.insert(name.into(), value);
        }
    }

    /// Lets the entries of `tree` be made where a read-only folder of the image is in their way.
    pub fn make_room_in_image(&self, tree: &mut Tree) -> Result<()> {
        let Some(ImageBase { stored, .. }) = &self.image else { return Ok(()) };
        ImageFolder(stored.root())
            .make_room(tree)
            .cannot(|| format!("add a shared path to the image `{}`", stored.name))
    }
}

fn program_in(root: &SystemRoot, discovery: &dyn Discovery) -> Option<PathBuf> {
    discovery.commands().iter().find_map(|name| root.find(name))
}

fn lacks(image: &StoredImage, program: &str) -> Error {
    Error::new(format!("the image `{}` has no {program}", image.name))
        .hint("use an image that has it, or a policy without `image`")
}

fn describe(image: &StoredImage, name: &str, discovery: &dyn Discovery, program: PathBuf) -> Result<Runtime> {
    let unusable = |cause: &str| {
        Error::new(format!("{name} is not usable in the image `{}`: {cause}", image.name))
            .hint("`shell` and `sandboxctl exec` can still start it")
    };
    let answer = match image.record.probes.get(name) {
        Some(answer) => answer.as_ref().map_err(|cause| unusable(cause))?,
        None => return Err(unusable("it was not looked for").hint("remove the image, and add it again")),
    };
    let mut lines = answer.lines();
    let version = lines.next().unwrap_or_default().trim_start_matches(char::is_alphabetic);
    if let Some(oldest) = discovery.oldest().filter(|oldest| probe::is_older(version, oldest)) {
        return Err(unusable(&format!("it is version {version:.40}, and {oldest} or later is needed")));
    }
    let fingerprint = blake3::hash(format!("{:?}", (image.id(), name)).as_bytes());
    let mut runtime = Runtime {
        program,
        version: version.chars().take_while(|c| c.is_ascii_alphanumeric() || ".+-".contains(*c)).collect(),
        fingerprint: fingerprint.to_hex()[..16].into(),
        ..Runtime::default()
    };
    let paths: Vec<&Path> = lines.map(Path::new).filter(|path| path.is_absolute()).collect();
    discovery.read_image_paths(&paths, &mut runtime);
    Ok(runtime)
}
