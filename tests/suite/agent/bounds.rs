//! What ends a request that would go on.

use nix::sys::signal::Signal;

use super::model::*;
use super::{ask, assert_error, history, scripted};
use crate::support::*;

#[test]
fn rounds_are_bounded() {
    let round = calls("list_files", json!({}));
    let (home, model) = scripted([round.clone(), round.clone(), says("in time"), round], "max_rounds = 2");
    succeeded(ask(&home, &[]));
    let reply = ask(&home, &[]);
    assert_error(&reply, "error", "no answer after 2 rounds of calls (agent.max_rounds)");
    assert_eq!((&reply["metrics"]["tool_calls_count"], model.seen().len()), (&json!(2), 6));
}

#[test]
fn the_calls_in_a_reply_and_the_size_of_a_result_are_bounded() {
    let listing = json!({ "function": { "name": "list_files" } });
    let long = calls("run_python", json!({ "code": "'<' + 'x' * 100_000 + '>'" }));
    let (home, model) = scripted([calls_all(json!(vec![listing; 17])), long, says("done")], "");
    succeeded(ask(&home, &[]));
    let results = model.results();
    succeeded(results[15].clone());
    assert_failed(&results[16], "refused", "not run: one reply may make 16 calls");
    assert!(results[17].to_string().len() < 32 << 10);
    ["<x", "bytes left out", "x>"].iter().for_each(|part| assert_has(&results[17]["result"], part));
    assert_has(&results[17]["saved"]["result"], ".sandboxd/results/");
}

#[test]
fn a_result_for_the_model_is_32_kib() {
    let returns = |size: usize| calls("run_python", json!({ "code": format!("'x' * {size}") }));
    let (home, model) = scripted([returns(32_000), returns(33_000), says("done")], "");
    succeeded(ask(&home, &[]));
    let results = model.results();
    assert_eq!(results[0]["result"], "x".repeat(32_000));
    assert_has(&results[1]["result"], "bytes left out");
}

#[test]
fn the_reply_names_the_last_100_files() {
    let touch = |names| calls("shell", json!({ "command": format!("touch {names}") }));
    let script =
        [touch("a0"), touch("a{1..99}"), says("done"), touch("b0"), touch("b{1..100}"), says("done")];
    let (home, _model) = scripted(script, "");
    for (first, is_named) in [("a0", true), ("b0", false)] {
        let reply = succeeded(ask(&home, &[]));
        let files = reply["files"].as_array().unwrap();
        assert_eq!((files.len(), files.contains(&json!(first))), (100, is_named));
    }
}

#[test]
fn a_wait_of_60_seconds_is_accepted() {
    let busy = |wait| Step::Send(429, format!("retry-after: {wait}\r\n"), String::new());
    // With no retry left, a wait that is accepted need not be sat out.
    let (home, _model) = scripted([busy(60), busy(61)], "retries = 0");
    assert_error(&ask(&home, &[]), "error", "(tries: 1)");
    assert_error(&ask(&home, &[]), "error", "it asks for a wait of 61 s");
}

#[test]
fn a_request_is_256_kib_and_a_reply_1_mib() {
    let reply =
        json!({ "choices": [{ "message": { "content": "fits" }, "finish_reason": "stop" }] }).to_string();
    let sized = |size: usize| sends(200, &(" ".repeat(size - reply.len()) + &reply));
    let (home, _model) = scripted([sized(1 << 20), sized((1 << 20) + 1)], "");
    assert_eq!(home.sandboxctl(&["ask", "-"]).feed("x".repeat(256 << 10)).ok(), "fits\n");
    assert_error(&ask(&home, &[]), "error", "sent a reply of over 1MiB");
}

#[test]
fn time_is_bounded() {
    let (home, _model) = scripted([Step::Stall], "timeout = '300ms'");
    let ran = home.ctl(&["ask", "wait"]).fails(124, "error: timed out after 300ms (agent.timeout)");
    assert_eq!((&*ran.stdout, &history(&home)[0]["outcome"]), ("", &json!("timeout")));
}

#[test]
fn hanging_up_ends_the_wait_or_the_run_and_frees_the_callers_place() {
    let sleeper = Sleeper::new();
    let script = [Step::Stall, calls("shell", json!({ "command": sleeper.command() })), says("never")];
    let (home, model) = scripted(script, "max_concurrent = 1");
    let _daemon = home.daemon();

    let waiting = home.sandboxctl(&["ask", "wait"]).start();
    eventually("the request arrives", || model.seen().len() == 1);
    assert_eq!(home.status()["running"][0]["tool"], "ask");
    assert_error(&ask(&home, &[]), "refused", "as many requests under way as you may (1)");
    waiting.signal(Signal::SIGTERM);
    eventually("the endpoint is left", || model.seen()[0].client_left && history(&home).len() == 2);

    let running = home.sandboxctl(&["ask", "sleep"]).start();
    sleeper.await_start();
    running.signal(Signal::SIGTERM);
    sleeper.await_end();
    let records = wait_for("the records", || Some(history(&home)).filter(|records| records.len() == 4));
    let endings =
        Value::from_iter(records[..3].iter().map(|record| json!([record["tool"], record["outcome"]])));
    assert_eq!(endings, json!([["ask", "cancelled"], ["shell", "cancelled"], ["ask", "cancelled"]]));
    assert_eq!((&records[0]["metrics"]["tokens_used"], model.seen().len()), (&json!(10), 2));
}
