//! One command in a session: its start, its request, and its end. A timeout ends the command and not the session.

use std::os::fd::OwnedFd;
use std::time::Duration;

use tokio::net::unix::pipe::Sender;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::ended::{Ended, RUNNER_START, Stop, killed_from_outside, slow_start};
use super::pipes::{Output, feed, feed_both, has_no_reader, sender};
use super::reply::output_limits;
use super::session_link::{LeftoverOutput, SessionLink, SessionMessage};
use super::supervisor::{FLUSH_WITHIN, REPORT_WITHIN, TERMINATE_WITHIN, Watch};
use crate::engine::live_output::LiveOutput;
use crate::error::{Context, Error};
use crate::protocol::{Capture, Failure};
use crate::sandbox::{
    CommandEvent, CommandId, CommandOrder, Order, ProcessStatus, SessionCommand, Streams, fill_stdin,
};

/// How long an interpreter's code gets to give up after an interrupt, before the interpreter is killed.
const INTERRUPT_WITHIN: Duration = Duration::from_secs(1);

/// A caller's signals must not keep the session's loop from its other work.
const SIGNAL_PAUSE: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, PartialEq)]
pub enum CommandKind {
    /// A runner that takes one request.
    Program,
    /// As `Program`, but it may reply before its exit, when nothing could tell that it has yet to exit.
    Shell,
    /// A runner that takes one request after another. The jobs of its earlier calls outlast it.
    Interpreter,
    /// Its streams go straight to the caller.
    Streamed,
}

/// Killed when dropped, with what it has started, unless it has ended.
pub struct SessionProcess {
    state: CommandState,
    stdin: Option<OwnedFd>,
    /// A streamed command's standard output and error, until they are handed over.
    outputs: Option<[OwnedFd; 2]>,
    request: Option<Sender>,
    reply: Output,
}

struct CommandState {
    link: SessionLink,
    id: CommandId,
    kind: CommandKind,
    /// It has replied, so the jobs that the last tally found outlast it.
    spares_earlier: bool,
    events: mpsc::UnboundedReceiver<CommandEvent>,
    /// As the session sees it, once it has started.
    pid: Option<i32>,
    status: Option<ProcessStatus>,
}

/// What came of one request.
pub struct Concluded {
    pub ended: Ended,
    /// What the session has printed since its last call, and the runner's reply.
    pub outputs: [Capture; 3],
    pub disk_has_changed: bool,
    pub session_has_ended: bool,
}

impl SessionProcess {
    /// Returns at once. A failure to start shows when it is first waited for.
    pub async fn start(
        link: &SessionLink,
        mut command: SessionCommand,
        kind: CommandKind,
    ) -> Result<Self, Failure> {
        let is_streamed = kind == CommandKind::Streamed;
        command.shares_output = !is_streamed;
        command.stops_when_done = matches!(kind, CommandKind::Program | CommandKind::Shell);
        let (id, events) = link.expect_command();
        let state = CommandState {
            link: link.clone(),
            id,
            kind,
            spares_earlier: kind == CommandKind::Interpreter,
            events,
            pid: None,
            status: None,
        };
        let action = || "start a command in the session";
        let started = link.0.spawner.start(id, command, !is_streamed).await;
        // The sandbox's own failure is the better cause.
        if started.is_err() && link.is_dead() {
            link.ended().await;
            link.tally(false).await?;
        }
        let Streams { stdin, stdout, stderr, request, reply } = started.cannot(action)?;
        Ok(Self {
            state,
            stdin: (kind != CommandKind::Interpreter).then_some(stdin),
            outputs: is_streamed.then_some([stdout, stderr]),
            request: Some(sender(request).cannot(action)?),
            reply: Output::new(reply, output_limits(link.policy())[2]).cannot(action)?,
        })
    }

    /// Whether it has gone while it waited for a request.
    pub fn is_dead(&self) -> bool {
        self.request.as_ref().is_none_or(has_no_reader)
    }

    /// Waits for the byte with which a runner says that it is ready. Returns `false` if it ends first.
    pub async fn becomes_ready(&mut self) -> Result<bool, Failure> {
        tokio::select! {
            biased;
            Some(_) = self.reply.read_byte() => Ok(true),
            ended = self.state.until_end() => ended.map(|()| false),
            () = sleep(RUNNER_START) => Err(slow_start()),
        }
    }

