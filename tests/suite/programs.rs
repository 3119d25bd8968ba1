//! Ordinary programs that must simply run, under `strict` too.

use crate::support::*;

/// The output of a call under `strict`, which must succeed and be refused nothing.
#[track_caller]
fn output(run: &mut Started, tool: &str, arguments: Value) -> String {
    let result = succeeded(run.call(tool, arguments));
    assert_eq!((&result["denials"], &result["stderr"]), (&Value::Null, &json!("")), "{result:#}");
    result["stdout"].as_str().unwrap().into()
}

#[track_caller]
fn program(run: &mut Started, language: &str, code: &str) -> String {
    output(run, "execute_code", json!({ "language": language, "code": code }))
}

#[track_caller]
fn shell(run: &mut Started, command: &str) -> String {
    output(run, "shell", json!({ "command": command }))
}

on_any_start!(
    process_pools_map_a_function_of_the_script,
    asyncio_is_woken_by_a_thread,
    sqlite_keeps_a_write_ahead_log,
    proc_self_and_the_stream_devices_work,
    webassembly_runs_in_deno,
    a_client_reaches_a_server_on_the_runs_own_loopback,
    the_user_time_zones_alternatives_and_unicode_work,
    programs_get_their_arguments_and_input_and_give_their_status,
    git_and_tar_work,
    javascript_tests_run_and_a_failed_one_fails,
);

fn process_pools_map_a_function_of_the_script(run: &mut Started) {
    let code = "
import concurrent.futures, multiprocessing
def square(n): return n * n
def main():
    with concurrent.futures.ProcessPoolExecutor() as pool:
        found = [sum(pool.map(square, range(4)))]
    for method in 'fork', 'spawn', 'forkserver':
        with multiprocessing.get_context(method).Pool(2) as pool:
            found.append(sum(pool.map(square, range(4))))
    return found
";
    assert_eq!(run.python(code), json!([14, 14, 14, 14]));
    let guarded = format!("{code}if __name__ == '__main__': print(main())");
    assert_eq!(program(run, "python", &guarded), "[14, 14, 14, 14]\n");
}

fn asyncio_is_woken_by_a_thread(run: &mut Started) {
    let code = "import asyncio, time\nawait asyncio.to_thread(time.sleep, 0.1)\nprint('woken')";
    assert_eq!(program(run, "python", code), "woken\n");
}

fn sqlite_keeps_a_write_ahead_log(run: &mut Started) {
    let code = "
import sqlite3
db = sqlite3.connect('a.db')
print(*db.execute('pragma journal_mode = wal').fetchone())
db.executescript('create table t (n); insert into t values (1), (2)')
print(*sqlite3.connect('a.db').execute('select sum(n) from t').fetchone())";
    assert_eq!(program(run, "python", code), "wal\n3\n");
}

fn git_and_tar_work(run: &mut Started) {
    let script = "set -e; git init -q r; cd r; echo a >f; git add f; git commit -qm first; cd ..
        tar czf r.tgz r; mkdir copy; tar xzf r.tgz -C copy; git clone -q copy/r again; git -C again log --format=%s";
    assert_eq!(shell(run, script), "first\n");
}

#[test]
fn thread_pools_are_sized_to_the_limits() {
    let home = Home::new();
    home.policy("small", "[limits]\nprocesses = 16");
    let script = "nproc; echo $OMP_NUM_THREADS $GOMAXPROCS; python3 -c 'import os; print(os.cpu_count())'";
    assert_eq!(home.bash(&["--policy", "small"], script).ok(), "1\n1 1\n1\n");
}

#[test]
fn a_file_is_renamed_into_a_subfolder() {
    // Not mv, which would hide a refusal by copying.
    let code = "
import os
for top in '/workspace', '/tmp':
    os.chdir(top); os.mkdir('d'); open('f', 'w').close()
    os.rename('f', 'd/f'); os.link('d/f', 'g')
    print(os.listdir('d'))";
    for policy in ["strict", "standard"] {
        assert_eq!(Home::new().python(&["--policy", policy], code).ok(), "['f']\n['f']\n");
    }
}

