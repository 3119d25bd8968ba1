//! Entry functions, results and logs.

use serde::Deserialize;

use crate::support::*;

/// A row of the tables beside this file.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Case {
    name: String,
    tool: String,
    code: String,
    #[serde(default)]
    params: Value,
    #[serde(default)]
    result: Value,
    #[serde(default)]
    logs: Vec<String>,
    /// Empty for a case that succeeds.
    #[serde(default)]
    error_has: Vec<String>,
}

impl Case {
    fn accepts(&self, got: &Value) -> bool {
        let error = got["error"].as_str().unwrap_or_default();
        // As text, so that the order of keys and every digit count.
        let [result, expected] = [&got["result"], &self.result].map(Value::to_string);
        got["success"] == self.error_has.is_empty()
            && got.get("error").is_some_and(|error| error.is_null() == self.error_has.is_empty())
            && result == expected
            && got["logs"] == json!(self.logs)
            && self.error_has.iter().all(|part| error.contains(part))
            && !["/sandbox/", "\u{1b}["].iter().any(|ours| error.contains(ours))
    }
}

fn check(run: &mut Started, table: &str) {
    let wrong = |case: Case| {
        let got = run.call(&case.tool, json!({ "code": case.code, "params": case.params }));
        (!case.accepts(&got)).then(|| format!("{}: {got}", case.name))
    };
    let failures: Vec<_> =
        serde_json::from_str::<Vec<Case>>(table).unwrap().into_iter().filter_map(wrong).collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

on_any_start!(python_cases, javascript_and_typescript_cases,);

pub fn python_cases(run: &mut Started) {
    check(run, include_str!("handlers_py.json"));
}

fn javascript_and_typescript_cases(run: &mut Started) {
    check(run, include_str!("handlers_js.json"));
}

#[test]
fn a_notice_says_that_pythons_infinity_became_null() {
    let home = Home::new();
    let mut client = home.mcp(&[]);
    let mut run = |code| succeeded(client.call("run_python", json!({ "code": code, "session": "s" })));
    for code in ["float('inf')", "{'a': [-float('inf')]}"] {
        assert_has(&run(code)["notice"], "the result has null in place of infinity");
    }
    assert_eq!(run("[float('nan'), None, 1e308]").get("notice"), None);
}

#[test]
fn params_may_be_three_megabytes() {
    let home = Home::new();
    let mut client = home.mcp(&[]);
    let params = json!({ "text": "é".repeat(1_500_000) });
    for (tool, code) in [
        ("run_python", "def handler(args): return len(args['text'])"),
        ("run_typescript", "const main = (p: { text: string }) => p.text.length"),
    ] {
        assert_eq!(
            succeeded(client.call(tool, json!({ "code": code, "params": params })))["result"],
            1_500_000
        );
    }
}

#[test]
fn javascript_may_come_fenced_with_crlf_a_bom_and_params_as_a_string() {
    let code = "\u{feff}```js\r\nfunction main(p) {\r\n  return `${p.n}\r\n`\r\n}\r\n```\r\n";
    let result =
        Home::new().mcp(&[]).call("run_javascript", json!({ "code": code, "params": r#"{"n": 7}"# }));
    assert_eq!(succeeded(result)["result"], "7\n");
}

#[test]
fn javascript_clocks_begin_with_the_call() {
    let mut run = Started::new(Start::Parked, "");
    let code = "
const now = performance.now();
const others = [process.uptime() * 1000, performance.mark('a').startTime, performance.measure('b').duration];
[performance.timeOrigin, others.every((ms) => now <= ms + 0.001 && ms <= performance.now())]";
    // The sandbox of the second call is parked before this clock is read.
    run.call("run_javascript", json!({ "code": "1" }));
    std::thread::sleep(std::time::Duration::from_millis(500));
    let sent = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as f64;
    let got = succeeded(run.call("run_javascript", json!({ "code": code })))["result"].take();
    // deno reads its two clocks a moment apart.
    assert!(got[0].as_f64().unwrap() > sent - 100.0, "{got} was sent at {sent}");
    assert_eq!(got[1], true);
}

#[test]
fn work_that_a_javascript_entry_function_leaves_is_done() {
    let code = "
function main() {
  setInterval(() => {}, 50);
  require('http').createServer().listen(0);
  Deno.serve({ port: 0, onListen() {} }, () => new Response());
  setTimeout(() => require('fs').createWriteStream('late').end('x', () => console.log('written')), 1300);
  return 1;
}
main()";
    let result = succeeded(Home::new().mcp(&[]).call("run_javascript", json!({ "code": code })));
    assert_eq!(json!([result["result"], result["logs"], result["files"]]), json!([1, ["written"], ["late"]]));
    assert_has(&result["notice"], "an interval or a server was still running");
}

#[test]
fn a_database_that_javascript_leaves_open_is_closed() {
    let code = "
const db = new (require('node:sqlite').DatabaseSync)('a.db');
db.exec('pragma journal_mode = wal; create table t (n)');";
    let home = Home::new();
    let mut client = home.mcp(&[]);
    succeeded(client.call("run_javascript", json!({ "code": code })));
    let bare = format!(
        "mkdir /tmp/bare; cd /tmp/bare; cat >/tmp/a.cjs <<'END'\n{code}\nEND\ndeno run -A /tmp/a.cjs; ls"
    );
    assert_eq!(client.shell("ls"), client.shell(&bare));
}

#[test]
fn a_javascript_childs_output_is_logged() {
    let code = "require('child_process').execSync('echo one; echo two >&2', { stdio: 'inherit' }); 1";
    let result = Home::new().mcp(&[]).call("run_javascript", json!({ "code": code }));
    assert_eq!(succeeded(result)["logs"], json!(["one", "two"]));
}

#[test]
fn arguments_come_flat_or_wrapped_and_wrong_ones_are_named() {
    let home = Home::new();
    let mut client = home.mcp(&[]);
    assert_eq!(client.call("run_python", json!({ "request": { "code": "1 + 1" } }))["result"], 2);
    for (tool, arguments, error) in [
        ("run_python", json!({}), "`code` is required"),
        ("run_python", json!({ "code": "1", "cod": "1" }), "unknown argument `cod`"),
        ("run_python", json!({ "code": "1", "params": "{" }), "`params` is a string that is not valid JSON"),
        ("execute_code", json!({ "language": "cobol", "code": "" }), "unknown language `cobol`"),
        ("shell", json!({ "command": ["ls"] }), "`command` must be text"),
        ("shell", json!({ "command": "true", "timeout": -1 }), "`timeout`"),
    ] {
        assert_failed(&client.call(tool, arguments), "refused", error);
    }
}

mod as_user {
    use super::*;

    #[test]
    fn at_the_timeout_only_a_pending_timer_costs_the_result() {
        let home = Home::new();
        let mut client = home.mcp(&[]);
        let mut leave = |work: &str, timeout: u8| {
            let code = format!("function main() {{ {work}; return 1 }}");
            client.call("run_javascript", json!({ "code": code, "timeout": timeout }))
        };
        assert_failed(&leave("setTimeout(() => {}, 60_000)", 2), "timeout", "2s");
        let kept = succeeded(leave("new Deno.Command('sleep', { args: ['60'] }).spawn().status", 10));
        assert_eq!(kept["result"], 1);
        assert_has(&kept["notice"], "was stopped at the timeout");
    }
}
