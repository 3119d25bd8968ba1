//! Calls to sessions, and closing them.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::interpreter::Interpreter;
use super::registry::{Registry, SessionKey};
use super::session::{Keepers, Session, SessionState};
use crate::engine::admission::{Admission, Call, Caller, Grant, SessionMemory};
use crate::engine::planner::Planner;
use crate::engine::pool::Pool;
use crate::engine::request::Request;
use crate::engine::run::{RunnerAnswer, Watch, read_answer};
use crate::engine::workspaces::WriteLog;
use crate::languages::{Manager, RunnerOptions, SESSION_LANGUAGES};
use crate::policy::is_plain_name;
use crate::protocol::{Failure, Outcome, Terms};

pub struct Sessions {
    registry: Registry,
    keepers: Keepers,
    planner: Arc<Planner>,
    pool: Arc<Pool>,
}

impl Sessions {
    pub fn new(admission: Arc<Admission>, planner: Arc<Planner>, pool: Arc<Pool>) -> Self {
        let keepers = Keepers { admission, tasks: planner.host.tasks.clone() };
        Self { registry: Registry::default(), keepers, planner, pool }
    }

    /// The names of live sessions: one caller's, or everyone's.
    pub fn names(&self, caller: Option<&str>) -> Vec<String> {
        let live = self.registry.live(|key| caller.is_none_or(|caller| caller == key.caller));
        let mut names: Vec<String> = live.into_iter().map(|key| key.name).collect();
        names.sort();
        names
    }

    /// Gives the request to the session `name`. With `may_ask`, its runner may answer that it needs packages.
    pub async fn call(
        &self,
        call: &mut Call<'_>,
        request: &Request,
        name: &str,
        grant: &Grant,
        may_ask: bool,
    ) -> Result<RunnerAnswer, Failure> {
        let toolchain = request.dialect.toolchain;
        let may_have_one = request.is_handler() && is_plain_name(name);
        let (Some(manager), true) = (toolchain.package_manager(), may_have_one) else {
            return Err(Failure::refused(format!(
                "a session is for {SESSION_LANGUAGES}, and its name is 1 to 64 letters, digits, `.`, `_` or `-`"
            )));
        };
        let claim = self.keepers.claim(self.registry.entry(SessionKey {
            caller: grant.caller.clone(),
            workspace: grant.workspace.clone(),
            policy: grant.policy.name.clone(),
            name: name.into(),
            toolchain: toolchain.name(),
        }));
        let session = claim.session.clone();
        let mut state = call.unless_cancelled(session.state.lock()).await?;
        drop(claim);

        let options =
            call.unless_cancelled(self.prepare(request, manager, &session, &mut state, grant)).await??;
        let frame = request.encode(&RunnerOptions { ask: may_ask, ..options })?;

        // If this future is dropped, the interpreter goes with it.
        let mut interpreter = state.interpreter.take().expect("it was prepared");
        let earlier = state.lost.replace("its last call was abandoned".into());
        let Interpreter { run, spec, .. } = &mut interpreter;
        let writes = WriteLog::begin(run.disk());
        run.show_live(&request.output);
        let (ended, survived) =
            run.answer(Watch::new(&grant.policy, grant.timeout, &call.cancel), &frame).await?;
        call.record.hosts = ended.hosts();

        let mut answer = read_answer(ended, run.take_outputs(), true, &grant.policy, spec).await;
        state.lost = match &mut answer {
            RunnerAnswer::Needs(_) | RunnerAnswer::Shadowed => earlier,
            RunnerAnswer::Done(outcome) => {
                writes.end(&self.planner.leases, grant, run.disk(), outcome).await;
                add_notices(outcome, name, earlier, survived);
                let last_line = outcome.error.as_deref().and_then(|error| error.lines().last());
                (!survived).then(|| last_line.unwrap_or("its code exited").into())
            }
        };
        state.interpreter = survived.then_some(interpreter);
        Ok(answer)
    }

