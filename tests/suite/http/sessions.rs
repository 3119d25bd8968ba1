//! `/api/v1/sessions`, and the sessions' metrics.

use super::*;

/// Each as `WORKSPACE/POLICY/NAME`.
fn listed(http: &Http, query: &str) -> Vec<String> {
    let reply = http.get(&format!("/api/v1/sessions{query}")).json();
    let label =
        |session: &Value| ["workspace", "policy", "name"].map(|key| session[key].as_str().unwrap()).join("/");
    reply["sessions"].as_array().unwrap().iter().map(label).collect()
}

#[test]
fn they_are_listed_counted_and_closed_and_a_wrong_request_closes_none() {
    let (home, sleeper) = (Home::new(), Sleeper::new());
    home.config("[callers.ops]\ntoken = 'ops'\nadmin = true");
    let (_daemon, app) = home.http_daemon();
    let ops = app.with_token(&home.token("ops"));
    let close =
        |http: &Http, rest: &str| http.request("DELETE", &format!("/api/v1/sessions/{rest}"), &[], "");
    for (pins, command) in [
        ("workspace=ann", format!("{} &", sleeper.command())),
        ("workspace=ann&policy=strict", "true".into()),
        ("workspace=bob", "true".into()),
    ] {
        succeeded(app.call(&format!("shell?{pins}"), json!({ "command": command, "session": "s" })));
    }
    sleeper.await_start();

    let all = ["ann/standard/s", "ann/strict/s", "bob/standard/s"];
    assert_eq!(listed(&app, ""), all);
    assert_eq!(listed(&app, "?workspace=ann&policy=strict"), ["ann/strict/s"]);
    assert_eq!(listed(&ops, "?caller=default&workspace=bob"), ["bob/standard/s"]);
    assert!(listed(&ops, "").is_empty());
    let metric = |name: &str| {
        let metrics = app.get("/metrics");
        metrics
            .ok()
            .lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse::<u64>().ok())
            .unwrap()
    };
    assert_eq!(metric("sandboxd_sessions"), 3);
    eventually("their memory is measured", || metric("sandboxd_session_memory_bytes") > 0);

    close(&app, "t?workspace=ann").fails(404, "there is no live session named `t`");
    close(&app, "s?workspace=eve").fails(404, "there is no live session named `s`");
    close(&app, "s").fails(400, "several workspaces have a session `s`");
    close(&app, "s?workspace=").fails(400, "a workspace's name is");
    close(&app, "s?workspace=ann&policy=network").fails(403, "not available");
    close(&ops, "s?workspace=ann&caller=no-such-caller")
        .fails(404, "there is no caller named `no-such-caller`");
    assert_eq!(listed(&app, ""), all);

    assert_eq!(close(&app, "s?workspace=ann&policy=standard").json(), json!({ "closed": "s" }));
    sleeper.await_end();
    assert_eq!(listed(&app, ""), all[1..]);
    close(&ops, "s?workspace=bob&caller=default").ok();
    close(&app, "s?workspace=ann").ok();
    assert_eq!([metric("sandboxd_sessions"), metric("sandboxd_session_memory_bytes")], [0, 0]);
}

#[test]
fn a_user_who_meets_the_limit_learns_no_other_users_session() {
    let home = Home::new();
    home.config("max_sessions = 2");
    let (_daemon, http) = home.http_daemon();
    let start = |user: &str, name: &str| {
        http.call(&format!("shell?workspace={user}"), json!({ "command": "true", "session": name }))
    };
    succeeded(start("ann", "anns-plan"));
    succeeded(start("bob", "bobs-own"));
    assert_failed(&start("bob", "another"), "refused", "close one of yours (bobs-own)");
}
