//! The engine's end of the launcher: starts that process, and sends it plans.

use std::borrow::Cow;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::process::Stdio;
use std::sync::{Arc, LazyLock};

use nix::sched::CloneFlags;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::waitpid;
use nix::unistd::{Pid, chdir, dup2_stdin, dup2_stdout};
use parking_lot::Mutex;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio_util::task::TaskTracker;

use super::async_wire::{has_hung_up, register, send};
use super::cgroup::{Cgroup, Cgroups};
use super::handle::{NestedLauncher, Sandbox};
use super::host_snapshot::HostSnapshot;
use super::late_views::SandboxNamespaces;
use super::launcher::LaunchRequest;
use super::nested::{Choice, NestedLaunchers};
use super::plan::{Entry, NestedPlan, Plan, TemplatePlan};
use super::protocol::SandboxReport;
use super::seccomp::INIT_FILTER;
use super::streams::Streams;
use super::{launcher, wire};
use crate::error::{Context, Error, Result};
use crate::sys::entry::StartStrings;
use crate::sys::process;

/// What [`Launcher::fork_ahead`] leaves for the engine.
static FORKED_AHEAD: Mutex<Option<(Option<Cgroups>, LauncherChild, OwnedFd)>> = Mutex::new(None);

/// Starts sandboxes, through a launcher process that it starts again if that dies.
pub struct Launcher {
    process: tokio::sync::Mutex<Option<LauncherProcess>>,
    nested: NestedLaunchers,
    /// Held while a nested launcher starts.
    nesting: tokio::sync::Mutex<()>,
    cgroups: Option<Cgroups>,
    teardowns: TaskTracker,
}

struct LauncherProcess {
    _child: LauncherChild,
    socket: AsyncFd<OwnedFd>,
}

/// Is killed and reaped when dropped.
struct LauncherChild(Pid);

impl Launcher {
    /// Forks the launcher for the engine that this process is about to start, which saves loading the program again.
    /// Call it while the process has one thread and no child, and has read no secret.
    pub fn fork_ahead() {
        let cgroups = Cgroups::claim();
        match LauncherChild::fork(cgroups.is_none()) {
            Ok((child, socket)) => *FORKED_AHEAD.lock() = Some((cgroups, child, socket)),
            Err(error) => tracing::debug!(%error, "cannot fork the launcher, so it is started afresh"),
        }
    }

    /// Call it before the engine starts any other child. A failure shows at the first launch, which tries again.
    pub fn start() -> Self {
        let (cgroups, process) = match FORKED_AHEAD.lock().take() {
            Some((cgroups, child, socket)) => (cgroups, LauncherProcess::new(child, socket)),
            None => (Cgroups::claim(), LauncherProcess::start()),
        };
        Self {
            process: process.ok().into(),
            nested: NestedLaunchers::default(),
            nesting: Default::default(),
            cgroups,
            teardowns: TaskTracker::new(),
        }
    }

    /// Whether the launcher has exited. Its sandboxes follow, but may not have yet.
    pub fn has_died(&self) -> bool {
        self.process
            .try_lock()
            .is_ok_and(|process| process.as_ref().is_some_and(|process| has_hung_up(&process.socket)))
    }

    pub fn cgroups(&self) -> Option<&Cgroups> {
        self.cgroups.as_ref()
    }

    /// Has a sandbox built, without waiting for it: a failure to build it is its first event.
    pub async fn launch(
        &self,
        plan: &Plan,
        stdin_is_file: bool,
        template: Option<Arc<NestedLauncher>>,
    ) -> Result<(Sandbox, Streams)> {
        let nested = match template {
            Some(template) if template.host.is_current() && template.host.has_views_of(plan) => {
                Some(template)
            }
            Some(_) => return Err(Error::new("the host's mounts have changed since the template started")),
            None if plan.can_be_passed_on() => self.plain_launcher(plan).await,
            None => None,
        };
        let cgroup = self.cgroups.as_ref().map(|cgroups| cgroups.create(plan)).transpose()?;
        self.try_launch(plan, stdin_is_file, cgroup, nested).await.cannot(|| "start a sandbox")
    }

    /// `None` stands for our own launcher, which is only slower.
    async fn plain_launcher(&self, plan: &Plan) -> Option<Arc<NestedLauncher>> {
        // The nested ones end with it, but may not have yet.
        if self.has_died() {
            self.nested.clear();
        }
        match self.nested.choose(plan) {
            Choice::Use(launcher) => Some(launcher),
            Choice::Direct => None,
            Choice::StartOne => {
                let _alone = self.nesting.try_lock().ok()?;
                let common =
                    plan.common_binds().map(|(place, bind)| (place.into(), Entry::Bind(bind.clone())));
                let plan = Plan { tree: common.collect(), ..plan.terms() };
                let start = async {
                    let nested = self.nest(NestedPlan::Plain(Cow::Owned(plan)), None).await;
                    let mut nested = nested.cannot(|| "start a launcher")?;
                    nested.await_serving().await.map(|()| Arc::new(nested))
                };
                let started = start.await.inspect_err(|error| tracing::debug!(%error)).ok();
                self.nested.add(started.clone());
                started
            }
        }
    }

    /// Lets go of the launchers that are kept for sandboxes to come.
    pub fn release_nested(&self) {
        self.nested.clear();
    }

    /// Starts a template and its launcher. A failure shows when a sandbox is asked of it.
    pub async fn start_template(&self, template: &TemplatePlan) -> Result<NestedLauncher> {
        // Its children are here until they are moved, and it must not be taken for one of them.
        let mut terms = template.plan.terms();
        terms.limits.tasks = terms.limits.tasks.max(256);
        terms.limits.cpus = None;
        let cgroup = self.cgroups.as_ref().map(|cgroups| cgroups.create(&terms)).transpose()?;
        self.nest(NestedPlan::Template(Cow::Borrowed(template)), cgroup).await.cannot(|| "start a template")
    }

