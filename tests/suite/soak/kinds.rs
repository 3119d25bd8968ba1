//! The kinds of run in a soak. Each has a token of its own, and each hog stops by itself soon after its limit.

use std::time::{Duration, Instant};

use crate::support::*;

type Make = fn(&mut Visitor, &str);

/// Each with its share of 1,000. What costs much CPU is rare.
pub const KINDS: &[(&str, usize, Make)] = &[
    ("Python handler", 300, handler),
    ("Python program", 50, program),
    ("Python exception", 40, exception),
    ("shell", 210, shell),
    ("fresh sandbox", 60, fresh),
    ("JavaScript", 15, |visitor, token| script(visitor, token, "run_javascript", "")),
    ("TypeScript", 10, |visitor, token| script(visitor, token, "run_typescript", ": any")),
    ("files", 50, files),
    ("session", 50, session),
    ("session's job", 40, session_job),
    ("session's timeout", 10, session_timeout),
    ("upstream tool", 20, upstream),
    ("network", 20, network),
    ("exec", 10, exec),
    ("refusal", 10, refusal),
    ("background child", 10, background),
    ("crash", 5, crash),
    ("timeout", 8, |visitor, _| timeout(visitor, "sleep 3000")),
    ("timeout, spinning", 2, |visitor, _| timeout(visitor, "while ((SECONDS < 600)); do :; done")),
    ("cancellation", 30, cancellation),
    ("hang-up", 30, hang_up),
    ("output flood", 8, flood),
    ("memory hog", 4, memory_hog),
    ("process hog", 3, process_hog),
    ("disk hog", 5, disk_hog),
];

/// One client.
pub struct Visitor<'a> {
    pub random: fastrand::Rng,
    home: &'a Home,
    daemon: &'a Daemon,
    client: Client,
    name: String,
    port: u16,
    /// The last token that its session was given, if it has one.
    remembered: Option<String>,
    /// Of its last call, which is mostly the wait in the queue.
    latency: Duration,
}

impl<'a> Visitor<'a> {
    pub fn new(home: &'a Home, daemon: &'a Daemon, number: u64, port: u16) -> Self {
        Self {
            random: seeded(number),
            home,
            daemon,
            client: daemon.client(),
            name: format!("client-{number}"),
            port,
            remembered: None,
            latency: Duration::from_millis(50),
        }
    }

    pub fn make(&mut self, make: Make, run: u64) {
        let token = format!("{}-run-{run}", self.name);
        make(self, &token);
        assert_eq!(
            self.client.unclaimed,
            [Value::Null; 0],
            "{token}: a reply to a cancelled request, or to none"
        );
    }

    pub fn leave(mut self) {
        self.close_session();
    }

    fn close_session(&mut self) {
        if self.remembered.take().is_some() {
            succeeded(self.call("close_session", json!({ "session": self.name })));
        }
    }

    #[track_caller]
    fn call(&mut self, tool: &str, arguments: Value) -> Value {
        let start = Instant::now();
        let result = self.client.call(tool, arguments);
        self.latency = start.elapsed();
        result
    }

    #[track_caller]
    fn stdout(&mut self, policy: &str, command: String) -> Value {
        succeeded(self.call("shell", json!({ "command": command, "policy": policy })))["stdout"].take()
    }

    /// Begins a run that would not end, and returns while it is queued, starting or running.
    fn begin_endless(&mut self) -> u64 {
        let id = match self.random.bool() {
            true => self.client.begin("shell", json!({ "command": "sleep 3000 & sleep 3000" })),
            false => self.client.begin("run_python", json!({ "code": "__import__('time').sleep(3000)" })),
        };
        std::thread::sleep(self.latency.min(Duration::from_secs(1)).mul_f64(1.5 * self.random.f64()));
        id
    }
}

