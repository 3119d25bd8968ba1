//! The rules that come before the allow-list: argument checks, and refusals that deserve their own reason.

use nix::errno::Errno::{EAFNOSUPPORT, ENOSYS, EOPNOTSUPP, EPERM, EPROTONOSUPPORT};

use super::rule::Action::{
    self, Allow, AllowWithinProcess, CountMapping, GiveMemfd, Refuse, RefuseProbe, Return, TracePath,
};
use super::rule::SyscallRule;
use super::rule::Test::{self, HasAny, In};

const fn rule(
    calls: &'static [&'static str],
    when: &'static [Test],
    action: Action,
    why: &'static str,
) -> SyscallRule {
    SyscallRule { calls, when, action, why }
}

const ALL: u32 = u32::MAX;

pub const UNLISTED: SyscallRule = rule(&[], &[], Refuse(EPERM), "it is not on the allow-list");
pub const UNKNOWN: SyscallRule =
    rule(&[], &[], Return(libc::ENOSYS), "callers of a new call fall back on this errno");
pub const DENIED_BY_POLICY: SyscallRule = rule(&[], &[], Refuse(EPERM), "`syscalls.deny` lists it");
pub const ALLOWED_BY_POLICY: SyscallRule = rule(&[], &[], Allow, "`syscalls.allow` lists it");
pub const TRACED: SyscallRule = rule(&[], &[], TracePath, "its path is to be explained");

pub const RENAMES: SyscallRule = rule(
    &["rename", "renameat", "renameat2"],
    &[],
    Action::RenameFolder,
    "an overlay cannot rename a host's folder",
);

pub const RELAYED: SyscallRule =
    rule(&[], &[], Action::AskEngine, "the relay must listen at its destination first");

pub const SYSINFO: SyscallRule =
    rule(&["sysinfo"], &[], Action::AnswerSysinfo, "programs size themselves by the memory that it reports");

const SLOWS_INIT: &str = "init shares the payload's uid, and must not be slowed or limited by it";

#[rustfmt::skip]
pub const PROTECT_INIT: &[SyscallRule] = &[
    rule(&["prlimit64", "sched_setaffinity", "sched_setparam", "sched_setscheduler", "sched_setattr"],
        &[In(0, ALL, &[1])], Return(libc::EPERM), SLOWS_INIT),
    rule(&["setpriority"], &[In(1, ALL, &[1])], Return(libc::EPERM), SLOWS_INIT),
    rule(&["setpriority"], &[In(0, ALL, &[libc::PRIO_USER])], Return(libc::EPERM), SLOWS_INIT),
];

const SHARED_ANONYMOUS: u32 = (libc::MAP_SHARED | libc::MAP_ANONYMOUS) as u32;
const THREAD: u32 = libc::CLONE_THREAD as u32;
const FILES: u32 = libc::CLONE_FILES as u32;
const OWN_TABLE: &str = "a thread's own descriptor table would go uncounted";

/// Keeps memory where the watchdog can count it.
#[rustfmt::skip]
pub const COUNT_MEMORY: &[SyscallRule] = &[
    rule(&["mmap"], &[In(3, SHARED_ANONYMOUS, &[SHARED_ANONYMOUS])], CountMapping, "its pages can leave every RSS"),
    rule(&["memfd_create"], &[], GiveMemfd, "a memfd's pages are in no RSS"),
    rule(&["setsockopt"],
        &[In(1, ALL, &[libc::SOL_SOCKET as u32]), In(2, ALL, &[libc::SO_SNDBUF as u32, libc::SO_RCVBUF as u32])],
        Return(0), "buffers are counted at their default size, and the kernel too takes this as a hint"),
    rule(&["fcntl"], &[In(1, ALL, &[libc::F_SETPIPE_SZ as u32]), HasAny(2, !0xffff)], Return(0),
        "pipes are counted at their default size, and programs ask for more only to go faster"),
    rule(&["clone"], &[In(0, THREAD | FILES, &[THREAD])], Return(libc::EINVAL), OWN_TABLE),
    rule(&["close_range"], &[HasAny(2, libc::CLOSE_RANGE_UNSHARE)], Return(libc::EINVAL), OWN_TABLE),
];

#[rustfmt::skip]
pub const UNCOUNTABLE: &[SyscallRule] = &[
    rule(&["shmget", "msgget", "semget"], &[], Refuse(ENOSYS),
        "without a cgroup, System V memory cannot be counted against the limit"),
    rule(&["vmsplice"], &[], RefuseProbe(ENOSYS), "without a cgroup, pages pinned in a pipe cannot be counted"),
];

const NEW_NAMESPACE: u32 = (libc::CLONE_NEWNS
    | libc::CLONE_NEWCGROUP
    | libc::CLONE_NEWUTS
    | libc::CLONE_NEWIPC
    | libc::CLONE_NEWUSER
    | libc::CLONE_NEWPID
    | libc::CLONE_NEWNET) as u32;
