//! What a model's client needs: results that fit, pictures that arrive, and hints about each tool.

use base64::prelude::{BASE64_STANDARD, Engine as _};

use crate::support::*;

const NUMBERS: &str = "list(range(100_000))";

fn numbers() -> Value {
    (0..100_000).collect()
}

#[track_caller]
fn fitting(client: &mut Client, tool: &str, arguments: Value) -> Value {
    let result = client.call_for_model(tool, arguments);
    assert!(result.to_string().len() <= 48_000, "{} bytes", result.to_string().len());
    result
}

/// A whole file, in as many parts as a model needs.
#[track_caller]
fn read_all(client: &mut Client, path: &Value, policy: &str) -> String {
    let mut text = String::new();
    let mut offset = json!(0);
    while !offset.is_null() {
        let arguments = json!({ "path": path, "offset": offset, "policy": policy });
        let mut part = succeeded(fitting(client, "read_file", arguments));
        text += part["content"].as_str().unwrap();
        offset = part["next_offset"].take();
    }
    text
}

#[test]
fn a_large_result_is_cut_for_a_model_and_saved_in_the_workspace() {
    let home = Home::new();
    let mut client = home.mcp(&[]);
    let cut = succeeded(fitting(&mut client, "run_python", json!({ "code": NUMBERS, "workspace": "w" })));
    let shown = cut["result"].as_str().unwrap();
    assert!(shown.starts_with("[0,1,2,") && shown.ends_with(",99999]"), "{shown}");
    assert_has(shown, &format!("[... {} bytes left out ...]", cut["truncated"]["result"]));
    let path = cut["saved"]["result"].as_str().unwrap();
    assert_has(&cut["notice"], &format!("all of `result` (588891 bytes) is in /workspace/{path}"));

    let code = format!("import json; json.load(open({path:?})) == {NUMBERS}");
    let loaded = client.call_for_model("run_python", json!({ "code": code, "workspace": "w" }));
    assert_eq!((&loaded["result"], &loaded["files"]), (&json!(true), &json!(null)));

    assert!(client.python(NUMBERS) == numbers());
    assert!(home.ctl(&["run", "python", "--json", "-c", NUMBERS]).json()["result"] == numbers());
    let fits = fitting(&mut client, "run_python", json!({ "code": "'x' * 47_000" }));
    assert_eq!((fits["result"].as_str().unwrap().len(), &fits["notice"]), (47_000, &json!(null)));
}

#[test]
fn output_logs_and_errors_are_cut_too_and_the_counts_add_up() {
    let home = Home::new();
    let mut client = home.mcp(&[]);
    let command = "printf %100000s | tr ' ' o; printf %60000s | tr ' ' '\\1' >&2";
    let cut = succeeded(fitting(&mut client, "shell", json!({ "command": command })));
    for (stream, printed) in [("stdout", 100_000), ("stderr", 60_000)] {
        let left_out = cut["truncated"][stream].as_u64().unwrap();
        let marker = format!("\n[... {left_out} bytes left out ...]\n");
        let (head, tail) = cut[stream].as_str().unwrap().split_once(&marker).unwrap();
        assert_eq!(head.len() + tail.len() + left_out as usize, printed);
    }
    assert_has(&cut["notice"], "all that was kept of `stdout`");
    assert_eq!(client.shell(&format!("wc -c < {}", cut["saved"]["stderr"])), "60000\n");

    let code = "for n in range(10_000): print(n)\nraise ValueError('e' * 60_000 + 'last')";
    let cut = fitting(&mut client, "run_python", json!({ "code": code }));
    assert_failed(&cut, "error", "eelast");
    assert_eq!([&cut["logs"][0], cut["logs"].as_array().unwrap().last().unwrap()], ["0", "9999"]);
    assert_eq!(read_all(&mut client, &cut["saved"]["logs"], "standard").lines().count(), 10_000);
}

#[test]
fn where_no_workspace_can_keep_a_result_read_file_still_has_it() {
    let home = Home::new();
    home.policy("small", "extends = 'standard'\nlimits.disk = '1MiB'");
    home.config("policies = ['strict', 'small']");
    let mut client = home.mcp(&[]);
    for policy in ["strict", "small"] {
        let cut = succeeded(fitting(&mut client, "run_python", json!({ "code": NUMBERS, "policy": policy })));
        assert_has(&cut["notice"], "Only read_file can see it, for 600s");
        let path = &cut["saved"]["result"];
        let whole = numbers().to_string();
        assert!(read_all(&mut client, path, policy) == whole);
        let elsewhere = client.call("read_file", json!({ "path": path, "workspace": "other" }));
        assert_failed(&elsewhere, "error", "No such file");
    }
    assert_eq!(client.shell("find . -type f"), "");
}

#[test]
fn the_32_newest_saved_results_are_kept() {
    let home = Home::new();
    let mut client = home.mcp(&[]);
    client.shell("mkdir -p .sandboxd/results; touch -d 2020-01-01 .sandboxd/results/mine");
    for policy in ["standard", "strict"] {
        let arguments = json!({ "command": "printf %60000s; printf %60000s >&2", "policy": policy });
        let saved = [(); 17].map(|()| client.call_for_model("shell", arguments.clone())["saved"].take());
        let mut is_kept = |path: &Value| client.call("read_file", json!({ "path": path }))["success"] == true;
        let kept = saved.map(|paths| [&paths["stdout"], &paths["stderr"]].map(&mut is_kept));
        assert!(kept[0] == [false; 2] && kept[1..] == [[true; 2]; 16], "{policy}: {kept:?}");
    }
    client.shell("test -e .sandboxd/results/mine");
}

