//! The same checks, and the same view from inside, on each kind of start.

use crate::network::World;
use crate::support::*;
use crate::{endings, handlers, isolation, programs};

fn run_checks(run: &mut Started) {
    [isolation::every_run_is_new::ON_ANY_START, programs::ON_ANY_START, endings::ON_ANY_START]
        .concat()
        .iter()
        .for_each(|check| check(run));
}

#[test]
fn a_parked_sandbox_passes_the_cold_ones_checks() {
    let mut run = Started::new(Start::Parked, "");
    run_checks(&mut run);
    handlers::ON_ANY_START.iter().for_each(|check| check(&mut run));
}

#[test]
fn a_forked_sandbox_passes_the_cold_ones_checks() {
    let mut run = Started::new(Start::Forked, "");
    run_checks(&mut run);
    handlers::python_cases(&mut run);
}

/// Prints what a run can tell of its runner's process, but for figures of use and ids that are new each time.
const PORTRAIT: &str = "cd /proc/$(pgrep -P 1)
grep -E '^(Name|Umask|PPid|TracerPid|Uid|Gid|Groups|Cap|NoNewPrivs|Seccomp:|Spec|Cpus_|THP|SigIgn)' status
cut -d' ' -f5,6 mountinfo | sort; cat limits oom_score_adj uid_map gid_map setgroups cgroup personality
cat environ cmdline | tr '\\0' '\\n'; readlink cwd exe; stat -c %u:%g:%a . fd environ
stat -Lc %n:%F fd/[0-4]; ls -A /tmp /workspace /code /dev/shm";

#[test]
fn each_start_looks_the_same_from_inside() {
    let quoted = json!(PORTRAIT);
    let python = format!("{}\nsubprocess.run(['sh', '-c', {quoted}])\nportrait", include_str!("portrait.py"));
    let javascript = format!("require('child_process').execSync({quoted}, {{ stdio: 'inherit' }}); 1");
    let [cold, parked, forked] = Start::ALL.map(|start| {
        // Forced, so that a runner has taken every step ahead.
        let home = Home::new().env("SANDBOXD_TEST_START", format!("{start:?}").to_lowercase());
        home.start_as(start, "");
        let mut run = Started::on(start, &home, home.daemon());
        let filters = "int(status()['Seccomp_filters']) - int(status(1)['Seccomp_filters'])";
        let tells = run.probe(&format!("import os\n[os.getpid(), {filters}]"));
        assert_eq!(tells, json!([run.python_pid(), u8::from(start == Start::Forked)]));
        [
            run.call("run_python", json!({ "code": format!("pass\n{python}") })),
            run.primed(&python),
            run.call("run_javascript", json!({ "code": javascript })),
            run.call("shell", json!({ "command": format!("{PORTRAIT}; ls fd") })),
        ]
        .map(|result| {
            assert_has(&result, "Max open files");
            let result = succeeded(result);
            format!("{:#}", json!(["result", "logs", "stdout", "stderr", "denials"].map(|key| &result[key])))
        })
    });
    for (start, warm) in [("parked", parked), ("forked", forked)] {
        for (warm, cold) in warm.iter().zip(&cold) {
            let differences =
                Vec::from_iter(warm.lines().zip(cold.lines()).filter(|(warm, cold)| warm != cold));
            assert!(warm == cold, "{start} and cold: {differences:#?}");
        }
    }
}

#[test]
fn a_forked_child_has_the_relay_its_denials_are_named_and_its_time_is_limited() {
    let world = World::allowing(&[]);
    let network =
        "[network]\nallow = ['a.test:7']\nallow_private = ['127.0.0.1']\nhosts = { 'a.test' = '127.0.0.1' }";
    world.home.start_as(Start::Forked, network);
    let mut run = Started::on(Start::Forked, &world.home, world.daemon());
    let mut call = |code: &str| run.call("run_python", json!({ "code": code }));

    let echo = |port| {
        format!(
            "import socket\ns = socket.create_connection(('a.test', {port})); s.send(b'x'); s.recv(1).decode()"
        )
    };
    assert_eq!(succeeded(call(&echo(7)))["result"], "x");
    let refused = call(&echo(443));
    assert_failed(&refused, "error", "[Errno 13]");
    only_denial(&refused, "network", "a.test:443");

    // The template's own filter, which its child keeps, allows `setns` and names nothing.
    let calls = "import ctypes\nlibc = ctypes.CDLL(None, use_errno=True)
[(libc.setns(-1, 0), ctypes.get_errno()), (libc.ptrace(7, 9999, 0, 0), ctypes.get_errno())]";
    let result = succeeded(call(calls));
    assert_eq!(result["result"], json!([[-1, libc::EPERM], [-1, libc::EPERM]]));
    let mut names = denied(&result);
    names.sort();
    assert_eq!(names, ["syscall ptrace", "syscall setns"]);

    let late = run
        .call("run_python", json!({ "code": "print('early')\nimport time; time.sleep(600)", "timeout": 2 }));
    assert_failed(&late, "timeout", "2s");
    assert_eq!(late["logs"], json!(["early"]));
}
