//! Damaged state is set aside, work goes on, and `doctor` reports it.

use std::fs;

use super::*;

const STATE: &str = ".local/state/sandboxd";

/// Its policy installs nothing, so `doctor` asks no registry.
fn offline_home() -> Home {
    let home = Home::new();
    home.policy("local", "extends = 'standard'\npackages.install = false");
    home.config(&format!(
        "default_policy = 'local'\npolicies = []\nskill_dirs = ['{}']",
        home.folder("skills")
    ));
    home
}

fn run(home: &Home) -> Value {
    home.bash(&["--json"], "true").json()["run_id"].take()
}

/// Oldest first.
fn recorded(home: &Home) -> Vec<Value> {
    let records = home.ctl(&["history", "--json", "-n", "9999"]).json();
    records.as_array().unwrap().iter().rev().map(|record| record["run_id"].clone()).collect()
}

/// Asserts that exactly one thing was set aside, by this name, and that `doctor` says so. Returns its path.
#[track_caller]
fn reported(home: &Home, name: &str) -> String {
    let report = home.ctl(&["doctor", "--json"]).stdout;
    let [folder] = &home.list(&format!("{STATE}/damaged"))[..] else { panic!("not one item: {report}") };
    let kept = home.path(&format!("{STATE}/damaged/{folder}/{name}"));
    assert_has(&report, &kept);
    kept
}

fn database(home: &Home) -> rusqlite::Connection {
    rusqlite::Connection::open(home.state().join("history.db")).unwrap()
}

#[test]
fn a_history_that_is_no_database_is_found_by_doctor_or_by_the_first_record() {
    for is_doctor_first in [true, false] {
        let home = offline_home();
        let garbage = "not a database ".repeat(500);
        home.write(&format!("{STATE}/history.db"), &garbage);
        let _daemon = home.daemon();
        if is_doctor_first {
            reported(&home, "history.db");
        }
        let later = run(&home);
        assert_eq!(recorded(&home).last(), Some(&later));
        let kept = reported(&home, "history.db");
        assert_eq!(fs::read_to_string(&kept).unwrap(), garbage);
        fs::remove_dir_all(home.state().join("damaged")).unwrap();
        assert!(!home.ctl(&["doctor"]).stdout.contains(&kept));
    }
}

#[test]
fn a_history_that_is_overwritten_under_a_daemon_is_replaced() {
    for content in ["", "not a database"] {
        let home = offline_home();
        let _daemon = home.daemon();
        let earlier = run(&home);
        recorded(&home);
        home.write(&format!("{STATE}/history.db"), content);
        let later = run(&home);
        assert_eq!(recorded(&home), [earlier, later]);
        assert_eq!(fs::read_to_string(reported(&home, "history.db")).unwrap(), content);
    }
}

#[test]
fn a_bad_row_costs_no_other_and_a_daemon_follows_another_engine_to_the_new_file() {
    for bad in ["'{\"run_id\": bad-canary'", "x'fffe'", "7"] {
        let home = offline_home();
        let _daemon = home.daemon();
        let [first, _, third] = [(); 3].map(|()| run(&home));
        recorded(&home);
        database(&home).execute(&format!("UPDATE runs SET record = {bad} WHERE id = 2"), []).unwrap();
        home.ctl(&["--local", "history"]).ok();
        let later = run(&home);
        assert_eq!(recorded(&home), [first, third, later]);
        let kept = rusqlite::Connection::open(reported(&home, "history.db")).unwrap();
        let query = format!("SELECT id FROM runs WHERE record = {bad}");
        assert_eq!(kept.query_row(&query, [], |row| row.get(0)), Ok(2));
    }
}

