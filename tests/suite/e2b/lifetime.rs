//! What ends a sandbox, what does not, and what a pause stops.

use nix::sys::signal::Signal;

use super::*;

fn state_of(pid: i32) -> char {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    stat.rsplit_once(") ").unwrap().1.chars().next().unwrap()
}

#[test]
fn a_pause_stops_its_processes_and_a_shutdown_ends_them() {
    let home = Home::new();
    let (mut daemon, http) = home.http_daemon();
    let sandbox = RemoteBox::create(&http, json!({}));
    let sleeper = Sleeper::new();
    sandbox.bash(&format!("{} &", sleeper.command()));
    let pid = sleeper.await_start();
    let act = |action: &str| http.post(&format!("/sandboxes/{}/{action}", sandbox.id), json!({})).status;

    assert_eq!([act("pause"), act("pause")], [204, 409]);
    eventually("it stops", || state_of(pid) == 'T');
    sandbox.read("a").fails(502, "it is paused");
    assert_eq!([act("connect"), act("connect")], [201, 200]);
    eventually("it goes on", || state_of(pid) == 'S');

    assert_eq!(act("pause"), 204);
    daemon.process.signal(Signal::SIGTERM);
    daemon.process.wait().exits(0);
    sleeper.await_end();
}

#[test]
fn it_outlasts_the_idle_time_of_sessions_and_counts_among_them() {
    let home = Home::new();
    home.config("session_idle = '50ms'\nmax_sessions = 2");
    let (_daemon, http) = home.http_daemon();
    let sandbox = RemoteBox::create(&http, json!({}));
    sandbox.write("a", "kept").ok();
    succeeded(http.call("shell", json!({ "session": "later", "command": "true" })));
    eventually("the other session expires", || !http.get("/api/v1/sessions").ok().contains("later"));
    assert_eq!(sandbox.read("a").ok(), "kept");
    RemoteBox::create(&http, json!({}));
    http.post("/sandboxes", json!({})).fails(429, "no room for another sandbox");
}

#[test]
fn its_limits_hold_and_a_later_request_learns_which_ended_it() {
    let home = Home::new();
    home.policy("small", "extends = 'strict'\n[limits]\nmemory = '64MiB'\ndisk = '1MiB'");
    home.config("policies = ['standard', 'small']");
    let (_daemon, http) = home.http_daemon();
    let sandbox = RemoteBox::create(&http, json!({ "templateID": "small" }));
    sandbox.write("a", &"x".repeat(600 << 10)).ok();
    sandbox.write("b", &"x".repeat(600 << 10)).fails(507, "temporary folders are full");
    sandbox.bash("rm b; python3 -c 'import time; hog = b\"x\" * (128 << 20); time.sleep(60)'");
    eventually("the cause is told", || {
        let reply = sandbox.read("a");
        reply.status == 502 && reply.body.contains("memory")
    });
}
