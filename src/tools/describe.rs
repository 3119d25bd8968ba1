//! What a model is told of the tools.

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Map, Value, json};

use super::arguments::{ArgumentRules, SharedArguments};
use super::definition::{Category, DynTool};
use crate::engine::Offer;
use crate::languages::{Language, WORKSPACE};
use crate::policy::{Policy, WorkspaceMode, Writes};
use crate::protocol::Terms;

/// In code mode the list is longer, so what the tools that run code share is said of the first one only. A list that
/// `is_brief` leaves out the arguments that few models need.
pub fn describe_all(
    tools: &[&dyn DynTool],
    offer: &Offer,
    pinned: &Terms,
    is_brief: bool,
) -> Vec<rmcp::model::Tool> {
    let mut generator =
        SchemaSettings::draft2020_12().with(|settings| settings.inline_subschemas = true).into_generator();
    let mut shared = shared_properties(&mut generator, offer, pinned);
    let is_code_mode = tools.iter().any(|tool| tool.category() == Category::CodeMode);
    let mut described = Vec::new();
    for (place, tool) in tools.iter().enumerate() {
        let refers_to_first = is_code_mode && place > 0 && tools[0].category() == Category::RunsCode;

        let mut schema = tool.schema(&mut generator);
        let required = schema.remove("required").unwrap_or(json!([]));
        let mut properties = plain_properties(schema);
        tool.complete_schema(&mut properties, offer);
        let rules = tool.argument_rules();
        properties.retain(|name, _| !is_brief || !rules.for_programs.contains(&name.as_str()));
        for name in rules.shared {
            let Some(Value::Object(keywords)) = shared.get_mut(*name) else { continue };
            if !is_brief || !is_code_mode || ArgumentRules::RUN.shared.contains(name) {
                properties.insert((*name).into(), keywords.clone().into());
            }
            // Said once, of the first tool that has it.
            if is_code_mode || is_brief && *name != "timeout" {
                keywords.shift_remove("description");
            }
        }
        let input = Map::from_iter([
            ("type".into(), "object".into()),
            ("properties".into(), properties.into()),
            ("required".into(), required),
        ]);

        let mut description = tool.description(offer);
        if tool.category() == Category::RunsCode
            && let Some(policy) = offer.policies.first()
        {
            let first = tools[0].name();
            description += &if !refers_to_first {
                format!(" {}", surroundings(policy))
            } else {
                format!(" Sandbox as for {first}.")
            };
        }
        described
            .push(rmcp::model::Tool::new(tool.name(), description, input).annotate(tool.annotations(offer)));
    }
    described
}

/// A few lines on how the tools go together. They name only what this caller has.
pub fn describe_server(tools: &[&dyn DynTool], offer: &Offer) -> String {
    let has = |category| tools.iter().any(|tool| tool.category() == category);
    let mut lines = Vec::new();
    if has(Category::RunsCode) {
        lines.push(
            "Each call runs in a new sandbox. To keep variables, a background server or /tmp between calls, give \
             each of them, whatever its tool, the same `session` name; it starts on first use.",
        );
    }
    let keeps_files =
        offer.policies.first().is_some_and(|it| it.filesystem.workspace == WorkspaceMode::Persistent);
    lines.push(match keeps_files {
        true => {
            "Put files in /workspace. They last with or without a session, the user can fetch them, and a result's \
             `files` lists those that the call wrote."
        }
        false => "Files in /workspace are gone after the call, or after its session, so return what you need.",
    });
    if has(Category::CodeMode) && !offer.servers.is_empty() && has(Category::RunsCode) {
        lines.push("Other servers' tools are called from code: search for them, then do the whole job in one script.");
    }
    lines.push("If a call is refused something, `denials` says why and what would allow it.");
    lines.join("\n")
}

/// Those that the caller has a choice in.
fn shared_properties(generator: &mut SchemaGenerator, offer: &Offer, pinned: &Terms) -> Map<String, Value> {
    let mut properties = plain_properties(SharedArguments::json_schema(generator));
    if let Some(Policy { limits, .. }) = offer.policies.first().map(|policy| &**policy) {
        properties["timeout"]["description"] =
            format!("Seconds; default {}, at most {}", limits.timeout, limits.max_timeout).into();
    }
    if offer.policies.len() < 2 {
        properties.shift_remove("policy");
    } else {
        properties["policy"]["enum"] = offer.policies.iter().map(|policy| policy.name.clone()).collect();
    }
    if pinned.workspace.is_some() {
        properties.shift_remove("workspace");
    }
    properties
}

