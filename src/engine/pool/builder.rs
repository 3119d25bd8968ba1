//! Builds a sandbox with its runner waiting for code, by a fork where it can.

use std::sync::{Arc, OnceLock};

use tokio::sync::OnceCell;

use super::templates::{TemplateKey, Templates};
use crate::engine::admission::{Grant, Settings};
use crate::engine::run::{RUNNER_START, Run, SandboxHost};
use crate::engine::spec::{Spec, template_plan};
use crate::engine::toolchains::Installed;
use crate::policy::Policy;
use crate::protocol::Failure;

/// What starts a line of imports for a runner to do, or to try under its guard.
const DO_IMPORTS: char = '!';
const TRY_IMPORTS: char = '?';

/// A runner's answer to a trial of imports that a template could do.
const SUITS_TEMPLATE: u8 = b'T';

/// A spec, with the parts of its grant that outlive the call.
#[derive(Clone)]
pub struct BuildOrder {
    pub spec: Arc<Spec>,
    pub policy: Arc<Policy>,
    pub settings: Arc<Settings>,
    /// Those of its shelf, if it is to be parked.
    pub findings: Arc<SpecFindings>,
}

impl BuildOrder {
    pub fn new(spec: Arc<Spec>, grant: &Grant) -> Self {
        Self {
            spec,
            policy: grant.policy.clone(),
            settings: grant.settings.clone(),
            findings: Arc::default(),
        }
    }
}

/// Whether a call is waiting for the sandbox.
#[derive(Clone, Copy, PartialEq)]
pub enum Timing {
    Now,
    Ahead,
}

/// What is worked out once for all sandboxes of a spec.
#[derive(Default)]
pub struct SpecFindings {
    /// Set once its imports have passed their trial: whether they also suit a template.
    import_trial: OnceCell<bool>,
    /// Its template without imports, under that policy.
    plain_template: OnceLock<(Arc<Policy>, Option<Arc<TemplateKey>>)>,
}

pub struct Builder {
    pub host: Arc<SandboxHost>,
    pub installed: Arc<Installed>,
    pub templates: Templates,
    /// Each sandbox that is being built ahead holds a clone.
    pub building: Arc<()>,
}

impl Builder {
    pub fn fills_every_core(&self) -> bool {
        Arc::strong_count(&self.building) > self.host.machine.cores
    }

    /// Leaves the spec's imports undone.
    pub async fn build(&self, order: &BuildOrder, timing: Timing) -> Result<Run, Failure> {
        let metered = timing == Timing::Now || order.spec.has_imports();
        if let Some(key) = self.template_key(order, false)
            && let Some(run) = self.fork(key, order, timing, metered).await
        {
            return Ok(run);
        }
        let mut run = Run::start(&self.host, &order.spec, None, metered).await?;
        if order.spec.command.runner {
            run.await_runner(&order.policy).await?;
        }
        Ok(run)
    }

    /// Builds a sandbox with the spec's imports done, once they have passed a trial in another.
    pub async fn build_with_imports(&self, order: &BuildOrder) -> Result<Run, Failure> {
        let try_imports = async || {
            if self.has_template_with_imports(order) {
                return Ok::<_, Failure>(true);
            }
            Ok(self.import(TRY_IMPORTS, order).await?.1 == SUITS_TEMPLATE)
        };
        if *order.findings.import_trial.get_or_try_init(try_imports).await?
            && let Some(key) = self.template_key(order, true)
            && let Some(run) = self.fork(key, order, Timing::Ahead, false).await
        {
            return Ok(run);
        }
        Ok(self.import(DO_IMPORTS, order).await?.0)
    }

    /// Returns the runner's answer too. Fails if the imports do, or are not fit to be done ahead.
    async fn import(&self, prefix: char, order: &BuildOrder) -> Result<(Run, u8), Failure> {
        let mut run = self.build(order, Timing::Ahead).await?;
        run.tell_runner(&format!("{prefix}{}", order.spec.imports.join(";"))).await;
        let answer = run.await_runner(&order.policy).await?;
        Ok((run, answer))
    }

    /// Each template and nested launcher ends when its last sandbox has.
    pub fn release_launchers(&self) {
        self.templates.clear();
        self.host.launcher.release_nested();
    }

    /// Whether a sandbox with the spec's imports done takes only a fork.
    pub fn has_template_with_imports(&self, order: &BuildOrder) -> bool {
        self.template_key(order, true).is_some_and(|key| self.templates.is_proven(&key))
    }

    fn template_key(&self, order: &BuildOrder, with_imports: bool) -> Option<Arc<TemplateKey>> {
        if !order.settings.config.templates {
            return None;
        }
        let work_out = || {
            let plan = template_plan(&order.spec, &order.policy, &self.installed.known().tree, with_imports)?;
            Some(Arc::new(TemplateKey { caller: order.spec.caller.clone(), plan }))
        };
        if with_imports {
            return work_out();
        }
        let (policy, key) = order.findings.plain_template.get_or_init(|| (order.policy.clone(), work_out()));
        if Arc::ptr_eq(policy, &order.policy) { key.clone() } else { work_out() }
    }

    /// A child that fails has seen no code, so an ordinary start can take its place.
    async fn fork(
        &self,
        key: Arc<TemplateKey>,
        order: &BuildOrder,
        timing: Timing,
        metered: bool,
    ) -> Option<Run> {
        // A template's first child has to wait for it, so none is started for a call that is waiting.
        let may_start = if timing == Timing::Ahead { order.settings.config.threads() } else { 0 };
        let (template, _busy) = self.templates.choose(key, may_start)?;
        let start =
            Run::start(&self.host, &order.spec, Some(template.get(&self.host.launcher).await?), metered);
        let forked = tokio::time::timeout(RUNNER_START, start).await;
        self.templates.report(&template, matches!(forked, Ok(Ok(_))));
        match forked {
            Ok(Ok(mut run)) => match run.await_runner(&order.policy).await {
                Ok(_) => return Some(run),
                Err(failure) => tracing::debug!(?failure, "a template's child did not start"),
            },
            Ok(Err(error)) => tracing::debug!(%error, "cannot fork from a template"),
            Err(_) => tracing::debug!("a template does not answer"),
        }
        None
    }
}
