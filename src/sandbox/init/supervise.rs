//! Init's loop: obey the engine, answer held calls, meter, reap, and report the ending.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;

use super::commands::{Commands, pass_signal};
use super::meminfo::MemoryInfo;
use super::meter::Watchdog;
use super::network::{self, Connects};
use super::notify::Notifier;
use super::processes::has_runnable_thread;
use crate::sandbox::failure::{During, SetupFailure, Step};
use crate::sandbox::plan::{Metering, Plan};
use crate::sandbox::protocol::{Activity, CommandReport, Ending, Order, ProcessStatus, SandboxReport};
use crate::sandbox::{seccomp, wire};
use crate::sys::process::{self, Change};

pub struct Links<'a> {
    pub control: &'a OwnedFd,
    /// To the payload, until its exec.
    pub gate: OwnedFd,
    /// Of the payload's seccomp filter.
    pub listener: OwnedFd,
    pub signals: SignalFd,
    pub timer: OwnedFd,
    pub memory_info: MemoryInfo,
}

/// Turns SIGCHLD into a descriptor. Pid 1 gets no other signal from inside its namespace.
pub fn catch_children() -> nix::Result<SignalFd> {
    process::reap_automatically(false);
    let children = SigSet::from(Signal::SIGCHLD);
    children.thread_block()?;
    SignalFd::with_flags(&children, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)
}

pub fn run(
    plan: &Plan,
    table: &seccomp::SyscallTable,
    payload: Pid,
    links: Links,
) -> Result<(), SetupFailure> {
    let mut supervisor = InitLoop {
        notifier: Notifier::new(
            table,
            Connects::new(links.control, plan.relay),
            links.listener,
            plan.trace_paths,
        ),
        meter: Watchdog::new(plan, links.timer, links.memory_info),
        control: links.control,
        gate: Some(links.gate),
        signals: links.signals,
        payload,
        runner: false,
        session: plan.is_session.then(|| SessionState::new(plan)),
        has_callers: true,
        tallied: Duration::ZERO,
        ending: Ending::default(),
    };
    let status = supervisor.watch().during(Step::Supervise)?;
    supervisor.finish(status).during(Step::Supervise)
}

struct InitLoop<'a> {
    control: &'a OwnedFd,
    gate: Option<OwnedFd>,
    signals: SignalFd,
    notifier: Notifier<'a>,
    meter: Watchdog<'a>,
    payload: Pid,
    runner: bool,
    session: Option<SessionState>,
    /// Some process still has the payload's filter.
    has_callers: bool,
    /// The CPU time that tallies have reported.
    tallied: Duration,
    ending: Ending,
}

/// What init keeps for a session alone.
struct SessionState {
    commands: Commands,
    /// The engine waits to hear that it is asleep.
    may_rest: bool,
    /// It ends with its last process.
    is_draining: bool,
    /// `None` where the engine reads a cgroup's figure at each report.
    reported_memory: Option<u64>,
}

impl SessionState {
    fn new(plan: &Plan) -> Self {
        let reported_memory = (plan.metering == Metering::Watchdog).then_some(0);
        Self { commands: Commands::default(), may_rest: false, is_draining: false, reported_memory }
    }
}

