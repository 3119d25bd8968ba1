//! Carries the key `$serde_json::private::RawValue` past serde_json, which refuses it even in text that it skips.
//!
//! Every occurrence gets one more character, and loses it again, so any text comes back as it was.

const NAME: &str = "private::RawValue";
const HIDDEN: &str = "private::RawValue_";

pub fn is_in(text: &str) -> bool {
    text.contains(NAME)
}

pub fn hide(text: &str) -> String {
    text.replace(NAME, HIDDEN)
}

pub fn reveal(text: String) -> String {
    if is_in(&text) { text.replace(HIDDEN, NAME) } else { text }
}
