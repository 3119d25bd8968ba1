//! What the holder of a session asks for. None of it can widen the policy.

use std::collections::BTreeMap;

use crate::engine::sessions::{ACCOUNT, ACCOUNT_HOME};
use crate::policy::network::{Network, Rule};
use crate::policy::{Cores, EnvName, EnvValue, Policy, Size, WorkspaceMode};
use crate::protocol::Failure;

#[derive(Default)]
pub struct Narrowing {
    pub policy: Option<String>,
    pub memory: Option<Size>,
    pub cpus: Option<Cores>,
    /// Keep only these of the policy's destinations.
    pub hosts: Option<Vec<Rule>>,
    pub env: BTreeMap<EnvName, EnvValue>,
}

impl Narrowing {
    /// Its variables are left out, since they are for the session's commands.
    pub(super) fn apply(&self, policy: &mut Policy) -> Result<(), Failure> {
        // Two held sessions must not see each other's files.
        policy.filesystem.workspace = WorkspaceMode::Ephemeral;
        policy.home = None;
        let mut variables = vec![("HOME", ACCOUNT_HOME)];
        // On a writable image the one user is root.
        if policy.filesystem.root.is_read_only() {
            variables.extend([("USER", ACCOUNT), ("LOGNAME", ACCOUNT)]);
        }
        for (name, value) in variables {
            policy.env.entry(EnvName(name.into())).or_insert_with(|| EnvValue(value.into()));
        }
        if let Some(wanted) = self.cpus {
            if let Some(max) = policy.limits.cpus.filter(|max| wanted.0 > max.0) {
                return Err(Failure::refused(format!("{} is over the limit of {} (cpus)", wanted.0, max.0)));
            }
            policy.limits.cpus = Some(wanted);
        }
        if let Some(hosts) = &self.hosts {
            policy.network = keep_only(hosts, policy)?;
        }
        Ok(())
    }
}

fn keep_only(hosts: &[Rule], policy: &Policy) -> Result<Network, Failure> {
    if hosts.is_empty() {
        return Ok(Network::default());
    }
    let mut network = Network { allow: Vec::new(), secrets: Vec::new(), ..policy.network.clone() };
    for wanted in hosts {
        let kept = Vec::from_iter(policy.network.allow.iter().filter_map(|rule| rule.narrowed_to(wanted)));
        if kept.is_empty() {
            return Err(Failure::refused(format!("policy `{}` does not allow `{wanted}`", policy.name)));
        }
        network.allow.extend(kept);
    }
    let secrets = policy.network.secrets.iter().filter(|secret| network.allows(&secret.host));
    network.secrets = secrets.cloned().collect();
    Ok(network)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::Error;

    fn narrow(allowed: &[&str], wanted: &[&str]) -> Result<Vec<String>, String> {
        let rules = |texts: &[&str]| Vec::from_iter(texts.iter().map(|text| text.parse::<Rule>().unwrap()));
        let mut policy = Policy { name: "p".into(), ..Policy::default() };
        policy.network.allow = rules(allowed);
        let network = keep_only(&rules(wanted), &policy).map_err(|failure| Error::from(failure).message)?;
        Ok(network.allow.iter().map(Rule::to_string).collect())
    }

    #[test]
    fn a_host_is_kept_only_on_the_policys_ports_and_within_its_names() {
        assert_eq!(narrow(&["*:443"], &["a.example"]).unwrap(), ["a.example:443"]);
        assert_eq!(narrow(&["a.b.example", "c.example"], &["*.b.example"]).unwrap(), ["a.b.example"]);
        assert_eq!(narrow(&["*.b.example:*"], &["*.example"]).unwrap(), ["*.b.example:*"]);
        assert_eq!(narrow(&["*.example"], &["*.b.example"]).unwrap(), ["*.b.example"]);
        assert_eq!(narrow(&["*"], &[]).unwrap(), [""; 0]);
        assert_eq!(
            narrow(&["*.b.example"], &["b.example"]).unwrap_err(),
            "policy `p` does not allow `b.example`"
        );
    }
}
