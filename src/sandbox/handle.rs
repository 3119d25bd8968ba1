//! The engine's end of the launcher and of each sandbox.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};
use std::sync::Arc;
use std::time::Duration;

use nix::fcntl::{F_SETFL, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::Signal;
use nix::sys::socket::{Shutdown, shutdown};
use nix::sys::time::TimeSpec;
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
use nix::unistd::{fchown, pipe2};
use serde::Serialize;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio_util::task::TaskTracker;

use super::cgroup::{Cgroup, Cgroups};
use super::launcher::Job;
use super::plan::{Limits, Plan, TemplatePlan};
use super::protocol::{Ending, Limit, Order, Report, Status};
use super::{launcher, wire};
use crate::error::{Context, Error, Result};
use crate::sys::{fd, process};

/// Most runs have ended by then, and are never sampled.
const FIRST_SAMPLE: Duration = Duration::from_millis(5);

/// How long a finished sandbox waits before its teardown competes with the reply for a core.
const TEARDOWN_DELAY: Duration = Duration::from_millis(1);

/// The wait for a cgroup to empty.
const LOOK_EVERY: Duration = Duration::from_millis(20);
const LAST_LOOKS: usize = 250;

/// Other calls get their turn after each.
const STDIN_CHUNK: usize = 256 << 10;

/// Starts sandboxes, through a launcher process that it starts again if that dies.
pub struct Launcher {
    process: tokio::sync::Mutex<Option<LauncherProcess>>,
    cgroups: Option<Cgroups>,
    teardowns: TaskTracker,
}

struct LauncherProcess {
    child: Child,
    socket: AsyncFd<OwnedFd>,
}

/// Our ends of a payload's pipes. A caller's own descriptors are never passed in: the payload could reopen
/// them with more rights through `/proc/self/fd`.
pub struct Streams {
    /// A pipe, or a socket on which init sends the file.
    pub stdin: OwnedFd,
    pub stdout: OwnedFd,
    pub stderr: OwnedFd,
    pub request: OwnedFd,
    pub reply: OwnedFd,
}

/// Writes a runner's standard input, before its code runs. `socket` is the `stdin` of its [`Streams`].
pub async fn fill_stdin(socket: &OwnedFd, input: &[u8]) -> Result<()> {
    if input.is_empty() {
        return Ok(());
    }
    let fill = async {
        // Init sent it before the runner started.
        let file = wire::receive::<()>(socket)?.and_then(|((), mut fds)| fds.pop());
        let mut file = File::from(file.ok_or(io::ErrorKind::BrokenPipe)?);
        for chunk in input.chunks(STDIN_CHUNK) {
            file.write_all(chunk)?;
            tokio::task::yield_now().await;
        }
        io::Result::Ok(())
    };
    fill.await.cannot(|| "store standard input, which counts towards limits.disk")
}

impl Launcher {
    pub fn new(cgroups: Option<Cgroups>) -> Self {
        Self { process: tokio::sync::Mutex::default(), cgroups, teardowns: TaskTracker::new() }
    }

    /// A failure shows at the first launch, which tries again.
    pub fn start_early(&self) {
        if let Ok(mut process) = self.process.try_lock() {
            *process = LauncherProcess::start().ok();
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

    /// Has a sandbox built. This returns at once; a failure to build it is its first event.
    pub async fn launch(
        &self,
        plan: &Plan,
        stdin_is_file: bool,
        template: Option<Arc<Template>>,
    ) -> Result<(Sandbox, Streams)> {
        let cgroup = self.cgroups.as_ref().map(|cgroups| cgroups.create(&plan.limits)).transpose()?;
        self.try_launch(plan, stdin_is_file, cgroup, template).await.cannot(|| "start a sandbox")
    }

    /// Starts a template and its launcher. A failure shows when a sandbox is asked of it.
    pub async fn start_template(&self, template: &TemplatePlan) -> Result<Template> {
        // Its children are here until they are moved, and it must not be taken for one of them.
        let limits =
            Limits { tasks: template.plan.limits.tasks.max(256), cpus: None, ..template.plan.limits.clone() };
        let cgroup = self.cgroups.as_ref().map(|cgroups| cgroups.create(&limits)).transpose()?;
        let start = async {
            let (ours, theirs) = wire::pair()?;
            let folder = cgroup.as_ref().map(Cgroup::open).transpose()?;
            let fds: Vec<_> = [theirs.as_fd()].into_iter().chain(folder.as_ref().map(AsFd::as_fd)).collect();
            self.submit(&Job::Template(Cow::Borrowed(template)), &fds).await?;
            self.adopt(register(ours)?, cgroup, None)
        };
        start.await.map(Template).cannot(|| "start a template")
    }

    fn adopt(
        &self,
        control: AsyncFd<OwnedFd>,
        cgroup: Option<Cgroup>,
        template: Option<Arc<Template>>,
    ) -> io::Result<Sandbox> {
        let timer = TimerFd::new(ClockId::CLOCK_MONOTONIC, TimerFlags::TFD_CLOEXEC)?;
        let remains = Remains { control, init: None, cgroup, template };
        Ok(Sandbox {
            remains: Some(remains),
            timer,
            ended: false,
            setup_failed: false,
            tallied: Duration::ZERO,
            teardowns: self.teardowns.clone(),
        })
    }

    async fn try_launch(
        &self,
        plan: &Plan,
        stdin_is_file: bool,
        cgroup: Option<Cgroup>,
        template: Option<Arc<Template>>,
    ) -> io::Result<(Sandbox, Streams)> {
        let pipe = || {
            let (reader, writer) = pipe2(OFlag::O_CLOEXEC)?;
            // Opening /dev/stdout checks the pipe's owner.
            plan.host_id.map_or(Ok(()), |id| fchown(&reader, Some(id.into()), Some(id.into())))?;
            nix::Result::Ok((reader, writer))
        };
        let stdin = if stdin_is_file { wire::pair()? } else { pipe()? };
        let (stdout, stderr, request, reply) = (pipe()?, pipe()?, pipe()?, pipe()?);
        let (control, their_control) = wire::pair()?;
        let cgroup_folder = cgroup.as_ref().map(Cgroup::open).transpose()?;
        let sandbox = self.adopt(register(control)?, cgroup, template.clone())?;

        let mut fds = vec![their_control.as_fd(), sandbox.timer.as_fd()];
        fds.extend([&stdin.0, &stdout.1, &stderr.1, &request.0, &reply.1].map(AsFd::as_fd));
        fds.extend(cgroup_folder.as_ref().map(AsFd::as_fd));
        let plan = Cow::Borrowed(plan);
        match template.as_ref().map(|template| &template.0.remains().control) {
            None => self.submit(&Job::Sandbox(plan), &fds).await?,
            Some(nested) if plan.host_id.is_none() => send(nested, &Job::Sandbox(plan), &fds).await?,
            Some(nested) => self.submit(&Job::Nested(plan), &[&fds[..], &[nested.as_fd()]].concat()).await?,
        }
        Ok((
            sandbox,
            Streams {
                stdin: stdin.1,
                stdout: stdout.0,
                stderr: stderr.0,
                request: request.1,
                reply: reply.0,
            },
        ))
    }

    async fn submit(&self, job: &Job<'_>, fds: &[BorrowedFd<'_>]) -> io::Result<()> {
        let mut process = self.process.lock().await;
        if let Some(running) = &*process {
            match send(&running.socket, job, fds).await {
                Err(error)
                    if matches!(error.kind(), io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset) =>
                {
                    tracing::warn!("the launcher has died; starting another");
                }
                other => return other,
            }
        }
        send(&process.insert(LauncherProcess::start()?).socket, job, fds).await
    }

    /// Waits until the cgroups of dropped sandboxes are gone. Their processes need no one to see them out.
    pub async fn settle(&self) {
        if self.cgroups.is_none() {
            return;
        }
        self.teardowns.close();
        self.teardowns.wait().await;
    }
}

impl LauncherProcess {
    fn start() -> io::Result<Self> {
        let (ours, theirs) = wire::pair()?;
        // This link leads to the running program even after an upgrade has replaced its file.
        let child = std::process::Command::new("/proc/self/exe")
            .arg0(OsStr::from_bytes(launcher::NAME.to_bytes()))
            .env_clear()
            .current_dir("/")
            .stdin(theirs)
            .stdout(Stdio::null())
            .spawn()?;
        Ok(Self { child, socket: register(ours)? })
    }
}

impl Drop for LauncherProcess {
    fn drop(&mut self) {
        // Only an exited launcher fails to take the signal.
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

fn register(socket: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    fcntl(&socket, F_SETFL(OFlag::O_NONBLOCK))?;
    fd::watch(socket, Interest::READABLE | Interest::WRITABLE)
}

async fn send(socket: &AsyncFd<OwnedFd>, message: &impl Serialize, fds: &[BorrowedFd<'_>]) -> io::Result<()> {
    // A new socket is writable before the reactor has said so.
    match wire::send(socket, message, fds) {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
            socket.async_io(Interest::WRITABLE, |socket| wire::send(socket, message, fds)).await
        }
        other => other,
    }
}

/// Something that a sandbox reports.
pub enum Event {
    /// The pidfd of a template's child, for [`Sandbox::take_in`].
    Forked(OwnedFd),
    /// The master of the terminal that the command asked for.
    Terminal(OwnedFd),
    /// The UDP and TCP sockets of the run's DNS server.
    Dns(OwnedFd, OwnedFd),
    /// The listener that the plan's `service` asked for.
    Service(OwnedFd),
    /// A destination that waits for an [`Order::Connect`], and a listener on it.
    Connect(std::net::SocketAddr, Option<OwnedFd>),
    /// The answer to an [`Order::Socket`].
    Socket(OwnedFd),
    /// The answer to an [`Order::Tally`].
    Tally(Ending),
    Ended(Ending),
}

/// A template's launcher. Each of its sandboxes holds it, since they end with it.
pub struct Template(Sandbox);

/// One sandbox, destroyed when dropped.
pub struct Sandbox {
    remains: Option<Remains>,
    timer: TimerFd,
    ended: bool,
    setup_failed: bool,
    /// The cgroup's CPU time at the last tally.
    tallied: Duration,
    teardowns: TaskTracker,
}

/// What outlasts the handle, until init has exited.
struct Remains {
    control: AsyncFd<OwnedFd>,
    init: Option<OwnedFd>,
    cgroup: Option<Cgroup>,
    template: Option<Arc<Template>>,
}

impl Sandbox {
    fn remains(&self) -> &Remains {
        self.remains.as_ref().expect("present until dropped")
    }

    /// Sends an order. If init is gone, the next event says why.
    pub async fn order(&self, order: &Order) {
        let _ = send(&self.remains().control, order, &[]).await;
    }

    /// Moves a template's child, which was born in the template's cgroup, to the run's own.
    pub async fn take_in(&self, child: OwnedFd) -> Result<()> {
        let Some(cgroup) = &self.remains().cgroup else { return Ok(()) };
        tokio::task::spawn_blocking(cgroup.adoption(child))
            .await
            .map_err(io::Error::from)
            .flatten()
            .cannot(|| "move a template's child to its cgroup")
    }

    /// Starts the watchdog. Call it before the caller's code can run.
    pub fn begin_metering(&self) -> Result<()> {
        let first = Expiration::OneShot(TimeSpec::from_duration(FIRST_SAMPLE));
        self.timer.set(first, TimerSetTimeFlags::empty()).cannot(|| "start the watchdog")
    }

    /// Reads the CPU time so far, where a cgroup counts it.
    pub fn cpu_clock(&self) -> Option<impl Fn() -> Duration + use<>> {
        self.remains().cgroup.as_ref().map(Cgroup::cpu_clock)
    }

    /// Kills init, and so everything, without waiting for its report.
    pub fn kill(&self) {
        self.remains().kill();
    }

    /// The next event. Safe to cancel.
    pub async fn event(&mut self) -> Result<Event> {
        let remains = self.remains.as_mut().expect("present until dropped");
        loop {
            let report = remains.control.async_io(Interest::READABLE, |socket| wire::receive(socket)).await;
            let (report, fds) = report.cannot(|| "hear from the sandbox")?.unzip();
            let mut fds = fds.into_iter().flatten();
            let ending = match (report, fds.next(), fds.next()) {
                (Some(Report::Launched), pidfd, _) => {
                    remains.init = pidfd;
                    continue;
                }
                (Some(Report::Forked), Some(child), _) => return Ok(Event::Forked(child)),
                (Some(Report::Terminal), Some(master), _) => return Ok(Event::Terminal(master)),
                (Some(Report::Dns), Some(udp), Some(tcp)) => return Ok(Event::Dns(udp, tcp)),
                (Some(Report::Connect(address)), listener, _) => {
                    return Ok(Event::Connect(address, listener));
                }
                (Some(Report::Service), Some(listener), _) => return Ok(Event::Service(listener)),
                (Some(Report::Socket), Some(socket), _) => return Ok(Event::Socket(socket)),
                (Some(Report::Tally(mut tally)), ..) => {
                    // The answer to `TallyWrites` has another status, and no CPU time.
                    if let Some(cgroup) = &remains.cgroup
                        && tally.status == Status::Finished
                    {
                        let total = cgroup.cpu_clock()();
                        tally.cpu_time = total.saturating_sub(std::mem::replace(&mut self.tallied, total));
                    }
                    return Ok(Event::Tally(tally));
                }
                (Some(Report::Failed(failure)), ..) => {
                    self.setup_failed = true;
                    return Err(failure.into());
                }
                (Some(Report::Ended(ending)), ..) => Some(ending),
                _ => None,
            };
            // At a cgroup's memory limit the kernel kills init too.
            let reported = ending.is_some();
            let mut ending = ending.unwrap_or_default();
            remains.cgroup.iter().for_each(|cgroup| cgroup.conclude(&mut ending));
            self.ended = true;
            return match reported || ending.killed_for == Some(Limit::Memory) {
                true => Ok(Event::Ended(ending)),
                false => Err(Error::new("the sandbox was killed from outside")),
            };
        }
    }

    /// Whether the last error of [`Self::event`] says that none of the payload ran.
    pub fn setup_failed(&self) -> bool {
        self.setup_failed
    }

    /// Whether init has exited. A parked sandbox may have been killed while it waited.
    pub fn is_dead(&self) -> bool {
        let remains = self.remains();
        has_hung_up(&remains.control)
            || remains.template.as_ref().is_some_and(|template| template.0.is_dead())
    }
}

fn has_hung_up(socket: &AsyncFd<OwnedFd>) -> bool {
    poll(&mut [PollFd::new(socket.as_fd(), PollFlags::empty())], PollTimeout::ZERO) != Ok(0)
}

impl Remains {
    fn kill(&self) {
        // Init may have exited already.
        let _ = self.init.as_ref().map(|init| process::send_signal(init.as_fd(), Signal::SIGKILL));
    }

    /// Waits for init to exit, which it does last, so that the cgroup can be removed.
    async fn clear(mut self) {
        // Its pidfd may have been lost, for want of a descriptor, and it exits at the end of its orders too.
        if self.init.is_none() {
            let _ = shutdown(self.control.as_raw_fd(), Shutdown::Write);
        }
        while self.init.is_none() {
            match self.control.async_io(Interest::READABLE, |socket| wire::receive(socket)).await {
                Ok(Some((Report::Launched, mut fds))) => self.init = fds.pop(),
                _ => break,
            }
        }
        self.kill();
        if let Some(Ok(init)) =
            self.init.take().filter(|_| self.cgroup.is_some()).map(|init| fd::watch(init, Interest::READABLE))
        {
            let _ = init.readable().await;
        }
        // Without a pidfd, there is only the cgroup's own word.
        for _ in 0..LAST_LOOKS {
            if !self.cgroup.as_ref().is_some_and(Cgroup::is_populated) {
                break;
            }
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        let (Some(remains), ended) = (self.remains.take(), self.ended) else { return };
        if !ended {
            remains.kill();
        }
        // Without a runtime, closing the control socket is enough to end init.
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            let teardown = async move {
                if ended {
                    tokio::time::sleep(TEARDOWN_DELAY).await;
                }
                remains.clear().await;
            };
            self.teardowns.spawn_on(teardown, &runtime);
        }
    }
}
