//! A run, from the start of its sandbox to its end.
//!
//! 1. [`Run::start`] builds the sandbox. If the spec has a runner, that starts too and waits for code.
//! 2. [`Run::begin`] starts the limits. Until then no code of the caller's runs, so the run can be parked.
//! 3. [`Run::finish`] watches it to its end. A session's sandbox is watched by [`Run::serve_session`] instead.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::unix::pipe::Sender;

use super::confined::{Confined, Milestone};
use super::ended::{Ended, RUNNER_START, killed_from_outside, slow_start};
use super::host::SandboxHost;
use super::install_port::InstallPort;
use super::pipes::{Output, feed, feed_both, has_no_reader, sender, widen_for};
use super::session_link::SessionLink;
use super::session_loop::SessionLoop;
use super::supervisor::{Supervisor, Watch};
use crate::engine::disk::DiskWatch;
use crate::engine::live_output::{LiveOutput, Stream};
use crate::engine::spec::Spec;
use crate::engine::tasks::Tasks;
use crate::error::{Context, Error, Result};
use crate::policy::Policy;
use crate::protocol::{Capture, Failure};
use crate::sandbox::{Command, NestedLauncher, Order, Spawner, await_stdin, fill_stdin};

/// Of what a runner prints before it is given code.
const MAX_STARTUP_OUTPUT: u64 = 4096;

/// Freeing a run's pipes waits this long, so that its reply leaves first.
const RELEASE_DELAY: Duration = Duration::from_millis(1);

pub struct Run {
    supervisor: Supervisor,
    stdin: Option<OwnedFd>,
    request: Option<Sender>,
    /// Standard output, standard error, and the runner's replies.
    outputs: [Output; 3],
    tasks: Tasks,
    pub is_forked: bool,
    pub has_imports: bool,
}

impl Run {
    /// Starts the spec's command, if it has one and is not a session's. With `metered`, the watchdog runs from the start.
    pub async fn start(
        host: &SandboxHost,
        spec: &Spec,
        template: Option<Arc<NestedLauncher>>,
        metered: bool,
    ) -> Result<Self> {
        let is_forked = template.is_some();
        let (mut confined, streams) = Confined::launch(host, spec, template).await?;
        if is_forked {
            let Milestone::Forked(child) = confined.next().await? else {
                return Err(Error::new("the template's child did not arrive"));
            };
            confined.sandbox.take_in(child).await?;
        }
        if metered {
            confined.sandbox.begin_metering()?;
        }
        if !spec.command.argv.is_empty() && !spec.plan.is_session {
            confined.sandbox.order(&Order::Start(spec.command.clone())).await;
        }
        let action = || "watch the sandbox's pipes";
        let output = |pipe| Output::new(pipe, MAX_STARTUP_OUTPUT).cannot(action);
        Ok(Self {
            supervisor: Supervisor::new(confined),
            stdin: Some(streams.stdin),
            request: Some(sender(streams.request).cannot(action)?),
            outputs: [output(streams.stdout)?, output(streams.stderr)?, output(streams.reply)?],
            tasks: host.tasks.clone(),
            is_forked,
            has_imports: spec.has_imports(),
        })
    }

    /// Waits for the byte with which a runner says that it is ready.
    pub async fn await_runner(&mut self, policy: &Policy) -> Result<u8, Failure> {
        let [stdout, stderr, reply] = &mut self.outputs;
        let ending = tokio::select! {
            biased;
            Some(answer) = reply.read_byte() => return Ok(answer),
            ending = self.supervisor.confined.ending() => ending?,
            () = tokio::time::sleep(RUNNER_START) => return Err(slow_start()),
        };
        let printed = [stdout.take(), stderr.take()];
        Err(Ended::early(ending, policy.limits.timeout).into_failed_start(policy, printed))
    }

    /// Sends a waiting runner a line that is no request.
    pub async fn tell_runner(&mut self, line: &str) {
        if let Some(request) = &mut self.request {
            feed(request, format!("{line}\n").as_bytes()).await;
        }
    }

    /// Init outlives a runner that was killed, but the request's pipe then has no reader.
    pub fn is_dead(&self) -> bool {
        self.supervisor.confined.sandbox.is_dead() || self.request.as_ref().is_some_and(has_no_reader)
    }

    /// The way by which it asks for packages, if it has one. It is closed unless it is taken before [`Self::begin`].
    pub fn take_install_port(&mut self) -> Option<InstallPort> {
        self.supervisor.confined.install_port.take()
    }

    /// Starts the limits, before the caller's code can run. Each output keeps up to its number of bytes.
    pub fn begin(&mut self, disk: DiskWatch, output_limits: [u64; 3]) -> Result<()> {
        self.supervisor.disk = disk;
        self.supervisor.confined.install_port = None;
        for (output, limit) in self.outputs.iter_mut().zip(output_limits) {
            output.set_limit(limit);
        }
        self.supervisor.begin()
    }

    /// Passes its output on as that comes, until the outputs are next taken.
    pub fn show_live(&mut self, live: &LiveOutput) {
        self.outputs[0].show_live(Stream::Stdout, live);
        self.outputs[1].show_live(Stream::Stderr, live);
    }

    pub fn disk(&mut self) -> &mut DiskWatch {
        &mut self.supervisor.disk
    }

