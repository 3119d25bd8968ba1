//! Named, live interpreters. Between calls a keeper task holds each to its limits, until it is wanted or expires.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};

use tokio::sync::watch;

use super::blueprint::{Blueprint, Early, refusal};
use super::call::Call;
use super::capture::Capture;

use super::disk::DiskWatch;
use super::outcome::{Outcome, Verdict};
use super::parked::{Parked, Timing};
use super::pipes::{drain, feed, read, read_line};
use super::queue::Reservation;
use super::reply::{self, Answer};
use super::request::{Request, Terms};
use super::settings::{Caller, Grant};
use super::watch::Watch;
use super::written::Writes;
use super::{Core, Engine, blocking};
use crate::error::Context;
use crate::packages::{Environment, Manager, Staging};
use crate::policy::{Policy, is_plain_name};
use crate::runtime::{Briefing, Kind, WORKSPACE};
use crate::sandbox::{Access, Entry};

/// Ended sessions that are remembered, so that their next call can be told.
const REMEMBERED: usize = 1024;

#[derive(Clone, PartialEq, Eq, Hash)]
struct Key {
    caller: String,
    workspace: String,
    policy: String,
    name: String,
    kind: Kind,
}

#[derive(Default)]
pub struct Sessions(Mutex<HashMap<Key, Arc<Session>>>);

#[derive(Default)]
struct Session {
    state: tokio::sync::Mutex<State>,
    /// Calls that want it, for which the keeper lets go.
    wanted: watch::Sender<usize>,
    /// Held by the live interpreter alone, so that it can be counted without the lock.
    life: Mutex<std::sync::Weak<Reservation>>,
}

#[derive(Default)]
struct State {
    live: Option<Live>,
    /// Why the last interpreter ended, until a result has said so.
    lost: Option<String>,
}

struct Live {
    parked: Parked,
    policy: Arc<Policy>,
    blueprint: Blueprint,
    disk: DiskWatch,
    /// Mounted where an environment would be, and given links to each new one's files.
    packages: Arc<Staging>,
    /// Held, so that the cache keeps it for the next call.
    linked: Option<Arc<Environment>>,
    /// What it printed between calls.
    printed: Capture,
    _memory: Arc<Reservation>,
}

/// Has the keeper let go. However the wait ends, an interpreter that is left then gets a keeper again.
struct Wanting {
    core: Arc<Core>,
    session: Arc<Session>,
}

impl Wanting {
    fn new(core: &Arc<Core>, session: Arc<Session>) -> Self {
        session.wanted.send_modify(|count| *count += 1);
        Self { core: core.clone(), session }
    }
}

impl Drop for Wanting {
    fn drop(&mut self) {
        self.session.wanted.send_modify(|count| *count -= 1);
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            let keeper = Keeper { core: self.core.clone(), session: self.session.clone() };
            self.core.tasks.spawn_on(keeper.run(), &runtime);
        }
    }
}

impl Session {
    fn is_live(&self) -> bool {
        self.life.lock().expect("not poisoned").strong_count() > 0
    }
}

impl Sessions {
    fn entry(&self, key: &Key) -> Arc<Session> {
        let mut sessions = self.0.lock().expect("not poisoned");
        if sessions.len() >= REMEMBERED {
            sessions.retain(|_, session| Arc::strong_count(session) > 1);
        }
        sessions.entry(key.clone()).or_default().clone()
    }

    /// The workspaces that have a live session among those chosen.
    fn workspaces(&self, is_chosen: impl Fn(&Key) -> bool) -> BTreeSet<String> {
        let sessions = self.0.lock().expect("not poisoned");
        let live = sessions.iter().filter(|(key, session)| is_chosen(key) && session.is_live());
        live.map(|(key, _)| key.workspace.clone()).collect()
    }

    /// The names of live sessions: one caller's, or everyone's.
    pub fn names(&self, caller: Option<&str>) -> Vec<String> {
        let sessions = self.0.lock().expect("not poisoned");
        let live = sessions
            .iter()
            .filter(|(key, session)| caller.is_none_or(|caller| caller == key.caller) && session.is_live());
        let mut names: Vec<String> = live.map(|(key, _)| key.name.clone()).collect();
        names.sort();
        names
    }
}

