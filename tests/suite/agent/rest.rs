//! `POST /api/v1/agent`.

use super::model::*;
use super::{assert_error, scripted};
use crate::support::*;

const ROUTE: &str = "/api/v1/agent";

#[test]
fn it_works_as_the_tokens_caller() {
    let script = [calls("shell", json!({ "command": "echo 7 > out.txt" })), says("It is 7.")];
    let (home, model) = scripted(script, "[callers.ci]\ntoken = 'ci'\nagent = false");
    let (daemon, http) = home.http_daemon();
    let (alice, ci) = (http.with_token(&home.token("alice")), http.with_token(&home.token("ci")));
    let body = json!({ "request": "count", "parameters": { "of": "days" }, "workspace": "w" });

    Http::of(&daemon).post(ROUTE, body.clone()).fails(401, "Authorization: Bearer");
    assert_error(&ci.post(ROUTE, body.clone()).json(), "refused", "does not give this caller the agent");
    let unlisted = alice.post(ROUTE, json!({ "request": "count", "policy": "network" })).json();
    assert_error(&unlisted, "refused", "policy `network` is not available");
    alice.post(ROUTE, json!({})).fails(400, "missing field `request`");
    alice.post(ROUTE, json!({ "request": "x", "parameters": 1 })).fails(400, "parameters: invalid type");
    assert!(model.seen().is_empty());

    let reply = alice.post(ROUTE, body).json();
    let told = json!([reply["status"], reply["summary"], reply["output_file"], reply["error"]]);
    assert_eq!(told, json!(["success", "It is 7.", "out.txt", null]));
    assert_has(&model.seen()[0].body["messages"][1]["content"], r#"{"of":"days"}"#);
    let read = |http: &Http| http.call("read_file", json!({ "path": "out.txt", "workspace": "w" }));
    assert_eq!(alice.get("/api/v1/runs").json()["runs"][0]["metrics"], reply["metrics"]);
    assert_eq!(read(&alice)["content"], "7\n");
    assert_failed(&read(&ci), "error", "out.txt");

    let operation = alice.get("/openapi.json").json()["paths"][ROUTE]["post"].take();
    assert_eq!(
        operation["requestBody"]["content"]["application/json"]["schema"]["required"],
        json!(["request"])
    );
}

#[test]
fn its_sessions_are_its_own_and_end_with_it_and_pins_hold() {
    let sleeper = Sleeper::new();
    let script = [
        calls("run_python", json!({ "code": "secret", "session": "s" })),
        calls(
            "shell",
            json!({ "command": format!("export N=7; echo old >f; {} &", sleeper.command()), "session": "s" }),
        ),
        calls("shell", json!({ "request": json!({ "command": "echo $N", "session": "s" }).to_string() })),
        calls("edit_file", json!({ "path": "given", "old": "old", "new": "new", "session": "s" })),
        calls("close_session", json!({ "session": "other" })),
        calls("list_files", json!({ "workspace": "bob" })),
        says("Done."),
    ];
    let (home, model) = scripted(script, "");
    let (_daemon, http) = home.http_daemon();
    let own = |code: &str| http.call("run_python?workspace=ann", json!({ "code": code, "session": "s" }));
    succeeded(own("secret = 42; open('given', 'w').write('old')"));

    let reply = http.post(&format!("{ROUTE}?workspace=ann"), json!({ "request": "work" })).json();
    assert_eq!((&reply["status"], &reply["files"]), (&json!("success"), &json!(["f", "given"])), "{reply:#}");
    let results = model.results();
    assert_failed(&results[0], "error", "NameError");
    assert_eq!(results[2]["stdout"], "7\n");
    assert_failed(&results[4], "error", "`other`");
    assert_failed(&results[5], "refused", "pinned to `ann`");

    sleeper.await_end();
    assert_eq!(http.get("/api/v1/status").json()["sessions"], json!(["s"]));
    assert_eq!(own("secret, open('given').read()")["result"], json!([42, "new"]));
}

#[test]
fn hanging_up_cancels_it() {
    let (home, model) = scripted([Step::Stall], "");
    let (_daemon, http) = home.http_daemon();
    let wire = http.begin("POST", ROUTE, &[], r#"{"request": "wait"}"#);
    eventually("the request arrives", || model.seen().len() == 1);
    drop(wire);
    eventually("the endpoint is left", || model.seen()[0].client_left);
    eventually("it is recorded", || http.get("/api/v1/runs").json()["runs"][0]["outcome"] == "cancelled");
}
