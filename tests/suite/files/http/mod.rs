//! `/api/v1/workspaces`, and links.

mod callers;
mod links;
mod transfers;

use super::*;

const WORKSPACES: &str = "/api/v1/workspaces";

/// Where the file at `path` in the workspace `w` is.
fn file(path: &str) -> String {
    format!("{WORKSPACES}/w/files/{path}")
}

#[track_caller]
fn put(http: &Http, path: &str, content: &str) {
    assert_eq!(http.request("PUT", &file(path), &[], content).json()["size"], content.len());
}

#[track_caller]
fn shell(http: &Http, command: &str) -> Value {
    succeeded(http.call("shell", json!({ "command": command, "workspace": "w" })))["stdout"].take()
}

#[track_caller]
fn names(http: &Http, query: &str) -> Vec<String> {
    let listed = http.get(&format!("{WORKSPACES}{query}")).json();
    listed["workspaces"].as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap().into()).collect()
}

/// The path of a new link to a file in `w`.
#[track_caller]
fn link(http: &Http, request: Value) -> String {
    let issued = http.post(&format!("{WORKSPACES}/w/links"), request).json();
    issued["url"].as_str().unwrap().strip_prefix(&http.url("")).unwrap().into()
}

fn stranger(http: &Http) -> Http {
    Http { address: http.address.clone(), token: None }
}
