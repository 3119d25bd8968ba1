//! The last steps of confinement. They are data, which a payload of ours and a template's child both follow.

use std::os::fd::{BorrowedFd, OwnedFd};

use nix::sys::resource::{Resource, getrlimit};

use super::failure::{During, SetupFailure, Step};
use super::plan::Plan;
use super::seccomp::{INIT_FILTER, SyscallTable};
use crate::sys::recipe::Syscall;

type Steps = Vec<(Step, Syscall)>;

/// Worked out in a launcher, once for all plans with the same terms.
pub struct Confinement {
    pub table: SyscallTable,
    /// For init, and so for what it forks.
    pub privileges: Steps,
    pub init: Steps,
    pub payload: Steps,
}

impl Confinement {
    pub fn new(plan: &Plan) -> Self {
        let table = SyscallTable::for_payload(plan);
        let mut payload = vec![(Step::Fork, Syscall::new_session()), (Step::Landlock, Syscall::landlock())];
        payload.extend(rlimits(plan).map(|call| (Step::Rlimits, call)));
        // Last: a policy may deny calls used above.
        payload.push((Step::Seccomp, Syscall::seccomp(&table.compile(), true)));
        Self {
            table,
            privileges: Syscall::drop_privileges()
                .into_iter()
                .map(|call| (Step::Capabilities, call))
                .collect(),
            init: vec![(Step::Seccomp, Syscall::seccomp(&INIT_FILTER, false))],
            payload,
        }
    }

    /// For a process that has just joined a sandbox's namespaces with all capabilities, and leads its own session.
    pub fn for_newcomer(&self) -> Vec<Syscall> {
        let payload = self.payload.iter().filter(|(step, _)| *step != Step::Fork);
        let steps = self.privileges.iter().chain(payload).map(|(_, call)| call.clone());
        [Syscall::become_dumpable()].into_iter().chain(steps).collect()
    }
}

/// Takes the steps. Returns the seccomp listener, if the last one makes it.
pub fn follow(steps: &Steps, ruleset: Option<BorrowedFd>) -> Result<Option<OwnedFd>, SetupFailure> {
    steps.iter().try_fold(None, |_, (step, call)| call.make(ruleset).during(step.clone()))
}

/// All but the one on open files, which init sets.
fn rlimits(plan: &Plan) -> impl Iterator<Item = Syscall> {
    let wanted = [
        // Counted for this user namespace alone.
        (Resource::RLIMIT_NPROC, plan.max_tasks()),
        (Resource::RLIMIT_FSIZE, plan.limits.disk),
        // 1, unlike 0, also keeps a crash from the host's core dump handler. See core(5).
        (Resource::RLIMIT_CORE, 1),
        (Resource::RLIMIT_MSGQUEUE, 256 << 10),
        (Resource::RLIMIT_SIGPENDING, 1024),
        (Resource::RLIMIT_MEMLOCK, 1 << 20),
        (Resource::RLIMIT_NICE, 0),
        (Resource::RLIMIT_RTPRIO, 0),
    ];
    wanted.into_iter().map(|(resource, value)| {
        Syscall::rlimit(resource, getrlimit(resource).map_or(value, |(_, most)| value.min(most)))
    })
}
