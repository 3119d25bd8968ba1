//! A run's pid 1. It builds the sandbox, gives up the rights that this took, and supervises the payload.

pub mod base;
mod commands;
mod cpu;
mod landlock;
pub mod layout;
mod mappings;
mod memfds;
mod meminfo;
mod memory;
mod meter;
mod namespaces;
mod network;
mod notify;
mod pause;
mod payload;
mod processes;
mod renames;
mod root;
mod set_id;
mod sockets;
mod spawner;
mod stdin;
mod supervise;
pub mod template;
mod trace;
pub mod tree;

use std::os::fd::{AsFd, OwnedFd};

use caps::CapSet;
use nix::errno::Errno;
use nix::sched::CloneFlags;
use nix::sys::prctl;
use nix::sys::signal::Signal;
use nix::unistd::{Gid, Uid, read, setresgid, setresuid};

use self::layout::TreeLayout;
pub use self::namespaces::enter_all_but_mounts;
pub use self::payload::STREAMS;
use self::template::TemplateLink;
use super::confinement::{Confinement, follow};
use super::failure::{During, SetupFailure, Step};
use super::plan::{Metering, Plan};
use super::protocol::SandboxReport;
use super::views::{OpenViews, Views};
use super::wire;
use crate::sys::process;

/// The mount namespace that init is forked in.
pub enum Mounts<'a> {
    /// The host's. Root has opened the views.
    Host(Option<OpenViews<'a>>),
    /// One with the layout's base. These are the views that it lacks.
    Prepared(&'a TreeLayout<'a>, OpenViews<'a>),
}

/// What init is forked with.
pub struct Inheritance<'a> {
    pub control: &'a OwnedFd,
    /// Gives a byte once the launcher has mapped our user.
    pub mapped: OwnedFd,
    /// Started by the engine when the run begins, so that a parked sandbox never wakes.
    pub timer: OwnedFd,
    /// The payload's descriptors 0 to 4.
    pub pipes: Vec<OwnedFd>,
    /// What came of [`enter_all_but_mounts`], if that was done ahead.
    pub namespaces: Option<Result<(), SetupFailure>>,
    pub mounts: Mounts<'a>,
    pub confinement: &'a Confinement,
    /// Where to ask for the payload, if we are not to fork it ourselves.
    pub template: Option<TemplateLink>,
}

impl Inheritance<'_> {
    /// The launcher also holds namespaces and views that are not this run's.
    fn close_the_rest(&self) -> Result<(), SetupFailure> {
        let views = match &self.mounts {
            Mounts::Host(views) => views.as_ref(),
            Mounts::Prepared(_, views) => Some(views),
        };
        let kept = [self.control, &self.mapped, &self.timer]
            .into_iter()
            .chain(&self.pipes)
            .chain(self.template.as_ref().map(|link| &link.socket));
        let kept: Vec<_> =
            kept.chain(views.into_iter().flat_map(OpenViews::values)).map(AsFd::as_fd).collect();
        process::close_other_descriptors(&kept).during(Step::Fork)
    }
}

pub fn main(plan: &Plan, inherited: Inheritance) {
    let control = inherited.control;
    if let Err(failure) = inherited.close_the_rest().and_then(|()| run(plan, inherited)) {
        // With the engine gone there is no one to tell.
        let _ = wire::send(control, &SandboxReport::Failed(failure), &[]);
    }
}

