//! Result types for tools that declare none, inferred from calls that the operator listed as safe.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::access::ToolAccess;
use super::servers::Listed;
use crate::config::read_json;
use crate::error::{Context, Error, Result};

/// Arguments by `server__tool`.
pub type Samples = BTreeMap<String, Value>;

const MAX_DEPTH: usize = 8;
const MAX_ITEMS: usize = 100;

/// An object with more keys than this is a table, and its keys are data.
const MAX_KEYS: usize = 64;

#[derive(Deserialize)]
struct DiscoveryConfig {
    servers: BTreeMap<String, ServerSamples>,
}

#[derive(Deserialize)]
struct ServerSamples {
    #[serde(default, rename = "safeTools")]
    safe_tools: BTreeMap<String, Map<String, Value>>,
}

/// Reads a `discovery_config.json`.
pub fn read_samples(file: &Path) -> Result<Samples> {
    let DiscoveryConfig { servers } =
        serde_path_to_error::deserialize(read_json(file)?).cannot(|| format!("read {}", file.display()))?;
    let samples = servers.into_iter().flat_map(|(server, entry)| {
        entry
            .safe_tools
            .into_iter()
            .map(move |(tool, arguments)| (format!("{server}__{tool}"), arguments.into()))
    });
    Ok(samples.collect())
}

/// A `discovery_config.json` with each tool that calls itself read-only and declares no result.
pub fn draft_samples(tools: &[Listed]) -> Value {
    let mut draft = json!({ "servers": {} });
    for Listed { server, tool } in tools {
        let definition = &tool.definition;
        if definition.annotations["readOnlyHint"] == true && definition.output_schema.is_none() {
            draft["servers"][&server.config.name]["safeTools"][&definition.name] =
                sample(&definition.input_schema, 0);
        }
    }
    draft
}

fn sample(schema: &Value, depth: usize) -> Value {
    let given = ["/default", "/const", "/examples/0", "/enum/0", "/minimum"];
    if depth > 0
        && let Some(value) = given.iter().find_map(|place| schema.pointer(place))
    {
        return value.clone();
    }
    match schema["type"].as_str() {
        Some("string") => "".into(),
        Some("integer" | "number") => 1.into(),
        Some("boolean") => false.into(),
        Some("array") => json!([]),
        _ if depth > MAX_DEPTH => Value::Null,
        _ if depth > 0
            && let Some(first) = schema.pointer("/anyOf/0") =>
        {
            sample(first, depth + 1)
        }
        _ => {
            let required = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
            Value::Object(
                required.map(|name| (name.into(), sample(&schema["properties"][name], depth + 1))).collect(),
            )
        }
    }
}

/// A schema that fits all of `values`. No key is required, since one sample cannot show that.
fn infer(values: &[&Value], depth: usize) -> Value {
    let mut options = Vec::new();
    let objects: Vec<_> = values.iter().filter_map(|value| value.as_object()).collect();
    if depth > MAX_DEPTH || values.iter().all(|value| value.is_null()) {
        return json!({});
    }
    if !objects.is_empty() {
        let mut members: BTreeMap<&str, Vec<&Value>> = BTreeMap::new();
        for (key, value) in objects.iter().copied().flatten() {
            members.entry(key).or_default().push(value);
        }
        if members.len() > MAX_KEYS {
            members.clear();
        }
        let properties: Map<_, _> =
            members.iter().map(|(key, all)| ((*key).into(), infer(all, depth + 1))).collect();
        options.push(json!({ "type": "object", "properties": properties }));
    }
    if values.iter().any(|value| value.is_array()) {
        let items: Vec<_> =
            values.iter().filter_map(|value| value.as_array()).flatten().take(MAX_ITEMS).collect();
        options.push(json!({ "type": "array", "items": infer(&items, depth + 1) }));
    }
    let any = |is: fn(&Value) -> bool| values.iter().any(|value| is(value));
    let number = if any(Value::is_f64) { "number" } else { "integer" };
    let scalars = [
        ("string", any(Value::is_string)),
        (number, any(Value::is_number)),
        ("boolean", any(Value::is_boolean)),
        ("null", any(Value::is_null)),
    ];
    options.extend(scalars.iter().filter(|(_, seen)| *seen).map(|(kind, _)| json!({ "type": kind })));
    if options.len() == 1 { options.remove(0) } else { json!({ "anyOf": options }) }
}

impl ToolAccess {
    /// Keeps the type of `result` as that of the tool `id`.
    pub async fn learn_result(&self, id: &str, result: &Value) -> Result<()> {
        let listed = self.tools().await.into_iter().find(|listed| listed.tool.id == id);
        let Listed { server, tool } = listed.ok_or_else(|| Error::new(format!("there is no tool `{id}`")))?;
        server.record_result_schema(tool.definition.name.clone(), infer(&[result], 0)).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_result_is_typed_to_8_levels_100_items_and_64_keys() {
        let integer = json!({ "type": "integer" });
        let text = json!({ "type": "string" });
        let innermost = |depth| {
            let value = (0..depth).fold(json!(1), |item, _| json!([item]));
            infer(&[&value], 0).pointer(&"/items".repeat(depth)).cloned().unwrap()
        };
        assert_eq!([8, 9].map(innermost), [integer.clone(), json!({})]);

        let items = |count| {
            let value = (1..count).map(Value::from).chain(["last".into()]).collect();
            infer(&[&value], 0)["items"].take()
        };
        assert_eq!([100, 101].map(items), [json!({ "anyOf": [text, integer] }), integer]);

        let keys = |count: usize| {
            let value = (0..count).map(|key| (key.to_string(), 1)).collect();
            infer(&[&value], 0)["properties"].as_object().unwrap().len()
        };
        assert_eq!([64, 65].map(keys), [64, 0]);
    }
}
