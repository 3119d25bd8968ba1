//! Wall time, CPU time and CPU share.

use crate::support::*;

const BURN: &str = "import os, signal, time
def burn(seconds):
    until = time.process_time() + seconds
    while time.process_time() < until: pass
def child(seconds):
    return os.fork() or (burn(seconds), os._exit(0))
";

fn cpu_ms(result: &Value) -> f64 {
    result["cpu_ms"].as_f64().unwrap()
}

#[track_caller]
fn assert_stopped(code: &str) -> String {
    let result = Home::new().python_under("limits.cpu_time = '1s'", &format!("{BURN}{code}"));
    assert_eq!((&result["outcome"], &result["exit_code"]), (&json!("cpu_time"), &json!(137)), "{result:#}");
    assert!(cpu_ms(&result) >= 950.0, "{result:#}");
    only_denial(&result, "limit", "cpu_time")
}

#[test]
fn cpu_time_is_summed_over_live_children() {
    let hint = assert_stopped("for pid in [child(0.8) for _ in range(4)]: os.waitpid(pid, 0)");
    assert_eq!(line_in(&hint), r#"limits.cpu_time = "2s""#);
}

#[test]
fn cpu_time_counts_brief_children() {
    assert_stopped("for _ in range(400): os.waitpid(child(0.01), 0)");
}

#[test]
fn cpu_time_counts_children_that_no_one_waits_for() {
    assert_stopped(
        "signal.signal(signal.SIGCHLD, signal.SIG_IGN)
for _ in range(12):
    try: os.waitpid(child(0.3), 0)
    except ChildProcessError: pass",
    );
}

const UNWAITED: &str = "signal.signal(signal.SIGCHLD, signal.SIG_IGN)
def unwaited(seconds):
    try: os.waitpid(child(seconds), 0)
    except ChildProcessError: pass
";

#[test]
fn cpu_time_counts_brief_children_that_no_one_waits_for() {
    assert_stopped(&format!("{UNWAITED}for _ in range(400): unwaited(0.02)"));
}

#[test]
fn the_result_has_the_time_of_children_whether_waited_for_or_not() {
    let code = format!(
        "{BURN}for _ in range(20): os.waitpid(child(0.01), 0)\n{UNWAITED}unwaited(0.2); unwaited(0.2)"
    );
    let home = Home::new();
    let in_session = home.mcp(&[]).call("run_python", json!({ "code": code, "session": "a" }));
    for result in [home.python_under("", &code), in_session] {
        assert!(cpu_ms(&succeeded(result.clone())) >= 500.0, "{result:#}");
    }
}

#[test]
fn sleep_is_not_cpu_time_and_the_result_has_what_was_used() {
    let home = Home::new();
    let result = succeeded(home.exec_under("limits.cpu_time = '60s'", &["sleep", "1"]));
    assert!(cpu_ms(&result) + 100.0 < result["duration_ms"].as_f64().unwrap(), "{result:#}");
    let result = succeeded(home.python_under("", &format!("{BURN}os.waitpid(child(0.3), 0)")));
    assert!(cpu_ms(&result) >= 300.0, "{result:#}");
}

#[test]
fn a_timeout_names_the_key_that_held_it() {
    let home = Home::new();
    for (most, key) in [("170s", "timeout"), ("200ms", "max_timeout")] {
        let policy = format!("limits = {{ timeout = '200ms', max_timeout = '{most}' }}");
        let result = home.exec_under(&policy, &["sleep", "170"]);
        assert_eq!((&result["outcome"], &result["exit_code"]), (&json!("timeout"), &json!(124)));
        assert_has(&only_denial(&result, "limit", key), "run it with `--timeout 400ms`");
    }
}

mod cgroup {
    use super::*;

    /// Load can only lower the share.
    #[test]
    fn a_share_is_enforced() {
        let result = succeeded(Home::new().python_under("limits.cpus = 0.25", &format!("{BURN}burn(0.5)")));
        let share = cpu_ms(&result) / result["duration_ms"].as_f64().unwrap();
        assert!(share < 0.35, "{result:#}");
    }
}

mod watchdog {
    use super::*;

    #[test]
    fn a_share_is_refused_and_not_ignored() {
        let result = Home::new().bash_under("limits.cpus = 0.25", "echo ran");
        assert_eq!((&result["outcome"], &result["stdout"]), (&json!("refused"), &json!("")));
        assert_has(&only_denial(&result, "limit", "cpus"), "remove limits.cpus");
    }
}
