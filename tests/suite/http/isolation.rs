//! One user cannot reach another's sessions, files or links, by any route.

use super::*;

/// Only the owner is ever told this.
const CANARY: &str = "canary-7f3a";

/// A user's way in: a token, and the query that pins a workspace, if any.
struct User {
    http: Http,
    pins: &'static str,
}

impl User {
    #[track_caller]
    fn call(&self, tool: &str, arguments: Value) -> Value {
        self.http.call(&format!("{tool}{}", self.pins), arguments)
    }

    /// The result object, by each of the four ways to call a tool.
    fn call_every_way(&self, tool: &str, arguments: &Value) -> [Value; 4] {
        let message = call_message(1, tool, arguments.clone());
        let mut stream = Stream::open_with(&self.http, self.pins);
        stream.send(&self.http, message.clone());
        let path = format!("/api/v1/tools/{tool}{}", self.pins);
        let events =
            self.http.request("POST", &path, &[("Accept", "text/event-stream")], &arguments.to_string());
        [
            stream.receive()["result"]["structuredContent"].take(),
            events.ok().rsplit_once("data: ").unwrap().1.parse().unwrap(),
            self.call(tool, arguments.clone()),
            self.http.post(&format!("/mcp{}", self.pins), message).json()["result"]["structuredContent"]
                .take(),
        ]
    }

    fn mcp(&self, method: &str, params: Value) -> Value {
        let message = json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params });
        self.http.post(&format!("/mcp{}", self.pins), message).json()
    }

    fn sessions(&self) -> Value {
        let listed = self.http.get(&format!("/api/v1/sessions{}", self.pins)).json();
        listed["sessions"].as_array().unwrap().iter().map(|session| session["name"].clone()).collect()
    }
}

/// What the owner has in `workspace`: a file, a link to it, and a session with a variable, a file and a process.
struct Belongings {
    owner: User,
    workspace: &'static str,
    link: String,
    sleeper: Sleeper,
}

impl Belongings {
    fn make(owner: User, workspace: &'static str) -> Self {
        let sleeper = Sleeper::new();
        let command =
            format!("export SECRET={CANARY}; echo $SECRET | tee file >/tmp/file; {} &", sleeper.command());
        succeeded(owner.call("shell", json!({ "command": command, "session": "kept" })));
        succeeded(
            owner.call("run_python", json!({ "code": format!("secret = '{CANARY}'"), "session": "kept" })),
        );
        sleeper.await_start();
        let issued = owner
            .http
            .post(&format!("/api/v1/workspaces/{workspace}/links"), json!({ "path": "file" }))
            .json();
        let link = issued["url"].as_str().unwrap().strip_prefix(&owner.http.url("")).unwrap().into();
        Self { owner, workspace, link, sleeper }
    }

    fn assert_intact(&self) {
        let command = "echo $SECRET; cat file /tmp/file; ls";
        let seen = self.owner.call("shell", json!({ "command": command, "session": "kept" }));
        assert_eq!(seen["stdout"], format!("{CANARY}\n").repeat(3) + "file\n");
        assert_eq!(
            self.owner.call("run_python", json!({ "code": "secret", "session": "kept" }))["result"],
            CANARY
        );
        assert_eq!(self.owner.http.get(&self.link).ok().trim(), CANARY);
        assert_has(&self.owner.mcp("resources/read", self.resource()), CANARY);
        assert_eq!(self.owner.sessions(), json!(["kept"]));
        assert_eq!(self.sleeper.pids().len(), 1);
    }

    fn resource(&self) -> Value {
        json!({ "uri": format!("workspace://{}/file", self.workspace) })
    }

