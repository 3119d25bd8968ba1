//! Making, signalling and waiting for processes.

use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::panic::{AssertUnwindSafe, catch_unwind};

use nix::errno::Errno;
use nix::sched::{CloneFlags, unshare};
use nix::sys::signal::Signal;
use nix::unistd::Pid;

use super::new_fd;

const CLONE_INTO_CGROUP: u64 = 1 << 33;
const KCMP_FILE: libc::c_int = 0;
const KCMP_VM: libc::c_int = 1;
const LANDLOCK_CREATE_RULESET_VERSION: u32 = 1;

/// Forks into new `namespaces` and a `cgroup`. The child runs `child` and exits; the parent gets its pidfd.
///
/// Fails with EINVAL in a process with threads, whose child could not safely allocate.
pub fn fork(
    namespaces: CloneFlags,
    cgroup: Option<BorrowedFd>,
    child: impl FnOnce(),
) -> nix::Result<(Pid, OwnedFd)> {
    // Changes nothing, and succeeds only for a lone thread.
    unshare(CloneFlags::CLONE_THREAD)?;
    let mut pidfd: libc::c_int = -1;
    // SAFETY: `clone_args` is all integers.
    let mut args: libc::clone_args = unsafe { std::mem::zeroed() };
    let shared = CloneFlags::CLONE_VM | CloneFlags::CLONE_FILES;
    args.flags = ((namespaces - shared).bits() | libc::CLONE_PIDFD) as u64;
    args.pidfd = &raw mut pidfd as u64;
    args.exit_signal = libc::SIGCHLD as u64;
    if let Some(cgroup) = cgroup {
        args.flags |= CLONE_INTO_CGROUP;
        args.cgroup = cgroup.as_raw_fd() as u64;
    }
    // SAFETY: the child shares no memory or descriptor table, and no other thread holds a lock.
    match Errno::result(unsafe { libc::syscall(libc::SYS_clone3, &args, size_of_val(&args)) })? {
        0 => exit(catch_unwind(AssertUnwindSafe(child)).map_or(101, |()| 0)),
        // SAFETY: CLONE_PIDFD stored a new descriptor in `pidfd`.
        pid => Ok((Pid::from_raw(pid as i32), unsafe { new_fd(pidfd.into()) }?)),
    }
}

/// Forks a child for this process's parent to reap. It runs `child` and exits.
///
/// Unlike [`fork`], it makes only calls that a payload may. Fails with EINVAL in a process with threads.
pub fn fork_sibling(child: impl FnOnce()) -> nix::Result<Pid> {
    // A folder has two links more than it has folders.
    if nix::sys::stat::stat("/proc/self/task")?.st_nlink != 2 + 1 {
        return Err(Errno::EINVAL);
    }
    let flags = (libc::CLONE_PARENT | libc::SIGCHLD) as libc::c_ulong;
    // SAFETY: the child shares no memory or descriptor table, and no other thread holds a lock.
    match Errno::result(unsafe { libc::syscall(libc::SYS_clone, flags, 0usize, 0usize, 0usize, 0usize) })? {
        0 => exit(catch_unwind(AssertUnwindSafe(child)).map_or(101, |()| 0)),
        pid => Ok(Pid::from_raw(pid as i32)),
    }
}

/// Closes all descriptors above standard error but `kept`, in a forked child that never returns to their owners.
pub fn close_other_descriptors(kept: &[BorrowedFd]) -> nix::Result<()> {
    let mut ends: Vec<u32> = kept.iter().map(|fd| fd.as_raw_fd() as u32).chain([u32::MAX]).collect();
    ends.sort_unstable();
    let mut first = 3;
    for end in ends {
        if first < end {
            // SAFETY: children leave by exec or `_exit`, so no owner uses or closes these numbers again.
            Errno::result(unsafe { libc::syscall(libc::SYS_close_range, first, end - 1, 0) })?;
        }
        first = first.max(end.saturating_add(1));
    }
    Ok(())
}

/// Ends the process without running exit handlers.
pub fn exit(status: i32) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(status) }
}

/// Signals the process behind a pidfd, which cannot have been replaced by another.
pub fn send_signal(pidfd: BorrowedFd, signal: Signal) -> nix::Result<()> {
    // SAFETY: with a null `siginfo` the call reads no memory.
    Errno::result(unsafe {
        libc::syscall(libc::SYS_pidfd_send_signal, pidfd.as_raw_fd(), signal as i32, 0usize, 0)
    })
    .map(drop)
}

/// How a child changed state. Unlike nix's `WaitStatus`, it can name a real-time signal.
#[derive(Debug, Clone, Copy)]
pub enum Change {
    Exited(u8),
    Killed(i32),
    Stopped(i32),
}

