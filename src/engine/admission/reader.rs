//! Who reads a call's hints, and what the operator lets them change.

use super::caller::Caller;
use super::settings::Settings;
use crate::policy::{Catalog, Policy, Size};
use crate::protocol::denials::{OtherPolicy, PolicyFile, Reader};

/// For a call under `policy`. No run gets more than `memory_budget`.
pub fn reader(settings: &Settings, caller: &Caller, policy: &Policy, memory_budget: Size) -> Reader {
    let pinned = &caller.pinned;
    let config = &settings.config;
    let has_own_engine = pinned.at_terminal && config.is_brief;
    let quota = caller.rule(config).map(|rule| rule.quota).unwrap_or_default();
    let limits = &policy.limits;
    let memory = pinned.memory.unwrap_or(limits.memory);
    let is_within = |cap: Option<Size>, limit: Size| cap.is_some_and(|cap| cap <= limit);
    let raise_flag =
        |flag: &str| format!("the user must raise `{flag}` in the command that starts this server");

    let memory_cap = if is_within(quota.memory, memory) {
        Some("raise `quota.memory` for this caller in the config".into())
    } else if memory_budget <= memory {
        Some("raise `memory_budget` in the config".into())
    } else {
        (pinned.memory.is_some() && !pinned.at_terminal).then(|| raise_flag("--memory"))
    };
    let may_edit = pinned.at_terminal && settings.is_admin(caller);
    Reader {
        at_terminal: pinned.at_terminal,
        has_own_engine,
        in_session: false,
        has_set_memory: pinned.memory.is_some(),
        policy_file: may_edit.then(|| file_of(policy, settings)).flatten(),
        max_timeout: Some(limits.max_timeout),
        max_memory: Some(limits.memory),
        timeout_cap: (pinned.timeout.is_some() && !pinned.at_terminal).then(|| raise_flag("--timeout")),
        memory_cap,
        disk_cap: is_within(quota.disk, limits.disk)
            .then(|| "delete files, or raise `quota.disk` for this caller in the config".into()),
        other_policies: other_policies(settings, caller, policy, has_own_engine),
    }
}

fn file_of(policy: &Policy, settings: &Settings) -> Option<PolicyFile> {
    match policy.sources.first() {
        Some(file) => Some(PolicyFile::Existing(file.clone())),
        None => Some(PolicyFile::New(
            settings.config.policy_dirs().first()?.join(format!("{}.toml", policy.name)),
        )),
    }
}

fn other_policies(
    settings: &Settings,
    caller: &Caller,
    own: &Policy,
    has_own_engine: bool,
) -> Vec<OtherPolicy> {
    if has_own_engine {
        // To leave a policy file for a built-in policy would lose what the file grants.
        let built_in = if own.sources.is_empty() { Catalog::built_in() } else { &[] };
        return built_in.iter().filter(|other| other.name != own.name).map(OtherPolicy::of).collect();
    }
    if caller.pinned.policy.is_some() && !caller.pinned.at_terminal {
        return Vec::new();
    }
    let names = settings.allowed(caller).into_iter().filter(|name| *name != own.name);
    names.map(|name| OtherPolicy::of(&settings.policies[name])).collect()
}
