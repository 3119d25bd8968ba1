//! Sees a started run to its end, and says what that end means.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::confined::{Confined, Milestone};
use super::denials::{self, complaints};
use super::disk::{Breach, DiskWatch, WriteCount};
use super::outcome::{Denial, Outcome, Verdict};
use crate::egress::Report;
use crate::error::Result;
use crate::policy::{Policy, Span};
use crate::sandbox::{Ending, Limit, Order, Status};

/// A disk takes a few tens of MiB in this time.
const POLL: Duration = Duration::from_millis(20);

/// How long init gets to report after a stop order, before it is killed with the rest.
const REPORT_WITHIN: Duration = Duration::from_secs(2);

/// How long a session's code gets to give up after an interrupt, before the session is ended.
const INTERRUPT_WITHIN: Duration = Duration::from_secs(1);

const LAST_WORDS: Duration = Duration::from_millis(50);

/// Why we ended a run.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Stop {
    Timeout,
    Cancelled,
    Disk(Breach),
    CpuTime,
}

pub struct Watch<'a> {
    pub policy: &'a Policy,
    pub timeout: Span,
    pub cancel: &'a CancellationToken,
    pub disk: &'a mut DiskWatch,
    /// To pass on to the payload.
    pub signals: Option<&'a mut mpsc::Receiver<i32>>,
}

/// A run that has ended.
pub struct Ended {
    pub ending: Ending,
    pub network: Report,
    tools: crate::upstream::Report,
    stop: Option<Stop>,
    timeout: Span,
}

/// What came first.
enum First {
    Ended(Ending),
    Answered,
    Stop(Stop),
}

