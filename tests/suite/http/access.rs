//! Who gets in, and what each caller can see.

use super::*;

#[test]
fn no_route_but_health_and_links_answers_without_a_token() {
    let home = Home::new();
    let (_daemon, http) = home.http_daemon();
    let (revoked, token) = (home.token("gone"), http.token.clone().unwrap());
    home.ctl(&["token", "revoke", "gone"]).ok();
    let wrong = [
        "",
        "Bearer",
        &token,
        &format!("Basic {token}"),
        &format!("Bearer {token}x"),
        &format!("Bearer {revoked}"),
    ];

    let (document, mut public, mut guarded) = (http.get("/openapi.json").json(), Vec::new(), 0);
    for (template, operations) in document["paths"].as_object().unwrap() {
        for (method, operation) in operations.as_object().unwrap() {
            let (method, path) =
                (method.to_uppercase(), template.replace("{tool}", "shell").replace(['{', '}'], ""));
            let head = |value| http.begin(&method, &path, &[("Authorization", value)], "{}").head();
            if head("").status != 401 {
                assert_eq!(operation["security"], json!([]), "{path}");
                public.push(path.clone());
                continue;
            }
            for refusal in wrong.map(head) {
                assert_eq!((refusal.status, refusal.header("www-authenticate")), (401, "Bearer"), "{path}");
            }
            let status = http
                .begin(&method, &path, &[("Authorization", &format!("bearer  {token}"))], "{}")
                .head()
                .status;
            assert!(status != 401 && status < 500, "{method} {path}: {status}");
            guarded += 1;
        }
    }
    assert_eq!(public, ["/health", "/files/link"]);
    assert!(guarded >= 20, "{guarded}");
    let bare = [("Authorization", "")];
    for (method, path) in
        [("GET", "/nowhere"), ("DELETE", "/mcp"), ("GET", &format!("/sse?access_token={token}"))]
    {
        http.request(method, path, &bare, "").fails(401, "Authorization: Bearer");
    }
    assert_eq!(http.request("GET", "/health", &bare, "").json(), json!({ "status": "ok" }));
}

#[test]
fn the_host_and_the_origin_must_be_ours() {
    let home = Home::new();
    let (daemon, http) = home.http_daemon();
    let list = |header, value| http.request("GET", "/api/v1/runs", &[(header, value)], "");
    for host in ["localhost", "LocalHost:1", "127.0.0.1", "[::1]:80"] {
        list("Host", host).ok();
    }
    for host in
        ["", "box.test", "localhost.box.test", "127.0.0.1.box.test", "box.test@localhost", "192.0.2.1"]
    {
        list("Host", host).fails(403, "the Host header");
    }
    list("Origin", "http://localhost:3000").ok();
    for origin in ["https://box.test", "null", "http://localhost.box.test", "http://localhost@box.test"] {
        list("Origin", origin).fails(403, "the Origin header");
    }
    for path in ["/health", "/mcp", "/sse"] {
        http.request("GET", path, &[("Host", "box.test")], "").fails(403, "allowed_hosts");
    }

    reload(&home, &daemon, "[http]\nallowed_hosts = ['Box.Test']", "reloaded");
    list("Host", "box.test:8443").ok();
    list("Origin", "https://box.test").ok();
    list("Host", "sub.box.test").fails(403, "the Host header");
}