fn run(
    plan: &Plan,
    Inheritance { control, mapped, timer, mut pipes, namespaces, mounts, confinement, template }: Inheritance,
) -> Result<(), SetupFailure> {
    namespaces.unwrap_or_else(enter_all_but_mounts)?;
    namespaces::enter_mounts()?;
    become_user(plan, mapped)?;
    let root::Root { writable, meminfo } = match mounts {
        Mounts::Host(Some(views)) => root::build(plan, views, true)?,
        Mounts::Host(None) => root::build(plan, Views::default().open_all(plan)?, true)?,
        Mounts::Prepared(layout, views) => root::complete(plan, layout, views, true)?,
    };
    let meminfo = meminfo.expect("built with /proc");
    let memory_info = meminfo::MemoryInfo::new(meminfo, plan.limits.memory).during(Step::Proc)?;
    set_quotas(plan).during(Step::Quotas)?;
    if !plan.is_session {
        stdin::replace_with_file(&mut pipes[0]).during(Step::Streams)?;
    }
    plan.relay.map_or(Ok(()), |_| network::open(control)).during(Step::Relay)?;
    for (address, report) in
        [(plan.service, SandboxReport::Service), (plan.install_port, SandboxReport::InstallPort)]
    {
        address.map_or(Ok(()), |address| network::offer(control, address, &report)).during(Step::Loopback)?;
    }

    let ruleset = landlock::ruleset(plan, writable)?;
    follow(&confinement.privileges, None)?;
    let is_empty = |set| caps::read(None, set).is_ok_and(|held| held.is_empty());
    is_empty(CapSet::Permitted).then_some(()).ok_or(Errno::EPERM).during(Step::Capabilities)?;

    let signals = supervise::catch_children().during(Step::Fork)?;
    let (gate, payload_gate) = wire::pair().during(Step::Fork)?;
    let is_forked = template.is_some();
    let has_imports = template.as_ref().is_some_and(|link| link.has_imports);
    let pid = match template {
        Some(template) => {
            template::invite(template.socket, payload_gate, ruleset, pipes).during(Step::Template)?
        }
        None => {
            let then = |gate: &OwnedFd| match plan.is_session {
                true => spawner::serve(plan, gate, pipes),
                false => payload::start(gate, &pipes),
            };
            let payload = || payload::main(confinement, ruleset, payload_gate, then);
            process::fork(CloneFlags::empty(), None, payload).during(Step::Fork)?.0
        }
    };
    // Only the watchdog's punctuality depends on this, and a host may forbid it.
    let _ = process::request_short_slice();
    // The payload waits at the gate until we pass it a command, so we are confined before it runs anything.
    follow(&confinement.init, None)?;
    let listener = match wire::receive(&gate).during(Step::Seccomp)? {
        Some((SandboxReport::Confined, mut fds)) => fds.pop(),
        Some((SandboxReport::Failed(failure), _)) => return Err(failure),
        _ => None,
    };
    let listener =
        listener.ok_or(Errno::EPIPE).during(if is_forked { Step::Template } else { Step::Seccomp })?;
    if plan.is_session {
        processes::leave_out_spawner(pid);
        wire::send(&gate, &(), &[]).during(Step::Fork)?;
    } else {
        payload::limit_open_files(pid, plan)?;
    }
    if is_forked {
        template::inspect(plan, has_imports)
            .and_then(|child| wire::send(control, &SandboxReport::Forked, &[child.as_fd()]))
            .during(Step::Template)?;
    }
    supervise::run(
        plan,
        &confinement.table,
        pid,
        supervise::Links { control, gate, listener, signals, timer, memory_info },
    )
}

pub fn await_mapping(mapped: OwnedFd) -> nix::Result<()> {
    if read(&mapped, &mut [0])? == 0 { Err(Errno::ECANCELED) } else { Ok(()) }
}

fn become_user(plan: &Plan, mapped: OwnedFd) -> Result<(), SetupFailure> {
    let uid = Uid::from_raw(plan.user_id());
    let gid = Gid::from_raw(plan.user_id());
    let switch = || {
        await_mapping(mapped)?;
        // Under root this is where we stop being host uid 0. Capabilities stay, as the host's root is not mapped here.
        setresgid(gid, gid, gid)?;
        setresuid(uid, uid, uid)?;
        // Both come last, since a change of uid resets them.
        prctl::set_dumpable(false)?;
        prctl::set_pdeathsig(Signal::SIGKILL)
    };
    switch().during(Step::MapIds)
}

/// Sets the sysctls of the run's own namespaces.
fn set_quotas(plan: &Plan) -> std::io::Result<()> {
    let set = |name: &str, value: &str| std::fs::write(format!("/proc/sys/{name}"), value);
    // Runs share a host uid, and so its inotify quota.
    set("user/max_inotify_instances", "16")?;
    set("user/max_inotify_watches", "8192")?;
    set("net/ipv4/ip_unprivileged_port_start", "0")?;
    if plan.metering == Metering::Watchdog {
        // The watchdog knows the most that a socket can hold, which these keep true.
        set("net/ipv4/tcp_rmem", "4096 131072 262144")?;
        set("net/ipv4/tcp_wmem", "4096 16384 131072")?;
    }
    Ok(())
}
