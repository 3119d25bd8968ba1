//! Turns what a runner printed and said into an outcome.

use serde::Deserialize;
use serde_json::Value;

use super::blueprint::Blueprint;
use super::capture::Capture;
use super::denials;
use super::outcome::{Image, Outcome};
use super::watch::Ended;
use crate::packages::Needs;
use crate::policy::{Policy, Size};
use crate::sandbox::Status;

/// A result is sent twice, as data and as text, and common clients stop at 10 MiB a message.
const LARGEST_REPLY: Size = Size(4 << 20);

/// Common parsers stop at 128 levels, and a result lies several deep in a message.
const DEEPEST_RESULT: usize = 100;

const MOST_IMAGES: usize = 8;

/// A runner's last word. It comes from inside the sandbox, so it is only ever data for the same caller.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Reply {
    result: Value,
    error: Option<String>,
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

pub async fn answer(
    ended: Ended,
    captures: [Capture; 3],
    handler: bool,
    policy: &Policy,
    blueprint: &Blueprint,
) -> Answer {
    conclude(ended, captures, handler, policy, blueprint)
}

pub fn conclude(
    mut ended: Ended,
    captures: [Capture; 3],
    handler: bool,
    policy: &Policy,
    blueprint: &Blueprint,
) -> Answer {
    let [(stdout, stdout_cut), (stderr, stderr_cut), (last_word, reply_cut)] = captures.map(Capture::finish);
    let unusable = |why: String| Reply { error: Some(why), exit: 1, ..Reply::default() };
    let too_deep = || unusable(format!("the result is nested more than {DEEPEST_RESULT} deep"));
    let reply = match serde_json::from_str::<Reply>(&last_word) {
        _ if last_word.is_empty() || !ended.by_itself() => None,
        _ if reply_cut > 0 => Some(unusable(format!(
            "the result is larger than {LARGEST_REPLY}; write it to a file in /workspace, or return less"
        ))),
        Ok(reply) if crate::json::depth(&reply.result) > DEEPEST_RESULT => Some(too_deep()),
        Ok(reply) => Some(reply),
        Err(error) if error.to_string().starts_with("recursion limit") => Some(too_deep()),
        Err(error) => Some(unusable(format!("the result cannot be read: {error}"))),
    };
    // Code that spoils the reply and exits by itself has not succeeded either.
    if let (Some(reply), Status::Finished | Status::Exited(0)) = (&reply, ended.ending.status) {
        ended.ending.status = Status::Exited(reply.exit);
    }
    let Reply { result, error: raised, needs, images, timed_out, shadowed, .. } = reply.unwrap_or_default();
    if let Some(needs) = needs {
        return Answer::Needs(needs);
    }
    if shadowed {
        return Answer::Shadowed;
    }
    if timed_out {
        ended.time_out();
    }
    let raised = raised.map(|text| {
        let mut bounded = Capture::new(policy.limits.output.0.max(4096));
        bounded.push(text.as_bytes());
        bounded.finish().0
    });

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
        outcome.result = Some(result).filter(|_| outcome.error.is_none());
        outcome.logs = Some(stdout.lines().map(String::from).collect());
    } else {
        (outcome.stdout, outcome.stderr) = (Some(stdout), Some(stderr));
    }
    outcome.notice.clone_from(&blueprint.lacking);
    outcome.images = images.iter().take(MOST_IMAGES).filter_map(|text| Image::from_base64(text)).collect();
    Answer::Done(Box::new(outcome))
}
