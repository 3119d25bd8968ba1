//! The launcher: this program started afresh, or forked before it has an engine, so that what it forks has no thread
//! and none of the engine's memory. It reads plans from standard input, a socket, until the engine closes it.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use hashlink::LruCache;
use nix::sched::CloneFlags;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::stat::{Mode, umask};
use nix::unistd::{getegid, geteuid, setgroups, setsid};
use serde::{Deserialize, Serialize};

use super::child::{Child, spawn};
use super::confinement::Confinement;
use super::failure::{During, SetupFailure, Step};
use super::init::layout::TreeLayout;
use super::init::template::TemplateLink;
use super::init::{self, Inheritance, Mounts};
use super::late_views;
use super::plan::{Metering, NestedPlan, Plan, TemplatePlan};
use super::prepared::PreparedRoots;
use super::protocol::SandboxReport;
use super::spare_init::SpareInit;
use super::views::{OpenViews, Views};
use super::wire;
use crate::sys::{entry, fd, process};

/// The launcher's `argv[0]`, which is also all that a payload can read of its init.
pub const NAME: &CStr = c"sandboxd-init";

entry::divert_main!(NAME, main);

fn main() -> ! {
    run(false)
}

/// With `spare_init`, the first sandbox is begun at once. That one cannot be born in a cgroup.
pub(super) fn run(spare_init: bool) -> ! {
    let serve = || {
        shed_inheritance()?;
        let spare = spare_init.then(SpareInit::start).flatten();
        LaunchLoop { spare, ..LaunchLoop::new(None, None) }.serve()
    };
    match serve() {
        Ok(()) => process::exit(0),
        Err(error) => {
            eprintln!("the sandbox launcher failed: {error}");
            process::exit(1)
        }
    }
}

/// Resets what exec keeps, once for every run to come.
fn shed_inheritance() -> io::Result<()> {
    fd::close_inherited()?;
    // A terminal's Ctrl-C is for the engine to pass on.
    setsid()?;
    process::default_signal_actions();
    process::reap_automatically(true);
    // A write to an init that died must not end the launcher.
    SigSet::from(Signal::SIGPIPE).thread_set_mask()?;
    umask(Mode::from_bits_truncate(0o022));
    nix::sys::prctl::set_name(NAME)?;
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;
    // When the host runs short, runs go before the engine and everything else.
    let _ = std::fs::write("/proc/self/oom_score_adj", "800");
    if geteuid().is_root() && !nix::unistd::getgroups()?.is_empty() {
        setgroups(&[])?;
    }
    Ok(())
}

