//! The wording of denials.

use crate::policy::{Limits, Policy, Size, Span, SyscallName, WorkspaceMode, Writes};
use crate::protocol::outcome::{Denial, DenialKind, Outcome, Verdict};
use crate::protocol::remedy::{Lack, PolicyEdit, Reader, Remedy};
use crate::sandbox::{Limit, SyscallRefusal};

const DISK_FLOOR: &str = "min_free_disk";

/// The steps by which a program builds a sandbox. Allowing one only leads to the next refusal.
const NESTING: &str = "clone unshare setns mount umount2 pivot_root chroot open_tree open_tree_attr move_mount \
    fsopen fsconfig fsmount fspick mount_setattr";

/// The kernel refuses these to a process without capabilities, whatever the filter says.
const PRIVILEGED: &str = "acct clock_settime delete_module finit_module init_module ioperm iopl kexec_file_load \
    kexec_load open_by_handle_at reboot setdomainname sethostname settimeofday swapoff swapon vhangup";

/// These are refused only with certain arguments.
const GUARDED: &str =
    "chmod creat fchmod fchmodat fchmodat2 fcntl ioctl mknod mknodat open openat socket socketpair";

/// A TOML line that adds `value` to the list at `key`.
pub fn list_line(key: &str, value: &str) -> String {
    format!("{key} = [{}]", toml::Value::from(value))
}

/// A denial that the TOML `line` would lift.
pub fn denial(kind: DenialKind, target: &str, why: &str, policy: &str, line: &str) -> Denial {
    Denial::with_edit(kind, target, why, policy, PolicyEdit::Add(line.into()))
}

impl Denial {
    pub(crate) fn with_edit(
        kind: DenialKind,
        target: &str,
        why: &str,
        policy: &str,
        edit: PolicyEdit,
    ) -> Self {
        let remedy = Remedy { why: why.into(), policy: policy.into(), edit, lack: Lack::Other };
        let hint = remedy.hint_for(&Reader::default());
        Self { remedy: Some(Box::new(remedy)), ..Self::new(kind, target, hint) }
    }

    pub(crate) fn lacking(mut self, lack: Lack) -> Self {
        if let Some(remedy) = &mut self.remedy {
            remedy.lack = lack;
        }
        self
    }

    pub(crate) fn word_for(&mut self, reader: &Reader) {
        if let Some(remedy) = &self.remedy {
            self.hint = remedy.hint_for(reader);
        }
    }
}

/// Whether a person chose the policy on a command line, for a project, and so can add a flag there.
pub fn takes_flags(policy: &Policy) -> bool {
    policy.start_in.is_some() || policy.home.is_some()
}

pub fn limit(policy: &str, key: &str, why: &str, wanted: &str) -> Denial {
    let value = if wanted.parse::<u64>().is_ok() { wanted.into() } else { format!("\"{wanted}\"") };
    denial(DenialKind::Limit, key, why, policy, &format!("limits.{key} = {value}"))
}

/// The sentence for a limit that a run reached, and a denial that suggests twice as much.
pub fn reached(policy: &str, limits: &Limits, which: Limit) -> (String, Denial) {
    reached_by("run", policy, limits, which)
}

/// The same for another `subject`, such as a workspace.
pub fn reached_by(subject: &str, policy: &str, limits: &Limits, which: Limit) -> (String, Denial) {
    let size = |size: Size| (size.to_string(), Size(size.0 * 2).to_string());
    let count = |count: std::num::NonZeroU64| (count.to_string(), count.get().saturating_mul(2).to_string());
    let time = limits.cpu_time.unwrap_or(limits.timeout);
    let (key, what, (value, doubled)) = match which {
        Limit::Memory => ("memory", "memory", size(limits.memory)),
        Limit::Disk => ("disk", "disk space", size(limits.disk)),
        Limit::Inodes => ("inodes", "files", count(limits.inodes)),
        Limit::Tasks => ("processes", "processes and threads", count(limits.processes)),
        Limit::OpenFiles => ("open_files", "open files", count(limits.open_files)),
        Limit::CpuTime => ("cpu_time", "CPU time", (time.to_string(), Span(time.0 * 2).to_string())),
    };
    let sentence = format!("the {subject} reached its limit on {what} ({value})");
    let lack = match which {
        Limit::Memory => Lack::Memory(Size(limits.memory.0 * 2)),
        Limit::Disk => Lack::Disk,
        _ => Lack::Other,
    };
    let denial = limit(policy, key, &sentence, &doubled).lacking(lack);
    (sentence, denial)
}

