//! Servers, schemas and values that are legal or common, and easy to spoil.

use super::*;

/// Each way to reach `odd.py`, as a server of that name.
fn serve_every_way(home: &Home) -> Running {
    let script = home.write("odd/odd.py", include_str!("odd.py"));
    let server = home.command("/usr/bin/python3").args([&script, "http"]).start();
    let port =
        wait_for("its port", || Some(server.stderr().strip_prefix("port ")?.split_once('.')?.0.to_owned()));
    let url = |path: &str| format!("http://127.0.0.1:{port}/{path}");
    let servers = json!({
        "stdio": { "command": "/usr/bin/python3", "args": [script, "stdio"], "env": { "KEY": "canary/canary" } },
        "body": { "httpUrl": url("body") },
        "stream": { "type": "streamableHttp", "url": url("stream") },
        "old": { "type": "sse", "url": url("old") },
    });
    configure(home, servers);
    server
}

#[test]
fn odd_and_large_values_go_both_ways_unchanged_on_every_transport() {
    let home = Home::new();
    let _server = serve_every_way(&home);
    let code = "
odd = {'a': {'$serde_json::private::Number': '1'}, 'b': {'$serde_json::private::RawValue': '['}, 'n': 10 ** 30 + 1}
values = [odd, {'odd': odd, 'text': 'é' * 20_000, 'many': [0] * 10_000}]
[[await attempt(f'{server}__{tool}', value) == value for tool in ('echo', 'as_text') for value in values]
 for server in ('stdio', 'body', 'stream', 'old')]";
    assert_eq!(python(&mut home.mcp(&[]), code), json!(vec![[true; 4]; 4]));
}

#[test]
fn null_is_sent_where_the_schema_allows_it() {
    let home = Home::new();
    let _server = serve_every_way(&home);
    let code = "
from servers.stdio import update, UpdateParams
nothing = dict.fromkeys(['due', 'note', 'level', 'owner', 'title'])
[await update(id=1, **nothing), await update(UpdateParams(id=1, due=None)), await update(id=1),
 await attempt('stdio__update', {'id': 1, 'title': None}), await attempt('stdio__update', {'id': 1, 'owner': 2})]";
    let got = python(&mut home.mcp(&[]), code);
    assert_eq!(got[0], json!({ "id": 1, "due": null, "note": null, "level": null, "owner": null }));
    assert_eq!(got[1], json!({ "id": 1, "due": null }));
    assert_eq!(got[2], json!({ "id": 1 }));
    assert_has(&got[3], "SchemaValidationError: invalid arguments for `stdio__update`: `title`");
    assert_has(&got[4], "SchemaValidationError: invalid arguments for `stdio__update`: `owner`");
}

#[test]
fn typescript_keeps_every_digit_and_every_member() {
    let home = Home::new();
    let _server = serve_every_way(&home);
    let code = r#"
        import { echo } from "servers/stdio";
        const got = await echo({ id: 1234567890123456789n, small: 2 ** 53 - 1, set: new Set([1]), key: "canary/canary" });
        const refusal = await echo({ n: NaN }).catch(String);
        [typeof got.id, typeof got.small, JSON.stringify(await echo(got)), refusal]"#;
    let again = r#"{"id":1234567890123456789,"small":9007199254740991,"set":[1],"key":"[redacted]"}"#;
    let refusal = "TypeError: a tool's arguments must be JSON, which NaN is not";
    assert_eq!(typescript(&mut home.mcp(&[]), code), json!(["bigint", "number", again, refusal]));
}

#[test]
fn a_list_ends_at_a_cursor_that_leads_nowhere() {
    let home = Home::new();
    let script = home.write("odd/odd.py", include_str!("odd.py"));
    for paging in ["empty", "empty-refused", "empty-first", "circle"] {
        configure(&home, json!({ "s": { "command": "/usr/bin/python3", "args": [script, paging] } }));
        let listed = home.ctl(&["tools", "list", "--json"]).json();
        let names = Vec::from_iter(listed.as_array().unwrap().iter().map(|tool| &tool["name"]));
        assert_eq!(json!(names), json!(["s__echo", "s__as_text", "s__zeros", "s__update"]), "{paging}");
    }
}

mod as_user {
    use super::*;

    #[test]
    fn a_million_items_cost_the_daemon_little_more_than_their_text() {
        let home = Home::new();
        let _server = serve_every_way(&home);
        let daemon = home.daemon();
        let code = "[len((await attempt(f'{server}__zeros', {'count': 1_000_000}))['all']) for server in ('stdio', 'body')]";
        assert_eq!(python(&mut daemon.client(), code), json!([1_000_000, 1_000_000]));
        // As a tree, one result alone would take over 100 MiB.
        let peak =
            procfs::process::Process::new(daemon.process.pid()).unwrap().status().unwrap().vmhwm.unwrap();
        assert!(peak < 100 << 10, "{peak} KiB");
    }
}
