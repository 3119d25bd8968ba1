//! Watches a session's sandbox from its start to its end, during calls and between them.

use std::collections::VecDeque;
use std::os::fd::OwnedFd;
use std::time::Duration;

use tokio::net::unix::pipe::Receiver;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::confined::Milestone;
use super::ended::{Ended, Stop};
use super::host::SandboxHost;
use super::pipes::Output;
use super::session_link::{SessionLink, SessionMessage, Tally};
use super::sleepers::Sleepers;
use super::supervisor::{First, Supervisor, Watch};
use crate::engine::live_output::Stream;
use crate::engine::tasks::Tasks;
use crate::error::Result;
use crate::policy::Span;
use crate::protocol::Capture;
use crate::sandbox::{CommandEvent, CommandId, CommandOrder, Ending, Order, SessionEvent, Sleep};

/// What is printed between calls may take one part in so many of the next call's output.
const BACKGROUND_SHARE: u64 = 4;

/// Long enough for a call's reply to leave before init is woken.
const REST_DELAY: Duration = Duration::from_millis(1);

/// Pipes of streamed commands that are read after their callers have left. Each takes two of our descriptors.
const MAX_ADOPTED: usize = 16;

pub struct SessionLoop {
    supervisor: Supervisor,
    /// The standard output and error of all but streamed commands.
    outputs: [Output; 2],
    link: SessionLink,
    sleepers: Sleepers,
    tasks: Tasks,
    state: Wakefulness,
    attendants: usize,
    /// Its jobs hold no slot, so they get only the CPU time that calls leave.
    is_background: bool,
    /// A call will take the output.
    has_listener: bool,
    /// Those who wait for a tally, each with whether it takes the output.
    tallies: VecDeque<(bool, oneshot::Sender<Tally>)>,
    /// Those who wait for its CPU time.
    samplers: VecDeque<oneshot::Sender<Duration>>,
    adopted: JoinSet<()>,
}

enum Wakefulness {
    Awake,
    /// Init is then told to rest.
    Unattended(Instant),
    /// Init will say when it has stopped its watchdog.
    Resting,
    /// With what tells that a process has run, if there is a process.
    Asleep(Option<oneshot::Receiver<()>>),
}

impl SessionLoop {
    pub fn new(supervisor: Supervisor, outputs: [Output; 2], link: SessionLink, host: &SandboxHost) -> Self {
        Self {
            supervisor,
            outputs,
            link,
            sleepers: host.sleepers.clone(),
            tasks: host.tasks.clone(),
            state: Wakefulness::Awake,
            attendants: 0,
            is_background: false,
            has_listener: false,
            tallies: VecDeque::new(),
            samplers: VecDeque::new(),
            adopted: JoinSet::new(),
        }
    }

    pub async fn serve(mut self, mut mailbox: mpsc::UnboundedReceiver<SessionMessage>) {
        let link = self.link.clone();
        // Also if this task is dropped with its runtime.
        let _ends = link.0.ended.clone().drop_guard();
        let ended = self.until_end(&mut mailbox).await;
        self.set_background(false);
        self.supervisor.disk.measure_later(&self.tasks);
        let printed = self.take_output();
        *link.0.last.lock() =
            Some(ended.map(|ended| Tally { ended, printed, disk_has_changed: true, is_last: true }));
        drop(self);
        let mut commands = link.0.commands.lock();
        link.0.ended.cancel();
        commands.clear();
    }

    async fn until_end(&mut self, mailbox: &mut mpsc::UnboundedReceiver<SessionMessage>) -> Result<Ended> {
        let policy = self.link.policy().clone();
        let never = CancellationToken::new();
        let mut watch = Watch::new(&policy, Span::seconds(u32::MAX.into()), &never);
        self.take_output();
        loop {
            let stop = match self.next(&mut watch, mailbox).await? {
                First::Wanted(Some(message)) => self.obey(message).await?,
                First::Wanted(None) if matches!(self.state, Wakefulness::Unattended(_)) => {
                    self.state = Wakefulness::Resting;
                    self.supervisor.confined.sandbox.order(&Order::Rest).await;
                    None
                }
                First::Wanted(None) => self.wake().map(|()| None)?,
                First::Milestone(Milestone::Tally(ending)) => self.answer_tally(&watch, ending).await,
                First::Milestone(Milestone::Session(event)) => self.note(event).await?,
                First::Milestone(Milestone::Activity(activity)) => {
                    let _ = self.samplers.pop_front().map(|answer| answer.send(activity.cpu_time));
                    None
                }
                first => return Ok(self.supervisor.end(&watch, first).await),
            };
            if let Some(stop) = stop {
                return Ok(self.supervisor.end(&watch, First::<()>::Stop(stop)).await);
            }
            if self.attendants == 0 && matches!(self.state, Wakefulness::Awake) {
                self.state = Wakefulness::Unattended(Instant::now() + REST_DELAY);
            }
        }
    }

    /// Reads the output until something else happens. No message means that its state is due to change.
    async fn next(
        &mut self,
        watch: &mut Watch<'_>,
        mailbox: &mut mpsc::UnboundedReceiver<SessionMessage>,
    ) -> Result<First<Option<SessionMessage>>> {
        let Self { supervisor, outputs: [stdout, stderr], state, has_listener, .. } = self;
        let is_due = async {
            match state {
                Wakefulness::Unattended(until) => sleep_until(*until).await,
                Wakefulness::Asleep(Some(has_run)) => drop(has_run.await),
                _ => std::future::pending().await,
            }
        };
        let wanted = async {
            tokio::select! {
                biased;
                message = mailbox.recv() => message,
                () = is_due => None,
            }
        };
        let read = async |output: &mut Output| match *has_listener {
            true => output.read().await,
            false => output.read_slowly().await,
        };
        tokio::select! {
            biased;
            first = supervisor.race(watch, wanted) => first,
            never = async { tokio::join!(read(stdout), read(stderr)).0 } => match never {},
        }
    }

