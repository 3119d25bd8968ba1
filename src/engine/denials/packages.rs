//! What a run that lacked a package should know about getting one.

use crate::languages::managers;
use crate::policy::Policy;
use crate::protocol::denials::{no_installs, tail};
use crate::protocol::{Denial, DenialKind, Outcome};

/// The module that a failed run's runtime could not find.
pub fn missing_module(outcome: &Outcome) -> Option<String> {
    let said =
        [&outcome.error, &outcome.stderr].map(|text| tail(text.as_deref().unwrap_or_default())).concat();
    let mut prefixes = managers().flat_map(|manager| manager.missing_module_prefixes());
    let name = prefixes.find_map(|prefix| {
        said.rsplit_once(prefix)?.1.split(['\'', '"', ' ']).find(|name| !name.is_empty())
    })?;
    (!name.starts_with(['.', '/']) && name.len() < 256).then(|| name.into())
}

/// For a run of `code` that installed nothing.
pub fn of_packages(outcome: &Outcome, policy: &Policy, code: &str) -> Option<Denial> {
    if outcome.success {
        return None;
    }
    if !policy.network.is_enabled() {
        for manager in managers() {
            if let Some(hint) = manager.offline_hint(code) {
                return Some(Denial {
                    kind: DenialKind::Package,
                    target: manager.to_string(),
                    hint: hint.into(),
                });
            }
        }
    }
    if policy.packages.install {
        return None;
    }
    missing_module(outcome).map(|name| no_installs(&policy.name, &name))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::Verdict;

    #[test]
    fn a_missing_module_is_a_denial_only_where_the_policy_installs_nothing() {
        let mut policy = Policy::default();
        let target = |policy: &Policy, error: &str| {
            of_packages(&Outcome::failed(Verdict::Error, error), policy, "").map(|denial| denial.target)
        };
        assert_eq!(target(&policy, "No module named 'yaml'"), Some("yaml".into()));
        assert_eq!(target(&policy, "Cannot find module './own.js'"), None);
        policy.packages.install = true;
        assert_eq!(target(&policy, "No module named 'yaml'"), None);
    }
}
