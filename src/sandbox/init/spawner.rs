//! A session's payload. It stays confined, and starts each command and opens each file that the engine asks for.
//!
//! It is never replaced by an exec, so it is not dumpable, and the session's code cannot reach its descriptors. Its
//! children are init's, which reaps and counts them as it does any run's processes.

use std::convert::Infallible;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, open, renameat};
use nix::sys::signal::SigSet;
use nix::sys::stat::Mode;
use nix::unistd::{Pid, mkdir, pipe2, read, setsid, unlink};

use super::{payload, stdin};
use crate::sandbox::failure::{During, SetupFailure, Step};
use crate::sandbox::plan::{Plan, SessionCommand};
use crate::sandbox::protocol::{CommandId, CommandReport, FileRequest, SandboxReport, SpawnerRequest};
use crate::sandbox::wire;
use crate::sys::{fd, process};

struct SpawnLoop<'a> {
    plan: &'a Plan,
    gate: &'a OwnedFd,
    /// The session's standard output and error.
    outputs: [OwnedFd; 2],
}

pub fn serve(plan: &Plan, gate: &OwnedFd, pipes: Vec<OwnedFd>) -> Result<Infallible, SetupFailure> {
    let mut pipes = pipes.into_iter();
    let mut next = || pipes.next().ok_or(Errno::EBADF).during(Step::Streams);
    let requests = next()?;
    let outputs = [next()?, next()?];
    drop(pipes);
    // An exec would have closed init's.
    process::close_other_descriptors(&[gate, &requests, &outputs[0], &outputs[1]].map(AsFd::as_fd))
        .during(Step::Streams)?;
    // A `pkill` or `kill -1` that is meant for the jobs must not end the session.
    SigSet::all().thread_block().during(Step::Fork)?;
    // Init says when it is confined itself.
    wire::receive::<()>(gate).during(Step::Streams)?.ok_or(Errno::EPIPE).during(Step::Streams)?;

    let spawner = SpawnLoop { plan, gate, outputs };
    while let Some((request, fds)) = wire::receive(&requests).during(Step::Streams)? {
        match request {
            SpawnerRequest::Start(id, command) => spawner.start(id, &command, fds),
            SpawnerRequest::File(request) => answer(request, fds),
        }
    }
    process::exit(0)
}

impl SpawnLoop<'_> {
    fn start(&self, id: CommandId, command: &SessionCommand, pipes: Vec<OwnedFd>) {
        // With init gone, so are we.
        let report = |report| drop(self.report(id, report, &[]));
        let fork = || {
            // The child waits until init has been told of it, so that its exit cannot come first.
            let (told, tell) = pipe2(OFlag::O_CLOEXEC)?;
            let pid = process::fork_sibling(|| {
                fd::close_in_child(tell.as_fd());
                let _ = read(&told, &mut [0]);
                let Err(failure) = self.become_command(id, command, pipes);
                report(CommandReport::Failed(failure));
                process::exit(127);
            })?;
            report(CommandReport::Started { pid: pid.as_raw(), stops_when_done: command.stops_when_done });
            nix::Result::Ok(())
        };
        if let Err(failure) = fork().during(Step::Fork) {
            report(CommandReport::Failed(failure));
        }
    }

    fn report(&self, id: CommandId, report: CommandReport, fds: &[BorrowedFd]) -> io::Result<()> {
        wire::send(self.gate, &SandboxReport::Command(id, report), fds)
    }

    fn become_command(
        &self,
        id: CommandId,
        SessionCommand { command, shares_output, files, .. }: &SessionCommand,
        mut pipes: Vec<OwnedFd>,
    ) -> Result<Infallible, SetupFailure> {
        setsid().and_then(|_| SigSet::empty().thread_set_mask()).during(Step::Fork)?;
        // A session whose /tmp is full must still be able to run `rm`.
        if stdin::replace_with_file(&mut pipes[0]).is_err() {
            pipes[0] = File::open("/dev/null").during(Step::Streams)?.into();
        }
        if *shares_output {
            for (pipe, shared) in pipes[1..].iter_mut().zip(&self.outputs) {
                // Opened afresh, so that a job which makes it non-blocking does not do so for all others.
                let path = format!("/proc/self/fd/{}", shared.as_raw_fd());
                *pipe = File::options().write(true).open(path).during(Step::Streams)?.into();
            }
        }
        if files.iter().all(|file| !Path::new(&file.path).exists()) {
            // Without its cache it only starts more slowly.
            let _ = files.iter().try_for_each(|file| write_whole(file.path.as_ref(), &file.content));
        }
        payload::prepare(command, &pipes, |master| self.report(id, CommandReport::Terminal, &[master]))?;
        payload::limit_open_files(Pid::this(), self.plan)?;
        payload::exec(command).during(Step::Exec)
    }
}

fn write_whole(path: &Path, content: &[u8]) -> io::Result<()> {
    fs::create_dir_all(path.parent().ok_or(Errno::EINVAL)?)?;
    fs::write(path, content).inspect_err(|_| drop(fs::remove_file(path)))
}

fn remove_all(path: &Path) -> nix::Result<()> {
    let removed = path.symlink_metadata().and_then(|found| match found.is_dir() {
        true => fs::remove_dir_all(path),
        false => fs::remove_file(path),
    });
    removed.map_err(|error| Errno::try_from(error).unwrap_or(Errno::EIO))
}

fn answer(request: FileRequest, sockets: Vec<OwnedFd>) {
    let done = match request {
        FileRequest::Open { path, flags, mode } => {
            // Opening a FIFO must not make us wait.
            let flags =
                OFlag::from_bits_retain(flags) | OFlag::O_NONBLOCK | OFlag::O_NOCTTY | OFlag::O_CLOEXEC;
            open(&*path, flags, Mode::from_bits_truncate(mode)).map(Some)
        }
        FileRequest::MakeFolder { path, mode } => {
            mkdir(&*path, Mode::from_bits_truncate(mode)).map(|()| None)
        }
        FileRequest::Rename { from, to } => renameat(AT_FDCWD, &*from, AT_FDCWD, &*to).map(|()| None),
        FileRequest::Remove { path } => unlink(&*path).map(|()| None),
        FileRequest::RemoveAll { path } => remove_all(path.as_ref()).map(|()| None),
    };
    let answer = done.as_ref().map(drop).map_err(|errno| *errno as i32);
    let opened = Vec::from_iter(done.iter().flatten().map(AsFd::as_fd));
    if let Some(socket) = sockets.first() {
        // The engine may have given up.
        let _ = wire::send(socket, &answer, &opened);
    }
}
