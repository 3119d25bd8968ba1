//! Bad input, and input at the edge of each limit in docs/reference/size-limits.md. None of it depends on who runs it, so the slow
//! tests run in one pass only.

mod edges;
mod generated;
mod imports;
#[path = "../../../src/property.rs"]
mod property;
mod reports;
mod upstream;

use crate::support::*;

/// A home whose one upstream server, `s`, is `server.py` with these tools, one to a page if `paged`.
fn serving(tools: &Value, paged: bool) -> Home {
    let home = Home::new();
    let (script, tools) =
        (home.write("s/server.py", include_str!("server.py")), home.write("s/tools", tools.to_string()));
    let args = [&*script, &tools, if paged { "paged" } else { "whole" }];
    let config = json!({ "mcpServers": { "s": { "command": "/usr/bin/python3", "args": args } } });
    home.write(".config/sandboxd/mcp_config.json", config.to_string());
    home
}