#[test]
fn files_and_listings_come_in_parts_that_fit() {
    let home = Home::new();
    let mut client = home.mcp(&[]);
    let whole = "\"€\"\u{1b}\n".repeat(20_000);
    succeeded(client.call("write_file", json!({ "path": "f", "content": whole })));
    assert!(read_all(&mut client, &json!("f"), "standard") == whole);
    let binary = fitting(&mut client, "read_file", json!({ "path": "f", "encoding": "base64" }));
    assert_has(&binary["note"], &format!("call again with `offset` {}", binary["next_offset"]));

    client.shell("mkdir d; cd d; touch $(printf %0240d){100..299}");
    let first = fitting(&mut client, "list_files", json!({ "path": "d" }));
    let second = fitting(&mut client, "list_files", json!({ "path": "d", "cursor": first["next_cursor"] }));
    assert_eq!(
        [first, second].iter().map(|page| page["entries"].as_array().unwrap().len()).sum::<usize>(),
        200
    );
}

/// Defines `png(width, height)`, which gives a black picture.
const PNG: &str = r#"
import struct, zlib
def png(width, height):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0))
    rows = chunk(b"IDAT", zlib.compress(bytes((width + 1) * height)))
    return b"\x89PNG\r\n\x1a\n" + header + rows + chunk(b"IEND", b"")
"#;

#[test]
fn a_picture_reaches_a_model_only_if_its_api_would_take_it() {
    let home = Home::new();
    let mut client = home.mcp(&[]);
    let files = r#"
for name, content in {
    "fits": png(2000, 2000),
    "wide": png(2001, 1),
    "tall": png(1, 9000),
    "short": png(9, 9)[:-20],
    "empty": png(9, 9)[:12],
    "jpeg": b"\xff\xd8\xff\xc0\0\x0b\x08" + struct.pack(">HH", 3000, 4000) + b"\x01\x01\x11\0\xff\xd9",
    "gif": b"GIF89a" + struct.pack("<HH", 65535, 2) + bytes(4) + b";",
    "webp": b"RIFF\x16\0\0\0WEBPVP8X\x0a\0\0\0" + bytes(4) + b"\xff\x0f\0\0\0\0",
}.items():
    with open(name, "wb") as file:
        file.write(content)"#;
    client.python(&format!("{PNG}{files}"));

    let id = client.begin_for_model("read_file", json!({ "path": "fits", "start_line": 1, "end_line": 0 }));
    let shown = client.reply(id)["result"].take();
    let png = std::fs::read(home.workspace("default").join("fits")).unwrap();
    let block = json!({ "type": "image", "data": BASE64_STANDARD.encode(png), "mimeType": "image/png" });
    assert_eq!((&shown["content"][1], shown.get("structuredContent")), (&block, None));
    assert_has(&shown["content"][0]["text"], r#""success":true"#);

    for (path, why) in [
        ("wide", "2001 by 1 pixels"),
        ("tall", "1 by 9000 pixels"),
        ("short", "ends before the picture does"),
        ("empty", "header is damaged"),
        ("jpeg", "4000 by 3000 pixels"),
        ("gif", "65535 by 2 pixels"),
        ("webp", "4096 by 1 pixels"),
    ] {
        let id = client.begin_for_model("read_file", json!({ "path": path }));
        let result = client.reply(id)["result"].take();
        assert_eq!(result["content"].as_array().unwrap().len(), 1, "{path}");
        assert_has(&result["structuredContent"]["note"], why);
    }
    let id = client.begin("read_file", json!({ "path": "wide" }));
    let whole = client.reply(id)["result"].take();
    assert_eq!([&whole["content"][1]["type"], &whole["structuredContent"]["path"]], ["image", "wide"]);
}

/// The tools that have this hint, after checking that every tool says whether it has.
fn hinted(client: &mut Client, hint: &str) -> String {
    let tools = client.tools();
    let having = tools.iter().filter(|tool| tool["annotations"][hint].as_bool().unwrap());
    Vec::from_iter(having.map(|tool| tool["name"].as_str().unwrap())).join(" ")
}

#[test]
fn annotations_follow_the_policies_on_offer() {
    const RUNNERS: &str = "run_python run_javascript run_typescript execute_code shell";
    let home = Home::new();
    let mut client = home.mcp(&[]);
    assert_eq!(hinted(&mut client, "readOnlyHint"), "read_file list_files");
    assert_eq!(
        hinted(&mut client, "idempotentHint"),
        "install_package close_session write_file read_file list_files"
    );
    for (options, destructive, open_world) in [
        (&[][..], "", "install_package"),
        (&["--policy", "strict"], "", ""),
        (&["--policy", "strict", "--here"], "", ""),
        (&["--policy", "strict", "--here", "--write"], RUNNERS, ""),
        (&["--policy", "network"], RUNNERS, &format!("{RUNNERS} install_package")),
    ] {
        let mut client = home.mcp(options);
        let hints = ["destructiveHint", "openWorldHint"].map(|hint| hinted(&mut client, hint));
        assert_eq!(hints, [destructive, open_world], "{options:?}");
    }
}

#[test]
fn the_default_timeout_ends_before_a_client_gives_up() {
    let home = Home::new();
    let default = |mut client: Client| client.tools()[0]["inputSchema"]["properties"]["timeout"].take();
    assert_has(&default(home.mcp(&[])), "default 55s, at most 300s");
    assert_has(&default(home.mcp(&["--policy", "strict"])), "default 30s");
    assert_has(&default(home.mcp_under("limits.timeout = '90s'")), "default 90s");
}
