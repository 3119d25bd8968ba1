//! What a model is told, and spared.

use super::*;

#[test]
fn a_progress_bar_comes_to_its_last_frame_and_a_warning_among_them_stays() {
    let home = Home::new();
    let mut client = home.mcp(&[]);
    let code = "import sys
for n in range(2001):
    print(f'\\r{n // 20}%|{\"#\" * 40}| {n}/2000', end='', file=sys.stderr)
    if n == 1000:
        print(' Warning: row 1000 is empty', file=sys.stderr)";
    let bar = "#".repeat(40);
    for session in [None, Some("s")] {
        let got = client.call_for_model("run_python", json!({ "code": code, "session": session }));
        let logs =
            [format!("50%|{bar}| 1000/2000 Warning: row 1000 is empty"), format!("100%|{bar}| 2000/2000")];
        assert_eq!((&got["logs"], &got["truncated"]), (&json!(logs), &json!(null)));
        assert_has(&got["notice"], "1999 frames");
    }
}

#[test]
fn a_program_gets_every_byte_and_a_model_gets_data() {
    let home = Home::new();
    let mut client = home.mcp(&[]);
    let lines = |unit: &str| String::from_iter((1..=100).map(|n| format!("{n}{unit}\r")));
    assert_eq!(client.shell("printf '%s%%\\r' {1..100}"), lines("%"));
    let mut for_model =
        |command| client.call_for_model("shell", json!({ "command": command }))["stdout"].take();
    assert_eq!(for_model("printf '%s%%\\r' {1..100}"), "100%\r");
    assert_eq!(for_model("printf '%s,a\\r' {1..100}"), lines(",a"));
}

#[test]
fn a_call_that_counted_on_a_session_is_told_of_them() {
    let home = Home::new();
    let mut client = home.mcp(&[]);
    for (tool, first, second) in
        [("run_python", "kept = 1", "kept"), ("run_javascript", "var kept = 1", "kept")]
    {
        let mut call = |code, session: Option<&str>| {
            client.call_for_model(tool, json!({ "code": code, "session": session }))
        };
        call(first, None);
        assert_has(&call(second, None)["notice"], "If `kept` is from an earlier call");
        assert_eq!(call(second, Some("s"))["notice"], json!(null));
        call(first, Some("s"));
        assert_eq!(call(second, Some("s"))["result"], 1);
    }

    let mut shell = |command, session: Option<&str>| {
        succeeded(client.call_for_model("shell", json!({ "command": command, "session": session })))["notice"]
            .take()
    };
    let job = "nohup sleep 170 >/dev/null 2>&1 &";
    assert_has(
        &shell(job, None),
        "were killed when the call ended. To keep them for later calls, give each call the same `session`",
    );
    assert_eq!([shell(job, Some("s")), shell("true & wait", None)], [json!(null), json!(null)]);
    assert_has(
        &cell(&mut client, "import subprocess; job = subprocess.Popen(['sleep', '170'])")["notice"],
        "`session`",
    );
    assert_has(&home.ctl(&["run", "python", "-c", "kept"]).exits(1).stderr, "`--session NAME`");
}

#[test]
fn folders_that_tools_fill_are_one_entry_after_the_users_files() {
    let home = Home::new();
    let mut client = home.mcp(&[]);
    let command = "mkdir -p .git env web/node_modules; touch {.git,env,web/node_modules}/{1..300} env/pyvenv.cfg z.py web/a.js";
    let made = client.call_for_model("shell", json!({ "command": command }));
    assert_eq!(made["files"], json!(["web/a.js", "z.py", ".git/", "env/", "web/node_modules/"]), "{made:#}");

    let paths = |listed: Value| {
        Vec::from_iter(listed["entries"].as_array().unwrap().iter().map(|it| it["path"].clone()))
    };
    for session in [None, Some("s")] {
        let listed = paths(client.call_for_model("list_files", json!({ "session": session })));
        let within = Vec::from_iter(
            listed.iter().map(|path| path.as_str().unwrap().trim_start_matches("/workspace/")),
        );
        assert_eq!(within, ["web", "web/a.js", "z.py", ".git", "env", "web/node_modules"]);
    }
    assert_eq!(paths(client.call_for_model("list_files", json!({ "path": ".git" })))[0], ".git/1");
    assert_eq!(paths(client.call("list_files", json!({})))[1], ".git/1");
    assert_eq!(client.call("shell", json!({ "command": "echo >.git/1" }))["files"], json!([".git/1"]));
}

#[test]
fn the_instructions_are_true_of_the_policy() {
    let home = Home::new();
    for (policy, says) in [("standard", "Put files in /workspace"), ("strict", "are gone after the call")] {
        let mut client = Client::over_stdio(&mut home.sandboxctl(&["mcp", "--policy", policy]));
        let me = json!({ "name": "suite", "version": "0" });
        let hello = json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": me });
        let instructions = client.request("initialize", hello)["result"]["instructions"].take();
        assert_has(&instructions, "the same `session` name");
        assert_has(&instructions, says);
    }
}