impl Watch<'_> {
    pub async fn until_end(mut self, confined: &mut Confined) -> Result<Ended> {
        let first = self.race(confined, std::future::pending()).await?;
        self.conclude(confined, first, None).await
    }

    /// For an idle session, which is left running if it is `wanted` first. An end that has begun is seen through,
    /// or its cause would be lost.
    pub async fn until_end_unless(
        mut self,
        confined: &mut Confined,
        wanted: impl Future<Output = ()>,
    ) -> Result<Option<Ended>> {
        match self.race(confined, wanted).await? {
            First::Answered => Ok(None),
            first => self.conclude(confined, first, None).await.map(Some),
        }
    }

    /// For a session's call, which is over once `answered`. Also returns whether the session lives on.
    pub async fn until_answer(
        mut self,
        confined: &mut Confined,
        answered: impl Future<Output = ()>,
    ) -> Result<(Ended, bool)> {
        tokio::pin!(answered);
        let (mut first, mut interrupted) = (self.race(confined, &mut answered).await?, None);
        if let First::Stop(stop @ (Stop::Timeout | Stop::Cancelled)) = first {
            confined.sandbox.order(&Order::Signal(libc::SIGINT)).await;
            interrupted = Some(stop);
            tokio::select! {
                () = answered => first = First::Answered,
                ending = confined.ending() => first = First::Ended(ending?),
                () = sleep(INTERRUPT_WITHIN) => {}
            }
        }
        if matches!(first, First::Answered) {
            confined.sandbox.order(&Order::Tally).await;
            first = match (confined.next().await?, self.disk.check(async { WriteCount::NotAsked }).await) {
                (Milestone::Ended(ending), _) => First::Ended(ending),
                (_, Some(breach)) => First::Stop(Stop::Disk(breach)),
                (Milestone::Tally(ending), _) => {
                    return Ok((
                        Ended {
                            ending,
                            network: confined.network_report(),
                            tools: confined.tool_report(),
                            stop: interrupted,
                            timeout: self.timeout,
                        },
                        true,
                    ));
                }
                _ => First::Answered,
            };
        }
        Ok((self.conclude(confined, first, interrupted).await?, false))
    }

    async fn race(&mut self, confined: &mut Confined, answered: impl Future<Output = ()>) -> Result<First> {
        let Self { policy, cancel, disk, signals, timeout } = self;
        let deadline = sleep_until(Instant::now() + timeout.0);
        let cpu_clock = policy.limits.cpu_time.zip(confined.sandbox.cpu_clock());
        let (ask, mut asked) = mpsc::channel(1);
        let count_writes = async || {
            let (answer, answered) = oneshot::channel();
            let _ = ask.send(answer).await;
            answered.await.ok().flatten().map_or(WriteCount::Hidden, WriteCount::Bytes)
        };
        let polling = async {
            while disk.is_needed() || cpu_clock.is_some() {
                sleep(POLL).await;
                if cpu_clock.as_ref().is_some_and(|(most, clock)| clock() > most.0) {
                    return Stop::CpuTime;
                }
                if let Some(breach) = disk.check(count_writes()).await {
                    return Stop::Disk(breach);
                }
            }
            std::future::pending().await
        };
        tokio::pin!(deadline, polling, answered);
        loop {
            tokio::select! {
                biased;
                () = &mut answered => return Ok(First::Answered),
                ending = confined.ending() => return ending.map(First::Ended),
                () = cancel.cancelled() => return Ok(First::Stop(Stop::Cancelled)),
                () = &mut deadline => return Ok(First::Stop(Stop::Timeout)),
                stop = &mut polling => return Ok(First::Stop(stop)),
                Some(answer) = asked.recv() => confined.count_writes(answer).await,
                Some(signal) = async { signals.as_mut()?.recv().await } => {
                    confined.sandbox.order(&Order::Signal(signal)).await;
                }
            }
        }
    }

    /// Ends the run, unless it has ended.
    async fn conclude(
        self,
        confined: &mut Confined,
        mut first: First,
        mut stop: Option<Stop>,
    ) -> Result<Ended> {
        if let First::Stop(cause) = first {
            stop = Some(cause);
        }
        // Python's runner writes out an unfinished line at this signal, and the others just end. A streamed command
        // has no runner.
        if matches!(first, First::Stop(Stop::Timeout)) && self.signals.is_none() {
            confined.sandbox.order(&Order::Signal(libc::SIGPWR)).await;
            first = timeout(LAST_WORDS, confined.ending())
                .await
                .ok()
                .and_then(Result::ok)
                .map_or(first, First::Ended);
        }
        let ending = if let First::Ended(ending) = first {
            confined.flush().await;
            ending
        } else {
            confined.sandbox.order(&Order::Stop).await;
            timeout(REPORT_WITHIN, confined.ending()).await.ok().and_then(Result::ok).unwrap_or_else(|| {
                confined.sandbox.kill();
                Ending::default()
            })
        };
        // A command that never started has a better cause to give than the cancellation that followed.
        stop =
            stop.filter(|stop| *stop != Stop::Cancelled || !matches!(ending.status, Status::NotExecuted(_)));
        // A short run may have passed the workspace's limit between polls. The floor is no fault of a finished one.
        let breach = self.disk.check(async { WriteCount::NotAsked }).await;
        stop = stop.or(breach.filter(|breach| *breach != Breach::Floor).map(Stop::Disk));
        Ok(Ended {
            ending,
            network: confined.network_report(),
            tools: confined.tool_report(),
            stop,
            timeout: self.timeout,
        })
    }
}

impl Ended {
    /// For a run that ended by itself before it was given its code.
    pub fn early(ending: Ending, timeout: Span) -> Self {
        Self { ending, network: Report::default(), tools: Default::default(), stop: None, timeout }
    }

    /// The verdict, usage and denials. `printed` is what the run wrote that may name a limit.
    pub fn outcome(&self, policy: &Policy, printed: &str) -> Outcome {
        let (verdict, exit_code, error) = match self.stopped_for(policy) {
            Some((verdict, exit_code, error)) => (verdict, exit_code, Some(error)),
            None => {
                let (exit_code, error) = status_in_words(self.ending.status);
                (if error.is_some() { self.own_failure(printed) } else { Verdict::Ok }, exit_code, error)
            }
        };
        Outcome {
            outcome: verdict,
            exit_code: Some(exit_code),
            denials: self.denials(policy, printed, error.is_some()),
            error,
            cpu_ms: milliseconds(self.ending.cpu_time),
            peak_memory_bytes: self.ending.peak_memory,
            ..Outcome::default()
        }
        .with_tool_calls(&self.tools)
    }

    /// The verdict, exit code and error of a run that did not end by itself.
    fn stopped_for(&self, policy: &Policy) -> Option<(Verdict, u8, String)> {
        if let Some(limit) = self.fatal_limit() {
            return Some((verdict_of(limit), 137, denials::reached(&policy.name, &policy.limits, limit).0));
        }
        Some(match self.stop? {
            Stop::Cancelled => (Verdict::Cancelled, 137, "the run was cancelled".into()),
            Stop::Timeout => (Verdict::Timeout, 124, format!("timed out after {}", self.timeout)),
            _ => (Verdict::Disk, 137, "the host's disk is nearly full".into()),
        })
    }