impl Core {
    pub async fn call_session(
        self: &Arc<Self>,
        call: &mut Call<'_>,
        request: &Request,
        name: &str,
        grant: &Grant,
        may_ask: bool,
    ) -> Result<Answer, Early> {
        let kind = request.runner().kind().filter(|_| request.is_handler() && is_plain_name(name));
        let kind = kind.ok_or_else(|| Outcome::failed(Verdict::Refused, "a session is for Python, JavaScript or TypeScript, and its name is 1 to 64 letters, digits, `.`, `_` or `-`"))?;
        let key = Key {
            caller: call.caller.name.clone(),
            workspace: grant.workspace.clone(),
            policy: grant.policy.name.clone(),
            name: name.into(),
            kind,
        };
        let wanting = Wanting::new(self, self.sessions.entry(&key));
        let session = wanting.session.clone();
        let mut state =
            call.cancel.run_until_cancelled(session.state.lock()).await.ok_or_else(Call::cancelled)?;
        drop(wanting);

        let ready = call
            .cancel
            .run_until_cancelled(self.ready_session(call, request, &session, &mut state, grant))
            .await;
        let (have, packages_changed) = ready.ok_or_else(Call::cancelled)??;
        let timeout_ms = grant.timeout.0.as_millis() as u64;
        let frame =
            request.frame(&Briefing { ask: may_ask, have, session: true, timeout_ms, packages_changed })?;

        // If this future is dropped, the interpreter goes with it.
        let mut live = state.live.take().expect("made ready above");
        let earlier = state.lost.replace("its last call was abandoned".into());
        let writes = Writes::begin(&live.disk);
        let mut captures = reply::captures(&grant.policy);
        std::mem::swap(&mut captures[0], &mut live.printed);
        let [out, _, last_word] = &mut captures;
        let Parked { confined, stdout, request: to_runner, reply, .. } = &mut live.parked;
        drain(reply, &mut Capture::new(2));
        let answered = async {
            feed(to_runner, &frame).await;
            read_line(reply, last_word).await;
        };
        let watch = Watch {
            policy: &grant.policy,
            timeout: grant.timeout,
            cancel: &call.cancel,
            disk: &mut live.disk,
            signals: None,
        };
        let ended = tokio::select! {
            biased;
            ended = watch.until_answer(confined, answered) => ended,
            never = read(stdout, out) => match never {},
        };
        live.disk.measure_later(&self.tasks, self.closing.clone());
        let (ended, survived) = ended.map_err(|error| Outcome::failed(Verdict::Error, error))?;
        drain(stdout, out);
        call.record.hosts = ended.hosts();

        let mut answer = reply::answer(ended, captures, true, &grant.policy, &live.blueprint).await;
        state.lost = None;
        match &mut answer {
            Answer::Needs(_) | Answer::Shadowed => state.lost = earlier,
            Answer::Done(outcome) => {
                self.list_written(writes, &live.disk, outcome).await;
                let restarted = earlier.map(|cause| {
                    format!("session `{name}` started afresh, without its earlier variables: {cause}")
                });
                let ended =
                    (!survived).then(|| format!("session `{name}` has ended, and its variables are lost"));
                let notices = Vec::from_iter([restarted, outcome.notice.take(), ended].into_iter().flatten());
                outcome.notice = (!notices.is_empty()).then(|| notices.join("\n"));
                state.lost = (!survived).then(|| {
                    outcome
                        .error
                        .as_deref()
                        .and_then(|error| error.lines().last())
                        .unwrap_or("its code exited")
                        .into()
                });
            }
        }
        state.live = survived.then_some(live);
        Ok(answer)
    }

