//! Carries a running command's streams to and from ours.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::thread::{JoinHandle, spawn};

use nix::fcntl::OFlag;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::termios::{SetArg, Termios, cfmakeraw, tcgetattr, tcsetattr};
use nix::unistd::pipe2;

use parking_lot::Mutex;

use super::screen::ScreenModes;
use crate::protocol::Capture;
use crate::protocol::denials::MAX_SEARCHED;

/// The most that a pipe can hold of what a command printed before its end.
const MAX_PIPE: usize = 1 << 20;

/// Where a command's output goes.
#[derive(Clone, Copy, PartialEq)]
pub enum StreamMode {
    /// To our own streams.
    Through,
    /// Into the result.
    Collected,
    /// All to our standard error, and it gets no input.
    Aside,
}

pub struct Pumps {
    output: [JoinHandle<Capture>; 2],
    /// The terminal's master, and our own terminal.
    terminal: Option<(OwnedFd, RawTerminal)>,
    /// Closed once the command has ended.
    running: OwnedFd,
}

impl Pumps {
    /// `streams` are the command's input, output and error. `limit` bounds what is collected of each.
    /// `is_merged` says that its errors come with its output.
    pub fn start(
        [input, output, errors]: [OwnedFd; 3],
        mode: StreamMode,
        is_merged: bool,
        limit: u64,
    ) -> io::Result<Self> {
        let ours = |stream: &dyn AsFd| stream.as_fd().try_clone_to_owned().map(File::from);
        let on_terminal = output.is_terminal();
        let terminal =
            on_terminal.then(|| io::Result::Ok((output.try_clone()?, RawTerminal::enter()?))).transpose()?;
        let modes = terminal.as_ref().map(|(_, ours)| ours.modes.clone());
        if mode != StreamMode::Aside {
            let mut source = ours(&io::stdin())?;
            // Never joined: it may be blocked on input that the command did not want.
            spawn(move || copy(&mut source, Some(&mut File::from(input)), None));
        }
        let (to_output, to_errors, kept) = match mode {
            StreamMode::Through => {
                (Some(ours(&io::stdout())?), Some(ours(&io::stderr())?), 2 * MAX_SEARCHED as u64)
            }
            StreamMode::Aside => {
                (Some(ours(&io::stderr())?), Some(ours(&io::stderr())?), 2 * MAX_SEARCHED as u64)
            }
            StreamMode::Collected => (None, None, limit),
        };
        let (ended, running) = pipe2(OFlag::O_CLOEXEC)?;
        let ended = Arc::new(ended);
        let pump = |from: OwnedFd, mut to: Option<File>, watched: bool, modes| {
            let mut from =
                CommandOutput { stream: from.into(), ended: ended.clone(), left_after_end: MAX_PIPE, modes };
            spawn(move || {
                let mut capture = Capture::new(kept);
                copy(&mut from, to.as_mut(), watched.then_some(&mut capture));
                capture
            })
        };
        let watch_output = on_terminal || is_merged || mode == StreamMode::Collected;
        let output = [pump(output, to_output, watch_output, modes), pump(errors, to_errors, true, None)];
        Ok(Self { output, terminal, running })
    }

    /// Gives the command's terminal the size that ours has now.
    pub fn resize(&self) {
        use crate::sys::tty;
        if let Some((master, _)) = &self.terminal {
            // A wrong size is not worth ending the command for.
            let _ = tty::size(io::stdout().as_fd()).and_then(|size| tty::resize(master.as_fd(), size));
        }
    }

    /// Waits for the last of the output, and returns what was kept of each stream.
    pub fn finish(self) -> [(String, u64); 2] {
        drop(self.running);
        self.output.map(|pump| pump.join().map(Capture::finish).unwrap_or_default())
    }
}

/// One of a command's outputs. In a session, its jobs may keep that open after it has ended.
struct CommandOutput {
    stream: File,
    ended: Arc<OwnedFd>,
    left_after_end: usize,
    modes: Option<Arc<Mutex<ScreenModes>>>,
}

impl Read for CommandOutput {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut sources =
            [self.ended.as_fd(), self.stream.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        poll(&mut sources, PollTimeout::NONE)?;
        let [has_ended, has_more] = sources.map(|source| source.any() == Some(true));
        if !has_more || self.left_after_end == 0 {
            return Ok(0);
        }
        let count = self.stream.read(buffer)?;
        if let Some(modes) = &self.modes {
            modes.lock().watch(&buffer[..count]);
        }
        if has_ended {
            self.left_after_end = self.left_after_end.saturating_sub(count);
        }
        Ok(count)
    }
}

impl AsFd for CommandOutput {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.as_fd()
    }
}

/// Our terminal while a command has it. It is put back as it was when this is dropped.
struct RawTerminal {
    usual: Termios,
    modes: Arc<Mutex<ScreenModes>>,
}

impl RawTerminal {
    /// Keys then reach the command's own terminal untouched, Ctrl-C among them.
    fn enter() -> io::Result<Self> {
        let usual = tcgetattr(io::stdin())?;
        let mut raw = usual.clone();
        cfmakeraw(&mut raw);
        tcsetattr(io::stdin(), SetArg::TCSADRAIN, &raw)?;
        Ok(Self { usual, modes: Arc::default() })
    }
}

impl Drop for RawTerminal {
    fn drop(&mut self) {
        // Our terminal may have hung up.
        let screen = io::stdout().as_fd().try_clone_to_owned().map(File::from);
        let _ = screen.and_then(|mut screen| write_all(&mut screen, self.modes.lock().undo().as_bytes()));
        let _ = tcsetattr(io::stdin(), SetArg::TCSADRAIN, &self.usual);
    }
}

/// Copies until either side closes. Dropping `from` then gives the writer the broken pipe that it expects.
///
/// Not `io::copy`: its splice would hold the command's pipe locked while it waits for our input.
pub fn copy(from: &mut (impl Read + AsFd), mut to: Option<&mut File>, mut capture: Option<&mut Capture>) {
    let mut buffer = vec![0; 128 << 10];
    while let Ok(count @ 1..) = retrying(from, PollFlags::POLLIN, |from| from.read(&mut buffer)) {
        let chunk = &buffer[..count];
        if let Some(capture) = &mut capture {
            capture.push(chunk);
        }
        if to.as_mut().is_some_and(|to| write_all(to, chunk).is_err()) {
            return;
        }
    }
}

pub fn write_all(to: &mut File, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        bytes = &bytes[retrying(to, PollFlags::POLLOUT, |to| to.write(bytes))?..];
    }
    Ok(())
}

/// Whoever started us may have left our streams non-blocking.
fn retrying<F: AsFd>(
    file: &mut F,
    ready: PollFlags,
    mut call: impl FnMut(&mut F) -> io::Result<usize>,
) -> io::Result<usize> {
    loop {
        match call(file) {
            Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {
                poll(&mut [PollFd::new(file.as_fd(), ready)], PollTimeout::NONE)?;
            }
            other => return other,
        }
    }
}
