//! Named, live interpreters. Between calls a keeper task holds each to its limits, until it is wanted or expires.

mod calls;
mod interpreter;
mod registry;
mod session;

pub use calls::Sessions;
