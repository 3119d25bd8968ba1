//! Programs that call one tool, with a valid value for each required argument, for a person to start from.

use serde_json::{Value, json};

use super::literals::quote;
use super::python;
use super::types::{Field, Type};
use crate::upstream::catalog::UpstreamTool;

pub fn python_program(module: &str, tool: &UpstreamTool) -> String {
    let mut arguments = String::new();
    for (keyword, field) in python::arguments(tool).iter().filter(|(_, field)| field.required) {
        arguments += &format!("\n    {keyword}={},", python_literal(&sample_argument(tool, field)));
    }
    let end = if arguments.is_empty() { "" } else { "\n" };
    format!("from servers.{module} import {0}\n\nawait {0}({arguments}{end})\n", tool.names.python)
}

pub fn typescript_program(module: &str, tool: &UpstreamTool) -> String {
    let fields = Type::fields(&tool.definition.input_schema);
    let required = fields.iter().filter(|field| field.required);
    let arguments = Value::from_iter(required.map(|field| (&*field.name, sample_argument(tool, field))));
    format!(
        "import {{ {0} }} from \"servers/{module}\";\n\nawait {0}({arguments:#});\n",
        tool.names.typescript
    )
}

/// The schema's own suggestion, if it has one.
fn sample_argument(tool: &UpstreamTool, field: &Field) -> Value {
    let schema = &tool.definition.input_schema["properties"][&field.name];
    let suggestions = [&schema["examples"][0], &schema["default"], &schema["minimum"]];
    suggestions.into_iter().find(|value| !value.is_null()).cloned().unwrap_or_else(|| sample(&field.kind))
}

fn sample(kind: &Type) -> Value {
    match kind {
        Type::Null => Value::Null,
        Type::Boolean => json!(false),
        Type::Integer | Type::Number => json!(1),
        Type::Any | Type::Text => json!("text"),
        Type::OneOf(choices) => choices[0].clone(),
        Type::List(item) => json!([sample(item)]),
        Type::Table(_) => json!({}),
        Type::Record(fields) => {
            let required = fields.iter().filter(|field| field.required);
            required.map(|field| (&*field.name, sample(&field.kind))).collect()
        }
        Type::Union(options) => {
            options.iter().find(|option| **option != Type::Null).map_or(Value::Null, sample)
        }
    }
}

fn python_literal(value: &Value) -> String {
    match value {
        Value::Null => "None".into(),
        Value::Bool(true) => "True".into(),
        Value::Bool(false) => "False".into(),
        Value::Number(number) => number.to_string(),
        Value::String(text) => quote(text),
        Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(python_literal)).join(", ")),
        Value::Object(members) => {
            let members =
                members.iter().map(|(key, value)| format!("{}: {}", quote(key), python_literal(value)));
            format!("{{{}}}", Vec::from_iter(members).join(", "))
        }
    }
}
