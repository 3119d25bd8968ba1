//! `mcp_config.json` as people really save it.

use super::*;

#[test]
fn configs_pasted_from_other_clients_work() {
    let home = Home::new().env("MY_COLOUR", "green");
    mock(&home, "mock", "");
    home.write("project/.env", "FROM_FILE=yes\n");
    let server = r#"{
        "type": "stdio", "command": "/usr/bin/python3", "alwaysAllow": ["x"], /* theirs */
        "args": ["${userHome}/mock/mock.py", "${workspaceFolder}/../mock/mock.log",],
        "env": { "A": "${env:MY_COLOUR}", "B": "${input:my-colour}", "C": "${UNSET:-red}", "D": null },
        "envFile": "${workspaceFolder}/.env",
    }"#;
    let servers =
        format!(r#"{{ "my mock": {server}, "off": {{ "command": "${{UNSET}}", "disabled": true }} }}"#);
    for (file, text) in [
        ("project/claude.json", format!("{{\"mcpServers\": {servers}, \"globalShortcut\": \"\"}}")),
        ("project/.vscode/mcp.json", format!("\u{feff}// mine\n{{\"inputs\": [], \"servers\": {servers}}}")),
    ] {
        let config = home.write(file, text.replace('\n', "\r\n"));
        let code = "from servers.my_mock import look\nenv = (await look(paths=[]))['env']\n' '.join(env.get(name, '-') for name in ['A', 'B', 'C', 'D', 'FROM_FILE'])";
        assert_eq!(
            home.ctl(&["run", "--mcp-config", &config, "python", "-c", code]).ok(),
            "green green red - yes\n"
        );
    }
}

#[test]
fn each_clients_own_spelling_is_understood() {
    let home = Home::new().env("COLOUR", "green");
    mock(&home, "mock", "");
    home.write("shade", "green\r\n");
    let [script, log] = ["mock/mock.py", "mock/mock.log"].map(|path| home.path(path));
    let python = "/usr/bin/python3";
    let gemini = json!({ "mcp": { "excluded": ["off"] }, "mcpServers": { "off": {}, "s": {
        "command": python, "args": ["$HOME/mock/mock.py", log], "env": { "A": "$COLOUR", "B": "pa$word" },
        "timeout": 0, "trust": true, "excludeTools": ["die"],
    } } });
    let opencode = json!({ "mcp": { "off": { "enabled": false }, "s": {
        "type": "local", "command": [python, script, log], "enabled": true, "disabledTools": ["die"],
        "environment": { "A": "{env:COLOUR}", "B": "pa$word" },
    } } });
    let zed = json!({ "context_servers": { "s": {
        "command": { "path": python, "args": [script, log], "env": { "A": "${file:~/shade}", "B": "pa$word" } },
        "transportType": "stdio", "timeout": null, "includeTools": ["look"],
    } } });
    let codex = format!(
        "[mcp_servers.s]\ncommand = '{python}'\nargs = ['{script}', '{log}']\nenv_vars = ['COLOUR', 'UNSET']\n\
         env = {{ B = 'pa$word' }}\ntool_timeout_sec = 60.0\ndisabled_tools = ['die']"
    );
    let code = format!(
        "{PRELUDE}env = (await attempt('s__look', {{'paths': []}}))['env']
' '.join([env.get('A') or env['COLOUR'], env['B'], (await attempt('s__die')).partition(';')[0]])"
    );
    let files = [gemini, opencode, zed].map(|config| ("a.json", config.to_string()));
    for (file, text) in files.into_iter().chain([("a.toml", codex)]) {
        let config = home.write(file, &text);
        let printed = home.ctl(&["run", "--mcp-config", &config, "python", "-c", &code]).ok();
        assert_eq!(printed, "green pa$word ToolNotFoundError: server `s` has no tool `die`\n", "{text}");
        home.ctl(&["tools", "list", "--mcp-config", &config]).ok();
    }
}

#[test]
fn each_clients_way_to_send_a_token_is_understood() {
    let home = Home::new().env("WEB", "canary-of-the-web");
    let (_server, url) = web_mock(&home);
    let servers = json!({
        "a": { "httpUrl": format!("{url}/a"), "url": "unused", "headers": { "Authorization": "Bearer $WEB" } },
        "b": { "type": "remote", "url": format!("{url}/b"), "headers": { "Authorization": "Bearer {env:WEB}" } },
        "c": { "serverUrl": format!("{url}/c"), "bearer_token_env_var": "WEB" },
    });
    configure(&home, servers);
    let code = "[(await attempt(f'{name}__echo', {'x': 'canary-of-the-web'}))['got']['x'] for name in 'abc']";
    assert_eq!(python(&mut home.mcp(&[]), code), json!(vec!["[redacted]"; 3]));
    for path in ["a", "b", "c"] {
        assert!(logged(&home, "web", &format!("/{path} Bearer canary-of-the-web")) > 0, "{path}");
    }
}