#[test]
fn one_token_sees_nothing_of_another() {
    let (home, sleeper) = (Home::new(), Sleeper::new());
    home.config("[callers.ops]\ntoken = 'ops'\nadmin = true");
    let (_daemon, first) = home.http_daemon();
    // The second has the name of the caller that the socket gives us.
    let own = format!("uid-{}", nix::unistd::geteuid());
    let [ann, bob, ops] = ["ann", &own, "ops"].map(|name| first.with_token(&home.token(name)));
    home.bash(&[], "touch ours").ok();
    succeeded(ann.call("write_file", json!({ "path": "canary", "content": "hers" })));
    let session = |http: &Http, code| http.call("run_python", json!({ "code": code, "session": "kept" }));
    succeeded(session(&ann, "secret = 7"));
    let mut stream = Stream::open(&ann);
    stream.send(&ann, call_message(1, "shell", json!({ "command": sleeper.command() })));
    sleeper.await_start();

    for path in ["/api/v1/runs", "/api/v1/status", "/metrics"] {
        assert_has(ann.get(path).ok(), "token-ann");
        assert_has(ops.get(path).ok(), "token-ann");
        let seen = bob.get(path);
        for part in ["token-ann", "\"kept\"", &format!("\"{own}\"")] {
            assert!(!seen.ok().contains(part), "{path}: {}", seen.body);
        }
    }
    assert_has(ann.get("/metrics").ok(), "\nsandboxd_running 1\n");
    assert_has(bob.get("/metrics").ok(), "\nsandboxd_running 0\n");

    let resource = |http: &Http| http.mcp("resources/read", json!({ "uri": "workspace://default/canary" }));
    assert_eq!(resource(&ann)["result"]["contents"][0]["text"], "hers");
    for other in [&bob, &ops] {
        assert_has(&resource(other)["error"]["message"], "No such file");
        assert_eq!(other.call("list_files", json!({}))["entries"], json!([]));
        other.post(&stream.endpoint, call_message(2, "list_files", json!({}))).fails(404, "no such stream");
    }
    let climbing = json!({ "path": "canary", "workspace": "../token-ann/default" });
    assert_failed(&bob.call("read_file", climbing), "refused", "a workspace's name");
    assert_failed(&bob.call("close_session", json!({ "session": "kept" })), "error", "no live session");
    assert_failed(&session(&bob, "secret"), "error", "NameError");
    assert_eq!(session(&ann, "secret")["result"], 7);
    stream.send(&ann, call_message(3, "read_file", json!({ "path": "canary" })));
    assert_eq!(stream.receive()["result"]["structuredContent"]["content"], "hers");
}

#[test]
fn a_token_has_its_own_rule_and_no_rule_of_the_daemons_user() {
    let home = crate::upstream::with_mock("plain");
    home.policy("few", "extends = 'standard'\n[tools]\nallow = ['mock__echo']");
    home.config(&format!(
        "[callers.me]\nuser = {}\npolicies = ['network']\n\
         [callers.ci]\ntoken = 'ci'\npolicies = ['few']\n\
         [callers.reader]\ntoken = 'reader'\ntools = ['read_file']",
        nix::unistd::geteuid()
    ));
    let (_daemon, first) = home.http_daemon();
    let [ci, reader] = ["ci", "reader"].map(|name| first.with_token(&home.token(name)));
    assert_failed(
        &first.call("list_files", json!({ "policy": "network" })),
        "refused",
        "from: standard, strict",
    );
    assert_failed(&ci.call("list_files", json!({ "policy": "standard" })), "refused", "from: few");

    assert_eq!(first.call("mock__count", json!({ "count": 3 }))["result"], json!({ "count": 3 }));
    assert_eq!(ci.call("mock__echo", json!({ "policy": 1 }))["result"]["got"], json!({ "policy": 1 }));
    assert_failed(&ci.call("mock__count", json!({ "count": 3 })), "refused", "is not allowed");
    assert_failed(
        &first.call("mock__count?policy=strict", json!({ "count": 3 })),
        "refused",
        "is not allowed",
    );
    assert_failed(&ci.call("mock__count?policy=standard", json!({ "count": 3 })), "refused", "not available");
    for tool in ["mock__count", "shell"] {
        reader
            .post(&format!("/api/v1/tools/{tool}"), json!({ "count": 3 }))
            .fails(404, "the tools are read_file");
    }
    assert_eq!(crate::upstream::logged(&home, "mock", "call count"), 1);

    let servers = ci.get("/api/v1/servers").json()["servers"].take();
    let tools = servers[0]["tools"].as_array().unwrap();
    assert_eq!(
        (&servers[0]["name"], tools.len(), &tools[0]["name"]),
        (&json!("mock"), 1, &json!("mock__echo"))
    );
    ci.get("/api/v1/servers?policy=standard").fails(403, "not available");
    assert_eq!(reader.get("/api/v1/servers").json()["servers"], json!([]));
    let paths = reader.get("/openapi.json").json()["paths"].take();
    assert!(paths["/api/v1/tools/read_file"].is_object() && paths["/api/v1/tools/shell"].is_null());
    assert_has(first.get("/metrics").ok(), r#"tool="upstream",outcome="ok"} 1"#);
}
