//! Turns what a runner printed and said into an outcome.

use serde::Deserialize;

use super::ended::Ended;
use crate::engine::request::Request;
use crate::engine::spec::Spec;
use crate::json;
use crate::packages::Needs;
use crate::policy::{Policy, Size};
use crate::protocol::denials::error_text;
use crate::protocol::{Capture, CellReport, Image, Outcome, denials};
use crate::sandbox::ProcessStatus;

/// A result is sent twice, as data and as text, and common clients stop at 10 MiB a message.
const MAX_REPLY: Size = Size(4 << 20);

/// Common parsers stop at 128 levels, and a result lies several deep in a message.
const MAX_RESULT_DEPTH: usize = 100;

const MAX_IMAGES: usize = 8;

const MAX_NOTICE: u64 = 4096;

/// What a runner says when the code has run. It comes from inside the sandbox, so it is only ever data for the same caller.
#[derive(Default, Deserialize)]
#[serde(default)]
struct RunnerReply {
    /// As JSON.
    #[serde(skip)]
    result: Option<String>,
    error: Option<String>,
    notice: Option<String>,
    exit: u8,
    needs: Option<Needs>,
    images: Vec<String>,
    cell: Option<Box<CellReport>>,
    /// A session's runner kept its own time.
    timed_out: bool,
    shadowed: bool,
}

/// What came of giving a runner its code.
pub enum RunnerAnswer {
    Done(Box<Outcome>),
    /// It ran nothing, for want of these.
    Needs(Needs),
    /// It ran nothing, since a workspace file has the name of a module that it imported ahead.
    Shadowed,
}

/// For standard output, standard error and the reply.
pub fn output_limits(policy: &Policy) -> [u64; 3] {
    [policy.limits.output.0, policy.limits.output.0, MAX_REPLY.0]
}

/// What a run left in its pipes, decoded.
struct Decoded {
    /// Each with the number of bytes that it leaves out.
    stdout: (String, u64),
    stderr: (String, u64),
    /// The lines of a handler's standard output.
    logs: Option<Vec<String>>,
    reply: Option<RunnerReply>,
    images: Vec<Image>,
}

impl Decoded {
    fn decode(
        [stdout, stderr, reply_pipe]: [Capture; 3],
        handler: bool,
        by_itself: bool,
        max_error: u64,
    ) -> Self {
        let stdout = stdout.finish();
        let mut reply = None;
        let mut images = Vec::new();
        if by_itself && reply_pipe.size() > 0 {
            let unusable = |why| RunnerReply { error: Some(why), exit: 1, ..RunnerReply::default() };
            let reply = reply.insert(RunnerReply::decode(reply_pipe).unwrap_or_else(unusable));
            reply.error = reply.error.take().map(|text| Capture::cut(&text, 0, max_error).0);
            reply.notice = reply.notice.take().map(|text| Capture::cut(&text, 0, MAX_NOTICE).0);
            let texts = std::mem::take(&mut reply.images);
            images.extend(texts.iter().take(MAX_IMAGES).filter_map(|text| Image::from_base64(text)));
        }
        let logs = handler.then(|| stdout.0.lines().map(String::from).collect());
        Self { stdout, stderr: stderr.finish(), logs, reply, images }
    }
}

impl RunnerReply {
    fn decode(reply_pipe: Capture) -> Result<Self, String> {
        let (text, left_out) = reply_pipe.finish();
        if left_out > 0 {
            return Err(format!(
                "the result is larger than {MAX_REPLY}; write it to a file in /workspace, or return less"
            ));
        }
        let unreadable = |error| format!("the result cannot be read: {error}");
        let result = json::member(&text, "result").map_err(unreadable)?;
        let rest = result.map(|result| json::replace_part(&text, result, "null"));
        let mut reply: Self = serde_json::from_str(rest.as_ref().unwrap_or(&text)).map_err(unreadable)?;
        if let Some(result) = result {
            // It goes into a line of ours as it is, so it must hold no line break.
            let (compact, depth) = json::compact(result).map_err(unreadable)?;
            if depth > MAX_RESULT_DEPTH {
                return Err(format!("the result is nested more than {MAX_RESULT_DEPTH} deep"));
            }
            reply.result = Some(compact);
        }
        Ok(reply)
    }
}

