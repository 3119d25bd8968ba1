//! What a run that lacked a package should know about getting one.

use super::{denial, tail};
use crate::engine::outcome::{Denial, DenialKind, Outcome};
use crate::policy::Policy;

/// What comes before the name, in each runtime's complaint.
const LEADS: [&str; 8] = [
    "No module named '",
    "Cannot find module '",
    "Cannot find package '",
    "Cannot find package \"",
    "Could not resolve \"",
    "Could not find a matching package for '",
    "Import \"",
    "could not import ",
];

pub fn no_installs(policy: &str, wanted: &str) -> Denial {
    denial(DenialKind::Package, wanted, "the policy installs no packages", policy, "packages.install = true")
}

impl Outcome {
    /// The module that a failed run's runtime could not find.
    pub(crate) fn missing_module(&self) -> Option<String> {
        let said = [&self.error, &self.stderr].map(|text| tail(text.as_deref().unwrap_or_default())).concat();
        let name = LEADS.iter().find_map(|lead| {
            said.rsplit_once(lead)?.1.split(['\'', '"', ' ']).find(|name| !name.is_empty())
        })?;
        (!name.starts_with(['.', '/']) && name.len() < 256).then(|| name.into())
    }
}

pub fn of_packages(outcome: Outcome, policy: &Policy, code: &str) -> Outcome {
    if outcome.success {
        return outcome;
    }
    if code.contains("-m pip install") && !code.contains("--no-index") && !policy.network.is_enabled() {
        let hint = "pip has no network here; use the install_package tool, or just import the package".into();
        return outcome.with_denial(Denial { kind: DenialKind::Package, target: "pip".into(), hint });
    }
    match outcome.missing_module() {
        Some(name) if !policy.packages.install => outcome.with_denial(no_installs(&policy.name, &name)),
        _ => outcome,
    }
}
