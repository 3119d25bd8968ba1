//! An application with many users: it pins a workspace for each, or gives each a token.

use base64::prelude::{BASE64_STANDARD, Engine as _};

use super::*;

fn tool_names(tools: &Value) -> Vec<&str> {
    tools.as_array().unwrap().iter().map(|tool| tool["name"].as_str().unwrap()).collect()
}

#[test]
fn the_url_pins_the_workspace_and_the_policy_on_every_route() {
    let home = Home::new();
    let (_daemon, http) = home.http_daemon();
    let pins = "?workspace=ann&policy=standard";
    let mut stream = Stream::open_with(&http, pins);
    let mut by_each_route = |arguments: Value| {
        let message = call_message(1, "shell", arguments.clone());
        stream.send(&http, message.clone());
        [
            http.call(&format!("shell{pins}"), arguments),
            http.post(&format!("/mcp{pins}"), message).json()["result"]["structuredContent"].take(),
            stream.receive()["result"]["structuredContent"].take(),
        ]
    };
    for (key, value, why) in [
        ("workspace", "bob", "the workspace is pinned to `ann`, so `bob` cannot be used"),
        ("policy", "strict", "the policy is pinned to `standard`, so `strict` cannot be used"),
    ] {
        for result in by_each_route(json!({ "command": "echo ran >>log", key: value })) {
            assert_failed(&result, "refused", why);
        }
    }
    for result in by_each_route(json!({ "command": "echo ran >>log" })) {
        succeeded(result);
    }
    assert_eq!(
        http.call("read_file", json!({ "path": "log", "workspace": "ann" }))["content"],
        "ran\n".repeat(3)
    );
    assert_eq!(home.list(".local/state/sandboxd/workspaces/token-default"), ["ann"]);

    let listed =
        http.post(&format!("/mcp{pins}"), json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/list" }));
    for tools in [&listed.json()["result"], &http.get(&format!("/api/v1/tools{pins}")).json()] {
        let properties = &tools["tools"][0]["inputSchema"]["properties"];
        assert_eq!([&properties["policy"], &properties["workspace"]], [&Value::Null; 2]);
        assert!(properties["timeout"].is_object());
    }
}

#[test]
fn a_wrong_query_is_refused_and_never_leaves_a_call_unpinned() {
    let home = Home::new();
    let (_daemon, http) = home.http_daemon();
    let message = call_message(1, "shell", json!({ "command": "true" })).to_string();
    for (method, path) in
        [("POST", "/mcp"), ("GET", "/sse"), ("POST", "/api/v1/tools/shell"), ("POST", "/api/v1/agent")]
    {
        for (query, why) in [
            ("workspce=ann", "unknown field `workspce`"),
            ("Workspace=ann", "unknown field `Workspace`"),
            ("workspace=ann&workspace=bob", "`workspace` twice"),
            ("workspace=", "a workspace's name is"),
            ("workspace=..%2Fann", "a workspace's name is"),
        ] {
            http.request(method, &format!("{path}?{query}"), &[], &message).fails(400, why);
        }
    }
    for (method, path) in [("POST", "/mcp"), ("GET", "/sse"), ("GET", "/api/v1/tools")] {
        for policy in ["", "network"] {
            let refusal = http.request(method, &format!("{path}?policy={policy}"), &[], &message);
            refusal.fails(403, &format!("policy `{policy}` is not available"));
        }
    }
    let asked = json!({ "request": "list my files", "workspace": "bob" });
    http.post("/api/v1/agent?workspace=ann", asked).fails(400, "each name another workspace");

    for (path, operations) in http.get("/openapi.json").json()["paths"].as_object().unwrap() {
        for method in operations.as_object().unwrap().keys().filter(|_| !path.starts_with("/files/")) {
            let path = format!("{}?colour=red", path.replace(['{', '}'], ""));
            assert_eq!(
                http.begin(&method.to_uppercase(), &path, &[], "").head().status,
                400,
                "{method} {path}"
            );
        }
    }
    assert_eq!(http.get("/api/v1/runs").json()["runs"], json!([]));
}

#[test]
fn the_id_of_a_stream_or_an_mcp_session_is_of_no_use_with_other_pins() {
    let (home, sleeper) = (Home::new(), Sleeper::new());
    let (_daemon, http) = home.http_daemon();
    let stream = Stream::open_with(&http, "?workspace=ann");
    let message = call_message(1, "shell", json!({ "command": sleeper.command(), "timeout": 300 }));
    for other in ["&workspace=bob", "", "&workspace=ann&policy=strict"] {
        let endpoint = stream.endpoint.replace("&workspace=ann", other);
        http.post(&endpoint, message.clone()).fails(404, "no such stream with these pins");
    }

    let session = [("Mcp-Session-Id", "shared")];
    let send = |user: &str, message: &Value| {
        http.begin("POST", &format!("/mcp?workspace={user}"), &session, &message.to_string())
    };
    let cancel =
        json!({ "jsonrpc": "2.0", "method": "notifications/cancelled", "params": { "requestId": 1 } });
    for (canceller, outcome) in [("bob", "error"), ("ann", "cancelled")] {
        let mut call = send("ann", &message);
        let pid = sleeper.await_start();
        assert_eq!(send(canceller, &cancel).head().status, 202);
        if canceller == "bob" {
            send_signal(pid, Signal::SIGTERM);
        }
        assert_eq!(call.response().json()["result"]["structuredContent"]["outcome"], outcome);
        sleeper.await_end();
    }
}

#[test]
fn a_pinned_user_runs_the_applications_skills_and_saves_none() {
    let home = Home::new();
    home.config(&format!("skill_dirs = ['{}']", home.folder("skills")));
    let (_daemon, http) = home.http_daemon();
    let skill = |code| json!({ "name": "greet", "description": "Greets", "language": "bash", "code": code });
    succeeded(http.call("save_skill", skill("echo hello")));
    http.post("/api/v1/tools/save_skill?workspace=ann", skill("echo planted"))
        .fails(404, "no tool of that name");
    assert!(!tool_names(&http.get("/api/v1/tools?workspace=ann").json()["tools"]).contains(&"save_skill"));
    assert_eq!(http.call("run_skill?workspace=bob", json!({ "name": "greet" }))["stdout"], "hello\n");
}

#[test]
fn a_token_comes_in_three_ways_but_not_as_what_a_browser_replays() {
    let home = Home::new();
    let (daemon, http) = home.http_daemon();
    let token = http.token.unwrap();
    let basic = |password: &str| format!("Basic {}", BASE64_STANDARD.encode(format!("anyone:{password}")));
    let list = |headers: &[(&str, &str)]| Http::of(&daemon).request("GET", "/api/v1/runs", headers, "");
    let (right, wrong) = (basic(&token), basic("wrong"));

    list(&[("X-API-Key", &token)]).ok();
    list(&[("Authorization", &right)]).ok();
    // As through a proxy that has a password of its own.
    list(&[("Authorization", &wrong), ("X-API-Key", &token)]).ok();
    list(&[("X-API-Key", "wrong")]).fails(401, "the token is unknown");
    let refusal = list(&[("Authorization", &wrong)]);
    refusal.fails(401, "the token is unknown");
    assert_eq!(refusal.header("www-authenticate"), "Bearer");

    for from_page in [("Origin", "http://localhost:3000"), ("Sec-Fetch-Site", "same-site")] {
        list(&[("Authorization", &right), from_page]).fails(403, "not accepted from a web page");
        list(&[("X-API-Key", &token), from_page]).ok();
    }
    list(&[("Authorization", &right), ("Sec-Fetch-Site", "none")]).ok();
}

const TOKENS: &str = "/api/v1/tokens";

const RULES: &str = "
[callers.app]
token = 'app'
admin = true
[callers.future]
token = 'ops-*'
admin = true
[callers.prometheus]
token = 'prometheus'
metrics = true
[callers.all-users]
token = 'user-*'
policies = ['standard']
[callers.one-user]
token = 'user-bob'
policies = ['strict']";

fn token_names(admin: &Http) -> Value {
    let listed = admin.get(TOKENS).json();
    listed["tokens"].as_array().unwrap().iter().map(|token| token["name"].clone()).collect()
}

#[test]
fn an_admin_creates_rotates_and_purges_tokens() {
    let home = Home::new();
    home.config(RULES);
    let (_daemon, first) = home.http_daemon();
    let app = first.with_token(&home.token("app"));
    let issue = |path: &str, body| app.with_token(app.post(path, body).json()["token"].as_str().unwrap());
    let delete = |rest: &str| app.request("DELETE", &format!("{TOKENS}/{rest}"), &[], "");
    let read = |user: &Http| user.call("read_file", json!({ "path": "f" }));

    let [ann, bob] = ["user-ann", "user-bob"].map(|name| issue(TOKENS, json!({ "name": name })));
    for (user, policy) in [(&ann, "standard"), (&bob, "strict")] {
        assert_eq!(user.get("/api/v1/status").json()["policies"], json!([policy]));
    }
    assert_eq!(token_names(&app), json!(["app", "default", "user-ann", "user-bob"]));
    succeeded(ann.call("write_file", json!({ "path": "f", "content": "hers" })));

    app.post(TOKENS, json!({ "name": "user-ann" })).fails(409, "there is a token named `user-ann` already");
    app.post(TOKENS, json!({ "name": "../x" })).fails(400, "a token's name is");
    app.post(TOKENS, json!({ "name": "x", "admin": true })).fails(400, "unknown field `admin`");
    app.post(&format!("{TOKENS}/nobody/rotate"), json!({})).fails(404, "there is no token named `nobody`");
    delete("nobody?purge=true").fails(404, "there is no token named `nobody`");
    delete("user-ann?purge=yes").fails(400, "purge");
    assert_eq!(read(&ann)["content"], "hers");

    delete("user-ann").ok();
    ann.get("/metrics").fails(401, "revoked");
    app.post(TOKENS, json!({ "name": "user-ann" })).fails(409, "an earlier token named `user-ann`");
    let ann = issue(&format!("{TOKENS}/user-ann/rotate"), json!({}));
    assert_eq!(read(&ann)["content"], "hers");
    assert_eq!(delete("user-ann?purge=true").json(), json!({ "name": "user-ann", "purged": true }));
    assert_failed(&read(&issue(TOKENS, json!({ "name": "user-ann" }))), "error", "No such file");
}

#[test]
fn only_an_admin_manages_tokens_and_never_an_admins() {
    let home = Home::new();
    home.config(RULES);
    let (_daemon, plain) = home.http_daemon();
    let [app, prometheus] = ["app", "prometheus"].map(|name| plain.with_token(&home.token(name)));
    let changes = |http: &Http, name: &str| {
        [
            http.post(TOKENS, json!({ "name": name })),
            http.post(&format!("{TOKENS}/{name}/rotate"), json!({})),
            http.request("DELETE", &format!("{TOKENS}/{name}?purge=true"), &[], ""),
        ]
    };
    for other in [&plain, &prometheus] {
        for refusal in changes(other, "default").into_iter().chain([other.get(TOKENS)]) {
            refusal.fails(403, "only an admin may manage tokens");
        }
    }
    for refusal in ["app", "ops-new"].into_iter().flat_map(|name| changes(&app, name)) {
        refusal.fails(403, "is an admin's name");
    }
    assert_eq!(token_names(&app), json!(["app", "default", "prometheus"]));

    succeeded(plain.call("list_files", json!({})));
    assert_has(prometheus.get("/metrics").ok(), "token-default");
    assert_eq!(prometheus.get("/api/v1/runs").json()["runs"], json!([]));
}
