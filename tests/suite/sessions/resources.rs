//! What sessions cost, and which gives way.

use std::time::Duration;

use procfs::process::Process;

use super::*;

/// Waits until no process beneath the daemon has run for longer than a watchdog ever pauses.
#[track_caller]
pub fn await_sleep(daemon: &Daemon) {
    let switches = || {
        let statuses = descendants_of(daemon.process.pid())
            .into_iter()
            .filter_map(|pid| Process::new(pid).ok()?.status().ok());
        statuses.filter_map(|status| status.voluntary_ctxt_switches).collect::<Vec<_>>()
    };
    eventually("nothing wakes", || {
        let before = switches();
        std::thread::sleep(Duration::from_millis(1200));
        switches() == before
    });
}

#[test]
fn an_idle_session_does_not_wake_and_answers_when_called() {
    let home = Home::new();
    let daemon = home.daemon();
    let mut client = daemon.client();
    succeeded(python(&mut client, "s", "n = 1"));
    stdout(&mut client, "sleep 600 &");
    stdout(&mut client, "export N=2");
    await_sleep(&daemon);
    assert_eq!(
        (python(&mut client, "s", "n")["result"].take(), stdout(&mut client, "echo $N")),
        (json!(1), "2\n".into())
    );
}

/// Whether a process is one of a session's commands, and not a parked runner or a template.
fn has_spawner_beside(pid: i32) -> bool {
    let status = |pid| Process::new(pid).and_then(|process| process.status()).ok();
    let siblings = status(pid).map(|own| children_of(own.ppid)).unwrap_or_default();
    siblings.into_iter().filter_map(status).any(|sibling| {
        sibling.name == "sandboxd-init" && sibling.nspid.is_some_and(|pids| pids.ends_with(&[2]))
    })
}

#[test]
fn a_session_that_was_started_ahead_is_as_new_and_holds_no_workspace() {
    let (home, family) = (Home::new(), Family::new());
    let daemon = family.daemon(&home);
    let mut client = daemon.client();
    let waiting = || family.named("runner.py").into_iter().filter(|pid| has_spawner_beside(*pid)).count();
    let code = "import os; seen = [os.listdir('/tmp'), os.listdir(), 'n' in globals()]; n = open('/tmp/f', 'w'); seen";
    for round in 0..4 {
        if round >= 2 {
            eventually("one waits", || waiting() == 1);
        }
        if round == 3 {
            home.ctl(&["workspace", "rm", "default"]).ok();
        }
        let result = succeeded(python(&mut client, "s", code));
        assert_eq!((&result["result"], result.get("notice")), (&json!([[], [], false]), None));
        stdout(&mut client, "touch made; rm made");
        succeeded(close(&mut client, "s"));
    }
    daemon.process.signal(nix::sys::signal::Signal::SIGHUP);
    eventually("none waits", || waiting() == 0);
}

#[test]
fn sessions_count_by_what_they_use_and_the_longest_idle_gives_way() {
    let home = Home::new();
    home.config("memory_budget = '256MiB'");
    let daemon = home.daemon();
    let mut client = daemon.client();
    succeeded(python(&mut client, "s", "n = b'x' * (80 << 20)"));
    for n in 0..20 {
        succeeded(client.call("shell", json!({ "command": "true", "session": format!("small-{n}") })));
    }
    succeeded(python(&mut client, "second", "n = b'x' * (40 << 20)"));
    let used = || home.status()["session_memory_bytes"].as_u64().unwrap() >> 20;
    eventually("their use is known", || used() >= 140);
    assert_eq!(home.status()["sessions"].as_array().unwrap().len(), 22);

    succeeded(python(&mut client, "third", "n = b'x' * (70 << 20)"));
    eventually("one has gone", || home.status()["sessions"].as_array().unwrap().len() == 22);
    assert_eq!(python(&mut client, "second", "len(n) >> 20")["result"], 40);
    assert_lost(&mut client, "memory ran short");
}

#[test]
fn a_daemon_that_is_short_of_descriptors_refuses_a_session_and_goes_on() {
    let (home, family) = (Home::new(), Family::new());
    let daemon = Daemon::start(family.command(&home, &["--nofile=480"], "sandboxd"), home.socket());
    let mut client = daemon.client();
    let mut open = |n: usize| client.call("shell", json!({ "command": "true", "session": format!("s{n}") }));
    (0..20).for_each(|n| drop(succeeded(open(n))));
    assert_eq!(only_denial(&open(20), "limit", "max_sessions"), "raise the daemon's limit on open files");
    succeeded(open(0));
    assert_eq!(client.python("1"), 1);
}
