//! One caller cannot take the slots, the sessions or the disk from another.

use crate::support::*;

fn count(home: &Home, key: &str) -> usize {
    let value = home.status()[key].take();
    value.as_array().map_or_else(|| value.as_u64().unwrap() as usize, Vec::len)
}

#[test]
fn a_caller_with_every_slot_holds_up_no_other() {
    let home = Home::new();
    home.config("max_concurrent = 8\nmemory_budget = '16GiB'");
    let (daemon, other) = home.http_daemon();
    let mut greedy = daemon.client();
    for _ in 0..12 {
        greedy.begin("shell", json!({ "command": "sleep 600", "timeout": 300 }));
    }
    eventually("it has its slots", || (count(&home, "running"), count(&home, "queued")) == (8, 4));
    assert_eq!(succeeded(other.call("shell", json!({ "command": "echo served" })))["stdout"], "served\n");
    assert_eq!(count(&home, "queued"), 4);
}

#[test]
fn nor_does_one_with_all_the_memory_that_it_may_have() {
    let home = Home::new();
    home.config("memory_budget = '3GiB'");
    let (daemon, other) = home.http_daemon();
    let mut greedy = daemon.client();
    for _ in 0..4 {
        greedy.begin("shell", json!({ "command": "sleep 600", "timeout": 300 }));
    }
    eventually("it has its share", || (count(&home, "running"), count(&home, "queued")) == (2, 2));
    succeeded(other.call("shell", json!({ "command": "true" })));
}

#[test]
fn calls_that_wait_for_a_session_hold_no_slot() {
    let home = Home::new();
    home.config("max_concurrent = 2\nspare_slots = 0\nmemory_budget = '8GiB'");
    let daemon = home.daemon();
    let mut client = daemon.client();
    let code = "import time; time.sleep(600)";
    for _ in 0..4 {
        client.begin("run_python", json!({ "code": code, "session": "s", "timeout": 300 }));
    }
    eventually("three wait", || (count(&home, "running"), count(&home, "queued")) == (1, 3));
    assert_eq!(client.shell("echo served"), "served\n");
}

#[test]
fn a_caller_gets_a_session_when_another_has_its_fill() {
    let home = Home::new();
    let mut command = Family::new().command(&home, &["--nofile=240"], "sandboxd");
    command.args(["--http", "127.0.0.1:0"]);
    let daemon = Daemon::start(command, home.socket());
    let (mut first, open) =
        (daemon.client(), |n: usize| json!({ "command": "true", "session": n.to_string() }));
    (0..10).for_each(|n| drop(succeeded(first.call("shell", open(n)))));
    assert_failed(&first.call("shell", open(10)), "refused", "close one of yours (0, 1, 2, 3, 4, 5, 6, 7)");
    succeeded(Http::of(&daemon).with_token(&home.token("second")).call("shell", open(0)));
    succeeded(first.call("close_session", json!({ "session": "9" })));
    assert_has(&succeeded(first.call("shell", open(0)))["notice"], "another caller needed one");
}

#[test]
fn the_caller_that_fills_the_disk_is_stopped_and_others_go_on() {
    let home = Home::new();
    home.config("min_free_disk = '8MiB'\nmemory_budget = '8GiB'");
    let disk = home.folder("disk");
    let mut command = home.staged(&format!("own_namespaces(); tmpfs('{disk}', '96m')"), "sandboxd");
    command
        .args(["--http", "127.0.0.1:0", "--state-dir", &format!("{disk}/state"), "--socket"])
        .arg(home.socket());
    let daemon = Daemon::start(command, home.socket());
    let greedy = Http::of(&daemon).with_token(&home.token("greedy"));

    let mut modest = daemon.client();
    let in_session = |code: &str| json!({ "code": code, "session": "s" });
    succeeded(modest.call("run_python", in_session("n = 7; open('early', 'w').write('x' * 50000)")));
    let waits = "head -c 1M /dev/zero >mine; until [ -e go ]; do sleep 0.05; done; echo woke";
    let sleeper = modest.begin("shell", json!({ "command": waits, "timeout": 170 }));
    eventually("it sleeps", || modest.shell("stat -c %s mine || true") == "1048576\n");

    // Each workspace stays far below its own limit.
    let fill = "for name in {1..24}; do head -c 1M /dev/zero >$name || exit; sleep 0.03; done";
    let mut results =
        (0..5).map(|n| greedy.call("shell", json!({ "command": fill, "workspace": format!("w{n}") })));
    succeeded(results.next().unwrap());
    let stopped = results.find(|result| result["success"] == false).expect("the disk is small");
    assert_failed(&stopped, "disk", "the host's disk is nearly full");
    let upload = json!({ "path": "more", "content": "x".repeat(1 << 20), "workspace": "w0" });
    assert_failed(&greedy.call("write_file", upload), "disk", "nearly full");

    modest.shell("head -c 4M /dev/zero >later; touch go");
    assert_eq!(succeeded(modest.finish(sleeper))["stdout"], "woke\n");
    assert_eq!(succeeded(modest.call("run_python", in_session("n")))["result"], 7);
}

#[test]
fn when_the_host_fills_the_disk_only_writers_are_stopped() {
    let home = Home::new();
    home.config("memory_budget = '8GiB'");
    let disk = home.folder("disk");
    let mut command = home.staged(&format!("own_namespaces(); tmpfs('{disk}', '288m')"), "sandboxd");
    command.args(["--state-dir", &format!("{disk}/state"), "--socket"]).arg(home.socket());
    let daemon = Daemon::start(command, home.socket());
    let mut client = daemon.client();
    let in_session = |code: &str| json!({ "code": code, "session": "s", "workspace": "idle" });
    succeeded(client.call("run_python", in_session("n = 7")));
    let mut begin = |workspace: &str, command: &str| {
        client.begin("shell", json!({ "command": command, "workspace": workspace, "timeout": 170 }))
    };
    let sleeper = begin("sleeps", "touch began; while [ -e began ]; do sleep 0.05; done; echo woke");
    let writer = begin("writes", "for n in {1..3000}; do head -c 4K /dev/zero >>log; sleep 0.05; done");
    let exists = json!({ "path": "began", "workspace": "sleeps" });
    eventually("both run", || {
        count(&home, "running") == 2 && client.call("read_file", exists.clone())["success"] == true
    });

    std::fs::write(format!("/proc/{}/root{disk}/ballast", daemon.process.pid()), vec![0; 40 << 20]).unwrap();
    assert_failed(&client.finish(writer), "disk", "the host's disk is nearly full");
    assert_eq!(succeeded(client.call("run_python", in_session("n")))["result"], 7);
    succeeded(client.call("shell", json!({ "command": "rm began", "workspace": "sleeps" })));
    assert_eq!(succeeded(client.finish(sleeper))["stdout"], "woke\n");
}

mod cgroup {
    use super::*;

    #[test]
    fn a_sessions_jobs_give_way_between_its_calls() {
        let (home, job) = (Home::new(), Sleeper::new());
        let mut client = home.mcp_under("");
        succeeded(client.call("shell", json!({ "command": format!("{} &", job.command()), "session": "s" })));
        let membership = std::fs::read_to_string(format!("/proc/{}/cgroup", job.await_start())).unwrap();
        let file = format!("/sys/fs/cgroup{}/cpu.weight", membership.trim().strip_prefix("0::").unwrap());
        let weight = || std::fs::read_to_string(&file).unwrap();
        eventually("it gives way", || weight() == "1\n");
        client.begin("shell", json!({ "command": "sleep 600", "session": "s" }));
        eventually("it has its share again", || weight() == "100\n");
    }
}
