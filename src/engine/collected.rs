//! A command that runs as one of `sandboxctl exec` does, for a caller who wants its output in the result.

use std::io;
use std::os::fd::OwnedFd;

use nix::errno::Errno;
use tokio::net::unix::pipe::Sender;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::admission::Caller;
use super::exec::{Attachment, Started};
use super::facade::Engine;
use super::live_output::{LiveOutput, Stream};
use super::run::{Output, feed};
use crate::error::Context;
use crate::json;
use crate::protocol::{Capture, Exec, Failure, Outcome, Terms, Verdict, denials};
use crate::sandbox::ProcessStatus;

/// Of each stream. Agent frameworks expect this much.
pub const MAX_COLLECTED: u64 = 10 << 20;

/// The bytes that JSON takes for a control character.
const ESCAPE_BYTES: usize = 6;

pub struct CollectedExec {
    pub exec: Exec,
    pub stdin: Vec<u8>,
    pub terms: Terms,
    pub live: LiveOutput,
}

impl Engine {
    /// A timeout over the most that the caller may ask for is lowered to that.
    pub(crate) async fn exec_collected(
        &self,
        caller: &Caller,
        CollectedExec { exec, stdin, terms, live }: CollectedExec,
        cancel: &CancellationToken,
    ) -> Outcome {
        let caller = match self.pinned_to(caller, terms) {
            Ok(caller) => caller,
            Err(failure) => return self.turn_away(caller, "exec", false, failure.into()),
        };
        let (tell_started, started) = oneshot::channel();
        let (_no_signals, signals) = mpsc::channel(1);
        let ended = CancellationToken::new();
        let run = async {
            let _ending = ended.drop_guard_ref();
            self.exec_as(&caller, exec, Attachment { started: tell_started, signals }, cancel).await
        };
        let collect = async {
            let Started { streams, visibility, leftover, .. } = started.await.ok()?;
            let read = CancellationToken::new();
            let adoption = leftover.map(|leftover| leftover.adopt_after(read.cancelled()));
            let printed = exchange(streams, &stdin, &live, &ended).await;
            read.cancel();
            if let Some(adoption) = adoption {
                adoption.await;
            }
            Some((printed.cannot(|| "read the command's output"), visibility))
        };
        let ((mut outcome, trace), collected) = tokio::join!(run, collect);
        if let Some(ProcessStatus::NotExecuted(errno)) = trace.status {
            outcome.set_errno(Errno::from_raw(errno));
        }
        let (printed, visibility) = match collected {
            Some((Ok(printed), visibility)) => (printed, visibility),
            Some((Err(error), _)) => {
                let failed = Outcome { success: false, outcome: Verdict::Error, ..outcome };
                return Failure::of_run(failed, error).into();
            }
            None => return outcome,
        };
        let size = printed.iter().map(Capture::size).sum();
        let [(stdout, stdout_cut), (stderr, stderr_cut)] = json::offload(size, || printed.map(to_text)).await;
        if !outcome.success {
            outcome.denials.extend(visibility.infer(&[&*stdout, &stderr].map(denials::tail).join("\n")));
        }
        let cuts = [("stdout".into(), stdout_cut), ("stderr".into(), stderr_cut)];
        outcome.truncated.extend(cuts.into_iter().filter(|(_, cut)| *cut > 0));
        Outcome { stdout: Some(stdout), stderr: Some(stderr), ..outcome }
    }

    /// Whether the session is live, and whether the workspace is stored. Neither is started or made.
    pub(crate) fn find_session(
        &self,
        caller: &Caller,
        name: &str,
        terms: Terms,
    ) -> Result<(bool, bool), Failure> {
        let grant = self.parts.admission.grant(caller, &terms)?;
        let is_live = self.sessions(caller).iter().any(|session| {
            session.name == name
                && session.workspace == grant.workspace
                && session.policy == grant.policy.name
        });
        Ok((is_live, self.parts.planner.leases.workspaces.exists(&grant.caller, &grant.workspace)))
    }

    /// The caller with `terms` checked against its pins, and added to them.
    pub(crate) fn pinned_to(&self, caller: &Caller, terms: Terms) -> Result<Caller, Failure> {
        let grant = self.parts.admission.grant(caller, &Terms { timeout: None, ..terms.clone() })?;
        let mut caller = caller.clone();
        let pins = &mut caller.pinned;
        let longest = pins.timeout.unwrap_or(grant.policy.limits.max_timeout);
        pins.timeout = terms.timeout.map(|timeout| timeout.min(longest)).or(pins.timeout);
        pins.policy = Some(grant.policy.name.clone());
        pins.workspace = Some(grant.workspace);
        pins.env = terms.env.into_iter().chain(std::mem::take(&mut pins.env)).collect();
        Ok(caller)
    }
}

/// Feeds the command and reads it until it has `ended`. Its jobs may keep the pipes open after that.
async fn exchange(
    [stdin, stdout, stderr]: [OwnedFd; 3],
    input: &[u8],
    live: &LiveOutput,
    ended: &CancellationToken,
) -> io::Result<[Capture; 2]> {
    let mut stdin = Sender::from_owned_fd(stdin)?;
    let mut stdout = Output::new(stdout, MAX_COLLECTED)?;
    let mut stderr = Output::new(stderr, MAX_COLLECTED)?;
    stdout.show_live(Stream::Stdout, live);
    stderr.show_live(Stream::Stderr, live);
    let write = async move { feed(&mut stdin, input).await };
    ended.run_until_cancelled(async { tokio::join!(write, stdout.read(), stderr.read()) }).await;
    Ok([stdout.take(), stderr.take()])
}

/// Binary output grows several times as JSON, so less of it is kept.
fn to_text(capture: Capture) -> (String, u64) {
    let (text, left_out) = capture.finish();
    let escapes = text.bytes().filter(|byte| *byte < b' ' && !byte.is_ascii_whitespace()).count();
    if text.len() + escapes * ESCAPE_BYTES <= 2 * MAX_COLLECTED as usize {
        return (text, left_out);
    }
    Capture::cut(&text, left_out, 2 * MAX_COLLECTED / ESCAPE_BYTES as u64)
}
