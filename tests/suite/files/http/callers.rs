//! Whose workspaces a token reaches.

use super::*;

/// Each route on the workspace `w`, with a body that it accepts.
const ROUTES: [(&str, &str, &str); 7] = [
    ("GET", "/w/files/f", ""),
    ("GET", "/w/files/", ""),
    ("POST", "/w/links", r#"{"path": "f"}"#),
    ("POST", "/w/copy", r#"{"to": "copy"}"#),
    ("DELETE", "/w/files/f", ""),
    ("PUT", "/w/files/f", "replaced"),
    ("DELETE", "/w", ""),
];

#[test]
fn two_users_cannot_reach_each_others_files_or_links() {
    let home = Home::new();
    let (_daemon, http) = home.http_daemon();
    let [ann, bob] = ["ann", "bob"].map(|name| http.with_token(&home.token(name)));
    put(&ann, "f", "ann's");
    for (method, path, body) in ROUTES {
        let url = format!("{WORKSPACES}{path}");
        assert_eq!(stranger(&http).request(method, &url, &[], body).status, 401);
        bob.request(method, &format!("{url}?caller=ann"), &[], body).fails(403, "only an admin");
        let climbing = url.replace("/w/", "/..%2Ftoken-ann%2Fw/");
        if climbing != url {
            bob.request(method, &climbing, &[], body).fails(400, "a workspace's name is");
        }
    }
    for (method, path, body) in &ROUTES[..5] {
        bob.request(method, &format!("{WORKSPACES}{path}"), &[], body)
            .fails(404, "there is no workspace `w`");
    }
    // An unknown name gets the same answer, so it tells nothing of who exists.
    for name in ["ann", "nobody-at-all"] {
        bob.get(&format!("{WORKSPACES}?caller={name}")).fails(403, "only an admin");
    }
    assert_eq!(names(&bob, ""), [""; 0]);

    put(&bob, "f", "bob's");
    let [hers, his] = [&ann, &bob].map(|user| link(user, json!({ "path": "f" })));
    bob.get(&his.replace("token-bob", "token-ann")).fails(404, "this link is not valid");
    bob.get(&file("../../../token-ann/w/files/f")).fails(400, "is outside /workspace");
    bob.post(&format!("{WORKSPACES}/w/copy"), json!({ "to": "../token-ann/new" }))
        .fails(400, "a workspace's name is");
    assert_eq!(
        bob.mcp("resources/read", json!({ "uri": "workspace://w/f" }))["result"]["contents"][0]["text"],
        "bob's"
    );
    bob.request("DELETE", &format!("{WORKSPACES}/w"), &[], "").ok();
    assert_eq!((stranger(&http).get(&hers).ok(), names(&ann, "")), ("ann's", vec!["w".into()]));
}

#[test]
fn an_admin_acts_for_any_caller_within_that_callers_quota() {
    let home = Home::new();
    home.config(
        "[callers.boss]\ntoken = 'default'\nadmin = true\n[callers.ann]\ntoken = 'ann'\nquota.workspaces = 2",
    );
    let (_daemon, admin) = home.http_daemon();
    let ann = admin.with_token(&home.token("ann"));
    assert_eq!(names(&admin, "?caller=ann"), [""; 0]);
    put(&ann, "f", "ann's");
    assert_eq!(home.ctl(&["workspace", "cp", "--caller", "ann", "w:f", "-"]).ok(), "ann's");
    for (method, path, body) in ROUTES {
        admin.request(method, &format!("{WORKSPACES}{path}?caller=ann"), &[], body).ok();
    }
    let copy = |to| admin.post(&format!("{WORKSPACES}/copy/copy?caller=token-ann"), json!({ "to": to }));
    assert_eq!(copy("second").json(), json!({ "name": "second" }));
    copy("second").fails(409, "there is a workspace `second` already");
    copy("third").fails(403, "the quota of 2 workspaces is used up");
    for name in ["an", "token-an", "..%2Fx"] {
        admin
            .request("PUT", &format!("{}?caller={name}", file("f")), &[], "")
            .fails(404, "there is no caller named");
    }
    home.ctl(&["token", "revoke", "ann"]).ok();
    assert_eq!(
        (names(&admin, "?caller=ann"), names(&admin, "")),
        (vec!["copy".into(), "second".into()], vec![])
    );
}

#[test]
fn a_token_whose_tools_only_read_cannot_write_by_these_routes() {
    let home = Home::new();
    home.config("[callers.reader]\ntoken = 'default'\ntools = ['read_file']");
    let (_daemon, reader) = home.http_daemon();
    home.ctl(&["workspace", "cp", "--caller", "default", &home.write("f", "text"), "w:"]).ok();
    for (place, (method, path, body)) in ROUTES.into_iter().enumerate() {
        let reply = reader.request(method, &format!("{WORKSPACES}{path}"), &[], body);
        if place < 3 {
            reply.ok();
        } else {
            reply.fails(403, "this needs the tool `write_file`");
        }
    }
    assert_eq!(reader.get(&file("f")).ok(), "text");
}
