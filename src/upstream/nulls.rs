//! Where a tool's schema allows null.

use serde_json::{Map, Value, json};

/// References can go round in a circle, and multiply.
const MAX_STEPS: usize = 1000;

/// Keywords that would refuse null whatever the `type` is.
const COMBINING: [&str; 5] = ["$ref", "allOf", "anyOf", "oneOf", "const"];

/// Rewrites OpenAPI's `nullable: true`, which JSON Schema ignores, in JSON Schema's own terms.
pub fn spell_out_nullable(schema: &mut Value) {
    match schema {
        Value::Array(schemas) => schemas.iter_mut().for_each(spell_out_nullable),
        Value::Object(keywords) => {
            keywords.values_mut().for_each(spell_out_nullable);
            if keywords.get("nullable") == Some(&Value::Bool(true)) {
                add_null(keywords);
            }
        }
        _ => {}
    }
}

fn add_null(keywords: &mut Map<String, Value>) {
    if let Some(kind) = keywords.get_mut("type").filter(|kind| kind.is_string()) {
        *kind = json!([kind]);
    }
    for (keyword, null) in [("type", json!("null")), ("enum", Value::Null)] {
        if let Some(Value::Array(choices)) = keywords.get_mut(keyword)
            && !choices.contains(&null)
        {
            choices.push(null);
        }
    }
    let combined: Map<_, _> =
        COMBINING.iter().filter_map(|name| keywords.shift_remove_entry(*name)).collect();
    if !combined.is_empty() {
        keywords.insert("anyOf".into(), json!([combined, { "type": "null" }]));
    }
}

/// Whether null fits the argument `name` of a tool whose arguments have the schema `root`.
pub fn allows_null(root: &Value, name: &str) -> bool {
    let referred = follow(root, root).unwrap_or(root);
    referred["properties"].get(name).is_some_and(|schema| fits(root, schema, &mut 0))
}

fn follow<'a>(root: &'a Value, schema: &Value) -> Option<&'a Value> {
    root.pointer(schema["$ref"].as_str()?.strip_prefix('#')?)
}

fn fits(root: &Value, schema: &Value, steps: &mut usize) -> bool {
    *steps += 1;
    if *steps > MAX_STEPS {
        return false;
    }
    let Some(keywords) = schema.as_object() else { return *schema == true };
    keywords.iter().all(|(keyword, value)| {
        let mut parts = value.as_array().into_iter().flatten();
        match &**keyword {
            "type" => value == "null" || parts.any(|kind| kind == "null"),
            "enum" => parts.any(Value::is_null),
            "const" => value.is_null(),
            "anyOf" | "oneOf" => parts.any(|part| fits(root, part, steps)),
            "allOf" => parts.all(|part| fits(root, part, steps)),
            "not" => !fits(root, value, steps),
            "$ref" => follow(root, schema).is_some_and(|target| fits(root, target, steps)),
            _ => true,
        }
    })
}
