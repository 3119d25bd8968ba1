//! Live output over HTTP.

use super::*;
use crate::live_output::{AWAIT_GO, go, lasting, output_in, waiting_calls, watched};

const EVENTS: [(&str, &str); 1] = [("Accept", "text/event-stream")];

fn begin(http: &Http, tool: &str, arguments: &Value) -> Wire {
    let mut wire = http.begin("POST", &format!("/api/v1/tools/{tool}"), &EVENTS, &arguments.to_string());
    assert_eq!(wire.head().header("content-type"), "text/event-stream");
    wire
}

#[track_caller]
fn next(wire: &mut Wire) -> (String, Value) {
    let (name, data) = wire.event().expect("an event");
    (name, data.parse().unwrap())
}

/// All that is still to come.
#[derive(Default)]
struct Rest {
    stdout: String,
    stderr: String,
    pieces: usize,
    result: Value,
}

#[track_caller]
fn rest_of(mut wire: Wire) -> Rest {
    let mut rest = Rest::default();
    loop {
        let (name, data) = next(&mut wire);
        match &*name {
            "stdout" => rest.stdout += data["text"].as_str().unwrap(),
            "stderr" => rest.stderr += data["text"].as_str().unwrap(),
            _ => {
                assert_eq!((&*name, wire.event()), ("result", None));
                return Rest { result: data, ..rest };
            }
        }
        rest.pieces += 1;
    }
}

#[test]
fn each_tool_that_runs_code_sends_its_lines_as_they_come_and_then_the_same_result() {
    let home = Home::new();
    home.config(&format!("skill_dirs = ['{}']", home.folder("skills")));
    let (_daemon, http) = home.http_daemon();
    let mut calls = waiting_calls();
    let skill =
        json!({ "name": "waits", "description": "Waits", "language": "bash", "code": calls[0].1["command"] });
    succeeded(http.call("save_skill", skill));
    calls.push(("run_skill", json!({ "name": "waits" })));
    for (tool, arguments) in calls {
        let mut wire = begin(&http, tool, &arguments);
        assert_eq!(next(&mut wire), ("stdout".into(), json!({ "text": "one\n" })), "{tool}");
        succeeded(http.call("write_file", go()));
        let rest = rest_of(wire);
        assert_eq!(rest.stdout, "two\n", "{tool}");
        succeeded(http.call("write_file", go()));
        assert_eq!(lasting(succeeded(rest.result)), lasting(http.call(tool, arguments)));
    }
}

#[test]
fn both_transports_of_mcp_send_it_as_progress() {
    let home = Home::new();
    let (_daemon, http) = home.http_daemon();
    let params =
        watched("shell", &json!({ "command": format!("echo one >&2; {AWAIT_GO}; rm go; echo two") }));
    let message = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params });
    let watch = |wire: &mut Wire| {
        wait_for("the first line", || (output_in(&next(wire).1, "stderr") == Some("one\n")).then_some(()));
        succeeded(http.call("write_file", go()));
        wait_for("the second", || (output_in(&next(wire).1, "stdout") == Some("two\n")).then_some(()));
        let reply = wait_for("the reply", || next(wire).1.get("result").cloned());
        assert_eq!(reply["structuredContent"]["stderr"], "one\n");
    };
    let mut wire = http.begin("POST", "/mcp", &[], &message.to_string());
    assert_eq!(wire.head().status, 200);
    watch(&mut wire);
    let mut stream = Stream::open(&http);
    stream.send(&http, message);
    watch(&mut stream.wire);
}

#[test]
fn text_stays_whole_and_small_writes_are_gathered() {
    let home = Home::new();
    let (_daemon, http) = home.http_daemon();
    let command = format!(
        r"printf 'a\r\n\nevent: result\n\xe2\x82'; {AWAIT_GO}; printf '\xac\xff'; echo bad >&2; printf '\xe2'"
    );
    let mut wire = begin(&http, "shell", &json!({ "command": command }));
    let mut first = String::new();
    while first != "a\r\n\nevent: result\n" {
        first += next(&mut wire).1["text"].as_str().unwrap();
    }
    succeeded(http.call("write_file", go()));
    let rest = rest_of(wire);
    assert_eq!([&rest.stdout, &rest.stderr], ["€\u{fffd}\u{fffd}", "bad\n"]);
    assert_eq!(rest.result["stdout"], first + &rest.stdout);

    let rest = rest_of(begin(&http, "shell", &json!({ "command": "for n in {1..5000}; do echo $n; done" })));
    assert_eq!(rest.result["stdout"], rest.stdout);
    let batches = rest.result["duration_ms"].as_f64().unwrap() / 50.0;
    assert!(rest.pieces as f64 <= batches + 2.0, "{} pieces in {batches} batches", rest.pieces);
}

#[test]
fn a_client_that_does_not_read_stalls_nothing_and_gets_no_more_than_the_limit() {
    let home = Home::new();
    home.policy("loud", "extends = 'standard'\n[limits]\noutput = '8MiB'");
    home.config("policies = ['loud']");
    let (_daemon, http) = home.http_daemon();
    // Far more than a socket holds. The limit falls inside a character.
    let command = "yes €€ | head -c 40000000; echo last >&2";
    let unread = begin(&http, "shell?policy=loud", &json!({ "command": command }));
    eventually("the run ends", || http.get("/api/v1/runs").json()["runs"][0]["outcome"] == "ok");
    let rest = rest_of(unread);
    let expected = "€€\n".repeat((8 << 20) / 7) + "€\n[... output past 8MiB is left out ...]\n";
    assert!(rest.stdout == expected, "{} bytes", rest.stdout.len());
    assert_eq!(rest.stderr, "last\n");
    assert!(rest.result["truncated"]["stdout"].as_u64().unwrap() > 30_000_000);
}

#[test]
fn hanging_up_on_a_stream_cancels_the_run() {
    let (home, sleeper) = (Home::new(), Sleeper::new());
    let (_daemon, http) = home.http_daemon();
    let wire = begin(&http, "shell", &json!({ "command": sleeper.command(), "timeout": 300 }));
    sleeper.await_start();
    drop(wire);
    sleeper.await_end();
    eventually("it is recorded", || http.get("/api/v1/runs").json()["runs"][0]["outcome"] == "cancelled");
}

#[test]
fn only_a_client_that_prefers_events_gets_them() {
    let home = Home::new();
    let (_daemon, http) = home.http_daemon();
    for (accept, given) in [
        ("", "application/json"),
        ("*/*", "application/json"),
        ("text/event-stream, application/json", "application/json"),
        ("text/event-stream;q=0", "application/json"),
        ("application/json; q=0.5, Text/Event-Stream", "text/event-stream"),
    ] {
        let reply = http.request("POST", "/api/v1/tools/list_files", &[("Accept", accept)], "");
        assert_eq!(reply.header("content-type"), given, "{accept}");
    }
    http.request("POST", "/api/v1/tools/shel", &EVENTS, "").fails(404, "no tool of that name");
    http.request("POST", "/api/v1/tools/shell", &EVENTS, "[").fails(400, "must be a JSON object");
    assert_failed(&rest_of(begin(&http, "shell", &json!({}))).result, "refused", "`command` is required");
}
