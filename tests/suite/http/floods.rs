//! One caller cannot take all the history, the connections, the daemon's memory or its thread.

use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit, setrlimit};

use super::*;

const LIST: &str = "/api/v1/tools/list_files";

fn refused_call(id: u64) -> String {
    format!("{}\n", call_message(id, "shell", json!({ "command": "true", "policy": "unknown" })))
}

/// A connection to the Unix socket whose replies stay unread until the test reads them.
fn raw_client(daemon: &Daemon) -> UnixStream {
    let stream = UnixStream::connect(&daemon.socket).unwrap();
    let me = json!({ "name": "suite", "version": "0" });
    let hello = json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": me });
    let initialize = json!({ "jsonrpc": "2.0", "id": 0, "method": "initialize", "params": hello });
    (&stream).write_all(format!("{initialize}\n").as_bytes()).unwrap();
    BufReader::new(&stream).read_line(&mut String::new()).unwrap();
    stream
}

/// Writes until the daemon stops reading, and returns how much it took.
fn offer(mut stream: impl Write, bytes: &[u8]) -> usize {
    let mut sent = 0;
    while sent < bytes.len() {
        match stream.write(&bytes[sent..]) {
            Ok(count) => sent += count,
            Err(error) if error.kind() == ErrorKind::WouldBlock => break,
            Err(error) => panic!("{error}"),
        }
    }
    sent
}

#[test]
fn a_flood_erases_only_its_own_callers_history() {
    let home = Home::new();
    home.config("history.max_records = 100");
    let (daemon, bob) = home.http_daemon();
    let his = [(); 3].map(|()| bob.call("list_files", json!({}))["run_id"].take());
    let mut ann = daemon.client();
    for _ in 0..2 {
        ann.send_raw((1..=300).map(refused_call).collect::<String>().as_bytes());
        (1..=300).for_each(|_| drop(ann.receive().unwrap()));
        let runs = bob.get("/api/v1/runs").json();
        assert_eq!([2, 1, 0].map(|place| runs["runs"][place]["run_id"].clone()), his);
    }
    assert_eq!(home.ctl(&["history", "--json", "-n", "999"]).json().as_array().unwrap().len(), 100);
}

/// Counted in requests and not in time, so that it holds on any machine. Between loops, the kernel decides the order.
#[test]
fn a_request_waits_behind_few_of_another_callers_flood() {
    let home = Home::new();
    home.config("threads = 1");
    let (daemon, bob) = home.http_daemon();
    let mut wire = bob.begin("GET", "/metrics", &[], "");
    wire.response().ok();
    let floods = [(); 8].map(|()| raw_client(&daemon));

    daemon.process.signal(Signal::SIGSTOP);
    let requests: String = (1..=200).map(refused_call).collect();
    floods.iter().for_each(|mut flood| flood.write_all(requests.as_bytes()).unwrap());
    let body = json!({ "command": "true", "policy": "unknown" }).to_string();
    wire.send(bob.head("POST", "/api/v1/tools/shell", &[], body.len()) + &body);
    daemon.process.signal(Signal::SIGCONT);
    wire.response().ok();
    floods.iter().for_each(|flood| assert_eq!(BufReader::new(flood).lines().take(200).count(), 200));

    let records = home.ctl(&["history", "--json", "-n", "9999"]).json();
    let ahead =
        records.as_array().unwrap().iter().rev().position(|record| record["caller"] == "token-default");
    assert!(ahead.unwrap() < 10, "{ahead:?} calls went first");
}

#[test]
fn two_tokens_with_512_unfinished_bodies_each_leave_room_for_a_third() {
    let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, hard, hard).unwrap();
    let home = Home::new();
    home.config("[http]\nclient_timeout = '600s'");
    let (_daemon, third) = home.http_daemon();
    let mut held = Vec::new();
    for name in ["ann", "bob"] {
        let http = third.with_token(&home.token(name));
        for _ in 0..512 {
            let mut wire = http.connect();
            wire.send(http.head("POST", LIST, &[("Expect", "100-continue")], 2));
            assert_eq!(wire.head().status, 100);
            held.push(wire);
        }
    }
    succeeded(third.call("list_files", json!({})));
}

#[test]
fn large_requests_wait_for_each_other_and_small_ones_do_not() {
    let home = Home::new();
    let (daemon, ann) = home.http_daemon();
    let bob = ann.with_token(&home.token("bob"));
    let spaces = vec![b' '; 16 << 20];
    let pause = Some(Duration::from_millis(100));
    let before = memory_of(daemon.process.pid());

    // Each takes a reservation of 16 MiB with its first bytes.
    let start = &spaces[..1 << 20];
    let lines = [(); 8].map(|()| raw_client(&daemon));
    lines.iter().for_each(|mut stream| stream.write_all(start).unwrap());
    let ninth = raw_client(&daemon);
    ninth.set_write_timeout(pause).unwrap();
    assert!(offer(&ninth, &spaces[1..]) < 1 << 20);
    assert_eq!(daemon.client().python("1"), 1);
    drop(lines);
    ninth.set_write_timeout(None).unwrap();
    (&ninth).write_all(start).unwrap();

    let mut bodies = Vec::from_iter((0..20).map(|_| {
        let mut wire = ann.connect();
        wire.send(ann.head("POST", LIST, &[], spaces.len()));
        wire.0.get_ref().set_write_timeout(pause).unwrap();
        let sent = offer(wire.0.get_ref(), &spaces[1..]);
        (wire, sent)
    }));
    succeeded(ann.call("list_files", json!({})));
    bob.request("POST", LIST, &[], &" ".repeat(1 << 20)).ok();
    let grown = memory_of(daemon.process.pid()).saturating_sub(before);
    assert!(grown < 200 << 10, "{grown} KiB");

    let (mut last, sent) = bodies.pop().unwrap();
    drop(bodies);
    last.0.get_ref().set_write_timeout(None).unwrap();
    last.send(&spaces[sent..]);
    last.response().ok();
}

mod as_root {
    use super::*;

    #[test]
    fn a_user_that_fills_the_socket_makes_room_for_another() {
        let home = Home::new();
        home.config(&format!("socket_group = {OTHER_UID}"));
        let socket = home.path("run/mcp.sock");
        let mut command = home.command("prlimit");
        command.arg("--nofile=300").arg(places::program("sandboxd")).args(["--socket", &socket]);
        let daemon = Daemon::start(command, &socket);
        let mut oldest = daemon.client();
        let held = Vec::from_iter((0..200).map(|_| UnixStream::connect(&socket).unwrap()));
        assert_has(&std::io::read_to_string(&held[199]).unwrap(), "a caller may have at most 50 connections");

        let mut theirs =
            home.sandboxctl_as(OTHER_UID, &["--socket", &socket, "exec", "--", "echo", "served"]);
        assert_eq!(theirs.run().ok(), "served\n");
        assert_eq!(oldest.python("1"), 1);
    }
}
