//! `mcp_config.json`: the upstream MCP servers, in the forms that desktop clients and editors write.

mod entry;
mod expand;
mod server;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::num::NonZeroU64;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::variables::EnvFile;
use crate::error::{Context, Error, Result};
use crate::policy::document::Document;
use crate::policy::{Catalog, Limits, Policy, Size, Span};
use entry::{EntryTransport, ServerEntry, scalar};
use expand::Expander;
use server::ToolFilter;
pub use server::{Protocol, Server, ServerAddress, ServerProgram, Timeouts};

pub const PROJECT_SKILLS: &str = ".claude/skills";

/// Where the clients keep their servers. Gemini CLI and VS Code have other things under `mcp`, so it comes last.
const PLACES: [&str; 6] =
    ["/mcpServers", "/servers", "/mcp/servers", "/mcp_servers", "/context_servers", "/mcp"];

const MAX_NAME_BYTES: usize = 64;

#[derive(Clone, Default, PartialEq)]
pub struct Servers {
    pub file: PathBuf,
    pub list: Vec<Server>,
    /// The files that hold keys.
    pub sources: Vec<PathBuf>,
    ceiling: Ceiling,
}

/// The limits of a `sandbox` block.
#[derive(Clone, Default, PartialEq)]
struct Ceiling {
    memory: Option<Size>,
    timeout: Option<Span>,
    max_timeout: Option<Span>,
    processes: Option<NonZeroU64>,
}

/// Reads JSON as editors save it: with comments, trailing commas or a byte order mark.
pub fn read_json(file: &Path) -> Result<Value> {
    let Document { label, text } = Document::read(file)?;
    jsonc_parser::parse_to_serde_value(text.trim_start_matches('\u{feff}'), &Default::default())
        .cannot(|| format!("read {label}"))
}

/// Codex keeps its servers in TOML.
fn read_servers_file(file: &Path) -> Result<Value> {
    if file.extension().is_none_or(|ending| !ending.eq_ignore_ascii_case("toml")) {
        return read_json(file);
    }
    let Document { label, text } = Document::read(file)?;
    let text = text.trim_start_matches('\u{feff}');
    toml::from_str(text).map_err(|error| {
        // The whole error would quote the line, which may hold a key.
        let before = text.bytes().take(error.span().map_or(0, |span| span.start));
        let line = 1 + before.filter(|byte| *byte == b'\n').count();
        Error::new(format!("cannot read {label}: {} on line {line}", error.message()))
    })
}

/// What `sandboxd.toml` gives to every server.
pub struct ServerDefaults {
    pub variables: EnvFile,
    pub timeouts: Timeouts,
    pub policy_dirs: Vec<PathBuf>,
}

