//! The network relay, between real programs and real servers. Each test has a [`World`] of its own.

mod clients;
mod explain;
mod lifetime;
mod proxy;
mod publish;
mod rules;
mod secrets;
mod web;
mod world;

pub use self::world::World;
use crate::support::*;

const NOT_ALLOWED: &str = "the policy does not allow it";
const NOT_PUBLIC: &str = "its address is not public";

/// The hint for a refusal that `line` would lift, as [`hints`] gives it.
fn hint(target: &str, reason: &str, line: &str) -> String {
    format!("`{target}` was refused: {reason}. To allow it: {line}")
}

/// The hint for a name, or a host and port, that `allow` lacks.
fn unlisted(target: &str) -> String {
    hint(target, NOT_ALLOWED, &format!("network.allow = [\"{target}\"]"))
}

/// The hints of a result's denials, which must all be the network's, without the place for a policy line.
#[track_caller]
fn hints(result: &Value) -> Vec<String> {
    let denials = result["denials"].as_array().into_iter().flatten();
    assert!(denials.clone().all(|denial| denial["kind"] == "network"), "{result:#}");
    let without_place = |hint: &str| match hint.split_once(". To allow it, ") {
        Some((why, _)) => format!("{why}. To allow it: {}", line_in(hint)),
        None => hint.into(),
    };
    denials.map(|denial| without_place(denial["hint"].as_str().unwrap())).collect()
}

/// The lines that a run printed, whether it was a command or a handler.
fn printed(result: &Value) -> Vec<&str> {
    let logs = result["logs"].as_array().into_iter().flatten().filter_map(Value::as_str);
    result["stdout"].as_str().unwrap_or_default().lines().chain(logs).collect()
}

/// Asserts all that a run printed, and all that it was refused.
#[track_caller]
fn assert_run(result: &Value, lines: &[&str], refused: &[String]) {
    assert_eq!(printed(result), lines, "{result:#}");
    assert_eq!(hints(result), refused, "{result:#}");
}
