//! Python wrappers. They have no bytecode and are compiled at each import, so they are short and import little.

use std::fmt::Write;

use super::literals::{prose, quote};
use super::types::{Field, Type};
use crate::upstream::catalog::UpstreamTool;
use crate::upstream::names::identifiers;
use crate::upstream::nulls::allows_null;

/// Spells types, and gathers a `TypedDict` for each record among them.
#[derive(Default)]
struct Speller {
    stem: String,
    records: Vec<String>,
}

impl Speller {
    fn spell(&mut self, kind: &Type) -> String {
        match kind {
            Type::Any => "Any".into(),
            Type::Null => "None".into(),
            Type::Boolean => "bool".into(),
            Type::Integer => "int".into(),
            Type::Number => "float".into(),
            Type::Text => "str".into(),
            Type::OneOf(choices) => {
                let literal = |choice: &serde_json::Value| match choice.as_bool() {
                    Some(true) => "True".into(),
                    Some(false) => "False".into(),
                    None => choice.as_str().map_or_else(|| choice.to_string(), quote),
                };
                format!("Literal[{}]", choices.iter().map(literal).collect::<Vec<_>>().join(", "))
            }
            Type::List(item) => format!("list[{}]", self.spell(item)),
            Type::Table(value) => format!("dict[str, {}]", self.spell(value)),
            Type::Union(options) => {
                options.iter().map(|option| self.spell(option)).collect::<Vec<_>>().join(" | ")
            }
            // A signature has no room for one.
            Type::Record(_) if self.stem.is_empty() => "dict".into(),
            Type::Record(fields) => {
                let member = |field: &Field| match (field.required, self.spell(&field.kind)) {
                    (true, kind) => format!("{}: {kind}", quote(&field.name)),
                    (false, kind) => format!("{}: NotRequired[{kind}]", quote(&field.name)),
                };
                let members = fields.iter().map(member).collect::<Vec<_>>().join(", ");
                let name = format!("{}Object{}", self.stem, self.records.len() + 1);
                self.records.push(format!("    {name} = TypedDict(\"{name}\", {{{members}}})\n"));
                name
            }
        }
    }
}

fn docstring(text: &str, indent: &str) -> String {
    match prose(text).replace('\\', "\\\\").replace('"', "\\\"").replace('\n', &format!("\n{indent}")) {
        text if text.is_empty() => text,
        text => format!("{indent}\"\"\"{text}\"\"\"\n"),
    }
}

/// Each argument with its keyword.
pub fn arguments(tool: &UpstreamTool) -> Vec<(String, Field)> {
    let fields = Type::fields(&tool.definition.input_schema);
    identifiers(fields.iter().map(|field| &*field.name)).into_iter().zip(fields).collect()
}

pub fn module(tool: &UpstreamTool) -> String {
    let function = &tool.names.python;
    let class = format!("{}Params", tool.names.class);
    let id = quote(&tool.id);
    let mut speller = Speller { stem: tool.names.class.clone(), records: Vec::new() };
    let mut names = Vec::new();
    let mut keywords = Vec::new();
    let mut members = String::new();
    let arguments = arguments(tool);
    for (keyword, field) in &arguments {
        let kind = if field.required { field.kind.clone() } else { field.kind.clone().or_null() };
        let kind = speller.spell(&kind);
        let default = if field.required { "" } else { " = None" };
        names.push(format!("\"{keyword}\": {}", quote(&field.name)));
        keywords.push(format!("\"{keyword}\": {kind}"));
        let _ = write!(members, "    {keyword}: {kind}{default}\n{}", docstring(&field.description, "    "));
    }
    let nullable: Vec<String> = arguments
        .iter()
        .filter(|(_, field)| !field.required && allows_null(&tool.definition.input_schema, &field.name))
        .map(|(keyword, _)| quote(keyword))
        .collect();
    if !nullable.is_empty() {
        let _ = writeln!(members, "    _nullable = frozenset([{}])", nullable.join(", "));
    }
    let returns =
        tool.returns.as_ref().map_or_else(|| "Any".into(), |schema| speller.spell(&Type::of(schema)));
    let others = &tool.definition.input_schema["additionalProperties"];
    let is_open = *others == true || others.is_object() || arguments.is_empty() && *others != false;
    let (open, fields) = if is_open { ("    _open = True\n", "Any") } else { ("", "Unpack[_Keywords]") };
    // A tool's own `params` then goes among the keywords.
    let slash = if arguments.iter().any(|(keyword, _)| keyword == "params") { " /," } else { "" };
    format!(
        "from __future__ import annotations

from runtime import wrappers as _wrappers

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Literal

    from typing_extensions import NotRequired, TypedDict, Unpack

{records}    _Keywords = TypedDict(\"_Keywords\", {{{keywords}}}, total=False)


class {class}(_wrappers.Params):
{members}{open}    _names = {{{names}}}


async def {function}(params: {class} | _wrappers.Arguments | None = None,{slash} **fields: {fields}) -> {returns}:
{description}    result: {returns} = await _wrappers.call({id}, {class}, params, fields)
    return result
",
        records = speller.records.concat(),
        keywords = keywords.join(", "),
        names = names.join(", "),
        description = docstring(&tool.definition.description, "    "),
    )
}

/// A server's `__init__.py`, which imports a tool only when it is asked for, and its `__init__.pyi`.
pub fn package(tools: &[&UpstreamTool]) -> (String, String) {
    let mut table = String::new();
    let mut stub = String::new();
    for tool in tools {
        let function = &tool.names.python;
        let class = &tool.names.class;
        let _ = writeln!(table, "{function} {class}Params");
        let _ = writeln!(
            stub,
            "from .{function} import {class}Params as {class}Params, {function} as {function}"
        );
    }
    (
        format!(
            "from runtime import wrappers as _wrappers\n\n_wrappers.export(__name__, \"\"\"\n{table}\"\"\")\n"
        ),
        stub,
    )
}

/// The `__init__.py` of a server that was never listed.
pub const UNLISTED: &str = "# This server's tools are listed when it is first imported, searched or called.
from runtime import mcp_client as _client

_client.load_wrappers(globals())
";

pub fn signature(tool: &UpstreamTool) -> String {
    let mut speller = Speller::default();
    let spell = |(keyword, field): &(String, Field)| {
        format!("{keyword}: {}{}", speller.spell(&field.kind), if field.required { "" } else { " = ..." })
    };
    let arguments = arguments(tool).iter().map(spell).collect::<Vec<_>>().join(", ");
    let returns = tool.returns.as_ref().map(|schema| match Type::of(schema) {
        Type::Record(fields) => {
            let members =
                fields.iter().map(|field| format!("{}: {}", field.name, speller.spell(&field.kind)));
            format!(" -> {{{}}}", members.collect::<Vec<_>>().join(", "))
        }
        other => format!(" -> {}", speller.spell(&other)),
    });
    format!("{}({arguments}){}", tool.names.python, returns.unwrap_or_default())
}

pub fn example(module: &str, tool: &UpstreamTool) -> String {
    let required = arguments(tool).into_iter().filter(|(_, field)| field.required);
    let arguments: Vec<String> = required.map(|(keyword, _)| format!("{keyword}=...")).collect();
    format!("from servers.{module} import {0}; await {0}({1})", tool.names.python, arguments.join(", "))
}
