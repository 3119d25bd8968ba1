//! Opens a held session, and pauses and closes it.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, TcpStream as StdStream};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::OwnedSemaphorePermit;

use super::narrowing::Narrowing;
use super::process::HeldProcess;
use crate::connections::within_descriptor_limit;
use crate::engine::admission::{Call, Caller, Demand};
use crate::engine::facade::Engine;
use crate::engine::parts::Parts;
use crate::engine::sessions::{HELD_WORKSPACE, SessionHold};
use crate::engine::turns::CallerTurns;
use crate::engine::workspaces::{Files, SessionFiles};
use crate::error::Error;
use crate::policy::Policy;
use crate::protocol::{Failure, Outcome, Terms, Verdict};

/// A process takes 4 of our descriptors, and one caller's may have an eighth of them all.
const DESCRIPTORS_PER_PROCESS: u64 = 32;

/// Each is an inotify instance, of which a user usually has 128.
pub const MAX_WATCHES: usize = 32;

/// What each caller's held sessions may have together.
pub struct HeldShares {
    pub(super) processes: CallerTurns,
    pub(super) watches: CallerTurns,
}

impl Default for HeldShares {
    fn default() -> Self {
        Self {
            processes: CallerTurns::new(within_descriptor_limit(DESCRIPTORS_PER_PROCESS).min(1 << 20)),
            watches: CallerTurns::new(MAX_WATCHES),
        }
    }
}

pub struct HeldSession {
    /// As narrowed.
    pub policy: Arc<Policy>,
    pub(super) parts: Arc<Parts>,
    pub(super) caller: Caller,
    pub(super) name: String,
    /// Those that lead a call to this session.
    pub(super) terms: Terms,
    pub(super) hold: SessionHold,
    pub(super) files: Files,
    pub(super) shares: Arc<HeldShares>,
    /// By pid.
    pub(super) processes: Mutex<BTreeMap<i32, Arc<HeldProcess>>>,
}

impl Engine {
    /// Starts a session that lasts until it is closed. No other session may have its `name`.
    pub(crate) async fn hold_session(
        &self,
        caller: &Caller,
        name: &str,
        narrowing: Narrowing,
        shares: Arc<HeldShares>,
    ) -> Result<Arc<HeldSession>, Box<Outcome>> {
        let mut call = self.open_call(caller, "sandbox create", name.as_bytes());
        let opened = HeldSession::open(&self.parts, &mut call, name, narrowing, shares).await;
        record(call, opened).map(Arc::new)
    }
}

/// Closes a call that ran no code of the caller's.
pub(super) fn record<T>(call: Call<'_>, done: Result<T, Failure>) -> Result<T, Box<Outcome>> {
    match done {
        Ok(value) => {
            call.close(Outcome { outcome: Verdict::Ok, ..Outcome::default() }, false);
            Ok(value)
        }
        Err(failure) => Err(call.close(failure.into(), false).into()),
    }
}

impl HeldSession {
    async fn open(
        parts: &Arc<Parts>,
        call: &mut Call<'_>,
        name: &str,
        narrowing: Narrowing,
        shares: Arc<HeldShares>,
    ) -> Result<Self, Failure> {
        let mut terms = Terms {
            policy: narrowing.policy.clone(),
            workspace: Some(HELD_WORKSPACE.into()),
            memory: narrowing.memory,
            ..Terms::default()
        };
        let (mut grant, _slot) = call.admit(&terms, Demand::default(), async { Ok(()) }).await?;
        narrowing.apply(Arc::make_mut(&mut grant.policy))?;
        let mut policy = grant.policy.clone();
        Arc::make_mut(&mut policy).env.extend(narrowing.env);
        terms.policy = Some(policy.name.clone());
        terms.timeout = Some(policy.limits.max_timeout);

        let (hold, spec) = Box::pin(parts.sessions.hold(&grant, name, policy.clone())).await?;
        let in_session = SessionFiles::new(hold.files(), None, spec.visibility(&policy), true);
        Ok(Self {
            policy,
            parts: parts.clone(),
            caller: call.caller.clone(),
            name: name.into(),
            terms,
            hold,
            files: Files::new(parts.file_work.clone(), grant).in_session(in_session),
            shares,
            processes: Mutex::default(),
        })
    }

    /// How many cores its code may use.
    pub fn cores(&self) -> usize {
        self.policy.limits.cpus.map_or(self.parts.planner.host.machine.cores, |cores| cores.0.ceil() as usize)
    }

    /// Stops its processes, or lets them go on. False if they were in that state already.
    pub fn set_paused(&self, is_paused: bool) -> bool {
        self.hold.set_paused(is_paused)
    }

    /// Kills its processes. [`Self::take_cause`] gives the `cause` back.
    pub fn close(&self, cause: &str) {
        self.hold.close(Some(cause.into()));
    }

    pub fn is_ending(&self) -> bool {
        self.hold.is_ending()
    }

    /// Waits until nothing of it is left.
    pub async fn closed(&self) {
        self.hold.closed().await;
    }

    /// Why it has ended, if that is known. Only the first to ask is told.
    pub fn take_cause(&self) -> Option<String> {
        self.hold.take_cause()
    }

    /// Connects to a server on its loopback. `None` if nothing listens there.
    pub async fn connect(&self, port: u16) -> Option<TcpStream> {
        let socket = StdStream::from(self.hold.socket().await?);
        socket.set_nonblocking(true).ok()?;
        TcpSocket::from_std_stream(socket).connect((Ipv4Addr::LOCALHOST, port).into()).await.ok()
    }

    /// Takes one of the caller's `turns`. `what` names them in the refusal.
    pub(super) fn take_share(
        &self,
        turns: &CallerTurns,
        what: &str,
    ) -> Result<OwnedSemaphorePermit, Failure> {
        turns.of(&self.caller.name).try_acquire_owned().map_err(|_| {
            Failure::refused(
                Error::new(format!("your sandboxes have all the {what} that they may")).hint("end some"),
            )
        })
    }
}
