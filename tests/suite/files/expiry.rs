//! `workspace_idle`.

use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use nix::sys::signal::Signal;

use super::*;

#[test]
fn only_a_workspace_that_nothing_has_used_for_that_long_expires() {
    let home = Home::new();
    let daemon = home.daemon();
    let mut client = daemon.client();
    let marker = |name: &str| home.workspace(name).with_file_name("used");
    let two_days_ago = SystemTime::now() - Duration::from_secs(2 * 24 * 3600);
    let age = |name: &str| File::open(marker(name)).unwrap().set_modified(two_days_ago).unwrap();
    for name in ["idle", "listed", "read", "ran", "session", "upgraded"] {
        home.bash(&["--local", "--workspace", name], "touch f").ok();
        age(name);
    }
    fs::remove_file(marker("upgraded")).unwrap();
    succeeded(client.call("read_file", json!({ "path": "f", "workspace": "read" })));
    succeeded(client.call("shell", json!({ "command": "true", "workspace": "ran" })));
    succeeded(client.call("run_python", json!({ "code": "x = 1", "workspace": "session", "session": "s" })));
    age("session");
    let listed = home.ctl(&["workspace", "list", "--json"]).json();
    assert_eq!(listed[0]["last_used"], humantime::format_rfc3339_seconds(two_days_ago).to_string());

    home.config("workspace_idle = '1d'");
    daemon.process.signal(Signal::SIGHUP);
    let is_renewed = |name| marker(name).metadata().is_ok_and(|file| file.modified().unwrap() > two_days_ago);
    let exists = |name| home.workspace(name).exists();
    eventually("each has been checked", || {
        !exists("idle") && !exists("listed") && is_renewed("session") && is_renewed("upgraded")
    });
    assert_eq!(["read", "ran", "session", "upgraded"].map(exists), [true; 4]);
    daemon.await_log("deleted workspace `idle` of uid-");
    eventually("the data is gone", || home.list(".local/state/sandboxd/workspaces/.transient").is_empty());
}

#[test]
fn a_workspace_expires_only_after_its_last_session() {
    let home = Home::new();
    let daemon = home.daemon();
    let mut client = daemon.client();
    succeeded(client.call("run_python", json!({ "code": "x = 1", "session": "s" })));
    home.config("workspace_idle = '300ms'");
    daemon.process.signal(Signal::SIGHUP);
    succeeded(client.call("write_file", json!({ "path": "f", "content": "", "workspace": "control" })));
    eventually("a younger one has expired", || !home.workspace("control").exists());
    assert_eq!(client.call("run_python", json!({ "code": "x", "session": "s" }))["result"], 1);
    succeeded(client.call("close_session", json!({ "session": "s" })));
    eventually("it expires", || !home.workspace("default").exists());
}
