//! The way to a session's sandbox, for all who use it at once. Its [loop](super::session_loop) does the work.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use nix::fcntl::OFlag;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot, watch};
use tokio_util::sync::CancellationToken;

use super::ended::Ended;
use super::install_port::InstallClock;
use super::pipes::reopen;
use crate::engine::disk::DiskWatch;
use crate::engine::live_output::LiveOutput;
use crate::error::{Error, Result};
use crate::policy::Policy;
use crate::protocol::Capture;
use crate::sandbox::{CommandEvent, CommandId, Order, SessionFs, Spawner};

pub(super) enum SessionMessage {
    /// The disks to hold it to from now on.
    Watch(DiskWatch),
    Arrive,
    Leave,
    /// A call will take what is printed from now on.
    Listen(LiveOutput, oneshot::Sender<()>),
    Tally {
        takes_output: bool,
        answer: oneshot::Sender<Tally>,
    },
    Order(Order),
    #[cfg_attr(not(feature = "http"), expect(dead_code))]
    CpuTime(oneshot::Sender<Duration>),
    LendSocket(oneshot::Sender<OwnedFd>),
    /// Pipes that a streamed command's jobs may still print to.
    Adopt(Vec<OwnedFd>),
    Stop,
}

/// What a session has used, been refused and printed since its last tally.
pub(super) struct Tally {
    pub ended: Ended,
    pub printed: [Capture; 2],
    pub disk_has_changed: bool,
    /// The session has ended, and `ended` says why.
    pub is_last: bool,
}

#[derive(Clone)]
pub struct SessionLink(pub(super) Arc<SessionShared>);

pub(super) struct SessionShared {
    pub spawner: Spawner,
    pub policy: Arc<Policy>,
    pub install_clock: InstallClock,
    pub commands: Mutex<HashMap<CommandId, mpsc::UnboundedSender<CommandEvent>>>,
    pub memory: watch::Sender<u64>,
    /// Set before `ended` fires.
    pub last: Mutex<Option<Result<Tally>>>,
    pub ended: CancellationToken,
    mailbox: mpsc::UnboundedSender<SessionMessage>,
    next_command: AtomicU64,
}

/// Keeps the session's watchdog awake until it is dropped.
pub struct Attendance(SessionLink);

/// A streamed command's output pipes, to which its jobs may go on printing.
pub struct LeftoverOutput {
    link: SessionLink,
    /// They only name the pipes, so that the command gets SIGPIPE if its caller stops reading.
    names: Vec<OwnedFd>,
}

impl SessionLink {
    pub(super) fn new(
        spawner: Spawner,
        policy: Arc<Policy>,
        install_clock: InstallClock,
    ) -> (Self, mpsc::UnboundedReceiver<SessionMessage>) {
        let (mailbox, messages) = mpsc::unbounded_channel();
        let shared = SessionShared {
            spawner,
            policy,
            install_clock,
            commands: Mutex::default(),
            memory: watch::Sender::new(0),
            last: Mutex::default(),
            ended: CancellationToken::new(),
            mailbox,
            next_command: AtomicU64::new(0),
        };
        (Self(Arc::new(shared)), messages)
    }

    /// A session that has ended needs no telling.
    pub(super) fn tell(&self, message: SessionMessage) {
        let _ = self.0.mailbox.send(message);
    }

    /// Gives a new command its id, and the events that will come for it.
    pub(super) fn expect_command(&self) -> (CommandId, mpsc::UnboundedReceiver<CommandEvent>) {
        let id = self.0.next_command.fetch_add(1, Ordering::Relaxed);
        let (tell, events) = mpsc::unbounded_channel();
        let mut commands = self.0.commands.lock();
        if !self.has_ended() {
            commands.insert(id, tell);
        }
        (id, events)
    }

    /// The policy whose limits it has.
    pub fn policy(&self) -> &Arc<Policy> {
        &self.0.policy
    }

    /// Call it before any code of the caller's can run.
    pub fn watch_disk(&self, disk: DiskWatch) {
        self.tell(SessionMessage::Watch(disk));
    }

