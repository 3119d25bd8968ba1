//! Links that need no token.

use super::*;

#[test]
fn a_link_serves_its_one_file_and_no_browser_would_run_it() {
    let home = Home::new();
    let (_daemon, http) = home.http_daemon();
    let name = "out/é\"\r\nX: 1.html";
    let page = "<script>alert(1)</script>";
    succeeded(http.call("write_file", json!({ "path": name, "content": page, "workspace": "w" })));
    shell(&http, r"echo secret >other; printf '\x89PNG\r\n\x1a\n' >chart; echo '<svg/>' >a.svg");
    let path = link(&http, json!({ "path": name }));
    let anyone = stranger(&http);
    let escaped = "%C3%A9%22%0D%0AX%3A%201.html";
    for reply in [anyone.get(&format!("{path}?utm_source=mail")), http.get(&file(&format!("out/{escaped}")))]
    {
        assert_eq!(reply.ok(), page);
        let disposition = format!("attachment; filename=\"_____X_ 1.html\"; filename*=UTF-8''{escaped}");
        assert_eq!(reply.header("content-disposition"), disposition);
        assert_eq!(reply.header("content-type"), "application/octet-stream");
        assert_eq!(reply.header("x-content-type-options"), "nosniff");
        assert!(reply.header("content-security-policy").starts_with("sandbox; default-src 'none'"));
    }
    let type_of = |path| anyone.get(&link(&http, json!({ "path": path }))).header("content-type").to_owned();
    assert_eq!(["chart", "a.svg"].map(type_of), ["image/png", "application/octet-stream"]);
    assert_eq!(anyone.request("GET", &path, &[("Range", "bytes=1-6")], "").body, "script");

    let (signed, _) = path.split_once("/out/").unwrap();
    for forged in [
        format!("{signed}/other"),
        format!("{signed}/out"),
        format!("{path}/../../other"),
        path.replacen("/w/", "/w/9", 1),
        path.replace("/w/", "/x/"),
        path.replace("token-default", ".."),
        "/files/nonsense".into(),
    ] {
        anyone.get(&forged).fails(404, "this link is not valid");
    }
    assert_eq!(anyone.request("PUT", &path, &[], "x").status, 401);
    assert_eq!(names(&http, ""), ["w"]);

    shell(&http, "for f in out/*; do rm \"$f\"; mkdir \"$f\"; done");
    anyone.get(&path).fails(404, "the file of this link is gone");
}

#[test]
fn a_link_is_only_for_a_regular_file_and_a_bounded_time() {
    let home = Home::new();
    let (_daemon, http) = home.http_daemon();
    put(&http, "d/f", "text");
    for (request, status, error) in [
        (json!({ "path": "d" }), 409, "it is a folder"),
        (json!({ "path": "absent" }), 404, "No such file"),
        (json!({ "path": "../lock" }), 400, "is outside /workspace"),
        (json!({ "path": "d/f", "expires_in": 604_801 }), 400, "at most 7 days"),
        (json!({ "path": "d/f", "expires_in": 0 }), 400, "is not a time"),
        (json!({ "path": "d/f", "expires": 60 }), 400, "unknown field `expires`"),
    ] {
        http.post(&format!("{WORKSPACES}/w/links"), request).fails(status, error);
    }
    let [long, short] =
        [json!("7d"), json!(0.1)].map(|time| link(&http, json!({ "path": "d/f", "expires_in": time })));
    let anyone = stranger(&http);
    eventually("it expires", || anyone.get(&short).status != 200);
    anyone.get(&short).fails(410, "this link has expired");
    assert_eq!(anyone.get(&long).ok(), "text");
}

#[test]
fn a_link_outlasts_a_restart_but_not_its_workspace_or_its_token() {
    let home = Home::new();
    let (daemon, http) = home.http_daemon();
    let token = home.token("ann");
    let issue = |http: &Http| {
        put(http, "f", "text");
        link(http, json!({ "path": "f" }))
    };
    let first = issue(&http.with_token(&token));
    drop(daemon);
    let (_daemon, http) = home.http_daemon();
    let (ann, anyone) = (http.with_token(&token), stranger(&http));
    assert_eq!(anyone.get(&first).ok(), "text");

    ann.post(&format!("{WORKSPACES}/w/copy"), json!({ "to": "saved" })).ok();
    ann.request("DELETE", &format!("{WORKSPACES}/w"), &[], "").ok();
    ann.post(&format!("{WORKSPACES}/saved/copy"), json!({ "to": "w" })).ok();
    let second = issue(&ann);
    anyone.get(&first).fails(404, "this link is not valid");
    assert_eq!(anyone.get(&second).ok(), "text");

    let ann = http.with_token(home.ctl(&["token", "rotate", "ann"]).ok().trim());
    anyone.get(&second).fails(404, "this link is not valid");
    let third = issue(&ann);
    assert_eq!(anyone.get(&third).ok(), "text");
    home.ctl(&["token", "revoke", "ann"]).ok();
    anyone.get(&third).fails(404, "this link is not valid");
}

#[test]
fn a_result_at_mcp_has_resource_links_if_its_version_has_them() {
    let home = Home::new();
    let (_daemon, http) = home.http_daemon();
    let params = json!({ "name": "shell", "arguments": { "command": "echo >>f" } });
    let call = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params }).to_string();
    for (version, uri) in
        [("2025-11-25", json!("workspace://w/f")), ("2025-03-26", json!(null)), ("", json!(null))]
    {
        let reply =
            http.request("POST", "/mcp?workspace=w", &[("MCP-Protocol-Version", version)], &call).json();
        assert_eq!(reply["result"]["structuredContent"]["files"], json!(["f"]));
        assert_eq!(reply["result"]["content"][1]["uri"], uri, "{version}");
    }
}
