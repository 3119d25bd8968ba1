//! How runs end.

use crate::support::*;

#[test]
fn background_children_neither_delay_the_reply_nor_survive() {
    let (home, plain, detached) = (Home::new(), Sleeper::new(), Sleeper::new());
    let mut client = home.mcp(&[]);
    let script = format!(
        "{} & setsid {} & until [[ -e go ]]; do sleep 0.02; done",
        plain.command(),
        detached.command()
    );
    let call = client.begin("shell", json!({ "command": script, "timeout": 300 }));
    plain.await_start();
    detached.await_start();
    client.shell("touch go");
    succeeded(client.finish(call));
    assert_eq!([plain.pids(), detached.pids()].concat(), [0; 0]);
}

on_any_start!(
    a_handlers_child_does_not_survive,
    a_flood_runs_to_its_end_and_keeps_whole_characters_of_head_and_tail,
    a_flood_of_logs_leaves_the_result_whole,
    a_crash_is_an_error_that_names_its_signal,
);

fn a_handlers_child_does_not_survive(run: &mut Started) {
    let sleeper = Sleeper::new();
    // Popen returns only after the exec.
    let code = format!(
        "import subprocess\nsubprocess.Popen('{}'.split(), start_new_session=True).poll()",
        sleeper.command()
    );
    assert_eq!(run.python(&code), Value::Null);
    assert_eq!(sleeper.pids(), [0; 0]);
}

/// Tokio retires an idle worker thread after 10 s, and rmcp gives up on a closed input after 5.
#[test]
fn a_long_run_outlasts_worker_threads_and_a_half_close() {
    let home = Home::new();
    let daemon = home.daemon();
    let mut clients = [daemon.client(), home.mcp(&[]), home.mcp(&["--local"])];
    let calls = clients.each_mut().map(|client| {
        let call = client.begin("shell", json!({ "command": "sleep 15; echo done" }));
        client.half_close();
        call
    });
    for (client, call) in clients.iter_mut().zip(calls) {
        assert_eq!(succeeded(client.finish(call))["stdout"], "done\n");
        assert_eq!(client.receive(), None);
    }
}

#[test]
fn a_timeout_keeps_what_was_printed() {
    let home = Home::new();
    let mut client = home.mcp(&[]);
    let calls = [
        ("run_python", json!({ "code": "import time\nprint('early')\ntime.sleep(600)" }), "logs"),
        ("run_python", json!({ "code": "import time\nprint('early', end='')\ntime.sleep(600)" }), "logs"),
        ("run_javascript", json!({ "code": "console.log('early'); Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0)" }), "logs"),
        ("shell", json!({ "command": "trap '' TERM; printf early; sleep 600" }), "stdout"),
    ]
    .map(|(tool, mut arguments, key)| {
        arguments["timeout"] = json!(3);
        (client.begin(tool, arguments), key)
    });
    for (call, key) in calls {
        let result = client.finish(call);
        assert_failed(&result, "timeout", "3s");
        assert!(result["error"].as_str().unwrap().starts_with("timed out"), "{result}");
        assert_has(&result[key], "early");
    }
}

fn a_flood_runs_to_its_end_and_keeps_whole_characters_of_head_and_tail(run: &mut Started) {
    let code = "print('head', '€' * 7_000_000, 'tail!')";
    let result = run.call("execute_code", json!({ "language": "python", "code": code }));
    let result = succeeded(result);
    let (stdout, left_out) =
        (result["stdout"].as_str().unwrap(), result["truncated"]["stdout"].as_u64().unwrap());
    let (head, tail) = stdout.split_once(&format!("\n[... {left_out} bytes left out ...]\n")).unwrap();
    assert_eq!((head.trim_end_matches('€'), tail.trim_start_matches('€')), ("head ", " tail!\n"));
    assert_eq!(head.len() + tail.len() + left_out as usize, 21_000_012);
    assert!(head.len() + tail.len() <= 64 << 10);
}

fn a_flood_of_logs_leaves_the_result_whole(run: &mut Started) {
    let code = "for n in range(2000): print(n, 'x' * 10_000)\n'whole'";
    let result = succeeded(run.call("run_python", json!({ "code": code })));
    assert_eq!(result["result"], "whole");
    assert!(result["truncated"]["logs"].as_u64().unwrap() > 19_000_000);
    assert_has(&result["logs"], "1999 xxx");
}

