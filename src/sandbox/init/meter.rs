//! The watchdog: samples the run's whole process tree against the limits that rlimits cannot hold.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use nix::sys::time::TimeSpec;
use nix::sys::timerfd::{Expiration, TimerFd, TimerSetTimeFlags};
use nix::unistd::Pid;
use procfs::process::{Stat, Status};

use super::cpu::CpuLedger;
use super::meminfo::MemoryInfo;
use super::memory::{self, Gauge};
use super::processes::{MAX_EXIT_TIME, Member, pids};
use super::root::scratch_usage;
use crate::sandbox::plan::{Metering, Plan};
use crate::sandbox::protocol::{Ending, Limit};
use crate::sys::{fd, process};

const MIN_PAUSE: Duration = Duration::from_millis(1);
const MAX_PAUSE: Duration = Duration::from_millis(50);

/// The fastest that a core takes memory, with huge pages, in bytes a second.
const FILL_RATE: f64 = 10e9;

/// The unit of `ru_oublock`.
const BLOCK: u64 = 512;

/// Past this many running threads a core, the run yields to others, and so to its own watchdog.
const MAX_RUNNING_PER_CORE: usize = 2;

/// It also yields once it has this many times that number of processes, running or not.
const MAX_PROCESSES_FACTOR: usize = 4;

/// Descriptors beyond so many times the limit on open files are not compared, since that would hold up the sample.
const MAX_COMPARED_FACTOR: u64 = 8;

/// A session with more processes keeps its watchdog, so that the engine's look at those that sleep stays quick.
const MAX_ASLEEP: usize = 64;

pub struct Watchdog<'a> {
    plan: &'a Plan,
    timer: TimerFd,
    pub memory_info: MemoryInfo,
    pub gauge: Gauge,
    pub cpu: CpuLedger,
    next_sample: Instant,
    /// Memory at the last sample.
    in_use: u64,
    /// Since when each sample has found too many open files.
    too_many_since: Option<Instant>,
    /// What the processes that init has reaped wrote to disk.
    reaped_writes: u64,
    /// No process ran from before the last sample until after it, so that sample holds until one does.
    is_still: bool,
}

impl<'a> Watchdog<'a> {
    pub fn new(plan: &'a Plan, timer: OwnedFd, memory_info: MemoryInfo) -> Self {
        Self {
            plan,
            timer: fd::into_timer(timer),
            memory_info,
            gauge: Gauge::default(),
            cpu: CpuLedger::default(),
            next_sample: Instant::now(),
            in_use: 0,
            too_many_since: None,
            reaped_writes: 0,
            is_still: false,
        }
    }

