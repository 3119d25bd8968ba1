//! Who can reach a sandbox, and what a request for one can ask for.

use super::*;

const PRIVATE: &str = "needs the sandbox's own access token";

#[test]
fn an_id_and_its_token_open_that_sandbox_alone() {
    let home = Home::new();
    let (_daemon, http) = home.http_daemon();
    let [mine, other] = [(); 2].map(|()| RemoteBox::create(&http, json!({})));
    succeeded(http.call("write_file", json!({ "path": "kept", "content": "the caller's" })));
    for path in ["a", "/workspace/a", "/tmp/a"] {
        mine.write(path, "mine").ok();
        assert_eq!(mine.read(path).ok(), "mine");
        other.read(path).fails(404, "No such file");
    }
    mine.read("/workspace/kept").fails(404, "No such file");

    let routes = [
        (ENVD, "GET /files?path=a"),
        (ENVD, "POST /files?path=a"),
        (ENVD, "POST /process.Process/List"),
        (ENVD, "POST /process.Process/StreamInput"),
        (ENVD, "POST /filesystem.Filesystem/Stat"),
        (INTERPRETER, "POST /execute"),
        (INTERPRETER, "GET /contexts"),
    ];
    for (port, line) in routes {
        for token in ["", &other.access, &mine.traffic, &mine.id, http.token.as_ref().unwrap()] {
            mine.request(token, port, line, "").fails(401, PRIVATE);
        }
    }
    let by_host = |token| {
        mine.http.request(
            "GET",
            "/files?path=a",
            &[("Host", &mine.host(ENVD)), ("X-Access-Token", token)],
            "",
        )
    };
    assert_eq!(by_host(&mine.access).ok(), "mine");
    by_host(&other.access).fails(401, PRIVATE);
    let as_traffic = [("Host", &*mine.host(INTERPRETER)), ("E2B-Traffic-Access-Token", &mine.traffic)];
    mine.http.request("GET", "/contexts", &as_traffic, "").ok();
    mine.http.request("POST", "/execute", &as_traffic, "").fails(401, PRIVATE);
    for path in ["/sandboxes", "/api/v1/status"] {
        http.with_token(&mine.access).get(path).fails(401, "the token is unknown");
    }
}

#[test]
fn a_key_finds_only_its_own_sandboxes_and_their_tokens_end_with_it() {
    let home = Home::new();
    let (_daemon, stranger) = home.http_daemon();
    let owner = stranger.with_token(&home.token("owner"));
    let sandbox = RemoteBox::create(&owner, json!({}));
    let path = format!("/sandboxes/{}", sandbox.id);
    assert_eq!(stranger.get("/v2/sandboxes").json(), json!([]));
    for (method, action) in [("GET", ""), ("DELETE", ""), ("POST", "/connect"), ("POST", "/pause")] {
        stranger.request(method, &format!("{path}{action}"), &[], "").fails(404, "there is no sandbox");
    }
    assert_eq!(owner.get("/v2/sandboxes").json()[0]["sandboxID"], sandbox.id);
    sandbox.write("a", "kept").ok();

    let owner = owner.with_token(home.ctl(&["token", "rotate", "owner"]).ok().trim());
    sandbox.read("a").fails(401, "API key has been replaced");
    let again = RemoteBox::of(&owner, &owner.post(&format!("{path}/connect"), json!({})));
    assert_eq!(again.read("a").ok(), "kept");
    sandbox.read("a").fails(401, PRIVATE);

    home.ctl(&["token", "revoke", "owner"]).ok();
    eventually("the sandbox ends", || again.read("a").status == 502);
}

#[test]
fn a_template_picks_a_policy_which_a_request_can_only_narrow() {
    let home = Home::new();
    home.policy("web", "extends = 'strict'\n[network]\nallow = ['*.a.test']\n[env]\nWHICH = 'web'");
    home.config("policies = ['standard', 'strict', 'web']");
    let (_daemon, http) = home.http_daemon();
    let create = |request| RemoteBox::create(&http, request);
    let memory = |request| create(request).bash("cat /sys/fs/cgroup/memory.max");
    for template in ["base", "code-interpreter-v1"] {
        assert_eq!(memory(json!({ "templateID": template })), "1073741824\n");
    }
    assert_eq!(memory(json!({ "templateID": "strict", "memoryMB": 128 })), "134217728\n");

    // The relay gives an allowed name a stand-in address, and so nothing is dialled.
    let resolved = |mut request: Value| {
        request["templateID"] = "web".into();
        create(request)
            .bash("for name in x y; do getent hosts $name.a.test >/dev/null && echo $WHICH $name; done; true")
    };
    assert_eq!(resolved(json!({})), "web x\nweb y\n");
    assert_eq!(resolved(json!({ "allow_internet_access": false })), "");
    let only = |host: &str| json!({ "denyOut": ["0.0.0.0/0"], "allowOut": [host] });
    assert_eq!(resolved(json!({ "network": only("y.a.test") })), "web y\n");

    for (request, status, part) in [
        (json!({ "templateID": "network" }), 403, "policy `network` is not available"),
        (json!({ "templateID": "strict", "memoryMB": 513 }), 403, "over the limit of 512MiB"),
        (json!({ "templateID": "web", "network": only("b.test") }), 403, "does not allow `b.test`"),
        (json!({ "network": { "denyOut": ["192.0.2.1"] } }), 501, "not supported by sandboxd: denying some"),
        (
            json!({ "network": { "egressProxy": { "address": "a" } } }),
            501,
            "the option `network.egressProxy`",
        ),
        (json!({ "volumeMounts": [{ "name": "v", "path": "/v" }] }), 501, "the option `volumeMounts`"),
        (json!({ "timeout": 86401 }), 400, "at most 86400 seconds"),
        (json!({ "envVars": { "A=": "b" } }), 400, "not the name of a variable"),
    ] {
        http.post("/sandboxes", request).fails(status, part);
    }
}

#[test]
fn a_tool_that_names_its_session_gets_the_narrowed_policy_and_never_a_new_sandbox() {
    let home = Home::new();
    let (_daemon, http) = home.http_daemon();
    let sandbox = RemoteBox::create(&http, json!({ "memoryMB": 128, "envVars": { "A": "b" } }));
    let call = json!({ "session": sandbox.id, "workspace": "held-sandboxes", "command": "echo $A $PWD" });
    assert_eq!(succeeded(http.call("shell", call.clone()))["stdout"], "b /home/user\n");
    assert_eq!(http.request("DELETE", &format!("/sandboxes/{}", sandbox.id), &[], "").status, 204);
    assert_failed(&http.call("shell", call), "refused", "the sandbox has ended");
}
