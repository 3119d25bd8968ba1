//! Sessions: what lasts between calls, and what is said when it does not.

mod commands;
mod resources;
mod shell;
mod together;
mod walls;

use serde::Deserialize;

use crate::support::*;

/// A row of the tables beside this file: calls to one session, which must last.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Case {
    name: String,
    /// Each has a `tool` and its arguments, and may have the `outcome`, `result`, `logs` and `error_has` to expect.
    calls: Vec<Value>,
}

fn accepts(call: &Value, got: &Value) -> bool {
    let error = got["error"].as_str().unwrap_or_default();
    let mut parts = call["error_has"].as_array().into_iter().flatten();
    got["outcome"] == call["outcome"].as_str().unwrap_or("ok")
        && ["result", "logs"].iter().all(|key| call.get(key).is_none_or(|expected| *expected == got[key]))
        && parts.all(|part| error.contains(part.as_str().unwrap()))
        && !error.contains("/sandbox/")
        && got.get("notice").is_none()
}

fn check(table: &str) {
    let home = Home::new();
    let mut client = home.mcp_under("");
    let wrong = |case: Case| {
        let wrong = case.calls.iter().find_map(|call| {
            let [code, params, timeout] = ["code", "params", "timeout"].map(|key| &call[key]);
            let arguments = json!({ "code": code, "params": params, "timeout": timeout, "session": "s" });
            let got = client.call(call["tool"].as_str().unwrap(), arguments);
            (!accepts(call, &got)).then(|| format!("{}: {code}: {got}", case.name))
        });
        close(&mut client, "s");
        wrong
    };
    let failures =
        Vec::from_iter(serde_json::from_str::<Vec<Case>>(table).unwrap().into_iter().filter_map(wrong));
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[track_caller]
fn python(client: &mut Client, session: &str, code: &str) -> Value {
    client.call("run_python", json!({ "code": code, "session": session }))
}

#[track_caller]
fn shell(client: &mut Client, command: &str) -> Value {
    client.call("shell", json!({ "command": command, "session": "s" }))
}

/// The output of a command in session `s`, which must succeed with no other word.
#[track_caller]
fn stdout(client: &mut Client, command: &str) -> String {
    let result = succeeded(shell(client, command));
    assert_eq!((&result["stderr"], result.get("notice")), (&json!(""), None), "{result:#}");
    result["stdout"].as_str().unwrap().into()
}

#[track_caller]
fn close(client: &mut Client, session: &str) -> Value {
    client.call("close_session", json!({ "session": session }))
}

/// Asserts that session `s` has no `n` any more, and that only its next result says why.
#[track_caller]
fn assert_lost(client: &mut Client, cause: &str) {
    let next = python(client, "s", "n");
    assert_failed(&next, "error", "NameError");
    assert_has(&next["notice"], "session `s` started afresh, without its earlier variables: ");
    assert_has(&next["notice"], cause);
}

#[test]
fn python_cases() {
    check(include_str!("sessions_py.json"));
}

#[test]
fn javascript_and_typescript_cases() {
    check(include_str!("sessions_js.json"));
}

#[test]
fn cancelling_a_call_keeps_its_session() {
    let home = Home::new();
    let mut client = home.mcp(&[]);
    for (tool, code) in [
        ("run_python", "import time; n = 1; open('run_python', 'w'); time.sleep(600)"),
        (
            "run_javascript",
            "let n = 1; Deno.writeTextFileSync('run_javascript', ''); await new Promise(() => {})",
        ),
    ] {
        let id = client.begin(tool, json!({ "code": code, "session": "s", "timeout": 300 }));
        eventually("it runs", || home.workspace("default").join(tool).exists());
        client.notify("notifications/cancelled", json!({ "requestId": id }));
        assert_eq!(succeeded(client.call(tool, json!({ "code": "n", "session": "s" })))["result"], 1);
    }
}

#[test]
fn an_interpreter_that_ends_in_a_call_says_so_then_and_in_the_next() {
    let home = Home::new();
    let mut client = home.mcp(&[]);
    let deaf = "import signal, time; signal.signal(signal.SIGINT, signal.SIG_IGN)";
    for (before, code, outcome, cause) in [
        (deaf, "time.sleep(600)", "timeout", "timed out after 2s"),
        ("import os", "os._exit(3)", "error", "exited with status 3"),
    ] {
        assert_eq!(succeeded(python(&mut client, "s", &format!("n = 1; {before}"))).get("notice"), None);
        let last = client.call("run_python", json!({ "code": code, "session": "s", "timeout": 2 }));
        assert_failed(&last, outcome, cause);
        assert_eq!(last["notice"], "the interpreter of session `s` has ended, and its variables are lost");
        assert_lost(&mut client, cause);
    }
}

/// A home whose default policy has little memory and disk.
fn with_small_limits() -> Home {
    let home = Home::new();
    home.config("default_policy = 'small'");
    home.policy("small", "extends = 'standard'\n[limits]\nmemory = '128MiB'\ndisk = '8MiB'");
    home
}

#[test]
fn limits_hold_between_calls() {
    let home = with_small_limits();
    let daemon = home.daemon();
    let mut client = daemon.client();
    let go = home.workspace("default").join("go");
    for (hog, cause) in [
        ("kept = b'x' * (300 << 20)", "memory"),
        ("for name in 'abc': open(name, 'wb').write(b'x' * (4 << 20))", "disk"),
    ] {
        let code = format!(
            "import os, threading, time\nn = 1\ndef hog():
            while not os.path.exists('go'): time.sleep(0.01)
            {hog}
            time.sleep(600)\nthreading.Thread(target=hog).start()"
        );
        succeeded(python(&mut client, "s", &code));
        assert_eq!(home.status()["sessions"], json!(["s"]));
        std::fs::write(&go, "").unwrap();
        eventually("the session ends", || home.status()["sessions"] == json!([]));
        client.shell("rm -f go a b c");
        assert_lost(&mut client, cause);
    }
}

#[test]
fn what_is_printed_between_calls_comes_with_the_next() {
    let home = Home::new();
    let mut client = home.mcp(&[]);
    let script = "until [ -e go ]; do sleep 0.01; done; echo late; touch done";
    succeeded(python(
        &mut client,
        "s",
        &format!("import subprocess; subprocess.Popen('{script}', shell=True)"),
    ));
    client.shell("touch go; until [ -e done ]; do sleep 0.01; done");
    assert_eq!(python(&mut client, "s", "print('now')")["logs"], json!(["late", "now"]));
}

#[test]
fn an_idle_session_expires() {
    let home = Home::new();
    home.config("session_idle = '200ms'");
    let (mut client, sleeper) = (home.mcp(&[]), Sleeper::new());
    let code = format!("import subprocess; n = subprocess.Popen('{}'.split())", sleeper.command());
    succeeded(python(&mut client, "s", &code));
    sleeper.await_end();
    assert_lost(&mut client, "it was idle for 200ms");
}

#[test]
fn sessions_are_capped_and_closing_one_makes_room() {
    let home = Home::new();
    home.config("max_sessions = 2\nmemory_budget = '8GiB'");
    let (mut client, sleeper) = (home.mcp(&[]), Sleeper::new());
    let code = format!("import subprocess; n = subprocess.Popen('{}'.split())", sleeper.command());
    succeeded(python(&mut client, "a", &code));
    succeeded(python(&mut client, "b", "n = 2"));
    let third = python(&mut client, "c", "1");
    assert_failed(&third, "refused", "close one of yours (a, b) with close_session");
    only_denial(&third, "limit", "max_sessions");

    sleeper.await_start();
    succeeded(close(&mut client, "a"));
    sleeper.await_end();
    assert_failed(&close(&mut client, "a"), "error", "there is no live session named `a`");
    succeeded(python(&mut client, "c", "1"));
    assert_eq!(python(&mut client, "b", "n")["result"], 2);
    assert_failed(&python(&mut client, "../b", "n"), "refused", "its name is 1 to 64 letters");
}

#[test]
fn a_session_outlasts_its_connection_and_belongs_to_one_workspace_and_policy() {
    let home = Home::new();
    home.config("memory_budget = '8GiB'");
    let daemon = home.daemon();
    succeeded(python(&mut daemon.client(), "s", "n = 0"));
    let mut client = daemon.client();
    let code = "import time; was = n; time.sleep(0.05); n = was + 1";
    for id in [(); 3].map(|()| client.begin("run_python", json!({ "code": code, "session": "s" }))) {
        succeeded(client.finish(id));
    }
    assert_eq!(python(&mut client, "s", "n")["result"], 3);
    for (key, value) in [("workspace", "other"), ("policy", "strict")] {
        let other = client.call("run_python", json!({ "code": "n", "session": "s", key: value }));
        assert_failed(&other, "error", "NameError");
    }
}

#[test]
fn a_session_does_not_outlast_a_change_to_its_policy() {
    let home = Home::new();
    home.config("default_policy = 'mine'");
    home.policy("mine", "env.AGE = 'old'");
    let daemon = home.daemon();
    let mut client = daemon.client();
    succeeded(python(&mut client, "s", "n = 1"));
    home.policy("mine", "env.AGE = 'new'");
    daemon.process.signal(nix::sys::signal::Signal::SIGHUP);
    eventually("it has reloaded", || client.shell("echo $AGE") == "new\n");
    assert_lost(&mut client, "its policy or its workspace changed");
}

#[test]
fn closing_lets_each_process_write_out_what_it_holds() {
    let home = Home::new();
    let mut client = home.mcp(&[]);
    let thread = "import threading, time; threading.Thread(target=time.sleep, args=[600]).start()";
    for (session, more) in [("plain", ""), ("threaded", thread)] {
        let code = format!(
            "import atexit, gzip\nout = gzip.open('{session}.gz', 'wt'); out.write('kept')
atexit.register(open, '{session}.exit', 'w')\n{more}"
        );
        succeeded(python(&mut client, session, &code));
        succeeded(close(&mut client, session));
        assert_eq!(
            client.shell(&format!("zcat {session}.gz; ls {session}.exit")),
            format!("kept{session}.exit\n")
        );
    }
    let code =
        "process.on('exit', () => require('fs').writeFileSync('js', '')); void setInterval(() => {}, 1e6)";
    succeeded(client.call("run_javascript", json!({ "code": code, "session": "s" })));
    stdout(
        &mut client,
        "(trap 'touch job; exit' TERM; touch /tmp/up; sleep 600 & wait) & until [ -e /tmp/up ]; do :; done",
    );
    succeeded(close(&mut client, "s"));
    assert_eq!(client.shell("ls j*"), "job\njs\n");
}

mod as_root {
    use super::*;

    #[test]
    fn callers_cannot_see_or_close_each_others_sessions() {
        let home = Home::new();
        home.config(&format!("socket_group = {OTHER_UID}\nmemory_budget = '8GiB'\nmax_sessions = 1"));
        let socket = home.path("mcp.sock");
        let daemon = Daemon::start(home.sandboxd(&["--socket", &socket]), &socket);
        let mut ours = daemon.client();
        let mut theirs =
            Client::over_stdio(&mut home.sandboxctl_as(OTHER_UID, &["--socket", &socket, "mcp"]))
                .initialized();
        succeeded(python(&mut ours, "s", "n = 1"));
        assert_failed(&close(&mut theirs, "s"), "error", "there is no live session named `s`");
        assert_failed(&python(&mut theirs, "s", "n"), "error", "NameError");
        assert_eq!(python(&mut ours, "s", "n")["result"], 1);
    }
}
