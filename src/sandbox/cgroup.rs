//! A cgroup for each run, in a cgroup v2 subtree that was delegated to us. No other is ever written.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use nix::unistd::{Pid, geteuid};

use super::plan::Plan;
use super::protocol::{Ending, Limit};
use crate::error::{Context, Result};
use crate::sys::fd;

const MOUNT: &str = "/sys/fs/cgroup";

/// A cgroup that gives controllers to its children may hold no process, so we move to this leaf.
const LEAF: &str = "engine";

const CPU_PERIOD_MICROS: f64 = 100_000.0;

/// The delegated subtree.
#[derive(Debug)]
pub struct Cgroups {
    root: PathBuf,
    has_cpu: bool,
}

impl Cgroups {
    /// Takes charge of this process's cgroup if it was delegated, has the memory and pids controllers, and
    /// holds no one else. Call it before starting any child.
    pub fn claim() -> Option<Self> {
        let membership = fs::read_to_string("/proc/self/cgroup").ok()?;
        let own = Path::new(MOUNT).join(membership.lines().find_map(|line| line.strip_prefix("0::/"))?);
        let root = if own.ends_with(LEAF) { own.parent()? } else { &own }.to_owned();
        let controllers = fs::read_to_string(root.join("cgroup.controllers")).ok()?;
        let has = |name| controllers.split_whitespace().any(|controller| controller == name);
        if !(has("memory") && has("pids") && is_delegated(&root)) {
            return None;
        }
        let pid = std::process::id().to_string();
        if fs::read_to_string(root.join("cgroup.procs")).ok()?.lines().any(|member| member != pid) {
            return None;
        }
        let has_cpu = has("cpu");
        fs::create_dir_all(root.join(LEAF))
            .and_then(|()| fs::write(root.join(LEAF).join("cgroup.procs"), pid))
            .ok()?;
        let enable = if has_cpu { "+memory +pids +cpu" } else { "+memory +pids" };
        fs::write(root.join("cgroup.subtree_control"), enable).ok()?;
        Some(Self { root, has_cpu })
    }

    /// Whether a CPU share can be enforced.
    pub fn has_cpu(&self) -> bool {
        self.has_cpu
    }

    pub(super) fn create(&self, plan: &Plan) -> Result<Cgroup> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let path =
            self.root.join(format!("run-{}-{}", std::process::id(), NEXT.fetch_add(1, Ordering::Relaxed)));
        let action = || format!("set up the cgroup {}", path.display());
        fs::create_dir(&path).cannot(action)?;
        let cgroup = Cgroup { path: path.clone() };
        cgroup.limit(plan).cannot(action)?;
        Ok(cgroup)
    }
}

/// systemd marks the root of a delegation, and a hand-made one shows in its owners. systemd's user manager
/// leaves neither sign, since all of its tree is the user's, so there the unit has to say so.
fn is_delegated(cgroup: &Path) -> bool {
    let marked = [c"user.delegate", c"trusted.delegate"]
        .iter()
        .any(|name| fd::attribute(cgroup, name).is_ok_and(|value| value == b"1"));
    let owner = |path: &Path| fs::metadata(path).map(|metadata| metadata.uid()).ok();
    let me = Some(geteuid().as_raw());
    let declared = std::env::var_os("SANDBOXD_DELEGATED").is_some_and(|value| value == "1");
    marked || (owner(cgroup) == me && (declared || owner(&cgroup.join("memory.max")) != me))
}

/// One run's cgroup, removed when dropped. That succeeds once its processes have exited.
#[derive(Debug)]
pub struct Cgroup {
    path: PathBuf,
}

impl Cgroup {
    fn limit(&self, plan: &Plan) -> io::Result<()> {
        let limits = &plan.limits;
        let set = |name: &str, value: String| fs::write(self.path.join(name), value);
        set("memory.max", limits.memory.to_string())?;
        set("memory.oom.group", "1".into())?;
        set("pids.max", plan.max_tasks().to_string())?;
        if let Some(cpus) = limits.cpus {
            set("cpu.max", format!("{:.0} {CPU_PERIOD_MICROS}", cpus * CPU_PERIOD_MICROS))?;
        }
        // A kernel without swap accounting has no such file.
        if self.path.join("memory.swap.max").exists() {
            set("memory.swap.max", "0".into())?;
        }
        Ok(())
    }

    pub fn open(&self) -> io::Result<File> {
        File::open(&self.path)
    }

    /// Moves a process here. The kernel may take 10 ms over that, so the result is work for another thread.
    pub fn adoption(&self, pidfd: OwnedFd) -> impl FnOnce() -> io::Result<()> + use<> {
        let members = self.path.join("cgroup.procs");
        move || {
            let moved = host_pid(&pidfd).ok_or(io::ErrorKind::NotFound)?;
            fs::write(&members, moved.to_string())?;
            let arrived = fs::read_to_string(&members)?.lines().any(|member| member == moved.to_string())
                && host_pid(&pidfd) == Some(moved);
            if arrived { Ok(()) } else { Err(io::ErrorKind::NotFound.into()) }
        }
    }

    pub fn is_populated(&self) -> bool {
        figure(&self.path.join("cgroup.events"), "populated ") > 0
    }

    pub fn cpu_clock(&self) -> impl Fn() -> Duration + use<> {
        let file = self.path.join("cpu.stat");
        move || Duration::from_micros(figure(&file, "usage_usec "))
    }

    /// Gives it the least weight, or the usual one again. Without the cpu controller this does nothing.
    pub fn set_background(&self, is_background: bool) {
        let _ = fs::write(self.path.join("cpu.weight"), if is_background { "1" } else { "100" });
    }

    /// What it holds, less the cache of files that the kernel can drop.
    pub fn memory_in_use(&self) -> u64 {
        let stat = self.path.join("memory.stat");
        let cached = figure(&stat, "active_file ") + figure(&stat, "inactive_file ");
        figure(&self.path.join("memory.current"), "").saturating_sub(cached)
    }

    /// Adds what only the kernel knows of a run that has ended.
    pub fn conclude(&self, ending: &mut Ending) {
        ending.cpu_time = self.cpu_clock()();
        ending.peak_memory = figure(&self.path.join("memory.peak"), "");
        if figure(&self.path.join("memory.events"), "oom_kill ") > 0 {
            ending.killed_for = Some(Limit::Memory);
        }
    }
}

/// Our number for the process behind a pidfd, unless it has gone.
pub fn host_pid(pidfd: &OwnedFd) -> Option<Pid> {
    let pid = figure(Path::new(&format!("/proc/self/fdinfo/{}", pidfd.as_raw_fd())), "Pid:\t");
    // 0 would mean ourselves.
    (pid != 0).then(|| Pid::from_raw(pid as i32))
}

fn figure(file: &Path, label: &str) -> u64 {
    let text = fs::read_to_string(file).unwrap_or_default();
    text.lines().find_map(|line| line.strip_prefix(label)?.parse().ok()).unwrap_or(0)
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        if let Err(error) = fs::remove_dir(&self.path) {
            tracing::debug!(%error, cgroup = %self.path.display(), "a cgroup is left for its service manager to remove");
        }
    }
}
