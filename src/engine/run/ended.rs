//! What the end of a run means: its verdict, its usage and its denials.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::egress::NetworkReport;
use crate::engine::denials::{add_tool_calls, of_network};
use crate::engine::disk::Breach;
use crate::error::Error;
use crate::policy::{Policy, Span};
use crate::protocol::denials::{self, error_text};
use crate::protocol::{Capture, Denial, Failure, Outcome, Verdict, milliseconds};
use crate::sandbox::{Ending, Limit, ProcessStatus};

pub const RUNNER_START: Duration = Duration::from_secs(60);

/// Why we ended a run.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Stop {
    Timeout,
    Cancelled,
    Disk(Breach),
    CpuTime,
}

/// A run that has ended.
pub struct Ended {
    pub ending: Ending,
    pub network: NetworkReport,
    pub(super) tools: crate::upstream::CallReport,
    pub(super) stop: Option<Stop>,
    pub(super) timeout: Span,
}

impl Ended {
    /// For a run that ended by itself before it was given its code.
    pub fn early(ending: Ending, timeout: Span) -> Self {
        Self { ending, network: NetworkReport::default(), tools: Default::default(), stop: None, timeout }
    }

    /// For a run that ended before its runner was ready.
    pub(super) fn into_failed_start(self, policy: &Policy, printed: [Capture; 2]) -> Failure {
        let said = printed.map(|capture| capture.finish().0).concat();
        let mut outcome = self.outcome(policy, &said);
        let mut error = outcome.error.take().unwrap_or_else(|| "exited".into());
        if matches!(outcome.outcome, Verdict::Ok | Verdict::Error) {
            outcome.outcome = Verdict::SetupFailed;
            outcome.exit_code = None;
            error = format!("the runtime did not start: {error}\n{said}").trim_end().into();
        }
        Failure::of_run(outcome, error)
    }

    /// A copy for one of several who are told. The reports of traffic go to the first.
    pub(super) fn share(&mut self) -> Self {
        Self {
            ending: self.ending.clone(),
            network: std::mem::take(&mut self.network),
            tools: std::mem::take(&mut self.tools),
            stop: self.stop,
            timeout: self.timeout,
        }
    }

    /// The verdict, usage and denials. `printed` is what the run wrote that may name a limit.
    pub fn outcome(&self, policy: &Policy, printed: &str) -> Outcome {
        let (verdict, exit_code, error) = match self.stopped_for(policy) {
            Some((verdict, exit_code, error)) => (verdict, exit_code, Some(error)),
            None => {
                let (exit_code, error) = describe_status(self.ending.status);
                (if error.is_some() { self.own_failure(printed) } else { Verdict::Ok }, exit_code, error)
            }
        };
        let mut outcome = Outcome {
            outcome: verdict,
            exit_code: Some(exit_code),
            denials: self.denials(policy, printed, error.is_some()),
            error,
            left_running: self.ending.left_running && self.by_itself(),
            cpu_ms: milliseconds(self.ending.cpu_time),
            peak_memory_bytes: self.ending.peak_memory,
            ..Outcome::default()
        };
        add_tool_calls(&mut outcome, &self.tools);
        outcome
    }

    /// The verdict, exit code and error of a run that did not end by itself.
    fn stopped_for(&self, policy: &Policy) -> Option<(Verdict, u8, String)> {
        if let Some(limit) = self.fatal_limit() {
            return Some((verdict_of(limit), 137, self.reached(policy, limit).0));
        }
        Some(match self.stop? {
            Stop::Cancelled => (Verdict::Cancelled, 137, "the run was cancelled".into()),
            Stop::Timeout => (Verdict::Timeout, 124, format!("timed out after {}", self.timeout)),
            _ => (Verdict::Disk, 137, "the host's disk is nearly full".into()),
        })
    }

    fn reached(&self, policy: &Policy, limit: Limit) -> (String, Denial) {
        denials::reached_with_files(policy, limit, self.ending.scratch_bytes)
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
        let too_large = error_text::of_file_size(printed).then_some(Limit::Disk);
        let mut verdicts = self.measured_limits().into_iter().chain(too_large).map(verdict_of);
        verdicts.find(|verdict| *verdict != Verdict::Error).unwrap_or(Verdict::Error)
    }

    /// The limits that the run is known to have reached.
    fn measured_limits(&self) -> BTreeSet<Limit> {
        // A shell passes on its child's signal as a status.
        let too_large = describe_status(self.ending.status).0 == 128 + libc::SIGXFSZ as u8;
        let others = self.fatal_limit().into_iter().chain(too_large.then_some(Limit::Disk));
        self.ending.reached.iter().copied().chain(others).collect()
    }

    fn denials(&self, policy: &Policy, printed: &str, failed: bool) -> Vec<Denial> {
        let mut limits = self.measured_limits();
        // One errno stands for several limits, so the program's word counts only where nothing was measured.
        if limits.is_empty() {
            limits.extend(error_text::limits(printed, &policy.limits));
        }
        let limits = limits.into_iter().map(|limit| self.reached(policy, limit).1);
        let stop = match self.stop {
            Some(Stop::Timeout) => Some(denials::timed_out(policy, self.timeout)),
            Some(Stop::Disk(Breach::Floor)) => Some(denials::disk_floor()),
            _ => None,
        };
        // A runtime's own probing is noise, unless the program went on to complain of it.
        let calls = self.ending.syscalls.iter();
        let calls = calls
            .filter(|refusal| !refusal.probe || error_text::of_missing_feature(printed))
            .map(|refusal| denials::syscall(&policy.name, &policy.syscalls.deny, refusal));
        limits.chain(stop).chain(calls).chain(of_network(policy, &self.network, failed)).collect()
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

pub(super) fn slow_start() -> Failure {
    Error::new(format!("the runtime did not start within {RUNNER_START:?}")).into()
}

/// For a sandbox that gave no ending. The command dies with its init, by SIGKILL.
pub(super) fn killed_from_outside(error: Error) -> Failure {
    let exit_code = Some(128 + libc::SIGKILL as u8);
    Failure::of_run(Outcome { outcome: Verdict::Error, exit_code, ..Outcome::default() }, error)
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
fn describe_status(status: ProcessStatus) -> (u8, Option<String>) {
    match status {
        ProcessStatus::Exited(0) => (0, None),
        ProcessStatus::Exited(code) => (code, Some(format!("exited with status {code}"))),
        ProcessStatus::Signaled(signal) => {
            let name = nix::sys::signal::Signal::try_from(signal)
                .map_or_else(|_| format!("signal {signal}"), |name| name.to_string());
            (128 + signal as u8, Some(format!("killed by {name}")))
        }
        ProcessStatus::NotExecuted(libc::ENOENT) => (127, Some("command not found".into())),
        ProcessStatus::NotExecuted(errno) => {
            (126, Some(format!("cannot execute the command: {}", nix::errno::Errno::from_raw(errno).desc())))
        }
        ProcessStatus::Finished => (128 + libc::SIGSTOP as u8, Some("stopped by SIGSTOP".into())),
        ProcessStatus::Killed => (137, Some("killed".into())),
    }
}
