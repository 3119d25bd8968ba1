//! `sandboxctl doctor`, on this host and on staged ones.

use crate::support::*;

const LAYERS: [&str; 6] = ["namespaces", "mounts", "landlock", "seccomp", "capabilities", "rlimits"];

/// Its policy installs nothing, so no registry is asked. `runtimes::` has the tests of that.
fn offline_home() -> Home {
    let home = Home::new();
    home.policy("offline", "extends = 'standard'\npackages.install = false");
    home.config("default_policy = 'offline'\npolicies = []");
    home
}

#[track_caller]
pub fn check<'a>(report: &'a Value, name: &str) -> &'a Value {
    let found = report["checks"].as_array().unwrap().iter().find(|check| check["name"] == name);
    found.unwrap_or_else(|| panic!("no check of {name}: {report:#}"))
}

#[test]
fn reports_each_layer_the_limit_mode_and_the_runtimes() {
    let home = offline_home();
    let report = home.ctl(&["doctor", "--json"]).exits(0).json();
    assert_eq!((&report["ok"], &report["limit_mode"]), (&json!(true), &json!(limit_mode())));
    let text = home.ctl(&["doctor"]).ok();
    for name in LAYERS.into_iter().chain(["limits", "python", "deno", "uv", "state"]) {
        assert_eq!(check(&report, name)["status"], "ok");
        assert!(text.lines().any(|line| line.split_whitespace().take(2).eq(["ok", name])), "{text}");
    }
}

#[test]
fn examines_the_daemon_if_there_is_one() {
    let home = offline_home();
    let _daemon = home.daemon();
    assert_has(&check(&home.ctl(&["doctor", "--json"]).exits(0).json(), "engine")["detail"], "daemon at");
}

#[test]
fn a_missing_runtime_is_no_failure_and_names_its_fix() {
    let home = Home::empty();
    let search = home.folder("bin");
    let report = home.env("PATH", search).ctl(&["doctor", "--json"]).exits(0).json();
    assert_eq!(check(&report, "deno")["status"], "missing");
    assert_has(&check(&report, "deno")["hint"], "sandboxctl setup");
}

/// The doctor names the cause and the fix, and so does a run, which does not start.
#[track_caller]
fn assert_diagnosed(staging: &str, cause: &str, fix: &str) {
    let home = Home::new();
    let report = home.ctl_staged(staging, &["doctor", "--json"]).exits(1).json();
    let sandbox = check(&report, "sandbox");
    assert_eq!((&report["ok"], &sandbox["status"]), (&json!(false), &json!("failed")));
    assert_has(&sandbox["detail"], cause);
    assert_has(&sandbox["hint"], fix);

    let ran = home.ctl_staged(staging, &["exec", "--", "echo", "ran"]).exits(125);
    assert_eq!(ran.stdout, "");
    assert_has(&ran.stderr, fix);
}

#[test]
fn the_staging_alone_breaks_nothing() {
    let staging = format!("own_namespaces(); refuse({}, {})", libc::SYS_swapon, libc::EPERM);
    assert_eq!(offline_home().ctl_staged(&staging, &["doctor", "--json"]).json()["ok"], true);
}

#[test]
fn setup_succeeds_where_no_sandbox_can_be_made_and_says_so() {
    let staging = "own_namespaces(); write('/proc/sys/user/max_user_namespaces', '0')";
    let ran = Home::new().ctl_staged(staging, &["setup"]).exits(0);
    assert_has(&ran.stderr, "nothing can be tried here");
    assert_has(&ran.stdout, ", not tried");
}

#[test]
fn user_namespaces_turned_off() {
    let staging = "own_namespaces(); write('/proc/sys/user/max_user_namespaces', '0')";
    assert_diagnosed(staging, "cannot create a user namespace", "sysctl user.max_user_namespaces=");
}

#[test]
fn a_containers_masked_proc() {
    assert_diagnosed("own_namespaces(); tmpfs('/proc/tty', '4k')", "/proc", "--security-opt unmask=");
}

#[test]
fn a_containers_seccomp_profile() {
    for (call, errno) in [
        (libc::SYS_clone3, libc::ENOSYS),
        (libc::SYS_unshare, libc::EPERM),
        (libc::SYS_pivot_root, libc::EPERM),
    ] {
        assert_diagnosed(&format!("refuse({call}, {errno})"), "cannot", "--security-opt seccomp=");
    }
}

#[test]
fn missing_landlock() {
    for errno in [libc::ENOSYS, libc::EOPNOTSUPP] {
        let staging = format!("refuse({}, {errno})", libc::SYS_landlock_create_ruleset);
        assert_diagnosed(&staging, "cannot apply Landlock", "`lsm=`");
    }
}

/// The rule is in Ubuntu's kernels alone, so this imitates its switch and its errno.
#[test]
fn ubuntus_apparmor_rule() {
    let staging = format!(
        "own_namespaces(); tmpfs('/proc/sys/kernel', '4k')
write('/proc/sys/kernel/apparmor_restrict_unprivileged_userns', '1'); refuse({}, {})",
        libc::SYS_unshare,
        libc::EPERM
    );
    assert_diagnosed(&staging, "namespace", "AppArmor restricts user namespaces");
}

mod as_root {
    use super::*;

    #[test]
    fn a_containers_root_without_the_right_to_mount() {
        let staging = "drop_from_bounding_set, sys_admin = 24, 21
check(libc.prctl(drop_from_bounding_set, sys_admin, 0, 0, 0))";
        assert_diagnosed(staging, "Operation not permitted", "start as an ordinary user");
    }
}
