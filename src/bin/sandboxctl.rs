//! The `sandboxctl` program.

#![cfg_attr(not(test), no_main)]

sandboxd::link_unwinder!();

#[cfg(not(test))]
sandboxd::plain_main!(sandboxd::cli::control_main);