    /// Starts the interpreter if there is none that suits, and links in the workspace's packages.
    async fn prepare(
        &self,
        request: &Request,
        manager: Manager,
        session: &Session,
        state: &mut SessionState,
        grant: &Grant,
    ) -> Result<RunnerOptions, Failure> {
        let (spec, disk) = self.planner.plan(grant, Some(request.runner())).await?;
        let have = spec.requirements_met();
        let environment = spec.environment(manager).cloned();
        if state.interpreter.take_if(|live| !live.suits(grant, &spec, &disk)).is_some() {
            state.lost = Some("its policy or its workspace changed".into());
        }
        if state.interpreter.take_if(|live| live.run.is_dead()).is_some() {
            state.lost = Some("it ended between calls".into());
        }
        let interpreter = match &mut state.interpreter {
            Some(live) => {
                live.run.disk().begin_call();
                live.spec.lacking = spec.lacking;
                live
            }
            none => {
                let memory = Arc::new(self.reserve(grant)?);
                *session.memory.lock() = Arc::downgrade(&memory);
                none.insert(
                    Interpreter::start(&self.planner, &self.pool, grant, manager, (spec, disk), memory)
                        .await?,
                )
            }
        };
        let packages_changed = interpreter.link(environment).await?;
        let timeout_ms = grant.timeout.0.as_millis() as u64;
        Ok(RunnerOptions { ask: false, have, session: true, timeout_ms, packages_changed })
    }

    fn reserve(&self, grant: &Grant) -> Result<SessionMemory, Failure> {
        let names = self.names(Some(&grant.caller));
        if names.len() < grant.config().max_sessions
            && let Some(memory) =
                self.keepers.admission.queue.reserve(grant.policy.limits.memory.0, names.is_empty())
        {
            return Ok(memory);
        }
        let error = if names.is_empty() {
            "there is no room for a session now; try again later, or call without `session`".into()
        } else {
            format!(
                "there is no room for another session; close one of yours ({}) with close_session",
                names.join(", ")
            )
        };
        Err(Failure::at_limit("max_sessions", error, "raise `max_sessions` or `memory_budget` in the config"))
    }

    /// Ends the caller's sessions of this name in one workspace: the one that `terms` name, or else the default one,
    /// or else the only one that has such a session. Without a policy in `terms`, any policy matches.
    pub async fn close_in_workspace(
        &self,
        caller: &Caller,
        name: &str,
        terms: &Terms,
    ) -> Result<usize, Failure> {
        let grant = self.keepers.admission.grant(caller, terms)?;
        let any_policy = terms.policy.is_none() && caller.pinned.policy.is_none();
        let is_named = |key: &SessionKey| {
            key.caller == caller.name && key.name == name && (any_policy || key.policy == grant.policy.name)
        };
        let holders: BTreeSet<String> =
            self.registry.live(is_named).into_iter().map(|key| key.workspace).collect();
        let mut workspace = grant.workspace.clone();
        if terms.workspace.is_none() && caller.pinned.workspace.is_none() && !holders.contains(&workspace) {
            if holders.len() > 1 {
                let names = Vec::from_iter(holders).join(", ");
                let error = format!("several workspaces have a session `{name}` ({names}); give `workspace`");
                return Err(Failure::refused(error));
            }
            workspace = holders.into_iter().next().unwrap_or(workspace);
        }
        Ok(self.close_where(|key| is_named(key) && key.workspace == workspace).await)
    }

    /// Ends the caller's sessions in every workspace: all, or those of one `name`. Returns how many there were.
    pub async fn close(&self, caller: &str, name: Option<&str>) -> usize {
        self.close_where(|key| key.caller == caller && name.is_none_or(|name| name == key.name)).await
    }

    /// Ends all the sessions in one workspace.
    pub async fn close_workspace(&self, caller: &str, workspace: &str) -> usize {
        self.close_where(|key| key.caller == caller && key.workspace == workspace).await
    }

    async fn close_where(&self, is_chosen: impl Fn(&SessionKey) -> bool) -> usize {
        let claims: Vec<_> =
            self.registry.all(is_chosen).into_iter().map(|it| self.keepers.claim(it)).collect();
        let mut closed = 0;
        for claim in claims {
            let state = std::mem::take(&mut *claim.session.state.lock().await);
            closed += usize::from(state.interpreter.is_some());
        }
        closed
    }
}

/// Says if the session started afresh, for the `earlier` cause, and if it has now ended.
fn add_notices(outcome: &mut Outcome, name: &str, earlier: Option<String>, survived: bool) {
    let restarted = earlier
        .map(|cause| format!("session `{name}` started afresh, without its earlier variables: {cause}"));
    let ended = (!survived).then(|| format!("session `{name}` has ended, and its variables are lost"));
    let notices = Vec::from_iter([restarted, outcome.notice.take(), ended].into_iter().flatten());
    outcome.notice = (!notices.is_empty()).then(|| notices.join("\n"));
}
