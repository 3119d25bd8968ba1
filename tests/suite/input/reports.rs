//! The lists in a result and in the history, at their edges.

use super::*;

#[test]
fn the_paths_in_files_are_16_kib_and_those_of_a_page_64() {
    let home = Home::new();
    let mut client = home.mcp(&[]);
    for more in [0, 1] {
        // 64 paths of 256 bytes.
        let command = format!(
            "mkdir {more}; touch {more}/{}{{10..72}} {more}/{}",
            "a".repeat(252),
            "b".repeat(254 + more)
        );
        let result = succeeded(client.call("shell", json!({ "command": command })));
        let omitted = result["files_omitted"].as_u64().unwrap_or(0) as usize;
        assert_eq!((result["files"].as_array().unwrap().len(), omitted), (64 - more, more));

        // A folder of 255 bytes, 127 paths of 511, and one of 384.
        let folder = format!("page{more}/{}", "d".repeat(255));
        let (names, last) = ("a".repeat(252), "b".repeat(128 + more));
        client.shell(&format!("mkdir -p {folder}; cd {folder}; touch {names}{{100..226}} {last}"));
        let page =
            succeeded(client.call("list_files", json!({ "path": format!("page{more}"), "recursive": true })));
        let listed = page["entries"].as_array().unwrap().len();
        assert_eq!((listed, page["next_cursor"].is_string()), (129 - more, more == 1));
    }
}

#[test]
fn denials_are_8_inferred_16_of_tools_and_8_in_a_record() {
    let home = serving(&json!([]), false);
    home.policy("few", "extends = 'standard'\ntools.deny = ['s__t*']");
    home.config("policies = ['few']\ndefault_policy = 'few'");
    let daemon = home.daemon();
    let mut client = daemon.client();
    let recorded = || home.ctl(&["history", "--json"]).json()[0].take();
    for count in [8, 9] {
        let result = client.call("shell", json!({ "command": format!("touch /usr/{{1..{count}}}") }));
        assert_eq!((denied(&result).len(), denied(&recorded())), (8, denied(&result)));
    }
    for count in [9, 16, 17] {
        let command = format!(
            r"exec 3<>/dev/tcp/127.0.0.1/4
            for n in {{1..{count}}}; do printf 'call\ts__t%s\n' $n >&3; read -ru3 _ size; read -ru3 -N$size; done"
        );
        let listed = Vec::from_iter((1..=count.min(16)).map(|n| format!("tool s__t{n}")));
        assert_eq!(denied(&client.call("shell", json!({ "command": command }))), listed);
        assert_eq!(denied(&recorded()), listed[..8]);
    }
}

#[test]
fn a_record_has_16_kib_of_code_and_of_output() {
    let home = Home::new();
    home.config("history = { keep_code = true, keep_output = true }");
    let daemon = home.daemon();
    let full = format!("'{}'", "x".repeat((16 << 10) - 2));
    for code in [full.clone(), format!("{full} ")] {
        daemon.client().python(&code);
        let record = home.ctl(&["history", "--json"]).json()[0].take();
        assert!(record["code"] == full);
        assert_eq!(record["output"].as_str().unwrap().len(), 16 << 10);
    }
}

#[test]
fn an_object_with_a_reserved_first_key_comes_back_unchanged() {
    let code = "[{'$serde_json::private::Number': '12'}, {'$serde_json::private::RawValue': '[true]'},
        {'a': 1, '$serde_json::private::Number': '12'}]";
    // As text, since this test's own parser would read them as a number and a list.
    let printed = Home::new().ctl(&["run", "python", "-c", code]).ok();
    let expected = code.replace('\'', "\"").replace([' ', '\n'], "");
    assert_eq!(printed.trim_end(), expected);
}