    /// The same, but with the cause of its end.
    pub async fn await_runner(&mut self) -> Result<(), Failure> {
        if self.becomes_ready().await? {
            return Ok(());
        }
        // None of the code has run, whatever became of the sandbox.
        let tally = self.state.link.tally(true).await?;
        let ended = self.state.own_ending(tally.ended);
        Err(ended.into_failed_start(self.state.link.policy(), tally.printed))
    }

    /// Has the session's output kept for this call, and passed on to `live`.
    pub async fn listen(&self, live: &LiveOutput) {
        let (ready, is_ready) = tokio::sync::oneshot::channel();
        self.state.link.tell(SessionMessage::Listen(live.clone(), ready));
        // Fails if the session has ended, which the next step reports.
        let _ = is_ready.await;
    }

    /// Gives a runner its standard input.
    pub async fn fill_stdin(&mut self, input: &[u8]) -> Result<(), Failure> {
        match self.stdin.take() {
            Some(stdin) => Ok(fill_stdin(&stdin, input).await?),
            None => Ok(()),
        }
    }

    /// Hands over a streamed command's standard input, output and error. With a terminal, the first two are its master.
    pub async fn hand_over(&mut self, has_terminal: bool) -> Result<([OwnedFd; 3], LeftoverOutput), Failure> {
        let action = || "hand over the streams";
        let (stdin, [stdout, stderr]) = self.stdin.take().zip(self.outputs.take()).expect("handed over once");
        let pipes = if has_terminal { &[][..] } else { &[&stdout, &stderr] };
        let leftover = LeftoverOutput::new(&self.state.link, pipes).cannot(action)?;
        loop {
            match self.state.next().await? {
                Some(CommandEvent::Started { .. }) if has_terminal => {}
                Some(CommandEvent::Terminal(master)) => {
                    return Ok(([master.try_clone().cannot(action)?, master, stderr], leftover));
                }
                Some(_) => break,
                None => {
                    self.state.link.tally(false).await?;
                    break;
                }
            }
        }
        Ok(([stdin, stdout, stderr], leftover))
    }

    /// Writes `request` to the runner's pipe and closes that, and watches the command to its end.
    pub async fn finish(&mut self, mut watch: Watch<'_>, request: &[u8]) -> Result<Concluded, Failure> {
        let pipe = self.request.take();
        let reply = &mut self.reply;
        let kind = self.state.kind;
        let talk = async {
            if let Some(mut pipe) = pipe {
                feed(&mut pipe, request).await;
            }
            match kind {
                CommandKind::Shell => reply.read_line().await,
                _ => match reply.read().await {},
            }
        };
        let stop = self.state.race(&mut watch, talk).await?;
        if let Some(stop) = stop {
            self.state.kill(stop).await;
        }
        self.state.spares_earlier = true;
        self.conclude(&watch, stop).await
    }

    /// Gives an interpreter one request and its params, and waits for its reply.
    pub async fn answer(
        &mut self,
        mut watch: Watch<'_>,
        request: &[u8],
        params: &str,
    ) -> Result<Concluded, Failure> {
        // Whatever the code has written there since its last reply.
        self.reply.take();
        let stop = {
            let Self { state, request: Some(pipe), reply, .. } = self else { unreachable!("it is open") };
            let mut answered = std::pin::pin!(async {
                feed_both(pipe, request, params.as_bytes()).await;
                reply.read_line().await;
            });
            let stop = state.race(&mut watch, &mut answered).await?;
            if let Some(stop) = stop {
                state.order(CommandOrder::INTERRUPT);
                tokio::select! {
                    () = answered => {}
                    ended = state.until_end() => ended?,
                    () = sleep(INTERRUPT_WITHIN) => state.kill(stop).await,
                }
            }
            stop
        };
        self.conclude(&watch, stop).await
    }

    /// As the session sees it. A streamed command has one once it has been handed over.
    #[cfg(feature = "http")]
    pub fn pid(&self) -> Option<i32> {
        self.state.pid
    }

    pub fn has_ended(&self) -> bool {
        self.state.status.is_some()
    }

    /// Waits for a runner to exit, as it does at the end of its requests.
    pub fn close(self) -> impl Future<Output = ()> {
        let mut state = self.state;
        // One that never started has nothing to save.
        async move { drop(state.until_end().await) }
    }

