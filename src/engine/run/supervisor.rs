//! Holds a run to its time, its disk and its caller's will, and ends it when one of them says so.

mod own_time;

use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use self::own_time::OwnTime;
use super::confined::{Confined, Milestone};
use super::ended::{Ended, Stop};
use crate::engine::disk::{Breach, DiskWatch, WriteCount};
use crate::error::{Error, Result};
use crate::policy::{Policy, Span};
use crate::sandbox::{Ending, Order, ProcessStatus};

/// A disk takes a few tens of MiB in this time.
const POLL: Duration = Duration::from_millis(20);

/// How long init gets to report after a stop order, before it is killed with the rest.
pub(super) const REPORT_WITHIN: Duration = Duration::from_secs(2);

/// How long a runner that has timed out gets to write out what it holds.
pub(super) const FLUSH_WITHIN: Duration = Duration::from_millis(50);

/// How long a command that has timed out gets between SIGTERM and SIGKILL.
pub(super) const TERMINATE_WITHIN: Duration = Duration::from_secs(2);

/// What a run is held to.
pub struct Watch<'a> {
    pub policy: &'a Policy,
    pub timeout: Span,
    pub cancel: &'a CancellationToken,
    /// To pass on to a streamed command.
    pub signals: Option<&'a mut mpsc::Receiver<i32>>,
    /// The `timeout` is of its [`OwnTime`]. Its wall time is still held to the policy's `max_timeout`.
    pub counts_own_time: bool,
}

impl<'a> Watch<'a> {
    pub fn new(policy: &'a Policy, timeout: Span, cancel: &'a CancellationToken) -> Self {
        Self { policy, timeout, cancel, signals: None, counts_own_time: false }
    }
}

pub struct Supervisor {
    pub confined: Confined,
    pub disk: DiskWatch,
    /// When the disk and a cgroup's CPU time are next looked at.
    next_poll: Option<Instant>,
    /// None of its processes runs, so the next poll is the last.
    is_asleep: bool,
}

/// What came first.
pub enum First<T> {
    Wanted(T),
    Milestone(Milestone),
    Stop(Stop),
}

impl Supervisor {
    pub fn new(confined: Confined) -> Self {
        Self { confined, disk: DiskWatch::none(), next_poll: None, is_asleep: false }
    }

    /// Starts the watchdog and our own polls, or starts them again.
    pub fn begin(&mut self) -> Result<()> {
        self.next_poll = Some(Instant::now() + POLL);
        self.is_asleep = false;
        self.confined.sandbox.begin_metering()
    }

    /// Polls only once more, when the workspace is due to be walked, since others' deletions may have masked its writes.
    pub fn rest(&mut self) {
        self.next_poll = Some(self.disk.next_walk().into());
        self.is_asleep = true;
    }

    pub async fn until_end(&mut self, mut watch: Watch<'_>) -> Result<Ended> {
        let first = match watch.counts_own_time {
            true => Box::pin(self.race_in_own_time(&watch)).await?,
            false => self.race(&mut watch, std::future::pending::<()>()).await?,
        };
        if !matches!(first, First::Stop(Stop::Timeout)) || watch.signals.is_none() {
            return Ok(self.end(&watch, first).await);
        }
        // A streamed command may tidy up, within its other limits.
        self.confined.sandbox.order(&Order::Terminate).await;
        let mut grace = Watch::new(watch.policy, Span(TERMINATE_WITHIN), watch.cancel);
        let last = self.race(&mut grace, std::future::pending::<()>()).await?;
        Ok(Ended { stop: Some(Stop::Timeout), ..self.end(&watch, last).await })
    }

