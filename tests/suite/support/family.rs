//! Everything that comes of the programs that a test starts, and what of it is left over.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use procfs::process::Process;

use super::{Daemon, Home, PATIENCE, eventually, is_alive, limit_mode, places, unique};

/// Its processes share a value of `RLIMIT_LOCKS`, which Linux ignores. Unlike a parent, a session or an
/// environment, it stays with every descendant.
pub struct Family(String);

impl Family {
    pub fn new() -> Self {
        Self(format!("1{}", unique()))
    }

    /// One of our programs, with further `limits` in the words of prlimit(1).
    pub fn command(&self, home: &Home, limits: &[&str], program: &str) -> Command {
        let mut command = home.command("/usr/bin/prlimit");
        command.arg(format!("--locks={}", self.0)).args(limits).arg(places::program(program));
        command.env("TMPDIR", home.folder("tmp"));
        command
    }

    #[track_caller]
    pub fn daemon(&self, home: &Home) -> Daemon {
        Daemon::start(self.command(home, &[], "sandboxd"), home.socket())
    }

    fn with_zombies(&self) -> impl Iterator<Item = Process> {
        procfs::process::all_processes().unwrap().flatten().filter(|process| {
            fs::read_to_string(format!("/proc/{}/limits", process.pid))
                .is_ok_and(|text| text.contains(&self.0))
        })
    }

    pub fn pids(&self) -> Vec<i32> {
        self.with_zombies().map(|process| process.pid).filter(|pid| is_alive(*pid)).collect()
    }

    /// Those with an argument that contains `part`.
    pub fn named(&self, part: &str) -> Vec<i32> {
        self.pids().into_iter().filter(|pid| arguments(*pid).contains(part)).collect()
    }

    #[track_caller]
    pub fn await_end(&self) {
        await_nothing(|| self.pids().into_iter().map(describe).collect());
    }
}

fn arguments(pid: i32) -> String {
    Process::new(pid).and_then(|process| process.cmdline()).unwrap_or_default().join(" ")
}

fn describe(pid: i32) -> String {
    format!("process {pid}: {:.100}", arguments(pid))
}

/// A daemon as it was before its first call.
pub struct Baseline(BTreeSet<(i32, PathBuf)>);

impl Baseline {
    pub fn of(daemon: &Daemon) -> Self {
        Self(descriptors(daemon.process.pid()))
    }

    /// Has the daemon, whose clients have gone, let go of what it keeps warm. Nothing else may be left.
    #[track_caller]
    pub fn assert_nothing_left(&self, home: &Home, family: &Family, daemon: &Daemon) {
        eventually("no call is under way", || {
            let status = home.status();
            status["running"] == super::json!([]) && status["queued"] == 0
        });
        daemon.process.signal(Signal::SIGHUP);
        await_nothing(|| self.excess(home, family, daemon));
    }

    /// A line for each thing that it has now and had not then, which starts with the thing's kind.
    pub fn excess(&self, home: &Home, family: &Family, daemon: &Daemon) -> Vec<String> {
        let pid = daemon.process.pid();
        [processes(family, pid), self.descriptors(pid), mounts(home, pid), cgroups(pid), drafts(home)]
            .concat()
    }

    fn descriptors(&self, pid: i32) -> Vec<String> {
        // The history is opened on first use, and a bounded number of workspaces stay watched.
        let is_kept = |text: &str| text.contains("/history.db") || text == "anon_inode:inotify";
        // An event loop that has been started stays, with a copy of the socket that signals come by.
        let is_of_a_loop =
            |target: &PathBuf| !target.is_absolute() && self.0.iter().any(|(_, earlier)| earlier == target);
        let new = &descriptors(pid) - &self.0;
        let mut left: Vec<String> = new
            .iter()
            .filter(|(_, target)| !is_of_a_loop(target))
            .map(|(_, target)| target.display().to_string())
            .filter(|text| !is_kept(text))
            .map(|text| format!("descriptor {text}"))
            .collect();
        // A launcher that took another's place has a socket of its own.
        left.iter().position(|text| text.contains("socket:")).map(|place| left.remove(place));
        left
    }
}

pub fn descriptors(pid: i32) -> BTreeSet<(i32, PathBuf)> {
    let entries = fs::read_dir(format!("/proc/{pid}/fd")).unwrap().flatten();
    entries
        .filter_map(|entry| Some((entry.file_name().to_str()?.parse().ok()?, entry.path().read_link().ok()?)))
        .collect()
}

/// Private memory, in KiB.
pub fn memory_of(pid: i32) -> u64 {
    let status = Process::new(pid).unwrap().status().unwrap();
    status.rssanon.unwrap() + status.vmswap.unwrap_or(0)
}

/// All but the daemon and one launcher, which holds only its streams and root's id mappings.
fn processes(family: &Family, daemon: i32) -> Vec<String> {
    let all: Vec<_> = family.with_zombies().filter_map(|process| process.stat().ok()).collect();
    let launcher =
        all.iter().find(|stat| stat.ppid == daemon && stat.comm == "sandboxd-init").map(|stat| stat.pid);
    // An orphan that has ended is for the host's init to reap.
    let is_ours = |pid| all.iter().any(|stat| stat.pid == pid);
    let others = all.iter().filter(|stat| stat.pid != daemon && Some(stat.pid) != launcher);
    let others = others.filter(|stat| stat.state != 'Z' || is_ours(stat.ppid)).map(|stat| describe(stat.pid));
    let held = launcher.into_iter().flat_map(descriptors).filter(|(number, _)| *number > 2);
    let held = held.map(|(_, target)| format!("launcher's descriptor {}", target.display()));
    others.chain(held.filter(|text| !text.contains("user:["))).collect()
}

fn mounts(home: &Home, pid: i32) -> Vec<String> {
    let table = fs::read_to_string(format!("/proc/{pid}/mountinfo")).unwrap();
    table.lines().filter(|line| line.contains(&home.path(""))).map(|line| format!("mount {line}")).collect()
}

fn cgroups(pid: i32) -> Vec<String> {
    if limit_mode() != "cgroup" {
        return Vec::new();
    }
    let membership = fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap();
    let root = membership.lines().find_map(|line| line.strip_prefix("0::")?.strip_suffix("/engine"));
    let root = format!("/sys/fs/cgroup{}", root.expect("the daemon has claimed its cgroup"));
    let runs = entries(root.as_ref()).into_iter().filter(|path| path.is_dir() && !path.ends_with("engine"));
    runs.map(|path| format!("cgroup {}", path.display())).collect()
}

/// Whatever is in `$TMPDIR`, and the drafts and half-removed workspaces in the state folder.
fn drafts(home: &Home) -> Vec<String> {
    let (mut found, mut unseen) = (entries(home.path("tmp").as_ref()), entries(&home.state()));
    while let Some(path) = unseen.pop() {
        let name = path.file_name().unwrap().to_string_lossy();
        match &*name {
            ".transient" => found.extend(entries(&path)),
            _ if name.starts_with(".tmp") || name.starts_with(".staging") => found.push(path),
            _ if path.is_symlink() => {}
            _ => unseen.extend(entries(&path)),
        }
    }
    found.iter().map(|path| format!("file {}", path.display())).collect()
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

/// Like [`eventually`], but a failure says what is left.
#[track_caller]
fn await_nothing(mut find: impl FnMut() -> Vec<String>) {
    let start = Instant::now();
    eventually("nothing is left", || {
        let left = find();
        assert!(left.is_empty() || start.elapsed() < PATIENCE - Duration::from_secs(10), "left: {left:#?}");
        left.is_empty()
    });
}
