//! A model's habits from notebooks, and results without noise.

mod cells;
mod online;
mod results;

use crate::support::*;

/// A PNG of one pixel, in base64.
pub const DOT: &str =
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg==";

/// The result object that a model gets, and the base64 of each picture.
#[track_caller]
pub fn with_pictures(client: &mut Client, tool: &str, arguments: Value) -> (Value, Vec<String>) {
    let id = client.begin_for_model(tool, arguments);
    let blocks = client.reply(id)["result"]["content"].take();
    let pictures = blocks.as_array().unwrap().iter().filter(|block| block["type"] == "image");
    let pictures = pictures.map(|block| block["data"].as_str().unwrap().into()).collect();
    (blocks[0]["text"].as_str().unwrap().parse().unwrap(), pictures)
}

#[track_caller]
fn cell(client: &mut Client, code: &str) -> Value {
    client.call_for_model("run_python", json!({ "code": code }))
}