/// Waits for any child, and returns what it and its reaped children used. `None` under WNOHANG.
pub fn wait_any(flags: libc::c_int) -> nix::Result<Option<(Pid, Change, libc::rusage)>> {
    let mut status = 0;
    // SAFETY: `rusage` is all integers.
    let mut usage: libc::rusage = unsafe { std::mem::zeroed() };
    // SAFETY: wait4 writes one int and one `rusage`.
    let pid = Errno::result(unsafe { libc::wait4(-1, &mut status, flags | libc::__WALL, &mut usage) })?;
    let change = match status {
        _ if libc::WIFEXITED(status) => Change::Exited(libc::WEXITSTATUS(status) as u8),
        _ if libc::WIFSTOPPED(status) => Change::Stopped(libc::WSTOPSIG(status)),
        _ => Change::Killed(libc::WTERMSIG(status)),
    };
    Ok((pid != 0).then_some((Pid::from_raw(pid), change, usage)))
}

/// Gives every signal its default action. An ignored signal would otherwise stay ignored across exec.
pub fn default_signal_actions() {
    for signal in 1..=libc::SIGRTMAX() {
        // SAFETY: SIG_DFL installs no handler.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
}

/// Has the kernel reap this process's children, or stop doing so.
pub fn reap_automatically(on: bool) {
    // SAFETY: neither action installs a handler.
    unsafe { libc::signal(libc::SIGCHLD, if on { libc::SIG_IGN } else { libc::SIG_DFL }) };
}

pub fn open_pidfd(pid: Pid) -> nix::Result<OwnedFd> {
    // SAFETY: pidfd_open takes integers, and returns a new descriptor.
    unsafe { new_fd(libc::syscall(libc::SYS_pidfd_open, pid.as_raw(), 0)) }
}

/// A copy of a descriptor of the process behind `pidfd`.
pub fn copy_descriptor(pidfd: BorrowedFd, number: i32) -> nix::Result<OwnedFd> {
    // SAFETY: pidfd_getfd takes integers, and returns a new descriptor.
    unsafe { new_fd(libc::syscall(libc::SYS_pidfd_getfd, pidfd.as_raw_fd(), number, 0)) }
}

/// Another process's hard limit.
pub fn limit_of(pid: Pid, resource: libc::__rlimit_resource_t) -> nix::Result<u64> {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: with no new limit, prlimit only writes one `rlimit`.
    Errno::result(unsafe { libc::prlimit(pid.as_raw(), resource, std::ptr::null(), &mut limit) })
        .map(|_| limit.rlim_max)
}

/// Sets another process's soft and hard limit to `value`, or to its hard limit if that is less.
pub fn lower_limit(pid: Pid, resource: libc::__rlimit_resource_t, value: u64) -> nix::Result<()> {
    let value = value.min(limit_of(pid, resource)?);
    let limit = libc::rlimit { rlim_cur: value, rlim_max: value };
    // SAFETY: with no place for the old limit, prlimit only reads one `rlimit`.
    Errno::result(unsafe { libc::prlimit(pid.as_raw(), resource, &limit, std::ptr::null_mut()) }).map(drop)
}

/// Whether two processes have one address space, as after vfork.
pub fn share_memory(a: i32, b: i32) -> bool {
    // SAFETY: KCMP_VM takes integers only.
    unsafe { libc::syscall(libc::SYS_kcmp, a, b, KCMP_VM, 0usize, 0usize) == 0 }
}

/// Whether a descriptor number is the same open file in two processes, as after fork.
pub fn share_file(a: i32, b: i32, number: u64) -> bool {
    // SAFETY: KCMP_FILE takes integers only.
    unsafe { libc::syscall(libc::SYS_kcmp, a, b, KCMP_FILE, number, number) == 0 }
}

/// Gives a thread the lowest priority.
pub fn deprioritise(thread: i32) -> nix::Result<()> {
    // SAFETY: setpriority takes integers only.
    Errno::result(unsafe { libc::setpriority(libc::PRIO_PROCESS, thread as libc::id_t, 19) }).map(drop)
}

/// Asks for the shortest time slice, with which a waking thread goes ahead of busy ones (Linux 6.12).
pub fn request_short_slice() -> nix::Result<()> {
    // SAFETY: `sched_attr` is all integers, and the kernel reads the `size` bytes of it.
    unsafe {
        let mut wanted: libc::sched_attr = std::mem::zeroed();
        wanted.size = size_of_val(&wanted) as u32;
        wanted.sched_nice = libc::getpriority(libc::PRIO_PROCESS, 0);
        wanted.sched_runtime = 100_000;
        Errno::result(libc::syscall(libc::SYS_sched_setattr, 0, &wanted, 0)).map(drop)
    }
}

/// The kernel's Landlock ABI version.
pub fn landlock_abi() -> nix::Result<u32> {
    // SAFETY: asking for the version reads no memory.
    let abi = unsafe {
        libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, LANDLOCK_CREATE_RULESET_VERSION)
    };
    Errno::result(abi).map(|abi| abi as u32)
}
