//! TypeScript wrappers.

use std::fmt::Write;

use super::literals::{prose, quote};
use super::types::Type;
use crate::upstream::catalog::UpstreamTool;

fn comment(text: &str, indent: &str) -> String {
    // An `@` could start a directive to the compiler.
    match prose(text).replace("*/", "*\\/").replace('@', "\\@").replace('\n', &format!("\n{indent} * ")) {
        text if text.is_empty() => text,
        text => format!("{indent}/** {text} */\n"),
    }
}

/// `integer` is the type of one.
fn spell(kind: &Type, indent: &str, integer: &str) -> String {
    match kind {
        Type::Any => "any".into(),
        Type::Null => "null".into(),
        Type::Boolean => "boolean".into(),
        Type::Integer => integer.into(),
        Type::Number => "number".into(),
        Type::Text => "string".into(),
        Type::OneOf(choices) => {
            let literals =
                choices.iter().map(|choice| choice.as_str().map_or_else(|| choice.to_string(), quote));
            literals.collect::<Vec<_>>().join(" | ")
        }
        Type::List(item) => format!("Array<{}>", spell(item, indent, integer)),
        Type::Table(value) => format!("Record<string, {}>", spell(value, indent, integer)),
        Type::Union(options) => {
            options.iter().map(|option| spell(option, indent, integer)).collect::<Vec<_>>().join(" | ")
        }
        Type::Record(fields) => {
            let mut text = String::from("{\n");
            let inner = format!("{indent}  ");
            for field in fields {
                let name = quote(&field.name);
                let mark = if field.required { "" } else { "?" };
                let about = comment(&field.description, &inner);
                let _ =
                    writeln!(text, "{about}{inner}{name}{mark}: {};", spell(&field.kind, &inner, integer));
            }
            text + indent + "}"
        }
    }
}

pub fn module(tool: &UpstreamTool) -> String {
    let function = &tool.names.typescript;
    let class = &tool.names.class;
    let id = quote(&tool.id);
    let fields = Type::fields(&tool.definition.input_schema);
    let default = if fields.iter().any(|field| field.required) { "" } else { " = {}" };
    let params = if fields.is_empty() { Type::Table(Type::Any.into()) } else { Type::Record(fields) };
    format!(
        "// deno-lint-ignore-file no-explicit-any
import {{ callMcpTool }} from \"../../runtime/mcp_client.ts\";

export type {class}Params = {params};

export type {class}Result = {result};

{description}export function {function}(params: {class}Params{default}): Promise<{class}Result> {{
  return callMcpTool({id}, params);
}}
",
        params = spell(&params, "", "number | bigint"),
        result = spell(&tool.returns.as_ref().map_or(Type::Any, Type::of), "", "number"),
        description = comment(&tool.definition.description, ""),
    )
}

/// A server's `index.ts`, and the `index.js` that runs import in its place: one file, with no types to strip.
pub fn package(tools: &[&UpstreamTool]) -> (String, String) {
    let mut typed = String::from("export {};\n");
    let mut plain = String::from(
        "// The types are in the files beside this one.
const $client = \"../../runtime/mcp_client.ts\";
const $tool = (name) => async (params) => (await import($client)).callMcpTool(name, params);
",
    );
    for tool in tools {
        let _ = writeln!(typed, "export * from \"./{}.ts\";", tool.names.python);
        let _ = writeln!(plain, "export const {} = $tool({});", tool.names.typescript, quote(&tool.id));
    }
    (typed, plain)
}

pub fn example(module: &str, tool: &UpstreamTool) -> String {
    let required = Type::fields(&tool.definition.input_schema).into_iter().filter(|field| field.required);
    let arguments: Vec<String> = required.map(|field| format!("{}: ...", quote(&field.name))).collect();
    format!(
        "import {{ {0} }} from \"servers/{module}\"; await {0}({{{1}}})",
        tool.names.typescript,
        arguments.join(", ")
    )
}