fn proc_self_and_the_stream_devices_work(run: &mut Started) {
    let script =
        "grep -c '\\[stack]' /proc/self/maps; echo x >/dev/stdout; cat <(echo y); echo z | cat /dev/stdin";
    assert_eq!(shell(run, script), "1\nx\ny\nz\n");
    let ran = Home::new().bash(&[], &format!("{script}; echo e >/dev/stderr")).exits(0);
    assert_eq!((&*ran.stdout, &*ran.stderr), ("1\nx\ny\nz\n", "e\n"));
}

fn webassembly_runs_in_deno(run: &mut Started) {
    // (func (export "f") (result i32) i32.const 42), and a memory, which reserves gigabytes of addresses.
    let code = "
const bytes = [0,97,115,109,1,0,0,0, 1,5,1,96,0,1,127, 3,2,1,0, 7,5,1,1,102,0,0, 10,6,1,4,0,65,42,11];
const { instance } = await WebAssembly.instantiate(new Uint8Array(bytes));
console.log(instance.exports.f(), new WebAssembly.Memory({ initial: 1 }).buffer.byteLength);";
    assert_eq!(program(run, "node", code), "42 65536\n");
}

fn a_client_reaches_a_server_on_the_runs_own_loopback(run: &mut Started) {
    let python = "
import http.server, threading, urllib.request
server = http.server.HTTPServer(('127.0.0.1', 0), http.server.SimpleHTTPRequestHandler)
http.server.SimpleHTTPRequestHandler.log_message = lambda *_: None
threading.Thread(target=server.serve_forever, daemon=True).start()
print(urllib.request.urlopen(f'http://localhost:{server.server_port}/').status)";
    assert_eq!(program(run, "python", python), "200\n");
    let typescript = "
const server = Deno.serve({ hostname: '127.0.0.1', port: 80, onListen() {} }, () => new Response('served'));
console.log(await (await fetch('http://localhost/')).text());
await server.shutdown();";
    assert_eq!(program(run, "typescript", typescript), "served\n");
}

const NODE_TESTS: &str = "
const { test, describe, it, beforeEach } = require('node:test');
describe('a', () => { let n = 0; beforeEach(() => n++); it('b', () => require('assert').equal(n, 1)); it.skip('c') });
test('d', async () => { await new Promise((done) => setTimeout(done, 5)); throw 'wrong' });";

const NODE_REPORT: &str =
    "ok a > b\nskipped a > c\nok a\nFAILED d\n    \"wrong\"\n1 passed, 1 failed, 1 skipped\n";

fn javascript_tests_run_and_a_failed_one_fails(run: &mut Started) {
    let failed = run.call("execute_code", json!({ "language": "node", "code": NODE_TESTS }));
    assert_eq!((&failed["stdout"], &failed["exit_code"]), (&json!(NODE_REPORT), &json!(1)));
    let code = "
Deno.test('a', async (t) => { await t.step('b', () => console.log(late)) });
const late: number = await new Promise((done) => setTimeout(done, 20, 7));";
    assert_eq!(program(run, "typescript", code), "7\nok a > b\nok a\n1 passed, 0 failed, 0 skipped\n");
}

#[test]
fn javascript_tests_run_from_a_file_and_in_a_session() {
    let home = Home::new();
    let file = home.write("project/a.test.cjs", NODE_TESTS);
    assert_eq!(home.ctl(&["run", &file]).exits(1).stdout, NODE_REPORT);
    let mut client = home.mcp(&[]);
    let mut call = |code: &str| client.call("run_javascript", json!({ "code": code, "session": "s" }));
    assert_failed(&call(NODE_TESTS), "error", "1 of the tests failed");
    assert_eq!(
        succeeded(call("test('e', () => {})"))["logs"],
        json!(["ok e", "1 passed, 0 failed, 0 skipped"])
    );
}

fn the_user_time_zones_alternatives_and_unicode_work(run: &mut Started) {
    let python = "
import datetime, getpass, os, zoneinfo
open('naïve 文.txt', 'w').write('é')
print(getpass.getuser(), datetime.datetime(2020, 7, 1, tzinfo=zoneinfo.ZoneInfo('Asia/Tokyo')).utcoffset(), *os.listdir())";
    assert_eq!(program(run, "python", python), "sandbox 9:00:00 naïve 文.txt\n");
    assert_eq!(shell(run, "id -un 0; id -gn 0"), "root\nroot\n");
    assert_eq!(shell(run, "whoami; echo 'é 文' | awk '{ print $2 }'; x=é文; echo ${#x}"), "sandbox\n文\n2\n");
}