const NAMESPACES: &str = "a new namespace gives capabilities, and with them much more of the kernel";

const SET_ID: u32 = libc::S_ISUID | libc::S_ISGID;
const CREATES: u32 = (libc::O_CREAT | (libc::O_TMPFILE & !libc::O_DIRECTORY)) as u32;
const LEAVES_SET_ID: &str = "a setuid or setgid file would keep its power on the host";

/// For a payload that is uid 0 with no capability. Package managers make these calls, and do not check what came of them.
#[rustfmt::skip]
pub const UID_ZERO: &[SyscallRule] = &[
    rule(&["chown", "fchown", "lchown", "fchownat"], &[], Return(0), "every file belongs to the run's one user"),
    rule(&["setuid", "setgid", "setreuid", "setregid", "setresuid", "setresgid", "setgroups", "capset"], &[],
        Return(0), "the run has one user, and no capability to give up"),
    rule(&["chmod", "fchmod"], &[HasAny(1, SET_ID)], Action::DropSetId, LEAVES_SET_ID),
    rule(&["fchmodat", "fchmodat2"], &[HasAny(2, SET_ID)], Action::DropSetId, LEAVES_SET_ID),
];

const INTERNET: Test = In(0, ALL, &[libc::AF_INET as u32, libc::AF_INET6 as u32]);
const STREAM_OR_DATAGRAM: Test = In(1, 0xf, &[libc::SOCK_STREAM as u32, libc::SOCK_DGRAM as u32]);
const TCP_OR_UDP: Test = In(2, ALL, &[0, libc::IPPROTO_TCP as u32, libc::IPPROTO_UDP as u32]);
const NETLINK: Test = In(0, ALL, &[libc::AF_NETLINK as u32]);

const TERMINAL_CONTROL: &[u32] = &[libc::TIOCSTI as u32, libc::TIOCLINUX as u32, libc::TIOCSETD as u32];
/// FS_IOC_RESVSP, FS_IOC_RESVSP64 and FS_IOC_ZERO_RANGE, which are fallocate by another name.
const RESERVE_SPACE: &[u32] = &[0x4030_5828, 0x4030_582a, 0x4030_5839];
const TAKES_DISK: &str = "it takes disk space faster than it can be measured";

/// PTRACE_CONT, GETREGS, ATTACH, DETACH and GETREGSET. With these LeakSanitizer stops its own threads and reads their
/// registers. None of them changes a thread or its calls.
const INSPECT_THREAD: &[u32] = &[7, 12, 16, 17, 0x4204];
const REACHES_IN: &str = "it reaches into another process";

