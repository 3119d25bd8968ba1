//! Verdicts, comparisons and checkers.

use super::*;

#[test]
fn a_case_shows_its_output_unless_that_matched() {
    let home = Home::new();
    let mut client = home.mcp(&[]);
    let cases = json!([
        { "stdin": "1 2", "expected": "3" },
        { "stdin": "1 2", "expected": 4 },
        { "stdin": "x", "expected": "" },
        { "stdin": "5 5" },
    ]);
    let result = client.call("execute_code", json!({ "language": "python", "code": SUM, "cases": cases }));
    assert_verdicts(&result, "ok wrong error ok");
    assert_failed(&result, "error", "2 of 4 cases passed; case 2 is `wrong`");
    let cases = &result["cases"];
    let keys = Vec::from_iter(cases[0].as_object().unwrap().keys());
    assert_eq!(keys, ["verdict", "cpu_ms", "peak_memory_bytes"]);
    assert!(
        cases[0]["cpu_ms"].as_f64() > Some(0.0) && cases[0]["peak_memory_bytes"].as_u64() > Some(1 << 20)
    );
    assert_eq!((&cases[1]["stdout"], &cases[3]["stdout"]), (&json!("3\n"), &json!("10\n")));
    assert_eq!(cases[2]["exit_code"], 1);
    assert_has(&cases[2]["stderr"], "ValueError");
}

#[test]
fn the_right_output_does_not_excuse_a_failure() {
    let result =
        grade(&mut Home::new().mcp(&[]), "bash", "echo 1; exit $(cat)", &[("0", "1"), ("3", "1")], json!({}));
    assert_verdicts(&result, "ok error");
}

#[test]
fn outputs_are_compared_trimmed_exactly_or_with_a_tolerance() {
    let home = Home::new();
    let mut client = home.mcp(&[]);
    let cases = [("1.0\n", "1.0\n"), ("1.0 \r\n\n", "1.0"), ("1.0004\n", "1"), ("1.1\n", "1")];
    assert_verdicts(&grade(&mut client, "bash", "cat", &cases, json!({})), "ok ok wrong wrong");
    assert_verdicts(
        &grade(&mut client, "bash", "cat", &cases, json!({ "exact": true })),
        "ok wrong wrong wrong",
    );
    assert_verdicts(
        &grade(&mut client, "bash", "cat", &cases, json!({ "tolerance": 1e-3 })),
        "ok ok ok wrong",
    );
}

#[test]
fn a_verdict_is_of_the_whole_output_however_little_is_shown() {
    let half = "a".repeat(300_000);
    let expected = format!("{half}x{half}");
    let code = "print('a' * 300_000 + input() + 'a' * 300_000)";
    let result =
        grade(&mut Home::new().mcp(&[]), "python", code, &[("x", &expected), ("y", &expected)], json!({}));
    assert_verdicts(&result, "ok wrong");
    assert_eq!(result["cases"][1]["truncated"]["stdout"], 600_002 - (64 << 10));
}

#[test]
fn cases_share_no_file_or_process_and_never_see_an_answer() {
    let home = Home::new();
    let shared = home.folder("shared");
    let mut client = home.mcp(&["--mount", &format!("{shared}:rw")]);
    client.shell(&format!("echo 1 >/workspace/kept; touch {shared}/control"));
    let code = format!(
        "cat /workspace/kept /tmp/mark /workspace/mark ~/mark /dev/shm/mark /code/mark {shared}/mark 2>/dev/null
        grep -ls '^sleep' /proc/[0-9]*/cmdline
        grep -rlsa 'an[s]wer' /proc/[0-9]*/environ /proc/self/fd/0 /code /tmp /workspace /dev/shm
        for place in /tmp /workspace ~ /dev/shm /code; do echo seen >$place/mark || exit; done
        touch {shared}/mark 2>&1 | grep -q Read-only || exit
        sleep 100 &
        echo $'an\\x73wer'"
    );
    assert_verdicts(&grade(&mut client, "bash", &code, &[("", "answer"); 12], json!({})), &"ok ".repeat(12));
    assert_eq!(client.shell("ls /workspace"), "kept\n");
    assert_eq!(home.list("shared"), ["control"]);
}

#[test]
fn cases_are_refused_on_a_draft_which_they_would_not_see() {
    let home = Home::new();
    let on = |options: &[&str]| grade(&mut home.mcp(options), "bash", "true", &[("", "")], json!({}));
    assert_verdicts(&on(&["--here"]), "ok");
    assert_failed(&on(&["--here", "--review"]), "refused", "cases cannot run on a draft");
}