    pub fn timer(&self) -> BorrowedFd<'_> {
        self.timer.as_fd()
    }

    pub fn last_memory(&self) -> u64 {
        self.in_use
    }

    /// Whether `pid` is the only process beside init.
    pub fn only(&self, pid: Pid) -> io::Result<bool> {
        Ok(pids()?.all(|other| other == pid.as_raw()))
    }

    pub fn count_reaped(&mut self, pid: Pid, usage: &libc::rusage) {
        self.cpu.note_reaped(pid);
        self.reaped_writes += usage.ru_oublock as u64 * BLOCK;
    }

    /// The bytes written to files on disk. A process's count includes the children that it has waited for.
    pub fn written_bytes(&self) -> Option<u64> {
        let live: Option<u64> = members(None).ok()?.iter().map(Member::written_bytes).sum();
        Some(self.reaped_writes + live?)
    }

    pub fn count_shared_mapping(&mut self, thread: u32, size: u64) {
        self.gauge.mappings.request(thread, size, || members(None).unwrap_or_default());
    }

    pub fn create_memfd(&mut self, name: &[u8], flags: u32) -> nix::Result<OwnedFd> {
        self.gauge.memfds.create(name, flags, self.plan.limits.open_files)
    }

    /// Reads what is due and sets the timer again. Returns a limit that the run is over.
    pub fn tick(&mut self, ending: &mut Ending) -> io::Result<Option<Limit>> {
        let before = self.cpu.activity();
        let is_due = Instant::now() >= self.next_sample;
        if is_due && let Some(limit) = self.sample(ending)? {
            return Ok(Some(limit));
        }
        let started = Instant::now();
        let cpu_time = self.cpu_time(ending.cpu_time)?;
        self.is_still = is_due && self.too_many_since.is_none() && self.cpu.activity() == before;
        if self.plan.limits.cpu_time.is_some_and(|most| cpu_time > most) {
            return Ok(Some(Limit::CpuTime));
        }
        let mut pause = self.next_sample.saturating_duration_since(Instant::now());
        if self.plan.metering == Metering::Watchdog && self.cpu.needs_close_watch() {
            pause = pause.min(4 * started.elapsed());
        }
        let pause = TimeSpec::from_duration(pause.max(MIN_PAUSE));
        self.timer.set(Expiration::OneShot(pause), TimerSetTimeFlags::empty())?;
        Ok(None)
    }

    /// Stops the timer if the run is still. Returns a pidfd for each process, and their CPU time.
    pub fn rest(&mut self) -> io::Result<Option<(Vec<OwnedFd>, Duration)>> {
        if !self.is_still || self.cpu.processes().len() > MAX_ASLEEP {
            return Ok(None);
        }
        let pidfds = self.cpu.processes().map(|(pid, _)| process::open_pidfd(Pid::from_raw(pid)));
        let Ok(pidfds) = pidfds.collect() else { return Ok(None) };
        self.timer.unset()?;
        Ok(Some((pidfds, self.cpu.own())))
    }

    /// Takes one sample of all but CPU time, and decides when the next is due.
    fn sample(&mut self, ending: &mut Ending) -> io::Result<Option<Limit>> {
        let started = Instant::now();
        let limits = &self.plan.limits;
        let cores = nix::sched::sched_getaffinity(Pid::from_raw(0)).map_or(1, |set| {
            (0..nix::sched::CpuSet::count()).filter(|core| set.is_set(*core) == Ok(true)).count()
        });
        let room = (self.plan.metering == Metering::Watchdog).then_some(MAX_RUNNING_PER_CORE * cores);
        let members = members(room)?;

        let tasks: u64 = members.iter().map(|member| member.status.threads).sum();
        if tasks >= limits.tasks {
            ending.reached.insert(Limit::Tasks);
        }
        let open_files = open_files(&members, limits.open_files);
        self.too_many_since =
            (open_files > limits.open_files).then(|| self.too_many_since.unwrap_or(started));
        if self.too_many_since.is_some_and(|since| started - since > MAX_EXIT_TIME) {
            return Ok(Some(Limit::OpenFiles));
        }

        // A cgroup charges the sampling to the run, so there it is kept to a twentieth of a core.
        let mut pause = (20 * started.elapsed()).clamp(MAX_PAUSE, 20 * MAX_PAUSE);
        if let Some(room) = room {
            thin_threads(&members, room);
            let reading = self.gauge.measure(&members, open_files, limits.memory)?;
            let Some(headroom) = limits.memory.checked_sub(reading.charged) else {
                ending.peak_memory = ending.peak_memory.max(reading.charged);
                return Ok(Some(Limit::Memory));
            };
            ending.peak_memory = ending.peak_memory.max(reading.used);
            self.in_use = reading.used;
            // Sample again before the headroom can be gone, but never spend most of the time sampling.
            let safe = Duration::from_secs_f64(headroom as f64 / (FILL_RATE * cores as f64));
            pause = safe.max(started.elapsed().min(5 * MIN_PAUSE)).clamp(MIN_PAUSE, MAX_PAUSE);
        } else {
            self.in_use = memory::largest(&members);
        }
        self.memory_info.set_used(self.in_use)?;
        self.next_sample = Instant::now() + pause;
        Ok(None)
    }

    /// Notes the limits that the run stood at when it ended.
    pub fn conclude(&self, ending: &mut Ending) -> io::Result<()> {
        let scratch = scratch_usage()?;
        ending.scratch_bytes = (scratch.blocks() - scratch.blocks_free()) * scratch.fragment_size();
        // The tmpfs is sized by the smaller of the two.
        let room = if self.plan.limits.memory < self.plan.limits.disk { Limit::Memory } else { Limit::Disk };
        ending.reached.extend((scratch.blocks_available() == 0).then_some(room));
        ending.reached.extend((scratch.files_available() == 0).then_some(Limit::Inodes));
        Ok(())
    }

    /// The run's CPU time so far, given that of the processes that init has `reaped`.
    pub fn cpu_time(&mut self, reaped: Duration) -> io::Result<Duration> {
        self.cpu.update()?;
        Ok(self.cpu.total(reaped))
    }

    /// The same once every process has ended.
    pub fn final_cpu_time(&mut self, reaped: Duration) -> Duration {
        self.cpu.close_all();
        self.cpu.total(reaped)
    }
}

/// Each forked worker of a pool has the pipes of all earlier ones. So, where it matters, a file that a process
/// shares with its parent counts once.
fn open_files(members: &[Member], limit: u64) -> u64 {
    // A count can be a little high, but the rlimit keeps any one process within the limit.
    let counts: Vec<u64> = members.iter().map(|member| member.open_files().min(limit)).collect();
    let all: u64 = counts.iter().sum();
    if all <= limit || all > MAX_COMPARED_FACTOR * limit {
        return all;
    }
    let children =
        members.iter().map(|member| &member.status).zip(counts).filter(|(child, _)| child.ppid > 1);
    let inherited = |(child, count): (&Status, u64)| {
        (0..count).filter(|number| process::share_file(child.pid, child.ppid, *number)).count() as u64
    };
    all - children.map(inherited).sum::<u64>()
}

/// Given `room` for so many running processes, has them all yield as soon as there seem to be more. Later
/// would be too late: they would take their turns, and memory, all through this sample.
fn members(room: Option<usize>) -> io::Result<Vec<Member>> {
    let listed: Vec<i32> = pids()?.collect();
    let room = room.unwrap_or(usize::MAX);
    // A process may have exited since.
    let all_yield = || pids().map(|pids| pids.for_each(|pid| _ = process::deprioritise(pid)));
    // Those that work briefly and then sleep keep ahead of a starved reader, who finds none of them running.
    if listed.len() > room.saturating_mul(MAX_PROCESSES_FACTOR) {
        all_yield()?;
    }
    let mut members = Vec::new();
    let mut running = 0;
    for member in listed.into_iter().filter_map(Member::read) {
        if member.status.state.starts_with('R') {
            if running == room {
                all_yield()?;
            }
            running += 1;
        }
        members.push(member);
    }
    Ok(members)
}

/// Has a crowd of running threads yield, as [`members`] does for processes.
fn thin_threads(members: &[Member], room: usize) {
    let tasks = members.iter().map(|member| member.status.threads).sum::<u64>() as usize;
    if tasks <= room.max(members.len()) {
        return;
    }
    let threads = members.iter().filter_map(|member| member.process.tasks().ok()).flatten();
    let running: Vec<Stat> =
        threads.filter_map(|task| task.ok()?.stat().ok()).filter(|stat| stat.state == 'R').collect();
    if running.len() > room {
        // A thread may have exited since.
        running.iter().filter(|stat| stat.nice < 19).for_each(|stat| _ = process::deprioritise(stat.pid));
    }
}
