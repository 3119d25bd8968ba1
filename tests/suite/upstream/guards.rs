//! What the daemon decides, and what stays outside a run and a server.

use super::*;

#[test]
fn rules_and_schemas_are_enforced_outside_and_each_call_is_recorded() {
    let home = with_mock("");
    home.policy(
        "some",
        "extends = 'standard'\n[tools]\nallow = ['mock__c*', 'mock__die']\ndeny = ['*__die']",
    );
    let mut client = home.mcp(&["--policy", "some"]);
    let code = "[await attempt(*call) for call in [('mock__count', {'count': 1}), ('mock__echo',), ('die',), \
        ('mock__count', {'count': 'x'}), ('mock__class', {'from': '', 'ratio': 0.75})]]";
    let result = succeeded(client.call("run_python", json!({ "code": format!("{PRELUDE}{code}") })));
    let absent =
        "`mock__echo` is not allowed. To allow it, add to policy `some`: tools.allow = [\"mock__echo\"]";
    let denied = "`mock__die` is denied. To allow it, take it out of tools.deny in policy `some`";
    let expected = json!([
        { "count": 1 },
        format!("ToolDeniedError: {absent}"),
        format!("ToolDeniedError: {denied}"),
        "SchemaValidationError: invalid arguments for `mock__count`: `count`: want integer, but got string",
        "SchemaValidationError: invalid arguments for `mock__class`: `ratio`: must be <=0.5, but got 0.75",
    ]);
    assert_eq!((&result["result"], &result["tool_calls"]), (&expected, &json!(5)));
    let denial = |target: &str, hint: &str| json!({ "kind": "tool", "target": target, "hint": hint });
    assert_eq!(result["denials"], json!([denial("mock__echo", absent), denial("mock__die", denied)]));
    assert_eq!(home.read("mock/mock.log"), "start\ncall count\n");

    let found = client.call("search_tools", json!({ "query": "mock", "detail": "name" }));
    assert_eq!(found["matches"].as_array().unwrap().len(), 2, "{found}");
    let calls = wait_for("the record", || {
        let history = home.ctl(&["history", "--json"]).json();
        history.as_array()?.iter().find(|run| run["run_id"] == result["run_id"])?["tool_calls"]
            .as_array()
            .cloned()
    });
    let calls: Vec<String> =
        calls.iter().map(|call| format!("{} {}", call["tool"], call["outcome"]).replace('"', "")).collect();
    assert_eq!(
        calls,
        [
            "mock__count ok",
            "mock__echo denied",
            "mock__die denied",
            "mock__count invalid",
            "mock__class invalid"
        ]
    );
}

