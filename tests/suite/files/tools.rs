//! `write_file`, `read_file` and `list_files`.

use std::fs;
use std::os::unix::fs::MetadataExt;

use base64::prelude::{BASE64_STANDARD, Engine as _};

use super::*;

#[test]
fn a_written_file_is_the_runs_own_and_keeps_its_mode_when_replaced() {
    let home = Home::new();
    let mut client = home.mcp(&[]);
    let written = succeeded(write(&mut client, "/workspace/a/b/é.sh", "echo é"));
    assert_eq!((&written["path"], &written["size"]), (&json!("a/b/é.sh"), &json!(7)));
    let script = "stat -c '%U %a' a a/b a/b/é.sh; touch a/b/new; chmod 750 a/b/é.sh";
    assert_eq!(client.shell(script), "sandbox 755\nsandbox 755\nsandbox 644\n");
    let inode = || fs::metadata(home.workspace("default").join("a/b/é.sh")).unwrap().ino();
    let before = inode();
    succeeded(write(&mut client, "./a/x/../b/é.sh", "echo two"));
    assert_ne!(inode(), before, "a reader of the old file must not see it change");
    assert_eq!(client.shell("a/b/é.sh; stat -c '%U %a' a/b/é.sh"), "two\nsandbox 750\n");
    succeeded(write(&mut client, "empty", ""));
    assert_eq!(read(&mut client, "empty")["content"], "");
}

#[test]
fn binary_goes_both_ways_as_base64_and_a_picture_as_an_image_block() {
    let home = Home::new();
    let mut client = home.mcp(&[]);
    let png = [&b"\x89PNG\r\n\x1a\n"[..], &[0xfe; 400_000]].concat();
    for (path, bytes) in [("data", vec![0, 1, 2, 0xff]), ("picture", png.clone())] {
        let content = BASE64_STANDARD.encode(&bytes);
        succeeded(
            client.call("write_file", json!({ "path": path, "content": content, "encoding": "base64" })),
        );
        assert_eq!(fs::read(home.workspace("default").join(path)).unwrap(), bytes);
    }
    let data = read(&mut client, "data");
    assert_eq!((&data["encoding"], &data["content"]), (&json!("base64"), &json!("AAEC/w==")));

    let id = client.begin("read_file", json!({ "path": "picture" }));
    let block = json!({ "type": "image", "data": BASE64_STANDARD.encode(png), "mimeType": "image/png" });
    assert!(client.reply(id)["result"]["content"][1] == block);
    let raw = client.call("read_file", json!({ "path": "picture", "encoding": "base64" }));
    assert_eq!(raw["next_offset"], 256 << 10);
    client.shell("truncate -s 4M picture");
    assert_has(&read(&mut client, "picture")["note"], "over 3MiB is not shown");
}

#[test]
fn ranges_choose_bytes_or_lines() {
    let home = Home::new();
    let mut client = home.mcp(&[]);
    succeeded(write(&mut client, "f", "one\ntwo\nthree\nfour"));
    for (mut range, content, next) in [
        (json!({ "offset": 4, "length": 3 }), "two", json!([7, null])),
        (json!({ "offset": "14" }), "four", json!([null, null])),
        (json!({ "offset": u64::MAX }), "", json!([null, null])),
        (json!({ "start_line": 2, "end_line": 3 }), "two\nthree\n", json!([null, 4])),
        (json!({ "end_line": 1 }), "one\n", json!([null, 2])),
        (json!({ "start_line": 4 }), "four", json!([null, null])),
        (json!({ "start_line": 99 }), "", json!([null, null])),
    ] {
        range["path"] = "f".into();
        let result = client.call("read_file", range.clone());
        let seen = (&result["content"], json!([result["next_offset"], result["next_line"]]));
        assert_eq!(seen, (&json!(content), next), "{range}");
    }
}

#[test]
fn a_long_file_comes_in_parts_that_add_up_to_it() {
    let home = Home::new();
    let mut client = home.mcp(&[]);
    let whole = format!("{}\n", "€".repeat(1000)).repeat(200);
    succeeded(write(&mut client, "f", &whole));
    assert_has(
        &read(&mut client, "f")["note"],
        "at most 256KiB; for the rest, call again with `offset` 2621",
    );
    for (argument, key, first) in [("offset", "next_offset", 0), ("start_line", "next_line", 1)] {
        let (mut next, mut parts) = (json!(first), Vec::new());
        while !next.is_null() && parts.len() < 9 {
            let part = client.call("read_file", json!({ "path": "f", argument: next }));
            parts.push(part["content"].as_str().unwrap().to_owned());
            next = part[key].clone();
        }
        assert!(parts.len() == 3 && parts.concat() == whole, "{} parts by {argument}", parts.len());
    }
}

#[test]
fn a_listing_is_sorted_and_paged() {
    let home = Home::new();
    let mut client = home.mcp(&[]);
    client.shell(
        "mkdir -p d/e many; echo hi > d/e/f; ln -s d link; mkfifo pipe; touch many/{100..549} $'many/\\xff'",
    );
    let top = client.call("list_files", json!({ "recursive": false }));
    let kinds: Vec<&Value> = top["entries"].as_array().unwrap().iter().map(|entry| &entry["type"]).collect();
    assert_eq!(paths(&top), ["d", "link", "many", "pipe"]);
    assert_eq!(kinds, ["directory", "symlink", "directory", "other"]);
    let below = client.call("list_files", json!({ "path": "d" }));
    assert_eq!(below["entries"][1], json!({ "path": "d/e/f", "type": "file", "size": 3 }));

    let (mut page, mut all) = (client.call("list_files", json!({})), Vec::new());
    assert_eq!(paths(&page).len(), 200);
    while page["next_cursor"].is_string() && all.len() < 1000 {
        all.extend(paths(&page));
        page = client.call("list_files", json!({ "cursor": page["next_cursor"] }));
    }
    all.extend(paths(&page));
    assert_eq!(all.len(), 6 + 451);
    assert_eq!(all.remove(all.len() - 2), "bytes://many/%FF");
    assert!(all.is_sorted_by(|a, b| a < b));
}

