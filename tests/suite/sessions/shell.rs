//! What one `shell` call leaves for the next.

use super::*;

#[test]
fn the_folder_variables_functions_and_temporary_files_last_only_in_a_session() {
    let home = Home::new();
    let mut client = home.mcp(&[]);
    let setup =
        "mkdir -p 'a b'; cd 'a b'; export A=$'x\\n\\'\"y'; plain=(1 2); greet() { echo hi; }; unset USER; umask 077
        echo t >/tmp/t; echo h >~/h";
    let look =
        r#"pwd; printenv A; echo "${plain[1]} ${USER-unset}"; type -t greet; cat /tmp/t ~/h 2>&-; true"#;
    client.shell(setup);
    assert_eq!(client.shell(look), "/workspace\n sandbox\n");
    stdout(&mut client, setup);
    for _ in 0..3 {
        assert_eq!(stdout(&mut client, look), "/workspace/a b\nx\n'\"y\n2 unset\nfunction\nt\nh\n");
    }
    assert_eq!(stdout(&mut client, "cd -; unset A; unset -f greet; umask"), "/workspace\n0077\n");
    assert_eq!(
        stdout(
            &mut client,
            "echo ${A-unset}; declare -F greet; compgen -v __ | sort -u | grep -c saved; true"
        ),
        "unset\n0\n"
    );
}

#[test]
fn state_lasts_however_a_command_ends_and_its_options_do_not() {
    let home = Home::new();
    let mut client = home.mcp(&[]);
    for (n, (ending, status, printed)) in [
        ("exit 7", 7, ""),
        ("set -eu; false; echo not reached", 1, ""),
        ("trap 'echo bye' EXIT; (exit 3)", 3, "bye\n"),
        ("set -C; IFS=x; declare() { :; }; cd() { :; }; exec >/dev/null", 0, ""),
        ("unset -f declare cd", 0, ""),
    ]
    .into_iter()
    .enumerate()
    {
        let result =
            shell(&mut client, &format!("mkdir /tmp/{n}; builtin cd /tmp/{n}; export N={n}; {ending}"));
        assert_eq!(
            json!([result["exit_code"], result["stdout"], result["stderr"]]),
            json!([status, printed, ""]),
            "{ending}"
        );
        assert_eq!(stdout(&mut client, "false; echo $PWD $N $UNSET"), format!("/tmp/{n} {n}\n"), "{ending}");
    }
}

#[test]
fn a_command_gives_what_it_gives_outside_a_session() {
    let home = Home::new();
    let mut client = home.mcp(&[]);
    for command in [
        "true\nnonesuch",
        "set -x; echo a",
        "if then",
        "cat; echo $0 $# $SECONDS $-",
        "ls /proc/self/fd; umask; ulimit -n",
        "kill -TERM $$",
        "trap 'sleep 0.1; echo bye; exit 4' EXIT",
        "(exit 137)",
        "exec 4>/tmp/four 10>/tmp/ten; echo a >&4; echo b >&10; cat /tmp/four /tmp/ten",
        "trap 'echo failed' ERR; false",
        "echo a >/dev/stdout; echo b >/dev/stderr",
        "head -c 200000 /dev/zero | tr '\\0' x",
    ] {
        let [outside, inside] = [Value::Null, json!("s")].map(|session| {
            let result =
                client.call("shell", json!({ "command": command, "stdin": "in\n", "session": session }));
            ["outcome", "exit_code", "stdout", "stderr", "truncated"].map(|key| result[key].clone())
        });
        assert_eq!(inside, outside, "{command}");
    }
}

#[test]
fn a_command_never_runs_in_another_folder_without_a_word() {
    let home = Home::new();
    let mut client = home.mcp(&[]);
    let removed = succeeded(shell(&mut client, "touch precious; mkdir /tmp/a; cd /tmp/a; rmdir /tmp/a"));
    assert_eq!(removed["stderr"], "bash: /tmp/a is gone, so the next command starts in /workspace\n");
    stdout(&mut client, "mkdir /tmp/b; cd /tmp/b");
    succeeded(python(&mut client, "s", "import os; os.rmdir('/tmp/b')"));
    let refused = shell(&mut client, "rm -f ./*");
    assert_eq!(
        refused["stderr"],
        "bash: /tmp/b is gone, so this command was not run; the session is now in /workspace\n"
    );
    assert_eq!((&refused["exit_code"], &*stdout(&mut client, "ls; mkdir sub")), (&json!(1), "precious\n"));

    for _ in 0..2 {
        let result = client.call("shell", json!({ "command": "pwd", "cwd": "sub", "session": "s" }));
        assert_eq!(result["stdout"], "/workspace/sub\n");
    }
    assert_failed(
        &client.call("shell", json!({ "command": "pwd", "cwd": "no", "session": "s" })),
        "error",
        "status 1",
    );
    assert_eq!(stdout(&mut client, "pwd"), "/workspace/sub\n");
}

