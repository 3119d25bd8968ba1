//! Arguments and results whose form could be misread.

use crate::support::*;

#[test]
fn an_optional_argument_that_is_only_filled_in_counts_as_absent() {
    let home = Home::new();
    home.config(&format!("skill_dirs = ['{}']", home.folder("shelf")));
    let mut client = home.mcp(&[]);
    let tools = client.tools();
    let skill = json!({ "name": "s", "description": "d", "language": "bash", "code": "echo $#" });
    let calls = [
        ("write_file", json!({ "path": "f", "content": "a\nb\n" }), "size", json!(4)),
        ("read_file", json!({ "path": "f" }), "content", json!("a\nb\n")),
        ("read_file", json!({ "path": "f", "start_line": 2 }), "content", json!("b\n")),
        ("read_file", json!({ "path": "f", "length": 1 }), "content", json!("a")),
        ("list_files", json!({}), "entries", json!([{ "path": "f", "type": "file", "size": 4 }])),
        ("run_python", json!({ "code": "1" }), "result", json!(1)),
        ("execute_code", json!({ "language": "python", "code": "print(1)" }), "stdout", json!("1\n")),
        ("shell", json!({ "command": "cat; pwd" }), "stdout", json!("/workspace\n")),
        ("save_skill", skill, "name", json!("s")),
        ("run_skill", json!({ "name": "s" }), "stdout", json!("0\n")),
        ("search_tools", json!({ "query": "nonesuch" }), "success", json!(true)),
    ];
    for filler in [json!(""), json!(0), json!(false), json!([]), json!(null)] {
        for (tool, mut arguments, key, expected) in calls.clone() {
            let described = tools.iter().find(|described| described["name"] == tool).unwrap();
            for name in described["inputSchema"]["properties"].as_object().unwrap().keys() {
                let is_text = ["stdin", "session", "workspace", "path", "cwd"].contains(&name.as_str());
                if arguments.get(name).is_none() && !(is_text && filler == 0) {
                    arguments[name] = filler.clone();
                }
            }
            assert_eq!(client.call_for_model(tool, arguments.clone())[key], expected, "{tool} {arguments}");
        }
    }
    assert_eq!(client.call("shell", json!({ "command": "cat", "stdin": 0 }))["stdout"], "0");
    let echo = json!({ "code": "def handler(a): return a", "params": [] });
    assert_eq!(client.call("run_python", echo)["result"], json!([]));
    assert_failed(&client.call("shell", json!({ "command": "true", "timeout": -1 })), "refused", "`timeout`");
}

#[test]
fn close_session_closes_only_the_named_workspaces() {
    let home = Home::new();
    let mut client = home.mcp(&[]);
    let run = |client: &mut Client, workspace: &str, code: &str| {
        client.call("run_python", json!({ "code": code, "session": "main", "workspace": workspace }))
    };
    for workspace in ["a", "b"] {
        succeeded(run(&mut client, workspace, "x = 1"));
    }
    assert_failed(&client.call("close_session", json!({ "session": "main" })), "refused", "(a, b)");
    let other_policy = json!({ "session": "main", "workspace": "a", "policy": "strict" });
    assert_failed(&client.call("close_session", other_policy), "error", "no live session");
    succeeded(client.call("close_session", json!({ "session": "main", "workspace": "a" })));
    assert_failed(&run(&mut client, "a", "x"), "error", "NameError");
    assert_eq!(run(&mut client, "b", "x")["result"], 1);
}

#[test]
fn a_small_call_does_not_overtake_a_large_one() {
    let home = Home::new();
    let mut client = home.mcp(&[]);
    let large = json!({ "code": "x = 1", "params": vec![0; 300_000], "session": "s" });
    let first = client.begin("run_python", large);
    let second = client.begin("run_python", json!({ "code": "x", "session": "s" }));
    succeeded(client.finish(first));
    assert_eq!(client.finish(second)["result"], 1);
}

#[test]
fn a_line_break_in_a_runners_reply_cannot_split_a_message() {
    let home = Home::new();
    let code = r#"import os; os.write(4, b'{"result": [1,\n\r "a b"]}'); os._exit(0)"#;
    assert_eq!(home.mcp(&[]).python(code), json!([1, "a b"]));
}

/// The suite's own parser would misread these keys, so the replies are compared as text.
#[cfg(feature = "http")]
#[test]
fn keys_that_the_json_library_reserves_are_ordinary_keys() {
    use std::io::{BufRead, BufReader, Write};

    const PARAMS: &str = r#"{"$serde_json::private::Number":"1","a":[{"$serde_json::private::Number":"x"},{"$serde_json::private::RawValue":"[2]"}]}"#;
    const ECHO: &str = "def handler(a): return a";
    let home = Home::new();
    home.config("history.keep_output = true");
    let (daemon, http) = home.http_daemon();
    let arguments = format!(r#"{{"code":"{ECHO}","params":{PARAMS}}}"#);
    let meta = super::meta();
    let message = |more: &str| {
        format!(
            r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{{"name":"run_python","arguments":{arguments}{more}}}}}"#
        )
    };

    let mut socket = std::os::unix::net::UnixStream::connect(&daemon.socket).unwrap();
    writeln!(socket, "{}", message(&format!(r#","_meta":{meta}"#))).unwrap();
    for reply in [
        BufReader::new(socket).lines().next().unwrap().unwrap(),
        http.request("POST", "/mcp", &[], &message("")).body,
        http.request("POST", "/api/v1/tools/run_python", &[], &arguments).body,
        http.request("POST", "/api/v1/tools/run_python", &[], &format!(r#"{{"request":{arguments}}}"#)).body,
        home.ctl(&["run", "python", "--json", "-c", ECHO, "--params", PARAMS]).ok(),
    ] {
        assert_has(&reply, &format!(r#""result":{PARAMS}"#));
    }
    assert_eq!(home.ctl(&["run", "python", "-c", ECHO, "--params", PARAMS]).ok().trim(), PARAMS);
}
