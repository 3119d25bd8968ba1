//! The daemon's socket, queue, reload and end.

mod threads;

use std::fs;
use std::os::unix::fs::MetadataExt;

use nix::sys::signal::Signal;

use crate::support::*;

/// Starts a run that lasts until [`release`].
fn hold(home: &Home, client: &mut Client) -> u64 {
    let call = client.begin(
        "shell",
        json!({ "command": "touch held; until [[ -e go ]]; do sleep 0.02; done; echo released" }),
    );
    eventually("the run starts", || home.workspace("default").join("held").exists());
    call
}

fn release(home: &Home) {
    fs::write(home.workspace("default").join("go"), "").unwrap();
}

#[test]
fn the_socket_is_its_owners_alone_wherever_it_is_put() {
    let home = Home::new();
    let socket = home.path("run/own.sock");
    let _daemon = Daemon::start(home.sandboxd(&["--socket", &socket]), &socket);
    assert_eq!(fs::metadata(&socket).unwrap().mode() & 0o777, 0o600);
    assert_eq!(home.ctl(&["--socket", &socket, "status", "--json"]).json()["socket"], socket);
}

#[test]
fn a_second_daemon_is_refused_and_a_stale_socket_is_replaced() {
    let home = Home::new();
    let mut first = home.daemon();
    home.sandboxd(&[]).run().fails(1, "another daemon is listening");
    assert_eq!(first.client().shell("echo first"), "first\n");
    first.process.signal(Signal::SIGKILL);
    first.process.wait();
    assert!(home.socket().exists());
    assert_eq!(home.daemon().client().shell("echo second"), "second\n");
}

#[test]
fn a_file_in_the_sockets_place_is_left_alone() {
    let home = Home::new();
    home.sandboxd(&["--socket", &home.write("precious", "mine")]).run().fails(1, "is not a socket");
    assert_eq!(home.read("precious"), "mine");
}

#[test]
fn calls_queue_in_order_up_to_a_bound() {
    let home = Home::new();
    home.config("max_concurrent = 1\nmax_queued = 3");
    let daemon = home.daemon();
    let mut client = daemon.client();
    hold(&home, &mut client);
    let note = |client: &mut Client, name: &str| {
        client.begin("shell", json!({ "command": format!("printf {name} >>order; cat order") }))
    };
    let [_, cancelled, _, over] = ["a", "b", "c", "d"].map(|name| note(&mut client, name));
    assert_failed(&client.finish(over), "refused", "the queue is full");
    client.notify("notifications/cancelled", json!({ "requestId": cancelled }));
    eventually("its place is freed", || home.status()["queued"] == 2);
    let last = note(&mut client, "e");
    release(&home);
    assert_eq!(client.finish(last)["stdout"], "ace");
}

#[test]
fn sigterm_lets_runs_finish_and_leaves_nothing() {
    let home = Home::new();
    let mut daemon = home.daemon();
    let mut client = daemon.client();
    let call = hold(&home, &mut client);
    let started = descendants_of(daemon.process.pid());
    daemon.process.signal(Signal::SIGTERM);
    eventually("the socket is removed", || !home.socket().exists());
    assert_failed(&client.call("shell", json!({ "command": "true" })), "refused", "shutting down");
    release(&home);
    assert_eq!(client.finish(call)["stdout"], "released\n");
    daemon.process.wait().ok();
    eventually("its processes are gone", || !started.iter().copied().any(is_alive));
}

#[test]
fn a_second_signal_or_the_end_of_the_grace_cancels_runs() {
    for (grace, again) in [("10m", true), ("100ms", false)] {
        let home = Home::new();
        home.config(&format!("shutdown_grace = '{grace}'"));
        let mut daemon = home.daemon();
        let mut client = daemon.client();
        let call = hold(&home, &mut client);
        daemon.process.signal(Signal::SIGINT);
        daemon.await_log("stopping");
        if again {
            daemon.process.signal(Signal::SIGINT);
        }
        assert_failed(&client.finish(call), "cancelled", "cancelled");
        daemon.process.wait().ok();
    }
}

#[test]
fn killing_the_daemon_leaves_nothing() {
    let (home, sleeper) = (Home::new(), Sleeper::new());
    let daemon = home.daemon();
    let mut client = daemon.client();
    client.tools();
    client.begin("shell", json!({ "command": format!("setsid {} & wait", sleeper.command()) }));
    let pid = sleeper.await_start();
    eventually("sandboxes are parked", || home.status()["parked"].as_u64() >= Some(3));
    let started = descendants_of(daemon.process.pid());
    assert!(started.contains(&pid));
    daemon.process.signal(Signal::SIGKILL);
    eventually("its processes are gone", || !started.iter().copied().any(is_alive));
}