/// What the engine asks of a launcher. The first descriptor is always a socket on which to answer.
#[derive(Serialize, Deserialize)]
pub enum LaunchRequest<'a> {
    /// Also carries the meter's timer, the five pipes, the cgroup if there is one, and views if they are open.
    Sandbox(Cow<'a, Plan>),
    /// As `Sandbox`, for the nested launcher whose socket comes last. Only root's own launcher can open the views.
    Forward(Cow<'a, Plan>),
    /// Also carries the cgroup if there is one. The socket becomes that of the new launcher.
    Nest(NestedPlan<'a>),
    /// Also carries the namespaces of a running sandbox, which gets the plan's views.
    AddViews(Cow<'a, Plan>),
}

const TIMER_AND_PIPES: usize = 1 + init::STREAMS;

const MAX_CONFINEMENTS: usize = 8;

struct LaunchLoop {
    views: Views,
    /// By the encoded [`Plan::terms`] that each was made for.
    confinements: LruCache<Vec<u8>, Confinement>,
    /// In a nested launcher.
    roots: Option<PreparedRoots>,
    /// In a template's launcher, the way to the template.
    template: Option<TemplateLink>,
    spare: Option<SpareInit>,
}

impl LaunchLoop {
    fn new(roots: Option<PreparedRoots>, template: Option<TemplateLink>) -> Self {
        Self {
            views: Views::default(),
            confinements: LruCache::new(MAX_CONFINEMENTS),
            roots,
            template,
            spare: None,
        }
    }

    fn serve(mut self) -> io::Result<()> {
        while let Some((job, fds)) = wire::receive::<LaunchRequest>(io::stdin())? {
            let mut fds = VecDeque::from(fds);
            let control = fds.pop_front().ok_or(io::ErrorKind::InvalidData)?;
            let done = match job {
                LaunchRequest::Sandbox(plan) => self.launch(&plan, &control, fds.into()),
                LaunchRequest::AddViews(plan) => add_views(&plan, &control, fds.into()),
                LaunchRequest::Forward(plan) => self.forward(plan, &control, fds.into()),
                LaunchRequest::Nest(nested) => self.nest(&nested, &control, fds.pop_front()),
            };
            if let Err(failure) = done {
                // The engine may have dropped this sandbox already.
                let _ = wire::send(&control, &SandboxReport::Failed(failure), &[]);
            }
        }
        Ok(())
    }

    fn launch(&mut self, plan: &Plan, control: &OwnedFd, fds: Vec<OwnedFd>) -> Result<(), SetupFailure> {
        let mut fds = fds.into_iter();
        let mut pipes: Vec<OwnedFd> = fds.by_ref().take(TIMER_AND_PIPES).collect();
        let cgroup = (plan.metering == Metering::Cgroup).then(|| fds.next()).flatten();
        let (uid, gid) = payload_ids(plan);
        let release =
            |child: Child| child.release(control, &[(plan.user_id(), uid)], &[(plan.user_id(), gid)]);
        if let Some(spare) = self.spare.take().filter(|_| cgroup.is_none() && plan.can_be_passed_on()) {
            let views = plan.host_id.map(|_| self.views.open_all(plan)).transpose()?;
            return release(spare.take_over(plan, control, &pipes, views)?);
        }
        // Compiling a filter takes longer than building much of the sandbox, so the result is kept.
        let terms = wire::packet(&plan.terms()).during(Step::Seccomp)?;
        if self.confinements.get(&terms).is_none() {
            self.confinements.insert(terms.clone(), Confinement::new(plan));
        }
        let confinement = self.confinements.peek(&terms).expect("just found or inserted");
        let template = &mut self.template;
        let start_init = |mounts: Mounts| {
            spawn(cgroup, |mapped| {
                nix::unistd::dup2_stdin(io::stdout()).expect("dup2");
                let timer = pipes.remove(0);
                let template = template.take();
                init::main(
                    plan,
                    Inheritance {
                        control,
                        mapped,
                        timer,
                        pipes,
                        namespaces: None,
                        mounts,
                        confinement,
                        template,
                    },
                );
            })
        };
        let child = match &mut self.roots {
            None => start_init(Mounts::Host(plan.host_id.map(|_| self.views.open_all(plan)).transpose()?))?,
            Some(roots) => {
                let mut views = match plan.host_id {
                    Some(_) => plan.own_binds().map(|(place, _)| place.as_os_str()).zip(fds).collect(),
                    None => self.views.open(plan, plan.own_binds())?,
                };
                let layout = TreeLayout::new(plan, &views).during(Step::Root)?;
                views.append(&mut roots.common_views(layout.rest.iter().copied())?);
                roots.within(&layout.base, plan.host_id, || start_init(Mounts::Prepared(&layout, views)))?
            }
        };
        release(child)
    }

    fn forward(
        &mut self,
        plan: Cow<Plan>,
        control: &OwnedFd,
        mut fds: Vec<OwnedFd>,
    ) -> Result<(), SetupFailure> {
        let launcher = fds.pop().ok_or(io::ErrorKind::InvalidData).during(Step::Template)?;
        fds.extend(self.views.open(&plan, plan.own_binds())?.into_values());
        let fds: Vec<_> = [control].into_iter().chain(&fds).map(AsFd::as_fd).collect();
        wire::send(launcher, &LaunchRequest::Sandbox(plan), &fds).during(Step::Template)
    }

    fn nest(
        &mut self,
        nested: &NestedPlan,
        control: &OwnedFd,
        cgroup: Option<OwnedFd>,
    ) -> Result<(), SetupFailure> {
        let plan = nested.plan();
        let common = plan.host_id.map(|_| self.views.open(plan, plan.common_binds())).transpose()?;
        let own = plan.host_id.map(|_| self.views.open(plan, plan.own_binds())).transpose()?;
        let child = spawn(cgroup, |mapped| {
            std::mem::take(&mut self.views);
            nix::unistd::dup2_stdin(control).expect("dup2");
            fd::close_in_child(control.as_fd());
            let served = start_nested(nested, mapped, common, own)
                .and_then(|launcher| launcher.serve().during(Step::Template));
            let _ = served.map_err(|failure| wire::send(io::stdin(), &SandboxReport::Failed(failure), &[]));
        })?;
        // Ids keep their numbers, so nested sandboxes are mapped as others are. Root stays root, to map them.
        let (uid, gid) = payload_ids(plan);
        let ids = |id| plan.host_id.map(|_| (0, 0)).into_iter().chain([(id, id)]).collect::<Vec<_>>();
        child.release(control, &ids(uid), &ids(gid))
    }
}

fn add_views(plan: &Plan, control: &OwnedFd, fds: Vec<OwnedFd>) -> Result<(), SetupFailure> {
    let namespaces = fds.try_into().map_err(|_| io::ErrorKind::InvalidData).during(Step::Namespaces)?;
    let child = || {
        let added = late_views::attach(plan, namespaces);
        let _ = wire::send(
            control,
            &added.map_or_else(SandboxReport::Failed, |()| SandboxReport::ViewsAdded),
            &[],
        );
    };
    process::fork(CloneFlags::empty(), None, child).during(Step::Fork).map(drop)
}

fn payload_ids(plan: &Plan) -> (u32, u32) {
    plan.host_id.map_or((geteuid().as_raw(), getegid().as_raw()), |id| (id, id))
}

/// Runs in a nested launcher, which is pid 1 to its sandboxes and its template. Root brings the plan's views.
fn start_nested(
    nested: &NestedPlan,
    mapped: OwnedFd,
    common: Option<OpenViews>,
    own: Option<OpenViews>,
) -> Result<LaunchLoop, SetupFailure> {
    init::await_mapping(mapped).and(nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)).during(Step::MapIds)?;
    let plan = nested.plan();
    let roots = PreparedRoots::new(plan, common)?;
    let template = match nested {
        NestedPlan::Plain(_) => None,
        NestedPlan::Template(template) => {
            let mut views = own.map_or_else(|| Views::default().open(plan, plan.own_binds()), Ok)?;
            let entries = plan.tree.iter().map(|(place, entry)| (place.as_ref(), entry));
            views.append(&mut roots.common_views(entries)?);
            Some(start_template(template, views)?)
        }
    };
    wire::send(io::stdin(), &SandboxReport::Serving, &[]).during(Step::Fork)?;
    Ok(LaunchLoop::new(Some(roots), template))
}

fn start_template(template: &TemplatePlan, views: OpenViews) -> Result<TemplateLink, SetupFailure> {
    let (ours, theirs) = wire::pair().during(Step::Template)?;
    init::template::instructions(template)
        .and_then(|text| fd::send(ours.as_fd(), &text, &[]))
        .during(Step::Template)?;
    // If it fails, the socket closes, and so each sandbox that asks it for a child fails.
    process::fork(CloneFlags::empty(), None, || {
        drop(init::template::become_template(template, views, theirs))
    })
    .during(Step::Template)?;
    Ok(TemplateLink { socket: ours, has_imports: !template.imports.is_empty() })
}