#[test]
fn an_entry_that_cannot_be_used_fails_only_its_server() {
    let home = Home::new();
    let keys = home.write("project/keys.env", "KEY=canary\n");
    let faults = [
        ("empty", json!({}), "give it a `command` or a `url`"),
        ("text", json!("canary"), "give it a `command` or a `url`"),
        ("args", json!({ "command": "x", "args": "canary", "envFile": keys }), "`args` must be a sequence"),
        ("ws", json!({ "type": "ws", "url": "x" }), "`type` `ws` is WebSocket, which is not supported"),
        ("sdk", json!({ "type": "sdk" }), "unknown `type` `sdk`; use stdio, sse or http"),
        ("a__b", json!({ "command": "x" }), "a name is 1 to 64 bytes, has no `__`"),
        ("", json!({ "command": "x" }), "a name is 1 to 64 bytes"),
        ("soon", json!({ "command": "x", "timeout": "soon" }), "`timeout`: `soon` is not a time"),
        ("off", json!({ "command": "x", "disabled": "true" }), "`disabled` must be a boolean"),
        ("unset", json!({ "command": "x", "env": { "A": "$UNSET" } }), "`${UNSET}` has no value"),
        ("policy", json!({ "command": "x", "policy": "nope" }), ""),
    ];
    let mut servers = Value::from_iter(faults.iter().map(|(name, entry, _)| (*name, entry.clone())));
    servers["mock"] = mock(&home, "mock", "");
    configure(&home, servers);

    let checked = home.sandboxd(&["--check"]).run().exits(0);
    let listed = home.ctl(&["tools", "list"]).exits(1);
    assert_has(&listed.stdout, "mock__echo");
    for (name, _, fault) in faults {
        assert_has(&checked.stderr, &format!("server `{name}`: {fault}"));
        assert_has(&listed.stderr, &format!("server `{name}` cannot be started: {fault}"));
    }
    assert!(!checked.stderr.contains("canary"));
    let code = "[(await attempt('mock__echo'))['tool'], await attempt('policy__echo')]";
    let got = python(&mut home.mcp(&[]), code);
    assert_eq!(got[0], "echo");
    assert_has(&got[1], "nope");
    assert!(!home.bash(&["--here"], "cat keys.env").stdout.contains("canary"));
}

#[test]
fn a_bad_config_names_its_fault() {
    let home = Home::new();
    for (text, fault) in [
        ("{\n\"mcpServers\": {", "line 2"),
        ("[]", "there is no `mcpServers` object"),
        (
            r#"{"mcpServers": {}, "sandbox": {"memory_limit": "lots"}}"#,
            "`memory_limit`: `lots` is not a size",
        ),
    ] {
        home.write(CONFIG, text);
        let ran = home.sandboxd(&["--check"]).run();
        assert_eq!(ran.status, 1, "{text}");
        assert_has(&ran.stderr, fault);
        assert!(!ran.stderr.contains("canary"));
    }
    configure(&home, json!({ "a": { "command": "x" } }));
    home.sandboxd(&["--check"]).run().ok();
}

#[test]
fn a_sandbox_block_tightens_limits_and_never_loosens_them() {
    let home = Home::new();
    let block = json!({ "enabled": false, "memory_limit": "256m", "timeout": 7, "max_timeout": 9999 });
    home.write(CONFIG, json!({ "mcpServers": {}, "sandbox": block }).to_string());
    let tools = json!(home.mcp(&[]).tools());
    assert_has(&tools, "Memory: 256MiB");
    assert_has(&tools, "default 7s, at most 300s");
}

#[test]
fn with_nothing_configured_there_is_no_trace_of_code_mode() {
    let home = Home::new();
    let mut client = home.mcp(&[]);
    assert!(client.tools().iter().all(|tool| tool["name"] != "search_tools" && tool["name"] != "run_skill"));
    assert_eq!(
        client.shell(
            "ls -d /servers /sandbox/tools 2>/dev/null; type -t mcp-call; grep :0004 /proc/net/tcp; true"
        ),
        ""
    );
    for module in ["runtime.mcp_client", "servers.git", "mcp_client_wrapper"] {
        let result = client.call("run_python", json!({ "code": format!("import {module}") }));
        assert_has(&result["error"], "ModuleNotFoundError");
        assert!(
            result["installed"].is_null() && !result["error"].to_string().contains("install"),
            "{result}"
        );
    }
    assert_has(&home.ctl(&["tools", "list"]).stderr, "no upstream server is configured");
}
