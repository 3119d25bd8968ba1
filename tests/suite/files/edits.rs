//! `edit_file`.

use std::fs;
use std::os::unix::fs::MetadataExt;

use super::*;

#[track_caller]
fn edit(client: &mut Client, old: &str, new: &str) -> Value {
    client.call("edit_file", json!({ "path": "f", "old": old, "new": new }))
}

#[test]
fn an_edit_changes_the_match_and_nothing_else() {
    let home = Home::new();
    let mut client = home.mcp(&[]);
    client.shell(r"printf '\xef\xbb\xbfone\r\ntwo\r\ncaf\xe9\r\nthree\r\nthree' >f; chmod 751 f");
    let file = home.workspace("default").join("f");

    let result = succeeded(edit(&mut client, "\u{feff}one\ntwo", "1\n2\n2.5"));
    assert_eq!(
        [&result["path"], &result["replacements"], &result["line"]],
        [&json!("f"), &json!(1), &json!(1)]
    );
    assert_eq!(succeeded(edit(&mut client, "2.5\n", ""))["line"], 3);
    let all = json!({ "path": "/workspace/f", "old": "three", "new": 0, "replace_all": "true" });
    assert_eq!(succeeded(client.call("edit_file", all))["replacements"], 2);

    assert_eq!(fs::read(&file).unwrap(), b"\xef\xbb\xbf1\r\n2\r\ncaf\xe9\r\n0\r\n0");
    assert_eq!(file.metadata().unwrap().mode() & 0o777, 0o751);
    let next = succeeded(client.call("shell", json!({ "command": "stat -c %U f" })));
    assert_eq!((&next["stdout"], next.get("files")), (&json!("sandbox\n"), None));
}

#[test]
fn an_edit_that_fails_says_how_to_fix_it_and_changes_nothing() {
    let home = Home::new();
    let mut client = home.mcp(&[]);
    assert_failed(&edit(&mut client, "a", "b"), "error", "No such file");
    assert_eq!(home.ctl(&["workspace", "list", "--json"]).json(), json!([]));

    let content = "def f():\n\treturn 1\nx = 1\ny = 'zzz'\nx = 1\n";
    succeeded(write(&mut client, "f", content));
    for (old, new, outcome, error) in [
        ("x = 1", "x = 2", "error", "`old` matches 2 times, at lines 3, 5; add the text around"),
        ("zz", "z", "error", "`old` matches 2 times, at line 4;"),
        (
            "def f():\n    return 1",
            "",
            "error",
            r#"line 1 differs only in white space: "def f():\n\treturn 1""#,
        ),
        ("x = 1\ny = 'z'\n", "", "error", r#"it starts to match, but then line 4 is "y = 'zzz'""#),
        ("return 0", "return 1", "error", "`new` is already at line 2"),
        ("absent", "", "error", "cannot edit `/workspace/f`: `old` is not in the file; read the file"),
        ("", "x", "refused", "`old` is empty"),
        ("def", "def", "refused", "`old` and `new` are the same"),
    ] {
        assert_failed(&edit(&mut client, old, new), outcome, error);
    }
    assert_failed(
        &client.call("edit_file", json!({ "path": "f", "old": "def" })),
        "refused",
        "`new` is required",
    );
    assert_eq!(read(&mut client, "f")["content"], content);

    for (bytes, error) in [(r"caf\xe9", "the file is not UTF-8"), (r"\xff\xfec\0", "the file is UTF-16")] {
        client.shell(&format!("printf '{bytes}' >f"));
        assert_failed(&edit(&mut client, "café", "tea"), "error", error);
    }
}

#[test]
fn an_edit_is_held_to_the_disk_limit() {
    let home = Home::new();
    let mut client =
        home.mcp(&["--policy", &home.policy_file("extends = 'standard'\n[limits]\ndisk = '1MiB'")]);
    succeeded(write(&mut client, "f", "small"));
    assert_failed(&edit(&mut client, "small", &"x".repeat(2 << 20)), "disk", "its limit on disk space");
    succeeded(edit(&mut client, "small", &"x".repeat(500_000)));
}

#[test]
fn edits_from_two_engines_at_once_are_all_kept() {
    let home = Home::new();
    let mut clients = [home.mcp(&["--local"]), home.mcp(&["--local"])];
    let lines = |word: &str| String::from_iter((0..40).map(|number| format!("{word} {number}.\n")));
    succeeded(write(&mut clients[0], "f", &lines("old")));
    let begin = |number: usize| {
        let arguments =
            json!({ "path": "f", "old": format!("old {number}."), "new": format!("new {number}.") });
        clients[number % 2].begin("edit_file", arguments)
    };
    for (number, id) in Vec::from_iter((0..40).map(begin)).into_iter().enumerate() {
        succeeded(clients[number % 2].finish(id));
    }
    assert_eq!(read(&mut clients[0], "f")["content"], lines("new"));
}
