//! Generated wrappers, their cache, and inferred result types.

use super::*;

#[test]
fn awkward_names_and_descriptions_give_wrappers_that_send_the_original_names() {
    let home = with_mock("");
    let mut client = home.mcp(&[]);
    let code = r#"
import os
from servers.mock.list_issues import ListIssuesParams
from servers.mock import *
seen = [await list_issues(ListIssuesParams(from_="a", reply_to="b", level=2, node={"next": {"str": "s"}}))]
seen += [await each(from_="a", level=None, params=[True]) for each in (class_, _3d, x___index, x____evil__)]
try:
    await class_(form="a")
except TypeError as error:
    seen.append(str(error))
[seen, x____evil__.__doc__.splitlines()[1].strip(), os.listdir("/workspace")]"#;
    let sent = |tool: &str| json!({ "tool": tool, "got": { "from": "a", "params": [true] } });
    let first = json!({ "from": "a", "reply-to": "b", "level": 2, "node": { "next": { "str": "s" } } });
    let seen = json!([
        { "tool": "list-issues", "got": first }, sent("class"), sent("3d"), sent("../index"), sent("x\"); evil(\""),
        "ClassParams has no field 'form'; it has: from_, reply_to, level, ratio, node, params",
    ]);
    assert_eq!(client.python(code), json!([seen, "open(\"/workspace/injected\", \"w\")", []]));

    let code = r#"
        import { listIssues, class_, _3d } from "servers/mock";
        import { xEvil } from "/servers/mock/x____evil__.ts";
        await Promise.all([listIssues, class_, _3d, xEvil].map((tool) => tool({ from: "a", params: [true] })))"#;
    assert_eq!(
        typescript(&mut client, code),
        json!(["list-issues", "class", "3d", "x\"); evil(\""].map(sent))
    );
    assert_has(&client.shell("touch /servers/mock/x 2>&1; :"), "Read-only file system");
}

#[test]
fn after_the_first_listing_discovery_starts_no_server() {
    let home = with_mock("");
    // The code does not name the server, so its wrappers are made at the import.
    let hidden = "__import__('ser' + 'vers.mock', fromlist=['_']).count.__doc__";
    assert_eq!(home.ctl(&["run", "python", "-c", hidden]).ok(), "Count the sheep. Then sleep.\n");
    assert_eq!(home.ctl(&["tools", "list", "--json"]).json().as_array().unwrap().len(), 13);
    assert_has(
        &home.ctl(&["tools", "search", "sheep"]).ok(),
        "mock__count\n  description: Count the sheep.\n",
    );
    assert_has(
        &home.bash(&[], "cat /servers/mock/count.ts").ok(),
        "export function count(params: CountParams)",
    );
    home.ctl(&["tools", "generate", "--out", "editor"]).ok();
    assert_has(&home.read("project/editor/servers/mock/count.py"), "async def count(");
    assert_eq!(logged(&home, "mock", "start"), 1);
    home.ctl(&["tools", "list", "--refresh"]).ok();
    assert_eq!(logged(&home, "mock", "start"), 2);
}

#[test]
fn discovery_types_results_by_calling_only_what_is_listed() {
    let home = with_mock("");
    assert_has(&home.ctl(&["tools", "discover"]).stderr, "there is no discovery_config.json");
    let draft = home.ctl(&["tools", "discover", "--draft"]).json();
    assert_eq!(draft, json!({ "servers": { "mock": { "safeTools": { "getWeather": { "count": 1 } } } } }));
    assert!(!home.read("mock/mock.log").contains("call"));

    home.write(".config/sandboxd/discovery_config.json", draft.to_string());
    assert_has(
        &home.ctl(&["tools", "discover"]).ok(),
        "getWeather(count: int) -> {CITY: str, days: list[dict]}",
    );
    assert_eq!(home.read("mock/mock.log").matches("call").count(), 1);
    home.ctl(&["tools", "list", "--refresh"]).ok();
    assert_has(
        &home.bash(&[], "cat /servers/mock/getWeather.py").ok(),
        r#"{"high": NotRequired[float], "wind": NotRequired[Any]}"#,
    );
}