#[test]
fn records_on_both_sides_of_a_bad_page_are_saved() {
    let home = offline_home();
    recorded(&home);
    let fill = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 1000)
        INSERT INTO runs SELECT i, 'a', printf('{\"caller\": \"a\", \"run_id\": \"r%d\"}%200s', i, '') FROM n";
    database(&home).execute(fill, []).unwrap();
    let mut bytes = fs::read(home.state().join("history.db")).unwrap();
    let page = bytes.windows(6).position(|text| text == b"\"r500\"").unwrap() / 4096 * 4096;
    bytes[page..page + 4096].fill(0xff);
    home.write(&format!("{STATE}/history.db"), bytes);

    reported(&home, "history.db");
    let left = recorded(&home);
    assert_eq!(
        ["r1", "r450", "r500", "r550", "r1000"].map(|id| left.contains(&json!(id))),
        [true, true, false, true, true]
    );
}

#[test]
fn a_history_without_its_table_starts_again() {
    let home = offline_home();
    recorded(&home);
    database(&home).execute("DROP TABLE runs", []).unwrap();
    let later = run(&home);
    assert_eq!(recorded(&home), [later]);
    reported(&home, "history.db");
}

#[test]
fn a_torn_line_of_the_spool_costs_no_other() {
    let home = offline_home();
    let earlier = run(&home);
    let torn = b"\xff{\"run_id\": \"cut";
    let spool = format!("{STATE}/history.spool");
    home.write(&spool, [home.read(&spool).as_bytes(), torn].concat());
    let later = run(&home);
    assert_eq!(recorded(&home), [earlier, later]);
    assert_eq!(fs::read(reported(&home, "history.spool")).unwrap().trim_ascii(), torn);
}

#[test]
fn a_token_whose_record_is_damaged_is_refused_until_it_is_rotated() {
    let home = offline_home();
    let (_daemon, other) = home.http_daemon();
    let token = home.token("ci");
    let ci = other.with_token(&token);
    succeeded(ci.call("write_file", json!({ "path": "f", "content": "kept" })));
    let record = blake3::hash(token.as_bytes()).to_string();
    home.write(&format!("{STATE}/tokens/{record}"), "{\"name\": \"c");
    ci.get("/metrics").fails(503, "cannot be read");
    assert_eq!(fs::read_to_string(reported(&home, &record)).unwrap(), "{\"name\": \"c");
    ci.get("/metrics").fails(401, "revoked");
    other.get("/metrics").ok();
    let renewed = ci.with_token(home.ctl(&["token", "rotate", "ci"]).ok().trim());
    assert_eq!(renewed.call("read_file", json!({ "path": "f" }))["content"], "kept");
}

#[test]
fn a_daemon_starts_over_a_damaged_marker_or_first_token() {
    for name in ["format", "http-token"] {
        let home = offline_home();
        home.write(&format!("{STATE}/{name}"), [0; 40]);
        let (_daemon, http) = home.http_daemon();
        http.get("/metrics").ok();
        assert_eq!(fs::read(reported(&home, name)).unwrap(), [0; 40]);
    }
}

#[test]
fn a_workspace_outlasts_its_usage_record() {
    let home = offline_home();
    home.bash(&[], "echo kept > f").ok();
    fs::write(home.workspace("default").with_file_name("usage"), "{\"bytes\": ").unwrap();
    assert_eq!(home.bash(&[], "cat f").ok(), "kept\n");
    assert_eq!(fs::read_to_string(reported(&home, "usage")).unwrap(), "{\"bytes\": ");
}

#[test]
fn a_damaged_skill_is_kept_when_another_takes_its_name() {
    for (file, content) in [("SKILL.md", &b""[..]), ("main.py", b"print(\xff")] {
        let home = offline_home();
        let (_daemon, http) = home.http_daemon();
        let save = |name: &str| {
            let skill =
                json!({ "name": name, "description": "d", "language": "python", "code": "print(42)" });
            succeeded(http.call("save_skill", skill));
        };
        save("one");
        save("two");
        home.write(&format!("{STATE}/skills/token-default/one/{file}"), content);
        save("one");
        for name in ["one", "two"] {
            assert_eq!(http.call("run_skill", json!({ "name": name }))["stdout"], "42\n");
        }
        assert_eq!(fs::read(format!("{}/{file}", reported(&home, "one"))).unwrap(), content);
    }
}
