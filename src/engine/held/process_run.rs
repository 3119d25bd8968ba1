//! Starts a process in a held session, and sees it to its end.
//!
//! It starts as a call. If it goes on for long it becomes one of the session's jobs, and holds no slot.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use nix::fcntl::{F_SETFL, OFlag, fcntl};
use parking_lot::Mutex;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::process::{HeldProcess, ProcessEnd, ProcessEvent, ProcessEvents, ProcessOutput, ProcessRequest};
use super::session::HeldSession;
use crate::engine::admission::{Call, Demand};
use crate::engine::run::{CommandKind, Concluded, SessionProcess, Watch};
use crate::engine::sessions::Entered;
use crate::error::Context;
use crate::policy::Span;
use crate::protocol::{Failure, Outcome, Verdict};
use crate::sandbox::SessionCommand;
use crate::sys::fd;

/// How long a process keeps its slot.
const SLOT_TIME: Duration = Duration::from_millis(250);

const CHUNK: usize = 32 << 10;

/// A pipe holds at most 1 MiB. The bound is for a job that goes on printing.
const MAX_LAST_CHUNKS: usize = (1 << 20) / CHUNK;

/// After each chunk that no one wants, so that a process which prints without end cannot keep the engine busy.
const DISCARD_PAUSE: Duration = Duration::from_millis(5);

/// Of what it printed last, where a denial may show.
const TAIL: usize = 4096;

type StartReply = Result<(Arc<HeldProcess>, ProcessEvents), Box<Outcome>>;

/// Our end of a process's standard output, standard error or terminal.
struct OutputEnd(ProcessOutput, Arc<AsyncFd<OwnedFd>>);

/// One process, from its request to its end.
struct ProcessRun {
    /// Until it has started.
    reply: Option<oneshot::Sender<StartReply>>,
    process: Option<Arc<HeldProcess>>,
    outputs: Vec<OutputEnd>,
    signal: Option<i32>,
}

impl HeldSession {
    /// The events are all that it has, from its start.
    pub async fn start_process(self: &Arc<Self>, request: ProcessRequest) -> StartReply {
        let share = self.take_share(&self.shares.processes, "processes").map_err(Outcome::from)?;
        let (reply, replied) = oneshot::channel();
        let session = self.clone();
        let run = ProcessRun { reply: Some(reply), process: None, outputs: Vec::new(), signal: None };
        self.parts.tasks.spawn(async move {
            run.serve(&session, request).await;
            drop(share);
        });
        replied.await.unwrap_or_else(|_| Err(Outcome::from(Failure::cancelled()).into()))
    }

    /// Those that are running, by pid.
    pub fn processes(&self) -> Vec<Arc<HeldProcess>> {
        self.processes.lock().values().cloned().collect()
    }

    /// Ends after `time` outside pauses.
    async fn outlast(&self, mut time: Duration) {
        let mut pauses = self.hold.pauses();
        loop {
            let _ = pauses.wait_for(|is_paused| !is_paused).await;
            let since = Instant::now();
            if tokio::time::timeout(time, pauses.wait_for(|is_paused| *is_paused)).await.is_err() {
                return;
            }
            time = time.saturating_sub(since.elapsed());
        }
    }
}

impl ProcessRun {
    async fn serve(mut self, session: &HeldSession, request: ProcessRequest) {
        let mut call =
            session.parts.admission.open(&session.caller, "exec", request.argv.join(" ").as_bytes());
        let done = self.run(session, &mut call, request).await;
        let outcome = call.close(done.unwrap_or_else(Outcome::from), false);
        if let Some(reply) = self.reply {
            return drop(reply.send(Err(outcome.into())));
        }
        let Some(process) = self.process else { return };
        let end = ProcessEnd { outcome, signal: self.signal, session_has_ended: session.is_ending() };
        let closing = &session.parts.tasks.closing;
        closing.run_until_cancelled(process.publish(ProcessEvent::Ended(end.into()))).await;
        drop(process);
        // Its jobs would otherwise get SIGPIPE.
        let discard = self.outputs.iter().map(async |output| {
            while output.read().await.is_some() {
                sleep(DISCARD_PAUSE).await;
            }
        });
        for_both(discard).await;
    }

