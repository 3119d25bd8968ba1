//! The engine's end of one sandbox: its orders, its events and its teardown.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use nix::sys::signal::Signal;
use nix::sys::socket::{Shutdown, shutdown};
use nix::sys::time::TimeSpec;
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio_util::task::TaskTracker;

use super::async_wire::{has_hung_up, send};
use super::cgroup::Cgroup;
use super::failure::{SetupFailure, Step};
use super::host_snapshot::HostSnapshot;
use super::protocol::{
    Activity, CommandId, CommandReport, Ending, Limit, Order, ProcessStatus, SandboxReport,
};
use super::sleep::Sleep;
use super::wire;
use crate::blocking::blocking;
use crate::error::{Context, Error, Result};
use crate::sys::{fd, process};

/// Most runs have ended by then, and are never sampled.
const FIRST_SAMPLE: Duration = Duration::from_millis(5);

/// How long a finished sandbox waits before its teardown competes with the reply for a core.
const TEARDOWN_DELAY: Duration = Duration::from_millis(1);

/// The wait for a cgroup to empty.
const CGROUP_POLL_INTERVAL: Duration = Duration::from_millis(20);
const MAX_CGROUP_POLLS: usize = 250;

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
    /// The listener that the plan's `install_port` asked for.
    InstallPort(OwnedFd),
    /// The answer to an [`Order::Namespaces`].
    Namespaces(super::late_views::SandboxNamespaces),
    /// A destination that waits for an [`Order::Connect`], and a listener on it.
    Connect(std::net::SocketAddr, Option<OwnedFd>),
    /// The answer to an [`Order::Socket`].
    Socket(OwnedFd),
    /// The answer to an [`Order::Tally`].
    Tally(Ending),
    /// The answer to an [`Order::CountWrites`].
    Written(Option<u64>),
    /// The answer to an [`Order::Sample`].
    Activity(Activity),
    Session(SessionEvent),
    Ended(Ending),
}

/// Something that only a session reports.
pub enum SessionEvent {
    Command(CommandId, CommandEvent),
    /// What it uses now.
    Memory(u64),
    /// The answer to an [`Order::Rest`]. [`Sandbox::begin_metering`] starts the watchdog again.
    Asleep(Sleep),
}

/// Something that has become of one of a session's commands.
pub enum CommandEvent {
    Started {
        pid: i32,
    },
    Terminal(OwnedFd),
    /// None of it ran, since the session has as many processes as it may.
    NoRoom,
    /// None of it ran.
    Failed(Error),
    Ended(ProcessStatus),
}

impl CommandEvent {
    fn new(report: CommandReport, fd: Option<OwnedFd>) -> Self {
        match report {
            CommandReport::Started { pid, .. } => Self::Started { pid },
            CommandReport::Terminal => {
                fd.map_or_else(|| Self::Failed(Error::new("the sandbox gave no terminal")), Self::Terminal)
            }
            CommandReport::Failed(SetupFailure { step: Step::Exec, errno }) => {
                Self::Ended(ProcessStatus::NotExecuted(errno))
            }
            CommandReport::Failed(SetupFailure { step: Step::Fork, errno: libc::EAGAIN }) => Self::NoRoom,
            CommandReport::Failed(failure) => Self::Failed(failure.into()),
            CommandReport::Ended(status) => Self::Ended(status),
        }
    }
}

/// A launcher in namespaces of its own, which may have a template. Each of its sandboxes holds it, since they end with it.
pub struct NestedLauncher {
    process: Sandbox,
    pub(super) host: HostSnapshot,
}

impl NestedLauncher {
    pub(super) fn new(process: Sandbox, host: HostSnapshot) -> Self {
        Self { process, host }
    }

    /// Where the plans of its sandboxes are sent.
    pub(super) fn socket(&self) -> &AsyncFd<OwnedFd> {
        &self.process.resources().control
    }

    pub(super) fn is_dead(&self) -> bool {
        self.process.is_dead()
    }

