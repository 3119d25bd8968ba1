//! Edits Codex's `config.toml`.

use serde_json::Value;
use toml_edit::{DocumentMut, Item, Table, TableLike};

use super::client::SERVER_NAME;
use super::entry::ClientEntry;

/// The configuration `text` with our entry in it, or what is wrong with it.
pub fn merge(text: &str, ours: &ClientEntry) -> Result<String, String> {
    let mut document: DocumentMut = text.parse().map_err(|error: toml_edit::TomlError| error.to_string())?;
    let entry = table(table(document.as_table_mut(), "mcp_servers")?, SERVER_NAME)?;
    for key in &ours.stale {
        entry.remove(key);
    }
    set(entry, &ours.keys)?;
    for (key, value) in ours.defaults.as_object().into_iter().flatten() {
        entry.entry(key).or_insert(Item::Value(convert(value)));
    }
    if let Some((key, least)) = ours.timeout {
        let old =
            entry.get(key).and_then(|old| old.as_float().or(old.as_integer().map(|whole| whole as f64)));
        if old.is_none_or(|old| old < least as f64) {
            replace(entry, key, (least as i64).into());
        }
    }
    let new = document.to_string();
    // The library ends each line with LF.
    if text.split_inclusive('\n').next().is_some_and(|line| line.ends_with("\r\n")) {
        return Ok(new.replace("\r\n", "\n").replace('\n', "\r\n"));
    }
    Ok(new)
}

/// The table called `name`, which is added if it is missing.
fn table<'a>(parent: &'a mut dyn TableLike, name: &str) -> Result<&'a mut dyn TableLike, String> {
    if !parent.contains_key(name) {
        let mut new = Table::new();
        // It gets a heading only if it has keys of its own.
        new.set_implicit(true);
        parent.insert(name, Item::Table(new));
    }
    parent.get_mut(name).and_then(Item::as_table_like_mut).ok_or_else(|| format!("`{name}` is not a table"))
}

/// Leaves a value that is already right alone, with its layout and comments.
fn set(parent: &mut dyn TableLike, keys: &Value) -> Result<(), String> {
    for (name, wanted) in keys.as_object().into_iter().flatten() {
        if wanted.is_object() {
            set(table(parent, name)?, wanted)?;
        } else if !parent.get(name).and_then(Item::as_value).is_some_and(|old| is_same(old, wanted)) {
            replace(parent, name, convert(wanted));
        }
    }
    Ok(())
}

/// Keeps the comments above and beside the old value.
fn replace(parent: &mut dyn TableLike, name: &str, mut new: toml_edit::Value) {
    match parent.get_mut(name).and_then(Item::as_value_mut) {
        Some(old) => {
            *new.decor_mut() = old.decor().clone();
            *old = new;
        }
        None => drop(parent.insert(name, Item::Value(new))),
    }
}

/// For text, and lists of it.
fn convert(value: &Value) -> toml_edit::Value {
    match value {
        Value::Array(items) => items.iter().map(convert).collect(),
        text => text.as_str().unwrap_or_default().into(),
    }
}

fn is_same(old: &toml_edit::Value, wanted: &Value) -> bool {
    match (old.as_array(), wanted.as_array()) {
        (Some(old), Some(wanted)) => {
            old.len() == wanted.len() && old.iter().zip(wanted).all(|(old, wanted)| is_same(old, wanted))
        }
        _ => old.is_str() && old.as_str() == wanted.as_str(),
    }
}
