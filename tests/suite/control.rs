//! The control protocol between `sandboxctl` and a daemon, and what each says to another version of the other.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::{UnixListener, UnixStream};

use crate::support::*;

const RELEASE: &str = env!("CARGO_PKG_VERSION");

/// Runs `sandboxctl` against a mock daemon that gives one reply. Returns the run, and all that the mock was sent.
fn against_mock(home: &Home, args: &[&str], reply: &Value) -> (Ran, Vec<Value>) {
    let socket = home.path("mock.sock");
    let listener = UnixListener::bind(&socket).unwrap();
    let reply = format!("{reply}\n");
    let mock = std::thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        let lines = BufReader::new(stream.try_clone().unwrap()).lines().map_while(Result::ok);
        let mut received = Vec::new();
        for line in lines {
            received.push(serde_json::from_str(&line).unwrap());
            if received.len() == 1 {
                stream.write_all(reply.as_bytes()).unwrap();
            }
        }
        received
    });
    let ran = home.ctl(&[&["--socket", &socket], args].concat());
    // Ends the mock's wait, if `sandboxctl` never connected.
    drop(UnixStream::connect(&socket));
    std::fs::remove_file(&socket).unwrap();
    (ran, mock.join().unwrap())
}

/// A connection of a mock `sandboxctl`, which has sent its opening.
fn open(daemon: &Daemon, pinned: Value, wants: Value) -> Client {
    let mut client = Client::connect(&daemon.socket);
    let opening = json!({ "sandboxctl": { "pinned": pinned, "wants": wants } });
    client.send_raw(format!("{opening}\n").as_bytes());
    client
}

/// The daemon's one reply, after which it must close the connection.
fn only_reply(mut client: Client) -> Value {
    let reply = client.receive_line().unwrap();
    assert_eq!(client.receive_line(), None);
    serde_json::from_str(&reply).unwrap()
}

fn rpc_error(code: i32, message: &str) -> Value {
    json!({ "jsonrpc": "2.0", "id": null, "error": { "code": code, "message": message } })
}

#[test]
fn a_client_names_both_releases_and_the_fix() {
    let home = Home::new();
    let script = home.write("script.py", "print(1)");
    let daemons = [
        (
            json!({ "Mismatch": { "protocol": 99, "release": "9.0.0" } }),
            "9.0.0 (protocol 99)",
            "use the sandboxctl of the daemon's release, or restart the daemon from this one",
        ),
        (
            rpc_error(-32600, "not a request"),
            "0.1.0 (protocol 0)",
            "restart the daemon, so that it runs the same release",
        ),
    ];
    for (reply, daemon, fix) in daemons {
        let told = format!(
            "error: this is sandboxctl {RELEASE} (protocol 1), but the daemon is sandboxd {daemon}\n\n\
             hint: {fix}; or use --local to run without it\n"
        );
        for (args, status) in [
            (&["history"][..], 1),
            (&["workspace", "list"], 1),
            (&["exec", "--", "true"], 125),
            (&["run", &script], 125),
        ] {
            let (ran, received) = against_mock(&home, args, &reply);
            assert_eq!(ran.exits(status).stderr, told, "{args:?}");
            // The version comes with the request, and nothing follows that a daemon could take for MCP.
            assert_eq!(received.len(), 1);
            let version = &received[0]["sandboxctl"]["wants"]["Control"]["version"];
            assert_eq!(*version, json!({ "protocol": 1, "release": RELEASE }));
        }
    }
    let (ran, _) = against_mock(&home, &["history", "--json"], &json!({ "History": { "Ok": [] } }));
    assert_eq!(ran.ok(), "[]\n");
}

#[test]
fn a_client_passes_on_why_a_daemon_is_full() {
    let (ran, _) = against_mock(&Home::new(), &["history"], &rpc_error(-32000, "too many connections"));
    assert_eq!(ran.exits(1).stderr, "error: too many connections\n");
}

#[test]
fn a_daemon_does_nothing_for_another_protocol() {
    let home = Home::new();
    let daemon = home.daemon();
    let ask = |protocol: u32, request: &Value| {
        let version = json!({ "protocol": protocol, "release": "9.0.0" });
        only_reply(open(&daemon, json!({}), json!({ "Control": { "version": version, "request": request } })))
    };
    let create = json!({ "Tokens": { "Create": { "name": "canary", "given": null } } });
    let mismatch = json!({ "Mismatch": { "protocol": 1, "release": RELEASE } });
    assert_eq!(ask(99, &create), mismatch);
    assert_eq!(ask(99, &json!({ "NotYetInvented": 1 })), mismatch);

    let unversioned = only_reply(open(&daemon, json!({}), create.clone()));
    let told =
        format!("this is sandboxctl 0.1.0 (protocol 0), but the daemon is sandboxd {RELEASE} (protocol 1)");
    assert_eq!(unversioned["Tokens"]["Err"]["message"], told);
    let exec = only_reply(open(&daemon, json!({}), json!({ "Exec": {} })));
    assert_failed(&exec["Ended"][0], "refused", &told);
    assert_eq!(home.ctl(&["token", "list", "--json"]).json(), json!([]));

    // Another release of the same protocol is served.
    assert!(ask(1, &create)["Tokens"]["Ok"]["Created"].is_string());
    assert_eq!(home.ctl(&["token", "list", "--json"]).json()[0]["name"], "canary");
}

#[test]
fn mcp_and_status_need_no_version() {
    let home = Home::new();
    let daemon = home.daemon();
    assert_eq!(only_reply(open(&daemon, json!({}), json!("Status")))["Status"]["version"], RELEASE);
    let mut client = open(&daemon, json!({ "workspace": "mine" }), json!("Mcp")).initialized();
    assert_eq!(client.python("6 * 7"), 42);
    assert_failed(&client.call("list_files", json!({ "workspace": "other" })), "refused", "pinned to `mine`");

    // Pins that cannot be read must not leave the connection without any.
    let unreadable = only_reply(open(&daemon, json!({ "policy": ["strict"] }), json!("Mcp")));
    assert_eq!(unreadable["Mismatch"]["protocol"], 1);

    let (_, received) = against_mock(&home, &["status"], &json!({}));
    assert_eq!(received[0]["sandboxctl"]["wants"], "Status");
    let (_, received) = against_mock(&home, &["run", "python", "-c", "1"], &json!({}));
    assert_eq!(received[0]["sandboxctl"]["wants"], "Mcp");
}

mod checkout {
    use std::collections::BTreeSet;
    use std::fs;
    use std::path::Path;

    use crate::support::places;

    /// The files under `folder` whose code names the module `engine` or `api`.
    fn engine_users(folder: &Path) -> BTreeSet<String> {
        let mut found = BTreeSet::new();
        for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            if path.is_dir() {
                found.extend(engine_users(&path));
                continue;
            }
            let code = fs::read_to_string(&path).unwrap();
            // The last two are the library's re-exports.
            let paths =
                ["engine::", "api::", "crate::engine", "crate::api", "crate::Engine", "crate::Request"];
            if paths.iter().any(|name| code.contains(name)) {
                found.insert(path.strip_prefix(places::source("src/cli")).unwrap().display().to_string());
            }
        }
        found
    }

    #[test]
    fn only_a_local_engine_needs_the_engines_code() {
        assert_eq!(Vec::from_iter(engine_users(&places::source("src/cli"))), ["local.rs", "options.rs"]);
    }
}
