//! The seccomp filter: rules as data, resolved for a plan and compiled to one BPF program.
//!
//! A refused call is held for init, which names it in the result and answers with an errno. Allowed calls
//! never leave the kernel.

mod allowed;
mod bpf;
mod rules;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use nix::errno::Errno;
use serde::{Deserialize, Serialize};

use super::plan::{Metering, Plan};
pub use rules::{PATH_CALLS, PathArg, Use};

/// A policy's changes to the built-in rules, by system call name.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Overrides {
    pub allow: Vec<String>,
    pub deny: Vec<String>,
}

/// What happens to a call.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Action {
    Allow,
    /// The kernel returns this errno, or success for 0, and nothing is reported.
    Return(i32),
    Refuse(Errno),
    /// As `Refuse`, for a call that runtimes try and do without.
    RefuseProbe(Errno),
    /// Init counts the mapping's size as memory, then lets the call go on.
    CountMapping,
    /// Init supplies a file that it can measure.
    GiveMemfd,
    /// Init gives the run's own figures.
    AnswerSysinfo,
    /// Init lets the call go on if its second argument is a thread with the caller's own memory, and else refuses it.
    AllowWithinProcess,
    /// Init looks at the path, then lets the call go on.
    TracePath,
    /// Init asks the engine about the destination.
    AskEngine,
}

/// A test on the low 32 bits of an argument, which is all that the kernel reads of those we test.
#[derive(Debug, Clone, Copy)]
pub enum Test {
    /// The argument, under a mask, is one of these values.
    In(usize, u32, &'static [u32]),
    /// The argument has any of these bits.
    HasAny(usize, u32),
}

#[derive(Debug, Clone, Copy)]
pub struct Rule {
    pub calls: &'static [&'static str],
    /// All must hold.
    pub when: &'static [Test],
    pub action: Action,
    pub why: &'static str,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Arch {
    X86_64,
    Aarch64,
}

impl Arch {
    const NATIVE: Self = if cfg!(target_arch = "aarch64") { Self::Aarch64 } else { Self::X86_64 };

    /// AUDIT_ARCH_* of linux/audit.h.
    fn audit_id(self) -> u32 {
        match self {
            Self::X86_64 => 0xc000_003e,
            Self::Aarch64 => 0xc000_00b7,
        }
    }

    /// `None` for a call that only the other architecture has.
    fn number(self, name: &str) -> Option<u32> {
        match self {
            Self::X86_64 => name.parse().ok().map(|call: syscalls::x86_64::Sysno| call.id() as u32),
            Self::Aarch64 => name.parse().ok().map(|call: syscalls::aarch64::Sysno| call.id() as u32),
        }
    }

    fn name(self, number: u32) -> Option<&'static str> {
        match self {
            Self::X86_64 => syscalls::x86_64::Sysno::new(number as usize).map(|call| call.name()),
            Self::Aarch64 => syscalls::aarch64::Sysno::new(number as usize).map(|call| call.name()),
        }
    }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
compile_error!("sandboxd has seccomp tables for x86_64 and aarch64 only");

/// The rules for each call number. The first that matches decides.
pub struct Table {
    arch: Arch,
    calls: BTreeMap<u32, Vec<&'static Rule>>,
    otherwise: &'static Rule,
}

impl Table {
    pub fn for_payload(plan: &Plan) -> Self {
        let mut table = Self::build(Arch::NATIVE, &plan.syscalls, plan.metering, plan.trace_paths);
        if plan.relay.is_some() && !plan.syscalls.deny.iter().any(|name| name == "connect") {
            table.calls.extend(table.arch.number("connect").map(|number| (number, vec![&rules::RELAYED])));
        }
        table
    }

    pub fn for_init() -> Self {
        let mut table = Self { arch: Arch::NATIVE, calls: BTreeMap::new(), otherwise: &rules::UNKNOWN };
        table.extend([&allowed::INIT]);
        table
    }

    /// What a payload may do at most, so that its own filter decides. What would be held here fails.
    pub fn for_template() -> Self {
        let mut table = Self { arch: Arch::NATIVE, calls: BTreeMap::new(), otherwise: &rules::UNLISTED };
        table.extend(rules::TEMPLATE.iter().chain(rules::GUARDS).chain(allowed::GROUPS));
        table
    }

    fn build(arch: Arch, overrides: &Overrides, metering: Metering, trace_paths: bool) -> Self {
        let watchdog = metering == Metering::Watchdog;
        let mut table = Self { arch, calls: BTreeMap::new(), otherwise: &rules::UNLISTED };
        table.add(&overrides.deny, &rules::DENIED_BY_POLICY);
        // The limits rest on these, so they come before anything that a policy allows.
        table.extend(rules::PROTECT_INIT);
        table.extend(rules::COUNT_MEMORY.iter().filter(|_| watchdog));
        table.add(&overrides.allow, &rules::ALLOWED_BY_POLICY);
        table.extend(rules::UNCOUNTABLE.iter().filter(|_| watchdog));
        table.extend([&rules::SYSINFO]);
        table.extend(rules::GUARDS);
        for (names, _) in PATH_CALLS.iter().filter(|_| trace_paths) {
            table.add(names, &rules::TRACED);
        }
        table.extend(allowed::GROUPS);
        table
    }

    fn extend(&mut self, rules: impl IntoIterator<Item = &'static Rule>) {
        rules.into_iter().for_each(|rule| self.add(rule.calls, rule));
    }

    fn add(&mut self, names: &[impl AsRef<str>], rule: &'static Rule) {
        for number in names.iter().filter_map(|name| self.arch.number(name.as_ref())) {
            let rules = self.calls.entry(number).or_default();
            if rules.last().is_none_or(|last| !last.when.is_empty()) {
                rules.push(rule);
            }
        }
    }

    /// A call's name, and the rule that decides it.
    pub fn decide(&self, number: u32, args: &[u64; 6]) -> (&'static str, &'static Rule) {
        let holds = |test: &Test| match *test {
            Test::In(arg, mask, values) => values.contains(&(args[arg] as u32 & mask)),
            Test::HasAny(arg, bits) => args[arg] as u32 & bits != 0,
        };
        let Some(name) = self.arch.name(number) else { return ("", &rules::UNKNOWN) };
        let mut rules = self.calls.get(&number).into_iter().flatten().copied();
        (name, rules.find(|rule| rule.when.iter().all(holds)).unwrap_or(self.otherwise))
    }

    pub fn compile(&self) -> Vec<libc::sock_filter> {
        bpf::compile(self)
    }
}
