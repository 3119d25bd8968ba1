//! `sandboxctl exec --explain`.

use super::*;

#[test]
fn lists_what_a_silent_command_was_refused() {
    let home = Home::new();
    let (unseen, kept) = (home.write("unseen/canary", "a"), home.write("shown/canary", "b"));
    let script = format!(
        "exec 2>/dev/null; cat {unseen}; (cd {shown} && echo -n c >>canary); cat {kept} {unseen}.missing
        python3 -c 'import ctypes; ctypes.CDLL(None).ptrace(0, 0, 0, 0)'",
        shown = home.path("shown")
    );
    let explain = |policy: &str| {
        succeeded(home.bash(&["--explain", "--json", "--policy", &home.policy_file(policy)], &script).json())
    };
    let mut policy = format!("filesystem.read = ['{}']", home.path("shown"));
    assert_eq!(denied(&home.bash_under(&policy, &script)), ["syscall ptrace"]);

    let result = explain(&policy);
    let hints = result["denials"].as_array().unwrap().iter().map(|denial| denial["hint"].as_str().unwrap());
    let mut hints: Vec<&str> = hints
        .filter(|hint| hint.starts_with(&format!("`{}", home.path(""))) || hint.contains("ptrace"))
        .collect();
    hints.sort_by_key(|hint| line_in(hint));
    let lines: Vec<String> = hints.iter().map(|hint| line_in(hint)).collect();
    let [read, write] =
        [format!("filesystem.read = [\"{unseen}\"]"), format!("filesystem.write = [\"{kept}\"]")];
    assert_eq!(lines, [&*read, &write, r#"syscalls.allow = ["ptrace"]"#]);

    hints.iter().for_each(|hint| policy = lifted(&policy, hint));
    assert_eq!(explain(&policy)["stdout"], "abc");
}

#[test]
fn names_a_host_and_a_call_that_is_usually_harmless() {
    let script = "exec 2>/dev/null; echo >/dev/tcp/api.test/80; fallocate -l 1 a; true";
    let ran = Home::new().bash(&["--explain"], script).exits(0);
    assert_has(&ran.stderr, "api.test");
    assert_has(&ran.stderr, r#"syscalls.allow = ["fallocate"]"#);
}

#[test]
fn says_so_when_nothing_was_refused() {
    let ran = Home::new().ctl(&["exec", "--explain", "--", "true"]).exits(0);
    assert_eq!(ran.stderr, "sandboxctl: nothing was refused\n");
}

#[test]
fn works_through_a_daemon() {
    let home = Home::new();
    let (_daemon, canary) = (home.daemon(), home.write("canary", ""));
    let ran = home.bash(&["--explain"], &format!("test -e {canary}")).exits(1);
    assert_has(&ran.stderr, &format!("filesystem.read = [\"{canary}\"]"));
}
