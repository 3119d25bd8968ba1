//! A caller's terms, checked against what the operator allows.

use std::sync::Arc;

use tokio::sync::watch;

use super::caller::Caller;
use super::queue::SessionKey;
use super::settings::Settings;
use crate::config::{Config, Quota};
use crate::drafts::DraftView;
use crate::error::{Error, ErrorKind};
use crate::languages::Requirement;
use crate::packages::Locks;
use crate::policy::{Policy, Size, Span, is_plain_name};
use crate::protocol::{Failure, Terms, denials};

/// Starts the name of a workspace that is lent to runs under an ephemeral policy.
pub const LENT: &str = "lent-for-out-";

/// What one run may do, and all that the engine's parts need to know of its call.
#[derive(Clone)]
pub struct Grant {
    /// Those in force when the call came.
    pub settings: Arc<Settings>,
    pub caller: String,
    /// With the call's and the quota's tighter limits applied.
    pub policy: Arc<Policy>,
    pub workspace: String,
    pub timeout: Span,
    pub quota: Quota,
    /// A caller's own variables can run its code as soon as a runtime starts.
    pub may_park: bool,
    /// Packages installed for this call alone, where there is no workspace to record them.
    pub transient: Locks,
    /// Imports for which nothing could be installed, so that the call does not try again.
    pub failed_imports: Vec<Requirement>,
    pub progress: Progress,
    /// A person typed the command.
    pub at_terminal: bool,
    /// As in its request.
    pub is_for_model: bool,
    /// Set once a call has readied its policy's draft.
    pub draft: Option<DraftView>,
}

/// What a call is busy with, for a caller who is waiting.
#[derive(Debug, Clone, Default)]
pub struct Progress(pub Option<watch::Sender<String>>);

impl Progress {
    pub fn say(&self, activity: String) {
        if let Some(listener) = &self.0 {
            listener.send_replace(activity);
        }
    }
}

impl Grant {
    pub fn new(settings: &Arc<Settings>, caller: &Caller, asked: &Terms) -> Result<Self, Failure> {
        let pinned = &caller.pinned;
        let mut policy = choose_policy(settings, caller, choose("policy", &pinned.policy, &asked.policy)?)?;
        let workspace = choose("workspace", &pinned.workspace, &asked.workspace)?.unwrap_or("default");
        check_workspace_name(workspace).map_err(Failure::refused)?;

        let limits = &policy.limits;
        let timeout = asked.timeout.or(pinned.timeout).unwrap_or(limits.timeout);
        check_limit(&policy, "max_timeout", timeout, limits.max_timeout)?;
        if let Some(max) = pinned.timeout.filter(|max| timeout > *max) {
            let error = format!("the timeout is pinned to at most {max}, so {timeout} cannot be used");
            return Err(Failure::refused(error));
        }
        let memory = asked.memory.or(pinned.memory).unwrap_or(limits.memory);
        check_limit(&policy, "memory", memory, limits.memory)?;
        if let Some((asked, max)) = asked.cpu_time.zip(limits.cpu_time) {
            check_limit(&policy, "cpu_time", asked, max)?;
        }
        let cpu_time = asked.cpu_time.or(limits.cpu_time);

        let quota = caller.rule(&settings.config).map(|rule| rule.quota).unwrap_or_default();
        let within = |size: Size, quota: Option<Size>| quota.map_or(size, |max| max.min(size));
        let memory = within(memory, quota.memory);
        let disk = within(limits.disk, quota.disk);
        let has_variables = !pinned.env.is_empty() || !asked.env.is_empty();
        if memory != limits.memory || disk != limits.disk || cpu_time != limits.cpu_time || has_variables {
            let policy = Arc::make_mut(&mut policy);
            policy.limits.memory = memory;
            policy.limits.disk = disk;
            policy.limits.cpu_time = cpu_time;
            policy.env.extend(asked.env.clone());
            policy.env.extend(pinned.env.clone());
        }
        Ok(Self {
            settings: settings.clone(),
            caller: caller.name.clone(),
            policy,
            workspace: workspace.into(),
            timeout,
            quota,
            may_park: !has_variables && !workspace.starts_with(LENT),
            transient: Locks::new(),
            failed_imports: Vec::new(),
            progress: Progress::default(),
            at_terminal: pinned.at_terminal,
            is_for_model: false,
            draft: None,
        })
    }

    /// One for each policy that the caller may use, its default first.
    pub fn all(settings: &Arc<Settings>, caller: &Caller) -> Vec<Self> {
        let terms = |name: &str| Terms { policy: Some(name.into()), ..Terms::default() };
        let allowed = settings.allowed(caller).into_iter();
        allowed.filter_map(|name| Self::new(settings, caller, &terms(name)).ok()).collect()
    }

