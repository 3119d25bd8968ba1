//! Grading: a program is compiled once, and each input gets a fresh sandbox that shares no file with another.

mod checker;
mod compare;
mod compile;
mod grade;
mod program;
mod report;
#[cfg(feature = "http")]
mod single;

pub use compare::{MatchRule, Matcher};
pub use grade::{Case, Expected, Grading};
#[cfg(feature = "http")]
pub use single::{MAX_WHOLE_OUTPUT, NotRun, SingleReport, SingleRun};
