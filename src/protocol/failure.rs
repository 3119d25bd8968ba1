//! A call that ends before its code does.

use super::outcome::{Denial, DenialKind, Outcome, Verdict};
use crate::error::Error;

/// Why a call was refused or cut short. It becomes the call's [`Outcome`], or an [`Error`] where there is no call.
#[derive(Debug)]
pub struct Failure(Box<Details>);

#[derive(Debug)]
struct Details {
    error: Error,
    /// The verdict, the denials, and what the run had used.
    outcome: Outcome,
}

impl Failure {
    pub fn new(verdict: Verdict, error: impl Into<Error>) -> Self {
        Self::of_run(Outcome { outcome: verdict, ..Outcome::default() }, error)
    }

    /// For a sandbox that got as far as an `outcome` of its own.
    pub fn of_run(outcome: Outcome, error: impl Into<Error>) -> Self {
        Self(Box::new(Details { error: error.into(), outcome }))
    }

    pub fn refused(error: impl Into<Error>) -> Self {
        Self::new(Verdict::Refused, error)
    }

    /// A refusal for the limit whose key is `target`.
    pub fn at_limit(target: &str, error: impl Into<Error>, hint: &str) -> Self {
        let denial = Denial { kind: DenialKind::Limit, target: target.into(), hint: hint.into() };
        Self::refused(error).with_denial(denial)
    }

    pub fn cancelled() -> Self {
        Self::new(Verdict::Cancelled, "the run was cancelled")
    }

    pub fn with_denial(mut self, denial: Denial) -> Self {
        self.0.outcome.denials.push(denial);
        self
    }

    pub fn verdict(&self) -> Verdict {
        self.0.outcome.outcome
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::new(Verdict::SetupFailed, error)
    }
}

impl From<Failure> for Outcome {
    fn from(Failure(details): Failure) -> Self {
        Self { error: Some(details.error.to_string()), ..details.outcome }
    }
}

impl From<Failure> for Error {
    fn from(Failure(details): Failure) -> Self {
        let Details { mut error, outcome } = *details;
        error.hint = error.hint.or(outcome.denials.into_iter().next().map(|denial| denial.hint));
        error
    }
}
