//! The config with its policies loaded, and what it grants to a caller.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use nix::sys::resource::{Resource, getrlimit};

use super::denials;
use super::outcome::{Outcome, Verdict};
use super::request::Terms;
use crate::config::{CallerRule, Config, Quota};
use crate::error::{Error, Result};
use crate::policy::{Catalog, Policy, Size, Span, is_plain_name};
use crate::runtime::is_system_path;

/// A parked sandbox holds about 10, and the pool must leave most of them to calls.
const DESCRIPTORS_PER_PARKED: u64 = 48;

/// Who is calling.
#[derive(Debug, Clone)]
pub struct Caller {
    /// Names its workspaces and its history.
    pub name: String,
    identity: Identity,
    /// Choices that whoever connected has fixed for every call.
    pub pinned: Terms,
}

#[derive(Debug, Clone)]
enum Identity {
    User { uid: u32, groups: Vec<u32> },
    Token(String),
}

impl Caller {
    pub fn user(uid: u32, groups: Vec<u32>) -> Self {
        Self {
            name: format!("uid-{uid}"),
            identity: Identity::User { uid, groups },
            pinned: Terms::default(),
        }
    }

    pub fn token(name: &str) -> Self {
        Self {
            name: format!("token-{name}"),
            identity: Identity::Token(name.into()),
            pinned: Terms::default(),
        }
    }

    /// Root, or the user that the engine runs as.
    pub fn is_operator(&self) -> bool {
        matches!(self.identity, Identity::User { uid, .. } if uid == 0 || uid == nix::unistd::geteuid().as_raw())
    }

    pub fn myself() -> Self {
        Self::user(nix::unistd::geteuid().as_raw(), Vec::new())
    }
}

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
    pub servers: crate::config::Servers,
    /// The connections to them, once a call has needed any.
    pub upstream: std::sync::OnceLock<Arc<crate::upstream::Upstream>>,
    pub skill_dirs: Vec<PathBuf>,
}

/// The terms of one run, checked against its policy.
#[derive(Clone)]
pub struct Grant {
    /// With the call's and the quota's tighter limits applied.
    pub policy: Arc<Policy>,
    pub workspace: String,
    pub timeout: Span,
    pub quota: Quota,
    /// A caller's variables, such as BASH_ENV, can run its code as soon as a runtime starts.
    pub may_park: bool,
    /// Packages installed for this call alone, where there is no workspace to record them.
    pub transient: crate::packages::Locks,
    pub progress: super::Progress,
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

    fn new(mut config: Config, mut policies: BTreeMap<String, Arc<Policy>>) -> Result<Self> {
        let descriptors = getrlimit(Resource::RLIMIT_NOFILE).map_or(u64::MAX, |(_, most)| most);
        config.max_parked = config.max_parked.min((descriptors / DESCRIPTORS_PER_PARKED) as usize);
        policies.values().try_for_each(|policy| crate::packages::preloads(policy).map(drop))?;
        let servers = config.servers()?;
        policies.values_mut().for_each(|policy| servers.tighten(&mut Arc::make_mut(policy).limits));
        let mut private_paths = config.private_paths()?;
        private_paths.extend(servers.sources.iter().cloned());
        let secrets = policies.values().flat_map(|policy| &policy.network.secrets);
        let secret_files: Vec<PathBuf> = secrets.map(|secret| secret.file.as_ref().to_owned()).collect();
        for file in
            secret_files.iter().map(|file| super::view::resolve(file)).filter(|file| is_system_path(file))
        {
            // A mask would come off when the file is replaced.
            if !private_paths.iter().any(|folder| file.starts_with(super::view::resolve(folder))) {
                let error = format!("the secret {} is in a folder that every run sees", file.display());
                return Err(Error::new(error).hint("move it, for instance to /etc/sandboxd"));
            }
        }
        private_paths.extend(secret_files.iter().cloned());
        let private_in_system = private_paths
            .iter()
            .map(|path| super::view::resolve(path))
            .filter(|path| is_system_path(path))
            .collect();
        let (skill_dirs, upstream) = (config.all_skill_dirs(), Default::default());
        Ok(Self {
            config,
            policies,
            private_paths,
            private_in_system,
            secret_files,
            servers,
            upstream,
            skill_dirs,
        })
    }

    /// For a local engine, whose only policy a person has chosen.
    pub fn with_only(mut config: Config, policy: Policy) -> Result<Self> {
        config.callers.clear();
        (config.default_policy, config.policies) = (policy.name.clone(), Vec::new());
        Self::new(config, [(policy.name.clone(), Arc::new(policy))].into())
    }

