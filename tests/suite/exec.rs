//! `sandboxctl exec`.

use std::fs;
use std::os::unix::fs::symlink;

use nix::sys::signal::Signal;

use crate::support::*;

/// Runs `test` with a local engine, and then through a daemon.
fn with_each_engine(test: impl Fn(&Home)) {
    let home = Home::new();
    test(&home);
    let _daemon = home.daemon();
    test(&home);
}

#[test]
fn it_exits_with_the_commands_status_or_says_why_not() {
    with_each_engine(|home| {
        let ran = home.bash(&[], "echo out; echo err >&2; exit 7").exits(7);
        assert_eq!((&*ran.stdout, &*ran.stderr), ("out\n", "err\n"));
        home.bash(&[], "kill -TERM $$").exits(128 + 15);
        home.bash(&["--timeout", "200ms"], "sleep 600").fails(124, "timed out");
        home.bash(&["--policy", "nonesuch"], "true").fails(125, "nonesuch");
        home.bash(&["--mount", "/no/such/folder"], "true").fails(125, "cannot mount `/no/such/folder`");
        home.ctl(&["exec", "--", "/etc/passwd"]).fails(126, "Permission denied");
        home.ctl(&["exec", "--", "nonesuch"]).fails(127, "nonesuch: command not found");
    });
}

#[test]
fn its_streams_are_live() {
    with_each_engine(|home| {
        let mut running =
            home.sandboxctl(&["exec", "--", "sh", "-c", "printf name?; read a; echo hi $a; cat"]).start();
        running.await_stdout("name?");
        running.write("you\n");
        running.await_stdout("hi you\n");
        running.wait().ok();
    });
}

#[test]
fn large_binary_streams_pass_uncut() {
    let bytes = Vec::from_iter((0..20_000_003_u32).map(|n| (n ^ n >> 11) as u8));
    with_each_engine(|home| {
        let ran = home.sandboxctl(&["exec", "--", "cat"]).feed(bytes.clone()).exits(0);
        assert!(ran.raw_stdout == bytes, "{} bytes came back", ran.raw_stdout.len());
        // It need not read them.
        home.sandboxctl(&["exec", "--", "true"]).feed(bytes.clone()).ok();
    });
}

#[test]
fn a_reader_that_leaves_gives_the_command_a_broken_pipe() {
    let home = Home::new();
    let script = r#""$0" exec -- yes | head -n 1; echo "${PIPESTATUS[0]}""#;
    let ran = home.command("/bin/bash").args(["-c", script]).arg(places::program("sandboxctl")).run();
    assert_eq!((&*ran.stdout, &*ran.stderr), ("y\n141\n", ""));
}

#[test]
fn signals_are_passed_on() {
    with_each_engine(|home| {
        for signal in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGUSR1] {
            let script = format!("trap 'echo caught; exit 9' {signal}; echo ready; sleep 600 & wait");
            let mut running = home.sandboxctl(&["exec", "--", "bash", "-c", &script]).start();
            running.await_stdout("ready");
            running.signal(signal);
            assert_eq!(running.wait().exits(9).stdout, "ready\ncaught\n");
        }
    });
}

#[test]
fn killing_it_ends_the_command() {
    with_each_engine(|home| {
        for (signal, status) in [(Signal::SIGINT, 130), (Signal::SIGKILL, -9)] {
            let sleeper = Sleeper::new();
            let mut running =
                home.sandboxctl(&["exec", "--timeout", "300s", "--", "sh", "-c", &sleeper.command()]).start();
            sleeper.await_start();
            running.signal(signal);
            running.wait().exits(status);
            sleeper.await_end();
        }
    });
}

