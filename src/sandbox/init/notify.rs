//! Answers the calls that the seccomp filter holds. Holding a refused call is what gives the denial its name.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use nix::errno::Errno;

use super::meter::Watchdog;
use super::network::Connects;
use super::renames::{Renames, Renaming};
use super::{set_id, trace};
use crate::sandbox::protocol::{Ending, PathRefusal, SyscallRefusal};
use crate::sandbox::seccomp::{Action, SyscallTable};
use crate::sys::{process, seccomp};

const MAX_PATHS: usize = 4096;

/// With its NUL.
const MAX_MEMFD_NAME: usize = 250;

pub struct Notifier<'a> {
    table: &'a SyscallTable,
    connects: Connects<'a>,
    listener: OwnedFd,
    pub renames: Renames,
    traces_paths: bool,
}

impl AsFd for Notifier<'_> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.listener.as_fd()
    }
}

impl<'a> Notifier<'a> {
    pub fn new(
        table: &'a SyscallTable,
        connects: Connects<'a>,
        listener: OwnedFd,
        traces_paths: bool,
    ) -> Self {
        Self { table, connects, listener, renames: Renames::default(), traces_paths }
    }

    /// Whether further calls must wait until the engine has answered for some.
    pub fn is_busy(&self) -> bool {
        self.connects.is_full()
    }

    /// Answers the calls that were held for a destination.
    pub fn release(&mut self, address: std::net::SocketAddr, permitted: bool) -> nix::Result<()> {
        let (calls, verdict) = self.connects.release(address, permitted);
        calls.into_iter().try_for_each(|id| unless_gone(seccomp::answer(self.as_fd(), id, verdict)))
    }

    pub fn continue_renames(&mut self) -> nix::Result<()> {
        match self.renames.step() {
            None => Ok(()),
            Some((id, Ok(()))) => unless_gone(seccomp::answer_done(self.as_fd(), id)),
            Some((id, failed)) => unless_gone(seccomp::answer(self.as_fd(), id, failed)),
        }
    }

    pub fn answer_next(&mut self, meter: &mut Watchdog, ending: &mut Ending) -> nix::Result<()> {
        unless_gone(seccomp::receive(self.as_fd()).and_then(|call| self.answer(&call, meter, ending)))
    }

    fn answer(
        &mut self,
        call: &libc::seccomp_notif,
        meter: &mut Watchdog,
        ending: &mut Ending,
    ) -> nix::Result<()> {
        let libc::seccomp_data { nr, args, .. } = call.data;
        // Decided on register values only, which the caller cannot change while it waits.
        let (name, rule) = self.table.decide(nr as u32, &args);
        meter.gauge.mappings.note_held_call();
        let mut refuse = |errno, probe| {
            ending.syscalls.insert(SyscallRefusal { name: name.into(), why: rule.why.into(), probe });
            Err(errno)
        };
        let verdict = match rule.action {
            Action::Refuse(errno) => refuse(errno, false),
            Action::RefuseProbe(errno) => refuse(errno, true),
            Action::AllowWithinProcess if process::share_memory(call.pid as i32, args[1] as i32) => Ok(()),
            Action::AllowWithinProcess => refuse(Errno::EPERM, false),
            Action::AnswerSysinfo => match meter.memory_info.answer_sysinfo(call.pid, args[0]) {
                Ok(()) => return seccomp::answer_done(self.as_fd(), call.id),
                // A non-dumpable process gets the host's figures, and a bad address its EFAULT.
                Err(_) => Ok(()),
            },
            Action::Return(errno) => Err(Errno::from_raw(errno)),
            Action::AskEngine if self.connects.hold(call).map_err(|_| Errno::EPIPE)? => return Ok(()),
            Action::Allow | Action::AskEngine => Ok(()),
            Action::CountMapping => {
                meter.count_shared_mapping(call.pid, args[1]);
                Ok(())
            }
            Action::TracePath => {
                note_paths(ending, || trace::refused(call.pid, name, &args));
                Ok(())
            }
            Action::RenameFolder => match self.renames.begin(call, name) {
                Renaming::Done => return seccomp::answer_done(self.as_fd(), call.id),
                Renaming::Begun => return Ok(()),
                Renaming::NotOurs => {
                    if self.traces_paths {
                        note_paths(ending, || trace::refused(call.pid, name, &args));
                    }
                    Ok(())
                }
            },
            Action::DropSetId => match set_id::change_mode(call, name) {
                Ok(()) => return seccomp::answer_done(self.as_fd(), call.id),
                failed => failed,
            },
            Action::GiveMemfd => match self.give_memfd(call, meter) {
                Ok(()) => return Ok(()),
                failed => failed,
            },
        };
        seccomp::answer(self.as_fd(), call.id, verdict)
    }

    fn give_memfd(&self, call: &libc::seccomp_notif, meter: &mut Watchdog) -> nix::Result<()> {
        let [name, flags, ..] = call.data.args;
        // The name is only a label, so a process that hides its memory does without.
        let name = trace::read_memory(call.pid, name, MAX_MEMFD_NAME).unwrap_or_default();
        let file =
            meter.create_memfd(name.split(|byte| *byte == 0).next().unwrap_or_default(), flags as u32)?;
        seccomp::answer_with_fd(self.as_fd(), call.id, file.as_fd(), flags as u32 & libc::MFD_CLOEXEC != 0)
    }
}

/// The caller may have been interrupted or killed meanwhile.
fn unless_gone(answered: nix::Result<()>) -> nix::Result<()> {
    answered.or_else(|errno| if matches!(errno, Errno::ENOENT | Errno::EINTR) { Ok(()) } else { Err(errno) })
}

/// Once the list is full, a call is not even looked at.
fn note_paths(ending: &mut Ending, refused: impl FnOnce() -> Vec<PathRefusal>) {
    if let room @ 1.. = MAX_PATHS - ending.paths.len() {
        ending.paths.extend(refused().into_iter().take(room));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_after_the_4096th_are_left_out() {
        let refusal =
            |n: usize| PathRefusal { path: n.to_string(), write: false, absent: true, unlinks: false };
        let mut ending = Ending::default();
        (1..4096).for_each(|n| note_paths(&mut ending, || vec![refusal(n)]));
        // A rename has two.
        note_paths(&mut ending, || vec![refusal(4096), refusal(4097)]);
        note_paths(&mut ending, || vec![refusal(4098)]);
        assert!(ending.paths == (1..=4096).map(refusal).collect());
    }
}