    /// Its session of this name.
    pub fn session(&self, name: String) -> SessionKey {
        SessionKey {
            caller: self.caller.clone(),
            workspace: self.workspace.clone(),
            name,
            policy: self.policy.name.clone(),
        }
    }

    /// Whether its workspace is one that was lent for a single run.
    pub fn is_lent(&self) -> bool {
        self.workspace.starts_with(LENT)
    }

    pub fn config(&self) -> &Config {
        &self.settings.config
    }
}

pub fn check_workspace_name(name: &str) -> Result<(), Error> {
    if is_plain_name(name) {
        return Ok(());
    }
    let rule =
        "a workspace's name is 1 to 64 letters, digits, `.`, `_` or `-`, and starts with neither `.` nor `-`";
    Err(Error::new(rule).or_kind(ErrorKind::InvalidInput))
}

fn choose<'a>(
    what: &str,
    pinned: &'a Option<String>,
    asked: &'a Option<String>,
) -> Result<Option<&'a str>, Failure> {
    match (pinned, asked) {
        (Some(pinned), Some(asked)) if pinned != asked => {
            Err(Failure::refused(format!("the {what} is pinned to `{pinned}`, so `{asked}` cannot be used")))
        }
        _ => Ok(pinned.as_deref().or(asked.as_deref())),
    }
}

fn choose_policy(settings: &Settings, caller: &Caller, name: Option<&str>) -> Result<Arc<Policy>, Failure> {
    let allowed = settings.allowed(caller);
    match allowed.iter().find(|allowed| name.is_none_or(|name| name == **allowed)) {
        Some(name) => Ok(settings.policies[*name].clone()),
        None => {
            let name = name.unwrap_or_default();
            let choices = allowed.join(", ");
            let error = Error::new(format!("policy `{name:.100}` is not available; choose from: {choices}"));
            let hint =
                "add it to `policies` in the daemon's config, or use --local to run without the daemon";
            let is_for_person = caller.pinned.at_terminal && settings.is_admin(caller);
            Err(Failure::refused(error.maybe_hint(is_for_person.then_some(hint))))
        }
    }
}

fn check_limit<T: PartialOrd + std::fmt::Display>(
    policy: &Policy,
    key: &str,
    wanted: T,
    max: T,
) -> Result<(), Failure> {
    if wanted <= max {
        return Ok(());
    }
    let why = format!("the call asks for {wanted}, and may ask for up to {max}");
    let denial = denials::limit(&policy.name, key, &why, &wanted.to_string());
    Err(Failure::refused(format!("{wanted} is over the limit of {max} ({key})")).with_denial(denial))
}

#[cfg(test)]
mod tests {
    use super::*;

    const CONFIG: &str = "policy_dirs = []
        [callers.guest]
        token = 'guest'
        policies = ['strict']
        quota = { memory = '64MiB' }";

    fn grant(caller: &Caller, asked: Terms) -> Result<Grant, String> {
        let config = toml::from_str::<Config>(CONFIG).unwrap().with_state_dir("/nonexistent");
        let settings = Arc::new(Settings::load(config).unwrap());
        Grant::new(&settings, caller, &asked).map_err(|failure| Error::from(failure).message)
    }

    fn under(policy: &str) -> Terms {
        Terms { policy: Some(policy.into()), ..Terms::default() }
    }

    #[test]
    fn a_rule_picks_the_policies_and_lowers_their_limits() {
        let (guest, other) = (Caller::token("guest"), Caller::token("other"));
        let usual = grant(&guest, Terms::default()).unwrap();
        assert_eq!((&*usual.policy.name, usual.policy.limits.memory), ("strict", Size(64 << 20)));
        let refusal = grant(&guest, under("standard")).err().unwrap();
        assert_eq!(refusal, "policy `standard` is not available; choose from: strict");
        assert_eq!(grant(&other, under("standard")).unwrap().policy.limits.memory, Size(1 << 30));
    }

    #[test]
    fn a_call_can_only_tighten() {
        let asking = |seconds| {
            let terms = Terms { timeout: Some(Span::seconds(seconds)), ..under("strict") };
            grant(&Caller::token("a"), terms).map(|grant| grant.timeout)
        };
        assert_eq!(asking(120), Ok(Span::seconds(120)));
        assert_eq!(asking(121), Err("121s is over the limit of 120s (max_timeout)".into()));
    }

    #[test]
    fn a_pinned_choice_cannot_be_changed() {
        let mut caller = Caller::token("a");
        caller.pinned = under("strict");
        assert!(grant(&caller, under("strict")).is_ok());
        let refusal = grant(&caller, under("standard")).err().unwrap();
        assert_eq!(refusal, "the policy is pinned to `strict`, so `standard` cannot be used");
    }
}
