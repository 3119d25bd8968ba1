//! The operator's lists of what may be installed.

use crate::config::PackagesConfig;
use crate::error::{Error, ErrorKind, Result};
use crate::languages::{NotAllowed, Requirement};

/// For a package that was asked for by name, or guessed at.
pub fn check_asked(config: &PackagesConfig, package: &Requirement) -> Result<()> {
    check_dependency(config, package)?;
    if config.allow.as_deref().is_some_and(|allowed| !is_listed(package, allowed)) {
        let hint = format!("add \"{}\" to `packages.allow` in the config", package.name);
        return Err(refuse(package, NotAllowed { why: "it is not on the operator's list", hint }));
    }
    package.manager.check_allowed(config, &package.name).map_err(|refusal| refuse(package, refusal))
}

/// The allow-list does not cover what a package depends on.
pub fn check_dependency(config: &PackagesConfig, package: &Requirement) -> Result<()> {
    if is_listed(package, &config.deny) {
        let hint = "take it out of `packages.deny` in the config".into();
        return Err(refuse(package, NotAllowed { why: "the operator denies it", hint }));
    }
    Ok(())
}

/// Whether the operator lets an import install this package, though it is not widely used.
pub fn may_guess(config: &PackagesConfig, package: &Requirement) -> bool {
    let allowed_by_name = config.allow.iter().flatten().filter(|pattern| !pattern.ends_with('*'));
    allowed_by_name.chain(&config.guess).any(|pattern| package.matches(pattern))
}

fn is_listed(package: &Requirement, patterns: &[String]) -> bool {
    patterns.iter().any(|pattern| package.matches(pattern))
}

fn refuse(package: &Requirement, NotAllowed { why, hint }: NotAllowed) -> Error {
    Error::new(format!("`{}` may not be installed: {why}", package.name))
        .hint(hint)
        .or_kind(ErrorKind::Refused)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_deny_list_covers_dependencies_and_the_allow_list_does_not() {
        let config: PackagesConfig = toml::from_str("allow = ['a*', 'named']\ndeny = ['ab']").unwrap();
        let verdicts = |name| {
            let package = Requirement::from_stored(name).unwrap();
            let checks = [check_asked, check_dependency];
            (checks.map(|check| check(&config, &package).is_ok()), may_guess(&config, &package))
        };
        assert_eq!(verdicts("aa"), ([true, true], false));
        assert_eq!(verdicts("named"), ([true, true], true));
        assert_eq!(verdicts("ab"), ([false, false], false));
        assert_eq!(verdicts("other"), ([false, true], false));
    }
}
