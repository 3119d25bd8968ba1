//! Code mode: upstream servers, their wrappers, search and skills.

mod calls;
mod config;
mod first_attempt;
mod guards;
mod oddities;
mod search;
mod servers;
mod skills;
mod toolchains;
mod wrappers;

use crate::support::*;

const CONFIG: &str = ".config/sandboxd/mcp_config.json";

/// Defines `attempt`, which gives a call's result, or else its exception's class and message.
const PRELUDE: &str = "
import asyncio
from runtime.mcp_client import call_mcp_tool
async def attempt(tool, arguments=None):
    try:
        return await call_mcp_tool(tool, arguments)
    except Exception as error:
        return f'{type(error).__name__}: {error}'
";

/// An entry for `mock.py`, which logs under `name`.
fn mock(home: &Home, name: &str, mode: &str) -> Value {
    let script = home.write("mock/mock.py", include_str!("mock.py"));
    json!({ "command": "/usr/bin/python3", "args": [script, home.write(&format!("mock/{name}.log"), ""), mode] })
}

fn configure(home: &Home, servers: Value) -> String {
    home.write(CONFIG, json!({ "mcpServers": servers }).to_string())
}

/// Makes `mock` the home's one server.
pub fn add_mock(home: &Home, mode: &str) {
    configure(home, json!({ "mock": mock(home, "mock", mode) }));
}

pub fn with_mock(mode: &str) -> Home {
    let home = Home::new();
    add_mock(&home, mode);
    home
}

/// How often a mock has logged `line`.
pub fn logged(home: &Home, name: &str, line: &str) -> usize {
    home.read(&format!("mock/{name}.log")).lines().filter(|each| *each == line).count()
}

/// A mock on a loopback port, and its address.
fn web_mock(home: &Home) -> (Running, String) {
    let entry = mock(home, "web", "http");
    let args = entry["args"].as_array().unwrap().iter().filter_map(Value::as_str);
    let server = home.command("/usr/bin/python3").args(args).start();
    let port =
        wait_for("its port", || Some(home.read("mock/web.log").strip_prefix("port ")?.trim().to_owned()));
    (server, format!("http://127.0.0.1:{port}"))
}

#[track_caller]
fn python(client: &mut Client, code: &str) -> Value {
    client.python(&format!("{PRELUDE}{code}"))
}

#[track_caller]
fn typescript(client: &mut Client, code: &str) -> Value {
    succeeded(client.call("run_typescript", json!({ "code": code })))["result"].take()
}
