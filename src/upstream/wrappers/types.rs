//! The part of a JSON Schema that both languages can express. What they cannot is `Any`.

use std::collections::HashSet;

use serde_json::Value;

/// A schema can refer to itself, and references can multiply.
const MAX_DEPTH: usize = 10;
const MAX_NODES: usize = 1000;
const MAX_CHOICES: usize = 64;
/// Each reference repeats the texts of its target, so they are counted too.
const MAX_TEXT: usize = 1 << 20;

#[derive(Clone, PartialEq)]
pub enum Type {
    Any,
    Null,
    Boolean,
    Integer,
    Number,
    Text,
    /// Texts, integers and booleans.
    OneOf(Vec<Value>),
    List(Box<Type>),
    Table(Box<Type>),
    Record(Vec<Field>),
    Union(Vec<Type>),
}

#[derive(Clone, PartialEq)]
pub struct Field {
    pub name: String,
    pub kind: Type,
    pub required: bool,
    pub description: String,
}

impl Type {
    pub fn of(schema: &Value) -> Self {
        SchemaReader { root: schema, nodes: 0, text: 0, following: Vec::new() }.read(schema, 0)
    }

    /// The members of an object of arguments.
    pub fn fields(schema: &Value) -> Vec<Field> {
        if let Self::Record(fields) = Self::of(schema) { fields } else { Vec::new() }
    }

    pub fn or_null(self) -> Self {
        Self::union([self, Self::Null].into_iter())
    }

    fn union(options: impl Iterator<Item = Self>) -> Self {
        let mut all = Vec::new();
        for option in
            options.flat_map(|option| if let Self::Union(inner) = option { inner } else { vec![option] })
        {
            if !all.contains(&option) {
                all.push(option);
            }
        }
        match all.len() {
            _ if all.is_empty() || all.contains(&Self::Any) => Self::Any,
            1 => all.remove(0),
            _ => Self::Union(all),
        }
    }
}

struct SchemaReader<'a> {
    root: &'a Value,
    nodes: usize,
    text: usize,
    following: Vec<&'a str>,
}

impl<'a> SchemaReader<'a> {
    fn read(&mut self, schema: &'a Value, depth: usize) -> Type {
        self.nodes += 1;
        if depth > MAX_DEPTH || self.nodes > MAX_NODES || self.text > MAX_TEXT {
            return Type::Any;
        }
        if let Some(reference) = schema["$ref"].as_str() {
            let target = reference.strip_prefix('#').and_then(|pointer| self.root.pointer(pointer));
            let Some(target) = target else { return Type::Any };
            if self.following.contains(&reference) {
                return Type::Any;
            }
            self.following.push(reference);
            let kind = self.read(target, depth + 1);
            self.following.pop();
            return kind;
        }
        let choices =
            schema["enum"].as_array().map(Vec::as_slice).or(schema.get("const").map(std::slice::from_ref));
        let is_literal = |choice: &Value| choice.is_string() || choice.is_i64() || choice.is_boolean();
        if let Some(choices) =
            choices.filter(|all| (1..=MAX_CHOICES).contains(&all.len()) && all.iter().all(is_literal))
        {
            self.text += choices.iter().filter_map(Value::as_str).map(str::len).sum::<usize>();
            return Type::OneOf(choices.into());
        }
        let only = schema["allOf"].as_array().filter(|parts| parts.len() == 1);
        let options = schema["anyOf"].as_array().or(schema["oneOf"].as_array()).or(only);
        match (options, &schema["type"]) {
            _ if schema["properties"].is_object() && !schema["type"].is_array() => {
                self.named("object", schema, depth)
            }
            (Some(options), _) => Type::union(options.iter().map(|option| self.read(option, depth + 1))),
            (_, Value::Array(kinds)) => Type::union(
                kinds.iter().take(7).map(|kind| self.named(kind.as_str().unwrap_or_default(), schema, depth)),
            ),
            (_, kind) => self.named(kind.as_str().unwrap_or_default(), schema, depth),
        }
    }

    fn named(&mut self, kind: &str, schema: &'a Value, depth: usize) -> Type {
        match (kind, schema["properties"].as_object().filter(|properties| !properties.is_empty())) {
            ("null", _) => Type::Null,
            ("boolean", _) => Type::Boolean,
            ("integer", _) => Type::Integer,
            ("number", _) => Type::Number,
            ("string", _) => Type::Text,
            ("array", _) => Type::List(self.read(&schema["items"], depth + 1).into()),
            ("object", None) => Type::Table(self.read(&schema["additionalProperties"], depth + 1).into()),
            ("object", Some(properties)) => {
                let required: HashSet<&str> =
                    schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str).collect();
                let field = |(name, property): (&String, &'a Value)| {
                    let default = Some(&property["default"]).filter(|value| !value.is_null());
                    let default = default.map(|value| format!(" Default: {value}.")).unwrap_or_default();
                    let description =
                        format!("{}{default}", property["description"].as_str().unwrap_or_default());
                    self.text += name.len() + description.len();
                    Field {
                        name: name.clone(),
                        kind: self.read(property, depth + 1),
                        required: required.contains(&**name),
                        description: description.trim().into(),
                    }
                };
                Type::Record(properties.iter().take(MAX_NODES).map(field).collect())
            }
            _ => Type::Any,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn record(count: usize, each: Value) -> Value {
        json!({ "properties": Value::from_iter((0..count).map(|n| (n.to_string(), each.clone()))) })
    }

    fn typed(schema: &Value) -> usize {
        Type::fields(schema).iter().filter(|field| field.kind != Type::Any).count()
    }

    #[test]
    fn what_lies_past_a_limit_is_untyped() {
        let choices = |count| Type::of(&json!({ "enum": Vec::from_iter(0..count) }));
        assert!(matches!([choices(64), choices(65)], [Type::OneOf(_), Type::Any]));

        let text = json!({ "type": "string" });
        assert_eq!([999, 1000].map(|count| typed(&record(count, text.clone()))), [999, 999]);

        // The field's name is one byte more.
        let described =
            |size: usize| record(1, json!({ "type": "string", "description": "x".repeat(size - 1) }));
        assert_eq!([1 << 20, (1 << 20) + 1].map(|size| typed(&described(size))), [1, 0]);

        for (depth, innermost) in [(10, Type::Text), (11, Type::Any)] {
            let schema = (0..depth).fold(text.clone(), |items, _| json!({ "type": "array", "items": items }));
            assert!(Type::of(&schema) == (0..depth).fold(innermost, |item, _| Type::List(item.into())));
        }
    }

    #[test]
    fn references_do_not_multiply_a_long_text() {
        let mut schema = record(400, json!({ "$ref": "#/$defs/long" }));
        schema["$defs"] = json!({ "long": { "const": "x".repeat(300 << 10) } });
        assert_eq!(typed(&schema), 4);
    }
}
