//! `sandboxctl exec`.

use std::io::{self, IsTerminal};
use std::os::fd::AsFd;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::stat::fstat;

use super::args::ExecArgs;
use super::backend::Backend;
use super::connection::ControlConnection;
use super::explain;
use super::finished::Finished;
use super::out::{self, Out};
use super::output::{OUR_FAILURE, has_printed, note, print, printable};
use super::streams::{Pumps, StreamMode};
use crate::error::{Context, Result};
use crate::protocol::{ControlReply, ControlRequest, Exec, Outcome, Terminal, Verdict};
use crate::sys::tty;

const PASSED_ON: [Signal; 6] =
    [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGQUIT, Signal::SIGUSR1, Signal::SIGUSR2];

pub fn main(mut args: ExecArgs, backend: impl FnOnce(&ExecArgs) -> Result<Backend>) -> Result<u8> {
    if args.no_stdin {
        let nothing = std::fs::File::open("/dev/null").cannot(|| "open /dev/null")?;
        nix::unistd::dup2_stdin(nothing).cannot(|| "set standard input aside")?;
    }
    let signals = catch_signals()?;
    if let Some(folder) = args.out.as_ref().filter(|_| args.options.here && !args.options.write) {
        args.options.mount.extend(out::view_in_project(folder)?);
    }
    let mut backend = backend(&args)?;
    let out = args.out.as_ref().map(|folder| Out::begin(&mut backend, folder)).transpose()?;
    let exec = Exec {
        argv: args.command.clone(),
        explain: args.explain,
        publish: args.publish.clone(),
        ..Exec::default()
    };
    let status = run_and_report(&mut backend, &signals, exec, &args)?;
    let Some(out) = out else { return Ok(status) };
    // There is no command to pass Ctrl-C to any more.
    SigSet::all().thread_unblock().cannot(|| "unblock signals")?;
    out.finish(&mut backend, &[]).map(|()| status)
}

/// Runs a command on our streams or for its result object, says what it was refused, and returns its status.
pub fn run_and_report(backend: &mut Backend, signals: &SignalFd, exec: Exec, args: &ExecArgs) -> Result<u8> {
    let mode = if args.json { StreamMode::Collected } else { StreamMode::Through };
    let exec = Exec { session: args.session.clone(), ..exec };
    let exec = match mode {
        StreamMode::Through => {
            Exec { terminal: own_terminal(), merges_stderr: has_one_destination(), ..exec }
        }
        _ => Exec { lists_files: true, ..exec },
    };
    let mut finished = run(backend, signals, exec, mode)?;
    let notes = explain::diagnose(&mut finished, args);
    if args.json {
        print(format!("{}\n", finished.outcome.to_json()))?;
    } else {
        note_notice(&finished.outcome);
        notes.iter().for_each(note);
    }
    Ok(finished.outcome.exit_code.unwrap_or(OUR_FAILURE))
}

/// Prints the result object of a command that gave none, unless one has been printed.
pub fn print_failure(verdict: Verdict, error: &dyn std::fmt::Display, status: u8) {
    if !has_printed() {
        let outcome = Outcome { exit_code: Some(status), ..Outcome::failed(verdict, error) };
        // The error is on standard error too.
        let _ = print(format!("{}\n", outcome.to_json()));
    }
}

/// Says what was lost, such as a session's earlier state.
pub fn note_notice(outcome: &Outcome) {
    for line in outcome.notice.as_deref().unwrap_or_default().lines() {
        note(format_args!("sandboxctl: {}", printable(line)));
    }
}

/// Call it before any thread starts, so that all of them block these signals.
pub fn catch_signals() -> Result<SignalFd> {
    let mut caught: SigSet = PASSED_ON.into_iter().chain([Signal::SIGWINCH]).collect();
    let signals = SignalFd::with_flags(&caught, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK);
    // A background job's read of its terminal then fails, where it would stop us.
    caught.add(Signal::SIGTTIN);
    caught.thread_block().and(signals).cannot(|| "catch signals")
}

