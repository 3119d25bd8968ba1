//! A call's own limits and variables, and how cases share the host.

use super::*;

const HOG: &str = "import time
kind = input()
if kind == 'memory':
    hog = b'x' * (200 << 20)
    time.sleep(30)
end = time.process_time() + 30
while kind == 'spin' and time.process_time() < end:
    pass
print('done')";

#[test]
fn each_case_has_its_own_limits() {
    let home = Home::new();
    let mut client = home.mcp(&[]);
    let cases = [("memory", "done"), ("spin", "done"), ("none", "done")];
    let result = grade(&mut client, "python", HOG, &cases, json!({ "memory": "96MiB", "cpu_time": 3 }));
    assert_verdicts(&result, "memory cpu_time ok");
    let result = grade(
        &mut client,
        "bash",
        "eval \"$(cat)\"",
        &[("sleep 30", ""), ("while :; do :; done", ""), ("", "")],
        json!({ "timeout": 1 }),
    );
    assert_verdicts(&result, "timeout timeout ok");
}

mod watchdog {
    use super::*;

    /// Beside four loops on its one core, it waits several times as long as it computes.
    const STARVED: &str = "import os, time
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
end = time.process_time() + 0.4
while time.process_time() < end:
    pass
print('done')";

    /// Another call that keeps the first core busy, for a minute at most. Each loop has a session of its own,
    /// since a kernel with autogroups shares a core among sessions first.
    fn keep_busy(daemon: &Daemon) -> Client {
        let mut rival = daemon.client();
        let code = "import os, time
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
for _ in range(3):
    if os.fork() == 0:
        os.setsid()
        break
end = time.time() + 60
while time.time() < end:
    pass";
        rival.begin("execute_code", json!({ "language": "python", "code": code }));
        rival
    }

    #[test]
    fn the_wait_for_a_core_is_not_a_cases_time() {
        let home = Home::new();
        let daemon = home.daemon();
        let mut client = daemon.client();
        let _rival = keep_busy(&daemon);
        assert_verdicts(
            &grade(&mut client, "python", STARVED, &[("", "done")], json!({ "timeout": 1 })),
            "ok",
        );
        let plain =
            client.call("execute_code", json!({ "language": "python", "code": STARVED, "timeout": 1 }));
        assert_failed(&plain, "timeout", "timed out after 1s");
    }
}

#[test]
fn cases_keep_to_their_callers_share() {
    let home = Home::new();
    home.config(&format!("[callers.me]\nuser = '{}'\nquota = {{ concurrent = 1 }}", nix::unistd::geteuid()));
    let daemon = home.daemon();
    let cases = json!([{}, {}, {}, {}]);
    let code = "date +%s%N; sleep 0.05; date +%s%N";
    let result =
        daemon.client().call("execute_code", json!({ "language": "bash", "code": code, "cases": cases }));
    let printed =
        result["cases"].as_array().unwrap().iter().flat_map(|case| case["stdout"].as_str().unwrap().lines());
    let times = Vec::from_iter(printed.map(|line| line.parse::<u64>().unwrap()));
    assert!(times.len() == 8 && times.is_sorted(), "{times:?}");
}

#[test]
fn cases_run_side_by_side_and_end_when_the_call_is_cancelled() {
    let home = Home::new();
    let daemon = home.daemon();
    let mut client = daemon.client();
    let sleeper = Sleeper::new();
    let cases = vec![json!({}); 50];
    let call = client
        .begin("execute_code", json!({ "language": "bash", "code": sleeper.command(), "cases": cases }));
    eventually("two cases run", || sleeper.pids().len() >= 2);
    client.notify("notifications/cancelled", json!({ "requestId": call }));
    eventually("the call ends", || home.status()["running"] == json!([]));
    sleeper.await_end();
    assert_eq!(home.status()["queued"], 0);
}

#[test]
fn a_call_can_lower_its_limits_and_not_raise_them() {
    let home = Home::new();
    let policy = home.policy("timed", "extends = 'standard'\nlimits.cpu_time = '20s'");
    let mut client = home.mcp(&["--policy", &policy]);
    let mut run = |stdin, more| {
        client.call("execute_code", with(json!({ "language": "python", "code": HOG, "stdin": stdin }), more))
    };
    assert_failed(&run("memory", json!({ "memory": "96MiB" })), "memory", "96MiB");
    let hint = &run("memory", json!({ "memory": "32MiB" }))["denials"][0]["hint"];
    assert_eq!(hint, "the call set `memory` to 32MiB; call again with more, up to 1GiB");
    assert_failed(&run("spin", json!({ "cpu_time": 0.5 })), "cpu_time", "500ms");
    succeeded(run("none", json!({ "memory": "96MiB", "cpu_time": 20 })));
    assert_failed(
        &run("none", json!({ "memory": "2GiB" })),
        "refused",
        "2GiB is over the limit of 1GiB (memory)",
    );
    assert_failed(
        &run("none", json!({ "cpu_time": 21 })),
        "refused",
        "21s is over the limit of 20s (cpu_time)",
    );
    assert_failed(&run("none", json!({ "memory": 256 })), "refused", "give a unit");
    assert_failed(
        &run("none", json!({ "cpu_time": 1, "session": "s" })),
        "refused",
        "cannot be used in a session",
    );
}

#[test]
fn a_call_has_its_own_variables_in_every_tool() {
    let home = Home::new();
    let mut client = home.mcp(&[]);
    for (tool, key, code) in [
        ("run_python", "code", "import os; os.environ.get('GREETING')"),
        ("run_javascript", "code", "process.env.GREETING"),
        ("shell", "command", "printf %s $GREETING"),
    ] {
        // The second in a session reaches an interpreter that is running already.
        for (session, value) in [("", "one"), (tool, "two"), (tool, "three")] {
            let result =
                client.call(tool, json!({ key: code, "env": { "GREETING": value }, "session": session }));
            assert_eq!(result.get("result").unwrap_or(&result["stdout"]), value, "{result:#}");
        }
    }
    assert_eq!(client.shell("printf %s $GREETING"), "");
    assert_verdicts(&grade(&mut client, "bash", "echo $N", &[("", "7")], json!({ "env": { "N": 7 } })), "ok");
    let bad = client.call("shell", json!({ "command": "true", "env": { "A=B": "c" } }));
    assert_failed(&bad, "refused", "is not the name of a variable");
}
