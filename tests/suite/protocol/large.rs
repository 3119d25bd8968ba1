//! Large requests and results leave the engine's thread and the daemon's memory to other callers.

use crate::support::*;

/// The CPU time of a process or a thread, in ticks.
fn ticks(folder: &str) -> u64 {
    let stat = std::fs::read_to_string(format!("{folder}/stat")).unwrap();
    let fields = stat.rsplit_once(") ").unwrap().1.split(' ');
    fields.skip(11).take(2).map(|field| field.parse::<u64>().unwrap()).sum()
}

fn peak_memory_mib(pid: i32) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find(|line| line.starts_with("VmHWM:")).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() >> 10
}

/// Gives `send` the `params` of calls that hold a million tiny values each. It returns the reply's text.
fn check(daemon: &Daemon, mut send: impl FnMut(&str) -> String) {
    let pid = daemon.process.pid();
    let usage = || [format!("/proc/{pid}/task/{pid}"), format!("/proc/{pid}")].map(|folder| ticks(&folder));
    send(r#"{"name":"run_python","arguments":{"code":"1"}}"#);
    let (before, memory) = (usage(), peak_memory_mib(pid));

    let zeros = format!("[{}0]", "0,".repeat(999_999));
    let whole = r#""_meta":{"sandboxd/whole":true}"#;
    for (params, expected) in [
        (format!(r#"{{"name":"run_python","arguments":{{"code":"[0] * 10**6"}},{whole}}}"#), &*zeros),
        (
            format!(
                r#"{{"name":"run_python","arguments":{{"code":"def main(a): return len(a)","params":{zeros}}}}}"#
            ),
            r#""result":1000000"#,
        ),
        (
            format!(
                r#"{{"name":"execute_code","arguments":{{"language":"python","code":"","args":{zeros}}}}}"#
            ),
            "`args` has over 262144 items",
        ),
        (
            format!(r#"{{"name":"shell","arguments":{{"command":"echo hi"}},"_meta":{{"a":{zeros}}}}}"#),
            r#""stdout":"hi\n""#,
        ),
    ] {
        let reply = send(&params);
        assert!(reply.contains(expected), "{params:.80}: {reply:.400}");
    }

    // As trees, these took over 200 MiB, and all of the time was the engine's.
    let growth = peak_memory_mib(pid) - memory;
    assert!(growth < 64, "{growth} MiB");
    let after = usage();
    let [engine, all] = [0, 1].map(|which| after[which] - before[which]);
    assert!(engine * 2 < all, "{engine} of {all} ticks");
}

fn message(params: &str) -> String {
    format!(r#"{{"jsonrpc":"2.0","id":7,"method":"tools/call","params":{params}}}"#)
}

#[test]
fn over_the_socket() {
    let home = Home::new();
    let daemon = home.daemon();
    let mut client = daemon.client();
    check(&daemon, |params| {
        client.send_raw((message(params) + "\n").as_bytes());
        client.receive_line().unwrap()
    });
}

#[cfg(feature = "http")]
#[test]
fn over_http() {
    let home = Home::new();
    let (daemon, http) = home.http_daemon();
    check(&daemon, |params| http.request("POST", "/mcp", &[], &message(params)).body);
    assert_eq!(http.call("run_python", json!({ "code": "'x' * 99_000" }))["result"], "x".repeat(99_000));
}

/// With progress, the reply is the last event of a stream.
#[cfg(feature = "http")]
#[test]
fn a_result_follows_its_progress_over_http() {
    let home = Home::new();
    let (_daemon, http) = home.http_daemon();
    let command = "until [[ -e go ]]; do sleep 0.05; done; echo done";
    let params =
        json!({ "name": "shell", "arguments": { "command": command }, "_meta": { "progressToken": 1 } });
    let mut wire = http.begin("POST", "/mcp", &[], &message(&params.to_string()));
    assert_eq!(wire.head().header("content-type"), "text/event-stream");
    succeeded(http.call("write_file", json!({ "path": "go", "content": "" })));
    let (_, last) = std::iter::from_fn(|| wire.event()).last().unwrap();
    assert_eq!(last.parse::<Value>().unwrap()["result"]["structuredContent"]["stdout"], "done\n");
}

#[test]
fn arguments_and_names_end_at_their_limits() {
    let home = Home::new();
    let mut client = home.mcp(&[]);
    let mut count = |items: usize| {
        let code = "import sys; print(len(sys.argv) - 1)";
        client.call("execute_code", json!({ "language": "python", "code": code, "args": vec![""; items] }))
    };
    assert_eq!(count(1 << 18)["stdout"], "262144\n");
    assert_failed(&count((1 << 18) + 1), "refused", "`args` has over 262144 items");

    let mut list =
        |size: usize| client.call("list_files", json!({ "path": "/".repeat(size - 11) + "workspace" }));
    succeeded(list(64 << 10));
    assert_failed(&list((64 << 10) + 1), "refused", "`path` is longer than 64 KiB");

    let mut nulls = |count: usize| {
        client.call("list_files", (0..count).map(|name| (name.to_string(), Value::Null)).collect())
    };
    succeeded(nulls(256));
    assert_failed(&nulls(257), "refused", "there are over 256");

    for (size, is_served) in [(32 << 10, true), ((32 << 10) + 1, false)] {
        let ping = r#"{"id":"","jsonrpc":"2.0","method":"ping"}"#;
        let id = format!("\"{}\"", "i".repeat(size - ping.len()));
        client.send_raw((ping.replace("\"\"", &id) + "\n").as_bytes());
        let reply = client.receive().unwrap();
        assert_eq!(
            reply["error"]["message"] != "the message's id, method and names are over 32 KiB",
            is_served
        );
    }
}

/// A long script is compiled by another way. Here a comment makes it long, and keeps its lines' numbers.
#[test]
fn a_long_python_script_does_what_a_short_one_does() {
    let home = Home::new();
    let mut client = home.mcp_under("");
    for (code, expected) in [
        ("import json\n#\nx = [1,\n2]\njson.dumps(x\n)\n# end\n", r#""result":"[1, 2]""#),
        ("#\nx = 1\nx += 1; x", r#""result":2"#),
        ("#\n'''a\n1 # '''", r#""result":"a\n1 # ""#),
        ("#\n1 + \\\n2", r#""result":3"#),
        ("#\nif 1:\n  print('a')\nelse:\n  pass", "a"),
        ("#\nx = 0\n\n1 / x", "line 4"),
        ("#\nx = (\n1", "never closed"),
        ("#\nx = 1\nprint(x is 1)\nx", "SyntaxWarning"),
        ("import asyncio\n#\nx = 5\nawait asyncio.sleep(0, x)", r#""result":5"#),
        (
            "try:\n  import absent_a\nexcept KeyError:\n  0\nexcept ImportError:\n  x = 7\n#\nx",
            r#""result":7"#,
        ),
        ("#\ndef main():\n  return 8\n0", r#""result":8"#),
    ] {
        for (tool, language) in [("run_python", Value::Null), ("execute_code", json!("python"))] {
            let [short, long] = [1, 20_000].map(|length| {
                let code = code.replacen('#', &"#".repeat(length), 1);
                let result = client.call(tool, json!({ "code": code, "language": language }));
                let keys = ["result", "logs", "error", "stdout", "stderr", "exit_code"];
                Value::from_iter(keys.map(|key| (key, result[key].clone()))).to_string()
            });
            assert_eq!(long, short, "{tool}: {code}");
            assert!(tool != "run_python" || long.contains(expected), "{code}: {long}");
        }
    }
}