    async fn conclude(&mut self, watch: &Watch<'_>, stop: Option<Stop>) -> Result<Concluded, Failure> {
        let state = &mut self.state;
        let tally =
            state.link.tally(state.kind != CommandKind::Streamed).await.map_err(killed_from_outside)?;
        if tally.is_last {
            state.status.get_or_insert(ProcessStatus::Killed);
        }
        let mut ended = state.own_ending(tally.ended);
        ended.timeout = watch.timeout;
        ended.stop = stop.or(ended.stop);
        let [stdout, stderr] = tally.printed;
        Ok(Concluded {
            ended,
            outputs: [stdout, stderr, self.reply.take()],
            disk_has_changed: tally.disk_has_changed,
            session_has_ended: tally.is_last,
        })
    }
}

impl CommandState {
    fn order(&self, order: CommandOrder) {
        self.link.tell(SessionMessage::Order(Order::Command(self.id, order)));
    }

    /// One that died with its session has the session's status.
    fn own_ending(&self, mut ended: Ended) -> Ended {
        if let Some(status) = self.status.filter(|status| *status != ProcessStatus::Killed) {
            ended.ending.status = status;
        }
        ended
    }

    /// `None` once it has ended. Safe to cancel.
    async fn next(&mut self) -> Result<Option<CommandEvent>, Failure> {
        if self.status.is_some() {
            return Ok(None);
        }
        let (status, failure) = match self.events.recv().await {
            Some(CommandEvent::Ended(status)) => (status, None),
            None => (ProcessStatus::Killed, None),
            Some(CommandEvent::Failed(error)) => (ProcessStatus::Killed, Some(error.into())),
            Some(CommandEvent::NoRoom) => (ProcessStatus::Killed, Some(self.no_room())),
            Some(started @ CommandEvent::Started { pid }) => {
                self.pid = Some(pid);
                return Ok(Some(started));
            }
            event => return Ok(event),
        };
        self.status = Some(status);
        failure.map_or(Ok(None), Err)
    }

    fn no_room(&self) -> Failure {
        let max = self.link.policy().limits.processes;
        let error = Error::new(format!(
            "the session has all the processes that it may ({max}), so no more can start"
        ));
        Failure::at_limit("processes", error, "wait for its jobs to end, or close the session")
    }

    async fn until_end(&mut self) -> Result<(), Failure> {
        while self.next().await?.is_some() {}
        Ok(())
    }

    /// Waits until it has ended or `done` is, or else returns why it must be stopped.
    async fn race(
        &mut self,
        watch: &mut Watch<'_>,
        done: impl Future<Output = ()>,
    ) -> Result<Option<Stop>, Failure> {
        let deadline = self.link.0.install_clock.deadline(watch.timeout.0);
        tokio::pin!(deadline, done);
        loop {
            let signal = tokio::select! {
                biased;
                () = &mut done => return Ok(None),
                ended = self.until_end() => return ended.map(|()| None),
                () = watch.cancel.cancelled() => return Ok(Some(Stop::Cancelled)),
                () = &mut deadline => return Ok(Some(Stop::Timeout)),
                Some(signal) = async { watch.signals.as_mut()?.recv().await } => signal,
            };
            self.order(CommandOrder::Signal(signal));
            sleep(SIGNAL_PAUSE).await;
        }
    }

    async fn kill(&mut self, cause: Stop) {
        let spares_earlier = self.spares_earlier;
        if cause == Stop::Timeout && self.kind != CommandKind::Streamed {
            // At this signal a runner writes out an unfinished line, or just ends.
            self.order(CommandOrder::SignalTree { own: libc::SIGPWR, others: libc::SIGKILL, spares_earlier });
            let _ = timeout(FLUSH_WITHIN, self.until_end()).await;
        } else if cause == Stop::Timeout {
            self.order(CommandOrder::SignalTree {
                own: libc::SIGTERM,
                others: libc::SIGTERM,
                spares_earlier,
            });
            let _ = timeout(TERMINATE_WITHIN, self.until_end()).await;
        }
        self.order(CommandOrder::kill(spares_earlier));
        if timeout(REPORT_WITHIN, self.until_end()).await.is_err() {
            self.link.stop();
            self.link.ended().await;
        }
    }
}

impl Drop for CommandState {
    fn drop(&mut self) {
        self.link.0.commands.lock().remove(&self.id);
        if self.status.is_none() {
            self.order(CommandOrder::kill(self.spares_earlier));
        }
    }
}
