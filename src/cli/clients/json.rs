//! Edits the files that are JSON, with or without comments.

use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstInputValue, CstObject, CstObjectProp, CstRootNode};
use serde_json::{Value, json};

use super::client::{McpClient, SERVER_NAME};
use super::entry::ClientEntry;

/// The configuration `text` with our entry in it, or what is wrong with it.
pub fn merge(text: &str, client: McpClient, ours: &ClientEntry) -> Result<String, String> {
    // No client reads more than JSON with comments and trailing commas; the parser's defaults go further.
    let options = ParseOptions {
        allow_loose_object_property_names: false,
        allow_missing_commas: false,
        allow_single_quoted_strings: false,
        ..ParseOptions::default()
    };
    let root = CstRootNode::parse(text, &options).map_err(|error| error.to_string())?;
    let top = root.object_value_or_create().ok_or("it is not a JSON object")?;
    let section = match client {
        McpClient::Vscode => "servers",
        McpClient::Opencode => "mcp",
        McpClient::Zed => "context_servers",
        _ => "mcpServers",
    };
    let servers = object(&top, section)?;
    // opencode 2 reads the form of opencode 1 too, but an entry in its own form would win.
    let newer = servers.object_value("servers").and_then(|newer| newer.object_value(SERVER_NAME));
    let is_newer = client == McpClient::Opencode && newer.is_some();
    let entry = match newer {
        Some(entry) if is_newer => entry,
        _ => object(&servers, SERVER_NAME)?,
    };

    set(&entry, &ours.keys)?;
    ours.stale.iter().filter_map(|key| property(&entry, key)).for_each(CstObjectProp::remove);
    match ours.timeout {
        Some((key, least)) if is_newer => raise(&object(&entry, key)?, "execution", least)?,
        Some((key, least)) => raise(&entry, key, least)?,
        None => {}
    }
    Ok(root.to_string())
}

/// Makes the number called `name` at least `least`.
fn raise(parent: &CstObject, name: &str, least: u64) -> Result<(), String> {
    let old = property(parent, name).and_then(|old| old.to_serde_value()?.as_f64());
    if old.is_some_and(|old| old >= least as f64) { Ok(()) } else { set(parent, &json!({ name: least })) }
}

/// The last one of that name, since that is the one that clients read.
fn property(parent: &CstObject, name: &str) -> Option<CstObjectProp> {
    let is_named = |property: &CstObjectProp| {
        property.name().is_some_and(|key| key.decoded_value().is_ok_and(|key| key == name))
    };
    parent.properties().into_iter().rfind(is_named)
}

/// The object called `name`, which is added if it is missing.
fn object(parent: &CstObject, name: &str) -> Result<CstObject, String> {
    property(parent, name)
        .unwrap_or_else(|| parent.append(name, CstInputValue::Object(Vec::new())))
        .object_value()
        .ok_or_else(|| format!("`{name}` is not an object"))
}

/// Leaves a value that is already right alone, with its layout and comments.
fn set(parent: &CstObject, keys: &Value) -> Result<(), String> {
    let text = |value: &Value| CstInputValue::from(value.as_str().unwrap_or_default());
    for (name, wanted) in keys.as_object().into_iter().flatten() {
        let input = match wanted {
            Value::Object(_) => {
                set(&object(parent, name)?, wanted)?;
                continue;
            }
            Value::Array(items) => CstInputValue::Array(items.iter().map(text).collect()),
            Value::Bool(flag) => CstInputValue::Bool(*flag),
            Value::Number(number) => CstInputValue::Number(number.to_string()),
            _ => text(wanted),
        };
        match property(parent, name) {
            Some(property) if property.to_serde_value().as_ref() == Some(wanted) => {}
            Some(property) => property.set_value(input),
            None => drop(parent.append(name, input)),
        }
    }
    Ok(())
}
