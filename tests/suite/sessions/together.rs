//! Every tool enters the same sandbox.

use super::*;

#[track_caller]
fn javascript(client: &mut Client, code: &str) -> Value {
    succeeded(client.call("run_javascript", json!({ "code": code, "session": "s" })))["result"].take()
}

#[test]
fn a_web_app_is_written_edited_started_fetched_and_killed_in_separate_calls() {
    let home = Home::new();
    let mut client = home.mcp(&[]);
    let app = "from wsgiref.simple_server import make_server
def app(environ, start):
    start('200 OK', [])
    return [b'hello']
server = make_server('127.0.0.1', 8000, app)
open('/tmp/up', 'w')
server.serve_forever()
";
    succeeded(client.call("write_file", json!({ "path": "app.py", "content": app })));
    succeeded(client.call("edit_file", json!({ "path": "app.py", "old": "hello", "new": "edited" })));
    stdout(
        &mut client,
        "python3 app.py 2>/dev/null & echo $! >/tmp/pid; until [ -e /tmp/up ]; do sleep 0.01; done",
    );

    let fetch = "import urllib.request; urllib.request.urlopen('http://localhost:8000').read().decode()";
    assert_eq!(succeeded(python(&mut client, "s", fetch))["result"], "edited");
    assert_eq!(javascript(&mut client, "await (await fetch('http://127.0.0.1:8000')).text()"), "edited");
    assert_failed(&python(&mut client, "other", fetch), "error", "Connection refused");
    assert_failed(&client.call("run_python", json!({ "code": fetch })), "error", "Connection refused");

    javascript(&mut client, "process.kill(Number(Deno.readTextFileSync('/tmp/pid')))");
    stdout(&mut client, "while kill -0 $(</tmp/pid) 2>&-; do sleep 0.01; done");
    assert_failed(&python(&mut client, "s", fetch), "error", "Connection refused");
}

#[test]
fn the_shell_can_inspect_and_kill_an_interpreter_and_the_rest_lasts() {
    let home = Home::new();
    let mut client = home.mcp(&[]);
    let pid =
        succeeded(python(&mut client, "s", "import os; n = 1; os.chdir('/tmp'); os.getpid()"))["result"]
            .take();
    javascript(&mut client, "let n = 2");
    assert_eq!(
        stdout(&mut client, &format!("readlink /proc/{pid}/cwd; kill -STOP {pid}; kill -CONT {pid}")),
        "/tmp\n"
    );
    assert_eq!(python(&mut client, "s", "n")["result"], 1);
    stdout(&mut client, &format!("touch /tmp/kept; kill {pid}; while [ -e /proc/{pid} ]; do :; done"));
    assert_lost(&mut client, "it ended between calls");
    assert_eq!((javascript(&mut client, "n"), stdout(&mut client, "ls /tmp")), (json!(2), "kept\n".into()));
}

#[test]
fn an_interrupt_ends_what_this_call_started_and_no_earlier_job() {
    let home = Home::new();
    let (mut client, earlier, own) = (home.mcp(&[]), Sleeper::new(), Sleeper::new());
    let start =
        |job: &Sleeper| format!("import subprocess; job = subprocess.Popen('{}'.split())", job.command());
    succeeded(python(&mut client, "s", &start(&earlier)));
    // Not `job.wait()`, which loses the status if the interrupt comes just after it has reaped the job.
    let code = format!("import time; {}; time.sleep(170)", start(&own));
    let id = client.begin("run_python", json!({ "code": code, "session": "s" }));
    own.await_start();
    client.notify("notifications/cancelled", json!({ "requestId": id }));
    own.await_end();
    assert_eq!(
        (succeeded(python(&mut client, "s", "job.wait()"))["result"].take(), earlier.pids().len()),
        (json!(-2), 1)
    );
}

#[test]
fn an_asyncio_server_answers_between_calls() {
    let home = Home::new();
    let mut client = home.mcp(&[]);
    let code = "import asyncio
def greet(reader, writer): writer.write(b'hi\\n'); writer.close()
server = await asyncio.start_server(greet, '127.0.0.1', 8000)";
    succeeded(python(&mut client, "s", code));
    for _ in 0..2 {
        assert_eq!(stdout(&mut client, "cat </dev/tcp/127.0.0.1/8000"), "hi\n");
        assert_eq!(python(&mut client, "s", "await asyncio.sleep(0.01, 'slept')")["result"], "slept");
    }
}

#[test]
fn an_edited_module_is_read_again_once_it_has_left_the_cache() {
    let home = Home::new();
    let mut client = home.mcp(&[]);
    stdout(&mut client, "echo 'module.exports = 1' >m.js");
    assert_eq!(javascript(&mut client, "require('./m.js')"), 1);
    stdout(&mut client, "echo 'module.exports = 2' >m.js");
    assert_eq!(javascript(&mut client, "require('./m.js')"), 1);
    assert_eq!(
        javascript(&mut client, "delete require.cache[require.resolve('./m.js')]; require('./m.js')"),
        2
    );
}