/// A struct's properties, with one type each and only the keywords that every model API accepts.
fn plain_properties(mut schema: Schema) -> Map<String, Value> {
    let Some(Value::Object(mut properties)) = schema.remove("properties") else { return Map::new() };
    for property in properties.values_mut() {
        let mut plain = Map::new();
        for keyword in ["type", "description", "enum", "items"] {
            let value = match (keyword, property.get_mut(keyword).map(Value::take)) {
                (_, None) => continue,
                // An `Option` adds null after the real type. To be optional, it is enough not to be `required`.
                ("type", Some(Value::Array(mut types))) => types.swap_remove(0),
                ("enum", Some(Value::Array(choices))) => {
                    choices.into_iter().filter(|choice| !choice.is_null()).collect()
                }
                (_, Some(value)) => value,
            };
            plain.insert(keyword.into(), value);
        }
        *property = plain.into();
    }
    properties
}

/// The name and the version of the runtime that runs `language`.
pub fn runtime_of(language: Language, offer: &Offer) -> String {
    let name = language.dialect().toolchain.name();
    match offer.versions.get(name) {
        Some(version) => format!("{name} {version}"),
        None => format!("{name}, NOT INSTALLED here"),
    }
}

/// What the code will find under a policy.
pub fn surroundings(policy: &Policy) -> String {
    let kept = match policy.filesystem.workspace {
        WorkspaceMode::Persistent => "only files in /workspace last",
        WorkspaceMode::Ephemeral => "/workspace starts empty",
    };
    let start = policy.start_in.as_deref().map_or(WORKSPACE.into(), |folder| folder.to_string_lossy());
    let mounts: Vec<String> = policy
        .views()
        .map(|mount| {
            let access = match mount.writes {
                Writes::Refused => "read-only",
                Writes::Discarded => "writes discarded",
                Writes::Drafted => "writes kept for the user to review",
                Writes::Kept => "writable",
            };
            format!("{} ({access})", mount.inside.unwrap_or(mount.host).display())
        })
        .collect();
    let host =
        if mounts.is_empty() { "No host files".into() } else { format!("Host files: {}", mounts.join(", ")) };
    let packages = match (policy.packages.install, &policy.packages.preload[..]) {
        (true, _) if !policy.network.is_enabled() => {
            "Widely used packages are installed when imported; pip and npm install others".into()
        }
        (true, _) => {
            "Widely used packages are installed when imported; use install_package for others".into()
        }
        (false, []) => "Standard libraries only".into(),
        (false, preloaded) => format!("Packages: only {}", preloaded.join(", ")),
    };
    let allowed: Vec<String> = policy.network.allow.iter().take(20).map(ToString::to_string).collect();
    let mut network = if allowed.is_empty() {
        "No network".into()
    } else if allowed.iter().any(|rule| rule == "*:*") {
        "Network: TCP to any public host".into()
    } else if policy.network.allow.len() > allowed.len() {
        format!("Network: TCP to {} and some others", allowed.join(", "))
    } else {
        format!("Network: TCP to {} only", allowed.join(", "))
    };
    for secret in &policy.network.secrets {
        network += &format!("; ${} works in request headers to {}", secret.env, secret.host);
    }
    let image = match (&policy.image, policy.filesystem.root.is_read_only()) {
        (None, _) => String::new(),
        (Some(name), true) => format!(" The system is the image {name}, read-only."),
        (Some(name), false) => {
            format!(" The system is the image {name}; you are root, and changes to it last for a session.")
        }
    };
    format!(
        "Without `session`, each call is a new sandbox that starts in {start}; {kept}. {host}. {network}. {packages}. Memory: {}.{image}",
        policy.limits.memory
    )
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::tools::list::TOOLS;

    #[test]
    fn every_tool_has_its_own_name_and_a_schema_that_model_apis_accept() {
        let offer = Offer {
            policies: Vec::new(),
            versions: Default::default(),
            languages: Vec::new(),
            servers: Vec::new(),
        };
        let mut names = BTreeSet::new();
        for (tool, described) in TOOLS.iter().zip(describe_all(TOOLS, &offer, &Terms::default(), false)) {
            let name = tool.name();
            assert!(names.insert(name), "{name} is listed twice");
            let properties = described.input_schema["properties"].as_object().unwrap();
            for (argument, schema) in properties {
                let types = ["string", "integer", "number", "boolean", "object", "array"];
                assert!(types.iter().any(|kind| schema["type"] == *kind), "{name} {argument}: {schema}");
                assert!(!schema.to_string().contains("null"), "{name} {argument}: {schema}");
            }
            for large in tool.argument_rules().large {
                assert!(properties.contains_key(*large), "{name} has no argument {large}");
            }
        }
    }
}
