//! A run's output reaches its caller while it runs.

use std::io::Read;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Stdio;

use crate::support::*;

/// Shell that waits until the test writes the file `go`.
pub const AWAIT_GO: &str = "until [[ -e go ]]; do sleep 0.02; done";

pub fn go() -> Value {
    json!({ "path": "go", "content": "" })
}

/// Calls that print `one`, wait for the file `go`, remove it and print `two`. None flushes anything.
pub fn waiting_calls() -> Vec<(&'static str, Value)> {
    let python = "import os, time
print('one')
while not os.path.exists('go'): time.sleep(0.02)
os.remove('go')
print('two')";
    let javascript = "const fs = require('fs'); console.log('one');
while (!fs.existsSync('go')) {}
fs.unlinkSync('go'); console.log('two')";
    let shell = format!("echo one; {AWAIT_GO}; rm go; echo two");
    vec![
        ("shell", json!({ "command": shell })),
        ("shell", json!({ "command": shell, "session": "s" })),
        ("execute_code", json!({ "language": "python", "code": python, "session": "s" })),
        ("shell", json!({ "command": "python3 -", "stdin": python })),
        ("run_python", json!({ "code": python })),
        ("run_python", json!({ "code": python, "session": "s" })),
        ("execute_code", json!({ "language": "python", "code": python })),
        ("run_javascript", json!({ "code": javascript })),
        ("run_typescript", json!({ "code": javascript, "session": "s" })),
        ("execute_code", json!({ "language": "javascript", "code": javascript })),
    ]
}

pub fn watched(tool: &str, arguments: &Value) -> Value {
    json!({ "name": tool, "arguments": arguments, "_meta": { "progressToken": "mine" } })
}

/// The text of `message`, if it is a notification of output on `stream`.
pub fn output_in<'a>(message: &'a Value, stream: &str) -> Option<&'a str> {
    let params = &message["params"];
    params["message"].as_str().filter(|_| params["_meta"]["sandboxd/stream"] == stream)
}

/// A result without what differs from run to run.
pub fn lasting(mut result: Value) -> Value {
    let varies = ["duration_ms", "cpu_ms", "peak_memory_bytes", "run_id"];
    result.as_object_mut().unwrap().retain(|key, _| !varies.contains(&key.as_str()));
    result
}

fn watch(client: &mut Client, tool: &str, arguments: &Value) {
    let id = client.send("tools/call", watched(tool, arguments));
    let first =
        wait_for("the first line", || output_in(&client.receive().unwrap(), "stdout").map(String::from));
    assert_eq!(first, "one\n", "{tool}");
    succeeded(client.call("write_file", go()));
    let result = succeeded(client.finish(id));
    let rest = std::mem::take(&mut client.unclaimed);
    assert_eq!(String::from_iter(rest.iter().filter_map(|message| output_in(message, "stdout"))), "two\n");

    succeeded(client.call("write_file", go()));
    assert_eq!(lasting(client.call(tool, arguments.clone())), lasting(result));
    assert_eq!(client.unclaimed, [] as [Value; 0]);
}

#[test]
fn over_the_socket_and_the_bridge_it_comes_as_progress() {
    let home = Home::new();
    let daemon = home.daemon();
    let calls = waiting_calls();
    let (tool, arguments) = &calls[0];
    watch(&mut home.mcp(&[]), tool, arguments);
    watch(&mut home.mcp(&["--local"]), tool, arguments);
    let mut client = daemon.client();
    for (tool, arguments) in &calls {
        watch(&mut client, tool, arguments);
    }
}

#[test]
fn a_client_can_have_progress_without_output() {
    let home = Home::new();
    let mut client = home.mcp(&[]);
    let mut call = watched("shell", &json!({ "command": format!("echo one; {AWAIT_GO}") }));
    call["_meta"]["sandboxd/output"] = false.into();
    let id = client.send("tools/call", call);
    assert_eq!(client.receive().unwrap()["params"]["message"], "running");
    succeeded(client.call("write_file", go()));
    assert_eq!(client.finish(id)["stdout"], "one\n");
    assert!(client.unclaimed.iter().all(|message| message["params"]["message"] == "running"));
}

/// Node gives its child a socket, and other clients a pipe.
#[test]
fn the_bridge_never_lets_a_client_read_a_notification_together_with_the_reply() {
    let home = Home::new();
    let daemon = home.daemon();
    let mut other = daemon.client();
    let pipe = std::io::pipe().map(|(ours, theirs)| (OwnedFd::from(ours), OwnedFd::from(theirs)));
    let socket = UnixStream::pair().map(|(ours, theirs)| (ours.into(), theirs.into()));
    for (ours, theirs) in [pipe.unwrap(), socket.unwrap()] {
        let mut bridge = Running::spawn(
            home.sandboxctl(&["mcp"]).stdin(Stdio::piped()).stdout(theirs).stderr(Stdio::piped()),
        );
        let mut call = watched("shell", &json!({ "command": format!("echo one; {AWAIT_GO}; rm go") }));
        call["_meta"]["io.modelcontextprotocol/protocolVersion"] = "2026-07-28".into();
        call["_meta"]["io.modelcontextprotocol/clientCapabilities"] = json!({});
        bridge.write(&format!(
            "{}\n",
            json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call })
        ));
        eventually("a notification waits", || rustix::io::ioctl_fionread(&ours).unwrap() > 0);
        succeeded(other.call("write_file", go()));
        eventually("the call has ended", || home.status()["running"] == json!([]));
        // Long enough for a reply that is not held back to arrive.
        other.shell("sleep 0.2");

        let mut ours = std::fs::File::from(ours);
        let mut read_once = || {
            let mut buffer = vec![0; 1 << 16];
            let length = ours.read(&mut buffer).unwrap();
            String::from_utf8_lossy(&buffer[..length]).into_owned()
        };
        let with_reply =
            wait_for("the reply", || Some(read_once()).filter(|text| text.contains(r#""result""#)));
        assert!(!with_reply.contains("notifications/progress"), "{with_reply}");
    }
}