    fn fatal_limit(&self) -> Option<Limit> {
        match self.stop {
            Some(Stop::CpuTime) => Some(Limit::CpuTime),
            Some(Stop::Disk(Breach::Workspace(limit))) => Some(limit),
            _ => self.ending.killed_for,
        }
    }

    /// A program that failed by itself may have done so for want of room.
    fn own_failure(&self, printed: &str) -> Verdict {
        let too_large = complaints::of_file_size(printed).then_some(Limit::Disk);
        let mut verdicts = self.measured_limits().into_iter().chain(too_large).map(verdict_of);
        verdicts.find(|verdict| *verdict != Verdict::Error).unwrap_or(Verdict::Error)
    }

    /// The limits that the run is known to have reached.
    fn measured_limits(&self) -> BTreeSet<Limit> {
        // A shell passes on its child's signal as a status.
        let too_large = status_in_words(self.ending.status).0 == 128 + libc::SIGXFSZ as u8;
        let others = self.fatal_limit().into_iter().chain(too_large.then_some(Limit::Disk));
        self.ending.reached.iter().copied().chain(others).collect()
    }

    fn denials(&self, policy: &Policy, printed: &str, failed: bool) -> Vec<Denial> {
        let mut limits = self.measured_limits();
        // One errno stands for several limits, so the program's word counts only where nothing was measured.
        if limits.is_empty() {
            limits.extend(complaints::limits(printed));
        }
        let limits = limits.into_iter().map(|limit| denials::reached(&policy.name, &policy.limits, limit).1);
        let stop = match self.stop {
            Some(Stop::Timeout) => Some(denials::timed_out(policy, self.timeout)),
            Some(Stop::Disk(Breach::Floor)) => Some(denials::disk_floor()),
            _ => None,
        };
        // A runtime's own probing is noise, unless the program went on to complain of it.
        let calls = self.ending.syscalls.iter();
        let calls = calls
            .filter(|refusal| !refusal.probe || complaints::of_missing_feature(printed))
            .map(|refusal| denials::syscall(&policy.name, &policy.syscalls.deny, refusal));
        limits.chain(stop).chain(calls).chain(denials::network(&policy.name, &self.network, failed)).collect()
    }

    /// For a runner that kept its own time.
    pub fn time_out(&mut self) {
        self.stop = Some(Stop::Timeout);
    }

    /// For the history: each host and its bytes.
    pub fn hosts(&self) -> Vec<serde_json::Value> {
        self.network.hosts.iter().map(|host| serde_json::json!(host)).collect()
    }

    /// Whether the program ended by itself, so that its own account of the failure is the one to give.
    pub fn by_itself(&self) -> bool {
        self.stop.is_none() && self.ending.killed_for.is_none()
    }
}

fn verdict_of(limit: Limit) -> Verdict {
    match limit {
        Limit::Memory => Verdict::Memory,
        Limit::Disk | Limit::Inodes => Verdict::Disk,
        Limit::CpuTime => Verdict::CpuTime,
        Limit::Tasks | Limit::OpenFiles => Verdict::Error,
    }
}

/// The exit code that a shell would give, and the failure if there was one.
fn status_in_words(status: Status) -> (u8, Option<String>) {
    match status {
        Status::Exited(0) => (0, None),
        Status::Exited(code) => (code, Some(format!("exited with status {code}"))),
        Status::Signaled(signal) => {
            let name = nix::sys::signal::Signal::try_from(signal)
                .map_or_else(|_| format!("signal {signal}"), |name| name.to_string());
            (128 + signal as u8, Some(format!("killed by {name}")))
        }
        Status::NotExecuted(libc::ENOENT) => (127, Some("command not found".into())),
        Status::NotExecuted(errno) => {
            (126, Some(format!("cannot execute the command: {}", nix::errno::Errno::from_raw(errno).desc())))
        }
        Status::Finished => (128 + libc::SIGSTOP as u8, Some("stopped by SIGSTOP".into())),
        Status::Killed => (137, Some("killed".into())),
    }
}

pub fn milliseconds(time: Duration) -> f64 {
    time.as_micros() as f64 / 1000.0
}
