//! Templates: an interpreter that is started once, and forks a child into each new sandbox.
//!
//! To fork into a pid namespace it needs CAP_SYS_ADMIN in a user namespace above the sandbox's. So a template
//! has a launcher of its own, inside that user namespace, and its sandboxes are nested there. The template
//! itself has read-only views, no /proc and no network, and the payload's seccomp filter with `setns` added.

use std::convert::Infallible;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use caps::{CapSet, Capability};
use nix::errno::Errno;
use nix::fcntl::{OFlag, open};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::prctl;
use nix::sys::signal::SigSet;
use nix::sys::stat::Mode;
use nix::unistd::{Pid, chdir, pipe2, setresgid, setresuid};
use serde_json::json;

use super::namespaces::{enter_all_but_mounts, enter_mounts};
use super::{payload, processes, root};
use crate::sandbox::confinement::Confinement;
use crate::sandbox::failure::{During, SetupFailure, Step};
use crate::sandbox::plan::{Plan, TemplatePlan};
use crate::sandbox::protocol::SandboxReport;
use crate::sandbox::seccomp::SyscallTable;
use crate::sandbox::views::OpenViews;
use crate::sandbox::wire;
use crate::sys::recipe::Syscall;
use crate::sys::{fd, process};

/// In the order of joining. The template joins the first, and the payload the rest.
const NAMESPACES: [&str; 7] = ["pid", "user", "mnt", "net", "ipc", "uts", "cgroup"];

/// The template's child is the namespace's second process. It forks again and exits, so that init adopts this one.
const GO_BETWEEN: Pid = Pid::from_raw(2);
const PAYLOAD: Pid = Pid::from_raw(3);

/// A launcher's way to its template.
pub struct TemplateLink {
    pub socket: OwnedFd,
    /// It has run more than our own code.
    pub has_imports: bool,
}

/// The template's first message: what its children must do, and what they then say.
pub fn instructions(template: &TemplatePlan) -> io::Result<Vec<u8>> {
    let steps = Confinement::new(&template.plan).for_newcomer();
    Ok(json!({ "steps": steps, "confined": wire::packet(&SandboxReport::Confined)?, "imports": template.imports })
        .to_string()
        .into())
}

/// Becomes the template, with `socket` as its descriptor 3.
pub fn become_template(
    TemplatePlan { plan, command, .. }: &TemplatePlan,
    views: OpenViews,
    socket: OwnedFd,
) -> Result<Infallible, SetupFailure> {
    enter_all_but_mounts()?;
    enter_mounts()?;
    let set = |set, held| caps::set(None, set, held).map_err(|_| Errno::EPERM);
    let all = caps::read(None, CapSet::Permitted).map_err(|_| Errno::EPERM).during(Step::Capabilities)?;
    if let Some(id) = plan.host_id {
        let switch = || {
            prctl::set_keepcaps(true)?;
            setresgid(id.into(), id.into(), id.into())?;
            setresuid(id.into(), id.into(), id.into())?;
            set(CapSet::Effective, &all)
        };
        switch().during(Step::MapIds)?;
    }
    root::build(plan, views, false)?;
    chdir(command.cwd.as_os_str()).during(Step::Template)?;

    // An ambient capability is the only kind that lasts through exec.
    let one = [Capability::CAP_SYS_ADMIN].into();
    set(CapSet::Inheritable, &one)
        .and(set(CapSet::Ambient, &one))
        .and(prctl::set_no_new_privs())
        .during(Step::Capabilities)?;
    SigSet::empty().thread_set_mask().during(Step::Fork)?;
    process::reap_automatically(false);
    // Python notes which streams can seek, so these are of the kinds that its children will have.
    let input = open("/dev/null", OFlag::O_RDONLY | OFlag::O_CLOEXEC, Mode::empty()).during(Step::Streams)?;
    let (unread, output) = pipe2(OFlag::O_CLOEXEC | OFlag::O_NONBLOCK).during(Step::Streams)?;
    fd::place_for_exec(&[&input, &output, &output, &socket, &unread].map(AsFd::as_fd))
        .during(Step::Streams)?;
    Syscall::seccomp(&SyscallTable::for_template().compile(), false).make(None).during(Step::Seccomp)?;
    payload::exec(command).during(Step::Exec)
}

/// Asks the template for a payload. Its descriptors are the gate, the ruleset, the pipes and our namespaces.
pub fn invite(template: OwnedFd, gate: OwnedFd, ruleset: OwnedFd, pipes: Vec<OwnedFd>) -> io::Result<Pid> {
    let open = |name| {
        open(format!("/proc/self/ns/{name}").as_str(), OFlag::O_RDONLY | OFlag::O_CLOEXEC, Mode::empty())
    };
    let namespaces = NAMESPACES.into_iter().map(open).collect::<nix::Result<Vec<_>>>()?;
    let fds: Vec<_> =
        [&gate, &ruleset].into_iter().chain(&pipes).chain(&namespaces).map(AsFd::as_fd).collect();
    fd::send(template.as_fd(), b"fork", &fds).map(|_| PAYLOAD)
}

/// Checks by the kernel's account that the child which says it is confined is, and that it is ours alone.
/// Returns its pidfd.
pub fn inspect(plan: &Plan, has_imports: bool) -> io::Result<OwnedFd> {
    if let Ok(go_between) = process::open_pidfd(GO_BETWEEN) {
        poll(&mut [PollFd::new(go_between.as_fd(), PollFlags::POLLIN)], PollTimeout::from(10_000u16))?;
    }
    let status = std::fs::read_to_string(format!("/proc/{PAYLOAD}/status"))?;
    let none = "0000000000000000";
    let expected = [("PPid", "1"), ("Threads", "1"), ("NoNewPrivs", "1"), ("Seccomp", "2")];
    let expected =
        expected.into_iter().chain(["CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb"].map(|set| (set, none)));
    let is_confined =
        expected.into_iter().all(|field| status.lines().any(|line| line.split_once(":\t") == Some(field)));
    let link = |pid: &str, name| std::fs::read_link(format!("/proc/{pid}/ns/{name}")).ok();
    let has_joined = NAMESPACES[1..]
        .iter()
        .all(|name| link("3", name).is_some_and(|theirs| Some(theirs) == link("1", name)));
    let is_limited = process::limit_of(PAYLOAD, libc::RLIMIT_NPROC)? <= plan.max_tasks();
    let is_alone = processes::pids()?.all(|pid| pid == PAYLOAD.as_raw() || pid == GO_BETWEEN.as_raw());
    if is_confined && has_joined && is_limited && is_alone && !(has_imports && shares_memory()?) {
        Ok(process::open_pidfd(PAYLOAD)?)
    } else {
        Err(Errno::EPERM.into())
    }
}

/// What a preloaded module mapped as shared, such as a lock, would be a way between runs.
fn shares_memory() -> io::Result<bool> {
    let maps = std::fs::read(format!("/proc/{PAYLOAD}/maps"))?;
    let is_shared = |line: &str| matches!(line.split(' ').nth(1), Some("rw-s" | "rwxs" | "-w-s"));
    Ok(String::from_utf8_lossy(&maps).lines().any(is_shared))
}