    /// Returns why the session must end, if it must.
    async fn obey(&mut self, message: SessionMessage) -> Result<Option<Stop>> {
        match message {
            SessionMessage::Watch(disk) => self.supervisor.disk = disk,
            SessionMessage::Arrive => {
                self.attendants += 1;
                self.set_background(false);
                match self.state {
                    Wakefulness::Unattended(_) => self.state = Wakefulness::Awake,
                    Wakefulness::Asleep(_) => {
                        self.supervisor.disk.resume();
                        self.wake()?;
                    }
                    Wakefulness::Awake | Wakefulness::Resting => {}
                }
            }
            SessionMessage::Leave => {
                self.attendants -= 1;
                // A call that was abandoned has not taken its output.
                if self.attendants == 0 && self.has_listener {
                    self.take_output();
                }
            }
            SessionMessage::Listen(live, ready) => {
                self.has_listener = true;
                self.supervisor.disk.begin_call();
                for (output, stream) in self.outputs.iter_mut().zip([Stream::Stdout, Stream::Stderr]) {
                    // What jobs have left in the pipe counts against their share, and not the call's.
                    output.read_what_is_there();
                    output.set_limit(self.link.policy().limits.output.0);
                    output.show_live(stream, &live);
                }
                let _ = ready.send(());
            }
            SessionMessage::Tally { takes_output, answer } => {
                self.tallies.push_back((takes_output, answer));
                self.supervisor.confined.sandbox.order(&Order::Tally).await;
            }
            SessionMessage::Order(order) => self.supervisor.confined.sandbox.order(&order).await,
            SessionMessage::CpuTime(answer) => {
                self.samplers.push_back(answer);
                self.supervisor.confined.sandbox.order(&Order::Sample).await;
            }
            SessionMessage::LendSocket(answer) => self.supervisor.confined.lend_socket(answer).await,
            SessionMessage::Adopt(pipes) => self.adopt(pipes),
            SessionMessage::Stop => return Ok(Some(Stop::Cancelled)),
        }
        Ok(None)
    }

    async fn note(&mut self, event: SessionEvent) -> Result<Option<Stop>> {
        match event {
            SessionEvent::Command(id, event) => self.pass_on(id, event).await,
            SessionEvent::Memory(bytes) => {
                self.link.0.memory.send_replace(bytes);
                // A cgroup's comes at each sample. Calls in quick succession then change no weight.
                self.set_background(self.attendants == 0);
            }
            SessionEvent::Asleep(_) if self.attendants > 0 => self.wake()?,
            SessionEvent::Asleep(sleep) => return Ok(self.fall_asleep(sleep).await),
        }
        Ok(None)
    }

    async fn pass_on(&mut self, id: CommandId, event: CommandEvent) {
        let has_started = matches!(event, CommandEvent::Started { .. });
        let is_wanted = self.link.0.commands.lock().get(&id).is_some_and(|events| events.send(event).is_ok());
        // Its caller gave up before init knew of it.
        if has_started && !is_wanted {
            self.supervisor.confined.sandbox.order(&Order::Command(id, CommandOrder::kill(false))).await;
        }
    }

    async fn answer_tally(&mut self, watch: &Watch<'_>, ending: Ending) -> Option<Stop> {
        if let Some(breach) = self.supervisor.check_disk().await {
            return Some(Stop::Disk(breach));
        }
        self.supervisor.disk.measure_later(&self.tasks);
        let (takes_output, answer) = self.tallies.pop_front()?;
        let _ = answer.send(Tally {
            ended: self.supervisor.report(watch, ending, None),
            printed: if takes_output { self.take_output() } else { Default::default() },
            disk_has_changed: self.supervisor.disk.has_changed(),
            is_last: false,
        });
        None
    }

    fn take_output(&mut self) -> [Capture; 2] {
        self.has_listener = false;
        let limit = self.link.policy().limits.output.0 / BACKGROUND_SHARE;
        self.outputs.each_mut().map(|output| {
            let printed = output.take();
            output.set_limit(limit);
            printed
        })
    }

    async fn fall_asleep(&mut self, sleep: Sleep) -> Option<Stop> {
        self.state = Wakefulness::Asleep((!sleep.is_empty()).then(|| self.sleepers.watch(sleep)));
        self.outputs.iter().for_each(|output| output.set_narrow(true));
        let breach = self.supervisor.check_disk().await;
        self.supervisor.disk.measure_later(&self.tasks);
        self.supervisor.rest();
        breach.map(Stop::Disk)
    }

    fn set_background(&mut self, is_background: bool) {
        if std::mem::replace(&mut self.is_background, is_background) != is_background {
            self.supervisor.confined.sandbox.set_background(is_background);
        }
    }

    fn wake(&mut self) -> Result<()> {
        self.state = Wakefulness::Awake;
        self.outputs.iter().for_each(|output| output.set_narrow(false));
        self.supervisor.begin()
    }

    /// Past the bound, or without a descriptor, a job that prints there gets SIGPIPE.
    fn adopt(&mut self, pipes: Vec<OwnedFd>) {
        while self.adopted.try_join_next().is_some() {}
        for (pipe, output) in pipes.into_iter().zip(&self.outputs) {
            if self.adopted.len() < MAX_ADOPTED
                && let (Ok(mut from), Ok(mut to)) = (Receiver::from_owned_fd(pipe), output.open_writer())
            {
                self.adopted.spawn(async move { drop(tokio::io::copy(&mut from, &mut to).await) });
            }
        }
    }
}
