//! `sandboxctl exec --session`, `run --session` and `session`.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use super::*;

const IN_S: [&str; 2] = ["--session", "s"];

#[test]
fn they_need_a_daemon_and_say_how_to_start_one() {
    let home = Home::new();
    home.bash(&IN_S, "true")
        .fails(125, "a session needs a daemon, and none is running")
        .fails(125, "start one with `sandboxd &`");
    home.ctl(&["run", "--session", "s", "python", "-c", "1"]).fails(125, "a session needs a daemon");
    home.ctl(&["session", "list"]).fails(1, "a session needs a daemon");
    let _daemon = home.daemon();
    home.bash(&["--session", "s", "--here"], "true").fails(125, "leave out --local");
    home.bash(&["--session", "../s"], "true").fails(125, "its name is 1 to 64 letters");
    assert_eq!(home.ctl(&["session", "list", "--json"]).json(), json!([]));
}

#[test]
fn a_command_returns_while_its_jobs_go_on_and_what_they_print_is_kept() {
    let home = Home::new();
    let daemon = home.daemon();
    let job = "(until [ -e /tmp/go ]; do sleep 0.01; done; echo late; echo err >&2; touch /tmp/done) & echo now; exit 3";
    assert_eq!(home.bash(&IN_S, job).exits(3).stdout, "now\n");
    assert_eq!(home.bash(&IN_S, "touch /tmp/go; until [ -e /tmp/done ]; do sleep 0.01; done").ok(), "");
    let mut client = daemon.client();
    let mut printed = String::new();
    eventually("the job's output comes", || {
        let result = shell(&mut client, "true");
        printed.extend(["stdout", "stderr"].map(|key| result[key].as_str().unwrap().to_owned()));
        printed.contains("late\n") && printed.contains("err\n")
    });
}

#[test]
fn a_command_has_the_streams_signals_and_statuses_that_it_has_outside() {
    let home = Home::new();
    let daemon = home.daemon();
    let bytes = Vec::from_iter((0..3_000_001_u32).map(|n| (n ^ n >> 11) as u8));
    let ran = home.sandboxctl(&["exec", "--session", "s", "--", "cat"]).feed(bytes.clone()).exits(0);
    assert!(ran.raw_stdout == bytes, "{} bytes came back", ran.raw_stdout.len());
    home.ctl(&["exec", "--session", "s", "--", "nonesuch"]).fails(127, "nonesuch: command not found");
    home.bash(&["--session", "s", "--timeout", "200ms"], "touch /tmp/kept; sleep 600")
        .fails(124, "timed out");
    let script = r#""$0" exec --session s -- yes | head -n 1; echo "${PIPESTATUS[0]}""#;
    assert_eq!(
        home.command("/bin/bash").args(["-c", script]).arg(places::program("sandboxctl")).run().ok(),
        "y\n141\n"
    );

    let script = "trap 'exit 9' TERM; echo ready; sleep 600 & wait";
    let mut running = home.sandboxctl(&["exec", "--session", "s", "--", "bash", "-c", script]).start();
    running.await_stdout("ready");
    // It keeps no other call waiting.
    assert_eq!(stdout(&mut daemon.client(), "echo $((6 * 7))"), "42\n");
    running.signal(nix::sys::signal::Signal::SIGTERM);
    running.wait().exits(9);
}

#[test]
fn a_person_gets_a_terminal_with_job_control() {
    let home = Home::new();
    let _daemon = home.daemon();
    home.bash(&IN_S, "echo kept >/tmp/f").ok();
    let job = Sleeper::new();
    let mut command = home.command("/usr/bin/python3");
    command
        .args(["-c", "import pty, sys; print('status', pty.spawn(sys.argv[1:]) >> 8)"])
        .arg(places::program("sandboxctl"));
    let mut running = command.args(["exec", "--session", "s", "--", "bash"]).start();
    running.write("cat /tmp/f; tty; sh -c 'echo $((6 * 7)); exec sleep 600'\n");
    running.await_stdout("kept\r\n/dev/pts/0\r\n42\r\n");
    running.write("\x03");
    running.await_stdout("^C");
    running.write(&format!("{} & disown; exit 5\n", job.command()));
    running.await_stdout("status 5");
    job.await_start();
}

#[test]
fn run_keeps_variables_and_runs_scripts_inside() {
    let home = Home::new();
    let _daemon = home.daemon();
    home.ctl(&["run", "--session", "s", "python", "-c", "n = 6; open('/tmp/f', 'w').write('kept')"]).ok();
    assert_eq!(home.ctl(&["run", "python", "--session", "s", "-c", "n * 7"]).ok(), "42\n");
    let script = home.write("project/look.py", "print(open('/tmp/f').read())");
    assert_eq!(home.ctl(&["run", "--session", "s", &script]).ok(), "kept\n");
    home.ctl(&["run", &script]).fails(1, "No such file or directory");
}

