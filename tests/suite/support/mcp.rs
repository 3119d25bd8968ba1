//! An MCP client that works a line at a time, so that it can also misbehave.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};

use super::{PATIENCE, Running, Value, json, succeeded};

/// Hangs up when dropped.
pub struct Client {
    pub peer: Peer,
    lines: Receiver<String>,
    /// Messages that arrived while a reply was awaited.
    pub unclaimed: Vec<Value>,
    last_id: u64,
}

pub enum Peer {
    Socket(UnixStream),
    Program(Running),
}

impl Client {
    /// Connects, and says nothing yet.
    pub fn connect(socket: &Path) -> Self {
        let stream = UnixStream::connect(socket).unwrap();
        Self::new(stream.try_clone().unwrap(), Peer::Socket(stream))
    }

    /// Starts a stdio server, and says nothing yet.
    pub fn over_stdio(command: &mut Command) -> Self {
        let (replies, theirs) = std::io::pipe().unwrap();
        let program = Running::spawn(command.stdin(Stdio::piped()).stdout(theirs).stderr(Stdio::piped()));
        // The command holds our copy of the pipe, which would keep its end from being seen.
        command.stdout(Stdio::null());
        Self::new(replies, Peer::Program(program))
    }

    fn new(replies: impl Read + Send + 'static, peer: Peer) -> Self {
        let (sender, lines) = channel();
        std::thread::spawn(move || {
            BufReader::new(replies).lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        Self { peer, lines, unclaimed: Vec::new(), last_id: 0 }
    }

    #[track_caller]
    pub fn initialized(mut self) -> Self {
        let me = json!({ "name": "suite", "version": "0" });
        let hello = json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": me });
        let reply = self.request("initialize", hello);
        assert_eq!(reply["result"]["serverInfo"]["name"], "sandboxd", "{reply}");
        self.notify("notifications/initialized", json!({}));
        self
    }

    /// The stdio server's process.
    pub fn program(&mut self) -> &mut Running {
        let Peer::Program(program) = &mut self.peer else { panic!("this client has a socket") };
        program
    }

    /// Sends exactly these bytes.
    pub fn send_raw(&mut self, bytes: &[u8]) {
        match &mut self.peer {
            Peer::Socket(stream) => stream.write_all(bytes).unwrap(),
            Peer::Program(program) => program.child.stdin.as_mut().unwrap().write_all(bytes).unwrap(),
        }
    }

    /// Closes the sending side only.
    pub fn half_close(&mut self) {
        match &mut self.peer {
            Peer::Socket(stream) => stream.shutdown(Shutdown::Write).unwrap(),
            Peer::Program(program) => drop(program.child.stdin.take()),
        }
    }

    pub fn notify(&mut self, method: &str, params: Value) {
        self.send_raw(
            format!("{}\n", json!({ "jsonrpc": "2.0", "method": method, "params": params })).as_bytes(),
        );
    }

    /// Sends a request and returns its id.
    pub fn send(&mut self, method: &str, params: Value) -> u64 {
        self.last_id += 1;
        let request = json!({ "jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params });
        self.send_raw(format!("{request}\n").as_bytes());
        self.last_id
    }

    /// The next message, or `None` once the server has closed.
    #[track_caller]
    pub fn receive(&mut self) -> Option<Value> {
        let line = self.receive_line()?;
        Some(serde_json::from_str(&line).unwrap_or_else(|error| panic!("{error}: {line:.400}")))
    }

    /// The same, as text.
    #[track_caller]
    pub fn receive_line(&mut self) -> Option<String> {
        match self.lines.recv_timeout(PATIENCE) {
            Ok(line) => Some(line),
            Err(RecvTimeoutError::Disconnected) => None,
            Err(RecvTimeoutError::Timeout) => panic!("the server says nothing"),
        }
    }

    /// Adds to `unclaimed` all that a server sent before it died, but for a line that it did not finish.
    pub fn receive_all(&mut self) {
        self.unclaimed.extend(self.lines.iter().filter_map(|line| line.parse::<Value>().ok()));
    }

    /// The whole JSON-RPC reply to request `id`.
    #[track_caller]
    pub fn reply(&mut self, id: u64) -> Value {
        loop {
            if let Some(place) = self.unclaimed.iter().position(|message| message["id"] == id) {
                return self.unclaimed.remove(place);
            }
            let message = self.receive().expect("the server closed without a reply");
            self.unclaimed.push(message);
        }
    }

    #[track_caller]
    pub fn request(&mut self, method: &str, params: Value) -> Value {
        let id = self.send(method, params);
        self.reply(id)
    }

    /// The tools' definitions.
    #[track_caller]
    pub fn tools(&mut self) -> Vec<Value> {
        self.request("tools/list", json!({}))["result"]["tools"].as_array().expect("a list of tools").clone()
    }

    /// Starts a tool call as a program does, to be ended with [`Self::finish`].
    pub fn begin(&mut self, tool: &str, arguments: Value) -> u64 {
        let meta = json!({ "sandboxd/whole": true });
        self.send("tools/call", json!({ "name": tool, "arguments": arguments, "_meta": meta }))
    }

    /// Starts one as a model's client does.
    pub fn begin_for_model(&mut self, tool: &str, arguments: Value) -> u64 {
        self.send("tools/call", json!({ "name": tool, "arguments": arguments }))
    }

    /// The result object that a model gets, if it has no picture.
    #[track_caller]
    pub fn call_for_model(&mut self, tool: &str, arguments: Value) -> Value {
        let id = self.begin_for_model(tool, arguments);
        self.finish(id)
    }

    /// A call's result object, after checking that the reply's three forms of it agree.
    #[track_caller]
    pub fn finish(&mut self, id: u64) -> Value {
        let reply = self.reply(id);
        let (result, object) = (&reply["result"], &reply["result"]["structuredContent"]);
        let text = result["content"][0]["text"].as_str().unwrap_or_else(|| panic!("no result: {reply}"));
        assert_eq!(&serde_json::from_str::<Value>(text).unwrap(), object);
        assert_eq!(result["isError"], object["success"] == false);
        object.clone()
    }

    /// Calls a tool and returns its result object.
    #[track_caller]
    pub fn call(&mut self, tool: &str, arguments: Value) -> Value {
        let id = self.begin(tool, arguments);
        self.finish(id)
    }

    /// The `result` of Python code, which must succeed.
    #[track_caller]
    pub fn python(&mut self, code: &str) -> Value {
        succeeded(self.call("run_python", json!({ "code": code })))["result"].take()
    }

    /// Like [`Self::python`], with the helpers of `probe.py` defined.
    #[track_caller]
    pub fn probe(&mut self, code: &str) -> Value {
        self.python(&super::with_probe(code))
    }

    /// The `stdout` of a shell command, which must succeed.
    #[track_caller]
    pub fn shell(&mut self, command: &str) -> String {
        succeeded(self.call("shell", json!({ "command": command })))["stdout"]
            .as_str()
            .unwrap_or_default()
            .into()
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        // The reading thread holds a copy of the socket, so closing ours would not hang up.
        if let Peer::Socket(stream) = &self.peer {
            let _ = stream.shutdown(Shutdown::Both);
        }
    }
}
