//! The first token, and `sandboxctl token`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use super::*;

const FIRST: &str = ".local/state/sandboxd/http-token";
const GIVEN: &str = "0123456789abcdef0123456789abcdef";

fn names(home: &Home) -> Value {
    let tokens = home.ctl(&["token", "list", "--json"]).json();
    tokens.as_array().unwrap().iter().map(|token| token["name"].clone()).collect()
}

#[test]
fn the_first_is_written_once_and_never_logged() {
    let home = Home::new();
    let (daemon, http) = home.http_daemon();
    let (log, token) = (daemon.process.stderr(), http.token.unwrap());
    assert_has(&log, &home.path(FIRST));
    assert!(!log.contains(&token));
    assert_eq!(fs::metadata(home.path(FIRST)).unwrap().permissions().mode() & 0o777, 0o600);
    drop(daemon);

    let (daemon, again) = home.http_daemon();
    again.with_token(&token).get("/metrics").ok();
    home.ctl(&["token", "revoke", "default"]).ok();
    drop(daemon);
    let (_daemon, last) = home.http_daemon();
    last.with_token(&token).get("/metrics").fails(401, "revoked");
    assert_eq!((names(&home), home.read(FIRST)), (json!([]), String::new()));
}

#[test]
fn an_operator_can_supply_tokens() {
    let home = Home::new();
    let old = home.http_daemon().1.token.unwrap();
    home.write(FIRST, "short\n");
    home.sandboxd(&["--http", "0"]).run().fails(1, "http-token: a token is 32 to 512 letters");
    home.write(FIRST, format!("\u{feff}{GIVEN}\r\n"));
    let (_daemon, http) = home.http_daemon();
    http.with_token(GIVEN).get("/metrics").ok();
    http.with_token(&old).get("/metrics").fails(401, "revoked");

    let create = |token: &str| home.sandboxctl(&["token", "create", "ci", "--stdin"]).feed(token);
    create(GIVEN).fails(1, "in use under the name `default`");
    create(&GIVEN[1..]).fails(1, "a token is 32 to 512");
    let other = GIVEN.to_uppercase();
    // As a start-up script does each time.
    (0..2).for_each(|_| assert_eq!(create(&format!("{other}\n")).ok(), ""));
    assert_has(http.with_token(&other).get("/api/v1/status").ok(), "token-ci");
}

#[test]
fn a_token_is_kept_hashed_and_its_workspace_outlasts_it() {
    let home = Home::new();
    let token = home.token("ci");
    let (_daemon, first) = home.http_daemon();
    succeeded(first.with_token(&token).call("write_file", json!({ "path": "f", "content": "kept" })));
    let holders = |text: &str| home.command("grep").args(["-rlF", text]).arg(home.state()).run().stdout;
    assert_eq!(
        (holders(&token), holders(first.token.as_ref().unwrap())),
        ("".into(), home.path(FIRST) + "\n")
    );
    assert_eq!(names(&home), json!(["ci", "default"]));
    home.ctl(&["token", "create", "ci"]).fails(1, "there is a token named `ci` already");
    home.ctl(&["token", "create", "../ci"]).fails(1, "a token's name is");
    home.ctl(&["token", "revoke", "cj"]).fails(1, "there is no token named `cj`");

    home.ctl(&["token", "revoke", "ci"]).ok();
    let refused = home.ctl(&["token", "create", "ci"]).fails(1, "`sandboxctl token rotate ci`");
    assert_has(&refused.stderr, "`sandboxctl token revoke ci --purge`");
    let made = home.ctl(&["token", "rotate", "ci"]).exits(0);
    assert_has(&made.stderr, &format!("mcp-remote {} --header", first.url("/sse")));
    assert_eq!(
        first.with_token(made.stdout.trim()).call("read_file", json!({ "path": "f" }))["content"],
        "kept"
    );
    first.with_token(&token).get("/metrics").fails(401, "revoked");
}

#[test]
fn revoking_ends_what_is_open_even_from_another_engine() {
    let (home, sleeper) = (Home::new(), Sleeper::new());
    let (_daemon, first) = home.http_daemon();
    let ci = first.with_token(&home.token("ci"));
    let (mut stream, mut spared) = (Stream::open(&ci), Stream::open(&first));
    let mut call = ci.begin(
        "POST",
        "/api/v1/tools/shell",
        &[],
        &json!({ "command": sleeper.command(), "timeout": 300 }).to_string(),
    );
    sleeper.await_start();
    home.ctl(&["--local", "token", "revoke", "ci"]).ok();
    ci.get("/metrics").fails(401, "revoked");
    assert_eq!(call.await_close(), "");
    assert!(!stream.wire.await_close().contains("data:"));
    sleeper.await_end();
    spared.send(&first, call_message(1, "list_files", json!({})));
    assert_eq!(spared.receive()["result"]["isError"], false);
}