pub fn run(backend: &mut Backend, signals: &SignalFd, exec: Exec, mode: StreamMode) -> Result<Finished> {
    let is_merged = exec.merges_stderr;
    let prints_result = exec.lists_files;
    let mut connection = backend.open(ControlRequest::Exec(exec))?;
    let mut pumps: Option<Pumps> = None;
    let mut visibility = None;
    let ended = loop {
        match wait(&connection, signals, pumps.as_mut()).cannot(|| "wait for the command")? {
            Some(Signal::SIGWINCH) => {
                if let Some(pumps) = &pumps {
                    pumps.resize();
                }
            }
            // Still in the queue: leaving cancels it.
            Some(signal) if pumps.is_none() => {
                if mode == StreamMode::Collected && prints_result {
                    print_failure(Verdict::Cancelled, &"the run was cancelled", 128 + signal as u8);
                }
                crate::sys::process::exit(128 + signal as i32)
            }
            // A connection that has closed is noticed next.
            Some(signal) => drop(connection.send(&(signal as i32))),
            None => match (connection.receive()?, std::mem::take(&mut connection.fds).try_into()) {
                (Some(ControlReply::Started { visibility: seen, output_limit }), Ok(streams)) => {
                    pumps = Some(
                        Pumps::start(streams, mode, is_merged, output_limit)
                            .cannot(|| "connect the command's streams")?,
                    );
                    visibility = Some(seen);
                }
                (Some(ControlReply::Ended(outcome, trace)), _) => break Some((*outcome, trace)),
                _ => break None,
            },
        }
    };
    let [(stdout, stdout_cut), (stderr, stderr_cut)] = pumps.map(Pumps::finish).unwrap_or_default();
    let (mut outcome, trace) = ended.ok_or_else(|| backend.lost())?;
    let complaints =
        if mode == StreamMode::Collected { stderr.clone() } else { format!("{stdout}\n{stderr}") };
    if mode == StreamMode::Collected {
        outcome.truncated.extend(
            [("stdout".into(), stdout_cut), ("stderr".into(), stderr_cut)]
                .into_iter()
                .filter(|(_, cut)| *cut > 0),
        );
        outcome.stdout = Some(stdout);
        outcome.stderr = Some(stderr);
    }
    Ok(Finished { outcome, trace, visibility, complaints })
}

/// A signal for us, or `None` when the engine has something to say. Meanwhile it wakes the `pumps` that get work.
pub fn wait(
    connection: &ControlConnection,
    signals: &SignalFd,
    mut pumps: Option<&mut Pumps>,
) -> nix::Result<Option<Signal>> {
    while !connection.has_line() {
        let idle = pumps.as_deref().map(Pumps::idle_sources).unwrap_or_default();
        let sources = [connection.stream.as_fd(), signals.as_fd()].into_iter().chain(idle);
        let mut sources = Vec::from_iter(sources.map(|fd| PollFd::new(fd, PollFlags::POLLIN)));
        poll(&mut sources, PollTimeout::NONE)?;
        if sources[0].any() == Some(true) {
            break;
        }
        if sources[1].any() == Some(true)
            && let Some(signal) = signals.read_signal()?
        {
            return Signal::try_from(signal.ssi_signo as i32).map(Some);
        }
        if let Some(pumps) = &mut pumps {
            pumps.wake();
        }
    }
    Ok(None)
}

/// Our terminal, if a person is at it: both input and output are, and we are in the foreground.
fn own_terminal() -> Option<Terminal> {
    let foreground = nix::unistd::tcgetpgrp(io::stdin())
        .map_or(io::stdin().is_terminal(), |group| group == nix::unistd::getpgrp());
    if !foreground {
        return None;
    }
    let size = tty::size(io::stdout().as_fd()).ok()?;
    let kind = std::env::var("TERM").unwrap_or_else(|_| "xterm".into());
    Some(Terminal { size, kind })
}

/// Whether our standard output and error lead to the same file, pipe or terminal, as after `2>&1`.
fn has_one_destination() -> bool {
    match (fstat(io::stdout()), fstat(io::stderr())) {
        (Ok(output), Ok(errors)) => output.st_dev == errors.st_dev && output.st_ino == errors.st_ino,
        _ => false,
    }
}
