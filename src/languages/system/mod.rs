//! What every run sees: the host's programs and libraries, a generated `/etc`, and a clean environment.

mod etc;
mod image;
mod settings;

use std::ffi::OsString;
use std::path::Path;

pub use etc::{PackagedEtc, make_room_in_etc};
pub use image::{ImageFolder, image_edits};

use super::layout::{CODE_DIR, HOME, OWN_DIR, Tree, VAR_TMP, Variables};
use super::root::SYSTEM_PATH;
use crate::paths::SYSTEM_FOLDERS;
use crate::sandbox::{Entry, Owner, ResourceLimits, USER_ID};

/// The parts of `/etc` that programs need and that come from packages, not from the host's owner.
const SHARED_ETC: [&str; 7] = [
    "/etc/alternatives",
    "/etc/ld.so.cache",
    "/etc/fonts",
    "/etc/mime.types",
    "/etc/os-release",
    "/etc/protocols",
    "/etc/services",
];

pub fn system_tree() -> Tree {
    let mut tree = Tree::new();
    for path in SYSTEM_FOLDERS.iter().chain(&SHARED_ETC).map(Path::new) {
        let Ok(real) = path.canonicalize() else { continue };
        let entry = if real != path && real.starts_with("/usr") {
            Entry::Symlink(real.into())
        } else {
            Entry::common(real, Owner::System)
        };
        tree.insert(path.into(), entry);
    }
    let generated = [
        (
            "/etc/passwd",
            // No process can be root, but programs that make archives look the name up.
            format!(
                "root:x:0:0::/:/bin/false\nsandbox:x:{USER_ID}:{USER_ID}::{HOME}:/bin/bash\nnobody:x:65534:65534::/:/bin/false\n"
            ),
        ),
        ("/etc/group", format!("root:x:0:\nsandbox:x:{USER_ID}:\nnogroup:x:65534:\n")),
        ("/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n".into()),
        ("/etc/gitconfig", settings::GIT_CONFIG.into()),
    ];
    tree.extend(generated.map(|(path, text)| (path.into(), Entry::file(text))));
    tree.extend(settings::NETWORK_FILES.map(|(path, text)| (path.into(), Entry::file(text))));
    tree.insert(VAR_TMP.into(), Entry::Symlink("/tmp".into()));
    tree.insert("/etc/mtab".into(), Entry::Symlink("/proc/self/mounts".into()));
    tree.extend(scratch_folders());
    tree
}

pub fn scratch_folders() -> impl Iterator<Item = (OsString, Entry)> {
    ["/tmp", "/dev/shm", HOME, CODE_DIR].into_iter().map(|path| (path.into(), Entry::Scratch))
}

/// How many threads or workers a pool should have, so that the usual ones fit within the limits.
pub fn thread_budget(limits: &ResourceLimits, host_cores: usize) -> u64 {
    let share = limits.cpus.map_or(u64::MAX, |cpus| cpus.ceil() as u64);
    (host_cores as u64).min(share).min(limits.tasks / 16).min(limits.memory >> 27).max(1)
}

pub fn base_environment(threads: u64) -> Variables {
    let path = format!("{OWN_DIR}/bin:{SYSTEM_PATH}");
    let fixed = [
        ("PATH", &*path),
        ("HOME", HOME),
        ("USER", "sandbox"),
        ("LOGNAME", "sandbox"),
        ("SHELL", "/bin/bash"),
        ("LANG", "C.UTF-8"),
        // `tput` fails without one that has the usual abilities.
        ("TERM", "xterm"),
        // A git that was built from source looks under its own prefix.
        ("GIT_CONFIG_SYSTEM", "/etc/gitconfig"),
    ];
    let pools = ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "RAYON_NUM_THREADS"];
    let fixed = fixed.into_iter().map(|(name, value)| (name.into(), value.into()));
    fixed.chain(pools.map(|name| (name.into(), threads.to_string()))).collect()
}