    pub(super) async fn await_serving(&mut self) -> Result<()> {
        let resources = self.process.resources.as_mut().expect("present until dropped");
        loop {
            let report = resources.control.async_io(Interest::READABLE, |socket| wire::receive(socket)).await;
            match report.cannot(|| "hear from a launcher")? {
                Some((SandboxReport::Launched, mut fds)) => resources.init = fds.pop(),
                Some((SandboxReport::Serving, _)) => return Ok(()),
                Some((SandboxReport::Failed(failure), _)) => return Err(failure.into()),
                _ => return Err(Error::new("a launcher ended as it started")),
            }
        }
    }
}

/// One sandbox, destroyed when dropped.
pub struct Sandbox {
    resources: Option<Resources>,
    timer: TimerFd,
    ended: bool,
    setup_failed: bool,
    /// The cgroup's CPU time at the last tally.
    tallied: Duration,
    teardowns: TaskTracker,
}

/// What outlasts the handle, until init has exited.
struct Resources {
    control: AsyncFd<OwnedFd>,
    init: Option<OwnedFd>,
    cgroup: Option<Cgroup>,
    launcher: Option<Arc<NestedLauncher>>,
}

impl Sandbox {
    pub(super) fn new(
        control: AsyncFd<OwnedFd>,
        cgroup: Option<Cgroup>,
        launcher: Option<Arc<NestedLauncher>>,
        teardowns: TaskTracker,
    ) -> io::Result<Self> {
        let timer = TimerFd::new(ClockId::CLOCK_MONOTONIC, TimerFlags::TFD_CLOEXEC)?;
        let resources = Some(Resources { control, init: None, cgroup, launcher });
        Ok(Self { resources, timer, ended: false, setup_failed: false, tallied: Duration::ZERO, teardowns })
    }