    pub fn attend(&self) -> Attendance {
        self.tell(SessionMessage::Arrive);
        Attendance(self.clone())
    }

    pub fn files(&self) -> SessionFs {
        self.0.spawner.files()
    }

    /// The bytes that its processes and files hold.
    pub fn memory(&self) -> watch::Receiver<u64> {
        self.0.memory.subscribe()
    }

    /// An unconnected TCP socket of the session's network. `None` if the session has ended.
    pub async fn lend_socket(&self) -> Option<OwnedFd> {
        let (answer, answered) = oneshot::channel();
        self.tell(SessionMessage::LendSocket(answer));
        self.answer(answered).await
    }

    /// A message that is sent just as the loop ends on another thread may be neither read nor dropped.
    async fn answer<T>(&self, answered: oneshot::Receiver<T>) -> Option<T> {
        tokio::select! {
            biased;
            answer = answered => answer.ok(),
            () = self.ended() => None,
        }
    }

    /// All that it has used so far. `None` if it has ended.
    #[cfg(feature = "http")]
    pub async fn cpu_time(&self) -> Option<Duration> {
        let (answer, answered) = oneshot::channel();
        self.tell(SessionMessage::CpuTime(answer));
        answered.await.ok()
    }

    pub(super) async fn tally(&self, takes_output: bool) -> Result<Tally> {
        let (answer, answered) = oneshot::channel();
        self.tell(SessionMessage::Tally { takes_output, answer });
        if let Some(tally) = self.answer(answered).await {
            return Ok(tally);
        }
        self.ended().await;
        let mut last = self.0.last.lock();
        let last = last.as_mut().ok_or_else(|| Error::new("the engine has stopped"))?;
        let last = last.as_mut().map_err(|error| error.clone())?;
        let printed = if takes_output { std::mem::take(&mut last.printed) } else { Default::default() };
        Ok(Tally { ended: last.ended.share(), printed, disk_has_changed: true, is_last: true })
    }

    /// Asks every process to end. The session ends when they have.
    pub fn drain(&self) {
        self.tell(SessionMessage::Order(Order::Drain));
    }

    /// Stops every process, or lets them go on.
    #[cfg(feature = "http")]
    pub fn set_paused(&self, is_paused: bool) {
        self.tell(SessionMessage::Order(Order::Pause(is_paused)));
    }

    /// Kills every process.
    pub fn stop(&self) {
        self.tell(SessionMessage::Stop);
    }

    fn has_ended(&self) -> bool {
        self.0.ended.is_cancelled()
    }

    /// Whether it has ended, or has been killed and is about to.
    pub fn is_dead(&self) -> bool {
        self.has_ended() || self.0.spawner.is_dead()
    }

    /// Waits until nothing of it runs, and it holds its workspace no more.
    pub async fn ended(&self) {
        self.0.ended.cancelled().await;
    }

    /// Why it has ended.
    pub fn cause(&self) -> String {
        let error = match &*self.0.last.lock() {
            Some(Ok(last)) => last.ended.outcome(self.policy(), "").error,
            Some(Err(error)) => Some(error.message.clone()),
            None => None,
        };
        error.unwrap_or_else(|| "it exited".into())
    }
}

impl Drop for Attendance {
    fn drop(&mut self) {
        self.0.tell(SessionMessage::Leave);
    }
}

impl LeftoverOutput {
    pub(super) fn new(link: &SessionLink, pipes: &[&OwnedFd]) -> nix::Result<Self> {
        let names = pipes.iter().map(|pipe| reopen(*pipe, OFlag::O_PATH)).collect::<nix::Result<_>>()?;
        Ok(Self { link: link.clone(), names })
    }

    /// Keeps the pipes open from now, and has the session read them once the caller `has_left`.
    pub fn adopt_after(self, has_left: impl Future<Output = ()>) -> impl Future<Output = ()> {
        let pipes = self.names.iter().map(|name| reopen(name, OFlag::O_RDONLY | OFlag::O_NONBLOCK));
        let pipes = pipes.map_while(|pipe| pipe.ok()).collect();
        async move {
            has_left.await;
            self.link.tell(SessionMessage::Adopt(pipes));
        }
    }
}
