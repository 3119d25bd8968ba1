//! Carries a running command's streams to and from ours.

use std::fs::{File, Metadata};
use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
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

/// The device number of `/dev/null`.
const NULL_DEVICE: u64 = nix::sys::stat::makedev(1, 3);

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

/// Copies one stream. It gets a thread only once there is something to copy, which many commands never have.
enum Pump {
    Idle(Arc<File>, Box<dyn FnOnce() -> Capture + Send>),
    Running(JoinHandle<Capture>),
    Done,
}

impl Pump {
    fn new(source: File, copy: impl FnOnce(Arc<File>) -> Capture + Send + 'static) -> Self {
        let source = Arc::new(source);
        Self::Idle(source.clone(), Box::new(move || copy(source)))
    }

    fn idle_source(&self) -> Option<BorrowedFd<'_>> {
        if let Self::Idle(source, _) = self { Some(source.as_fd()) } else { None }
    }

    /// What its source has to report now, if it is idle.
    fn events(&self) -> PollFlags {
        let Some(source) = self.idle_source() else { return PollFlags::empty() };
        let mut source = [PollFd::new(source, PollFlags::POLLIN)];
        // If we cannot tell, a read will.
        poll(&mut source, PollTimeout::ZERO).ok().and(source[0].revents()).unwrap_or(PollFlags::POLLIN)
    }

    fn start(&mut self) {
        *self = match std::mem::replace(self, Self::Done) {
            Self::Idle(_, work) => Self::Running(spawn(work)),
            other => other,
        };
    }

    fn wake(&mut self) {
        let events = self.events();
        if events.contains(PollFlags::POLLIN) {
            self.start();
        } else if !events.is_empty() {
            *self = Self::Done;
        }
    }

    fn finish(self) -> Capture {
        let has_more = self.events().contains(PollFlags::POLLIN);
        match self {
            Self::Idle(_, work) if has_more => work(),
            Self::Running(thread) => thread.join().unwrap_or_default(),
            _ => Capture::default(),
        }
    }
}

pub struct Pumps {
    /// Never finished: it may be blocked on input that the command did not want.
    input: Pump,
    output: Pump,
    errors: Pump,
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
        let input = match mode {
            StreamMode::Aside => Pump::Done,
            _ => input_pump(ours(&io::stdin())?, input.into()),
        };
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
            let ended = ended.clone();
            Pump::new(from.into(), move |stream| {
                let mut from = CommandOutput { stream, ended, left_after_end: MAX_PIPE, modes };
                let mut capture = Capture::new(kept);
                copy(&mut from, to.as_mut(), watched.then_some(&mut capture));
                capture
            })
        };
        let watch_output = on_terminal || is_merged || mode == StreamMode::Collected;
        let output = pump(output, to_output, watch_output, modes);
        Ok(Self { input, output, errors: pump(errors, to_errors, true, None), terminal, running })
    }

    /// When one of these has an event, it is time for [`Self::wake`].
    pub fn idle_sources(&self) -> Vec<BorrowedFd<'_>> {
        [&self.input, &self.output, &self.errors].into_iter().filter_map(Pump::idle_source).collect()
    }

    pub fn wake(&mut self) {
        [&mut self.input, &mut self.output, &mut self.errors].into_iter().for_each(Pump::wake);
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
    pub fn finish(mut self) -> [(String, u64); 2] {
        drop(self.running);
        // Neither stream may wait for the other's reader.
        self.errors.wake();
        [self.output, self.errors].map(|pump| pump.finish().finish())
    }
}

fn input_pump(ours: File, mut theirs: File) -> Pump {
    let is_null = |file: Metadata| file.file_type().is_char_device() && file.rdev() == NULL_DEVICE;
    if ours.metadata().is_ok_and(is_null) {
        return Pump::Done;
    }
    let is_terminal = ours.is_terminal();
    let mut pump = Pump::new(ours, move |mut ours| {
        copy(&mut ours, Some(&mut theirs), None);
        Capture::default()
    });
    // A background job learns only from a read that it has no input.
    if is_terminal {
        pump.start();
    }
    pump
}

/// One of a command's outputs. In a session, its jobs may keep that open after it has ended.
struct CommandOutput {
    stream: Arc<File>,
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