#[test]
fn strict_has_no_tools_and_says_so() {
    let home = with_mock("");
    let mut client = home.mcp(&[]);
    let code = "from servers.mock import echo\nawait echo()";
    let refused = client.call("run_python", json!({ "code": code, "policy": "strict" }));
    assert_has(&refused["denials"], r#"add to a policy that extends `strict`: tools.allow = [\"mock__*\"]"#);
    let direct =
        client.call("shell", json!({ "command": "ls /servers; mcp-call mock__echo", "policy": "strict" }));
    assert_eq!(
        (&direct["stdout"], &direct["denials"][0]["target"]),
        (&json!("__init__.py\n"), &json!("mock__echo"))
    );
    assert_eq!(logged(&home, "mock", "start"), 0);
    assert_eq!(client.python(code)["tool"], "echo");
}

#[test]
fn calls_and_bytes_are_capped_for_each_run() {
    let home = with_mock("");
    home.policy("few", "extends = 'standard'\n[tools]\nmax_calls = 3\nmax_bytes = '10KiB'");
    let mut client = home.mcp(&["--policy", "few"]);
    let results = python(&mut client, "[await attempt('mock__echo') for _ in range(4)]");
    assert_eq!(results[2]["tool"], "echo");
    assert_eq!(
        results[3],
        "ToolDeniedError: the run reached its limit on tool calls (3). To allow it, add to policy `few`: tools.max_calls = 6"
    );
    assert_eq!(logged(&home, "mock", "call echo"), 3);

    let sized = |bytes: usize| format!("str(await attempt('mock__echo', {{'x': 'x' * {bytes}}}))[:200]");
    assert_has(&python(&mut client, &sized(4000)), "{'tool': 'echo'");
    assert_has(&python(&mut client, &sized(6000)), "(10KiB); this call was made, but its result is withheld");
    assert_has(
        &python(&mut client, &sized(1_000_000)),
        "(10KiB). To allow it, add to policy `few`: tools.max_bytes = \"20KiB\"",
    );
    assert_eq!(logged(&home, "mock", "call echo"), 5);
}

#[test]
fn bad_requests_get_errors_and_the_broker_goes_on() {
    let home = with_mock("");
    let code = r#"
import socket
stream = socket.create_connection(("127.0.0.1", 4)).makefile("rwb")
def ask(line):
    stream.write(line + b"\n")
    stream.flush()
    kind, length = stream.readline().split()
    return kind.decode() + " " + stream.read(int(length)).decode()
echo = b"call\tmock__echo\t"
[ask(line) for line in (b"\xff", echo + b"[1]", echo + b"[" * 9999, echo + b" " * (9 << 20), b"wrap\t../x", echo + b"{}")]"#;
    let mut client = home.mcp(&[]);
    let nested = |depth: usize| {
        let node = "{'next': ".repeat(depth) + "{}" + &"}".repeat(depth);
        format!("await attempt('mock__class', {{'from': '', 'node': {node}}})")
    };
    assert_eq!(python(&mut client, &nested(14))["tool"], "class");
    assert_has(&python(&mut client, &nested(15)), "they are nested more than 16 deep");
    let replies = client.python(code);
    let expected = [
        "invalid a request starts with `call`",
        "invalid invalid arguments for `mock__echo`: they must be a JSON object",
        "invalid invalid arguments for `mock__echo`: not JSON: recursion limit",
        "invalid a call's arguments are over 8MiB",
        "not_found there is no such server",
        r#"json {"tool":"echo","got":{}}"#,
    ];
    expected.iter().enumerate().for_each(|(place, start)| assert_has(&replies[place], start));
}

#[test]
fn a_key_cannot_be_found_from_inside_a_run() {
    let (home, key) = (Home::new(), format!("canary{}", unique()));
    let env_file = home.write("project/keys.env", format!("\u{feff}# keys\r\nexport THE_KEY=\"{key}\"\r\n"));
    home.config(&format!("env_file = '{env_file}'"));
    let mut entry = mock(&home, "mock", "");
    entry["env"] =
        json!({ "API_KEY": "${THE_KEY}", "COLOUR": "ultramarine", "OTHER_TOKEN": format!("{key}-literal") });
    let config =
        home.write("project/mcp_config.json", json!({ "mcpServers": { "mock": entry } }).to_string());
    home.write("project/control.txt", "canary-control");

    let mut client = home.mcp(&["--mcp-config", &config, "--here"]);
    let env = python(&mut client, "(await attempt('mock__look', {'paths': []}))['env']");
    assert_eq!(
        [&env["API_KEY"], &env["OTHER_TOKEN"], &env["COLOUR"]],
        ["[redacted]", "[redacted]", "ultramarine"]
    );
    assert_has(&python(&mut client, "await attempt('mock__die')"), "out of cheese, with [redacted]");
    let hunt = "mcp-call mock__echo >/dev/null; shopt -s nullglob
        grep -rahos 'canar[y][a-z0-9-]*' . /servers /sandbox/tools /etc /tmp/x /proc/[0-9]*/{environ,cmdline,mountinfo} | sort -u";
    assert_eq!(client.shell(hunt), "canary-control\n");
}

#[test]
fn a_server_sees_neither_our_files_nor_our_environment() {
    let home = Home::new().env("DAEMONS_OWN", "canary");
    let mut entry = mock(&home, "mock", "");
    entry["env"] = json!({ "PORT": 80 });
    let config =
        home.write("project/mcp_config.json", json!({ "mcpServers": { "mock": entry } }).to_string());
    let (settings, control) = (home.config("# canary"), home.write("project/control.txt", "control"));
    let daemon = Daemon::start(home.sandboxd(&["--mcp-config", &config]), home.socket());
    let through_proc = format!("/proc/{}/root{settings}", daemon.process.child.id());
    let paths =
        json!([control, config, settings, home.state(), home.socket(), through_proc, "/proc/self/status"]);
    let mut seen =
        python(&mut daemon.client(), &format!("await attempt('mock__look', {{'paths': {paths}}})"));
    let absent = "No such file or directory";
    assert_has(&seen["seen"].as_array_mut().unwrap().pop(), "CapEff:\t0000000000000000");
    assert_eq!(seen["seen"], json!(["control", "", absent, [], absent, absent]));
    assert_eq!(seen["cwd"], home.path("project"));
    let names: Vec<&String> =
        seen["env"].as_object().unwrap().keys().filter(|name| *name != "LC_CTYPE").collect();
    assert_eq!(names, ["HOME", "PATH", "PORT"]);
}

#[test]
fn a_run_cannot_rewrite_a_servers_script() {
    let home = with_mock("");
    let view = format!("{}:/mock:rw", home.path("mock"));
    home.bash(&["--mount", &view], "echo >/mock/other.py").ok();
    home.bash(&["--mount", &view], "echo >>/mock/mock.py").fails(1, "/mock/mock.py: Read-only file system");
}

#[test]
fn a_reload_that_removes_a_server_takes_it_from_a_live_session() {
    let home = with_mock("");
    let daemon = home.daemon();
    let mut client = daemon.client();
    let call = json!({ "code": format!("{PRELUDE}await attempt('mock__echo')"), "session": "s" });
    assert_eq!(client.call("run_python", call.clone())["result"]["tool"], "echo");
    configure(&home, json!({ "other": mock(&home, "other", "") }));
    daemon.process.signal(nix::sys::signal::Signal::SIGHUP);
    let gone =
        "ToolNotFoundError: there is no tool `mock__echo`; the servers under policy `standard` are: other";
    eventually("the session has lost it", || client.call("run_python", call.clone())["result"] == gone);
    eventually("it stops", || logged(&home, "mock", "stop") == 1);
}

#[test]
fn a_policy_confines_a_server_further() {
    let home = Home::new();
    let mut entry = mock(&home, "mock", "");
    (entry["policy"], entry["env"]) = ("narrow".into(), json!({ "COLOUR": "blue" }));
    let servers = json!({ "mock": entry, "free": mock(&home, "free", ""), "absent": { "command": "nope", "policy": "strict" } });
    configure(&home, servers);
    home.config("[upstream]\nidle = \"1s\"");
    home.policy("narrow", &format!("extends = 'strict'\n[filesystem]\nwrite = ['{}']", home.path("mock")));
    let paths = json!([home.write("mock/shown", "shown"), home.write("project/canary", "canary")]);
    let code = format!(
        "[await attempt(f'{{name}}__look', {{'paths': {paths}}}) for name in ('free', 'mock', 'absent')]"
    );
    let mut client = home.mcp(&[]);
    let seen = python(&mut client, &code);
    assert_eq!(seen[0]["seen"], json!(["shown", "canary"]));
    assert_eq!(
        (&seen[1]["seen"], &seen[1]["env"]["COLOUR"]),
        (&json!(["shown", "No such file or directory"]), &json!("blue"))
    );
    assert_has(&seen[2], "command not found");
    eventually("the idle sandbox has gone", || processes_with(&home.path("mock/mock.log")).is_empty());
}
