//! Workspace files as MCP resources.

use super::*;

#[test]
fn every_file_is_listed_once_and_can_be_read() {
    let home = Home::new();
    let mut client = home.mcp(&[]);
    assert_eq!(client.request("resources/list", json!({}))["result"]["resources"], json!([]));
    client.shell("mkdir 'a b' many; echo é > 'a b/100%.txt'; printf '\\0\\1' > binary; touch many/{100..349}; mkfifo pipe");
    let first = client.request("resources/list", json!({}))["result"].take();
    let second = client.request("resources/list", json!({ "cursor": first["nextCursor"] }))["result"].take();
    assert_eq!([&first, &second].map(|page| page["resources"].as_array().unwrap().len()), [200, 52]);
    assert_eq!(second.get("nextCursor"), None);

    let uri = "workspace://default/a%20b/100%25.txt";
    assert_eq!(first["resources"][0], json!({ "uri": uri, "name": "a b/100%.txt", "size": 3 }));
    let mut read = |uri: &str| client.request("resources/read", json!({ "uri": uri }));
    assert_eq!(read(uri)["result"]["contents"][0]["text"], "é\n");
    assert_eq!(read("workspace://default/binary")["result"]["contents"][0]["blob"], "AAE=");
    let templates = client.request("resources/templates/list", json!({}));
    assert_eq!(templates["result"]["resourceTemplates"][0]["uriTemplate"], "workspace://{workspace}/{+path}");
}

#[test]
fn a_resource_is_held_to_the_callers_terms_and_to_a_size() {
    let home = Home::new();
    home.bash(&["--workspace", "a"], "echo a > f; truncate -s 5M large").ok();
    home.bash(&["--workspace", "b"], "echo b > f").ok();
    let mut client = home.mcp(&["--workspace", "a"]);
    let mut read = |uri: &str| client.request("resources/read", json!({ "uri": uri }));
    assert_eq!(read("workspace://a/f")["result"]["contents"][0]["text"], "a\n");
    for (uri, error) in [
        ("workspace://b/f", "pinned to `a`"),
        ("workspace://a/%2E%2E/%2E%2E/b/files/f", "is outside /workspace"),
        ("workspace://a/absent", "No such file"),
        ("workspace://a/large", "over 4MiB; use read_file"),
        ("f", "workspace://NAME/PATH"),
    ] {
        assert_has(&read(uri)["error"]["message"], error);
    }
    let mut strict = home.mcp(&["--policy", "strict", "--workspace", "a"]);
    assert_eq!(strict.request("resources/list", json!({}))["result"]["resources"], json!([]));
    assert_has(
        &strict.request("resources/read", json!({ "uri": "workspace://a/f" }))["error"],
        "keeps no files",
    );
}

#[test]
fn a_result_links_to_a_few_of_its_files_for_clients_that_know_links() {
    let home = Home::new();
    let make = "mkdir -p a .git __pycache__; touch .git/x __pycache__/x a/{1..9}; echo report >'z 1.txt'";
    let call = json!({ "name": "shell", "arguments": { "command": make, "workspace": "w" } });
    let mut client = home.mcp(&[]);
    let content = client.request("tools/call", call.clone())["result"]["content"].take();
    let link = json!({ "type": "resource_link", "uri": "workspace://w/z%201.txt", "name": "z 1.txt" });
    assert_eq!(
        (&content[1], &content[2]["name"], content.as_array().unwrap().len()),
        (&link, &json!("a/1"), 6)
    );
    let read = client.request("resources/read", json!({ "uri": link["uri"] }));
    assert_eq!(read["result"]["contents"][0]["text"], "report\n");

    let mut old = Client::over_stdio(&mut home.sandboxctl(&["mcp"]));
    let me = json!({ "name": "suite", "version": "0" });
    old.request(
        "initialize",
        json!({ "protocolVersion": "2025-03-26", "capabilities": {}, "clientInfo": me }),
    );
    old.notify("notifications/initialized", json!({}));
    let result = old.request("tools/call", call)["result"].take();
    assert_eq!(result["structuredContent"]["files"].as_array().unwrap().len(), 12);
    assert_eq!(result["content"].as_array().unwrap().len(), 1);
}
