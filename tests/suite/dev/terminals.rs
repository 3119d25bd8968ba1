//! How a command ends at a terminal, and in CI.

use crate::support::*;

/// Waits for each text and types its answer, and prints all that was shown. The terminal's settings must be put back.
const PERSON: &str = r#"
import json, os, pty, sys, termios
pid, master = pty.fork()
if not pid:
    before = termios.tcgetattr(0)
    os.spawnv(os.P_WAIT, sys.argv[2], sys.argv[2:])
    os._exit(termios.tcgetattr(0) != before)
steps, seen = json.loads(sys.argv[1]), b''
try:
    while more := os.read(master, 999):
        seen += more
        if steps and steps[0][0].encode() in seen: os.write(master, steps.pop(0)[1].encode())
except OSError: pass
sys.stdout.buffer.write(seen)
sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))"#;

#[track_caller]
pub fn at_terminal(home: &Home, args: &[&str], steps: &[(&str, &str)]) -> String {
    let mut command = home.command("/usr/bin/python3");
    command.args(["-c", PERSON, &json!(steps).to_string()]).arg(places::program("sandboxctl"));
    command.args(args).run().ok()
}

fn alone_and_in_a_session(test: impl Fn(&Home, &[&str])) {
    let home = Home::new();
    test(&home, &[]);
    let _daemon = home.daemon();
    test(&home, &["--session", "s"]);
}

#[test]
fn a_timeout_sends_sigterm_and_then_sigkill() {
    alone_and_in_a_session(|home, options| {
        let options = [options, &["--timeout", "2s"]].concat();
        // The trap runs only once `sleep` has had the signal too.
        let script = "trap 'echo tidied' TERM; while :; do sleep 60; done";
        assert_eq!(home.bash(&options, script).fails(124, "timed out after 2s").stdout, "tidied\n");
    });
}

#[test]
fn the_modes_that_a_killed_program_left_on_are_undone() {
    alone_and_in_a_session(|home, options| {
        let show =
            |script| at_terminal(home, &[&["exec"], options, &["--", "bash", "-c", script]].concat(), &[]);
        let shown = show(r"printf '\e[?1049h\e[?25l\e[?1002hdrawn'; kill -KILL $$");
        assert_has(&shown, "drawn\x1b[?25h\x1b[?1002l\x1b[?1049l");
        assert_eq!(show("echo plain"), "plain\r\n");
    });
}

#[test]
fn a_terminal_can_have_a_timeout_of_its_own() {
    let home = Home::new();
    assert_has(&home.ctl(&["policy", "show", "dev"]).ok(), "terminal_timeout = \"none\"");
    home.policy("brief", "extends = 'dev'\nlimits = { timeout = '100ms', terminal_timeout = 'none' }");
    let command = |options: &[&'static str]| {
        [&["exec", "--policy", "brief"], options, &["--", "sh", "-c", "sleep 1; echo ended"]].concat()
    };
    assert_eq!(at_terminal(&home, &command(&[]), &[]), "ended\r\n");
    assert_has(&at_terminal(&home, &command(&["--timeout", "200ms"]), &[]), "timed out after 200ms");
    home.ctl(&command(&[])).fails(124, "timed out after 100ms");
    assert_eq!(home.ctl(&command(&["--timeout", "none"])).ok(), "ended\n");
}

#[test]
fn n_leaves_standard_input_to_the_caller() {
    alone_and_in_a_session(|home, options| {
        let feed = |flag: &str| {
            let mut shell = home.command("sh");
            shell.args(["-c", &format!("\"$0\" exec {flag} {} -- wc -l; cat", options.join(" "))]);
            shell.arg(places::program("sandboxctl")).feed("line\n").ok()
        };
        assert_eq!([feed("-n"), feed("")], ["0\nline\n", "1\n"]);
    });
}

#[test]
fn json_is_printed_whatever_goes_wrong() {
    let home = Home::new();
    for (args, status, error) in [
        ("exec --json --policy absent true", 125, "no policy named `absent`"),
        ("exec --json --session s true", 125, "a session needs a daemon"),
        ("exec --json --mount absent true", 125, "cannot mount"),
        ("exec --json --timeout soon true", 2, "is not a time"),
        ("run --json absent.py", 125, "absent.py"),
        ("run --json python", 2, "needs --file"),
    ] {
        let result = home.ctl(&Vec::from_iter(args.split(' '))).exits(status).json();
        assert_eq!(result["success"], false, "{args}");
        assert_has(&result["error"], error);
    }
}