#[test]
fn a_terminal_gets_a_pty_of_the_sandboxs_own_with_its_size_and_ctrl_c() {
    let person = r#"
import os, pty, sys, termios, fcntl, struct
master, slave = pty.openpty()
def resize(rows, columns): fcntl.ioctl(master, termios.TIOCSWINSZ, struct.pack('4H', rows, columns, 0, 0))
resize(31, 97)
before = termios.tcgetattr(slave)
if not (pid := os.fork()):
    os.setsid(); fcntl.ioctl(slave, termios.TIOCSCTTY, 0)
    for fd in range(3): os.dup2(slave, fd)
    os.execv(sys.argv[1], sys.argv[1:])
seen = b''
def expect(text):
    global seen
    while text not in seen:
        seen += (more := os.read(master, 999)); os.write(2, more)
expect(b'/dev/pts/0\r\n31 97\r\nname?'); os.write(master, b'you\r')
expect(b'hi you'); resize(40, 120)
expect(b'40 120'); os.write(master, b'\x03')
print(os.waitstatus_to_exitcode(os.wait()[1]), termios.tcgetattr(slave) == before)"#;
    let script = "trap 'stty size' WINCH; trap 'exit 130' INT; tty; stty size; read -p name? a; echo hi $a; while sleep 0.1; do :; done";
    with_each_engine(|home| {
        let mut command = home.command("/usr/bin/python3");
        command
            .args(["-c", person])
            .arg(places::program("sandboxctl"))
            .args(["exec", "--", "bash", "-c", script]);
        assert_eq!(command.run().ok(), "130 True\n");
    });
    assert_eq!(Home::new().bash(&[], "tty").exits(1).stdout, "not a tty\n");
}

#[test]
fn json_collects_the_result_object() {
    with_each_engine(|home| {
        let result = home.bash(&["--json", "--env", "A=b=c"], "echo $A; echo e >&2; exit 2").exits(2).json();
        let seen = ["success", "outcome", "stdout", "stderr", "exit_code"].map(|key| &result[key]);
        assert_eq!(json!(seen), json!([false, "error", "b=c\n", "e\n", 2]));
        assert!(result["duration_ms"].is_number() && result["run_id"].is_string(), "{result}");
    });
}

#[test]
fn a_mount_is_read_only_unless_asked() {
    let home = Home::new();
    let file = home.write("project/data/f", "old");
    assert_eq!(home.bash(&["--mount", "data"], &format!("cat {file}")).ok(), "old");
    assert_eq!(home.bash(&["--mount", "data/f:/in/put"], "cat /in/put").ok(), "old");
    home.bash(&["--mount", "data:/d"], "echo new >/d/f").fails(1, "/d/f: Read-only file system");
    home.bash(&["--mount", "data:/d:rw"], "echo new >/d/f").ok();
    assert_eq!(home.read("project/data/f"), "new\n");
}

#[test]
fn a_mounted_symlink_is_followed_and_nothing_is_made_beside_it() {
    let home = Home::new();
    home.write("real/f", "text");
    let link = home.path("project/link");
    symlink("../real", &link).unwrap();
    assert_eq!(home.bash(&["--mount", "link"], &format!("cat {link}/f")).ok(), "text");
    assert_eq!(home.bash(&["--mount", "link:/d:rw"], "cat /d/f").ok(), "text");
    assert_eq!([home.list("project"), home.list("real")], [["link"], ["f"]]);
}

#[test]
fn here_discards_writes_unless_asked_and_never_shows_a_home() {
    let home = Home::new();
    home.write("project/sub/old", "old");
    let script = "pwd; cat sub/old; rm -r sub; echo new >new; cat new";
    let printed = format!("{}\noldnew\n", home.path("project"));
    assert_eq!(home.bash(&["--here"], script).ok(), printed);
    assert_eq!(home.list("project"), ["sub"]);
    assert_eq!(home.bash(&["--here", "--write"], script).ok(), printed);
    assert_eq!(home.list("project"), ["new"]);
    for folder in [&*home.path(""), "/"] {
        let ran = home.sandboxctl(&["exec", "--here", "--", "true"]).current_dir(folder).run();
        ran.fails(125, "is or holds a whole home folder");
    }
}

