//! One server's tools, and the check of a call's arguments against them.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::sync::{Arc, OnceLock};

use boon::{Compiler, SchemaIndex, Schemas, SchemeUrlLoader, ValidationError};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::names::ToolNames;
use super::nulls::spell_out_nullable;
use super::text::clip;
use crate::error::{Context, Result};
use crate::json::depth;
use crate::store::{make_private, write_atomically};

const MAX_NAME_BYTES: usize = 256;
const MAX_FAULTS: usize = 5;

/// Of arguments whose schema may refer to itself.
const MAX_DEPTH: usize = 16;

/// Up to this many bytes are handled sooner than another thread is woken.
const MAX_QUICK_BYTES: usize = 4 << 10;

/// What the cache keeps of a server.
#[derive(Default, Serialize, Deserialize)]
pub struct Listing {
    pub tools: Vec<Definition>,
    /// Result schemas that `discover` inferred, by tool.
    pub inferred: BTreeMap<String, Value>,
}

/// A tool, with the keys that MCP gives it.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Definition {
    pub name: String,
    pub description: String,
    pub input_schema: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_schema: Option<Value>,
    #[serde(skip_serializing_if = "Value::is_null")]
    pub annotations: Value,
}

pub struct UpstreamTool {
    pub definition: Definition,
    /// `server__tool`.
    pub id: String,
    pub names: ToolNames,
    /// The schema of what a call returns, declared or inferred.
    pub returns: Option<Value>,
    /// Its arguments' schema has a `$ref`, so checking them can take time exponential in their depth.
    may_recur: bool,
    validator: OnceLock<Option<(Schemas, SchemaIndex)>>,
}

pub struct ToolCatalog {
    pub tools: Vec<Arc<UpstreamTool>>,
    pub digest: blake3::Hash,
}

impl Listing {
    /// A damaged file is as good as none.
    pub fn read(file: &Path) -> Option<Self> {
        serde_json::from_slice(&std::fs::read(file).ok()?).ok()
    }

    pub fn write(&self, file: &Path) -> Result<()> {
        let write = || {
            file.parent().map_or(Ok(()), make_private)?;
            write_atomically(file, &serde_json::to_vec(self)?, false)
        };
        write().cannot(|| format!("write {}", file.display()))
    }
}

impl ToolCatalog {
    /// With `renames`, a declared result schema no longer names the keys that a call returns.
    pub fn new(server: &str, mut listing: Listing, renames: bool) -> Self {
        let digest = blake3::hash(&serde_json::to_vec(&(&listing, renames)).expect("plain data"));
        let mut seen = HashSet::new();
        listing.tools.retain(|Definition { name, .. }| {
            (1..=MAX_NAME_BYTES).contains(&name.len())
                && !name.contains(char::is_control)
                && seen.insert(name.clone())
        });
        let names = ToolNames::of_all(listing.tools.iter().map(|tool| &*tool.name));
        let tools = listing.tools.into_iter().zip(names).map(|(mut definition, names)| {
            spell_out_nullable(&mut definition.input_schema);
            if let Some(schema) = &mut definition.output_schema {
                spell_out_nullable(schema);
            }
            let declared = if renames { None } else { definition.output_schema.clone() };
            Arc::new(UpstreamTool {
                id: format!("{server}__{}", definition.name),
                returns: declared.or_else(|| listing.inferred.remove(&definition.name)),
                may_recur: definition.input_schema.to_string().contains("\"$ref\""),
                definition,
                names,
                validator: OnceLock::new(),
            })
        });
        Self { tools: tools.collect(), digest }
    }

    pub fn find(&self, name: &str) -> Option<Arc<UpstreamTool>> {
        self.tools.iter().find(|tool| tool.definition.name == name).cloned()
    }
}

impl UpstreamTool {
    pub fn checks_quickly(&self, bytes: usize) -> bool {
        bytes <= MAX_QUICK_BYTES && !self.may_recur && self.validator.get().is_some()
    }

    /// Says what is wrong with `arguments`. It can take long.
    pub fn check(&self, arguments: &Value) -> Result<(), String> {
        let Some((schemas, root)) = self.validator.get_or_init(|| self.compile()) else { return Ok(()) };
        if self.may_recur && depth(arguments) > MAX_DEPTH {
            return Err(format!("they are nested more than {MAX_DEPTH} deep"));
        }
        schemas.validate(arguments, *root).map_err(|error| {
            let mut faults = Vec::new();
            describe(&error, &mut faults);
            faults.join("; ")
        })
    }

    /// Real servers publish schemas that are not valid. Theirs is then the only check.
    fn compile(&self) -> Option<(Schemas, SchemaIndex)> {
        const PLACE: &str = "sandboxd:///arguments.json";
        let attempt = |draft| {
            let mut schemas = Schemas::new();
            let mut compiler = Compiler::new();
            // The default loader would follow a `$ref` to a file of the host's.
            compiler.use_loader(Box::new(SchemeUrlLoader::new()));
            compiler.set_default_draft(draft);
            // Draft 7 would have formats asserted, more strictly than servers do.
            for name in ["uri", "date-time", "date", "time", "email", "uuid", "hostname"] {
                compiler.register_format(boon::Format { name, func: |_| Ok(()) });
            }
            compiler
                .add_resource(PLACE, self.definition.input_schema.clone())
                .map_err(|error| error.to_string())?;
            compiler
                .compile(PLACE, &mut schemas)
                .map(|root| (schemas, root))
                .map_err(|error| error.to_string())
        };
        let compiled = attempt(boon::Draft::V2020_12).or_else(|_| attempt(boon::Draft::V7));
        compiled
            .inspect_err(|error| tracing::warn!("arguments of `{}` are not checked: {error}", self.id))
            .ok()
    }

    /// The description's first sentence or line.
    pub fn summary(&self) -> &str {
        let line = self.definition.description.trim().lines().next().unwrap_or_default();
        clip(line.split_inclusive(". ").next().unwrap_or(line), 160).trim_end()
    }
}

fn describe(error: &ValidationError<'_, '_>, faults: &mut Vec<String>) {
    if error.causes.is_empty() && faults.len() < MAX_FAULTS {
        let place = error.instance_location.to_string();
        let fault = error.kind.to_string();
        let place = clip(place.trim_start_matches('/'), 100);
        let fault = clip(&fault, 300);
        faults.push(if place.is_empty() { fault.into() } else { format!("`{place}`: {fault}") });
    }
    error.causes.iter().for_each(|cause| describe(cause, faults));
}
