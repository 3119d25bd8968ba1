//! A sandbox that is built, with its runner started and waiting for code.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::{Receiver, Sender};
use tokio::sync::OnceCell;

use super::Core;
use super::blueprint::{Blueprint, Early};
use super::capture::Capture;
use super::confined::{Confined, Milestone};
use super::outcome::Verdict;
use super::pipes::{drain, feed};
use super::watch::Ended;
use crate::error::{Context, Error, Result};
use crate::policy::Policy;
use crate::sandbox::{Order, Template, TemplatePlan};

const RUNNER_START: Duration = Duration::from_secs(60);

/// What starts a line of imports for a runner to do, or to try under its guard.
const DO_IMPORTS: char = '!';
const TRY_IMPORTS: char = '?';

/// A runner's answer to a trial of imports that a template could do.
const SUITS_TEMPLATE: u8 = b'T';

pub struct Parked {
    pub confined: Confined,
    pub stdin: Option<OwnedFd>,
    pub stdout: Receiver,
    pub stderr: Receiver,
    pub request: Sender,
    pub reply: Receiver,
    pub is_forked: bool,
    pub is_primed: bool,
}

/// Whether a call is waiting for the sandbox.
#[derive(Clone, Copy, PartialEq)]
pub enum Timing {
    Now,
    Ahead,
}

/// Set once a blueprint's imports have passed their trial: whether they also suit a template.
pub type Trial = OnceCell<bool>;

/// Has a runner take a step ahead of its request. That would cost a waiting call more than it saves.
pub async fn warm_up(request: &mut Sender) {
    feed(request, b"\n").await;
}

impl Parked {
    /// Starts the blueprint's command, if it has one. With `metered`, the watchdog runs from the start.
    pub async fn start(
        core: &Core,
        blueprint: &Blueprint,
        template: Option<Arc<Template>>,
        metered: bool,
    ) -> Result<Self> {
        let is_forked = template.is_some();
        let (mut confined, streams) = core.launch(blueprint, template).await?;
        if is_forked {
            let Milestone::Forked(child) = confined.next().await? else {
                return Err(Error::new("the template's child did not arrive"));
            };
            confined.sandbox.take_in(child).await?;
        }
        if metered {
            confined.sandbox.begin_metering()?;
        }
        if !blueprint.command.argv.is_empty() {
            confined.sandbox.order(&Order::Start(blueprint.command.clone())).await;
        }
        let register = || {
            let [stdout, stderr, reply] =
                [streams.stdout, streams.stderr, streams.reply].map(Receiver::from_owned_fd);
            let request = Sender::from_owned_fd(streams.request)?;
            std::io::Result::Ok(Self {
                confined,
                stdin: Some(streams.stdin),
                stdout: stdout?,
                stderr: stderr?,
                request,
                reply: reply?,
                is_forked,
                is_primed: blueprint.is_primed(),
            })
        };
        register().cannot(|| "watch the sandbox's pipes")
    }

    /// Init outlives a runner that was killed, but the request's pipe then has no reader.
    pub fn is_dead(&self) -> bool {
        let mut request = [PollFd::new(self.request.as_fd(), PollFlags::empty())];
        self.confined.sandbox.is_dead() || poll(&mut request, PollTimeout::ZERO) != Ok(0)
    }

    /// Fails if the imports do, or are not fit to be done ahead.
    async fn import(&mut self, order: char, blueprint: &Blueprint, policy: &Policy) -> Result<u8, Early> {
        feed(&mut self.request, format!("{order}{}\n", blueprint.imports.join(";")).as_bytes()).await;
        self.await_runner(policy).await
    }

