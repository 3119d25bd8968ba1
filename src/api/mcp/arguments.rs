//! Reads a tool's arguments in the forms that models really send.

use std::collections::BTreeMap;

use serde::de::Error as _;

use crate::error::{Error, Result};
use crate::json;
use crate::protocol::Terms;

/// No tool has a tenth of this, and each takes more memory than its text.
const MAX_ARGUMENTS: usize = 256;

/// More than Linux passes to a program.
const MAX_LIST_ITEMS: usize = 1 << 18;

/// The arguments that carry data. The others name something, in at most [`MAX_NAME`] bytes.
const DATA: [&str; 7] = ["code", "command", "content", "description", "stdin", "params", "args"];
const MAX_NAME: usize = 64 << 10;

/// Each as its JSON text.
pub struct Arguments(BTreeMap<String, String>);

impl Arguments {
    /// Takes a JSON object of them, flat or wrapped as `{"request": {...}}`.
    pub fn new(given: &[u8], required: &[&str], optional: &[&str]) -> Result<Self> {
        let mut arguments = Self(BTreeMap::new());
        if !given.is_empty() {
            arguments.add(&String::from_utf8_lossy(given))?;
        }
        match &*arguments.json_text("request")? {
            "null" => {}
            wrapped if wrapped.starts_with('{') => arguments.add(wrapped)?,
            _ => return Err(Error::new("`request` must be an object")),
        }
        arguments.0.retain(|name, value| {
            value != "null" && !(optional.contains(&name.as_str()) && is_filler(name, value))
        });
        for (name, value) in &arguments.0 {
            if !required.contains(&name.as_str()) && !optional.contains(&name.as_str()) {
                let known = [required, optional].concat().join(", ");
                return Err(Error::new(format!("unknown argument `{name:.64}`; this tool takes {known}")));
            }
            if value.len() > MAX_NAME && !DATA.contains(&name.as_str()) {
                return Err(Error::new(format!("`{name}` is longer than {} KiB", MAX_NAME >> 10)));
            }
        }
        Ok(arguments)
    }

    fn add(&mut self, object: &str) -> Result<()> {
        let added = json::for_each_member(object, |name, value| {
            self.0.insert(name, value.to_owned());
            if self.0.len() > MAX_ARGUMENTS {
                return Err(serde_json::Error::custom(format!("there are over {MAX_ARGUMENTS}")));
            }
            Ok(())
        });
        added.map_err(|error| Error::new(format!("cannot read the arguments: {error}")))
    }

    pub fn text(&mut self, name: &str) -> Result<Option<String>> {
        self.0.remove(name).map(|value| scalar(name, &value)).transpose()
    }

    pub fn required(&mut self, name: &str) -> Result<String> {
        self.text(name)?.ok_or_else(|| Error::new(format!("`{name}` is required")))
    }

    /// The argument as JSON, which is `null` if it is absent. Some clients send an object or a list as a string.
    pub fn json_text(&mut self, name: &str) -> Result<String> {
        let Some(value) = self.0.remove(name) else { return Ok("null".into()) };
        if !value.starts_with('"') {
            return Ok(value);
        }
        let text = scalar(name, &value)?;
        let text = text.trim_start_matches('\u{feff}');
        if text.trim().is_empty() {
            return Ok("null".into());
        }
        match json::checked(text) {
            Ok(inner) => Ok(inner.into()),
            Err(error) => Err(Error::new(format!("`{name}` is a string that is not valid JSON: {error}"))),
        }
    }

    /// The policy and the workspace that the call names.
    pub fn terms(&mut self) -> Result<Terms> {
        Ok(Terms { policy: self.text("policy")?, workspace: self.text("workspace")?, ..Terms::default() })
    }

    /// The same, with its timeout.
    pub fn timed_terms(&mut self) -> Result<Terms> {
        let parse = |text: String| text.parse().map_err(|why| Error::new(format!("`timeout`: {why}")));
        Ok(Terms { timeout: self.text("timeout")?.map(parse).transpose()?, ..self.terms()? })
    }

    pub fn list(&mut self, name: &str) -> Result<Vec<String>> {
        let wrong = || Error::new(format!("`{name}` must be a list of strings"));
        let text = self.json_text(name).map_err(|_| wrong())?;
        if text == "null" {
            return Ok(Vec::new());
        }
        let items = json::first_items(&text, MAX_LIST_ITEMS + 1).map_err(|_| wrong())?;
        if items.len() > MAX_LIST_ITEMS {
            return Err(Error::new(format!(
                "`{name}` has over {MAX_LIST_ITEMS} items; use `stdin` or a file"
            )));
        }
        items.iter().map(|item| scalar(name, item)).collect()
    }
}

/// Whether the value only stands for "none". Some APIs make a model give every optional argument.
fn is_filler(name: &str, value: &str) -> bool {
    let is_empty = |open, close| {
        let inner = value.strip_prefix(open).and_then(|rest: &str| rest.strip_suffix(close));
        inner.is_some_and(|inner| inner.trim().is_empty())
    };
    let is_blank = value == "\"\"" || is_empty('[', ']') || is_empty('{', '}');
    let is_zero = |text: &str| text.parse() == Ok(0.0);
    match name {
        // An entry function may want any of them.
        "params" => false,
        "recursive" => is_blank || is_zero(value),
        // A number is read as text, and "0" is a name or an input like any other.
        "stdin" | "session" | "workspace" | "path" | "cwd" => is_blank || value == "false",
        "timeout" | "offset" | "length" | "start_line" | "end_line" => {
            is_blank || value == "false" || is_zero(value.trim_matches('"'))
        }
        _ => is_blank || value == "false" || is_zero(value),
    }
}

fn scalar(name: &str, value: &str) -> Result<String> {
    match value.as_bytes()[0] {
        b'"' => serde_json::from_str(value)
            .map_err(|error| Error::new(format!("`{name}` is not valid Unicode: {error}"))),
        b'-' | b'0'..=b'9' => Ok(value.into()),
        _ => Err(Error::new(format!("`{name}` must be text"))),
    }
}