    /// Starts the interpreter if there is none, and links in the workspace's packages.
    /// Returns the requirements that are met, and whether those have changed.
    async fn ready_session(
        self: &Arc<Self>,
        call: &Call<'_>,
        request: &Request,
        session: &Session,
        state: &mut State,
        grant: &Grant,
    ) -> Result<(Vec<String>, bool), Early> {
        let runner = request.runner();
        let kind = runner.kind().expect("checked by the caller");
        let (manager, runtimes) = (Manager::from(kind), self.runtimes(Some(kind)).await);
        let (mut blueprint, disk) = self.blueprint(&call.settings, call.caller, grant, Some(runner)).await?;
        let have = blueprint.have();
        let environment = blueprint
            .environments
            .iter()
            .find(|(owner, _)| *owner == manager)
            .map(|(_, environment)| environment.clone());

        if state
            .live
            .take_if(|live| {
                live.policy != grant.policy
                    || live.blueprint.tools != blueprint.tools
                    || !keeps_workspace(live, &blueprint, &disk)
            })
            .is_some()
        {
            state.lost = Some("its policy or its workspace changed".into());
        }
        if state.live.take_if(|live| live.parked.is_dead()).is_some() {
            state.lost = Some("it ended between calls".into());
        }
        if let Some(live) = &mut state.live {
            live.disk.begin_call();
            live.blueprint.lacking = blueprint.lacking;
        } else {
            let (names, most) =
                (self.sessions.names(Some(&call.caller.name)), call.settings.config.max_sessions);
            let memory = self
                .queue
                .reserve(grant.policy.limits.memory.0, names.is_empty())
                .filter(|_| names.len() < most)
                .map(Arc::new)
                .ok_or_else(|| {
                    let error = if names.is_empty() {
                        "there is no room for a session now; try again later, or call without `session`".into()
                    } else {
                        format!(
                            "there is no room for another session; close one of yours ({}) with close_session",
                            names.join(", ")
                        )
                    };
                    refusal("max_sessions", error, "raise `max_sessions` or `memory_budget` in the config")
                })?;
            *session.life.lock().expect("not poisoned") = Arc::downgrade(&memory);
            let runtime = runtimes.get(kind)?;
            let packages =
                self.packages.stage(&manager.folders(runtime)).cannot(|| "make the session's folder")?;
            manager.show(
                &packages.folder,
                true,
                runtime,
                &mut blueprint.plan.tree,
                &mut blueprint.command.env,
            );
            // A session lives too long to hold a template, and imports what it likes.
            blueprint.may_fork = false;
            blueprint.environments.retain(|(owner, _)| *owner != manager);
            let parked = Parked { stdin: None, ..self.build(&blueprint, &grant.policy, Timing::Now).await? };
            let printed = Capture::new(grant.policy.limits.output.0);
            state.live = Some(Live {
                parked,
                policy: grant.policy.clone(),
                blueprint,
                disk,
                packages: Arc::new(packages),
                linked: None,
                printed,
                _memory: memory,
            });
        }

        let live = state.live.as_mut().expect("started above");
        let Some(environment) = environment.filter(|environment| live.linked.as_ref() != Some(environment))
        else {
            return Ok((have, false));
        };
        let (from, packages) = (environment.clone(), live.packages.clone());
        blocking(move || packages.mirror(&from)).await.cannot(|| "link the session's packages")?;
        live.linked = Some(environment);
        Ok((have, true))
    }
}

/// Whether a session can go on where a new one would be made from `blueprint`. One that can write keeps that right
/// when the disk runs short, and is ended only if it writes.
fn keeps_workspace(live: &Live, blueprint: &Blueprint, disk: &DiskWatch) -> bool {
    let identity = |disk: &DiskWatch| disk.workspace().map(|workspace| workspace.identity);
    let can_write = |blueprint: &Blueprint| {
        let entry = blueprint.plan.tree.get(std::ffi::OsStr::new(WORKSPACE));
        !matches!(entry, Some(Entry::Bind(bind)) if bind.access == Access::Shrink)
    };
    identity(&live.disk) == identity(disk) && (can_write(&live.blueprint) || !can_write(blueprint))
}

struct Keeper {
    core: Arc<Core>,
    session: Arc<Session>,
}