#[test]
fn a_close_comes_after_earlier_calls_and_a_deletion_tells_those_that_wait() {
    let home = Home::new();
    let daemon = home.daemon();
    let mut client = daemon.client();
    let queue_two = |client: &mut Client, first: &str| {
        stdout(client, "cd /tmp; touch /workspace/file");
        let ids = [first, "pwd; ls /workspace"]
            .map(|command| client.begin("shell", json!({ "command": command, "session": "s" })));
        eventually("one waits", || home.status()["queued"] == 1);
        ids
    };
    let [_, second] = queue_two(&mut client, "until rm /workspace/go 2>&-; do sleep 0.01; done");
    let closing = client.begin("close_session", json!({ "session": "s" }));
    client.shell("touch go");
    assert_eq!(client.finish(second)["stdout"], "/tmp\nfile\n");
    succeeded(client.finish(closing));
    assert_eq!(home.status()["sessions"], json!([]));

    let job = Sleeper::new();
    let [first, second] = queue_two(&mut client, &job.command());
    job.await_start();
    home.ctl(&["workspace", "rm", "nonesuch", "default"]).fails(1, "nonesuch");
    assert_has(&client.finish(first)["notice"], "session `s` has ended");
    let result = client.finish(second);
    assert_eq!(result["stdout"], "/workspace\n");
    assert_has(&result["notice"], "its workspace was deleted");
}

#[test]
fn programs_run_inside_it_and_each_is_its_own() {
    let home = Home::new();
    let mut client = home.mcp(&[]);
    stdout(&mut client, "echo shared >/tmp/f");
    for (language, code, printed) in [
        (
            "python",
            "import sys\nprint(open('/tmp/f').read().strip(), input(), sys.argv[1])  # longer",
            "shared in a\n",
        ),
        ("python", "print(open(__file__).read())", "print(open(__file__).read())\n"),
        (
            "node",
            "console.log(require('fs').readFileSync('/tmp/f', 'utf8').trim(), process.argv[2])",
            "shared a\n",
        ),
        ("typescript", "import fs from 'node:fs'; console.log(fs.readFileSync(0, 'utf8') as string)", "in\n"),
        ("typescript", "import os from 'node:os'; console.log(os.hostname())", "sandbox\n"),
    ] {
        let arguments =
            json!({ "language": language, "code": code, "stdin": "in", "args": ["a"], "session": "s" });
        assert_eq!(succeeded(client.call("execute_code", arguments))["stdout"], printed, "{code}");
    }
    let failed =
        client.call("execute_code", json!({ "language": "python", "code": "exit(3)", "session": "s" }));
    assert_eq!((&failed["exit_code"], failed.get("notice")), (&json!(3), None));
    assert_eq!(succeeded(shell(&mut client, "touch made"))["files"], json!(["made"]));
}

#[test]
fn packages_arrive_in_a_running_session_even_where_no_workspace_lasts() {
    let registry = crate::packages::Registry::with("wheel('alpha', '1.0'); wheel('beta', '2.0')");
    registry.home.policy("brief", "packages.install = true");
    for policy in ["standard", "brief"] {
        let mut client = registry.home.mcp(&["--policy", policy]);
        stdout(&mut client, "! command -v alpha; (sleep 0.1; echo late; touch /tmp/done) &");
        let install = json!({ "package_manager": "pip", "package": "alpha", "session": "s" });
        succeeded(client.call("install_package", install));
        let result = succeeded(shell(&mut client, "until [ -e /tmp/done ]; do sleep 0.01; done; alpha"));
        assert_eq!(result["stdout"], "late\nalpha 1.0\n");
        let result = succeeded(python(&mut client, "s", "import alpha, beta"));
        assert_eq!(result["installed"], json!(["beta==2.0"]));
        assert_eq!(stdout(&mut client, "alpha; beta"), "alpha 1.0\nbeta 2.0\n");
    }
}

mod toolchains {
    use super::*;

    #[test]
    fn each_go_program_is_built_afresh() {
        let home = Home::with_go();
        let mut client = home.mcp(&[]);
        for word in ["first", "second"] {
            let code = format!("package main\nimport \"fmt\"\nfunc main() {{ fmt.Print(\"{word}\") }}");
            let result =
                client.call("execute_code", json!({ "language": "go", "code": code, "session": "s" }));
            assert_eq!(succeeded(result)["stdout"], word);
        }
        assert_eq!(stdout(&mut client, "go run /code/main.go"), "second");
    }

    #[test]
    fn a_session_gets_a_standard_library_that_was_built_after_it_began() {
        let home = Home::with_go();
        let is_built = |name: &String| name.starts_with("go-") && !name.contains('.');
        let built = home.list(".local/state/sandboxd/cache").into_iter().find(is_built).unwrap();
        let (built, aside) = (home.state().join("cache").join(built), home.state().join("cache/aside"));
        std::fs::rename(&built, &aside).unwrap();
        let mut client = home.mcp(&[]);
        stdout(&mut client, "echo kept >/tmp/f");
        std::fs::rename(&aside, &built).unwrap();
        let code = "package main\nimport \"os\"\nfunc main() { b, _ := os.ReadFile(\"/tmp/f\"); os.Stdout.Write(b) }";
        let result = client.call("execute_code", json!({ "language": "go", "code": code, "session": "s" }));
        assert_eq!(succeeded(result)["stdout"], "kept\n");
    }
}
