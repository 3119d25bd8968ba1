//! The HTTP listener.

mod access;
mod bounds;
mod damage;
mod events;
mod floods;
mod install;
mod isolation;
mod lifetime;
mod oddities;
mod rest;
mod sessions;
mod tls;
mod tokens;
mod toolchains;
mod users;

use nix::sys::signal::Signal;

use crate::support::*;

fn call_message(id: u64, tool: &str, arguments: Value) -> Value {
    json!({ "jsonrpc": "2.0", "id": id, "method": "tools/call", "params": { "name": tool, "arguments": arguments } })
}

/// A client of `/sse`, past the handshake.
struct Stream {
    wire: Wire,
    endpoint: String,
}

impl Stream {
    #[track_caller]
    fn open(http: &Http) -> Self {
        Self::open_with(http, "")
    }

    #[track_caller]
    fn open_with(http: &Http, query: &str) -> Self {
        let mut wire = http.begin("GET", &format!("/sse{query}"), &[], "");
        assert_eq!(wire.head().header("content-type"), "text/event-stream");
        let (name, endpoint) = wire.event().unwrap();
        assert_eq!(name, "endpoint");
        let me = json!({ "name": "suite", "version": "0" });
        let hello = json!({ "protocolVersion": "2024-11-05", "capabilities": {}, "clientInfo": me });
        let mut stream = Self { wire, endpoint };
        stream.send(http, json!({ "jsonrpc": "2.0", "id": 0, "method": "initialize", "params": hello }));
        assert_eq!(stream.receive()["result"]["protocolVersion"], "2024-11-05");
        stream.send(http, json!({ "jsonrpc": "2.0", "method": "notifications/initialized" }));
        stream
    }

    /// Over several lines, as HTTP allows and the socket does not.
    #[track_caller]
    fn send(&self, http: &Http, message: Value) {
        assert_eq!(http.request("POST", &self.endpoint, &[], &format!("{message:#}")).status, 202);
    }

    #[track_caller]
    fn receive(&mut self) -> Value {
        serde_json::from_str(&self.wire.event().expect("an event").1).unwrap()
    }
}

/// Has the daemon take up `config`, or say `part` of why it does not.
#[track_caller]
fn reload(home: &Home, daemon: &Daemon, config: &str, part: &str) {
    let count = || daemon.process.stderr().matches(part).count();
    let before = count();
    home.config(config);
    daemon.process.signal(Signal::SIGHUP);
    eventually("the reload", || count() > before);
}