    /// Gives a runner its standard input.
    pub async fn fill_stdin(&mut self, input: &[u8]) -> Result<()> {
        match &self.stdin {
            Some(stdin) => fill_stdin(stdin, input).await,
            None => Ok(()),
        }
    }

    /// Starts the command of a spec that had none, with `input` as a runner has it. Its output stays ours to read.
    pub async fn start_program(&mut self, command: Command, input: &[u8]) -> Result<()> {
        if let Some(stdin) = self.stdin.as_ref().filter(|_| !input.is_empty()) {
            await_stdin(stdin).await.cannot(|| "wait for the sandbox")?;
            fill_stdin(stdin, input).await?;
        }
        self.supervisor.confined.sandbox.order(&Order::Start(command)).await;
        Ok(())
    }

    /// Forwards a port of the host's loopback to one of the run's.
    pub async fn publish(&mut self, ports: (u16, u16)) -> Result<()> {
        self.supervisor.confined.publish(ports).await
    }

    /// Starts the command of a spec that had none, and hands over its standard input, output and error. With a
    /// terminal, the first two are its master.
    pub async fn execute(&mut self, command: Command, policy: &Policy) -> Result<[OwnedFd; 3], Failure> {
        let confined = &mut self.supervisor.confined;
        let wants_terminal = command.terminal.is_some();
        confined.sandbox.order(&Order::Start(command)).await;
        let action = || "hand over the streams";
        let [stdout, stderr, _] = &mut self.outputs;
        let stdin = self.stdin.take().expect("a run executes one command");
        let [stdout, stderr] = [stdout.hand_over().cannot(action)?, stderr.hand_over().cannot(action)?];
        if !wants_terminal {
            return Ok([stdin, stdout, stderr]);
        }
        match confined.next().await? {
            Milestone::Terminal(master) => Ok([master.try_clone().cannot(action)?, master, stderr]),
            Milestone::Ended(ending) => {
                let mut outcome = Ended::early(ending, policy.limits.timeout).outcome(policy, "");
                let error = outcome.error.take().unwrap_or_default();
                Err(Failure::of_run(outcome, error))
            }
            _ => Err(Error::new("the sandbox gave no terminal").into()),
        }
    }

    /// Writes `request` to the runner's pipe and closes that, and watches the run to its end.
    pub async fn finish(&mut self, watch: Watch<'_>, request: &[u8]) -> Result<Ended, Failure> {
        self.finish_with_params(watch, request, "").await
    }

    /// The same, for a request that `params` follow.
    pub async fn finish_with_params(
        &mut self,
        watch: Watch<'_>,
        request: &[u8],
        params: &str,
    ) -> Result<Ended, Failure> {
        let pipe = self.request.take();
        let send = async {
            if let Some(mut pipe) = pipe {
                widen_for(&pipe, request.len() + params.len());
                feed_both(&mut pipe, request, params.as_bytes()).await;
            }
        };
        let [stdout, stderr, reply] = &mut self.outputs;
        let streams = async { tokio::join!(send, stdout.read(), stderr.read(), reply.read()).1 };
        let ended = tokio::select! {
            biased;
            never = streams => match never {},
            ended = self.supervisor.until_end(watch) => ended,
        };
        self.conclude(ended)
    }

    /// Holds a session's sandbox to its limits, in a task of its own, until it ends.
    pub fn serve_session(mut self, host: &SandboxHost, policy: Arc<Policy>) -> Result<SessionLink> {
        let spawner = Spawner::new(self.stdin.take().expect("it has run nothing"), host.machine.host_id)?;
        let (link, mailbox) =
            SessionLink::new(spawner, policy, self.supervisor.confined.install_clock.clone());
        let [stdout, stderr, _] = self.outputs;
        let session = SessionLoop::new(self.supervisor, [stdout, stderr], link.clone(), host);
        self.tasks.spawn(session.serve(mailbox));
        Ok(link)
    }

    /// Holds a waiting run to its limits. Returns `None`, with the run still going, if it is `wanted` before it ends.
    pub async fn idle(
        &mut self,
        watch: Watch<'_>,
        wanted: impl Future<Output = ()>,
    ) -> Result<Option<Ended>> {
        let [stdout, ..] = &mut self.outputs;
        tokio::select! {
            ended = self.supervisor.until_end_unless(watch, wanted) => ended,
            never = stdout.read() => match never {},
        }
    }

    fn conclude<T>(&self, ended: Result<T>) -> Result<T, Failure> {
        self.supervisor.disk.measure_later(&self.tasks);
        ended.map_err(|error| match self.supervisor.confined.sandbox.setup_failed() {
            true => error.into(),
            false => killed_from_outside(error),
        })
    }

    /// Standard output, standard error and the runner's reply, since they were last taken.
    pub fn take_outputs(&mut self) -> [Capture; 3] {
        self.outputs.each_mut().map(Output::take)
    }

    /// Destroys the sandbox now, and its pipes and `rest` once the reply has left.
    pub fn release(self, rest: impl Send + 'static) {
        let remains = (self.stdin, self.outputs, rest);
        self.tasks.spawn(async move {
            tokio::time::sleep(RELEASE_DELAY).await;
            drop(remains);
        });
    }
}