    /// The watchdog's timer, for init.
    pub(super) fn timer(&self) -> BorrowedFd<'_> {
        self.timer.as_fd()
    }

    fn resources(&self) -> &Resources {
        self.resources.as_ref().expect("present until dropped")
    }

    /// Sends an order. If init is gone, the next event says why.
    pub async fn order(&self, order: &Order) {
        let _ = send(&self.resources().control, order, &[]).await;
    }

    /// Moves a template's child, which was born in the template's cgroup, to the run's own.
    pub async fn take_in(&self, child: OwnedFd) -> Result<()> {
        let Some(cgroup) = &self.resources().cgroup else { return Ok(()) };
        blocking(cgroup.adoption(child)).await.cannot(|| "move a template's child to its cgroup")
    }

    /// Starts the watchdog. Call it before the caller's code can run.
    pub fn begin_metering(&self) -> Result<()> {
        let first = Expiration::OneShot(TimeSpec::from_duration(FIRST_SAMPLE));
        self.timer.set(first, TimerSetTimeFlags::empty()).cannot(|| "start the watchdog")
    }

    /// Reads the CPU time so far, where a cgroup counts it.
    pub fn cpu_clock(&self) -> Option<impl Fn() -> Duration + use<>> {
        self.resources().cgroup.as_ref().map(Cgroup::cpu_clock)
    }

    /// In a cgroup, has it give way to other runs, or stop doing so.
    pub fn set_background(&self, is_background: bool) {
        if let Some(cgroup) = &self.resources().cgroup {
            cgroup.set_background(is_background);
        }
    }

    /// Kills init, and so everything, without waiting for its report.
    pub fn kill(&self) {
        self.resources().kill();
    }

    /// The next event. Safe to cancel.
    pub async fn event(&mut self) -> Result<Event> {
        let resources = self.resources.as_mut().expect("present until dropped");
        loop {
            let report = resources.control.async_io(Interest::READABLE, |socket| wire::receive(socket)).await;
            let (report, fds) = report.cannot(|| "hear from the sandbox")?.unzip();
            let mut fds = fds.into_iter().flatten();
            let ending = match (report, fds.next(), fds.next()) {
                (Some(SandboxReport::Launched), pidfd, _) => {
                    resources.init = pidfd;
                    continue;
                }
                (Some(SandboxReport::Forked), Some(child), _) => return Ok(Event::Forked(child)),
                (Some(SandboxReport::Terminal), Some(master), _) => return Ok(Event::Terminal(master)),
                (Some(SandboxReport::Dns), Some(udp), Some(tcp)) => return Ok(Event::Dns(udp, tcp)),
                (Some(SandboxReport::Connect(address)), listener, _) => {
                    return Ok(Event::Connect(address, listener));
                }
                (Some(SandboxReport::Service), Some(listener), _) => return Ok(Event::Service(listener)),
                (Some(SandboxReport::InstallPort), Some(listener), _) => {
                    return Ok(Event::InstallPort(listener));
                }
                (Some(SandboxReport::Namespaces), Some(user), Some(mounts)) => {
                    return Ok(Event::Namespaces([user, mounts]));
                }
                (Some(SandboxReport::Socket), Some(socket), _) => return Ok(Event::Socket(socket)),
                (Some(SandboxReport::Tally(mut tally)), ..) => {
                    if let Some(cgroup) = &resources.cgroup {
                        let total = cgroup.cpu_clock()();
                        tally.cpu_time = total.saturating_sub(std::mem::replace(&mut self.tallied, total));
                    }
                    return Ok(Event::Tally(tally));
                }
                (Some(SandboxReport::Activity(activity)), ..) => return Ok(Event::Activity(activity)),
                (Some(SandboxReport::Written(bytes)), ..) => return Ok(Event::Written(bytes)),
                (Some(SandboxReport::Command(id, report)), fd, _) => {
                    return Ok(Event::Session(SessionEvent::Command(id, CommandEvent::new(report, fd))));
                }
                (Some(SandboxReport::Memory(bytes)), ..) => {
                    let bytes = resources.cgroup.as_ref().map_or(bytes, Cgroup::memory_in_use);
                    return Ok(Event::Session(SessionEvent::Memory(bytes)));
                }
                (Some(SandboxReport::Asleep(cpu_time)), first, second) => {
                    let processes = first.into_iter().chain(second).chain(fds);
                    return Ok(Event::Session(SessionEvent::Asleep(Sleep::new(processes, cpu_time))));
                }
                (Some(SandboxReport::Failed(failure)), ..) => {
                    self.setup_failed = true;
                    return Err(failure.into());
                }
                (Some(SandboxReport::Ended(ending)), ..) => Some(ending),
                _ => None,
            };
            // At a cgroup's memory limit the kernel kills init too.
            let reported = ending.is_some();
            let mut ending = ending.unwrap_or_default();
            if let Some(cgroup) = &resources.cgroup {
                cgroup.conclude(&mut ending);
            }
            self.ended = true;
            return if reported || ending.killed_for == Some(Limit::Memory) {
                Ok(Event::Ended(ending))
            } else {
                Err(Error::new("the sandbox was killed from outside"))
            };
        }
    }

    /// Whether the last error of [`Self::event`] says that none of the payload ran.
    pub fn setup_failed(&self) -> bool {
        self.setup_failed
    }

    /// Whether init has exited. A parked sandbox may have been killed while it waited.
    pub fn is_dead(&self) -> bool {
        let resources = self.resources();
        has_hung_up(&resources.control)
            || resources.launcher.as_ref().is_some_and(|launcher| launcher.is_dead())
    }
}

impl Resources {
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
                Ok(Some((SandboxReport::Launched, mut fds))) => self.init = fds.pop(),
                _ => break,
            }
        }
        self.kill();
        if let Some(init) = self.init.take()
            && self.cgroup.is_some()
            && let Ok(init) = fd::watch(init, Interest::READABLE)
        {
            let _ = init.readable().await;
        }
        // Without a pidfd, only the cgroup can tell that init has exited.
        for _ in 0..MAX_CGROUP_POLLS {
            if !self.cgroup.as_ref().is_some_and(Cgroup::is_populated) {
                break;
            }
            tokio::time::sleep(CGROUP_POLL_INTERVAL).await;
        }
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        let Some(resources) = self.resources.take() else { return };
        let ended = self.ended;
        if !ended {
            resources.kill();
        }
        // Without a runtime, closing the control socket is enough to end init.
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            let teardown = async move {
                if ended {
                    tokio::time::sleep(TEARDOWN_DELAY).await;
                }
                resources.clear().await;
            };
            self.teardowns.spawn_on(teardown, &runtime);
        }
    }
}
