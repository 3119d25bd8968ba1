//! The endpoint's key, which is taken out of everything that the endpoint says.

use serde_json::Value;

/// Shorter ones, such as `none` and `ollama`, stand in for a key, and are ordinary words in a reply.
const MIN_SECRET_BYTES: usize = 8;

/// Not `Debug`.
pub struct ApiKey(pub Option<String>);

impl ApiKey {
    pub fn conceal(&self, text: &str) -> String {
        let key = self.0.as_ref().filter(|key| key.len() >= MIN_SECRET_BYTES);
        key.map_or_else(|| text.into(), |key| text.replace(key, "[redacted]"))
    }

    /// After parsing, since JSON has many ways to write one string.
    pub fn parse(&self, json: &str) -> serde_json::Result<Value> {
        crate::json::to_value(json).map(|value| self.conceal_within(value))
    }

    fn conceal_within(&self, value: Value) -> Value {
        match value {
            Value::String(text) => self.conceal(&text).into(),
            Value::Array(items) => items.into_iter().map(|item| self.conceal_within(item)).collect(),
            Value::Object(object) => object
                .into_iter()
                .map(|(name, item)| (self.conceal(&name), self.conceal_within(item)))
                .collect(),
            other => other,
        }
    }
}