#[rustfmt::skip]
pub const GUARDS: &[SyscallRule] = &[
    rule(&["clone"], &[HasAny(0, NEW_NAMESPACE)], Refuse(EPERM), NAMESPACES),
    rule(&["unshare"], &[In(0, !(libc::CLONE_FS as u32), &[0])], Allow, "a thread may have its own current folder"),
    rule(&["unshare", "setns"], &[], Refuse(EPERM), NAMESPACES),
    rule(&["clone3", "openat2"], &[], Return(libc::ENOSYS),
        "a filter cannot read arguments in memory, and callers fall back to clone and openat"),

    rule(&["chmod", "fchmod", "creat", "mknod"], &[HasAny(1, SET_ID)], Refuse(EPERM), LEAVES_SET_ID),
    rule(&["fchmodat", "fchmodat2", "mknodat"], &[HasAny(2, SET_ID)], Refuse(EPERM), LEAVES_SET_ID),
    rule(&["open"], &[HasAny(2, SET_ID), HasAny(1, CREATES)], Refuse(EPERM), LEAVES_SET_ID),
    rule(&["openat"], &[HasAny(3, SET_ID), HasAny(2, CREATES)], Refuse(EPERM), LEAVES_SET_ID),

    rule(&["socket", "socketpair"], &[In(0, ALL, &[libc::AF_UNIX as u32])], Allow, "sockets between the run's processes"),
    rule(&["socket"], &[INTERNET, STREAM_OR_DATAGRAM, TCP_OR_UDP], Allow, "TCP and UDP, in the run's own network"),
    rule(&["socket"], &[INTERNET, In(2, ALL, &[libc::IPPROTO_MPTCP as u32])], RefuseProbe(EPROTONOSUPPORT),
        "Go's servers try multipath TCP, and do without it"),
    rule(&["socket"], &[NETLINK, In(2, ALL, &[libc::NETLINK_ROUTE as u32])], Allow, "libc lists addresses with it"),
    rule(&["socket"], &[NETLINK], RefuseProbe(EAFNOSUPPORT), "only routing netlink is open"),
    rule(&["socket", "socketpair"], &[], Refuse(EAFNOSUPPORT),
        "only Unix, TCP and UDP sockets are open; other kinds reach little-used kernel code, or the host"),

    rule(&["ioctl"], &[In(1, ALL, TERMINAL_CONTROL)], Refuse(EPERM), "it injects terminal input or loads terminal code"),
    rule(&["ioctl"], &[In(1, 0xffff_fff0, &[0xff00])], Return(libc::ENOTTY), "these turn a pidfd into its namespaces"),
    rule(&["ioctl"], &[In(1, ALL, RESERVE_SPACE)], Return(libc::EOPNOTSUPP), TAKES_DISK),
    rule(&["fallocate"], &[HasAny(1, libc::FALLOC_FL_PUNCH_HOLE as u32)], Allow, "punching a hole frees space"),
    rule(&["fallocate"], &[], RefuseProbe(EOPNOTSUPP), TAKES_DISK),
    rule(&["fcntl"], &[In(1, ALL, &[libc::F_SETLEASE as u32])], Refuse(EPERM),
        "a lease holds up everyone who opens the file, outside the run too"),
    rule(&["sync"], &[], Return(0), "it would flush every disk of the host; fsync still works"),
    rule(&["syncfs"], &[], Allow, "flushing a file system that the run can see"),
    rule(&["personality"], &[In(0, ALL, &[0, libc::ADDR_NO_RANDOMIZE as u32, ALL])], Allow,
        "reading the personality, or setting the default or the fixed layout that sanitizers may need"),

    rule(&["mount", "umount2", "pivot_root", "chroot", "open_tree", "open_tree_attr", "move_mount", "fsopen",
        "fsconfig", "fsmount", "fspick", "mount_setattr"], &[], Refuse(EPERM), "the mounts are the sandbox's boundary"),
    rule(&["ptrace"], &[In(0, ALL, INSPECT_THREAD)], AllowWithinProcess, REACHES_IN),
    rule(&["ptrace", "process_vm_readv", "process_vm_writev", "pidfd_getfd", "kcmp"], &[], Refuse(EPERM), REACHES_IN),
    rule(&["bpf", "perf_event_open", "userfaultfd"], &[], Refuse(EPERM), "it is a common step in kernel exploits"),
    rule(&["add_key", "request_key", "keyctl"], &[], Refuse(EPERM), "keyrings are shared with the host"),
    rule(&["io_uring_setup", "io_uring_enter", "io_uring_register"], &[], RefuseProbe(ENOSYS),
        "its operations bypass this filter"),
    rule(&["io_setup", "name_to_handle_at", "statmount", "listmount", "cachestat", "get_robust_list", "getxattrat",
        "setxattrat", "listxattrat", "removexattrat", "file_getattr", "file_setattr", "memfd_secret"], &[],
        RefuseProbe(ENOSYS), "programs do without it"),
];

#[rustfmt::skip]
pub const TEMPLATE: &[SyscallRule] = &[
    rule(&["setns"], &[In(1, ALL, &[0])], Allow, "without flags it takes no pidfd, so only namespaces that init sent"),
];

/// Where a call keeps a path, and what it does with it.
pub struct PathArg {
    /// The descriptor that a relative path starts from.
    pub folder: Option<usize>,
    pub path: usize,
    pub usage: Use,
}

#[derive(Clone, Copy)]
pub enum Use {
    Read,
    /// Changes an existing file.
    Change,
    /// Adds a name, unless it exists.
    Create,
    /// Removes or replaces a name.
    Name,
    Open {
        flags: usize,
    },
}

const fn plain(path: usize, usage: Use) -> PathArg {
    PathArg { folder: None, path, usage }
}

const fn at(folder: usize, usage: Use) -> PathArg {
    PathArg { folder: Some(folder), path: folder + 1, usage }
}

pub const PATH_CALLS: &[(&[&str], PathArg)] = &[
    (&["open"], plain(0, Use::Open { flags: 1 })),
    (&["openat"], at(0, Use::Open { flags: 2 })),
    (&["stat", "lstat", "access", "execve", "chdir", "readlink", "statfs"], plain(0, Use::Read)),
    (
        &["newfstatat", "fstatat", "statx", "faccessat", "faccessat2", "execveat", "readlinkat"],
        at(0, Use::Read),
    ),
    (&["chmod", "chown", "truncate"], plain(0, Use::Change)),
    (&["fchmodat", "fchmodat2", "fchownat", "utimensat"], at(0, Use::Change)),
    (&["mkdir", "mknod"], plain(0, Use::Create)),
    (&["mkdirat", "mknodat"], at(0, Use::Create)),
    (&["link", "symlink"], plain(1, Use::Create)),
    (&["symlinkat"], at(1, Use::Create)),
    (&["linkat"], at(2, Use::Create)),
    (&["creat", "unlink", "rmdir", "rename"], plain(0, Use::Name)),
    (&["rename"], plain(1, Use::Name)),
    (&["unlinkat", "renameat", "renameat2"], at(0, Use::Name)),
    (&["renameat", "renameat2"], at(2, Use::Name)),
];
