//! Holds a run to its time, its disk and its caller's will, and ends it when one of them says so.

use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::confined::{Confined, Milestone};
use super::ended::{Ended, Stop};
use crate::engine::disk::{Breach, DiskWatch, WriteCount};
use crate::error::Result;
use crate::policy::{Policy, Span};
use crate::sandbox::{Ending, Order, ProcessStatus};

/// A disk takes a few tens of MiB in this time.
const POLL: Duration = Duration::from_millis(20);

/// How long init gets to report after a stop order, before it is killed with the rest.
const REPORT_WITHIN: Duration = Duration::from_secs(2);

/// How long a session's code gets to give up after an interrupt, before the session is ended.
const INTERRUPT_WITHIN: Duration = Duration::from_secs(1);

/// How long a runner that has timed out gets to write out what it holds.
const FLUSH_WITHIN: Duration = Duration::from_millis(50);

/// What a run is held to.
pub struct Watch<'a> {
    pub policy: &'a Policy,
    pub timeout: Span,
    pub cancel: &'a CancellationToken,
    /// To pass on to a streamed command.
    pub signals: Option<&'a mut mpsc::Receiver<i32>>,
}

impl<'a> Watch<'a> {
    pub fn new(policy: &'a Policy, timeout: Span, cancel: &'a CancellationToken) -> Self {
        Self { policy, timeout, cancel, signals: None }
    }
}

pub struct Supervisor {
    pub confined: Confined,
    pub disk: DiskWatch,
}

/// What came first.
enum First {
    Ended(Ending),
    Answered,
    Stop(Stop),
}

impl Supervisor {
    pub async fn until_end(&mut self, mut watch: Watch<'_>) -> Result<Ended> {
        let first = self.race(&mut watch, std::future::pending()).await?;
        Ok(self.end(&watch, first, None).await)
    }

    /// For an idle run, which is left going if it is `wanted` first. An end that has begun is seen through, or its
    /// cause would be lost.
    pub async fn until_end_unless(
        &mut self,
        mut watch: Watch<'_>,
        wanted: impl Future<Output = ()>,
    ) -> Result<Option<Ended>> {
        match self.race(&mut watch, wanted).await? {
            First::Answered => Ok(None),
            first => Ok(Some(self.end(&watch, first, None).await)),
        }
    }

    /// For a session's call, which is over once `answered`. Also returns whether the session lives on.
    pub async fn until_answer(
        &mut self,
        mut watch: Watch<'_>,
        answered: impl Future<Output = ()>,
    ) -> Result<(Ended, bool)> {
        tokio::pin!(answered);
        let mut first = self.race(&mut watch, &mut answered).await?;
        let mut interrupted = None;
        if let First::Stop(stop @ (Stop::Timeout | Stop::Cancelled)) = first {
            self.confined.sandbox.order(&Order::Signal(libc::SIGINT)).await;
            interrupted = Some(stop);
            tokio::select! {
                () = answered => first = First::Answered,
                ending = self.confined.ending() => first = First::Ended(ending?),
                () = sleep(INTERRUPT_WITHIN) => {}
            }
        }
        if matches!(first, First::Answered) {
            self.confined.sandbox.order(&Order::Tally).await;
            let milestone = self.confined.next().await?;
            first = match (milestone, self.check_disk().await) {
                (Milestone::Ended(ending), _) => First::Ended(ending),
                (_, Some(breach)) => First::Stop(Stop::Disk(breach)),
                (Milestone::Tally(ending), _) => return Ok((self.report(&watch, ending, interrupted), true)),
                _ => First::Answered,
            };
        }
        Ok((self.end(&watch, first, interrupted).await, false))
    }

    /// For a run that is not executing.
    async fn check_disk(&mut self) -> Option<Breach> {
        self.disk.check(async { WriteCount::NotAsked }).await
    }

    async fn race(&mut self, watch: &mut Watch<'_>, answered: impl Future<Output = ()>) -> Result<First> {
        let Self { confined, disk } = self;
        let deadline = sleep(watch.timeout.0);
        let cpu_clock = watch.policy.limits.cpu_time.zip(confined.sandbox.cpu_clock());
        let (ask, mut asked) = mpsc::channel(1);
        let count_writes = async || {
            let (answer, answered) = oneshot::channel();
            let _ = ask.send(answer).await;
            answered.await.ok().flatten().map_or(WriteCount::Hidden, WriteCount::Bytes)
        };
        let polling = async {
            while disk.is_needed() || cpu_clock.is_some() {
                sleep(POLL).await;
                if cpu_clock.as_ref().is_some_and(|(max, clock)| clock() > max.0) {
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
                () = watch.cancel.cancelled() => return Ok(First::Stop(Stop::Cancelled)),
                () = &mut deadline => return Ok(First::Stop(Stop::Timeout)),
                stop = &mut polling => return Ok(First::Stop(stop)),
                Some(answer) = asked.recv() => confined.count_writes(answer).await,
                Some(signal) = async { watch.signals.as_mut()?.recv().await } => {
                    confined.sandbox.order(&Order::Signal(signal)).await;
                }
            }
        }
    }

    /// Ends the run, unless it has ended.
    async fn end(&mut self, watch: &Watch<'_>, mut first: First, mut stop: Option<Stop>) -> Ended {
        if let First::Stop(cause) = first {
            stop = Some(cause);
        }
        // At this signal a runner writes out an unfinished line, or just ends. A streamed command has no runner.
        if matches!(first, First::Stop(Stop::Timeout)) && watch.signals.is_none() {
            self.confined.sandbox.order(&Order::Signal(libc::SIGPWR)).await;
            if let Ok(Ok(ending)) = timeout(FLUSH_WITHIN, self.confined.ending()).await {
                first = First::Ended(ending);
            }
        }
        let ending = match first {
            First::Ended(ending) => {
                self.confined.flush().await;
                ending
            }
            _ => self.stop().await,
        };
        // A command that never started has a better cause to give than the cancellation that followed.
        if stop == Some(Stop::Cancelled) && matches!(ending.status, ProcessStatus::NotExecuted(_)) {
            stop = None;
        }
        // A short run may have passed the workspace's limit between polls. The floor is no fault of a finished one.
        let breach = self.check_disk().await.filter(|breach| *breach != Breach::Floor);
        self.report(watch, ending, stop.or(breach.map(Stop::Disk)))
    }

    async fn stop(&mut self) -> Ending {
        self.confined.sandbox.order(&Order::Stop).await;
        if let Ok(Ok(ending)) = timeout(REPORT_WITHIN, self.confined.ending()).await {
            return ending;
        }
        self.confined.sandbox.kill();
        Ending::default()
    }

    fn report(&self, watch: &Watch<'_>, ending: Ending, stop: Option<Stop>) -> Ended {
        Ended {
            ending,
            network: self.confined.network_report(),
            tools: self.confined.tool_report(),
            stop,
            timeout: watch.timeout,
        }
    }
}
