//! System calls as data, so that a process which is not running this program can make the very same ones.

use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

use nix::errno::Errno;
use nix::sys::resource::Resource;
use serde::Serialize;

/// One call. Only the constructors here make one, and none of them has the kernel write to memory.
#[derive(Debug, Clone, Serialize)]
pub struct Syscall(libc::c_long, Vec<Arg>);

#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "lowercase")]
enum Arg {
    Number(u64),
    /// A pointer to these words.
    Words(Vec<u64>),
    /// A pointer to a `sock_fprog` for these instructions.
    Filter(Vec<u64>),
    /// The Landlock ruleset's descriptor.
    Ruleset(()),
}

impl Syscall {
    fn prctl(option: libc::c_int, value: u64) -> Self {
        Self(libc::SYS_prctl, [option as u64, value, 0, 0, 0].map(Arg::Number).into())
    }

    /// Empties every capability set, for capabilities newer than this program too, and sets `no_new_privs`.
    pub fn drop_privileges() -> Vec<Self> {
        // SAFETY: this prctl takes integers only.
        let exists = |capability: &u64| unsafe { libc::prctl(libc::PR_CAPBSET_READ, *capability, 0usize, 0usize, 0usize) } >= 0;
        let bounding =
            (0..64).take_while(exists).map(|capability| Self::prctl(libc::PR_CAPBSET_DROP, capability));
        // _LINUX_CAPABILITY_VERSION_3 and pid 0. The ambient set empties with the permitted one.
        let others = Self(libc::SYS_capset, vec![Arg::Words(vec![0x2008_0522]), Arg::Words(vec![0; 3])]);
        bounding.chain([others, Self::prctl(libc::PR_SET_NO_NEW_PRIVS, 1)]).collect()
    }

    /// What exec would do by itself.
    pub fn become_dumpable() -> Self {
        Self::prctl(libc::PR_SET_DUMPABLE, 1)
    }

    pub fn new_session() -> Self {
        Self(libc::SYS_setsid, Vec::new())
    }

    pub fn landlock() -> Self {
        Self(libc::SYS_landlock_restrict_self, vec![Arg::Ruleset(()), Arg::Number(0)])
    }

    pub fn rlimit(resource: Resource, value: u64) -> Self {
        Self(
            libc::SYS_prlimit64,
            vec![Arg::Number(0), Arg::Number(resource as u64), Arg::Words(vec![value; 2]), Arg::Number(0)],
        )
    }

    /// With a `listener`, the call returns the descriptor on which the filter's notifications arrive.
    pub fn seccomp(program: &[libc::sock_filter], listener: bool) -> Self {
        // A signal must not restart a call that init has already acted on.
        let flags = if listener {
            libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV
        } else {
            0
        };
        let word = |op: &libc::sock_filter| {
            u64::from(op.code) | u64::from(op.jt) << 16 | u64::from(op.jf) << 24 | u64::from(op.k) << 32
        };
        Self(
            libc::SYS_seccomp,
            vec![
                Arg::Number(libc::SECCOMP_SET_MODE_FILTER.into()),
                Arg::Number(flags),
                Arg::Filter(program.iter().map(word).collect()),
            ],
        )
    }

    /// Makes the call. Returns a seccomp listener if it made one.
    pub fn make(&self, ruleset: Option<BorrowedFd>) -> nix::Result<Option<OwnedFd>> {
        let mut registers = [0u64; 5];
        let mut program = [0u64; 2];
        for (register, arg) in registers.iter_mut().zip(&self.1) {
            *register = match arg {
                Arg::Number(number) => *number,
                Arg::Words(words) => words.as_ptr() as u64,
                Arg::Filter(words) => {
                    program = [words.len() as u64, words.as_ptr() as u64];
                    &raw const program as u64
                }
                Arg::Ruleset(()) => ruleset.ok_or(Errno::EBADF)?.as_raw_fd() as u64,
            };
        }
        let [a, b, c, d, e] = std::hint::black_box((registers, &program)).0;
        // SAFETY: each constructor gives its call buffers of the size that it reads, and they outlive it.
        let returned = Errno::result(unsafe { libc::syscall(self.0, a, b, c, d, e) })?;
        // SAFETY: seccomp with flags, which are only ever those for a listener, returns a new descriptor.
        (self.0 == libc::SYS_seccomp && b != 0).then(|| unsafe { super::new_fd(returned) }).transpose()
    }
}
