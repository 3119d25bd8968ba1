//! Each bound on a client, at its edge.

use super::*;

const LONGEST_BODY: usize = 16 << 20;
const LONGEST_HEAD: usize = 32 << 10;
const LIST: &str = "/api/v1/tools/list_files";

#[test]
fn a_body_may_have_16_mib() {
    let home = Home::new();
    let (_daemon, http) = home.http_daemon();
    let message = call_message(1, "list_files", json!({})).to_string();
    let padded = |text: &str, length: usize| text.to_owned() + &" ".repeat(length - text.len());
    for (path, text) in [(LIST, "{}"), ("/mcp", &message)] {
        assert_has(http.request("POST", path, &[], &padded(text, LONGEST_BODY)).ok(), "entries");
    }
    for path in [LIST, "/mcp", "/messages"] {
        // Before any of it is sent.
        let mut wire = http.connect();
        wire.send(http.head("POST", path, &[], LONGEST_BODY + 1));
        wire.response().fails(413, "the body is over 16 MiB");
    }
    let chunked = |length| {
        let body = format!("{length:x}\r\n{}\r\n0\r\n\r\n", padded("{}", length));
        http.request("POST", LIST, &[("Content-Length", ""), ("Transfer-Encoding", "chunked")], &body)
    };
    chunked(LONGEST_BODY).ok();
    chunked(LONGEST_BODY + 1).fails(413, "the body is over 16 MiB");
    // Most clients read only once they have sent it all.
    http.request("POST", LIST, &[], &padded("{}", LONGEST_BODY + 1)).fails(413, "the body is over 16 MiB");
}

#[test]
fn a_head_may_have_32_kib_and_100_headers() {
    let home = Home::new();
    let (_daemon, http) = home.http_daemon();
    let status = |headers: &[(&str, &str)]| http.request("GET", "/metrics", headers, "").status;
    let room = LONGEST_HEAD - http.head("GET", "/metrics", &[("Pad", "x")], 0).len() + 1;
    assert_eq!([room, room + 1].map(|length| status(&[("Pad", &"x".repeat(length))])), [200, 431]);
    // Five are the usual ones.
    assert_eq!([95, 96].map(|count| status(&vec![("Pad", "x"); count])), [200, 431]);
}

#[test]
fn a_client_that_dawdles_is_dropped_but_one_that_waits_for_us_is_not() {
    let (home, sleeper) = (Home::new(), Sleeper::new());
    let (daemon, http) = home.http_daemon();
    let picture = [&b"\x89PNG\r\n\x1a\n"[..], &[0; 2 << 20]].concat();
    succeeded(http.call("write_file", json!({ "path": "p.png", "content": "" })));
    std::fs::write(home.state().join("workspaces/token-default/default/files/p.png"), picture).unwrap();
    reload(&home, &daemon, "[http]\nclient_timeout = '2s'", "reloaded");

    let mut stream = Stream::open(&http);
    let mut waiting =
        http.begin("POST", "/api/v1/tools/shell", &[], &json!({ "command": sleeper.command() }).to_string());
    let (mut silent, mut idle) = (http.connect(), http.begin("GET", "/health", &[], ""));
    let (mut half_head, mut half_body) = (http.connect(), http.connect());
    half_head.send("GET /health HTTP/1.1\r\nHost: loc");
    half_body.send(http.head("POST", LIST, &[], 2) + "{");
    let deaf = http.begin("POST", "/api/v1/tools/read_file", &[], r#"{"path": "p.png"}"#);

    idle.response().ok();
    assert_eq!([&mut silent, &mut idle, &mut half_head].map(Wire::await_close), [""; 3]);
    half_body.response().fails(408, "the body took over 2s");
    let ours = deaf.0.get_ref().local_addr().unwrap();
    eventually("the kernel drops the client that does not read", || {
        procfs::net::tcp().unwrap().iter().all(|socket| socket.remote_address != ours)
    });

    send_signal(sleeper.await_start(), Signal::SIGKILL);
    assert_eq!(waiting.response().json()["exit_code"], 137);
    stream.send(&http, call_message(1, "list_files", json!({})));
    assert_eq!(stream.receive()["result"]["isError"], false);
}

#[test]
fn connections_are_shared_out_and_strangers_make_way() {
    let home = Home::new();
    home.config("[http]\nmax_connections = 4\nclient_timeout = '300s'");
    let (_daemon, ann) = home.http_daemon();
    let bob = ann.with_token(&home.token("bob"));
    let held = |http: &Http| {
        let mut wire = http.begin("GET", "/metrics", &[], "");
        wire.response().ok();
        wire
    };
    let mut strangers = [(); 4].map(|()| ann.connect());
    let mut hers = [held(&ann), held(&ann)];
    let mut third = ann.begin("GET", "/metrics", &[], "");
    third.response().fails(429, "a token may have at most 2 connections");
    let _his = [held(&bob), held(&bob)];
    assert_eq!(strangers.each_mut().map(Wire::await_close), [""; 4]);
    assert_eq!(third.await_close(), "");

    hers[0].send(ann.head("GET", "/metrics", &[], 0));
    hers[0].response().ok();
    hers[1].0.get_ref().shutdown(std::net::Shutdown::Write).unwrap();
    hers[1].await_close();
    hers[1] = held(&ann);

    // With every place taken, a third token gets one from a token that has two, and a silent stranger gets none.
    let _theirs = held(&ann.with_token(&home.token("cy")));
    assert_eq!(ann.connect().await_close(), "");
}