pub async fn read_answer(
    ended: Ended,
    mut captures: [Capture; 3],
    request: &Request,
    policy: &Policy,
    spec: &Spec,
) -> RunnerAnswer {
    let handler = request.is_handler();
    let mut redraws = 0;
    if request.is_for_model {
        redraws = captures[0].drop_redraws(!handler) + captures[1].drop_redraws(false);
    }
    let size = captures.iter().map(Capture::size).sum();
    let by_itself = ended.by_itself();
    let max_error = policy.limits.output.0.max(4096);
    let output = json::offload(size, move || Decoded::decode(captures, handler, by_itself, max_error)).await;
    let mut answer = interpret(ended, output, policy, spec);
    if let (RunnerAnswer::Done(outcome), 1..) = (&mut answer, redraws) {
        outcome
            .add_notice(format!("{redraws} frames of output that a carriage return drew over are left out"));
    }
    answer
}

fn interpret(mut ended: Ended, output: Decoded, policy: &Policy, spec: &Spec) -> RunnerAnswer {
    let Decoded { stdout: (stdout, stdout_cut), stderr: (stderr, stderr_cut), logs, reply, images } = output;
    let handler = logs.is_some();
    // Code that spoils the reply and exits by itself has not succeeded either.
    if let (Some(reply), ProcessStatus::Finished | ProcessStatus::Exited(0)) = (&reply, ended.ending.status) {
        ended.ending.status = ProcessStatus::Exited(reply.exit);
    }
    let RunnerReply { result, error: raised, notice, needs, timed_out, shadowed, cell, .. } =
        reply.unwrap_or_default();
    if let Some(needs) = needs {
        return RunnerAnswer::Needs(needs);
    }
    if shadowed {
        return RunnerAnswer::Shadowed;
    }
    if timed_out {
        ended.time_out();
    }

    // What a successful program prints to stdout is its data, which may quote any error.
    let printed = if handler || ended.ending.status != ProcessStatus::Exited(0) { &*stdout } else { "" };
    let errors = [printed, &stderr, raised.as_deref().unwrap_or_default()].map(denials::tail).join("\n");
    let mut outcome = ended.outcome(policy, &errors);
    if error_text::of_refusal(&errors) {
        outcome.denials.extend(spec.visibility(policy).infer(&errors));
    }
    if outcome.error.is_some() {
        outcome.error = raised.or(outcome.error);
    }

    let cuts = [(if handler { "logs" } else { "stdout" }, stdout_cut), ("stderr", stderr_cut)];
    outcome
        .truncated
        .extend(cuts.into_iter().filter(|(_, cut)| *cut > 0).map(|(stream, cut)| (stream.into(), cut)));
    if !outcome.truncated.is_empty() {
        let kept = policy.limits.output;
        let needed = Size((kept.0 + 1 + stdout_cut.max(stderr_cut)).next_multiple_of(1024));
        outcome.denials.push(denials::limit(
            &policy.name,
            "output",
            &format!("only {kept} of each stream is kept"),
            &needed.to_string(),
        ));
    }
    if handler {
        if outcome.error.is_none() {
            outcome.raw_result = result;
        }
        outcome.logs = logs;
    } else {
        outcome.stdout = Some(stdout);
        outcome.stderr = Some(stderr);
    }
    let notices = [spec.lacking.clone(), notice].into_iter().flatten();
    outcome.notice = notices.reduce(|first, second| format!("{first}\n{second}"));
    outcome.images = images;
    outcome.cell = cell;
    RunnerAnswer::Done(Box::new(outcome))
}
