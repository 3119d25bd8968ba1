//! A refusal explains itself, with a policy line that really lifts it.

mod explain;
mod files;
mod followed;
mod network;
mod quiet;
mod syscalls;

use crate::support::*;

/// The result of a program in `language`, or of a shell script, as a model gets it.
#[track_caller]
fn run(home: &Home, policy: &str, language: &str, code: &str) -> Value {
    let mut client = home.mcp_under(policy);
    match language {
        "shell" => client.call("shell", json!({ "command": code })),
        "go" => client.call("execute_code", json!({ "language": "go", "code": code })),
        _ => client.call(&format!("run_{language}"), json!({ "code": code })),
    }
}

/// The code fails with this one denial, and works once the policy is changed as the hint says. Returns the hint's
/// line, or the path that it says to move.
#[track_caller]
fn assert_lifted(
    home: &Home,
    policy: &str,
    (language, code): (&str, &str),
    kind: &str,
    target: &str,
) -> String {
    let result = run(home, policy, language, code);
    assert_eq!(result["success"], false, "{result:#}");
    let hint = only_denial(&result, kind, target);
    assert_eq!(denied(&succeeded(run(home, &lifted(policy, &hint), language, code))), [""; 0]);
    moved_in(&hint).map_or_else(|| line_in(&hint), |path| format!("move {path}"))
}

/// A Go program that panics with the error of `statement`.
fn go(import: &str, statement: &str) -> String {
    format!(
        "package main\nimport \"{import}\"\nfunc main() {{ if {statement}; err != nil {{ panic(err) }} }}"
    )
}