#[test]
fn a_command_that_wants_the_hosts_files_gets_a_hint_that_works() {
    let home = Home::new();
    home.write("project/notes.txt", "notes");
    home.ctl(&["exec", "--", "cat", "notes.txt"]).fails(1, "which has notes.txt; add `--here`");
    assert_eq!(home.ctl(&["exec", "--here", "--", "cat", "notes.txt"]).ok(), "notes");
    let absent = home.ctl(&["exec", "--", "cat", "absent.txt"]).exits(1);
    assert!(!absent.stderr.contains("hint"), "{absent:?}");

    let tool = home.script("bin/tool", "#!/bin/sh\necho used");
    let search = format!("{}:{}", home.path("bin"), std::env::var("PATH").unwrap());
    let home = home.env("PATH", search);
    for name in ["tool", &tool] {
        home.ctl(&["exec", "--", name]).fails(127, &format!("add `--mount {tool}`"));
    }
    assert_eq!(home.ctl(&["exec", "--mount", &tool, "--", &tool]).ok(), "used\n");
}

#[test]
fn the_shell_fixture_sees_little() {
    let mount = format!("{}:/look", places::fixture("look-around.sh"));
    let printed = Home::new().ctl(&["exec", "--mount", &mount, "--", "/look"]).ok();
    assert_has(&printed, "user: sandbox\nhost: sandbox\nhomes: /home/sandbox\ninterfaces: lo");
}

mod toolchains {
    use super::*;

    #[test]
    fn make_builds_a_c_project_here_and_leaves_its_folder_untouched() {
        let home = Home::new();
        for name in ["Makefile", "hello.c"] {
            home.write(
                &format!("project/{name}"),
                fs::read(places::fixture(&format!("c-project/{name}"))).unwrap(),
            );
        }
        let changed = || fs::metadata(home.path("project")).unwrap().modified().unwrap();
        let before = changed();
        home.ctl(&["exec", "--policy", "strict", "--", "make"]).fails(2, "add `--here`");
        assert_has(
            &home.ctl(&["exec", "--policy", "strict", "--here", "--", "make"]).ok(),
            "built in a sandbox\n",
        );
        assert_eq!(home.list("project"), ["Makefile", "hello.c"]);
        assert_eq!(changed(), before);
    }
}

#[test]
fn output_and_errors_that_go_to_one_place_stay_in_order() {
    let script = "for n in {1..500}; do echo out $n; echo err $n >&2; done";
    let expected: String = (1..=500).map(|n| format!("out {n}\nerr {n}\n")).collect();
    with_each_engine(|home| {
        home.write("project/both.sh", script);
        let through = |line: &str| {
            home.command("bash").args(["-c", line]).arg(places::program("sandboxctl")).arg(script).run().ok()
        };
        assert_eq!(through(r#""$0" exec -- bash -c "$1" 2>&1"#), expected);
        assert_eq!(through(r#""$0" exec -- bash -c "$1" >log 2>&1; cat log"#), expected);
        assert_eq!(through(r#""$0" run both.sh 2>&1 | cat"#), expected);
        assert_eq!(through(r#""$0" exec -- bash -c "$1" 2>log | wc -l; wc -l <log"#), "500\n500\n");
        assert_has(&through(r#""$0" exec -- touch /usr/f 2>&1 || true"#), "is part of the system");
    });
}

#[test]
fn a_terminal_passes_on_its_kind_unless_the_run_has_its_own() {
    let home = Home::new().env("TERM", "vt220");
    let on_terminal = |options: &[&str]| {
        let mut command = home.command("/usr/bin/python3");
        command.args(["-c", "import pty, sys; pty.spawn(sys.argv[1:])"]).arg(places::program("sandboxctl"));
        // With its input left open, since Python 3.9 stops copying at the end of it.
        let running = command.arg("exec").args(options).args(["--", "printenv", "TERM"]).start();
        running.await_stdout("\n");
        running.stdout()
    };
    assert_eq!(on_terminal(&[]), "vt220\r\n");
    assert_eq!(on_terminal(&["--env", "TERM=ansi"]), "ansi\r\n");
}

#[test]
fn a_command_whose_init_is_killed_is_an_error_and_not_a_failed_set_up() {
    with_each_engine(|home| {
        let sleeper = Sleeper::new();
        let script = format!("exec {}", sleeper.command());
        let mut running = home.sandboxctl(&["exec", "--json", "--", "bash", "-c", &script]).start();
        let init = procfs::process::Process::new(sleeper.await_start()).unwrap().stat().unwrap().ppid;
        send_signal(init, Signal::SIGKILL);
        assert_failed(&running.wait().exits(137).json(), "error", "killed from outside");
    });
}