#[test]
fn killing_the_launcher_ends_its_runs_and_the_daemon_goes_on() {
    let (home, sleeper) = (Home::new(), Sleeper::new());
    let daemon = home.daemon();
    let mut client = daemon.client();
    let call = client.begin("shell", json!({ "command": sleeper.command() }));
    sleeper.await_start();
    let [launcher]: [i32; 1] =
        wait_for("the launcher is the only child", || children_of(daemon.process.pid()).try_into().ok());
    send_signal(launcher, Signal::SIGKILL);
    assert_eq!(client.finish(call)["outcome"], "error");
    sleeper.await_end();
    assert_eq!(client.shell("echo again"), "again\n");
}

#[test]
fn sighup_reloads_policies_and_keeps_the_old_ones_if_they_are_wrong() {
    let home = Home::new();
    home.config("default_policy = 'mine'");
    let set = |text: &str| home.policy("mine", &format!("extends = 'standard'\n{text}"));
    set("env.AGE = 'old'");
    let daemon = home.daemon();
    let mut client = daemon.client();
    let call = hold(&home, &mut client);
    eventually("a sandbox is parked", || home.status()["parked"] != 0);

    set("env.AGE = 'new'");
    daemon.process.signal(Signal::SIGHUP);
    daemon.await_log("reloaded");
    assert_eq!(client.shell("echo $AGE"), "new\n");

    set("nonsense = 1");
    daemon.process.signal(Signal::SIGHUP);
    daemon.await_log("mine.toml:2");
    assert_eq!(client.shell("echo $AGE"), "new\n");
    release(&home);
    assert_eq!(client.finish(call)["stdout"], "released\n");
}

mod as_root {
    use super::*;

    /// A daemon whose socket is in a folder that anyone may enter.
    fn daemon_with(home: &Home, config: &str) -> (Daemon, String) {
        home.config(config);
        let socket = home.path("mcp.sock");
        (Daemon::start(home.sandboxd(&["--socket", &socket]), &socket), socket)
    }

    #[test]
    fn the_socket_is_closed_to_other_users_until_their_group_is_named() {
        let home = Home::new();
        let (closed, socket) = daemon_with(&home, "");
        let status = |uid| home.sandboxctl_as(uid, &["--socket", &socket, "status", "--json"]).run();
        status(OTHER_UID).fails(1, "is not open to you");
        drop(closed);
        let _open = daemon_with(&home, &format!("socket_group = {OTHER_UID}"));
        assert_eq!(status(OTHER_UID).json()["caller"], format!("uid-{OTHER_UID}"));
        status(OTHER_UID + 1).fails(1, "is not open to you");
    }

    #[test]
    fn each_caller_has_its_own_workspaces() {
        let home = Home::new();
        let (daemon, socket) = daemon_with(&home, &format!("socket_group = {OTHER_UID}"));
        daemon.client().shell("touch roots");
        let theirs = ["--socket", &socket, "exec", "--", "sh", "-c", "touch theirs; ls"];
        assert_eq!(home.sandboxctl_as(OTHER_UID, &theirs).run().ok(), "theirs\n");
        assert_eq!(daemon.client().shell("ls"), "roots\n");
    }

    #[test]
    fn one_callers_backlog_does_not_hold_up_another() {
        let home = Home::new();
        let (daemon, socket) = daemon_with(&home, &format!("socket_group = {OTHER_UID}\nmax_concurrent = 1"));
        let mut greedy = daemon.client();
        hold(&home, &mut greedy);
        for _ in 0..3 {
            greedy.begin("shell", json!({ "command": "sleep 600", "timeout": 300 }));
        }
        let queued =
            |count: u32| home.ctl(&["--socket", &socket, "status", "--json"]).json()["queued"] == count;
        eventually("the backlog is queued", || queued(3));
        let mut modest =
            home.sandboxctl_as(OTHER_UID, &["--socket", &socket, "exec", "--", "echo", "served"]).start();
        eventually("the other call is queued", || queued(4));
        release(&home);
        assert_eq!(modest.wait().ok(), "served\n");
    }
}

#[test]
fn a_client_without_the_runtime_folders_variable_finds_the_users_daemon() {
    let home = Home::new();
    let mut command = home.sandboxd(&[]);
    command.env("XDG_RUNTIME_DIR", home.folder("run"));
    let daemon = Daemon::start(command, home.path("run/sandboxd/mcp.sock"));
    succeeded(daemon.client().call("run_python", json!({ "code": "x = 42", "session": "s" })));
    assert_eq!(home.mcp(&[]).call("run_python", json!({ "code": "x", "session": "s" }))["result"], 42);
    drop(daemon);
    assert_eq!(home.mcp(&[]).python("1"), 1);
}
