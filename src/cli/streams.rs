//! Carries a running command's streams to and from ours.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::thread::{JoinHandle, spawn};

use nix::sys::termios::{SetArg, Termios, cfmakeraw, tcgetattr, tcsetattr};

use crate::protocol::Capture;
use crate::protocol::denials::MAX_SEARCHED;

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
    /// The terminal's master, and our own terminal's settings to restore.
    terminal: Option<(OwnedFd, Termios)>,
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
        let terminal = on_terminal.then(|| io::Result::Ok((output.try_clone()?, make_raw()?))).transpose()?;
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
        let pump = |from: OwnedFd, mut to: Option<File>, watched: bool| {
            spawn(move || {
                let mut capture = Capture::new(kept);
                copy(&mut File::from(from), to.as_mut(), watched.then_some(&mut capture));
                capture
            })
        };
        let watch_output = on_terminal || is_merged || mode == StreamMode::Collected;
        Ok(Self { output: [pump(output, to_output, watch_output), pump(errors, to_errors, true)], terminal })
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
        let kept = self.output.map(|pump| pump.join().map(Capture::finish).unwrap_or_default());
        if let Some((_, settings)) = self.terminal {
            // Our terminal may have hung up.
            let _ = tcsetattr(io::stdin(), SetArg::TCSADRAIN, &settings);
        }
        kept
    }
}

/// Keys then reach the command's own terminal untouched, Ctrl-C among them.
fn make_raw() -> io::Result<Termios> {
    let usual = tcgetattr(io::stdin())?;
    let mut raw = usual.clone();
    cfmakeraw(&mut raw);
    tcsetattr(io::stdin(), SetArg::TCSADRAIN, &raw)?;
    Ok(usual)
}

/// Copies until either side closes. Dropping `from` then gives the writer the broken pipe that it expects.
///
/// Not `io::copy`: its splice would hold the command's pipe locked while it waits for our input.
pub fn copy(from: &mut File, mut to: Option<&mut File>, mut capture: Option<&mut Capture>) {
    let mut buffer = vec![0; 128 << 10];
    while let Ok(count @ 1..) = retrying(from, nix::poll::PollFlags::POLLIN, |from| from.read(&mut buffer)) {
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
        bytes = &bytes[retrying(to, nix::poll::PollFlags::POLLOUT, |to| to.write(bytes))?..];
    }
    Ok(())
}

/// Whoever started us may have left our streams non-blocking.
fn retrying(
    file: &mut File,
    ready: nix::poll::PollFlags,
    mut call: impl FnMut(&mut File) -> io::Result<usize>,
) -> io::Result<usize> {
    loop {
        match call(file) {
            Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {
                nix::poll::poll(
                    &mut [nix::poll::PollFd::new(file.as_fd(), ready)],
                    nix::poll::PollTimeout::NONE,
                )?;
            }
            other => return other,
        }
    }
}