#[test]
fn a_timeout_or_cancellation_ends_that_command_and_no_earlier_job() {
    let home = Home::new();
    let mut client = home.mcp(&[]);
    let job = Sleeper::new();
    stdout(&mut client, &format!("export A=1; {} &", job.command()));
    let pid = job.await_start();
    for is_cancelled in [false, true] {
        let [own, leader, child] = [(); 3].map(|()| Sleeper::new());
        let command = format!(
            "({} &); setsid -w {} & {}; touch late",
            own.command(),
            leader.command(),
            child.command()
        );
        let arguments =
            json!({ "command": command, "session": "s", "timeout": if is_cancelled { 300 } else { 1 } });
        let id = client.begin("shell", arguments);
        if is_cancelled {
            let _ = [&own, &leader, &child].map(Sleeper::await_start);
            client.notify("notifications/cancelled", json!({ "requestId": id }));
        } else {
            let result = client.finish(id);
            assert_failed(&result, "timeout", "timed out after 1s");
            assert_eq!(result.get("notice"), None);
        }
        assert_eq!(stdout(&mut client, "echo $A; ls"), "1\n");
        [own, leader, child].iter().for_each(Sleeper::await_end);
        assert_eq!(job.pids(), [pid]);
    }
}

#[test]
fn what_jobs_print_comes_once_with_the_next_call_and_cannot_crowd_it_out() {
    let home = Home::new();
    let mut client = home.mcp(&[]);
    let mut between_calls = |job: &str, tool: &str, next: Value| {
        stdout(&mut client, &format!("(until [ -e go ]; do sleep 0.01; done; {job}; touch done) &"));
        client.shell("touch go; until [ -e done ]; do sleep 0.01; done; rm go done");
        let result = succeeded(client.call(tool, next));
        assert_eq!(stdout(&mut client, "true"), "");
        result
    };
    let echo = json!({ "command": "echo own", "session": "s" });
    let result = between_calls("echo out; echo err >&2", "shell", echo.clone());
    assert_eq!([&result["stdout"], &result["stderr"]], ["out\nown\n", "err\n"]);
    let result = between_calls(
        "echo out; echo err >&2",
        "run_python",
        json!({ "code": "print('own')", "session": "s" }),
    );
    assert_eq!(result["logs"], json!(["err", "out", "own"]));

    let result = between_calls("seq 200000", "shell", echo);
    let printed = result["stdout"].as_str().unwrap();
    assert!(printed.starts_with("1\n2\n") && printed.ends_with("\n200000\nown\n"), "{printed:.50}");
    assert!(printed.contains(" bytes left out ...]") && printed.len() <= 64 << 10, "{}", printed.len());
}

#[test]
fn a_session_that_has_filled_its_scratch_space_or_its_processes_can_clean_up() {
    let home = Home::new();
    let mut client = home.mcp_under("limits = { disk = '2MiB', inodes = 50, processes = 8 }");
    stdout(&mut client, "cd /tmp");
    assert_failed(
        &shell(&mut client, "for n in {1..200}; do head -c 1M /dev/zero >$n || last=1; done 2>&-; false"),
        "disk",
        "status 1",
    );
    assert_eq!(stdout(&mut client, "rm ./*; pwd"), "/tmp\n");

    let fill = "import subprocess; jobs = []
try:
    while len(jobs) < 20: jobs.append(subprocess.Popen(['sleep', '600']))
except BlockingIOError: pass";
    succeeded(python(&mut client, "s", fill));
    let refused = client.call("execute_code", json!({ "language": "python", "code": "", "session": "s" }));
    assert_failed(&refused, "refused", "the session has all the processes that it may (8)");
    succeeded(python(&mut client, "s", "for job in jobs: job.kill(); job.wait()"));
    succeeded(client.call("execute_code", json!({ "language": "python", "code": "", "session": "s" })));
}