impl Keeper {
    async fn run(self) {
        let (core, mut state) = (&self.core, self.session.state.lock().await);
        let Some(live) = &mut state.live else { return };
        let mut wanted = self.session.wanted.subscribe();
        let idle = core.settings().config.session_idle;
        let mut wanted = std::pin::pin!(async { drop(wanted.wait_for(|count| *count > 0).await) });
        // In a run of calls, the next comes before there is anything to do.
        if tokio::time::timeout(std::time::Duration::from_millis(20), &mut wanted).await.is_ok() {
            return;
        }
        let Parked { confined, stdout, .. } = &mut live.parked;
        let watch = Watch {
            policy: &live.policy,
            timeout: idle,
            cancel: &core.closing,
            disk: &mut live.disk,
            signals: None,
        };
        let outcome = tokio::select! {
            ended = watch.until_end_unless(confined, wanted) => match ended {
                Ok(None) => return,
                Ok(Some(ended)) => ended.outcome(&live.policy, ""),
                Err(error) => Outcome::failed(Verdict::Error, error),
            },
            never = read(stdout, &mut live.printed) => match never {},
        };
        state.lost = Some(match outcome.outcome {
            Verdict::Timeout => format!("it was idle for {idle}"),
            _ => format!("between calls, {}", outcome.error.as_deref().unwrap_or("it exited")),
        });
        state.live = None;
    }
}

impl Engine {
    /// Ends the current user's sessions of this name, in any workspace. Returns how many there were.
    pub async fn close_session(&self, name: &str) -> usize {
        let caller = Caller::myself();
        self.core.close_sessions(|key| key.caller == caller.name && key.name == name).await
    }

    pub(crate) async fn close_session_as(&self, caller: &Caller, name: &str) -> usize {
        self.close_session_in(caller, name, &Terms::default()).await.unwrap_or(0)
    }

    /// Ends the caller's sessions of this name in one workspace: the one that `terms` name, or else the default one,
    /// or else the only one that has such a session. Without a policy in `terms`, any policy matches.
    pub(crate) async fn close_session_in(
        &self,
        caller: &Caller,
        name: &str,
        terms: &Terms,
    ) -> Result<usize, Early> {
        let grant = self.core.settings().grant(caller, terms)?;
        let any_policy = terms.policy.is_none() && caller.pinned.policy.is_none();
        let is_named = |key: &Key| {
            key.caller == caller.name && key.name == name && (any_policy || key.policy == grant.policy.name)
        };
        let mut workspace = grant.workspace.clone();
        let holders = self.core.sessions.workspaces(is_named);
        if terms.workspace.is_none() && caller.pinned.workspace.is_none() && !holders.contains(&workspace) {
            if holders.len() > 1 {
                let names = Vec::from_iter(holders).join(", ");
                let error = format!("several workspaces have a session `{name}` ({names}); give `workspace`");
                return Err(Box::new(Outcome::failed(Verdict::Refused, error)));
            }
            workspace = holders.into_iter().next().unwrap_or(workspace);
        }
        Ok(self.core.close_sessions(|key| is_named(key) && key.workspace == workspace).await)
    }

    /// Ends all that is kept running or ready for a caller who can make no more calls.
    pub(crate) async fn end_caller(&self, caller: &str) {
        let core = &self.core;
        while core.running.lock().expect("not poisoned").iter().any(|run| run.caller == caller) {
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
        core.close_sessions(|key| key.caller == caller).await;
        core.unpark();
        core.go_programs.clear();
    }
}

impl Core {
    async fn close_sessions(self: &Arc<Self>, is_chosen: impl Fn(&Key) -> bool) -> usize {
        let chosen: Vec<Wanting> = {
            let sessions = self.sessions.0.lock().expect("not poisoned");
            let chosen = sessions.iter().filter(|(key, _)| is_chosen(key));
            chosen.map(|(_, session)| Wanting::new(self, session.clone())).collect()
        };
        let mut closed = 0;
        for wanting in chosen {
            closed += usize::from(std::mem::take(&mut *wanting.session.state.lock().await).live.is_some());
        }
        closed
    }
}
