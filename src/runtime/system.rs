//! What every run sees: the host's programs and libraries, a generated `/etc`, and a clean environment.

mod etc;

use std::collections::BTreeMap;
use std::path::Path;

pub use etc::{PackagedEtc, make_room_in_etc};

use super::{CODE_DIR, OWN_DIR, Tree};
use crate::sandbox::{Access, Entry, Limits, Owner, USER_ID};

pub const WORKSPACE: &str = "/workspace";
/// A link to `/tmp`, which saves a mount.
pub const VAR_TMP: &str = "/var/tmp";
const HOME: &str = "/home/sandbox";

const PROGRAMS: [&str; 7] = ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32"];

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

/// Whether every run sees this host path.
pub fn shows(path: &Path) -> bool {
    PROGRAMS.iter().any(|folder| path.starts_with(folder))
}

pub fn system_tree() -> Tree {
    let mut tree = Tree::new();
    for path in PROGRAMS.iter().chain(&SHARED_ETC).map(Path::new) {
        let Ok(real) = path.canonicalize() else { continue };
        let entry = match real != path && real.starts_with("/usr") {
            true => Entry::Symlink(real.into()),
            false => Entry::bind(real, Access::Read, Owner::System),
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
        ("/etc/hostname", "sandbox\n".into()),
        ("/etc/hosts", "127.0.0.1 localhost sandbox\n::1 localhost\n".into()),
        ("/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n".into()),
        ("/etc/resolv.conf", "nameserver 127.0.0.1\n".into()),
        // Without these git refuses to commit, and to touch a folder whose owner is not mapped.
        (
            "/etc/gitconfig",
            "[user]\nname = sandbox\nemail = sandbox@localhost\n[safe]\ndirectory = *\n".into(),
        ),
    ];
    tree.extend(generated.map(|(path, text)| (path.into(), Entry::file(text))));
    tree.insert(VAR_TMP.into(), Entry::Symlink("/tmp".into()));
    tree.insert("/etc/mtab".into(), Entry::Symlink("/proc/self/mounts".into()));
    tree.extend(["/tmp", "/dev/shm", HOME, CODE_DIR].map(|path| (path.into(), Entry::Scratch)));
    tree
}

/// How many threads or workers a pool should have, so that the usual ones fit within the limits.
pub fn thread_budget(limits: &Limits, host_cores: usize) -> u64 {
    let share = limits.cpus.map_or(u64::MAX, |cpus| cpus.ceil() as u64);
    (host_cores as u64).min(share).min(limits.tasks / 16).min(limits.memory >> 27).max(1)
}

/// Tells the memory limit to what does not go by `/proc/meminfo` or `sysinfo`, which init answers.
pub fn announce_memory(memory: u64, tree: &mut Tree, env: &mut BTreeMap<String, String>) {
    tree.insert("/sys/fs/cgroup/memory.max".into(), Entry::file(format!("{memory}\n")));
    let mebibytes = (memory >> 20).max(16);
    // By itself V8 would give up at half of the memory or less.
    let nursery = (mebibytes / 64).clamp(1, 32);
    let flags = format!("--max-old-space-size={mebibytes},--max-semi-space-size={nursery}");
    env.insert("DENO_V8_FLAGS".into(), flags);
    // These two let garbage fill all the heap that they are given, so the rest of the process needs room beside it.
    let heap = mebibytes - mebibytes / 8;
    env.insert("NODE_OPTIONS".into(), format!("--max-old-space-size={heap}"));
    env.insert("GOMEMLIMIT".into(), format!("{heap}MiB"));
}

pub fn base_environment(threads: u64) -> BTreeMap<String, String> {
    let path = format!(
        "{OWN_DIR}/python:{OWN_DIR}/bin:/usr/local/bin:/usr/bin:/bin:/usr/local/sbin:/usr/sbin:/sbin"
    );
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
        // What was printed before a timeout must have left the process.
        ("PYTHONUNBUFFERED", "1"),
        ("PYTHONDONTWRITEBYTECODE", "1"),
        ("DENO_NO_UPDATE_CHECK", "1"),
    ];
    let pools = [
        "OMP_NUM_THREADS",
        "OPENBLAS_NUM_THREADS",
        "MKL_NUM_THREADS",
        "RAYON_NUM_THREADS",
        "GOMAXPROCS",
        "PYTHON_CPU_COUNT",
    ];
    let fixed = fixed.into_iter().map(|(name, value)| (name.into(), value.into()));
    fixed.chain(pools.map(|name| (name.into(), threads.to_string()))).collect()
}
