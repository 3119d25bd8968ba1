//! `sandboxctl` is a small program, which leaves local work to the `sandboxd` beside it.

use std::fs;
use std::os::unix::fs::symlink;

use crate::support::*;

/// Copies these programs to a folder of the home, and returns the path of `sandboxctl` there.
fn install(home: &Home, folder: &str, programs: &[&str]) -> String {
    let sources = programs.iter().map(|name| places::program(name));
    home.command("cp").args(sources).arg(home.folder(folder)).run().ok();
    home.path(&format!("{folder}/sandboxctl"))
}

#[test]
fn alone_it_serves_a_daemons_client_and_names_what_local_work_lacks() {
    let home = Home::new();
    let _daemon = home.daemon();
    let alone = install(&home, "alone", &["sandboxctl"]);
    let ctl = |args: &[&str]| home.command(&alone).args(args).run();
    assert_eq!(ctl(&["exec", "--", "echo", "ran"]).ok(), "ran\n");
    assert_eq!(ctl(&["run", "python", "-c", "6 * 7"]).ok(), "42\n");
    Client::over_stdio(home.command(&alone).arg("mcp")).initialized();

    let lack =
        format!("this command needs {}, which cannot be run: No such file", home.path("alone/sandboxd"));
    ctl(&["policy", "list"]).fails(1, &lack);
    let result = ctl(&["exec", "--local", "--json", "--", "true"]).fails(125, &lack).json();
    assert_failed(&result, "setup_failed", &lack);

    symlink(places::program("sandboxd"), home.path("alone/sandboxd")).unwrap();
    assert_eq!(ctl(&["exec", "--local", "--", "echo", "ran"]).ok(), "ran\n");
}

#[test]
fn a_link_to_it_finds_sandboxd_beside_the_real_file() {
    let home = Home::new();
    symlink(places::program("sandboxctl"), home.path("box")).unwrap();
    assert_eq!(home.command(home.path("box")).args(["exec", "--", "echo", "ran"]).run().ok(), "ran\n");
}

#[test]
fn sandboxd_works_only_for_its_own_release() {
    let home = Home::new();
    let ours = env!("CARGO_PKG_VERSION");
    let list = |release| home.sandboxd(&[&format!("--needs-sandboxd-{release}"), "policy", "list"]).run();
    assert_has(&list(ours).ok(), "strict");
    list("9.0.0").fails(125, &format!("this is sandboxctl 9.0.0, but the sandboxd beside it is {ours}"));
}

#[test]
fn a_writable_view_cannot_change_either_program() {
    let home = Home::new();
    let ctl = install(&home, "project/bin", &["sandboxctl", "sandboxd"]);
    home.write("project/bin/other", "");
    let remove = "for name in other sandboxctl sandboxd; do rm bin/$name 2>&1; done; true";
    let said = home.command(ctl).args(["exec", "--here", "--write", "--", "bash", "-c", remove]).run().ok();
    assert_eq!(said.matches("Device or resource busy").count(), 2, "{said}");
    assert_eq!(home.list("project/bin"), ["sandboxctl", "sandboxd"]);
}

#[test]
fn a_forked_launcher_shows_nothing_of_the_command_line_or_the_environment() {
    let home = Home::new().env("CANARY", "secret");
    let script = "cat /proc/1/cmdline; echo ready; read -r";
    let mut running = home.sandboxctl(&["exec", "--", "bash", "-c", script]).start();
    running.await_stdout("ready");
    assert_eq!(running.stdout(), "sandboxd-init\0ready\n");

    let read = |pid, file| fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap();
    let [launcher] = children_of(running.pid())[..] else { panic!("it has one child") };
    assert_eq!(read(running.pid(), "comm"), "sandboxctl\n");
    assert_has(&read(running.pid(), "environ"), "CANARY=secret");
    let erased = read(launcher, "environ");
    // That of a launcher which was started afresh is empty.
    assert!(!erased.is_empty() && erased.bytes().all(|byte| byte == 0), "{erased:?}");
    running.write("\n");
    running.wait().ok();
}

#[test]
fn closed_standard_streams_are_empty_ones() {
    let home = Home::new();
    let _daemon = home.daemon();
    let script = r#""$0" exec -- bash -c 'cat; echo lost; echo kept >&2; exit 3' <&- >&-"#;
    let ran = home.command("/bin/bash").args(["-c", script]).arg(places::program("sandboxctl")).run();
    assert_eq!(ran.exits(3).stderr, "kept\n");
}

#[test]
fn a_stream_gets_a_thread_only_once_it_is_used() {
    let home = Home::new();
    let _daemon = home.daemon();
    let sleeper = Sleeper::new();
    let script = format!("{}; echo woken; read -r", sleeper.command());
    let mut running = home.sandboxctl(&["exec", "--", "bash", "-c", &script]).start();
    let tasks = format!("/proc/{}/task", running.pid());
    let asleep = sleeper.await_start();
    assert_eq!(home.list(&tasks).len(), 1);
    send_signal(asleep, nix::sys::signal::Signal::SIGINT);
    running.await_stdout("woken");
    assert_eq!(home.list(&tasks).len(), 2);
    running.write("\n");
    running.wait().ok();
}

/// These programs have their symbols.
mod checkout {
    use super::*;

    #[test]
    fn it_links_no_engine() {
        let [small, whole] =
            [env!("CARGO_BIN_EXE_sandboxctl"), env!("CARGO_BIN_EXE_sandboxd")].map(|program| {
                let symbols = Home::empty().command("nm").args(["--defined-only", program]).run().ok();
                assert_has(&symbols, "8sandboxd3cli4exec");
                symbols
            });
        assert_has(&small, " _Unwind_Resume\n");
        let modules = ["6engine", "3api", "6daemon", "6egress", "8upstream"];
        let parts = modules.map(|module| format!("8sandboxd{module}"));
        for part in parts.iter().map(String::as_str).chain(["sqlite3_open", "6rustls", "4rmcp", "9toml_edit"])
        {
            assert!(whole.contains(part), "sandboxd lacks {part}");
            assert_eq!(small.lines().find(|symbol| symbol.contains(part)), None);
        }
    }
}