#[test]
fn sessions_are_listed_and_closed() {
    let home = Home::new();
    let _daemon = home.daemon();
    let job = Sleeper::new();
    home.bash(&["--session", "s", "--workspace", "a"], &format!("{} &", job.command())).ok();
    home.bash(&["--session", "s", "--workspace", "b", "--policy", "strict"], "true").ok();
    let list = || {
        let sessions = home.ctl(&["session", "list", "--json"]).json();
        let row = |it: &Value| ["name", "workspace", "policy"].map(|key| it[key].as_str().unwrap()).join(" ");
        Vec::from_iter(sessions.as_array().unwrap().iter().map(row))
    };
    assert_eq!(list(), ["s a standard", "s b strict"]);
    assert_has(&home.ctl(&["session", "list"]).ok(), "NAME  WORKSPACE  POLICY");
    home.ctl(&["session", "close", "t"]).fails(1, "there is no live session named `t`");
    home.ctl(&["session", "close", "s"]).fails(1, "several workspaces have a session `s` (a, b)");
    assert_eq!(list().len(), 2);
    job.await_start();
    home.ctl(&["session", "close", "s", "--workspace", "a"]).ok();
    assert_eq!((list(), job.pids()), (vec!["s b strict".into()], vec![]));
}

#[test]
fn publish_reaches_a_server_inside_until_the_session_ends() {
    let home = Home::new();
    home.config("session_idle = '2s'");
    let daemon = home.daemon();
    home.ctl(&["session", "publish", "s", "8000"]).fails(1, "there is no live session named `s`");
    let server = "import socket, threading
def serve(server=socket.create_server(('127.0.0.1', 8000))):
    while True:
        with server.accept()[0] as client: client.sendall(client.makefile('rb').read().upper())
threading.Thread(target=serve, daemon=True).start()";
    let mut client = daemon.client();
    // A slow machine may let it expire before the port is published.
    let (mut publish, port) = wait_for("it is published", || {
        python(&mut client, "s", server);
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let mut publish = home.sandboxctl(&["session", "publish", "s", &format!("{port}:8000")]).start();
        eventually("it listens or fails", || {
            publish.stderr().contains("reaches port 8000") || publish.has_ended()
        });
        (!publish.has_ended()).then_some((publish, port))
    });
    for size in [5, 3_000_000] {
        let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
        stream
            .write_all(&vec![b'a'; size])
            .and_then(|()| stream.shutdown(std::net::Shutdown::Write))
            .unwrap();
        let mut answer = Vec::new();
        stream.read_to_end(&mut answer).unwrap();
        assert!(answer == vec![b'A'; size], "{} bytes came back", answer.len());
        // Longer than a session may be idle.
        std::thread::sleep(std::time::Duration::from_millis(1200));
    }
    home.ctl(&["session", "close", "s"]).ok();
    assert_has(&publish.wait().exits(0).stderr, "session `s` has ended");
}

mod as_root {
    use super::*;

    #[test]
    fn only_an_admin_reaches_another_callers_sessions() {
        let home = Home::new();
        home.config(&format!("socket_group = {OTHER_UID}"));
        let socket = home.path("mcp.sock");
        let _daemon = Daemon::start(home.sandboxd(&["--socket", &socket]), &socket);
        let theirs =
            |args: &[&str]| home.sandboxctl_as(OTHER_UID, &[&["--socket", &socket], args].concat()).run();
        let ours = |args: &[&str]| home.ctl(&[&["--socket", &socket], args].concat());
        ours(&["exec", "--session", "ours", "--", "true"]).ok();
        theirs(&["exec", "--session", "theirs", "--", "true"]).ok();
        let [us, them] = [ours(&["status", "--json"]), theirs(&["status", "--json"])]
            .map(|ran| ran.json()["caller"].take());
        let [us, them] = [us.as_str().unwrap(), them.as_str().unwrap()];

        theirs(&["session", "publish", "ours", "8000"]).fails(1, "there is no live session named `ours`");
        theirs(&["session", "close", "ours", "--caller", us]).fails(1, "admin");
        assert_eq!(ours(&["session", "list", "--json", "--caller", them]).json()[0]["name"], "theirs");
        ours(&["session", "close", "theirs", "--caller", them]).ok();
        assert_eq!(ours(&["status", "--json"]).json()["sessions"], json!(["ours"]));
    }
}
