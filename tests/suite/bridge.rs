//! `sandboxctl mcp` and `mcp install`, and which engine `sandboxctl` chooses.

use std::os::unix::net::UnixListener;

use nix::sys::signal::Signal;

use crate::support::*;

const TOOLS: [&str; 5] = ["run_python", "run_javascript", "run_typescript", "execute_code", "shell"];

#[test]
fn it_serves_by_itself_and_exits_at_the_end_of_its_input() {
    let home = Home::new();
    let mut client = home.mcp(&[]);
    let tools = client.tools();
    for name in TOOLS {
        let tool = tools.iter().find(|tool| tool["name"] == name).expect(name);
        assert_has(&tool["description"], "No network");
        assert_eq!(tool["inputSchema"]["properties"]["policy"]["enum"][0], "standard");
    }
    assert_eq!(client.python("1 + 1"), 2);
    assert_eq!(client.program().wait().exits(0).stderr, "");
}

#[test]
fn it_uses_a_daemon_that_answers_and_says_when_that_goes() {
    let (home, sleeper) = (Home::new(), Sleeper::new());
    let daemon = home.daemon();
    let mut client = home.mcp(&[]);
    client.begin("shell", json!({ "command": sleeper.command() }));
    let pid = sleeper.await_start();
    assert!(descendants_of(daemon.process.pid()).contains(&pid));
    daemon.process.signal(Signal::SIGKILL);
    assert_eq!(client.receive(), None);
    client.program().wait().fails(1, "closed the connection");
}

#[test]
fn pins_cannot_be_changed_by_a_call() {
    let home = Home::new();
    let _daemon = home.daemon();
    for engine in [&[][..], &["--local"]] {
        let mut client = home.mcp(&[engine, &["--policy", "standard", "--workspace", "mine"]].concat());
        let properties = &client.tools()[0]["inputSchema"]["properties"];
        assert_eq!([&properties["policy"], &properties["workspace"]], [&Value::Null; 2]);
        let mut call =
            |key: &str, value: &str| client.call("shell", json!({ "command": "touch ran", key: value }));
        assert_failed(&call("workspace", "other"), "refused", "pinned to `mine`");
        assert_failed(&call("policy", "strict"), "refused", "`strict`");
        succeeded(call("workspace", "mine"));
        assert!(home.workspace("mine").join("ran").exists() && !home.workspace("other").exists());
    }
    home.ctl(&["mcp", "--policy", "nonesuch"]).fails(1, "does not offer you a policy named `nonesuch`");
}

#[test]
fn descriptions_list_the_mounts() {
    let home = Home::new();
    home.write("project/data/f", "text");
    let mut client = home.mcp(&["--mount", "data:/data"]);
    assert_has(&client.tools()[0]["description"], "/data (read-only)");
    assert_eq!(client.shell("cat /data/f"), "text");
}

#[test]
fn a_named_socket_must_answer_but_a_stale_usual_one_is_passed_over() {
    let home = Home::new();
    drop(UnixListener::bind(home.socket()).unwrap());
    assert_eq!(home.status()["socket"], Value::Null);
    let socket = home.socket().display().to_string();
    home.ctl(&["--socket", &socket, "mcp"]).fails(1, "no daemon answers");
    let home = home.env("SANDBOXD_SOCKET", socket);
    home.bash(&[], "true").fails(125, "no daemon answers");
    home.bash(&["--local"], "true").ok();
}

#[test]
fn install_writes_a_command_that_works_for_each_client() {
    let home = Home::new();
    home.write("project/own.toml", "[env]\nFROM = \"own policy\"");
    for (client, scope, file, key) in [
        ("claude-desktop", "user", ".config/Claude/claude_desktop_config.json", "mcpServers"),
        ("claude-code", "user", ".claude.json", "mcpServers"),
        ("claude-code", "project", "project/.mcp.json", "mcpServers"),
        ("cursor", "user", ".cursor/mcp.json", "mcpServers"),
        ("vscode", "project", "project/.vscode/mcp.json", "servers"),
    ] {
        assert_has(
            &home.ctl(&["mcp", "install", client, "--scope", scope, "--policy", "own.toml"]).ok(),
            file,
        );
        let entry = &serde_json::from_str::<Value>(&home.read(file)).unwrap()[key]["sandboxd"];
        let args: Vec<String> = serde_json::from_value(entry["args"].clone()).unwrap();
        let mut command = home.command(entry["command"].as_str().unwrap());
        if scope == "project" {
            command.env("PATH", format!("{}:/usr/bin:/bin", places::program("").display()));
        } else {
            command.current_dir("/");
        }
        let mut client = Client::over_stdio(command.args(args)).initialized();
        assert_eq!(client.shell("echo $FROM"), "own policy\n");
    }
}

#[test]
fn install_refuses_a_policy_that_the_command_could_not_use() {
    let home = Home::new();
    home.policy("own", "");
    let install = |policy| home.ctl(&["mcp", "install", "cursor", "--policy", policy]);
    install("nope").fails(1, "there is no policy named `nope`");
    assert!(!home.list("").contains(&".cursor".into()));
    install("own").ok();

    let _daemon = home.daemon();
    install("own").fails(1, "the daemon does not offer you a policy named `own`");
    install("strict").ok();
    assert_has(&home.read(".cursor/mcp.json"), "strict");
}

#[test]
fn install_loses_nothing_and_leaves_a_broken_file_alone() {
    let (home, file) = (Home::new(), ".cursor/mcp.json");
    let other = "// mine\n    \"other\": { \"command\": \"x\", \"n\": 1.50 },";
    home.write(file, format!("{{\n  \"mcpServers\": {{\n    {other}\n  }},\n  \"theme\": \"dark\"\n}}\n"));
    home.ctl(&["mcp", "install", "cursor"]).ok();
    let once = home.read(file);
    for part in [other, "\"theme\": \"dark\"", "\"sandboxd\""] {
        assert_has(&once, part);
    }
    home.ctl(&["mcp", "install", "cursor"]).ok();
    assert_eq!(home.read(file), once);

    home.write(file, "{ broken");
    home.ctl(&["mcp", "install", "cursor"]).fails(1, "the file was left as it is");
    assert_eq!(home.read(file), "{ broken");
}

mod toolchains {
    use super::*;

    fn lists_and_calls_every_tool(sdk: Sdk) {
        let home = Home::new();
        let _daemon = home.daemon();
        for (mode, engine, is_new) in [("legacy", &["--local"][..], false), ("auto", &[], true)] {
            let program = places::program("sandboxctl");
            let version =
                sdk.calls_every_tool(&home, mode, &[&[program.to_str().unwrap(), "mcp"], engine].concat());
            assert_eq!(version == "2026-07-28", is_new, "{version}");
        }
    }

    #[test]
    fn the_python_sdk_lists_and_calls_every_tool() {
        lists_and_calls_every_tool(Sdk::Python);
    }

    #[test]
    fn the_typescript_sdk_lists_and_calls_every_tool() {
        lists_and_calls_every_tool(Sdk::TypeScript);
    }
}
