//! Servers inside a sandbox, and the origin that their pages have.

use std::io::Read;

use super::*;

/// It answers with the request that it got. After a 101 it echoes in upper case.
const SERVER: &str = r#"
import socket
listener = socket.create_server(("127.0.0.1", 8000))
print("ready", flush=True)
while True:
    with listener.accept()[0] as client:
        head = client.recv(65536)
        if b"shout" in head:
            client.sendall(b"HTTP/1.1 101 OK\r\nConnection: upgrade\r\nUpgrade: shout\r\n\r\n")
            client.sendall(client.recv(100).upper())
        else:
            extra = b"Content-Type: text/html\r\nSet-Cookie: a=b\r\nX-Accel-Redirect: /metrics\r\n"
            client.sendall(b"HTTP/1.1 200 OK\r\n%sContent-Length: %d\r\n\r\n%s" % (extra, len(head), head))
"#;

fn serving(http: &Http, request: Value) -> RemoteBox {
    let sandbox = RemoteBox::create(http, request);
    sandbox.write("server.py", SERVER).ok();
    assert_eq!(sandbox.bash("head -n 1 < <(python3 server.py)"), "ready\n");
    sandbox
}

#[test]
fn a_page_from_a_sandbox_never_has_the_dashboards_origin() {
    let home = Home::new();
    let (_daemon, http) = home.http_daemon();
    let sandbox = serving(&http, json!({}));
    let host = sandbox.host("8000");
    assert_eq!(sandbox.domain, http.address.replace("127.0.0.1", "localhost"));

    // Its own name has its pages, and none of ours.
    for path in ["/", "/api/v1/status", "/sandboxes"] {
        let page = sandbox.http.request("GET", path, &[("Host", &host)], "");
        assert_has(page.ok(), &format!("GET {path} HTTP/1.1\r\n"));
        assert_has(page.ok(), &format!("host: {host}\r\n"));
        let headers =
            ["set-cookie", "content-security-policy", "x-accel-redirect"].map(|name| page.header(name));
        assert_eq!(headers, ["a=b", "", ""]);
    }
    for path in ["/api/v1/status", "/sandboxes"] {
        http.request("GET", path, &[("Origin", &format!("http://{host}"))], "")
            .fails(403, "the Origin header");
        http.request("GET", path, &[("Origin", &http.url(""))], "").ok();
    }

    // Under our name, no browser runs its pages or files, and it learns no token.
    let ours =
        [("E2b-Sandbox-Id", &*sandbox.id), ("E2b-Sandbox-Port", "8000"), ("X-Access-Token", &sandbox.access)];
    let page = http.request("GET", "/", &ours, "");
    assert!(![&sandbox.access, http.token.as_ref().unwrap()].iter().any(|token| page.ok().contains(*token)));
    assert_eq!(page.header("set-cookie"), "");
    let file = sandbox.read("server.py");
    assert_has(file.header("content-disposition"), "attachment");
    for reply in [page, file] {
        assert_has(reply.header("content-security-policy"), "sandbox; default-src 'none'");
    }
}

#[test]
fn a_server_can_be_private_and_can_switch_protocols() {
    let home = Home::new();
    let (_daemon, http) = home.http_daemon();
    let network = json!({ "allowPublicTraffic": false, "maskRequestHost": "localhost:${PORT}" });
    let sandbox = serving(&http, json!({ "network": network }));
    let other = RemoteBox::create(&http, json!({}));
    let get = |of: &RemoteBox, port, token| {
        of.http.request("GET", "/", &[("Host", &of.host(port)), ("E2B-Traffic-Access-Token", token)], "")
    };
    for token in ["", &other.traffic] {
        get(&sandbox, "8000", token).fails(403, "need its traffic access token");
    }
    assert_has(get(&sandbox, "8000", &sandbox.traffic).ok(), "host: localhost:8000\r\n");
    // Neither another sandbox's port nor the host's is this one's.
    for port in ["8000", http.address.rsplit_once(':').unwrap().1] {
        get(&other, port, "").fails(502, "port is not open");
    }

    let headers = [
        ("Host", &*sandbox.host("8000")),
        ("E2B-Traffic-Access-Token", &sandbox.traffic),
        ("Connection", "upgrade"),
        ("Upgrade", "shout"),
    ];
    let mut wire = sandbox.http.begin("GET", "/", &headers, "");
    assert_eq!(wire.head().status, 101);
    wire.send("hello");
    let mut echo = String::new();
    wire.0.read_to_string(&mut echo).unwrap();
    assert_eq!(echo, "HELLO");
    sandbox.http.request("GET", "/shout", &headers[..2], "").fails(502, "switched protocols unasked");
}