    async fn run(
        &mut self,
        session: &HeldSession,
        call: &mut Call<'_>,
        request: ProcessRequest,
    ) -> Result<Outcome, Failure> {
        let parts = &session.parts;
        call.in_session = true;
        let (mut grant, slot) = tokio::select! {
            biased;
            admitted = call.admit(&session.terms, Demand::default(), async { Ok(()) }) => admitted?,
            () = self.reply.as_mut().expect("it has not started").closed() => return Err(Failure::cancelled()),
        };
        parts.foresee_tools(call, &grant, || request.argv.join(" ").into()).await?;
        let Entered { visit, spec, .. } =
            Box::pin(parts.sessions.enter(&mut grant, &session.name, None)).await?;
        let mut command = spec.command.clone();
        command.argv = request.argv.iter().map(OsString::from).collect();
        command.env.extend(request.env.iter().map(|(name, value)| (name.0.clone(), value.0.clone())));
        command.cwd = request.cwd.clone().map_or(command.cwd, OsString::from);
        command.terminal = request.terminal;
        command.merge_stderr = request.terminal.is_some();
        let command = SessionCommand { command, ..SessionCommand::default() };
        visit.install_requests().begin_call(&grant);
        let mut command = SessionProcess::start(visit.link(), command, CommandKind::Streamed).await?;
        let (streams, _) = command.hand_over(request.terminal.is_some()).await?;
        let pid = command.pid().ok_or_else(|| Failure::refused("the sandbox has ended"))?;

        let (signals, mut signalled) = mpsc::channel(1);
        let process = Arc::new(self.attach(pid, request, streams, signals).cannot(|| "watch the process")?);
        let events = process.follow().expect("it has not ended");
        session.processes.lock().insert(pid, process.clone());
        self.process = Some(process.clone());
        // It goes on without its caller.
        let _ = self.reply.take().expect("it starts once").send(Ok((process.clone(), events)));

        let policy = &*grant.policy;
        let watch =
            Watch { signals: Some(&mut signalled), ..Watch::new(policy, Span::UNLIMITED, &process.kill) };
        let mut as_call = Some((slot, visit));
        let mut has_timed_out = false;
        let finish = async {
            let become_job = async {
                sleep(SLOT_TIME).await;
                as_call = None;
                call.detach();
            };
            let expire = async {
                let Some(timeout) = process.request.timeout else { return };
                session.outlast(timeout).await;
                has_timed_out = true;
                process.kill.cancel();
            };
            let concluded = tokio::select! {
                biased;
                concluded = command.finish(watch, &[]) => concluded,
                never = async { tokio::join!(become_job, expire, std::future::pending()).2 } => never,
            };
            as_call = None;
            call.detach();
            session.processes.lock().remove(&pid);
            process.exited.cancel();
            concluded
        };
        let tail = Mutex::new(Vec::new());
        let relays = self.outputs.iter().map(|output| output.relay(&process, &tail));
        let relay = parts.tasks.closing.run_until_cancelled(for_both(relays));
        let Concluded { ended, .. } = tokio::join!(finish, relay).0?;

        call.record.hosts = ended.hosts();
        self.signal = ProcessEnd::signal_of(ended.ending.status);
        let printed = String::from_utf8_lossy(&tail.lock()).into_owned();
        let mut outcome = ended.outcome(policy, &printed);
        if let Some(timeout) = process.request.timeout.filter(|_| has_timed_out) {
            outcome.outcome = Verdict::Timeout;
            outcome.error = Some(format!("timed out after {}", Span(timeout)));
        } else if outcome.error.is_some() {
            outcome.denials.extend(spec.visibility(policy).infer(&printed));
        }
        Ok(outcome)
    }

    fn attach(
        &mut self,
        pid: i32,
        request: ProcessRequest,
        [stdin, stdout, stderr]: [OwnedFd; 3],
        signals: mpsc::Sender<i32>,
    ) -> std::io::Result<HeldProcess> {
        let watch = |end: OwnedFd, interest| {
            fcntl(&end, F_SETFL(OFlag::O_NONBLOCK))?;
            fd::watch(end, interest).map(Arc::new)
        };
        let mut terminal = None;
        let mut input = None;
        if request.terminal.is_some() {
            let master = watch(stdout, Interest::READABLE | Interest::WRITABLE)?;
            self.outputs.push(OutputEnd(ProcessOutput::Terminal, master.clone()));
            input = Some(master.clone());
            terminal = Some(master);
        } else {
            self.outputs.push(OutputEnd(ProcessOutput::Stdout, watch(stdout, Interest::READABLE)?));
            self.outputs.push(OutputEnd(ProcessOutput::Stderr, watch(stderr, Interest::READABLE)?));
            if request.takes_input {
                input = Some(watch(stdin, Interest::WRITABLE)?);
            }
        }
        Ok(HeldProcess {
            pid,
            request,
            terminal,
            input: input.into(),
            signals,
            kill: CancellationToken::new(),
            exited: CancellationToken::new(),
            followers: Mutex::new(Some(Vec::new())),
        })
    }
}

/// Runs the work for each of a process's one or two outputs at once.
async fn for_both<F: Future>(work: impl IntoIterator<Item = F>) {
    let [first, second] = {
        let mut work = work.into_iter();
        [work.next(), work.next()].map(futures_util::future::OptionFuture::from)
    };
    tokio::join!(first, second);
}

impl OutputEnd {
    fn read_now(&self) -> std::io::Result<Bytes> {
        let mut chunk = [0; CHUNK];
        let count = nix::unistd::read(self.1.get_ref(), &mut chunk)?;
        Ok(Bytes::copy_from_slice(&chunk[..count]))
    }

    /// `None` at its end, which on a terminal is an error. Safe to cancel.
    async fn read(&self) -> Option<Bytes> {
        self.1.async_io(Interest::READABLE, |_| self.read_now()).await.ok().filter(|chunk| !chunk.is_empty())
    }

    /// Passes on all that the process prints until it exits.
    async fn relay(&self, process: &HeldProcess, tail: &Mutex<Vec<u8>>) {
        while !process.exited.is_cancelled()
            && let Some(Some(chunk)) = process.exited.run_until_cancelled(self.read()).await
        {
            if !self.pass_on(chunk, process, tail).await {
                sleep(DISCARD_PAUSE).await;
            }
        }
        for _ in 0..MAX_LAST_CHUNKS {
            let Some(chunk) = self.read_now().ok().filter(|chunk| !chunk.is_empty()) else { return };
            self.pass_on(chunk, process, tail).await;
        }
    }

    /// False if no one wanted it.
    async fn pass_on(&self, chunk: Bytes, process: &HeldProcess, tail: &Mutex<Vec<u8>>) -> bool {
        if self.0 == ProcessOutput::Stderr {
            let mut tail = tail.lock();
            tail.extend_from_slice(&chunk);
            let excess = tail.len().saturating_sub(TAIL);
            tail.drain(..excess);
        }
        process.publish(ProcessEvent::Output(self.0, chunk)).await
    }
}
