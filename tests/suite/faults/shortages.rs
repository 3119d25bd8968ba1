//! A daemon that lacks disk, descriptors or a reader.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::net::UnixStream;

use super::*;

/// A daemon whose state folder is a small tmpfs, which only it has mounted.
struct SmallDisk {
    daemon: Daemon,
    registry: Registry,
    ballast: String,
}

impl SmallDisk {
    fn new() -> Self {
        let registry = Registry::with("");
        // With no floor to speak of, writes meet the disk's own end.
        registry.configure("min_free_disk = '1B'");
        let (home, disk) = (&registry.home, registry.home.folder("disk"));
        let mut command = home.staged(&format!("own_namespaces(); tmpfs('{disk}', '16m')"), "sandboxd");
        command.args(["--state-dir", &format!("{disk}/state"), "--socket"]).arg(home.socket());
        let daemon = Daemon::start(command, home.socket());
        Self { ballast: format!("/proc/{}/root{disk}/ballast", daemon.process.pid()), daemon, registry }
    }

    /// Leaves this many bytes free.
    fn fill(&self, free: u64) {
        let mut file = File::options().create(true).append(true).open(&self.ballast).unwrap();
        let full = (0..20).find_map(|_| file.write_all(&vec![0; 1 << 20]).err()).expect("the disk is small");
        assert_eq!(full.kind(), std::io::ErrorKind::StorageFull);
        file.set_len(file.metadata().unwrap().len() - free).unwrap();
    }

    fn empty(&self) {
        fs::remove_file(&self.ballast).unwrap();
    }
}

#[test]
fn a_full_disk_loses_nothing_and_can_be_cleared() {
    let disk = SmallDisk::new();
    let (home, mut client) = (&disk.registry.home, disk.daemon.client());
    for workspace in ["default", "old"] {
        succeeded(
            client.call("write_file", json!({ "path": "a", "content": "kept", "workspace": workspace })),
        );
    }
    assert_eq!(client.python("1 + 1"), 2);
    // Whatever follows a reply could free a page.
    home.ctl(&["workspace", "list"]).ok();
    home.ctl(&["history"]).ok();
    disk.fill(0);

    let large = "x".repeat(1 << 20);
    assert_failed(
        &client.call("write_file", json!({ "path": "a", "content": large })),
        "disk",
        "nearly full",
    );
    let result = client.call("shell", json!({ "command": "head -c 1M /dev/zero >b" }));
    assert_has(&result["stderr"], "Permission denied");
    assert_has(&result["denials"], "the host's disk is nearly full");
    let result = client.call("shell", json!({ "command": "true", "workspace": "new" }));
    assert_failed(&result, "setup_failed", "cannot open workspace `new`: No space left on device");
    assert!(!home.ctl(&["workspace", "list"]).ok().contains("new"));
    assert_eq!(client.python("open('a').read()"), "kept");
    assert_eq!(succeeded(client.call("run_javascript", json!({ "code": "6 * 7" })))["result"], 42);
    home.ctl(&["workspace", "rm", "old"]).ok();

    disk.empty();
    succeeded(client.call("write_file", json!({ "path": "a", "content": large, "workspace": "new" })));
    let last = succeeded(client.call("shell", json!({ "command": "cat a" })));
    assert_eq!(last["stdout"], "kept");
    assert_eq!(home.ctl(&["history", "--json", "-n", "1"]).json()[0]["run_id"], last["run_id"]);
}

#[test]
fn an_install_that_fills_the_disk_is_never_used() {
    let (disk, mut random) = (SmallDisk::new(), seeded(0));
    let mut client = disk.daemon.client();
    assert_eq!(client.python("1 + 1"), 2);
    for round in 0..setting("SANDBOXD_TEST_KILLS", 10) / 5 {
        let name = format!("round{round}");
        let arguments = json!({ "code": publish(&disk.registry, &name), "workspace": name });
        // The install needs about 700 KiB, and its bytecode comes last.
        disk.fill(random.u64(300..800) << 10);
        assert_whole_or_absent(client.call("run_python", arguments.clone()), &name);
        disk.empty();
        assert_whole(client.call("run_python", arguments));
        disk.registry.home.ctl(&["clear-cache"]).ok();
    }
}

/// Descriptors in flight count against a launcher's limit too, and for its whole uid, which other tests share.
/// So one test gives the daemon a uid of its own, and the other lowers the daemon's limit alone.
mod as_root {
    use super::*;

