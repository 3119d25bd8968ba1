//! Turns what a runner printed and said into an outcome.

use serde::Deserialize;

use super::blueprint::Blueprint;
use super::capture::Capture;
use super::denials;
use super::outcome::{Image, Outcome};
use super::watch::Ended;
use crate::json;
use crate::packages::Needs;
use crate::policy::{Policy, Size};
use crate::sandbox::Status;

/// A result is sent twice, as data and as text, and common clients stop at 10 MiB a message.
const LARGEST_REPLY: Size = Size(4 << 20);

/// Common parsers stop at 128 levels, and a result lies several deep in a message.
const DEEPEST_RESULT: usize = 100;

const MOST_IMAGES: usize = 8;

const MAX_NOTICE: u64 = 4096;

/// A runner's last word. It comes from inside the sandbox, so it is only ever data for the same caller.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Reply {
    /// As JSON.
    #[serde(skip)]
    result: Option<String>,
    error: Option<String>,
    notice: Option<String>,
    exit: u8,
    needs: Option<Needs>,
    images: Vec<String>,
    /// A session's runner kept its own time.
    timed_out: bool,
    shadowed: bool,
}

/// What came of giving a runner its code.
pub enum Answer {
    Done(Box<Outcome>),
    /// It ran nothing, for want of these.
    Needs(Needs),
    /// It ran nothing, since a workspace file has the name of a module that it imported ahead.
    Shadowed,
}

/// For standard output, standard error and the reply.
pub fn captures(policy: &Policy) -> [Capture; 3] {
    [policy.limits.output.0, policy.limits.output.0, LARGEST_REPLY.0].map(Capture::new)
}

/// What a run left in its pipes, decoded.
struct Output {
    /// Each with the number of bytes that it leaves out.
    stdout: (String, u64),
    stderr: (String, u64),
    /// The lines of a handler's standard output.
    logs: Option<Vec<String>>,
    reply: Option<Reply>,
    images: Vec<Image>,
}

impl Output {
    fn decode(
        [stdout, stderr, last_word]: [Capture; 3],
        handler: bool,
        by_itself: bool,
        max_error: u64,
    ) -> Self {
        let stdout = stdout.finish();
        let mut reply = None;
        let mut images = Vec::new();
        if by_itself && last_word.size() > 0 {
            let unusable = |why| Reply { error: Some(why), exit: 1, ..Reply::default() };
            let reply = reply.insert(Reply::decode(last_word).unwrap_or_else(unusable));
            reply.error = reply.error.take().map(|text| Capture::cut(&text, 0, max_error).0);
            reply.notice = reply.notice.take().map(|text| Capture::cut(&text, 0, MAX_NOTICE).0);
            let texts = std::mem::take(&mut reply.images);
            images.extend(texts.iter().take(MOST_IMAGES).filter_map(|text| Image::from_base64(text)));
        }
        let logs = handler.then(|| stdout.0.lines().map(String::from).collect());
        Self { stdout, stderr: stderr.finish(), logs, reply, images }
    }
}

impl Reply {
    fn decode(last_word: Capture) -> Result<Self, String> {
        let (text, left_out) = last_word.finish();
        if left_out > 0 {
            return Err(format!(
                "the result is larger than {LARGEST_REPLY}; write it to a file in /workspace, or return less"
            ));
        }
        let unreadable = |error| format!("the result cannot be read: {error}");
        let mut reply: Self = serde_json::from_str(&text).map_err(unreadable)?;
        if let Some(result) = json::member(&text, "result").map_err(unreadable)? {
            // It goes into a line of ours as it is, so it must hold no line break.
            let (compact, depth) = json::compact(result).map_err(unreadable)?;
            if depth > DEEPEST_RESULT {
                return Err(format!("the result is nested more than {DEEPEST_RESULT} deep"));
            }
            reply.result = Some(compact);
        }
        Ok(reply)
    }
}

pub async fn answer(
    ended: Ended,
    captures: [Capture; 3],
    handler: bool,
    policy: &Policy,
    blueprint: &Blueprint,
) -> Answer {
    let size = captures.iter().map(Capture::size).sum();
    let by_itself = ended.by_itself();
    let max_error = policy.limits.output.0.max(4096);
    let output = json::offload(size, move || Output::decode(captures, handler, by_itself, max_error)).await;
    interpret(ended, output, policy, blueprint)
}

fn interpret(mut ended: Ended, output: Output, policy: &Policy, blueprint: &Blueprint) -> Answer {
    let Output { stdout: (stdout, stdout_cut), stderr: (stderr, stderr_cut), logs, reply, images } = output;
    let handler = logs.is_some();
    // Code that spoils the reply and exits by itself has not succeeded either.
    if let (Some(reply), Status::Finished | Status::Exited(0)) = (&reply, ended.ending.status) {
        ended.ending.status = Status::Exited(reply.exit);
    }
    let Reply { result, error: raised, notice, needs, timed_out, shadowed, .. } = reply.unwrap_or_default();
    if let Some(needs) = needs {
        return Answer::Needs(needs);
    }
    if shadowed {
        return Answer::Shadowed;
    }
    if timed_out {
        ended.time_out();
    }

    // What a successful program prints to stdout is its data, which may quote any error.
    let printed = if handler || ended.ending.status != Status::Exited(0) { &*stdout } else { "" };
    let complaints = [printed, &stderr, raised.as_deref().unwrap_or_default()].map(denials::tail).join("\n");
    let mut outcome = ended.outcome(policy, &complaints);
    if complaints.len() > 2 {
        outcome.denials.extend(blueprint.sight(policy).infer(&complaints));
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
    let notices = [blueprint.lacking.clone(), notice].into_iter().flatten();
    outcome.notice = notices.reduce(|first, second| format!("{first}\n{second}"));
    outcome.images = images;
    Answer::Done(Box::new(outcome))
}