#[test]
fn a_result_that_the_code_spoiled_is_an_error() {
    let home = Home::new();
    let mut client = home.mcp(&[]);
    let mut run = |code: &str| client.call("run_python", json!({ "code": format!("import os\n{code}") }));
    assert_failed(&run("os.write(4, b'junk')\nos._exit(0)"), "error", "the result cannot be read");
    assert_failed(&run("os.write(4, b'junk')\n42"), "error", "the result cannot be read");
    assert_has(&run("os.close(4)\n42")["logs"], "the result is lost");
    assert_failed(&run("os.close(4)\n42"), "error", "status 1");
    succeeded(run("os.close(4)"));
    succeeded(run("os._exit(0)"));
}

#[test]
fn bytes_that_are_not_utf8_become_replacement_characters() {
    assert_eq!(Home::new().mcp(&[]).shell(r"printf 'a\xff\0b'"), "a\u{fffd}\0b");
}

#[test]
fn a_full_tmp_is_enospc_and_the_next_run_goes_on() {
    let home = Home::new();
    home.policy("small", "[limits]\ndisk = \"4MiB\"");
    let fill = "
def fill(name):
    with open(f'/tmp/{name}', 'wb') as file: file.write(bytes(3 << 20))
[attempt(fill, 1), attempt(fill, 2)]";
    for _ in 0..2 {
        assert_eq!(home.probe(&["--policy", "small"], fill), json!(["ok", "ENOSPC"]));
    }
}

#[test]
fn input_with_no_stdin_finds_the_end_and_never_the_next_message() {
    let home = Home::new();
    let mut client = home.mcp(&[]);
    let reading = client.begin("run_python", json!({ "code": "input()" }));
    let next = client.begin("shell", json!({ "command": "cat; echo next" }));
    assert_failed(&client.finish(reading), "error", "EOFError");
    assert_eq!(client.finish(next)["stdout"], "next\n");
}

#[test]
fn a_cancelled_run_is_gone_and_the_connection_goes_on() {
    let (home, sleeper) = (Home::new(), Sleeper::new());
    let daemon = home.daemon();
    let mut client = daemon.client();
    let call = client.begin("shell", json!({ "command": sleeper.command(), "timeout": 300 }));
    sleeper.await_start();
    client.notify("notifications/cancelled", json!({ "requestId": call }));
    sleeper.await_end();
    assert_eq!(client.python("1 + 1"), 2);
    assert_eq!(client.unclaimed, [Value::Null; 0], "a cancelled request gets no reply");
}

#[test]
fn a_run_is_gone_when_its_client_hangs_up() {
    let home = Home::new();
    let daemon = home.daemon();
    for (mut client, half_close) in [
        (daemon.client(), false),
        (daemon.client(), true),
        (home.mcp(&[]), false),
        (home.mcp(&["--local"]), false),
    ] {
        let sleeper = Sleeper::new();
        client.begin("shell", json!({ "command": sleeper.command(), "timeout": 300 }));
        sleeper.await_start();
        if half_close {
            client.half_close();
        }
        drop(client);
        sleeper.await_end();
    }
}

fn a_crash_is_an_error_that_names_its_signal(run: &mut Started) {
    let result = run.call("run_python", json!({ "code": "import os\nprint('last')\nos.abort()" }));
    assert_failed(&result, "error", "SIGABRT");
    assert_eq!(result["logs"], json!(["last"]));
}

#[test]
fn a_timeout_says_if_only_a_thread_kept_python_going() {
    let home = Home::new();
    let mut client = home.mcp(&[]);
    let start =
        "import threading, time\nthread = threading.Thread(target=time.sleep, args=[60])\nthread.start()";
    for (rest, has_finished) in [("", true), ("\nthread.join()", false)] {
        let result = client.call("run_python", json!({ "code": format!("{start}{rest}"), "timeout": 2 }));
        assert_eq!(result["outcome"], "timeout");
        let said = "the code has finished, but a thread is still running: close or join what started it";
        assert_eq!(result["logs"], json!(Vec::from_iter(has_finished.then_some(said))));
    }
}
