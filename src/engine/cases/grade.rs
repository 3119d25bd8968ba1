//! The path of a call with cases.

use std::sync::atomic::{AtomicUsize, Ordering};

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::checker::{self, MAX_CHECKED};
use super::compare::Matcher;
use super::compile::{Compiled, Grants, admit, compile};
use super::program::{FinishedRun, Input, Program};
use super::report::{Judged, Scoreboard};
use crate::engine::admission::{Call, Caller, Progress, Ticket};
use crate::engine::denials;
use crate::engine::facade::Engine;
use crate::engine::parts::Parts;
use crate::engine::request::Request;
use crate::error::Error;
use crate::protocol::{Capture, CaseVerdict, Failure, Outcome, Verdict};

/// Cases under way at once. A second one uses the core while the first waits for its sandbox.
const RUNS_PER_CORE: usize = 2;

/// A program, with the inputs to run it on.
pub struct Grading {
    /// Its limits are those of each case.
    pub request: Request,
    /// At least one.
    pub cases: Vec<Case>,
    /// It must have [`Self::checker_arguments`].
    pub checker: Option<Request>,
    pub stops_on_failure: bool,
    /// About how many bytes the cases take.
    pub size: usize,
}

pub struct Case {
    pub stdin: String,
    pub expected: Expected,
}

pub enum Expected {
    Anything,
    Output(Matcher),
    /// The checker decides, and is given this text.
    Checked(String),
}

/// What the workers of one call share.
struct Grader<'a> {
    grading: &'a Grading,
    program: &'a Program<'a>,
    checker: Option<&'a Program<'a>>,
    progress: &'a Progress,
    board: Mutex<Scoreboard>,
    next: AtomicUsize,
    /// The cases from this one on are not wanted.
    end: watch::Sender<usize>,
    fault: Mutex<Option<Failure>>,
    /// Fires when the call is cancelled, or at a fault.
    stop: CancellationToken,
    /// Fires then too, and once there is no case left to begin.
    exhausted: CancellationToken,
}

impl Grading {
    pub fn checker_arguments() -> Vec<String> {
        checker::arguments()
    }
}

impl Engine {
    pub(crate) async fn grade_as(
        &self,
        caller: &Caller,
        grading: Grading,
        cancel: &CancellationToken,
    ) -> Outcome {
        let mut call = self.open_call(caller, "execute_code", grading.request.code.as_bytes());
        let done = call.link(cancel).during(grade(&self.parts, &mut call, &grading)).await;
        call.close(done.unwrap_or_else(Outcome::from), false)
    }
}

async fn grade(parts: &Parts, call: &mut Call<'_>, grading: &Grading) -> Result<Outcome, Failure> {
    let request = &grading.request;
    let requests = Vec::from_iter([request].into_iter().chain(&grading.checker));
    let size = grading.size + requests.iter().map(|request| request.size()).sum::<usize>();
    let Grants { run, tools, ticket } = admit(parts, call, &requests, size).await?;

    let mut checker = None;
    if let Some(request) = &grading.checker {
        let Compiled { outcome, program } = compile(parts, call, request, &tools, &tools).await?;
        let cause = outcome.and_then(|outcome| outcome.error).unwrap_or_default();
        checker = Some(program.ok_or_else(|| Error::new(format!("the checker cannot be used: {cause}")))?);
    }
    let Compiled { outcome: compiled, program } = compile(parts, call, request, &tools, &run).await?;
    let compiled = compiled.unwrap_or_default();
    let Some(program) = program else { return Ok(compiled) };

    let count = grading.cases.len();
    let stop = call.cancel.child_token();
    let grader = Grader {
        grading,
        program: &program,
        checker: checker.as_ref(),
        progress: &run.progress,
        board: Mutex::new(Scoreboard::new(count, run.policy.limits.output.0, request.is_for_model)),
        next: AtomicUsize::new(0),
        end: watch::Sender::new(count),
        fault: Mutex::default(),
        exhausted: stop.child_token(),
        stop,
    };
    grader.run_all(parts, ticket).await;

    let end = *grader.end.borrow();
    let fault = grader.fault.into_inner().or_else(|| call.cancel.is_cancelled().then(Failure::cancelled));
    let mut outcome = grader.board.into_inner().finish(end, fault);
    program.add_to_record(&mut call.record);
    // A missing module is told from what a failed case printed.
    let failed = outcome.cases.iter().find(|case| case.verdict == CaseVerdict::Error);
    outcome.stderr = failed.and_then(|case| case.stderr.clone());
    outcome.denials.extend(denials::of_packages(&outcome, &run.policy, request));
    program.report_packages(&mut outcome);
    outcome.stderr = compiled.stderr;
    outcome.installed.extend(compiled.installed);
    parts.planner.installs.add_damage_notices(&run, &mut outcome);
    Ok(outcome)
}

