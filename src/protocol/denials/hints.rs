//! The wording of denials.

use crate::policy::{Limits, Policy, Size, Span, SyscallName};
use crate::protocol::outcome::{Denial, DenialKind, Outcome, Verdict};
use crate::sandbox::{Limit, SyscallRefusal};

const DISK_FLOOR: &str = "min_free_disk";

/// A TOML line that adds `value` to the list at `key`.
pub fn list_line(key: &str, value: &str) -> String {
    format!("{key} = [{}]", toml::Value::from(value))
}

/// A denial that the TOML `line` would lift.
pub fn denial(kind: DenialKind, target: &str, why: &str, policy: &str, line: &str) -> Denial {
    let hint = format!("{why}. To allow it, add to policy `{policy}`: {line}");
    Denial { kind, target: target.into(), hint }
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
    let denial = limit(policy, key, &sentence, &doubled);
    (sentence, denial)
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
    let max = policy.limits.max_timeout;
    let doubled = Span(after.0 * 2);
    if after < max {
        let why = format!("the run timed out after {after}, and a call may ask for up to {max}");
        limit(&policy.name, "timeout", &why, &doubled.min(max).to_string())
    } else {
        let why = format!("the run timed out after {after}, the most that a call may ask for");
        limit(&policy.name, "max_timeout", &why, &doubled.to_string())
    }
}

pub fn disk_floor() -> Denial {
    Denial {
        kind: DenialKind::Limit,
        target: DISK_FLOOR.into(),
        hint: "free some space on the host, or lower `min_free_disk` in the config".into(),
    }
}

/// `denied` is the policy's own `syscalls.deny`.
pub fn syscall(policy: &str, denied: &[SyscallName], refusal: &SyscallRefusal) -> Denial {
    let name = &refusal.name;
    let why = format!("`{name}` was refused: {}", refusal.why);
    if denied.iter().any(|call| call.0 == *name) {
        let hint = format!("{why}. To allow it, take it out of that list in policy `{policy}`");
        return Denial { kind: DenialKind::Syscall, target: name.clone(), hint };
    }
    denial(DenialKind::Syscall, name, &why, policy, &list_line("syscalls.allow", name))
}

pub fn no_installs(policy: &str, wanted: &str) -> Denial {
    denial(DenialKind::Package, wanted, "the policy installs no packages", policy, "packages.install = true")
}

/// For a shell command that lacked `module`, under a policy that installs packages.
pub fn not_installed_for_commands(policy: &Policy, module: &str) -> Denial {
    let way = match policy.network.is_enabled() {
        true => "add it with the install_package tool",
        false => "run `pip install` or `npm install` for it first",
    };
    let hint = format!("if `{module}` is a package, {way}");
    Denial { kind: DenialKind::Package, target: module.into(), hint }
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
