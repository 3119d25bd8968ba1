//! The config with its policies loaded.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use super::caller::Caller;
use crate::config::{Config, Servers};
use crate::error::{Error, Result};
use crate::languages::{Definitions, Runtimes};
use crate::paths::{is_system_path, resolve};
use crate::policy::{Catalog, Policy};
use crate::upstream::Upstream;

/// Replaced whole by a reload.
pub struct Settings {
    pub config: Config,
    pub policies: BTreeMap<String, Arc<Policy>>,
    /// What no run may see.
    pub private_paths: Vec<PathBuf>,
    /// Those of them that lie within `/usr` and its like.
    pub private_in_system: Vec<PathBuf>,
    /// Those of them that hold the policies' secrets.
    pub secret_files: Vec<PathBuf>,
    pub servers: Servers,
    /// The connections to them, once a call has needed any.
    pub upstream: OnceLock<Arc<Upstream>>,
    pub skill_dirs: Vec<PathBuf>,
}

impl Settings {
    pub fn load(config: Config) -> Result<Self> {
        let folders = config.policy_dirs();
        let rules = config.callers.values();
        let names = rules.flat_map(|rule| rule.policies.iter().flatten().chain(&rule.default_policy));
        let mut policies = BTreeMap::new();
        for name in names.chain(&config.policies).chain([&config.default_policy]) {
            if Catalog::is_path(name) {
                let error = Error::new(format!("the config names the policy `{name}` by a path"));
                return Err(
                    error.hint("put the file in one of `policy_dirs`, and give its name without `.toml`")
                );
            }
            if !policies.contains_key(name) {
                policies.insert(name.clone(), Arc::new(Catalog { folders: &folders }.load(name)?));
            }
        }
        Self::new(config, policies)
    }

    /// For a local engine, whose only policy a person has chosen.
    pub fn with_only(mut config: Config, policy: Policy) -> Result<Self> {
        config.callers.clear();
        config.policies.clear();
        config.default_policy = policy.name.clone();
        Self::new(config, [(policy.name.clone(), Arc::new(policy))].into())
    }

    /// For an upstream server under `policy`. It gets no tools, and cannot see what any run has kept. Blocks.
    pub fn for_server(&self, policy: &str) -> Result<Self> {
        let policy = self.servers.load_policy(policy, &self.config.policy_dirs())?;
        let mut own = Self::with_only(self.config.clone(), policy)?;
        own.servers = Servers::default();
        own.private_paths.extend_from_slice(&self.private_paths);
        own.secret_files.extend_from_slice(&self.secret_files);
        own.private_in_system.extend_from_slice(&self.private_in_system);
        Ok(own)
    }

    fn new(config: Config, mut policies: BTreeMap<String, Arc<Policy>>) -> Result<Self> {
        for policy in policies.values() {
            crate::packages::preloads(policy)?;
        }
        let servers = config.servers()?;
        for policy in policies.values_mut() {
            let policy = Arc::make_mut(policy);
            servers.tighten(&mut policy.limits);
            policy.network.secrets.retain(|secret| secret.file.is_some() || secret.variable().is_some());
        }

        let mut private_paths = config.private_paths()?;
        private_paths.extend_from_slice(&servers.sources);
        let secrets = policies.values().flat_map(|policy| &policy.network.secrets);
        let secret_files: Vec<PathBuf> =
            secrets.filter_map(|secret| secret.file().map(PathBuf::from)).collect();
        for file in secret_files.iter().map(|file| resolve(file)).filter(|file| is_system_path(file)) {
            // A mask would come off when the file is replaced.
            if !private_paths.iter().any(|folder| file.starts_with(resolve(folder))) {
                let error = format!("the secret {} is in a folder that every run sees", file.display());
                return Err(Error::new(error).hint("move it, for instance to /etc/sandboxd"));
            }
        }
        private_paths.extend_from_slice(&secret_files);
        let resolved = private_paths.iter().map(|path| resolve(path));
        Ok(Self {
            private_in_system: resolved.filter(|path| is_system_path(path)).collect(),
            skill_dirs: config.all_skill_dirs(),
            upstream: OnceLock::new(),
            config,
            policies,
            private_paths,
            secret_files,
            servers,
        })
    }

    /// Whether the config lets this caller have an MCP tool. Some need a server or a skill to be of use.
    pub fn offers(&self, caller: &Caller, tool: &str, needs_code_mode: bool) -> bool {
        let has_code_mode = !self.servers.list.is_empty() || !self.skill_dirs.is_empty();
        let own = caller.rule(&self.config).and_then(|rule| rule.tools.as_ref());
        let listed = own.or(self.config.tools.as_ref());
        (has_code_mode || !needs_code_mode)
            && listed.is_none_or(|listed| listed.iter().any(|name| name == tool))
    }

    /// The languages that are defined by data, in the root that `runtimes` are of.
    pub fn definitions<'a>(&'a self, runtimes: &'a Runtimes) -> Definitions<'a> {
        Definitions { config: &self.config, root: &runtimes.root, private: &self.private_paths }
    }

    pub fn may_ask(&self, caller: &Caller) -> bool {
        caller.rule(&self.config).and_then(|rule| rule.agent).unwrap_or(true)
    }

    pub fn is_admin(&self, caller: &Caller) -> bool {
        caller.is_operator() || caller.rule(&self.config).is_some_and(|rule| rule.admin)
    }

    #[cfg(feature = "http")]
    pub fn sees_all_metrics(&self, caller: &Caller) -> bool {
        self.is_admin(caller) || caller.rule(&self.config).is_some_and(|rule| rule.metrics)
    }

    /// The caller's name, or `None` for one that may see everyone's runs.
    pub fn restricted_to<'a>(&self, caller: &'a Caller) -> Option<&'a str> {
        if self.is_admin(caller) { None } else { Some(&caller.name) }
    }

    /// The policies that the operator allows this caller, its default first.
    pub fn allowed(&self, caller: &Caller) -> Vec<&str> {
        let rule = caller.rule(&self.config);
        let own = rule.and_then(|rule| rule.policies.as_ref());
        let listed = own.unwrap_or(&self.config.policies);
        let usual = &self.config.default_policy;
        let usual = own.is_none_or(|own| own.contains(usual)).then_some(usual);
        let default = rule.and_then(|rule| rule.default_policy.as_ref()).or(usual).or(listed.first());
        let others = listed.iter().filter(|name| Some(*name) != default);
        default.into_iter().chain(others).map(String::as_str).collect()
    }
}
