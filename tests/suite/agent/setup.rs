//! Where the endpoint comes from.

use super::model::*;
use super::{ask, assert_error, scripted};
use crate::support::*;

#[test]
fn without_an_endpoint_or_a_model_it_says_how_to_set_one() {
    let ran = Home::new().ctl(&["ask", "hello"]).fails(1, "error: the agent has no endpoint");
    assert_has(&ran.stderr, "hint: set `base_url`, `model` and `key_file` under [agent] in sandboxd.toml");
    assert_has(&ran.stderr, "OPENAI_BASE_URL");

    let model = Model::start([says("hello")]);
    let home = Home::new().env("OPENAI_BASE_URL", &model.url);
    assert_error(&ask(&home, &[]), "setup_failed", "the agent has no model");
    assert!(model.seen().is_empty());
    assert_eq!(home.env("OPENAI_MODEL", "local").ctl(&["ask", "hello"]).ok(), "hello\n");
    assert!(!model.seen()[0].head.contains("authorization"));
}

#[test]
fn the_config_comes_before_the_env_file_and_that_before_the_environment() {
    let model = Model::start([says("hello")]);
    let home = Home::new().env("OPENAI_API_KEY", "of-the-process").env("OPENAI_MODEL", "of-the-process");
    let variables =
        format!("OPENAI_BASE_URL='{}/?v=1'\r\nOPENAI_API_KEY={KEY}\r\nOPENAI_MODEL=file\r\n", model.url);
    home.config(&format!("env_file = '{}'\n[agent]\nmodel = 'config'", home.write("keys.env", variables)));
    succeeded(ask(&home, &[]));
    let Seen { head, body, .. } = &model.seen()[0];
    assert!(head.starts_with("POST /v1/chat/completions?v=1 ") && head.contains(KEY), "{head}");
    assert_eq!(body["model"], "config");
}

#[test]
fn wrong_settings_are_named() {
    let (home, model) = scripted([says("hello")], "");
    std::fs::remove_file(home.path("keys/model")).unwrap();
    assert_error(&ask(&home, &[]), "setup_failed", "cannot read `agent.key_file`: No such file");
    for (url, error) in [("localhost:1", "starts with http://"), ("http://a:b@localhost", "without a user")] {
        home.config(&format!("[agent]\nbase_url = '{url}'"));
        home.sandboxd(&["--check"]).run().fails(1, error);
    }
    assert!(model.seen().is_empty());
}

#[test]
fn a_request_that_is_refused_costs_no_tokens() {
    let (home, model) = scripted([says("hello")], "");
    let daemon = home.daemon();
    assert_error(&ask(&home, &["--policy", "network"]), "refused", "policy `network` is not available");
    home.ctl(&["ask", " "]).fails(1, "the request is empty");
    home.ctl(&["ask", "-p", "[1]", "x"]).fails(1, "cannot read --params as a JSON object");
    home.sandboxctl(&["ask", "-"]).feed("x".repeat((256 << 10) + 1)).fails(1, "are over 256KiB");
    drop(daemon);
    model.configure(&home, &format!("[callers.me]\nuser = {}\nagent = false", nix::unistd::geteuid()));
    assert_error(&ask(&home, &["--local"]), "refused", "the config does not give this caller the agent");
    assert!(model.seen().is_empty());
}

#[test]
fn a_request_has_the_extra_keys_and_names_us() {
    let extra =
        "[agent.extra_body]\nreasoning_effort = 'none'\ntemperature = 0.25\nprovider = { order = ['a'] }";
    let (home, model) = scripted([says("ok")], extra);
    succeeded(ask(&home, &[]));
    let Seen { head, body, .. } = model.seen().remove(0);
    let sent = ["model", "reasoning_effort", "temperature", "provider"].map(|key| &body[key]);
    assert_eq!(json!(sent), json!(["scripted", "none", 0.25, { "order": ["a"] }]));
    assert_has(&head, "user-agent: sandboxd/");

    model.configure(&home, "extra_body.stream = true");
    home.sandboxd(&["--check"]).run().fails(1, "`stream` is the agent's own key");
}