    /// Fails if the host is so busy that the run cannot have its time within the policy's `max_timeout`.
    async fn race_in_own_time(&mut self, watch: &Watch<'_>) -> Result<First<()>> {
        let start = Instant::now();
        let limit = watch.timeout.0;
        let max_wall = watch.policy.limits.max_timeout;
        let mut own = OwnTime::new(start);
        while own.used < limit {
            let left = Span(max_wall.0.saturating_sub(start.elapsed()));
            let mut wall = Watch::new(watch.policy, left, watch.cancel);
            let mut first = self.race(&mut wall, sleep(own.pause(limit))).await?;
            if let First::Wanted(()) = first {
                self.confined.sandbox.order(&Order::Sample).await;
                first = self.race(&mut wall, std::future::pending()).await?;
            }
            match first {
                First::Milestone(Milestone::Activity(activity)) => own.add(activity, Instant::now()),
                // With a `timeout` near that bound, even a quiet host leaves it a little short.
                First::Stop(Stop::Timeout) if own.used < limit.mul_f64(0.9) => {
                    let error =
                        format!("the host is too busy: the run did not get its time within {max_wall}");
                    return Err(Error::new(error));
                }
                first => return Ok(first),
            }
        }
        Ok(First::Stop(Stop::Timeout))
    }

    /// For an idle run, which is left going if it is `wanted` first. An end that has begun is seen through, or its
    /// cause would be lost.
    pub async fn until_end_unless(
        &mut self,
        mut watch: Watch<'_>,
        wanted: impl Future<Output = ()>,
    ) -> Result<Option<Ended>> {
        self.next_poll.get_or_insert_with(|| Instant::now() + POLL);
        match self.race(&mut watch, wanted).await? {
            First::Wanted(()) => Ok(None),
            first => Ok(Some(self.end(&watch, first).await)),
        }
    }

    /// For a run that is not executing.
    pub async fn check_disk(&mut self) -> Option<Breach> {
        self.disk.check(async { WriteCount::NotAsked }).await
    }

    /// Serves the run until something happens to it, or it is `wanted`.
    pub async fn race<T>(
        &mut self,
        watch: &mut Watch<'_>,
        wanted: impl Future<Output = T>,
    ) -> Result<First<T>> {
        let Self { confined, disk, next_poll, is_asleep } = self;
        let deadline = confined.install_clock.deadline(watch.timeout.0);
        let cpu_clock = watch.policy.limits.cpu_time.zip(confined.sandbox.cpu_clock());
        let (ask, mut asked) = mpsc::channel(1);
        let count_writes = async || {
            let (answer, answered) = oneshot::channel();
            let _ = ask.send(answer).await;
            answered.await.ok().flatten().map_or(WriteCount::Hidden, WriteCount::Bytes)
        };
        let polling = async {
            while let Some(due) = *next_poll
                && (disk.is_needed() || cpu_clock.is_some())
            {
                sleep_until(due).await;
                if cpu_clock.as_ref().is_some_and(|(max, clock)| clock() > max.0) {
                    return Stop::CpuTime;
                }
                if let Some(breach) = disk.check(count_writes()).await {
                    return Stop::Disk(breach);
                }
                *next_poll = (!*is_asleep).then(|| Instant::now() + POLL);
            }
            std::future::pending().await
        };
        tokio::pin!(deadline, polling, wanted);
        loop {
            tokio::select! {
                biased;
                value = &mut wanted => return Ok(First::Wanted(value)),
                milestone = confined.next() => return milestone.map(First::Milestone),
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
    pub async fn end<T>(&mut self, watch: &Watch<'_>, first: First<T>) -> Ended {
        let (mut stop, mut ending) = match first {
            First::Stop(cause) => (Some(cause), None),
            First::Milestone(Milestone::Ended(ending)) => (None, Some(ending)),
            _ => (None, None),
        };
        // At this signal a runner writes out an unfinished line, or just ends. A streamed command has no runner.
        if stop == Some(Stop::Timeout) && watch.signals.is_none() {
            self.confined.sandbox.order(&Order::Signal(libc::SIGPWR)).await;
            ending = timeout(FLUSH_WITHIN, self.confined.ending()).await.ok().and_then(Result::ok);
        }
        let ending = match ending {
            Some(ending) => {
                self.confined.flush().await;
                ending
            }
            None => self.stop().await,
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

    pub fn report(&self, watch: &Watch<'_>, ending: Ending, stop: Option<Stop>) -> Ended {
        Ended {
            ending,
            network: self.confined.network_report(),
            tools: self.confined.tool_report(),
            stop,
            timeout: watch.timeout,
        }
    }
}
