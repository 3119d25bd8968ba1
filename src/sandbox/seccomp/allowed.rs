//! The allow-list. A name that an architecture lacks is skipped there.

use super::rule::{Action, SyscallRule};

const fn allow(why: &'static str, calls: &'static [&'static str]) -> SyscallRule {
    SyscallRule { calls, when: &[], action: Action::Allow, why }
}

#[rustfmt::skip]
pub const GROUPS: &[SyscallRule] = &[
    allow("reading and writing through open descriptors", &[
        "read", "write", "readv", "writev", "pread64", "pwrite64", "preadv", "pwritev", "preadv2",
        "pwritev2", "lseek", "close", "close_range", "dup", "dup2", "dup3", "fcntl", "flock", "ioctl",
        "pipe", "pipe2", "sendfile", "splice", "tee", "vmsplice", "copy_file_range", "fsync", "fdatasync",
        "sync_file_range", "ftruncate", "fadvise64", "readahead",
    ]),
    allow("files, which the mounts and Landlock confine", &[
        "open", "openat", "creat", "stat", "lstat", "fstat", "newfstatat", "fstatat", "statx", "statfs",
        "fstatfs", "access", "faccessat", "faccessat2", "getdents", "getdents64", "getcwd", "chdir",
        "fchdir", "mkdir", "mkdirat", "rmdir", "unlink", "unlinkat", "rename", "renameat", "renameat2",
        "link", "linkat", "symlink", "symlinkat", "readlink", "readlinkat", "truncate", "chmod", "fchmod",
        "fchmodat", "fchmodat2", "chown", "fchown", "lchown", "fchownat", "umask", "utime", "utimes",
        "futimesat", "utimensat", "mknod", "mknodat",
    ]),
    allow("extended attributes, which cp and tar carry over", &[
        "getxattr", "lgetxattr", "fgetxattr", "listxattr", "llistxattr", "flistxattr", "setxattr",
        "lsetxattr", "fsetxattr", "removexattr", "lremovexattr", "fremovexattr",
    ]),
    allow("a process's own memory", &[
        "brk", "mmap", "munmap", "mremap", "mprotect", "madvise", "msync", "mincore", "mlock", "mlock2",
        "munlock", "mlockall", "munlockall", "membarrier", "memfd_create", "mseal", "map_shadow_stack",
        "pkey_alloc", "pkey_free", "pkey_mprotect", "mbind", "get_mempolicy", "set_mempolicy",
    ]),
    allow("processes and threads, inside the run's pid namespace", &[
        "clone", "fork", "vfork", "execve", "execveat", "exit", "exit_group", "wait4", "waitid", "getpid",
        "getppid", "gettid", "getpgid", "getpgrp", "setpgid", "getsid", "setsid", "set_tid_address",
        "set_robust_list", "rseq", "arch_prctl", "prctl", "futex", "futex_waitv", "futex_wake",
        "futex_wait", "futex_requeue", "pidfd_open", "restart_syscall",
    ]),
    allow("signals, which reach only the run's own processes", &[
        "rt_sigaction", "rt_sigprocmask", "rt_sigreturn", "rt_sigpending", "rt_sigsuspend",
        "rt_sigtimedwait", "rt_sigqueueinfo", "rt_tgsigqueueinfo", "sigaltstack", "kill", "tkill", "tgkill",
        "pidfd_send_signal", "pause", "signalfd", "signalfd4",
    ]),
    allow("waiting for events", &[
        "poll", "ppoll", "select", "pselect6", "epoll_create", "epoll_create1", "epoll_ctl", "epoll_wait",
        "epoll_pwait", "epoll_pwait2", "eventfd", "eventfd2", "inotify_init", "inotify_init1",
        "inotify_add_watch", "inotify_rm_watch",
    ]),
    allow("reading clocks and setting timers", &[
        "time", "gettimeofday", "clock_gettime", "clock_getres", "clock_nanosleep", "nanosleep", "alarm",
        "getitimer", "setitimer", "timer_create", "timer_settime", "timer_gettime", "timer_getoverrun",
        "timer_delete", "timerfd_create", "timerfd_settime", "timerfd_gettime", "times",
    ]),
    allow("sockets, which the network namespace confines", &[
        "bind", "listen", "accept", "accept4", "connect", "getsockname", "getpeername", "sendto",
        "recvfrom", "sendmsg", "recvmsg", "sendmmsg", "recvmmsg", "shutdown", "setsockopt", "getsockopt",
    ]),
    allow("identity, which cannot change with one id mapped and no capability", &[
        "getuid", "geteuid", "getgid", "getegid", "getresuid", "getresgid", "getgroups", "setuid", "setgid",
        "setreuid", "setregid", "setresuid", "setresgid", "setfsuid", "setfsgid", "setgroups", "capget",
        "capset",
    ]),
    allow("scheduling and limits, which can only be lowered", &[
        "sched_yield", "sched_getaffinity", "sched_setaffinity", "sched_getparam", "sched_setparam",
        "sched_getscheduler", "sched_setscheduler", "sched_getattr", "sched_setattr",
        "sched_get_priority_max", "sched_get_priority_min", "sched_rr_get_interval", "getpriority",
        "setpriority", "ioprio_get", "ioprio_set", "getrlimit", "setrlimit", "prlimit64", "getrusage",
        "getcpu",
    ]),
    allow("System V and POSIX IPC, inside the run's IPC namespace", &[
        "shmget", "shmat", "shmdt", "shmctl", "semget", "semop", "semtimedop", "semctl", "msgget", "msgsnd",
        "msgrcv", "msgctl", "mq_open", "mq_unlink", "mq_timedsend", "mq_timedreceive", "mq_notify",
        "mq_getsetattr",
    ]),
    allow("facts about the machine, and random numbers", &[
        "uname", "sysinfo", "getrandom",
    ]),
    allow("a program may confine itself further", &[
        "seccomp", "landlock_create_ruleset", "landlock_add_rule", "landlock_restrict_self",
    ]),
];

#[rustfmt::skip]
pub const INIT: SyscallRule = allow("init reports, reaps, reads /proc and answers held calls; it never starts anything", &[
    "poll", "ppoll", "read", "write", "close", "recvmsg", "sendmsg", "sendto", "recvfrom", "ioctl", "wait4",
    "kill", "openat", "open", "getdents64", "fstat", "newfstatat", "fstatat", "statx", "statfs", "readlink",
    "readlinkat", "access", "faccessat", "faccessat2", "getxattr", "lseek", "fcntl", "memfd_create", "mmap",
    "munmap", "mremap", "brk", "madvise", "clock_gettime", "timerfd_settime", "clock_getres", "exit_group", "kcmp", "pidfd_open", "prlimit64",
    "process_vm_readv", "setpriority", "sched_getaffinity", "getrandom", "uname", "futex", "socket", "bind",
    "listen", "connect", "setsockopt", "restart_syscall", "sysinfo", "process_vm_writev", "pwrite64", "flistxattr",
    "inotify_init1", "inotify_add_watch", "pidfd_getfd", "getsockopt",
    "openat2", "fstatfs", "renameat", "renameat2", "mkdirat", "linkat", "unlinkat", "fchmod", "fchmodat",
]);