#[test]
fn stopping_at_the_first_failure_skips_the_rest_whichever_ends_first() {
    let cases = [("0.3", "0.3"), ("0.1", "no"), ("0", "0"), ("100", "100"), ("0", "no")];
    let code = "read -r time; sleep $time; echo $time";
    let result = grade(&mut Home::new().mcp(&[]), "bash", code, &cases, json!({ "stop_on_failure": true }));
    assert_verdicts(&result, "ok wrong skipped skipped skipped");
}

const DIVISOR_CHECKER: &str = "import sys
number, output, expected = (open(path).read().strip() for path in sys.argv[1:])
assert expected == 'hint'
print('ok' if int(number) % int(output) == 0 else f'wrong: {output} does not divide {number}')";

#[test]
fn a_checker_judges_each_output() {
    let cases = [("6", "hint"), ("7", "hint")];
    let result =
        grade(&mut Home::new().mcp(&[]), "bash", "echo 3", &cases, json!({ "checker": DIVISOR_CHECKER }));
    assert_verdicts(&result, "ok wrong");
    assert_eq!(result["cases"][1]["error"], "3 does not divide 7");
}

#[test]
fn a_checker_that_fails_makes_no_answer_wrong() {
    let home = Home::new();
    let mut client = home.mcp(&[]);
    for (checker, cause) in
        [("1 / 0", "ZeroDivisionError"), ("print(True)", "must print `ok` or `wrong` first")]
    {
        let result = grade(&mut client, "bash", "echo 3", &[("6", "")], json!({ "checker": checker }));
        assert_failed(&result, "setup_failed", cause);
        assert_verdicts(&result, "skipped");
    }
}

#[test]
fn a_sandbox_that_is_killed_from_outside_is_tried_again() {
    let home = Home::new();
    let daemon = home.daemon();
    let mut client = daemon.client();
    let marker = unique();
    let code = format!("(exec -a {marker} sleep 2); echo done");
    let call = client.begin(
        "execute_code",
        json!({ "language": "bash", "code": code, "cases": [{ "expected": "done" }] }),
    );
    let sleeper = wait_for("the case runs", || processes_with(&marker).pop());
    let is_init = |pid: &i32| {
        let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
        status.lines().any(|line| line.starts_with("NSpid:") && line.ends_with("\t1"))
    };
    let owners = descendants_of(daemon.process.pid()).into_iter().filter(is_init);
    let init = owners
        .filter(|pid| descendants_of(*pid).contains(&sleeper))
        .min_by_key(|pid| descendants_of(*pid).len());
    send_signal(init.unwrap(), nix::sys::signal::Signal::SIGKILL);
    assert_verdicts(&client.finish(call), "ok");
}

#[test]
fn javascript_and_typescript_are_graded_too() {
    let code = "const text: string = require('fs').readFileSync(0, 'utf8'); console.log(Number(text) * 2)";
    let result = grade(&mut Home::new().mcp(&[]), "typescript", code, &[("2", "4"), ("2", "5")], json!({}));
    assert_verdicts(&result, "ok wrong");
}

#[test]
fn python_cases_are_forked_from_the_template() {
    let home = Home::new().env("SANDBOXD_TEST_START", "");
    let daemon = home.daemon();
    assert_verdicts(
        &grade(&mut daemon.client(), "python", SUM, &[("1 1", "2"); 20], json!({})),
        &"ok ".repeat(20),
    );
    let history = home.ctl(&["history", "--json"]).ok();
    assert_eq!(history.matches("execute_code").count(), 1, "{history}");
    assert_has(&history.replace(' ', ""), r#""forked":true"#);
}

#[test]
fn arguments_that_cannot_be_meant_are_refused() {
    let home = Home::new();
    let mut client = home.mcp(&[]);
    for (more, error) in [
        (json!({ "cases": [{}, { "stdin": "", "output": "1" }] }), "case 2 of `cases`: unknown key `output`"),
        (json!({ "cases": ["1 2"] }), "case 1 of `cases`: it must be an object"),
        (json!({ "cases": [{ "expected": [1] }] }), "`expected` must be text"),
        (json!({ "cases": { "stdin": "" } }), "`cases` must be a list"),
        (json!({ "cases": vec![json!({}); 10_001] }), "`cases` has over 10000 items"),
        (json!({ "session": "s" }), "leave out `stdin` and `session`"),
        (json!({ "exact": true, "tolerance": 0.1 }), "give only one of"),
        (json!({ "tolerance": -1 }), "`tolerance` must be a number above 0"),
        (json!({ "cases": [], "checker": "1" }), "`checker` needs `cases`"),
        (json!({ "checker": "1", "checker_language": "cobol" }), "unknown language `cobol`"),
    ] {
        assert_failed(&grade(&mut client, "python", SUM, &[("1", "1")], more), "refused", error);
    }
}
