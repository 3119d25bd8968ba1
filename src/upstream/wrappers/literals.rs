//! A server's text, made safe to put into generated code.

use serde_json::Value;

use crate::upstream::text::clip;

const MAX_DESCRIPTION_BYTES: usize = 8 << 10;

/// A string literal in both languages.
pub fn quote(text: &str) -> String {
    Value::from(text).to_string()
}

/// A description with no character that ends a line but `\n`, and none that reorders or hides text.
pub fn prose(text: &str) -> String {
    let is_odd = |c: &char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    clip(text.trim(), MAX_DESCRIPTION_BYTES)
        .chars()
        .filter(|c| matches!(c, '\n' | '\t') || !is_odd(c))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_description_is_cut_at_8_kib() {
        let full = "x".repeat(8 << 10);
        assert!(prose(&full) == full && prose(&format!("{full}y")) == full);
    }
}
