//! Gathers the results of a call's cases into its outcome.

use super::program::MAX_RECORDED;
use crate::protocol::{Capture, CaseResult, CaseVerdict, Denial, Failure, Outcome, Verdict, label};

/// What all the cases' outputs may take in one result.
const MAX_SHOWN: u64 = 4 << 20;

/// Of one case's output, for a model.
const MAX_SHOWN_TO_MODEL: u64 = 4 << 10;

const MAX_DENIALS: usize = 8;

/// A case that has been judged.
pub struct Judged {
    pub verdict: CaseVerdict,
    /// Its output was compared, and was right.
    pub is_match: bool,
    pub outcome: Outcome,
}

pub struct Scoreboard {
    cases: Vec<CaseResult>,
    /// The bytes to show of each case's standard output and error.
    pub shown: [u64; 2],
    pub done: usize,
    denials: Vec<Denial>,
    tool_calls: u64,
    tool_records: Vec<serde_json::Value>,
}

impl Scoreboard {
    /// `max_output` is the policy's limit on one stream.
    pub fn new(count: usize, max_output: u64, is_for_model: bool) -> Self {
        let share = MAX_SHOWN / count as u64;
        let max = if is_for_model { max_output.min(MAX_SHOWN_TO_MODEL) } else { max_output };
        Self {
            cases: vec![CaseResult::default(); count],
            shown: [share / 2, share / 4].map(|share| share.min(max)),
            done: 0,
            denials: Vec::new(),
            tool_calls: 0,
            tool_records: Vec::new(),
        }
    }

    pub fn add(&mut self, index: usize, Judged { verdict, is_match, mut outcome }: Judged) {
        self.done += 1;
        self.tool_calls += outcome.tool_calls;
        self.tool_records.append(&mut outcome.tool_records);
        self.tool_records.truncate(MAX_RECORDED);
        let Outcome { cpu_ms, peak_memory_bytes, .. } = outcome;
        let case = &mut self.cases[index];
        *case = CaseResult { verdict, cpu_ms, peak_memory_bytes, ..CaseResult::default() };
        if is_match {
            return;
        }
        for denial in outcome.denials.drain(..) {
            if self.denials.len() < MAX_DENIALS && self.denials.iter().all(|own| own.target != denial.target)
            {
                self.denials.push(denial);
            }
        }
        case.exit_code = outcome.exit_code;
        case.error = outcome.error.as_ref().map(|error| Capture::cut(error, 0, self.shown[1]).0);
        case.stdout = outcome.stdout.take();
        case.stderr = outcome.stderr.take();
        case.truncated = std::mem::take(&mut outcome.truncated);
    }

    /// The cases from `judged` on are skipped, whether or not they ran. `fault` is what stopped the call, if anything did.
    pub fn finish(mut self, judged: usize, fault: Option<Failure>) -> Outcome {
        self.cases[judged..].fill(CaseResult::default());
        let count = |verdict| self.cases.iter().filter(|case| case.verdict == verdict).count();
        let passed = count(CaseVerdict::Ok);
        let mut failed = (1..).zip(&self.cases).filter(|(_, case)| case.verdict != CaseVerdict::Ok);
        let mut outcome = match (fault, failed.next()) {
            (Some(fault), _) => Outcome::from(fault),
            (None, None) => Outcome { outcome: Verdict::Ok, exit_code: Some(0), ..Outcome::default() },
            (None, Some((number, first))) => {
                let total = self.cases.len();
                let error =
                    format!("{passed} of {total} cases passed; case {number} is `{}`", label(first.verdict));
                Outcome { exit_code: Some(1), ..Outcome::failed(Verdict::Error, error) }
            }
        };
        outcome.denials.append(&mut self.denials);
        outcome.cpu_ms = (self.cases.iter().map(|case| case.cpu_ms).sum::<f64>() * 1000.0).round() / 1000.0;
        outcome.peak_memory_bytes = self.cases.iter().map(|case| case.peak_memory_bytes).max().unwrap_or(0);
        outcome.tool_calls = self.tool_calls;
        outcome.tool_records = self.tool_records;
        outcome.passed = Some(passed as u64);
        outcome.cases = self.cases;
        outcome
    }
}
