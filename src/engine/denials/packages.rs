//! What a run that lacked a package should know about getting one.

use crate::engine::request::Request;
use crate::languages::managers;
use crate::policy::Policy;
use crate::protocol::denials::{no_installs, not_installed_for_commands, tail};
use crate::protocol::{Denial, DenialKind, Outcome};

/// The ends of what a run printed and raised.
fn said(outcome: &Outcome) -> String {
    let streams = [&outcome.stdout, &outcome.error, &outcome.stderr];
    streams.map(|text| tail(text.as_deref().unwrap_or_default())).join("\n")
}

/// The module that a failed run's runtime could not find.
pub fn missing_module(outcome: &Outcome) -> Option<String> {
    let said = said(outcome);
    let mut prefixes = managers().flat_map(|manager| manager.missing_module_prefixes());
    let name = prefixes.find_map(|prefix| {
        said.rsplit_once(prefix)?.1.split(['\'', '"', ' ', '\n']).find(|name| !name.is_empty())
    })?;
    // With a semicolon, the runtime goes on to say that the package is there, and is no program.
    (!name.starts_with(['.', '/']) && !name.ends_with(';') && name.len() < 256).then(|| name.into())
}

/// For a run that failed for want of a package, or because of one.
pub fn of_packages(outcome: &Outcome, policy: &Policy, request: &Request) -> Option<Denial> {
    outcome.error.as_ref()?;
    let said = said(outcome);
    if let Some((manager, hint)) = managers().find_map(|it| Some((it, it.explain_failure(&said)?))) {
        return Some(Denial::new(DenialKind::Package, manager.to_string(), hint));
    }
    if !policy.packages.install {
        let manager =
            managers().find(|manager| !policy.network.is_enabled() && manager.is_run_by(&request.code));
        let wanted = missing_module(outcome).or(manager.map(ToString::to_string));
        return wanted.map(|name| no_installs(&policy.name, &name));
    }
    // Where there is a package manager, the imports have been looked at already.
    let is_explained = outcome.denials.iter().any(|denial| denial.kind == DenialKind::Package);
    if is_explained || request.dialect.toolchain.package_manager().is_some() {
        return None;
    }
    missing_module(outcome).map(|name| not_installed_for_commands(policy, &name))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::languages::Language;
    use crate::protocol::Verdict;

    fn target(policy: &Policy, request: &Request, error: &str) -> Option<String> {
        of_packages(&Outcome::failed(Verdict::Error, error), policy, request).map(|denial| denial.target)
    }

    #[test]
    fn a_missing_module_is_a_denial_only_where_the_policy_installs_nothing() {
        let mut policy = Policy::default();
        let request = Request::handler(Language::Python, "", serde_json::Value::Null);
        assert_eq!(target(&policy, &request, "No module named 'yaml'"), Some("yaml".into()));
        assert_eq!(target(&policy, &request, "Cannot find module './own.js'"), None);
        policy.packages.install = true;
        assert_eq!(target(&policy, &request, "No module named 'yaml'"), None);
    }

    #[test]
    fn a_command_is_told_of_a_missing_module_but_not_of_a_package_that_is_there() {
        let mut policy = Policy::default();
        policy.packages.install = true;
        let request = Request::shell("", None);
        assert_eq!(target(&policy, &request, "No module named black\n"), Some("black".into()));
        assert_eq!(target(&policy, &request, "No module named os.__main__; 'os' is a package"), None);
    }
}