fn handler(visitor: &mut Visitor, token: &str) {
    let (n, workspace) =
        (visitor.random.u32(..1 << 20), if visitor.random.u8(..10) == 0 { "other" } else { "default" });
    let code = format!("def handler(args):\n  print('{token}')\n  return [args['token'], args['n'] * 3]");
    let arguments = json!({ "code": code, "params": { "token": token, "n": n }, "workspace": workspace });
    let result = succeeded(visitor.call("run_python", arguments));
    assert_eq!((&result["result"], &result["logs"]), (&json!([token, n * 3]), &json!([token])));
}

fn program(visitor: &mut Visitor, token: &str) {
    let status = visitor.random.u8(..100);
    let code = format!("import sys\nprint(input())\nprint(sys.argv[1], file=sys.stderr)\nsys.exit({status})");
    let arguments =
        json!({ "language": "python", "code": code, "stdin": token, "args": [token.to_uppercase()] });
    let result = visitor.call("execute_code", arguments);
    let expected = json!([format!("{token}\n"), token.to_uppercase() + "\n", status]);
    assert_eq!(json!([result["stdout"], result["stderr"], result["exit_code"]]), expected, "{result:#}");
}

fn exception(visitor: &mut Visitor, token: &str) {
    let result = visitor.call("run_python", json!({ "code": format!("raise ValueError('{token}')") }));
    assert_failed(&result, "error", &format!("ValueError: {token}"));
}

fn shell(visitor: &mut Visitor, token: &str) {
    assert_eq!(visitor.stdout("usual", format!("printf {token}")), token);
}

fn fresh(visitor: &mut Visitor, token: &str) {
    let command = format!("shopt -s nullglob; : >/tmp/{token} >{token}; echo /tmp/client* *");
    assert_eq!(visitor.stdout("strict", command), format!("/tmp/{token} {token}\n"));
}

fn script(visitor: &mut Visitor, token: &str, tool: &str, annotation: &str) {
    let code = format!("function main(p{annotation}) {{ console.log('{token}'); return p.token }}");
    let result = succeeded(visitor.call(tool, json!({ "code": code, "params": { "token": token } })));
    assert_eq!((&result["result"], &result["logs"]), (&json!(token), &json!([token])));
}

fn files(visitor: &mut Visitor, token: &str) {
    let path = visitor.name.clone();
    succeeded(visitor.call("write_file", json!({ "path": path, "content": token })));
    assert_eq!(visitor.stdout("usual", format!("printf %s $(<{path}); printf + >>{path}")), token);
    assert_eq!(succeeded(visitor.call("read_file", json!({ "path": path })))["content"], format!("{token}+"));
}

fn session(visitor: &mut Visitor, token: &str) {
    if visitor.random.u8(..8) == 0 {
        visitor.close_session();
    }
    let code = format!("last, kept = globals().get('kept'), '{token}'\nlast");
    let result = succeeded(visitor.call("run_python", json!({ "code": code, "session": visitor.name })));
    assert_eq!(result["result"], json!(visitor.remembered.replace(token.into())), "{result:#}");
}

/// Leaves a job, and a variable, in a session that is closed with them.
fn session_job(visitor: &mut Visitor, token: &str) {
    session(visitor, token);
    let name = visitor.name.clone();
    let command = format!("kill $JOB 2>&-; sleep 3000 & JOB=$!; TOKEN={token}");
    succeeded(visitor.call("shell", json!({ "command": command, "session": name })));
    let result =
        visitor.call("shell", json!({ "command": "kill -0 $JOB && printf $TOKEN", "session": name }));
    assert_eq!(succeeded(result)["stdout"], token);
}

fn session_timeout(visitor: &mut Visitor, token: &str) {
    session_job(visitor, token);
    let name = visitor.name.clone();
    let timeout = format!("{}ms", visitor.random.u8(1..100));
    let result = visitor
        .call("shell", json!({ "command": "sleep 3000 & sleep 3000", "session": name, "timeout": timeout }));
    assert_failed(&result, "timeout", &timeout);
    succeeded(visitor.call("shell", json!({ "command": "kill -0 $JOB", "session": name })));
}