impl Grader<'_> {
    /// One worker has the call's slot. The others queue for one for each case, as calls of their own would.
    async fn run_all(&self, parts: &Parts, mut ticket: Ticket) {
        let claim = ticket.further_claim();
        let first = async move {
            while self.run_next().await {
                ticket.give_way();
                self.exhausted.run_until_cancelled(ticket.admitted()).await;
            }
        };
        let further = async || {
            while let Some(mut ticket) = parts.admission.queue.join(claim.clone())
                && self.exhausted.run_until_cancelled(ticket.admitted()).await.is_some()
                && self.run_next().await
            {}
        };
        let workers = self.grading.cases.len().min(RUNS_PER_CORE * parts.planner.host.machine.cores);
        tokio::join!(biased; first, join_all((1..workers).map(|_| further())));
    }

    /// Returns whether there may be more to do.
    async fn run_next(&self) -> bool {
        let index = self.next.fetch_add(1, Ordering::Relaxed);
        let mut end = self.end.subscribe();
        let count = *end.borrow();
        if index + 1 >= count {
            self.exhausted.cancel();
        }
        if index >= count || self.stop.is_cancelled() {
            return false;
        }
        let is_unwanted = async { end.wait_for(|end| *end <= index).await.is_ok() };
        let judged = tokio::select! {
            judged = self.judge(&self.grading.cases[index]) => judged,
            _ = is_unwanted => return false,
        };
        match judged {
            Ok(judged) => self.note(index, judged),
            Err(fault) => {
                self.fault.lock().get_or_insert(fault);
                self.stop.cancel();
            }
        }
        !self.exhausted.is_cancelled()
    }

    fn note(&self, index: usize, judged: Judged) {
        // Earlier cases still finish, so that the result does not depend on which was quicker.
        if self.grading.stops_on_failure && judged.verdict != CaseVerdict::Ok {
            self.end.send_modify(|end| *end = (index + 1).min(*end));
            self.exhausted.cancel();
        }
        let mut board = self.board.lock();
        board.add(index, judged);
        self.progress.say(format!("{} of {} cases are done", board.done, self.grading.cases.len()));
    }

    async fn judge(&self, case: &Case) -> Result<Judged, Failure> {
        let shown = self.board.lock().shown;
        let mut input = Input { stdin: &case.stdin, keep: shown, ..Input::default() };
        match &case.expected {
            Expected::Anything => {}
            Expected::Output(matcher) => input.expected = Some(matcher),
            Expected::Checked(_) => input.keep[0] = MAX_CHECKED.0,
        }
        let FinishedRun { mut outcome, mut is_match, .. } = self.program.run(&input, &self.stop).await?;
        if let (Expected::Checked(expected), Some(checker)) = (&case.expected, self.checker) {
            let output = outcome.stdout.take().unwrap_or_default();
            let left_out = outcome.truncated.remove("stdout").unwrap_or(0);
            if outcome.outcome == Verdict::Ok && left_out > 0 {
                outcome.outcome = Verdict::Error;
                outcome.error =
                    Some(format!("the output is over {MAX_CHECKED}, the most that a checker takes"));
            } else if outcome.outcome == Verdict::Ok {
                let reason = checker::check(checker, [&case.stdin, &output, expected], &self.stop).await?;
                is_match = reason.is_none();
                outcome.error = reason.filter(|reason| !reason.is_empty());
            }
            let (output, left_out) = Capture::cut(&output, left_out, shown[0]);
            outcome.stdout = Some(output);
            outcome.truncated.extend((left_out > 0).then(|| ("stdout".into(), left_out)));
        }
        let verdict = match outcome.outcome {
            Verdict::Ok if is_match || matches!(case.expected, Expected::Anything) => CaseVerdict::Ok,
            Verdict::Ok => CaseVerdict::Wrong,
            Verdict::Timeout => CaseVerdict::Timeout,
            Verdict::CpuTime => CaseVerdict::CpuTime,
            Verdict::Memory => CaseVerdict::Memory,
            _ => CaseVerdict::Error,
        };
        Ok(Judged { verdict, is_match: is_match && verdict == CaseVerdict::Ok, outcome })
    }
}
