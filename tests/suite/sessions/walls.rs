//! A session has the walls and the limits of a run.

use super::*;

#[test]
fn it_has_every_wall_of_a_run() {
    for test in crate::isolation::every_run_is_new::ON_ANY_START {
        let mut run = Started::new(Start::Cold, "");
        run.session = Some("s");
        test(&mut run);
    }
}

#[test]
fn its_spawner_shows_nothing_and_outlasts_all_signals_but_one() {
    let mut run = Started::new(Start::Cold, "");
    run.session = Some("s");
    let seen = run.probe(
        "import os
def look(pid):
    files = [attempt(lambda: open(f'/proc/{pid}/{name}', 'rb').read()) for name in ['environ', 'maps']]
    return files + [attempt(os.readlink, f'/proc/{pid}/{name}') for name in ['exe', 'cwd', 'fd/0']]
[look('self'), look(2), status(2)['CapPrm'], status(2)['Seccomp']]",
    );
    assert_eq!(seen, json!([vec!["ok"; 5], vec!["EACCES"; 5], "0000000000000000", "2"]));
    let client = &mut run.client;
    stdout(client, "touch /tmp/kept; kill -TERM -1; kill -HUP 2; kill -STOP 2");
    assert_eq!(stdout(client, "ls /tmp"), "kept\n");
    assert_has(&shell(client, "kill -KILL 2; sleep 600")["notice"], "session `s` has ended");
    let next = succeeded(shell(client, "ls /tmp"));
    assert_has(
        &next["notice"],
        "session `s` started afresh, without its earlier variables: killed by SIGKILL",
    );
    assert_eq!(next["stdout"], "");
}

#[test]
fn the_memory_limit_is_for_all_of_its_processes_together() {
    let home = Home::new();
    let mut client = home.mcp_under("limits.memory = '128MiB'");
    let hold = |name| {
        format!("python3 -c \"b = b'x' * (80 << 20); open('/tmp/{name}', 'w'); input()\" < <(sleep 600) &")
    };
    stdout(&mut client, &format!("{} until [ -e /tmp/a ]; do sleep 0.01; done", hold("a")));
    let result = shell(&mut client, &format!("{} sleep 600", hold("b")));
    assert_failed(&result, "memory", "128MiB");
    assert_eq!(result["notice"], "session `s` has ended, and its variables are lost");
    assert_has(&succeeded(shell(&mut client, "true"))["notice"], "128MiB");
}

#[test]
fn a_job_that_wakes_long_after_the_last_call_is_held_to_the_limits() {
    let home = with_small_limits();
    let daemon = home.daemon();
    let mut client = daemon.client();
    let fifo = home.workspace("default").join("go");
    for (hog, cause) in [
        ("python3 -c \"b = b'x' * (300 << 20); __import__('time').sleep(600)\"", "memory"),
        ("for name in a b c; do head -c 4M /dev/zero >$name; done; sleep 600", "disk"),
    ] {
        succeeded(shell(&mut client, &format!("mkfifo go; (read <go; {hog}) &")));
        resources::await_sleep(&daemon);
        std::fs::write(&fifo, "\n").unwrap();
        eventually("the session ends", || home.status()["sessions"] == json!([]));
        client.shell("rm -f go a b c");
        assert_has(&shell(&mut client, "true")["notice"], cause);
    }
}

#[test]
fn a_calls_own_terms_never_restart_it() {
    let home = Home::new();
    let _daemon = home.daemon();
    let bash = |options: &[&str], script| home.bash(&[&["--session", "s"], options].concat(), script);
    bash(&["--memory", "256MiB"], "echo kept >/tmp/f").ok();
    assert_eq!(bash(&["--env", "A=1"], "echo $A $(</tmp/f)").ok(), "1 kept\n");
    assert_eq!(bash(&[], "echo ${A-unset}; cat /sys/fs/cgroup/memory.max").ok(), "unset\n268435456\n");
    bash(&["--memory", "128MiB"], "true")
        .fails(125, "session `s` has a memory limit of 256MiB, so it cannot be held to 128MiB");
    assert_eq!(bash(&[], "cat /tmp/f").ok(), "kept\n");
}
