//! `sandboxctl policy learn`.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::process::Stdio;

use crate::support::*;

fn learn(home: &Home, within: &str, script: &str) -> Ran {
    home.ctl(&["policy", "learn", "--within", &home.folder(within), "--", "bash", "-c", script])
}

/// Runs it at a terminal, agreeing where `agrees` says so. Returns the questions too.
fn learn_at_terminal(home: &Home, script: &str, agrees: fn(&str) -> bool) -> (Ran, Vec<String>) {
    let pty = nix::pty::openpty(None, None).unwrap();
    let mut command = home.command("setsid");
    command
        .arg("--ctty")
        .arg(places::program("sandboxctl"))
        .args(["policy", "learn", "--", "bash", "-c", script]);
    let mut running = Running::spawn(command.stdin(pty.slave).stdout(Stdio::piped()).stderr(Stdio::piped()));
    let (asked, questions) = std::sync::mpsc::channel();
    let mut terminal = File::from(pty.master);
    std::thread::spawn(move || {
        let (mut shown, mut chunk) = (String::new(), [0; 4096]);
        while let Ok(count @ 1..) = terminal.read(&mut chunk) {
            shown += &String::from_utf8_lossy(&chunk[..count]);
            if let Some((_, question)) =
                shown.strip_suffix("? [y/N] ").and_then(|text| text.rsplit_once("Allow "))
            {
                asked.send(question.to_owned()).unwrap();
                terminal.write_all(if agrees(question) { b"y\n" } else { b"\n" }).unwrap();
                shown.clear();
            }
        }
    });
    (running.wait(), questions.try_iter().collect())
}

#[track_caller]
fn assert_policy(printed: &str, tables: &str) {
    let expected = format!("extends = 'strict'\n{tables}");
    assert_eq!(printed.parse::<toml::Table>().unwrap(), expected.parse().unwrap());
}

#[test]
fn prints_the_narrowest_policy_under_which_the_command_works() {
    let home = Home::new();
    let second = home.write("data/second", "canary");
    let first = home.write("data/first", &second);
    home.write("data/unused", "");
    let out = home.folder("data/out");
    let script = format!("set -e; next=$(<{first}); text=$(<$next); echo $text >{out}/new");
    let policy = learn(&home, "data", &script).ok();
    assert_policy(&policy, "[filesystem]\nread = ['~/data/first', '~/data/second']\nwrite = ['~/data/out']");

    fs::remove_file(format!("{out}/new")).unwrap();
    home.bash(&["--policy", &home.write("learned.toml", policy)], &script).ok();
    assert_eq!(home.read("data/out/new"), "canary\n");
}

#[test]
fn a_command_that_needs_nothing_gets_strict() {
    assert_policy(&learn(&Home::new(), "data", "python3 -c pass").ok(), "");
}

#[test]
fn nothing_beyond_the_roots_is_granted_even_through_a_symlink() {
    let home = Home::new();
    let (secret, link) = (home.write("other/secret", "canary"), format!("{}/link", home.folder("data")));
    std::os::unix::fs::symlink(&secret, &link).unwrap();
    let ran = learn(&home, "data", &format!("cat {secret} {link} || echo >{secret}")).exits(1);
    assert_policy(&ran.stdout, "");
    assert_has(&ran.stderr, &format!("not granted: writing {secret}"));
    assert!(!ran.stderr.contains("canary"), "{}", ran.stderr);
    assert_eq!(home.read("other/secret"), "canary");
}

#[test]
fn neither_a_whole_home_nor_our_config_is_ever_proposed() {
    let home = Home::new();
    let (top, config) = (home.path(""), home.config(""));
    let script = format!("ls {top}; cat {config}; touch {top}/new");
    assert_policy(&learn(&home, "", &script).exits(1).stdout, "");
    let (ran, questions) = learn_at_terminal(&home, &script, |_| false);
    assert_policy(&ran.exits(1).stdout, "");
    assert!(!questions.iter().any(|question| question.contains(&top)), "{questions:?}");
    assert!(!fs::exists(home.path("new")).unwrap());
}

#[test]
fn a_person_decides_each_widening() {
    let home = Home::new();
    let (wanted, secret) = (home.write("data/wanted", ""), home.write("data/secret", "canary"));
    let script = format!(
        "cat {secret}; cat {wanted} && python3 -c 'import ctypes; exit(ctypes.CDLL(None).ptrace(0, 0, 0, 0))'"
    );
    let (ran, questions) =
        learn_at_terminal(&home, &script, |asked| asked.ends_with("wanted") || asked.ends_with("ptrace"));
    assert!(!ran.stderr.contains("canary"), "{}", ran.stderr);
    assert_policy(&ran.ok(), "filesystem.read = ['~/data/wanted']\nsyscalls.allow = ['ptrace']");
    assert_eq!(
        questions,
        [format!("reading {secret}"), format!("reading {wanted}"), "the system call ptrace".into()]
    );
}

#[test]
fn what_runtimes_look_for_by_habit_is_not_granted() {
    let ran = Home::new().ctl(&["policy", "learn", "--within", "/etc", "--", "python3", "-c", "pass"]);
    assert_policy(&ran.ok(), "");
}

#[test]
fn with_no_terminal_and_no_roots_nothing_runs() {
    let home = Home::new();
    let ran = home
        .command("setsid")
        .arg(places::program("sandboxctl"))
        .args(["policy", "learn", "--", "true"])
        .run();
    assert_has(&ran.stderr, "--within DIR");
    assert_eq!((ran.status != 0, home.ctl(&["history", "--json"]).json()), (true, json!([])));
}