fn programs_get_their_arguments_and_input_and_give_their_status(run: &mut Started) {
    let node = "console.log(process.argv.slice(2).join('|'), require('fs').readFileSync(0, 'utf8'));
        console.error('e'); process.exit(3)";
    for (language, code) in [
        (
            "python",
            "import sys\nprint('|'.join(sys.argv[1:]), input())\nprint('e', file=sys.stderr)\nsys.exit(3)",
        ),
        ("node", node),
        ("typescript", node),
    ] {
        let arguments = json!({ "language": language, "code": code, "args": ["a b", ""], "stdin": "in" });
        let result = run.call("execute_code", arguments);
        let seen = ["outcome", "stdout", "stderr", "exit_code"].map(|key| &result[key]);
        assert_eq!(json!(seen), json!(["error", "a b| in\n", "e\n", 3]), "{language}");
    }
    let result = run.call("shell", json!({ "command": "pwd; cat\nnope", "cwd": "/tmp", "stdin": "in" }));
    assert_eq!((&result["stdout"], &result["exit_code"]), (&json!("/tmp\nin"), &json!(127)));
    assert_has(&result["stderr"], "line 2: nope: command not found");
}

mod as_user {
    use super::*;

    #[test]
    fn v8_collects_its_garbage_within_the_memory_limit() {
        // Each array is 100 KB, and lives long enough to reach the old generation.
        let code = "
const live = Array.from({ length: 2500 }, () => new Array(12_500).fill(0.5));
for (let n = 0; n < 16_000; n++) live[n % live.length] = new Array(12_500).fill(n + 0.5);
live.length";
        let result = Home::new().mcp(&[]).call("run_javascript", json!({ "code": code }));
        assert_eq!(succeeded(result)["result"], 2500);
    }
}

mod toolchains {
    use super::*;

    #[test]
    fn gcc_and_make_build_a_threaded_program() {
        let script = r#"echo '#include <pthread.h>
            #include <stdio.h>
            void *say(void *text) { puts(text); return 0; }
            int main() { pthread_t t; pthread_create(&t, 0, say, "built"); return pthread_join(t, 0); }' >a.c
            make -s -j2 a CFLAGS=-pthread && ./a"#;
        assert_eq!(shell(&mut Started::new(Start::Cold, ""), script), "built\n");
    }

    #[test]
    fn go_runs_with_arguments_input_a_network_and_its_own_status() {
        let code = r#"package main
import ("fmt"; "io"; "net/http"; "net/http/httptest"; "os")
func main() {
    server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { io.Copy(w, r.Body) }))
    reply, _ := http.Post(server.URL, "text/plain", os.Stdin)
    body, _ := io.ReadAll(reply.Body)
    fmt.Println(os.Args[1:], string(body))
    os.Exit(3)
}"#;
        let arguments = json!({ "language": "go", "code": code, "args": ["a", "b"], "stdin": "in" });
        let result = Home::with_go().mcp(&["--policy", "strict"]).call("execute_code", arguments);
        let seen = ["stdout", "exit_code", "denials"].map(|key| &result[key]);
        assert_eq!(json!(seen), json!(["[a b] in\n", 3, null]), "{result:#}");
    }

    #[test]
    fn a_go_compile_error_has_the_users_line() {
        let arguments = json!({ "language": "go", "code": "package main\nfunc main() {\n\tnope()\n}" });
        let result = Home::with_go().mcp(&[]).call("execute_code", arguments);
        assert_eq!(result["exit_code"], 1);
        assert_has(&result["stderr"], "main.go:3:2: undefined: nope");
    }

    #[test]
    fn go_does_not_rebuild_its_standard_library_in_a_new_workspace() {
        // -v names each package that is compiled.
        let script = r#"printf 'package main\nimport "fmt"\nfunc main() { fmt.Println("hi") }' >m.go
            go build -v -o m m.go 2>&1 && ./m"#;
        let printed = Home::with_go().mcp(&["--workspace", "new"]).shell(script);
        assert_eq!(printed, "command-line-arguments\nhi\n");
    }
}
