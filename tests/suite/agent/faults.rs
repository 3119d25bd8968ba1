//! An endpoint or a model that misbehaves.

use super::model::*;
use super::{ask, assert_error, scripted};
use crate::support::*;

fn busy(status: u16, wait: &str) -> Step {
    Step::Send(status, format!("retry-after: {wait}\r\n"), r#"{"error": {"message": "slow down"}}"#.into())
}

#[test]
fn faults_that_may_pass_are_tried_again() {
    let empty = completion(json!({ "content": "" }), "stop");
    let past = "Sun, 06 Nov 1994 08:49:37 GMT";
    let nothing = calls("list_files", json!({}));
    let script =
        [empty, busy(429, "0"), busy(503, past), nothing, Step::HangUp, busy(500, "0.01"), says("ok")];
    let (home, model) = scripted(script, "");
    let metrics = succeeded(ask(&home, &[]))["metrics"].take();
    assert_eq!((&metrics["model_requests_count"], &metrics["tokens_used"]), (&json!(7), &json!(30)));
    assert_eq!(model.seen()[0].body, model.seen()[3].body);
}

#[test]
fn retries_are_bounded_and_other_faults_get_none() {
    let elsewhere = Model::start([says("redirected")]);
    let cases = [
        (busy(429, "0"), 3, "answered 429 Too Many Requests: slow down (tries: 3)"),
        (busy(429, "3600"), 1, "slow down; it asks for a wait of 3600 s"),
        (busy(503, "Fri, 31 Dec 9999 23:59:59 GMT"), 1, "it asks for a wait of"),
        (sends(429, r#"{"error": {"code": "insufficient_quota", "message": "pay"}}"#), 1, "Requests: pay"),
        (sends(404, r#"{"error": "no such model"}"#), 1, "answered 404 Not Found: no such model"),
        (Step::Send(307, format!("location: {}\r\n", elsewhere.url), String::new()), 1, "answered 307"),
        (says(&"x".repeat(1 << 20)), 1, "sent a reply of over 1MiB"),
        (completion(json!({ "content": "half" }), "length"), 1, "cut off at its limit of tokens"),
        (completion(json!({ "refusal": "no" }), "stop"), 1, "the model refused"),
    ];
    let home = Home::new();
    for (step, requests, error) in cases {
        let model = Model::start([step]);
        model.configure(&home, "retries = 2");
        assert_error(&ask(&home, &[]), "error", error);
        assert_eq!(model.seen().len(), requests, "{error}");
    }
    assert!(elsewhere.seen().is_empty());
}

#[test]
fn a_call_that_the_endpoint_found_malformed_is_asked_for_again() {
    let refusal =
        |code: &str| sends(400, &json!({ "error": { "code": code, "message": "bad call" } }).to_string());
    let (home, model) = scripted([refusal("tool_use_failed"), says("ok"), refusal("other")], "");
    assert_eq!(succeeded(ask(&home, &[]))["summary"], "ok");
    assert_error(&ask(&home, &[]), "error", "answered 400 Bad Request: bad call");
    assert_eq!(model.seen().len(), 3);
}

#[test]
fn a_conversation_that_ollama_has_cut_is_an_error() {
    let from_ollama = |step: Step, prompt_tokens: u64| {
        let Step::Send(_, _, body) = step else { unreachable!() };
        let mut reply: Value = serde_json::from_str(&body).unwrap();
        reply["system_fingerprint"] = "fp_ollama".into();
        reply["usage"]["prompt_tokens"] = prompt_tokens.into();
        sends(200, &reply.to_string())
    };
    let rounds = |last| [from_ollama(calls("list_files", json!({})), 4000), from_ollama(says("ok"), last)];
    let (home, _model) =
        scripted([&rounds(4050)[..], &rounds(3990), &[from_ollama(says("ok"), 50)]].concat(), "");
    assert_eq!(succeeded(ask(&home, &[]))["summary"], "ok");
    assert_error(
        &ask(&home, &[]),
        "error",
        "only 3990 tokens of the conversation; start it with a larger OLLAMA_",
    );
    assert_error(&ask(&home, &[]), "error", "only 50 tokens");
}

#[test]
fn a_malformed_reply_is_named() {
    let cases = [
        (sends(200, "<html>\n  Sign in"), "it is not JSON: <html> Sign in"),
        (sends(200, &"[".repeat(100_000)), "it is not JSON"),
        (sends(200, "[]"), "it has no `choices[0].message`"),
        (sends(200, r#"{"error": {"message": "overloaded"}}"#), "`choices[0].message`: overloaded"),
        (calls_all(json!("shell")), "its `tool_calls` is not a list"),
        (calls_all(json!([7])), "a tool call has no `function.name`"),
        (calls_all(json!([])), "it has neither text nor a tool call"),
        (Step::HangUp, "did not answer"),
    ];
    let (home, _model) = scripted(cases.clone().map(|(step, _)| step), "retries = 0");
    let _daemon = home.daemon();
    for (_, error) in cases {
        assert_error(&ask(&home, &[]), "error", error);
    }
}

#[test]
fn malformed_arguments_go_back_to_the_model() {
    let call = |arguments: Value| json!({ "function": { "name": "shell", "arguments": arguments } });
    let forms = [json!("{\"command\": "), json!("[1]"), json!(""), json!({ "command": "echo object" })];
    let parts = json!([{ "type": "text", "text": "in " }, { "type": "text", "text": "parts" }]);
    let script = [calls_all(json!(forms.map(call))), completion(json!({ "content": parts }), "stop")];
    let (home, model) = scripted(script, "");
    assert_eq!(succeeded(ask(&home, &[]))["summary"], "in parts");
    let results = model.results();
    assert_failed(&results[0], "refused", "the arguments are not valid JSON: EOF while parsing");
    assert_failed(&results[1], "refused", "the arguments must be a JSON object");
    assert_failed(&results[2], "refused", "`command` is required");
    assert_eq!(results[3]["stdout"], "object\n");
    let messages = &model.seen()[1].body["messages"];
    let mended =
        json!({ "id": "call_1_0", "type": "function", "function": { "name": "shell", "arguments": "{}" } });
    assert_eq!((&messages[2]["tool_calls"][0], &messages[3]["tool_call_id"]), (&mended, &mended["id"]));
}