    /// A user's own rule comes before a group's, and then the first by name.
    fn rule(&self, caller: &Caller) -> Option<&CallerRule> {
        let rules = || self.config.callers.values();
        let (uid, groups) = match &caller.identity {
            Identity::User { uid, groups } => (*uid, groups),
            Identity::Token(name) => return rules().find(|rule| rule.token.as_ref() == Some(name)),
        };
        let by_user = rules().find(|rule| rule.user.is_some_and(|user| user.0 == uid));
        by_user.or_else(|| rules().find(|rule| rule.group.is_some_and(|group| groups.contains(&group.0))))
    }

    /// The MCP tools that this caller is offered, if not all.
    pub fn listed_tools(&self, caller: &Caller) -> Option<&[String]> {
        self.rule(caller).and_then(|rule| rule.tools.as_deref()).or(self.config.tools.as_deref())
    }

    #[cfg(feature = "http")]
    pub fn may_ask(&self, caller: &Caller) -> bool {
        self.rule(caller).and_then(|rule| rule.agent).unwrap_or(true)
    }

    pub fn is_admin(&self, caller: &Caller) -> bool {
        caller.is_operator() || self.rule(caller).is_some_and(|rule| rule.admin)
    }

    /// The policies that the operator allows this caller, its default first.
    pub fn allowed(&self, caller: &Caller) -> Vec<&str> {
        let rule = self.rule(caller);
        let own = rule.and_then(|rule| rule.policies.as_ref());
        let listed = own.unwrap_or(&self.config.policies);
        let usual = Some(&self.config.default_policy).filter(|name| own.is_none_or(|own| own.contains(name)));
        let default = rule.and_then(|rule| rule.default_policy.as_ref()).or(usual).or(listed.first());
        default
            .into_iter()
            .chain(listed.iter().filter(|name| Some(*name) != default))
            .map(String::as_str)
            .collect()
    }

    pub fn grant(&self, caller: &Caller, asked: &Terms) -> Result<Grant, Box<Outcome>> {
        let refuse = |message: String| Box::new(Outcome::failed(Verdict::Refused, message));
        let pinned = &caller.pinned;
        let choose = |what: &str, pinned: &Option<String>, asked: &Option<String>| match (pinned, asked) {
            (Some(pinned), Some(asked)) if pinned != asked => {
                Err(refuse(format!("the {what} is pinned to `{pinned}`, so `{asked}` cannot be used")))
            }
            _ => Ok(pinned.clone().or(asked.clone())),
        };

        let allowed = self.allowed(caller);
        let name = choose("policy", &pinned.policy, &asked.policy)?;
        let Some(name) = allowed.iter().find(|allowed| name.as_ref().is_none_or(|name| name == *allowed))
        else {
            let name: String = name.unwrap_or_default().chars().take(100).collect();
            return Err(refuse(format!(
                "policy `{name}` is not available; choose from: {}",
                allowed.join(", ")
            )));
        };
        let mut policy = self.policies[*name].clone();

        let workspace =
            choose("workspace", &pinned.workspace, &asked.workspace)?.unwrap_or_else(|| "default".into());
        if !is_plain_name(&workspace) {
            return Err(refuse("a workspace's name is 1 to 64 letters, digits, `.`, `_` or `-`, and starts with neither `.` nor `-`".into()));
        }

        let limits = &policy.limits;
        let over = |key: &str, wanted: String, most: String| {
            let denial = denials::limit(name, key, &format!("the call asks for {wanted}"), &wanted);
            Box::new(refuse(format!("{wanted} is over the limit of {most} ({key})")).with_denial(denial))
        };
        let timeout = asked.timeout.or(pinned.timeout).unwrap_or(limits.timeout);
        if timeout > limits.max_timeout {
            return Err(over("max_timeout", timeout.to_string(), limits.max_timeout.to_string()));
        }
        if let Some(most) = pinned.timeout.filter(|most| timeout > *most) {
            return Err(refuse(format!(
                "the timeout is pinned to at most {most}, so {timeout} cannot be used"
            )));
        }
        let memory = asked.memory.or(pinned.memory).unwrap_or(limits.memory);
        if memory > limits.memory {
            return Err(over("memory", memory.to_string(), limits.memory.to_string()));
        }

        let quota = self.rule(caller).map(|rule| rule.quota).unwrap_or_default();
        let within = |size: Size, quota: Option<Size>| quota.map_or(size, |most| most.min(size));
        let (memory, disk) = (within(memory, quota.memory), within(limits.disk, quota.disk));
        let may_park =
            pinned.env.is_empty() && asked.env.is_empty() && !workspace.starts_with(super::files::LENT);
        if (memory, disk) != (limits.memory, limits.disk) || !may_park {
            let policy = Arc::make_mut(&mut policy);
            (policy.limits.memory, policy.limits.disk) = (memory, disk);
            policy.env.extend(
                asked.env.iter().chain(&pinned.env).map(|(name, value)| (name.clone(), value.clone())),
            );
        }
        Ok(Grant {
            policy,
            workspace,
            timeout,
            quota,
            may_park,
            transient: Default::default(),
            progress: Default::default(),
        })
    }
}
