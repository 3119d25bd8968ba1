//! A call that ends before its code does.

use super::outcome::{Denial, DenialKind, Outcome, Verdict};
use crate::error::{Error, ErrorKind};

/// Why a call was refused or cut short. It becomes the call's [`Outcome`], or an [`Error`] where there is no call.
#[derive(Debug)]
pub struct Failure(Box<Outcome>);

impl Failure {
    pub fn new(verdict: Verdict, error: impl Into<Error>) -> Self {
        Self::of_run(Outcome { outcome: verdict, ..Outcome::default() }, error)
    }

    /// For a sandbox that got as far as an `outcome` of its own.
    pub fn of_run(outcome: Outcome, error: impl Into<Error>) -> Self {
        let cause = error.into();
        Self(Box::new(Outcome { error: Some(cause.to_string()), cause: Some(Box::new(cause)), ..outcome }))
    }

    pub fn refused(error: impl Into<Error>) -> Self {
        Self::new(Verdict::Refused, error)
    }

    /// A refusal for the limit whose key is `target`.
    pub fn at_limit(target: &str, error: impl Into<Error>, hint: &str) -> Self {
        Self::refused(error).with_denial(Denial::new(DenialKind::Limit, target, hint))
    }

    pub fn cancelled() -> Self {
        Self::new(Verdict::Cancelled, "the run was cancelled")
    }

    pub fn with_denial(mut self, denial: Denial) -> Self {
        self.0.denials.push(denial);
        self
    }

    pub fn with_errno(mut self, errno: nix::errno::Errno) -> Self {
        self.0.set_errno(errno);
        self
    }

    pub fn kind(&self) -> ErrorKind {
        self.0.cause.as_ref().map_or(ErrorKind::Other, |cause| cause.kind())
    }

    #[cfg(feature = "http")]
    pub fn outcome(&self) -> &Outcome {
        &self.0
    }

    pub fn verdict(&self) -> Verdict {
        self.0.outcome
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::new(Verdict::SetupFailed, error)
    }
}

impl From<Failure> for Outcome {
    fn from(Failure(outcome): Failure) -> Self {
        *outcome
    }
}

impl From<Failure> for Error {
    fn from(Failure(outcome): Failure) -> Self {
        outcome.to_error().expect("a failure has a cause")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_refusal_becomes_an_error_of_that_kind() {
        let refused = Error::from(Failure::at_limit("max_queued", "the queue is full", "wait"));
        assert_eq!(refused, Error::new("the queue is full").hint("wait").or_kind(ErrorKind::Refused));
        assert_eq!(Error::from(Failure::cancelled()).kind(), ErrorKind::Other);
    }
}
