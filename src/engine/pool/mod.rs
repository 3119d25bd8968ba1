//! Sandboxes that are built ahead of their calls. The pool follows demand, and each sandbox serves one run.

mod builder;
mod parking;
mod replicas;
mod shelves;
mod templates;

pub use parking::{Pool, Ready, may_park};