    #[test]
    fn under_a_low_descriptor_limit_the_pool_and_idle_connections_leave_room_for_calls() {
        let home = Home::empty();
        home.command("chown").args(["-R", "61004:61004"]).arg(home.path("")).run().ok();
        let mut command = home.command("setpriv");
        command.args(["--reuid=61004", "--regid=61004", "--clear-groups", "prlimit", "--nofile=96"]);
        command.arg(places::program("sandboxd"));
        let daemon = Daemon::start(command, home.socket());
        let mut client = daemon.client();
        // Each would have a sandbox parked, and those must not keep all the descriptors.
        for n in 0..20 {
            succeeded(client.call("shell", json!({ "command": "true", "workspace": format!("w{n}") })));
        }

        // Idle connections cannot take what calls need.
        let idle = Vec::from_iter((0..48).map(|_| UnixStream::connect(&daemon.socket).unwrap()));
        assert_has(&std::io::read_to_string(&idle[47]).unwrap(), "a caller may have at most 16 connections");
        assert_eq!(client.python("1 + 1"), 2);
    }

    #[test]
    fn at_the_descriptor_limit_calls_fail_with_the_cause_and_then_work_again() {
        let (home, family) = (Home::new(), Family::new());
        home.config("policies = ['standard', 'network']\nmax_parked = 2");
        let daemon = family.daemon(&home);
        let (baseline, mut client) = (Baseline::of(&daemon), daemon.client());
        assert_eq!(client.python("1 + 1"), 2);

        // As the limit falls, the calls fail at one step after another.
        let limit = |soft: usize| {
            let options = [format!("--pid={}", daemon.process.pid()), format!("--nofile={soft}:")];
            home.command("prlimit").args(options).run().ok();
        };
        let mut failures = 0;
        for n in 0..44 {
            limit(96 - 2 * n);
            let (tool, policy) = (["shell", "run_python"][n % 2], ["standard", "network"][n / 2 % 2]);
            let code = if tool == "shell" {
                json!({ "command": "true", "policy": policy })
            } else {
                json!({ "code": "1", "policy": policy })
            };
            for id in [(); 2].map(|()| client.begin(tool, code.clone())) {
                let result = client.finish(id);
                if result["success"] == false {
                    assert_has(&result["error"], "Too many open files");
                    failures += 1;
                }
            }
        }
        assert_ne!(failures, 0);

        limit(96);
        eventually("the backlog is taken", || home.ctl(&["status"]).status == 0);
        eventually("the daemon has seen them go", || descriptors(daemon.process.pid()).len() < 48);
        assert_eq!(daemon.client().python("1 + 1"), 2);
        drop(client);
        baseline.assert_nothing_left(&home, &family, &daemon);
    }
}

mod as_user {
    use super::*;

    /// A program that has sent a call `count` times, and reads nothing.
    fn deaf(daemon: &Daemon, mut call: Value, count: u64) -> UnixStream {
        call["_meta"] = json!({ "sandboxd/whole": true });
        let mut stream = UnixStream::connect(&daemon.socket).unwrap();
        let me = json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": { "name": "", "version": "" } });
        let requests = [("initialize", &me)].into_iter().chain((0..count).map(|_| ("tools/call", &call)));
        let line = |(id, (method, params))| json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params });
        let lines: String = requests.enumerate().map(|request| format!("{}\n", line(request))).collect();
        stream.write_all(lines.as_bytes()).unwrap();
        stream
    }

    #[test]
    fn a_client_that_never_reads_holds_up_no_other_and_is_cut_off() {
        let (home, family) = (Home::new(), Family::new());
        let daemon = family.daemon(&home);
        let (baseline, mut client) = (Baseline::of(&daemon), daemon.client());
        client.python(r"open('a.png', 'wb').write(b'\x89PNG\r\n\x1a\n'.ljust(3 << 20))");

        let behind = deaf(&daemon, json!({ "name": "read_file", "arguments": { "path": "a.png" } }), 5);
        eventually("its calls are done", || home.ctl(&["history", "--json"]).json()[5].is_object());
        assert_eq!(client.python("1 + 1"), 2);
        let replies = std::io::BufRead::lines(std::io::BufReader::new(behind)).take(6);
        assert_eq!(replies.filter(|line| line.as_ref().unwrap().len() > 4 << 20).count(), 5);

        let large = json!({ "name": "run_python", "arguments": { "code": "'x' * 4_190_000" } });
        let _hopeless = deaf(&daemon, large, 20);
        daemon.await_log("hanging up on a client");
        assert_eq!(client.python("1 + 1"), 2);
        drop(client);
        baseline.assert_nothing_left(&home, &family, &daemon);
    }
}
