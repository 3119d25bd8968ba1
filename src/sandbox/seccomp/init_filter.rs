//! Init's own filter: a plain allow-list that holds no call, compiled by seccompiler.
//!
//! seccompiler kills a process that calls through another architecture's ABI. It has no check for x32, whose numbers
//! have bit 30 set. An allow-list needs none, since they equal no listed number.

use std::sync::LazyLock;

use seccompiler::{BpfProgram, SeccompAction, SeccompFilter, TargetArch};

use super::arch::Arch;
use super::{allowed, bpf};

/// Compiled once in the launcher. Each init inherits it.
pub static INIT_FILTER: LazyLock<Vec<libc::sock_filter>> = LazyLock::new(|| compile(Arch::NATIVE));

pub(super) fn compile(arch: Arch) -> Vec<libc::sock_filter> {
    let numbers = allowed::INIT.calls.iter().filter_map(|name| arch.number(name));
    let calls = numbers.map(|number| (number.into(), Vec::new())).collect();
    // libc and the standard library fall back to older calls on this errno.
    let otherwise = SeccompAction::Errno(libc::ENOSYS as u32);
    let filter = SeccompFilter::new(calls, otherwise, SeccompAction::Allow, target(arch));
    // As it comes, with five instructions a call, it would add half a millisecond to each sandbox.
    bpf::shorten(&to_program(filter.expect("the two actions differ")))
}

pub(super) fn target(arch: Arch) -> TargetArch {
    match arch {
        Arch::X86_64 => TargetArch::x86_64,
        Arch::Aarch64 => TargetArch::aarch64,
    }
}

pub(super) fn to_program(filter: SeccompFilter) -> Vec<libc::sock_filter> {
    let program = BpfProgram::try_from(filter).expect("the filter is within the kernel's limit on length");
    program.iter().map(|op| libc::sock_filter { code: op.code, jt: op.jt, jf: op.jf, k: op.k }).collect()
}