    async fn nest(&self, plan: NestedPlan<'_>, cgroup: Option<Cgroup>) -> io::Result<NestedLauncher> {
        let host = HostSnapshot::take(plan.plan())?;
        let (ours, theirs) = wire::pair()?;
        let folder = cgroup.as_ref().map(Cgroup::open).transpose()?;
        let fds: Vec<_> = [theirs.as_fd()].into_iter().chain(folder.as_ref().map(AsFd::as_fd)).collect();
        self.submit(&LaunchRequest::Nest(plan), &fds).await?;
        Ok(NestedLauncher::new(Sandbox::new(register(ours)?, cgroup, None, self.teardowns.clone())?, host))
    }

    /// Mounts the read-only views of `plan` in a running sandbox, over what it has at their places.
    pub async fn add_views(&self, plan: &Plan, [user, mounts]: SandboxNamespaces) -> Result<()> {
        let ask = async {
            let (ours, theirs) = wire::pair()?;
            let fds = [theirs.as_fd(), user.as_fd(), mounts.as_fd()];
            self.submit(&LaunchRequest::AddViews(Cow::Borrowed(plan)), &fds).await?;
            drop((theirs, user, mounts));
            register(ours)?.async_io(Interest::READABLE, |socket| wire::receive(socket)).await
        };
        match ask.await.cannot(|| "add a shared path to the sandbox")? {
            Some((SandboxReport::ViewsAdded, _)) => Ok(()),
            Some((SandboxReport::Failed(failure), _)) => Err(failure.into()),
            _ => Err(Error::new("the launcher did not add the shared path")),
        }
    }

    async fn try_launch(
        &self,
        plan: &Plan,
        stdin_is_file: bool,
        cgroup: Option<Cgroup>,
        nested: Option<Arc<NestedLauncher>>,
    ) -> io::Result<(Sandbox, Streams)> {
        let (streams, theirs) = Streams::open(plan.host_id, stdin_is_file || plan.is_session)?;
        let (control, their_control) = wire::pair()?;
        let cgroup_folder = cgroup.as_ref().map(Cgroup::open).transpose()?;
        let sandbox = Sandbox::new(register(control)?, cgroup, nested.clone(), self.teardowns.clone())?;

        let mut fds = vec![their_control.as_fd(), sandbox.timer()];
        fds.extend(theirs.iter().map(AsFd::as_fd));
        fds.extend(cgroup_folder.as_ref().map(AsFd::as_fd));
        let plan = Cow::Borrowed(plan);
        match nested.as_ref().map(|nested| nested.socket()) {
            None => self.submit(&LaunchRequest::Sandbox(plan), &fds).await?,
            Some(nested) if plan.host_id.is_none() => {
                send(nested, &LaunchRequest::Sandbox(plan), &fds).await?
            }
            Some(nested) => {
                self.submit(&LaunchRequest::Forward(plan), &[&fds[..], &[nested.as_fd()]].concat()).await?
            }
        }
        Ok((sandbox, streams))
    }

    async fn submit(&self, job: &LaunchRequest<'_>, fds: &[BorrowedFd<'_>]) -> io::Result<()> {
        let mut process = self.process.lock().await;
        if let Some(running) = &*process {
            match send(&running.socket, job, fds).await {
                Err(error)
                    if matches!(error.kind(), io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset) =>
                {
                    tracing::warn!("the launcher has died; starting another");
                    self.nested.clear();
                }
                other => return other,
            }
        }
        send(&process.insert(LauncherProcess::start()?).socket, job, fds).await
    }

    /// Waits until the cgroups of dropped sandboxes are gone. Without cgroups there is nothing to clean up.
    pub async fn settle(&self) {
        if self.cgroups.is_none() {
            return;
        }
        self.teardowns.close();
        self.teardowns.wait().await;
    }
}

impl LauncherProcess {
    fn new(child: LauncherChild, socket: OwnedFd) -> io::Result<Self> {
        Ok(Self { _child: child, socket: register(socket)? })
    }

    fn start() -> io::Result<Self> {
        let (ours, theirs) = wire::pair()?;
        let pid = launcher::start_again().stdin(theirs).stdout(Stdio::null()).spawn()?.id();
        Self::new(LauncherChild(Pid::from_raw(pid as i32)), ours)
    }
}

impl LauncherChild {
    /// The child has what a launcher that was started afresh has. Also returns our end of its socket.
    fn fork(spare_init: bool) -> io::Result<(Self, OwnedFd)> {
        let strings = StartStrings::to_replace_with(launcher::NAME).ok_or(io::ErrorKind::Unsupported)?;
        let (ours, theirs) = wire::pair()?;
        let nothing = File::options().write(true).open("/dev/null")?;
        let (pid, _) = process::fork(CloneFlags::empty(), None, || {
            strings.replace_in_child();
            // Otherwise it exits, and the first launch starts another.
            if dup2_stdin(&theirs).and(dup2_stdout(&nothing)).and(chdir("/")).is_ok() {
                // The first plan would otherwise wait for this.
                LazyLock::force(&INIT_FILTER);
                launcher::run(spare_init)
            }
        })?;
        Ok((Self(pid), ours))
    }
}

impl Drop for LauncherChild {
    fn drop(&mut self) {
        // Only a launcher that the embedding program has reaped fails to take the signal.
        if kill(self.0, Signal::SIGKILL).is_ok() {
            while waitpid(self.0, None) == Err(nix::errno::Errno::EINTR) {}
        }
    }
}