    /// Everything that the model of `other` can send. `refusal` is its error when it names the workspace.
    fn assert_out_of_reach(&self, other: &User, refusal: Option<&str>) {
        assert_eq!(other.sessions(), json!([]));
        let close = format!("/api/v1/sessions/kept{}", other.pins);
        other.http.request("DELETE", &close, &[], "").fails(404, "no live session named `kept`");

        let missing = "No such file";
        let edit = json!({ "path": "file", "old": "canary", "new": "spoilt" });
        for (tool, mut arguments, why) in [
            ("close_session", json!({ "session": "kept" }), "no live session"),
            ("read_file", json!({ "path": "file" }), missing),
            ("edit_file", edit, missing),
            ("read_file", json!({ "path": "/tmp/file", "session": "kept" }), missing),
            ("run_python", json!({ "code": "secret", "session": "kept" }), "NameError"),
            (
                "shell",
                json!({ "command": "printenv SECRET || cat file || cat /tmp/file", "session": "kept" }),
                "1",
            ),
        ] {
            for result in other.call_every_way(tool, &arguments) {
                assert_failed(&result, "error", why);
                assert!(!result.to_string().contains(CANARY), "{result}");
            }
            arguments["workspace"] = self.workspace.into();
            for result in other.call_every_way(tool, &arguments) {
                assert_failed(&result, refusal.map_or("error", |_| "refused"), refusal.unwrap_or(why));
            }
        }
        let climbing = json!({ "path": format!("../../{}/files/file", self.workspace) });
        assert_failed(&other.call("read_file", climbing), "refused", "/workspace");
        assert_eq!(other.mcp("resources/list", json!({}))["result"]["resources"], json!([]));
        assert_has(
            &other.mcp("resources/read", self.resource())["error"]["message"],
            refusal.unwrap_or(missing),
        );

        succeeded(other.call("close_session", json!({ "session": "kept" })));
    }

    /// Moves the signature of a link of `other`'s own to the owner's file.
    fn assert_no_link_is_forged(&self, other: &User, workspace: &str) {
        succeeded(other.call("write_file", json!({ "path": "file", "content": "own" })));
        let issued = other
            .http
            .post(&format!("/api/v1/workspaces/{workspace}/links"), json!({ "path": "file" }))
            .json();
        let own = issued["url"].as_str().unwrap().strip_prefix(&other.http.url("")).unwrap();
        assert_eq!(other.http.get(own).ok(), "own");
        let signature = |link: &str| link.rsplit('/').nth(1).unwrap().to_owned();
        other.http.get(&self.link.replace(&signature(&self.link), &signature(own))).fails(404, "not valid");
    }
}

#[test]
fn two_pinned_workspaces_of_one_token_are_apart() {
    let home = Home::new();
    let (_daemon, http) = home.http_daemon();
    let hers = Belongings::make(User { http: http.clone(), pins: "?workspace=ann" }, "ann");
    let bob = User { http, pins: "?workspace=bob" };
    hers.assert_out_of_reach(&bob, Some("the workspace is pinned to `bob`"));
    hers.assert_no_link_is_forged(&bob, "bob");
    hers.assert_intact();
}

#[test]
fn two_tokens_are_apart() {
    let home = Home::new();
    let (_daemon, first) = home.http_daemon();
    let [ann, bob] = ["ann", "bob"].map(|name| User { http: first.with_token(&home.token(name)), pins: "" });
    let hers = Belongings::make(ann, "default");

    assert_eq!(bob.http.get("/api/v1/workspaces").json()["workspaces"], json!([]));
    let workspace = "/api/v1/workspaces/default";
    for (method, path, body) in [
        ("GET", format!("{workspace}/files/file"), ""),
        ("DELETE", format!("{workspace}/files/file"), ""),
        ("POST", format!("{workspace}/links"), r#"{"path": "file"}"#),
        ("POST", format!("{workspace}/copy"), r#"{"to": "taken"}"#),
        ("DELETE", workspace.into(), ""),
        ("DELETE", "/api/v1/sessions/kept".into(), ""),
    ] {
        assert_eq!(bob.http.request(method, &path, &[], body).status, 404, "{method} {path}");
        bob.http.request(method, &format!("{path}?caller=ann"), &[], body).fails(403, "only an admin");
    }
    for (method, path) in [
        ("GET", "/api/v1/workspaces?caller=ann"),
        ("GET", "/api/v1/sessions?caller=ann"),
        ("PUT", "/api/v1/workspaces/default/files/file?caller=ann"),
        ("POST", "/api/v1/tokens/ann/rotate"),
    ] {
        bob.http.request(method, path, &[], "").fails(403, "only an admin");
    }
    bob.http.get("/api/v1/workspaces/..%2Ftoken-ann%2Fdefault/files/file").fails(400, "a workspace's name");

    hers.assert_out_of_reach(&bob, None);
    hers.assert_no_link_is_forged(&bob, "default");
    hers.assert_intact();
}
