//! Makes a server's text fit to pass on: of bounded length, and without its keys.

use std::collections::BTreeSet;

use serde_json::Value;

/// The start of a text that may be of any length.
pub fn clip(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

/// Takes `keys` out of every text within `value`.
pub fn redact_within(value: &mut Value, keys: &BTreeSet<String>) {
    match value {
        Value::String(text) => *text = redact(std::mem::take(text), keys),
        Value::Array(items) => items.iter_mut().for_each(|item| redact_within(item, keys)),
        Value::Object(members) => {
            for (name, mut member) in std::mem::take(members) {
                redact_within(&mut member, keys);
                members.insert(redact(name, keys), member);
            }
        }
        _ => {}
    }
}

pub fn redact(text: String, keys: &BTreeSet<String>) -> String {
    // In this order, a key comes before any other that it starts with.
    keys.iter()
        .rev()
        .fold(text, |text, key| if text.contains(key) { text.replace(key, "[redacted]") } else { text })
}