fn upstream(visitor: &mut Visitor, token: &str) {
    let said = visitor.stdout("usual", format!("mcp-call mock__echo '{}'", json!({ "token": token })));
    assert_eq!(said.as_str().unwrap().parse::<Value>().unwrap()["got"]["token"], token);
}

fn network(visitor: &mut Visitor, token: &str) {
    let port = visitor.port;
    let command = format!("exec 5<>/dev/tcp/echo.test/{port}; echo {token} >&5; read -u5; printf %s $REPLY");
    assert_eq!(visitor.stdout("linked", command), token);
}

fn exec(visitor: &mut Visitor, token: &str) {
    assert_eq!(visitor.home.sandboxctl(&["exec", "--", "cat"]).feed(token).ok(), token);
}

fn refusal(visitor: &mut Visitor, token: &str) {
    let result = visitor.call("shell", json!({ "command": "true", "policy": token }));
    assert_failed(&result, "refused", &format!("policy `{token}` is not available"));
}

fn background(visitor: &mut Visitor, token: &str) {
    assert_eq!(visitor.stdout("usual", format!("setsid sleep 3000 & printf {token}")), token);
}

fn crash(visitor: &mut Visitor, token: &str) {
    let result =
        visitor.call("run_python", json!({ "code": format!("import os\nprint('{token}')\nos.abort()") }));
    assert_failed(&result, "error", "SIGABRT");
    assert_eq!(result["logs"], json!([token]));
}

fn timeout(visitor: &mut Visitor, command: &str) {
    let milliseconds = visitor.random.u8(1..100);
    let result = visitor.call("shell", json!({ "command": command, "timeout": format!("{milliseconds}ms") }));
    assert_failed(&result, "timeout", &format!("timed out after {milliseconds}ms"));
}

fn cancellation(visitor: &mut Visitor, _: &str) {
    let id = visitor.begin_endless();
    visitor.client.notify("notifications/cancelled", json!({ "requestId": id }));
}

fn hang_up(visitor: &mut Visitor, _: &str) {
    visitor.begin_endless();
    visitor.client = visitor.daemon.client();
}

fn flood(visitor: &mut Visitor, token: &str) {
    let command = format!("printf '{token}%1000000s{token}'");
    let result = succeeded(visitor.call("shell", json!({ "command": command })));
    let (kept, left_out) =
        (result["stdout"].as_str().unwrap(), result["truncated"]["stdout"].as_u64().unwrap());
    assert!(kept.starts_with(token) && kept.ends_with(token), "{kept:.100}");
    assert_eq!(left_out as usize + (64 << 10), 1_000_000 + 2 * token.len());
}

fn memory_hog(visitor: &mut Visitor, _: &str) {
    let code = "held = [b'x' * (1 << 20) for _ in range(128)]\n__import__('time').sleep(3000)";
    assert_failed(&visitor.call("run_python", json!({ "code": code, "policy": "tight" })), "memory", "48");
}

fn process_hog(visitor: &mut Visitor, token: &str) {
    let code = format!(
        "import os
try:
    for count in range(64): os.posix_spawn('/bin/sleep', ['sleep', '3000'], {{}})
except BlockingIOError:
    print('{token}', count)"
    );
    let result = succeeded(visitor.call("run_python", json!({ "code": code, "policy": "tight" })));
    assert_eq!(result["logs"], json!([format!("{token} 15")]));
}

fn disk_hog(visitor: &mut Visitor, _: &str) {
    let command = "for n in 1 2 3 4; do head -c 1M /dev/zero >/tmp/$n || exit; done";
    let result = visitor.call("shell", json!({ "command": command, "policy": "tight" }));
    assert_failed(&result, "disk", "status 1");
    assert_has(&result["stderr"], "No space left on device");
}
