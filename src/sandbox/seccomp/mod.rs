//! The seccomp filter: rules as data, resolved for a plan and compiled to one BPF program.
//!
//! A refused call is held for init, which names it in the result and answers with an errno. Allowed calls
//! never leave the kernel.

mod allowed;
mod arch;
mod bpf;
mod init_filter;
mod rule;
mod rules;
mod table;
#[cfg(test)]
mod tests;

pub use init_filter::INIT_FILTER;
pub use rule::Action;
pub use rules::{PATH_CALLS, PathArg, Use};
pub use table::SyscallTable;

pub use super::plan::SyscallOverrides;
