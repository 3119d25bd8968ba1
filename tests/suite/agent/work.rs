//! What the model is told, and what comes of its calls.

use super::model::*;
use super::{ask, history, scripted};
use crate::support::*;

#[test]
fn it_searches_runs_mends_and_sums_up_with_real_counts() {
    let count = "from servers.mock import count\ntotal = (await count(count=3))['count']\n";
    let (home, model) = scripted(
        [
            calls("search_tools", json!({ "query": "sheep" })),
            calls("run_python", json!({ "code": format!("{count}totl") })),
            calls(
                "run_python",
                json!({ "code": format!("{count}open('sheep.csv', 'w').write(str(total))") }),
            ),
            calls("write_file", json!({ "path": "notes.txt", "content": "n" })),
            says("The count is in /workspace/sheep.csv."),
        ],
        "",
    );
    let mock = [home.write("mock.py", include_str!("../upstream/mock.py")), home.write("mock.log", "")];
    let servers = json!({ "mcpServers": { "mock": { "command": "/usr/bin/python3", "args": mock } } });
    home.write(".config/sandboxd/mcp_config.json", servers.to_string());
    let _daemon = home.daemon();

    let reply = succeeded(ask(&home, &["--workspace", "farm", "-p", r#"{"field": "north"}"#]));
    assert_eq!(reply["summary"], "The count is in /workspace/sheep.csv.");
    assert_eq!((&reply["output_file"], &reply["error"]), (&json!("sheep.csv"), &Value::Null));
    assert_eq!(reply["files"], json!(["sheep.csv", "notes.txt"]));
    let results = model.results();
    assert!(home.workspace("farm").join("sheep.csv").is_file(), "{results:#?}");
    assert_eq!(results[0]["matches"][0]["name"], "mock__count");
    assert_failed(&results[1], "error", "NameError");

    let mut metrics = reply["metrics"].clone();
    let [in_code, total] = ["code_exec_time_ms", "total_time_ms"]
        .map(|key| metrics.as_object_mut().unwrap().remove(key).unwrap().as_f64().unwrap());
    let runs: f64 = results[1..3].iter().map(|result| result["duration_ms"].as_f64().unwrap()).sum();
    assert!((in_code - runs).abs() < 0.01 && total > in_code, "{reply}");
    let counts = json!({ "tokens_used": 50, "model_name": "scripted-2027", "tool_calls_count": 4,
        "failed_tool_calls_count": 1, "upstream_calls_count": 2, "model_requests_count": 5 });
    assert_eq!(metrics, counts);

    let records = history(&home);
    let tools = Vec::from_iter(records.iter().map(|record| record["tool"].as_str().unwrap()));
    assert_eq!(tools, ["ask", "write_file", "run_python", "run_python", "search_tools"]);
    assert_eq!((&records[0]["run_id"], &records[0]["metrics"]), (&reply["run_id"], &reply["metrics"]));

    let Seen { head, body, .. } = &model.seen()[1];
    assert!(head.starts_with("POST /v1/chat/completions "), "{head}");
    assert_has(head, &format!("authorization: Bearer {KEY}\r\n"));
    assert_eq!(body["model"], "scripted");
    assert_eq!(body["messages"][1]["content"], "do it\n\nParameters, as JSON:\n{\"field\":\"north\"}");
    assert_eq!(body["messages"][2]["tool_calls"][0]["id"], "id-search_tools");
    assert_eq!(body["messages"][3]["tool_call_id"], "id-search_tools");
    let over_mcp = home.mcp(&["--workspace", "farm"]).tools().into_iter().map(|tool| {
        let function =
            json!({ "name": tool["name"], "description": tool["description"], "parameters": tool["inputSchema"] });
        json!({ "type": "function", "function": function })
    });
    // MCP clients give up sooner, so their default timeout is shorter.
    let over_mcp = Value::from_iter(over_mcp).to_string().replace("default 55s", "default 60s");
    assert_eq!(body["tools"].to_string(), over_mcp);
}

#[test]
fn the_model_cannot_leave_its_pins_or_the_callers_tools() {
    let (home, model) = scripted(
        [
            calls("shell", json!({ "command": "true", "policy": "standard" })),
            calls("shell", json!({ "command": "true", "workspace": "other" })),
            calls("run_python", json!({ "code": "1" })),
            calls("shell", json!({ "command": "echo fine" })),
            says("done"),
        ],
        &format!("[callers.me]\nuser = {}\ntools = ['shell']", nix::unistd::geteuid()),
    );
    let _daemon = home.daemon();
    succeeded(ask(&home, &["--policy", "strict"]));
    let results = model.results();
    assert_failed(&results[0], "refused", "the policy is pinned to `strict`");
    assert_failed(&results[1], "refused", "the workspace is pinned to `default`");
    assert_failed(&results[2], "refused", "there is no tool of that name; the tools are shell");
    assert_eq!(results[3]["stdout"], "fine\n");
}

#[test]
fn the_output_file_is_one_that_is_still_there_and_out_receives_it() {
    let (home, _model) = scripted(
        [
            calls("shell", json!({ "command": "echo 42 > answer.txt" })),
            calls("shell", json!({ "command": "touch scratch" })),
            calls("shell", json!({ "command": "rm scratch" })),
            says("I removed scratch.\n\x1b[2J\tDone."),
        ],
        "",
    );
    let ran =
        home.sandboxctl(&["ask", "--policy", "strict", "--out", "out", "-"]).feed("from stdin").exits(0);
    assert_eq!(ran.stdout, "I removed scratch.\n\\u{1b}[2J\tDone.\n");
    assert_eq!(ran.stderr, "output file: answer.txt\n");
    assert_eq!(home.read("project/out/answer.txt"), "42\n");
}

#[test]
fn the_key_reaches_no_run_reply_log_or_record() {
    let escaped = KEY.replace('s', "\\u0073");
    let echo = json!({ "name": "shell", "arguments": format!(r#"{{"command": "echo {escaped}"}}"#) });
    let (home, keys) = (Home::new().env("OPENAI_API_KEY", KEY), "keys");
    let look = format!("cd {}; cat beside; cat model; env; cat /proc/*/environ", home.path(keys));
    let model = Model::start([
        calls("shell", json!({ "command": look })),
        calls_all(json!([{ "id": "a", "function": echo }])),
        says(&format!("it is {KEY}")),
        sends(401, &format!(r#"{{"error": {{"message": "Incorrect API key: {escaped}"}}}}"#)),
        sends(403, &format!("{}{KEY}", "x".repeat(490))),
    ]);
    model.configure(&home, "[history]\nkeep_code = true\nkeep_output = true");
    home.write("keys/beside", "visible\n");
    let view = format!("[filesystem]\nread = ['{}']", home.path(keys));
    home.policy("standard", &format!("extends = 'strict'\n{view}"));
    let daemon = Daemon::start(home.sandboxd(&["--verbose"]), home.socket());

    assert_eq!(ask(&home, &[])["summary"], "it is [redacted]");
    let results = model.results();
    assert!(results[0]["stdout"].as_str().unwrap().starts_with("visible\n"), "{}", results[0]);
    assert_eq!(results[1]["stdout"], "[redacted]\n");
    let refusals = [ask(&home, &[]), ask(&home, &[])];
    assert_has(&refusals[0]["error"], "answered 401 Unauthorized: Incorrect API key: [redacted]");
    assert_has(&refusals[1]["error"], "answered 403 Forbidden: xxx");
    let everything = json!([results, refusals, history(&home), daemon.process.stderr()]).to_string();
    assert!(!everything.contains(&KEY[..8]), "{everything}");
}

#[test]
fn under_review_its_changes_wait_in_the_draft() {
    let edit = calls("edit_file", json!({ "path": "notes", "old": "old", "new": "new" }));
    let (home, _model) =
        scripted([edit, calls("shell", json!({ "command": "cat notes >copy" })), says("done")], "");
    home.write("project/notes", "old\n");
    let ran = home.ctl(&["ask", "--here", "--review", "do it"]).exits(0);
    assert_eq!(ran.stdout, "done\n");
    assert_has(&ran.stderr, "the draft has 2 changes");
    assert_eq!((home.list("project"), home.read("project/notes")), (vec!["notes".into()], "old\n".into()));
    home.ctl(&["changes", "apply"]).ok();
    assert_eq!(["project/notes", "project/copy"].map(|file| home.read(file)), ["new\n"; 2]);
}