impl InitLoop<'_> {
    fn watch(&mut self) -> io::Result<ProcessStatus> {
        loop {
            let [gate, order, child, tick, call] = self.wait()?;
            // The gate goes first: the cause of a failed exec must not lose to the exit that follows it.
            let mut status = if gate { self.relay_gate()? } else { None };
            if order && status.is_none() {
                status = self.obey()?;
            }
            if child && status.is_none() {
                status = self.reap()?;
            }
            if let Some(status) = status {
                return Ok(status);
            }
            if call {
                self.notifier.answer_next(&mut self.meter, &mut self.ending)?;
            }
            self.notifier.continue_renames()?;
            if tick && let Some(limit) = self.meter.tick(&mut self.ending)? {
                self.ending.killed_for = Some(limit);
                return Ok(ProcessStatus::Killed);
            }
            if tick {
                self.report_session()?;
            }
            if self.session.as_ref().is_some_and(|session| session.is_draining)
                && self.meter.only(self.payload)?
            {
                return Ok(ProcessStatus::Killed);
            }
        }
    }

    /// Tells the engine what a session uses, and whether it has fallen asleep.
    fn report_session(&mut self) -> io::Result<()> {
        let Some(session) = &mut self.session else { return Ok(()) };
        session.commands.keep_paused()?;
        let memory = self.meter.last_memory();
        if session.reported_memory.is_none_or(|reported| reported.abs_diff(memory) > reported / 16) {
            session.reported_memory = session.reported_memory.and(Some(memory));
            wire::send(self.control, &SandboxReport::Memory(memory), &[])?;
        }
        if session.may_rest
            && let Some((processes, cpu_time)) = self.meter.rest()?
        {
            session.may_rest = false;
            let processes = Vec::from_iter(processes.iter().map(AsFd::as_fd));
            wire::send(self.control, &SandboxReport::Asleep(cpu_time), &processes)?;
        }
        Ok(())
    }

    fn wait(&mut self) -> nix::Result<[bool; 5]> {
        // The control socket stands in for a source that is not to be heard now.
        let gate = self.gate.as_ref().map(AsFd::as_fd);
        let calls = (!self.notifier.is_busy() && self.has_callers).then(|| self.notifier.as_fd());
        let sources =
            [gate, Some(self.control.as_fd()), Some(self.signals.as_fd()), Some(self.meter.timer()), calls];
        let mut polled = sources.map(|fd| PollFd::new(fd.unwrap_or(self.control.as_fd()), PollFlags::POLLIN));
        let patience = if self.notifier.renames.is_busy() { PollTimeout::ZERO } else { PollTimeout::NONE };
        match poll(&mut polled, patience) {
            Err(Errno::EINTR) => return Ok([false; 5]),
            other => other?,
        };
        let heard = |index: usize| sources[index].and(polled[index].revents()).unwrap_or(PollFlags::empty());
        let [gate, order, child, tick, call] = std::array::from_fn(heard);
        // The listener hangs up as the last process begins to exit, well before we can reap that.
        self.has_callers &= !call.contains(PollFlags::POLLHUP);
        Ok([
            !gate.is_empty(),
            !order.is_empty(),
            !child.is_empty(),
            !tick.is_empty(),
            call.contains(PollFlags::POLLIN),
        ])
    }

    fn relay_gate(&mut self) -> io::Result<Option<ProcessStatus>> {
        match wire::receive(self.gate.as_ref().ok_or(Errno::EBADF)?)? {
            None => self.gate = None,
            Some((SandboxReport::Failed(SetupFailure { step: Step::Exec, errno }), _)) => {
                return Ok(Some(ProcessStatus::NotExecuted(errno)));
            }
            Some((report, fds)) => {
                if let SandboxReport::Command(id, CommandReport::Started { pid, stops_when_done }) = report
                    && let Some(session) = &mut self.session
                {
                    session.commands.add(id, Pid::from_raw(pid), stops_when_done);
                }
                wire::send(self.control, &report, &fds.iter().map(AsFd::as_fd).collect::<Vec<_>>())?
            }
        }
        Ok(None)
    }

    /// Reads all that the spawner and its children have said, so that an exit finds its command known.
    fn drain_gate(&mut self) -> io::Result<()> {
        while let Some(gate) = &self.gate
            && poll(&mut [PollFd::new(gate.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO)? > 0
        {
            self.relay_gate()?;
        }
        Ok(())
    }

    fn obey(&mut self) -> io::Result<Option<ProcessStatus>> {
        match wire::receive(self.control)? {
            None => process::exit(0),
            Some((Order::Stop, _)) => return Ok(Some(ProcessStatus::Killed)),
            Some((Order::Start(command), _)) => {
                self.runner = command.runner;
                wire::send(self.gate.as_ref().ok_or(Errno::EPIPE)?, &command, &[])?;
            }
            Some((Order::Connect { address, permitted }, _)) => self.notifier.release(address, permitted)?,
            Some((Order::Tally, _)) => self.tally()?,
            Some((Order::CountWrites, _)) => {
                wire::send(self.control, &SandboxReport::Written(self.meter.written_bytes()), &[])?;
            }
            Some((Order::Sample, _)) => {
                let cpu_time = self.meter.cpu_time(self.ending.cpu_time)?;
                let activity = Activity { cpu_time, is_runnable: has_runnable_thread()? };
                wire::send(self.control, &SandboxReport::Activity(activity), &[])?;
            }
            Some((Order::Namespaces, _)) => super::namespaces::lend(self.control)?,
            Some((Order::Socket, _)) => network::lend_socket(self.control)?,
            Some((Order::Signal(number), _)) => pass_signal(self.payload, number),
            // Fails if no process is left.
            Some((Order::Terminate, _)) => drop(kill(Pid::from_raw(-1), Signal::SIGTERM)),
            Some((Order::Command(id, order), _)) => self.session()?.commands.obey(id, order)?,
            Some((Order::Pause(is_paused), _)) => self.session()?.commands.set_paused(is_paused)?,
            Some((Order::Rest, _)) => self.session()?.may_rest = true,
            Some((Order::Drain, _)) => {
                self.session()?.is_draining = true;
                // Fails if no process is left.
                let _ = kill(Pid::from_raw(-1), Signal::SIGTERM);
            }
        }
        Ok(None)
    }

    fn session(&mut self) -> nix::Result<&mut SessionState> {
        self.session.as_mut().ok_or(Errno::EINVAL)
    }

    fn reap(&mut self) -> io::Result<Option<ProcessStatus>> {
        self.signals.read_signal()?;
        while let Some((pid, change, usage)) = process::wait_any(libc::WNOHANG | libc::WUNTRACED)? {
            if self.session.is_some() {
                self.drain_gate()?;
            }
            let status = match change {
                Change::Exited(code) => ProcessStatus::Exited(code),
                Change::Killed(signal) => ProcessStatus::Signaled(signal),
                Change::Stopped(libc::SIGSTOP) if self.runner && pid == self.payload => {
                    // With others left, all are killed and reaped, and the runner's use is counted then.
                    if !self.meter.only(pid)? {
                        self.kill_all()?;
                        return Ok(Some(ProcessStatus::Finished));
                    }
                    ProcessStatus::Finished
                }
                Change::Stopped(signal) => {
                    match &mut self.session {
                        Some(_) if pid == self.payload => pass_signal(pid, libc::SIGCONT),
                        Some(session) if signal == libc::SIGSTOP => session.commands.note_stopped(pid),
                        _ => {}
                    }
                    continue;
                }
            };
            self.count(pid, &usage);
            if pid == self.payload {
                return Ok(Some(status));
            }
            if let Some(session) = &mut self.session
                && let Some((id, status)) = session.commands.note_ended(pid, status)
            {
                wire::send(self.control, &SandboxReport::Command(id, CommandReport::Ended(status)), &[])?;
            }
        }
        Ok(None)
    }

    fn kill_all(&mut self) -> nix::Result<()> {
        loop {
            // Without children nothing is left, and the kill's walk over the host's processes is saved.
            let waited = process::wait_any(libc::WNOHANG).and_then(|exited| match exited {
                None => {
                    self.ending.left_running = true;
                    kill(Pid::from_raw(-1), Signal::SIGKILL).and_then(|()| process::wait_any(0))
                }
                exited => Ok(exited),
            });
            match waited {
                Ok(Some((pid, _, usage))) => self.count(pid, &usage),
                Ok(None) => {}
                Err(Errno::ECHILD) => return Ok(()),
                Err(errno) => return Err(errno),
            }
        }
    }

    fn count(&mut self, pid: Pid, usage: &libc::rusage) {
        let time = |value: libc::timeval| Duration::new(value.tv_sec as u64, value.tv_usec as u32 * 1000);
        self.ending.cpu_time += time(usage.ru_utime) + time(usage.ru_stime);
        self.ending.peak_memory = self.ending.peak_memory.max(usage.ru_maxrss as u64 * 1024);
        self.meter.count_reaped(pid, usage);
    }

    fn tally(&mut self) -> io::Result<()> {
        let reaped = self.ending.cpu_time;
        let total = self.meter.cpu_time(reaped)?.max(self.tallied);
        let mut tally = std::mem::replace(&mut self.ending, Ending { cpu_time: reaped, ..Ending::default() });
        tally.status = ProcessStatus::Finished;
        tally.cpu_time = total - std::mem::replace(&mut self.tallied, total);
        tally.peak_memory = tally.peak_memory.max(self.meter.last_memory());
        self.meter.conclude(&mut tally)?;
        self.session()?.commands.earlier = self.meter.cpu.processes().collect();
        wire::send(self.control, &SandboxReport::Tally(tally), &[])
    }

    fn finish(mut self, status: ProcessStatus) -> io::Result<()> {
        self.ending.status = status;
        // Before the kill, which would free unlinked files.
        self.meter.conclude(&mut self.ending)?;
        if status != ProcessStatus::Finished {
            self.kill_all()?;
        }
        self.ending.cpu_time = self.meter.final_cpu_time(self.ending.cpu_time);
        wire::send(self.control, &SandboxReport::Ended(self.ending), &[])?;
        // Taking the namespaces down is slow, so the engine says when: after its reply has left.
        while wire::receive::<Order>(self.control)?.is_some() {}
        Ok(())
    }
}