    /// The byte with which the runner says that it is ready.
    async fn await_runner(&mut self, policy: &Policy) -> Result<u8, Early> {
        let ending = tokio::select! {
            biased;
            Ok(answer) = self.reply.read_u8() => return Ok(answer),
            ending = self.confined.ending() => ending?,
            () = tokio::time::sleep(RUNNER_START) => return Err(Error::new(format!("the runtime did not start within {RUNNER_START:?}")).into()),
        };
        let mut said = Capture::new(4096);
        [&self.stdout, &self.stderr].into_iter().for_each(|pipe| drain(pipe, &mut said));
        let said = said.finish().0;
        let mut outcome = Ended::early(ending, policy.limits.timeout).outcome(policy, &said);
        if matches!(outcome.outcome, Verdict::Ok | Verdict::Error) {
            let status = outcome.error.take().unwrap_or_else(|| "exited".into());
            (outcome.outcome, outcome.exit_code) = (Verdict::SetupFailed, None);
            outcome.error = Some(format!("the runtime did not start: {status}\n{said}").trim_end().into());
        }
        Err(Box::new(outcome))
    }
}

impl Core {
    /// Builds a sandbox, from a template where one serves, and waits until its runner is ready.
    pub async fn build(
        &self,
        blueprint: &Blueprint,
        policy: &Policy,
        timing: Timing,
    ) -> Result<Parked, Early> {
        let metered = timing == Timing::Now || blueprint.is_primed();
        if let Some(plan) = self.template_plan(blueprint, policy, false)
            && let Some(template) = self.template(&blueprint.caller, plan, timing == Timing::Ahead).await
            && let Some(parked) = self.fork(&template, blueprint, policy, metered).await
        {
            return Ok(parked);
        }
        let mut parked = Parked::start(self, blueprint, None, metered).await?;
        if blueprint.command.runner {
            parked.await_runner(policy).await?;
        }
        Ok(parked)
    }

    /// Builds a sandbox with the blueprint's imports done, once they have passed a trial in another.
    pub async fn build_primed(
        &self,
        blueprint: &Blueprint,
        policy: &Policy,
        trial: &Trial,
    ) -> Result<Parked, Early> {
        let try_imports = async || {
            if self.has_template_with_imports(blueprint, policy) {
                return Ok::<_, Early>(true);
            }
            let mut parked = self.build(blueprint, policy, Timing::Ahead).await?;
            Ok(parked.import(TRY_IMPORTS, blueprint, policy).await? == SUITS_TEMPLATE)
        };
        if *trial.get_or_try_init(try_imports).await?
            && let Some(plan) = self.template_plan(blueprint, policy, true)
            && let Some(template) = self.template(&blueprint.caller, plan, true).await
            && let Some(parked) = self.fork(&template, blueprint, policy, false).await
        {
            return Ok(parked);
        }
        let mut parked = self.build(blueprint, policy, Timing::Ahead).await?;
        parked.import(DO_IMPORTS, blueprint, policy).await?;
        Ok(parked)
    }

    /// Whether a sandbox with the blueprint's imports done takes only a fork.
    pub fn has_template_with_imports(&self, blueprint: &Blueprint, policy: &Policy) -> bool {
        let plan = self.template_plan(blueprint, policy, true);
        plan.is_some_and(|plan| self.templates.is_proven(&blueprint.caller, &plan))
    }

    fn template_plan(
        &self,
        blueprint: &Blueprint,
        policy: &Policy,
        with_imports: bool,
    ) -> Option<TemplatePlan> {
        if !self.settings().config.templates {
            return None;
        }
        super::templates::plan_for(blueprint, policy, &self.current().runtimes, with_imports)
    }

    /// A child that fails has seen no code, so an ordinary start can take its place.
    async fn fork(
        &self,
        template: &Arc<Template>,
        blueprint: &Blueprint,
        policy: &Policy,
        metered: bool,
    ) -> Option<Parked> {
        let start = Parked::start(self, blueprint, Some(template.clone()), metered);
        let forked = tokio::time::timeout(RUNNER_START, start).await;
        self.templates.report(template, matches!(forked, Ok(Ok(_))));
        match forked {
            Ok(Ok(mut parked)) => match parked.await_runner(policy).await {
                Ok(_) => return Some(parked),
                Err(outcome) => tracing::debug!(error = outcome.error, "a template's child did not start"),
            },
            Ok(Err(error)) => tracing::debug!(%error, "cannot fork from a template"),
            Err(_) => tracing::debug!("a template does not answer"),
        }
        None
    }
}