#[test]
fn bad_input_is_named_and_changes_nothing() {
    let home = Home::new();
    let mut client = home.mcp(&[]);
    succeeded(write(&mut client, "d/f", "kept"));
    for (tool, arguments, outcome, error) in [
        ("write_file", json!({ "path": "d/f" }), "refused", "`content` is required"),
        (
            "write_file",
            json!({ "path": "d/f", "content": "?", "encoding": "base64" }),
            "refused",
            "as base64",
        ),
        (
            "write_file",
            json!({ "path": "d/f", "content": "", "encoding": "hex" }),
            "refused",
            "unknown encoding",
        ),
        ("write_file", json!({ "path": "new/", "content": "" }), "refused", "ends in `/`"),
        ("write_file", json!({ "path": "a\0b", "content": "" }), "refused", "NUL"),
        (
            "write_file",
            json!({ "path": "a/".repeat(300) + "f", "content": "" }),
            "refused",
            "at most 256 parts",
        ),
        ("write_file", json!({ "path": "x".repeat(256), "content": "" }), "error", "File name too long"),
        ("write_file", json!({ "path": "d", "content": "" }), "error", "it is a folder"),
        ("write_file", json!({ "path": "", "content": "" }), "error", "it is a folder"),
        ("write_file", json!({ "path": "d/f/g", "content": "" }), "error", "Not a directory"),
        ("read_file", json!({ "path": "absent" }), "error", "cannot read `/workspace/absent`: No such file"),
        ("read_file", json!({ "path": "d/f", "offset": -1 }), "refused", "`offset` must be a whole number"),
        ("read_file", json!({ "path": "d/f", "start_line": -1 }), "refused", "1 or more"),
        ("read_file", json!({ "path": "d/f", "start_line": 2, "end_line": 1 }), "refused", "is before"),
        ("read_file", json!({ "path": "d/f", "offset": 1, "end_line": 1 }), "refused", "not both"),
        ("list_files", json!({ "path": "d/f" }), "error", "Not a directory"),
        ("list_files", json!({ "recursive": "maybe" }), "refused", "true or false"),
    ] {
        assert_failed(&client.call(tool, arguments), outcome, error);
    }
    assert_eq!(client.shell("find . | sort; cat d/f"), ".\n./d\n./d/f\nkept");
}

#[test]
fn policy_workspace_and_pins_are_honoured() {
    let home = Home::new();
    let mut client = home.mcp(&[]);
    succeeded(client.call("write_file", json!({ "path": "f", "content": "in a", "workspace": "a" })));
    assert_failed(&read(&mut client, "f"), "error", "No such file");
    for (tool, mut arguments) in [
        ("write_file", json!({ "path": "f", "content": "" })),
        ("read_file", json!({ "path": "f" })),
        ("list_files", json!({})),
    ] {
        (arguments["policy"], arguments["workspace"]) = ("strict".into(), "a".into());
        assert_failed(&client.call(tool, arguments), "refused", "policy `strict` keeps no files");
    }
    let mut pinned = home.mcp(&["--workspace", "a"]);
    assert_eq!(read(&mut pinned, "f")["content"], "in a");
    assert_failed(&pinned.call("list_files", json!({ "workspace": "b" })), "refused", "pinned to `a`");
}

#[test]
fn writes_stay_within_the_limits_and_a_full_workspace_can_shrink() {
    let home = Home::new();
    let mut client = home.mcp_under("extends = 'standard'\n[limits]\ndisk = '1MiB'\ninodes = 4");
    let part = "x".repeat(700 << 10);
    succeeded(write(&mut client, "a", &part));
    succeeded(write(&mut client, "a", &part));
    let over = write(&mut client, "b", &part);
    assert_failed(&over, "disk", "would pass its limit on disk space");
    assert_has(&only_denial(&over, "limit", "disk"), "limits.disk = \"2MiB\"");
    assert_failed(&write(&mut client, "w/x/y/z", ""), "disk", "would pass its limit on files");
    assert_eq!(paths(&client.call("list_files", json!({}))), ["a"]);
    succeeded(write(&mut client, "a", ""));
    succeeded(write(&mut client, "x/y/b", &part));
}

#[test]
fn the_workspace_quota_and_the_disk_floor_hold() {
    let home = Home::new();
    let uid = nix::unistd::geteuid();
    home.config(&format!("[callers.me]\nuser = \"{uid}\"\nquota = {{ workspaces = 1, disk = '1MiB' }}"));
    let mut client = home.mcp(&[]);
    assert_eq!(client.call("list_files", json!({ "workspace": "only-looked-at" }))["entries"], json!([]));
    succeeded(write(&mut client, "f", "1"));
    let second = client.call("write_file", json!({ "path": "f", "content": "", "workspace": "second" }));
    assert_failed(&second, "refused", "the quota of 1 workspaces is used up");
    assert_has(&only_denial(&write(&mut client, "f", &"x".repeat(2 << 20)), "limit", "disk"), "`quota.disk`");

    home.config("min_free_disk = '1000TiB'");
    let mut client = home.mcp(&[]);
    assert_failed(&write(&mut client, "f", "2"), "disk", "the host's disk is nearly full");
    assert_eq!(read(&mut client, "f")["content"], "1");
}

#[test]
fn the_tool_list_stays_small() {
    let size = json!(Home::new().mcp(&[]).tools()).to_string().len();
    assert!(size < 9000, "{size} bytes");
}
