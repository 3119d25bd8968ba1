//! Runs code written by AI agents, each run in a fresh Linux sandbox.
//!
//! This is the engine behind the `sandboxd` daemon and `sandboxctl`, for use inside your own program:
//!
//! ```no_run
//! use sandboxd::{Config, Engine, Language, Request};
//!
//! # async fn example() -> sandboxd::Result<()> {
//! let engine = Engine::open(Config::load(None)?).await?;
//! let code = "def handler(args): return args['n'] * 2";
//! let request = Request::handler(Language::Python, code, serde_json::json!({ "n": 21 }));
//! let outcome = engine.run(request.policy("strict")).await;
//! assert_eq!(outcome.result, Some(42.into()));
//! engine.shutdown().await;
//! # Ok(())
//! # }
//! ```
//!
//! Sandboxes are forked from a helper process, which is your own executable started again. It is diverted
//! before `main`, so there is nothing to set up, but the crate must be linked into the executable and not
//! into a shared library.

// A connection's future nests every step of a run, which is deeper than the compiler allows by default.
#![recursion_limit = "256"]
// Parts of the engine and the store are there for HTTP alone.
#![cfg_attr(not(feature = "http"), allow(dead_code, unused_imports))]

mod api;
mod blocking;
#[doc(hidden)]
pub mod cli;
mod config;
mod connections;
mod daemon;
mod drafts;
mod egress;
mod engine;
mod error;
mod images;
mod json;
mod languages;
mod packages;
mod paths;
mod policy;
#[cfg(test)]
mod property;
mod protocol;
mod sandbox;
mod skills;
mod store;
mod sys;
mod tools;
mod upstream;

pub use config::Config;
pub use engine::{Engine, Request, Stream};
pub use error::{Error, ErrorKind, Result};
pub use languages::Language;
pub use protocol::{CaseResult, CaseVerdict, Denial, DenialKind, Image, Outcome, Verdict};