impl Servers {
    pub(super) fn read(file: PathBuf, defaults: &ServerDefaults) -> Result<Self> {
        let top = read_servers_file(&file)?;
        let invalid = |what: String| Error::new(format!("{}: {what}", file.display()));
        let entries = PLACES.iter().find_map(|place| top.pointer(place));
        let entries = entries.and_then(Value::as_object).ok_or_else(|| {
            invalid("there is no `mcpServers` object".into())
                .hint(r#"write {"mcpServers": {"NAME": {"command": "..."}}}"#)
        })?;
        let ceiling = Ceiling::new(&top["sandbox"]).map_err(|why| invalid(format!("`sandbox`: {why}")))?;
        let mut servers =
            Servers { file: file.clone(), list: Vec::new(), sources: vec![file.clone()], ceiling };
        let lists =
            |list: &str, name: &str| top["mcp"][list].as_array().map(|names| names.contains(&name.into()));
        for (name, entry) in entries {
            let is_off = entry["disabled"] == true
                || entry["enabled"] == false
                || lists("excluded", name) == Some(true)
                || lists("allowed", name) == Some(false);
            if !is_off {
                servers.add(name, entry, defaults);
            }
        }
        for fault in servers.faults() {
            tracing::warn!("{fault}");
        }
        Ok(servers)
    }

    fn add(&mut self, name: &str, entry: &Value, defaults: &ServerDefaults) {
        let mut expander = Expander::new(&defaults.variables, self.file.parent().unwrap_or(&self.file));
        let server = self.read_entry(name, entry, &mut expander, defaults).unwrap_or_else(|why| Server {
            name: name[..name.floor_char_boundary(MAX_NAME_BYTES)].replace(char::is_control, " "),
            address: Err(Error::new(why)),
            policy: None,
            timeouts: defaults.timeouts,
            rename_keys: BTreeMap::new(),
            keys: BTreeSet::new(),
            tools: ToolFilter::default(),
        });
        let Expander { keys, sources, .. } = expander;
        self.sources.extend(sources);
        self.list.push(Server { keys, ..server });
    }

    fn read_entry(
        &self,
        name: &str,
        entry: &Value,
        expander: &mut Expander,
        defaults: &ServerDefaults,
    ) -> Result<Server, String> {
        let keys = entry::normalize(entry);
        // First, so that the file is hidden from runs whatever else is wrong.
        let env_file = keys.get("envFile").map(|path| expander.source(&scalar(path))).transpose();
        if !(1..=MAX_NAME_BYTES).contains(&name.len())
            || name.contains("__")
            || name.ends_with('_')
            || name.contains(char::is_control)
        {
            return Err("a name is 1 to 64 bytes, has no `__`, and does not end in `_`".into());
        }
        let entry = ServerEntry::read(keys)?;
        let address = match entry.transport()? {
            EntryTransport::Stdio => env_file.and_then(|file| expander.program(&entry, file.as_deref())),
            EntryTransport::Web(protocol) => expander.web(&entry, protocol),
        };
        if let Some(policy) = &entry.policy {
            self.load_policy(policy, &defaults.policy_dirs).map_err(|error| error.message)?;
        }
        Ok(Server {
            name: name.into(),
            address,
            timeouts: entry.timeouts(defaults.timeouts)?,
            tools: entry.tool_filter(),
            rename_keys: entry.rename_keys.into_iter().map(|(from, to)| (from.to_lowercase(), to)).collect(),
            policy: entry.policy,
            keys: BTreeSet::new(),
        })
    }

    /// The reason for each server that cannot be used.
    pub fn faults(&self) -> Vec<String> {
        let fault = |server: &Server| {
            let why = &server.address.as_ref().err()?.message;
            Some(format!("{}: server `{}`: {why}", self.file.display(), server.name))
        };
        self.list.iter().filter_map(fault).collect()
    }

    /// The files that unconfined servers' command lines name. A run that changed one could run code on the host.
    pub fn program_files(&self) -> Vec<PathBuf> {
        let programs = self.list.iter().filter_map(|server| match (&server.address, &server.policy) {
            (Ok(ServerAddress::Program(program)), None) => Some(program),
            _ => None,
        });
        let paths =
            programs.flat_map(|program| program.argv.iter().map(|word| Path::new(&program.cwd).join(word)));
        paths.filter(|path| path.is_file()).collect()
    }

    /// A server's `policy`: a name, or a path from this file's folder.
    pub fn load_policy(&self, name: &str, folders: &[PathBuf]) -> Result<Policy> {
        let path = self.file.with_file_name(name).display().to_string();
        Catalog { folders }.load(if Catalog::is_path(name) { &path } else { name })
    }

    pub fn tighten(&self, limits: &mut Limits) {
        fn lower<T: Ord + Copy>(limit: &mut T, most: Option<T>) {
            *limit = most.map_or(*limit, |most| most.min(*limit));
        }
        lower(&mut limits.memory, self.ceiling.memory);
        lower(&mut limits.processes, self.ceiling.processes);
        lower(&mut limits.max_timeout, self.ceiling.max_timeout);
        lower(&mut limits.timeout, self.ceiling.timeout);
        lower(&mut limits.timeout, self.ceiling.max_timeout);
    }
}

impl Ceiling {
    fn new(block: &Value) -> Result<Self, String> {
        fn limit<T: std::str::FromStr<Err: fmt::Display>>(
            key: &str,
            text: Option<String>,
        ) -> Result<Option<T>, String> {
            text.map(|text| text.parse().map_err(|why| format!("`{key}`: {why}"))).transpose()
        }
        let text = |key: &str| block.get(key).filter(|value| !value.is_null()).map(scalar);
        // A container engine's `512m` is binary.
        let memory = text("memory_limit")
            .map(|size| if size.to_lowercase().ends_with(['k', 'm', 'g']) { size + "iB" } else { size });
        Ok(Self {
            memory: limit("memory_limit", memory)?,
            timeout: limit("timeout", text("timeout"))?,
            max_timeout: limit("max_timeout", text("max_timeout"))?,
            processes: limit("pids_limit", text("pids_limit"))?,
        })
    }
}
