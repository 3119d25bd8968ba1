//! `sandboxctl mcp install --url`.

use std::os::unix::fs::PermissionsExt;

use super::*;

fn entry(home: &Home, file: &str, key: &str) -> Value {
    let text = home.read(file);
    let mut settings = if file.ends_with(".toml") {
        json!(toml::from_str::<toml::Table>(&text).unwrap())
    } else {
        serde_json::from_str(&text).unwrap()
    };
    settings[key]["sandboxd"].take()
}

#[test]
fn a_users_file_gets_the_token_and_is_closed_to_others() {
    let (home, file) = (Home::new(), ".cursor/mcp.json");
    let (_daemon, http) = home.http_daemon();
    let path = home.write(
        file,
        r#"{"mcpServers": {"sandboxd": {"command": "old", "args": [], "headers": {"X": "1"}}}}"#,
    );
    home.ctl(&["mcp", "install", "cursor", "--url", &http.url("/?workspace=ann")]).ok();
    let headers = json!({ "X": "1", "Authorization": format!("Bearer {}", http.token.as_ref().unwrap()) });
    assert_eq!(
        entry(&home, file, "mcpServers"),
        json!({ "type": "http", "url": http.url("/mcp?workspace=ann"), "headers": headers })
    );
    assert_eq!(std::fs::metadata(path).unwrap().permissions().mode() & 0o777, 0o600);

    let install = |url: &str| home.sandboxctl(&["mcp", "install", "cursor", "--url", url]);
    install("https://box.test").run().fails(1, "the client needs a token");
    install("http://box.test").run().fails(1, "in the clear");
    install("box.test").run().fails(1, "is not a URL");
    install(&http.url("")).args(["--policy", "strict"]).run().fails(2, "cannot be used with");
    install("https://box.test/sse").env("SANDBOXD_TOKEN", "t".repeat(32)).run().ok();
    assert_eq!(entry(&home, file, "mcpServers")["type"], "sse");
}

#[test]
fn a_projects_file_gets_only_a_variables_name() {
    let home = Home::new().env("SANDBOXD_TOKEN", "t".repeat(32));
    for (client, file, key, header) in [
        ("claude-code", "project/.mcp.json", "mcpServers", "Bearer ${SANDBOXD_TOKEN}"),
        ("vscode", "project/.vscode/mcp.json", "servers", "Bearer ${env:SANDBOXD_TOKEN}"),
    ] {
        home.ctl(&["mcp", "install", client, "--scope", "project", "--url", "https://box.test"]).ok();
        assert_eq!(entry(&home, file, key)["headers"], json!({ "Authorization": header }));
    }
}

/// Each step replaces the entry of the one before, so what a client would refuse beside the new keys must be gone.
#[test]
fn each_client_gets_the_keys_that_it_reads() {
    let token = "t".repeat(32);
    let home = Home::new().env("SANDBOXD_TOKEN", &token);
    let program = places::program("sandboxctl").canonicalize().unwrap();
    let url = "https://box.test/mcp";
    let bearing = |token: &str| json!({ "Authorization": format!("Bearer {token}") });
    let headers = bearing(&token);
    let passed_on = json!([
        "XDG_RUNTIME_DIR",
        "XDG_CONFIG_HOME",
        "XDG_STATE_HOME",
        "SANDBOXD_SOCKET",
        "SANDBOXD_CONFIG",
        "SANDBOXD_STATE_DIR"
    ]);
    let relay = json!(["-y", "mcp-remote", url, "--header", "Authorization:Bearer ${SANDBOXD_TOKEN}"]);
    let clients = [
        (
            ["codex", "mcp_servers", ".codex/config.toml", "project/.codex/config.toml"],
            json!({ "command": program, "args": ["mcp"], "env_vars": passed_on, "tool_timeout_sec": 660 }),
            json!({ "url": url, "http_headers": headers, "tool_timeout_sec": 660 }),
            json!({ "url": url, "bearer_token_env_var": "SANDBOXD_TOKEN", "tool_timeout_sec": 660 }),
        ),
        (
            ["gemini", "mcpServers", ".gemini/settings.json", "project/.gemini/settings.json"],
            json!({ "command": program, "args": ["mcp"], "timeout": 660_000 }),
            json!({ "httpUrl": url, "headers": headers, "timeout": 660_000 }),
            json!({ "httpUrl": url, "headers": bearing("${SANDBOXD_TOKEN}"), "timeout": 660_000 }),
        ),
        (
            ["opencode", "mcp", ".config/opencode/opencode.json", "project/opencode.jsonc"],
            json!({ "type": "local", "command": [program, "mcp"], "timeout": 660_000 }),
            json!({ "type": "remote", "url": url, "headers": headers, "oauth": false, "timeout": 660_000 }),
            json!({ "type": "remote", "url": url, "headers": bearing("{env:SANDBOXD_TOKEN}"), "oauth": false, "timeout": 660_000 }),
        ),
        (
            ["zed", "context_servers", ".config/zed/settings.json", "project/.zed/settings.json"],
            json!({ "command": program, "args": ["mcp"], "timeout": 660 }),
            json!({ "url": url, "headers": headers, "timeout": 660 }),
            json!({ "command": "npx", "args": relay, "timeout": 660 }),
        ),
        (
            ["windsurf", "mcpServers", ".codeium/windsurf/mcp_config.json", ""],
            json!({ "command": program, "args": ["mcp"] }),
            json!({ "serverUrl": url, "headers": headers }),
            Value::Null,
        ),
    ];
    home.write("project/opencode.jsonc", "{}");
    for ([client, key, users_file, projects_file], command, remote, shared) in clients {
        let install = |options: &[&str]| home.ctl(&[&["mcp", "install", client], options].concat());
        for (scope, file, remote) in [("user", users_file, remote), ("project", projects_file, shared)] {
            if file.is_empty() {
                install(&["--scope", scope]).fails(1, "has no project settings");
                continue;
            }
            // A project's file is shared, so it has no path of this machine.
            let named = if scope == "project" { "sandboxctl" } else { program.to_str().unwrap() };
            let command: Value =
                command.to_string().replace(program.to_str().unwrap(), named).parse().unwrap();
            for (options, expected) in [(&[][..], &command), (&["--url", url], &remote), (&[], &command)] {
                install(&[&["--scope", scope], options].concat()).ok();
                assert_eq!(entry(&home, file, key), *expected, "{file}");
            }
        }
    }
    home.ctl(&["mcp", "install", "codex", "--timeout", "1h"]).ok();
    assert_eq!(entry(&home, ".codex/config.toml", "mcp_servers")["tool_timeout_sec"], 3960);
    for url in ["https://box.test/sse", "https://box.test/sse?workspace=ann"] {
        home.ctl(&["mcp", "install", "codex", "--url", url]).fails(1, "use the /mcp URL");
    }
}