/// As [`reached`], for a run whose temporary folders held `in_files` bytes at its end.
pub fn reached_with_files(policy: &Policy, which: Limit, in_files: u64) -> (String, Denial) {
    let (sentence, usual) = reached(&policy.name, &policy.limits, which);
    let memory = policy.limits.memory;
    if which != Limit::Memory || in_files < memory.0 / 2 {
        return (sentence, usual);
    }
    let discarded = policy.mounts.iter().any(|mount| mount.writes == Writes::Discarded);
    let folders = if discarded {
        "/tmp and in the shared folder whose writes are discarded"
    } else {
        "temporary folders"
    };
    let sentence = format!("{sentence}, mostly with files in {folders}, which are kept in memory");
    let elsewhere = match policy.filesystem.workspace {
        _ if discarded => ". With `--write`, those of the shared folder go to the disk",
        WorkspaceMode::Persistent => ". Files in /workspace are not",
        WorkspaceMode::Ephemeral => "",
    };
    let wanted = Size(memory.0 * 2);
    let denial = limit(&policy.name, "memory", &format!("{sentence}{elsewhere}"), &wanted.to_string());
    (sentence, denial.lacking(Lack::Memory(wanted)))
}

/// Whether a run that was stopped has the sentence of [`reached`] as its error, which a denial then repeats.
pub fn stopped_at_limit(outcome: &Outcome) -> bool {
    matches!(outcome.outcome, Verdict::Memory | Verdict::Disk | Verdict::CpuTime)
        && !outcome
            .denials
            .iter()
            .any(|denial| denial.kind == DenialKind::Limit && denial.target == DISK_FLOOR)
}

pub fn timed_out(policy: &Policy, after: Span) -> Denial {
    let Limits { timeout, max_timeout: max, .. } = policy.limits;
    let doubled = Span(after.0 * 2);
    let (key, why, wanted) = if after < max {
        ("timeout", format!("and a call may ask for up to {max}"), doubled.max(timeout).min(max))
    } else {
        ("max_timeout", "the most that a call's `timeout` may be".into(), doubled)
    };
    let why = format!("the run timed out after {after}, {why}");
    limit(&policy.name, key, &why, &wanted.to_string()).lacking(Lack::Time(wanted))
}

pub fn disk_floor() -> Denial {
    let hint = "free some space on the host, or lower `min_free_disk` in the config";
    Denial::new(DenialKind::Limit, DISK_FLOOR, hint)
}

/// Whether `syscalls.allow` can make this call of use.
pub fn allowing_helps(call: &str) -> bool {
    !is_among(call, NESTING) && !is_among(call, PRIVILEGED)
}

fn is_among(call: &str, calls: &str) -> bool {
    calls.split_whitespace().any(|listed| listed == call)
}

/// `denied` is the policy's own `syscalls.deny`.
pub fn syscall(policy: &str, denied: &[SyscallName], refusal: &SyscallRefusal) -> Denial {
    let name = &refusal.name;
    let mut why = format!("`{name}` was refused: {}", refusal.why);
    if denied.iter().any(|call| call.0 == *name) {
        let edit = PolicyEdit::Change("take it out of that list".into());
        return Denial::with_edit(DenialKind::Syscall, name, &why, policy, edit);
    }
    if !allowing_helps(name) {
        let advice = match is_among(name, NESTING) {
            true => {
                "A run cannot mount or hold another sandbox under any policy. If the program has a sandbox of its \
                 own, turn that off, as with Chromium's `--no-sandbox`"
            }
            false => "It needs root, which no policy gives",
        };
        return Denial::new(DenialKind::Syscall, name, format!("{why}. {advice}"));
    }
    if is_among(name, GUARDED) {
        why += ". A policy can only lift every check on this call, and gives no root with it";
    }
    denial(DenialKind::Syscall, name, &why, policy, &list_line("syscalls.allow", name))
}

pub fn no_installs(policy: &str, wanted: &str) -> Denial {
    denial(DenialKind::Package, wanted, "the policy installs no packages", policy, "packages.install = true")
        .lacking(Lack::Installs)
}

/// For a shell command that lacked `module`, under a policy that installs packages.
pub fn not_installed_for_commands(policy: &Policy, module: &str) -> Denial {
    let way = match policy.network.is_enabled() {
        true => "add it with the install_package tool",
        false => "run `pip install` or `npm install` for it first",
    };
    let hint = format!("if `{module}` is a package, {way}");
    Denial::new(DenialKind::Package, module, hint)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timeout_names_the_key_that_would_help() {
        let policy = Policy::default();
        let max = policy.limits.max_timeout;
        assert_eq!(timed_out(&policy, Span::seconds(1)).target, "timeout");
        assert_eq!(timed_out(&policy, max).target, "max_timeout");
    }

    #[test]
    fn a_reached_limit_suggests_twice_as_much() {
        let limits = Limits { memory: Size(64 << 20), ..Policy::default().limits };
        let (sentence, denial) = reached("small", &limits, Limit::Memory);
        assert_eq!(sentence, "the run reached its limit on memory (64MiB)");
        assert_eq!(
            denial.hint,
            format!("{sentence}. To allow it, add to policy `small`: limits.memory = \"128MiB\"")
        );
    }
}
