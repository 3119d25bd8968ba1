//! A workspace's files, as seen from outside a sandbox.

mod branches;
mod copies;
mod edits;
mod expiry;
mod hostile;
#[cfg(feature = "http")]
mod http;
mod names;
mod removal;
mod resources;
mod session;
mod tools;
mod trees;
mod written;

use crate::support::*;

#[track_caller]
fn write(client: &mut Client, path: &str, content: &str) -> Value {
    client.call("write_file", json!({ "path": path, "content": content }))
}

#[track_caller]
fn read(client: &mut Client, path: &str) -> Value {
    client.call("read_file", json!({ "path": path }))
}

/// The paths on one page of `list_files`.
#[track_caller]
fn paths(listing: &Value) -> Vec<String> {
    let entries = listing["entries"].as_array().unwrap_or_else(|| panic!("{listing}"));
    entries.iter().map(|entry| entry["path"].as_str().unwrap().into()).collect()
}
