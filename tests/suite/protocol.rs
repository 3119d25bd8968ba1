//! JSON-RPC on the daemon's socket.

mod forms;
mod large;
mod models;

use crate::support::*;

/// What a 2026-07-28 client puts in each request, in place of a handshake.
fn meta() -> Value {
    json!({ "io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {} })
}

#[test]
fn a_client_of_2026_needs_no_handshake() {
    let home = Home::new();
    let daemon = home.daemon();
    let mut client = Client::connect(&daemon.socket);
    let call = client
        .send("tools/call", json!({ "name": "run_python", "arguments": { "code": "42" }, "_meta": meta() }));
    assert_eq!(client.finish(call)["result"], 42);
    let found = client.request("server/discover", json!({ "_meta": meta() }));
    assert_has(&found["result"]["supportedVersions"], "2026-07-28");
    assert_has(&client.request("tools/list", json!({ "_meta": meta() }))["result"]["tools"], "run_python");
}

#[test]
fn an_older_client_gets_its_own_version() {
    let home = Home::new();
    let daemon = home.daemon();
    for version in ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"] {
        let mut client = Client::connect(&daemon.socket);
        let hello = json!({ "protocolVersion": version, "capabilities": {}, "clientInfo": { "name": "old", "version": "0" } });
        assert_eq!(client.request("initialize", hello)["result"]["protocolVersion"], version);
        client.notify("notifications/initialized", json!({}));
        assert_eq!(client.request("ping", json!({}))["result"], json!({}));
        assert_eq!(client.shell("echo hi"), "hi\n");
    }
}

#[test]
fn every_bad_line_is_answered_and_the_connection_goes_on() {
    let home = Home::new();
    let daemon = home.daemon();
    let lines: &[(&[u8], Value, &[i32])] = &[
        (b"not json", Value::Null, &[-32700]),
        (b"\xff\xfe", Value::Null, &[-32700]),
        (br#"{"id": 70, "method": "#, json!(70), &[-32700]),
        (b"[]", Value::Null, &[-32600]),
        (b"42", Value::Null, &[-32600]),
        (br#"{"id": "a", "method": "ping"}"#, json!("a"), &[-32600]),
        (br#"{"jsonrpc": "2.0", "id": 71}"#, json!(71), &[-32600]),
        (br#"{"jsonrpc": "2.0", "id": 72, "result": {}}"#, json!(72), &[-32600]),
        (br#"{"jsonrpc": "2.0", "id": null, "method": "ping"}"#, Value::Null, &[-32600]),
        (br#"{"jsonrpc": "2.0", "id": 1.5, "method": "ping"}"#, json!(1.5), &[-32600]),
        // Before a handshake, these lack the version that a request must then carry.
        (br#"{"jsonrpc": "2.0", "id": 73, "method": "nonesuch"}"#, json!(73), &[-32601, -32602]),
        (br#"{"jsonrpc": "2.0", "id": 74, "method": "tools/call"}"#, json!(74), &[-32601, -32602]),
        (
            br#"{"jsonrpc": "2.0", "id": 75, "method": "tools/call", "params": {"name": "x"}}"#,
            json!(75),
            &[-32602],
        ),
    ];
    let mut client = Client::connect(&daemon.socket);
    for _before_and_after_the_handshake in 0..2 {
        client.notify("notifications/nonesuch", json!({}));
        for (line, id, codes) in lines {
            client.send_raw(&[line, &b"\n\r\n"[..]].concat());
            let line = String::from_utf8_lossy(line);
            let reply = client.receive().unwrap_or_else(|| panic!("the server hung up on {line}"));
            assert!(
                reply["id"] == *id && codes.iter().any(|code| reply["error"]["code"] == *code),
                "{line}: {reply}"
            );
        }
        client = client.initialized();
    }
    assert_eq!(client.python("1 + 1"), 2);
}

#[test]
fn an_oversized_line_is_answered_by_its_id() {
    let home = Home::new();
    let daemon = home.daemon();
    let mut client = daemon.client();
    client.send_raw(format!("{{\"params\": \"{}\", \"id\": 99}}\n", "x".repeat(16 << 20)).as_bytes());
    assert_has(&client.reply(99)["error"]["message"], "longer than 16 MiB");
    assert_eq!(client.python("1 + 1"), 2);
}

#[test]
fn a_last_request_needs_no_newline() {
    let home = Home::new();
    let daemon = home.daemon();
    let mut client = Client::connect(&daemon.socket);
    let params = json!({ "name": "shell", "arguments": { "command": "echo hi" }, "_meta": meta() });
    client.send_raw(
        json!({ "jsonrpc": "2.0", "id": 5, "method": "tools/call", "params": params }).to_string().as_bytes(),
    );
    client.half_close();
    assert_eq!(client.finish(5)["stdout"], "hi\n");
    assert_eq!(client.receive(), None);
}

#[test]
fn a_long_run_reports_progress_only_when_asked() {
    let home = Home::new();
    let daemon = home.daemon();
    let mut client = daemon.client();
    let arguments = json!({ "command": "until [[ -e go ]]; do sleep 0.05; done" });
    let quiet = client.begin("shell", arguments.clone());
    let params = json!({ "name": "shell", "arguments": arguments, "_meta": { "progressToken": "mine" } });
    let asking = client.send("tools/call", params);
    let progress = [(); 2].map(|()| {
        let message = client.receive().unwrap();
        assert_eq!(
            [&message["method"], &message["params"]["progressToken"]],
            ["notifications/progress", "mine"]
        );
        message["params"]["progress"].as_f64().unwrap()
    });
    assert!(progress[0] < progress[1]);
    client.shell("touch go");
    succeeded(client.finish(quiet));
    succeeded(client.finish(asking));
}