#[test]
fn rotating_changes_the_secret_and_keeps_the_session() {
    let home = Home::new();
    let (daemon, old) = home.http_daemon();
    succeeded(old.call("run_python", json!({ "code": "x = 42", "session": "s" })));
    let token = home.ctl(&["token", "rotate", "default"]).ok();
    old.get("/metrics").fails(401, "revoked");
    assert_eq!(
        old.with_token(token.trim()).call("run_python", json!({ "code": "x", "session": "s" }))["result"],
        42
    );
    home.ctl(&["token", "rotate", "unknown"]).fails(1, "there is no token named `unknown`");

    drop(daemon);
    let (_daemon, new) = home.http_daemon();
    assert_eq!(new.token.as_deref(), Some(token.trim()));
    new.with_token(old.token.as_ref().unwrap()).get("/metrics").fails(401, "revoked");
    home.sandboxctl(&["token", "rotate", "default", "--stdin"]).feed(GIVEN).ok();
    new.with_token(GIVEN).get("/metrics").ok();
}

#[test]
fn after_a_purge_the_next_holder_of_a_name_finds_nothing() {
    let home = Home::new();
    home.config(&format!("history.keep_code = true\nskill_dirs = ['{}']", home.folder("skills")));
    let (_daemon, other) = home.http_daemon();
    succeeded(other.call("write_file", json!({ "path": "f", "content": "spared" })));
    let mut ci = other.with_token(&home.token("ci"));
    for was_revoked in [false, true] {
        let code = "secret = 'purge-canary'; open('f', 'w').write(secret)";
        succeeded(ci.call("run_python", json!({ "code": code, "session": "s" })));
        let skill =
            json!({ "name": "mine", "description": "purge-canary", "language": "python", "code": "1" });
        succeeded(ci.call("save_skill", skill));
        ci.get("/api/v1/runs").ok();
        if was_revoked {
            home.ctl(&["token", "revoke", "ci"]).ok();
        }
        home.ctl(&["token", "revoke", "ci", "--purge"]).ok();
        assert_eq!(home.command("grep").args(["-rlF", "purge-canary"]).arg(home.state()).run().stdout, "");

        ci = other.with_token(&home.token("ci"));
        assert_eq!(ci.get("/api/v1/runs").json()["runs"], json!([]));
        assert!(!ci.get("/metrics").ok().contains("run_python"));
        assert_failed(
            &ci.call("run_python", json!({ "code": "secret", "session": "s" })),
            "error",
            "NameError",
        );
    }
    assert_eq!(other.call("read_file", json!({ "path": "f" }))["content"], "spared");
    assert_eq!(other.get("/api/v1/runs").json()["runs"].as_array().unwrap().len(), 2);
    home.ctl(&["token", "revoke", "unknown", "--purge"]).fails(1, "there is no token named `unknown`");
    home.ctl(&["token", "revoke", "../..", "--purge"]).fails(1, "a token's name is");
}

#[test]
fn history_alone_keeps_a_name_taken_and_an_unused_name_is_free() {
    let home = Home::new();
    let (_daemon, first) = home.http_daemon();
    home.token("unused");
    first.with_token(&home.token("used")).call("shell", json!({ "command": "true", "policy": "unknown" }));
    for name in ["unused", "used"] {
        home.ctl(&["token", "revoke", name]).ok();
    }
    home.token("unused");
    home.ctl(&["token", "create", "used"]).fails(1, "an earlier token named `used`");
}

mod as_root {
    use super::*;

    #[test]
    fn not_even_an_admin_manages_tokens() {
        let home = Home::new();
        home.config(&format!("socket_group = {OTHER_UID}\n[callers.ops]\nuser = {OTHER_UID}\nadmin = true"));
        let socket = home.path("run/mcp.sock");
        let _daemon = Daemon::start(home.sandboxd(&["--socket", &socket]), &socket);
        home.ctl(&["--socket", &socket, "token", "create", "ci"]).ok();
        for order in [&["list"][..], &["create", "mine"], &["revoke", "ci"]] {
            let mut theirs = home.sandboxctl_as(OTHER_UID, &["--socket", &socket, "token"]);
            theirs.args(order).run().fails(1, "only root and the daemon's own user");
        }
        assert_eq!(names(&home), json!(["ci"]));
    }
}
