//! `search_tools`, and the size of our own list.

use super::*;

#[test]
fn search_ranks_tools_and_skills_at_three_levels() {
    let home = with_mock("");
    let mut client = home.mcp(&[]);
    let skill =
        json!({ "name": "herd", "description": "Move sheep uphill", "language": "bash", "code": "true" });
    succeeded(client.call("save_skill", skill));
    let mut search =
        |query: &str, detail: &str| client.call("search_tools", json!({ "query": query, "detail": detail }));

    let names = json!([{ "name": "mock__count" }, { "name": "herd", "kind": "skill" }]);
    assert_eq!(search("sleeping sheep", "name")["matches"], names);
    for (query, best) in [
        ("weather", "mock__getWeather"),
        ("forec", "mock__getWeather"),
        ("list an issue", "mock__list-issues"),
        ("\"uphill\" OR (NEAR*", "herd"),
    ] {
        assert_eq!(search(query, "name")["matches"][0]["name"], best, "{query}");
    }
    assert_eq!(search("zeppelin", "name")["matches"], json!([]));
    assert_eq!(search("x", "most")["error"], "`detail` must be name, summary or full");

    let summary = json!({
        "name": "mock__count",
        "description": "Count the sheep.",
        "signature": "count(count: int) -> {count: int}",
        "python": "from servers.mock import count; await count(count=...)",
    });
    assert_eq!(search("sleep", "summary")["matches"], json!([summary]));
    let full = search("sleep", "full")["matches"][0].take();
    assert_eq!(full["input_schema"]["required"], json!(["count"]));
    let paste = |key: &str| full[key].as_str().unwrap().replace("...", "3");
    assert_eq!(client.python(&paste("python")), json!({ "count": 3 }));
    assert_eq!(typescript(&mut client, &paste("typescript")), json!({ "count": 3 }));
}

#[test]
fn our_list_stays_small_with_two_thousand_tools_and_can_be_trimmed() {
    let home = with_mock("2000");
    let size = |tools: &[Value]| json!({ "tools": tools }).to_string().len();
    let mut client = home.mcp(&[]);
    assert_eq!(
        client.call("search_tools", json!({ "query": "filler 1999" }))["matches"][0]["name"],
        "mock__filler_1999"
    );
    let all = client.tools();
    assert!(size(&all) < 9000, "{} bytes: {}", size(&all), json!(all));

    home.config("tools = ['run_pyhton']");
    home.sandboxd(&["--check"]).run().fails(1, "unknown tool `run_pyhton`");
    home.config("tools = ['search_tools', 'run_python']");
    let mut client = home.mcp(&[]);
    let trimmed = client.tools();
    assert!(trimmed.len() == 2 && size(&trimmed) < 1500, "{} bytes: {}", size(&trimmed), json!(trimmed));
    let reply = client.request("tools/call", json!({ "name": "shell", "arguments": { "command": "true" } }));
    assert_has(&reply["error"]["message"], "the tools are run_python, search_tools");

    let me = nix::unistd::geteuid();
    home.config(&format!("tools = ['run_python']\n[callers.me]\nuser = {me}\ntools = ['shell']"));
    assert_eq!(Vec::from_iter(home.mcp(&[]).tools().iter().map(|tool| tool["name"].clone())), ["shell"]);
}
