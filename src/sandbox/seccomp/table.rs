//! The rules that apply to one process, by call number.

use std::collections::BTreeMap;

use super::arch::Arch;
use super::rule::{SyscallRule, Test};
use super::rules::PATH_CALLS;
use super::{allowed, rules};
use crate::sandbox::plan::{Metering, Plan, SyscallOverrides};

/// The rules for each call number. The first that matches decides.
pub struct SyscallTable {
    pub(super) arch: Arch,
    pub(super) calls: BTreeMap<u32, Vec<&'static SyscallRule>>,
    pub(super) otherwise: &'static SyscallRule,
}

impl SyscallTable {
    pub fn for_payload(plan: &Plan) -> Self {
        let mut table = Self::build(Arch::NATIVE, &plan.syscalls, plan.metering, plan.trace_paths);
        if plan.relay.is_some() && !plan.syscalls.deny.iter().any(|name| name == "connect") {
            table.calls.extend(table.arch.number("connect").map(|number| (number, vec![&rules::RELAYED])));
        }
        let renames =
            rules::RENAMES.calls.iter().filter(|name| !plan.syscalls.deny.iter().any(|it| it == *name));
        for name in renames.filter(|_| plan.renames_folders) {
            table.calls.extend(table.arch.number(name).map(|number| (number, vec![&rules::RENAMES])));
        }
        if plan.is_uid_zero {
            table.emulate_root(&plan.syscalls);
        }
        table
    }

    /// A call that the policy names keeps the policy's rule.
    pub(super) fn emulate_root(&mut self, overrides: &SyscallOverrides) {
        let is_named = |name: &str| overrides.deny.iter().chain(&overrides.allow).any(|it| it == name);
        for rule in rules::UID_ZERO {
            let names = rule.calls.iter().filter(|name| !is_named(name));
            for number in names.filter_map(|name| self.arch.number(name)) {
                let rules = self.calls.entry(number).or_default();
                if rule.when.is_empty() {
                    rules.clear();
                }
                rules.insert(0, rule);
            }
        }
    }

    /// What a payload may do at most, so that its own filter decides. What would be held here fails.
    pub fn for_template() -> Self {
        let mut table = Self { arch: Arch::NATIVE, calls: BTreeMap::new(), otherwise: &rules::UNLISTED };
        table.extend(rules::TEMPLATE.iter().chain(rules::GUARDS).chain(allowed::GROUPS));
        table
    }

    pub(super) fn build(
        arch: Arch,
        overrides: &SyscallOverrides,
        metering: Metering,
        trace_paths: bool,
    ) -> Self {
        let watchdog = metering == Metering::Watchdog;
        let mut table = Self { arch, calls: BTreeMap::new(), otherwise: &rules::UNLISTED };
        table.add(&overrides.deny, &rules::DENIED_BY_POLICY);
        // The limits rest on these, so they come before anything that a policy allows.
        table.extend(rules::PROTECT_INIT);
        if watchdog {
            table.extend(rules::COUNT_MEMORY);
        }
        table.add(&overrides.allow, &rules::ALLOWED_BY_POLICY);
        if watchdog {
            table.extend(rules::UNCOUNTABLE);
        }
        table.extend([&rules::SYSINFO]);
        table.extend(rules::GUARDS);
        if trace_paths {
            for (names, _) in PATH_CALLS {
                table.add(names, &rules::TRACED);
            }
        }
        table.extend(allowed::GROUPS);
        table
    }

    fn extend(&mut self, rules: impl IntoIterator<Item = &'static SyscallRule>) {
        for rule in rules {
            self.add(rule.calls, rule);
        }
    }

    fn add(&mut self, names: &[impl AsRef<str>], rule: &'static SyscallRule) {
        for number in names.iter().filter_map(|name| self.arch.number(name.as_ref())) {
            let rules = self.calls.entry(number).or_default();
            if rules.last().is_none_or(|last| !last.when.is_empty()) {
                rules.push(rule);
            }
        }
    }

    /// A call's name, and the rule that decides it.
    pub fn decide(&self, number: u32, args: &[u64; 6]) -> (&'static str, &'static SyscallRule) {
        let holds = |test: &Test| match *test {
            Test::In(arg, mask, values) => values.contains(&(args[arg] as u32 & mask)),
            Test::HasAny(arg, bits) => args[arg] as u32 & bits != 0,
        };
        let Some(name) = self.arch.name(number) else { return ("", &rules::UNKNOWN) };
        let mut rules = self.calls.get(&number).into_iter().flatten().copied();
        (name, rules.find(|rule| rule.when.iter().all(holds)).unwrap_or(self.otherwise))
    }
}
