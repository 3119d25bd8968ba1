//! The tools: what a model is told of each, and the request that a call makes.

use serde_json::{Map, Value, json};

use super::arguments::Arguments;
use super::code_mode::{CodeTask, CodeTool};
use super::files::{FileTask, FileTool};
use crate::config::Config;
use crate::engine::{Caller, Engine, Offer, Request};
use crate::error::{Error, Result};
use crate::languages::{Language, Requirement, WORKSPACE, manager_named, managers};
use crate::policy::{Policy, Workspace, Writes};
use crate::protocol::Terms;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Tool {
    Run(Language),
    ExecuteCode,
    Shell,
    InstallPackage,
    CloseSession,
    File(FileTool),
    Code(CodeTool),
}

/// What a call asks the engine to do.
pub enum Action {
    Run(Box<Request>),
    CloseSession(String, Terms),
    /// These two have results of their own shape, also for arguments that are wrong.
    File(FileTool, Result<FileTask>),
    Code(CodeTool, Result<CodeTask>),
}

pub const COMMON: [&str; 3] = ["timeout", "policy", "workspace"];

impl Tool {
    pub const ALL: [Self; 13] = [
        Self::Run(Language::Python),
        Self::Run(Language::JavaScript),
        Self::Run(Language::TypeScript),
        Self::ExecuteCode,
        Self::Shell,
        Self::InstallPackage,
        Self::CloseSession,
        Self::File(FileTool::Write),
        Self::File(FileTool::Read),
        Self::File(FileTool::List),
        Self::Code(CodeTool::Search),
        Self::Code(CodeTool::RunSkill),
        Self::Code(CodeTool::SaveSkill),
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Run(language) => {
                language.dialect().handler_tool.expect("only such languages have this tool")
            }
            Self::ExecuteCode => "execute_code",
            Self::Shell => "shell",
            Self::File(tool) => tool.name(),
            Self::Code(tool) => tool.name(),
            Self::InstallPackage => "install_package",
            Self::CloseSession => "close_session",
        }
    }

    /// Those that the config gives this caller.
    pub fn offered(engine: &Engine, caller: &Caller) -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().filter(|tool| engine.offers(caller, tool.name(), matches!(tool, Self::Code(_))))
    }

    pub fn is_handler(self) -> bool {
        matches!(self, Self::Run(_))
    }

    /// Its own arguments: the required ones, then the optional.
    fn arguments(self) -> (&'static [&'static str], &'static [&'static str]) {
        match self {
            Self::Run(_) => (&["code"], &["params", "session"]),
            Self::InstallPackage => (&["package_manager", "package"], &["version"]),
            Self::CloseSession => (&["session"], &[]),
            Self::ExecuteCode => (&["language", "code"], &["args", "stdin"]),
            Self::Shell => (&["command"], &["cwd", "stdin"]),
            Self::File(tool) => tool.arguments(),
            Self::Code(tool) => tool.arguments(),
        }
    }

    /// The arguments that it shares with other tools.
    fn common(self) -> &'static [&'static str] {
        match self {
            Self::Code(CodeTool::SaveSkill | CodeTool::Search) => &[],
            Self::InstallPackage | Self::CloseSession | Self::File(_) => &COMMON[1..],
            _ => &COMMON,
        }
    }

    pub fn action(self, given: &[u8]) -> Result<Action> {
        match self {
            Self::File(tool) => return Ok(Action::File(tool, tool.parse(given))),
            Self::Code(tool) => return Ok(Action::Code(tool, tool.parse(given))),
            _ => {}
        }
        let (required, optional) = self.arguments();
        let mut args = Arguments::new(given, required, &[optional, &COMMON].concat())?;
        let mut request = match self {
            Self::Run(language) => {
                Request::handler_in(language.dialect(), &args.required("code")?, args.json_text("params")?)
            }
            Self::Shell => Request::shell(&args.required("command")?, args.text("cwd")?.as_deref()),
            Self::CloseSession => return Ok(Action::CloseSession(args.required("session")?, args.terms()?)),
            Self::InstallPackage => {
                let manager = manager_named(&args.required("package_manager")?)
                    .ok_or_else(|| Error::new("`package_manager` must be pip, npm or go"))?;
                Request::install_all(vec![Requirement::parse(
                    manager,
                    &args.required("package")?,
                    args.text("version")?.as_deref(),
                )?])
            }
            Self::File(_) | Self::Code(_) => unreachable!("returned above"),
            Self::ExecuteCode => {
                let name = args.required("language")?;
                let language = Language::from_name(&name).ok_or_else(|| {
                    Error::new(format!("unknown language `{name:.64}`; use python, node, typescript or go"))
                })?;
                Request::program(language, &args.required("code")?, args.list("args")?)
            }
        };
        request.terms = args.timed_terms()?;
        request.session = args.text("session")?;
        Ok(Action::Run(Box::new(request.stdin(args.text("stdin")?.unwrap_or_default()))))
    }

    /// In code mode the list is longer, so what the runners share is said of the first one only.
    pub fn describe_all(tools: &[Self], offer: &Offer, pinned: &Terms) -> Vec<rmcp::model::Tool> {
        let is_code_mode = tools.iter().any(|tool| matches!(tool, Self::Code(_)));
        let first = tools.first().copied().filter(|first| is_code_mode && first.common() == COMMON);
        tools.iter().map(|tool| tool.describe(offer, pinned, first.filter(|first| first != tool))).collect()
    }

    fn describe(self, offer: &Offer, pinned: &Terms, like: Option<Self>) -> rmcp::model::Tool {
        let (required, optional) = self.arguments();
        let open = |name: &&&str| {
            !(**name == "policy" && offer.policies.len() < 2
                || **name == "workspace" && pinned.workspace.is_some())
        };
        let names = required.iter().chain(optional).chain(self.common().iter().filter(open));
        let mut properties: Map<String, Value> =
            names.map(|name| ((*name).into(), self.schema(name, offer))).collect();
        let repeated =
            properties.iter_mut().filter(|(name, _)| like.is_some() && COMMON.contains(&name.as_str()));
        repeated
            .filter_map(|(_, schema)| schema.as_object_mut())
            .for_each(|schema| drop(schema.remove("description")));
        let Value::Object(input) =
            json!({ "type": "object", "properties": properties, "required": required })
        else {
            unreachable!("written as an object")
        };
        let runs_code = self.common().contains(&"timeout") && !matches!(self, Self::Code(_));
        let surroundings = offer
            .policies
            .first()
            .filter(|_| runs_code)
            .map(|policy| {
                like.map_or_else(|| surroundings(policy), |first| format!("Sandbox as for {}.", first.name()))
            })
            .unwrap_or_default();
        rmcp::model::Tool::new(
            self.name(),
            format!("{} {surroundings}", self.purpose(offer)).trim_end().to_owned(),
            input,
        )
        .annotate(super::annotations::of(self, offer))
    }

    fn schema(self, argument: &str, offer: &Offer) -> Value {
        match (self, argument) {
            (Self::Code(_), "language") => {
                json!({ "type": "string", "enum": ["python", "typescript", "javascript", "go", "bash"] })
            }
            (_, "detail") => json!({ "type": "string", "enum": ["name", "summary", "full"] }),
            _ => schema(argument, offer),
        }
    }

    fn purpose(self, offer: &Offer) -> String {
        let runtime = |kind: &str| {
            offer
                .versions
                .get(kind)
                .map_or(format!("{kind}, NOT INSTALLED here"), |version| format!("{kind} {version}"))
        };
        let returns =
            "Its return value, or else the last expression, is `result`; what is printed is `logs`.";
        match self {
            Self::Run(Language::Python) => format!(
                "Run Python ({}), then call `handler(params)` or `main(params)` if defined; async works. {returns} Plots come back as images.",
                runtime("python")
            ),
            Self::Run(language) => format!(
                "Run {language:?} ({}, with Node's built-in modules), then call `main(params)`, `handler(params)` or the default export if defined; async works. {returns}",
                runtime("deno")
            ),
            Self::ExecuteCode => format!(
                "Run a whole program for its stdout, stderr and exit_code: python ({}), node or typescript (Node compatibility of {}), or go ({}; one file, no cgo).",
                runtime("python"),
                runtime("deno"),
                runtime("go")
            ),
            Self::InstallPackage => "Add a package, and its commands, to the workspace for later calls. Widely used packages need only an import.".into(),
            Self::CloseSession => "End a session and free its memory.".into(),
            Self::Shell => "Run a bash command for its stdout, stderr and exit_code, with the host's /usr read-only and no root.".into(),
            Self::File(tool) => tool.purpose(),
            Self::Code(tool) => tool.purpose(&offer.servers),
        }
    }
}

/// Checks the names in the config's `tools` lists.
pub fn check_lists(config: &Config) -> Result<()> {
    let lists = config.callers.values().map(|rule| &rule.tools).chain([&config.tools]);
    let known = Tool::ALL.map(Tool::name);
    match lists.flatten().flatten().find(|name| !known.contains(&name.as_str())) {
        Some(name) => Err(Error::new(format!("the config's `tools` has the unknown tool `{name}`"))
            .hint(format!("the tools are {}; rules for upstream tools go in a policy", known.join(", ")))),
        None => Ok(()),
    }
}

/// What the code will find under a policy.
pub fn surroundings(policy: &Policy) -> String {
    let kept = match policy.filesystem.workspace {
        Workspace::Persistent => "only files in /workspace last",
        Workspace::Ephemeral => "/workspace starts empty",
    };
    let start = policy.start_in.as_deref().map_or(WORKSPACE.into(), |folder| folder.to_string_lossy());
    let mounts: Vec<String> = policy
        .views()
        .map(|mount| {
            let access = match mount.writes {
                Writes::Refused => "read-only",
                Writes::Discarded => "writes discarded",
                Writes::Kept => "writable",
            };
            format!("{} ({access})", mount.inside.unwrap_or(mount.host).display())
        })
        .collect();
    let host =
        if mounts.is_empty() { "No host files".into() } else { format!("Host files: {}", mounts.join(", ")) };
    let packages = match (policy.packages.install, &policy.packages.preload[..]) {
        (true, _) => {
            "Widely used packages are installed when imported; use install_package for others".into()
        }
        (false, []) => "Standard libraries only".into(),
        (false, preloaded) => format!("Packages: only {}", preloaded.join(", ")),
    };
    let allowed: Vec<String> = policy.network.allow.iter().take(20).map(ToString::to_string).collect();
    let mut network = if allowed.is_empty() {
        "No network".into()
    } else {
        format!("Network: TCP to {} only", allowed.join(", "))
    };
    for secret in &policy.network.secrets {
        network += &format!("; ${} works in request headers to {}", secret.env, secret.host);
    }
    format!(
        "Each call is a new sandbox that starts in {start}; {kept}. {host}. {network}. {packages}. Memory: {}.",
        policy.limits.memory
    )
}

fn schema(argument: &str, offer: &Offer) -> Value {
    let text = |description: &str| json!({ "type": "string", "description": description });
    match argument {
        "params" => json!({ "type": "object", "description": "The entry function's argument" }),
        "language" => {
            json!({ "type": "string", "enum": ["python", "node", "javascript", "typescript", "go"] })
        }
        "args" => json!({ "type": "array", "items": { "type": "string" } }),
        "session" => text("Name of an interpreter that keeps its variables between calls"),
        "package_manager" => json!({ "type": "string", "enum": Vec::from_iter(managers()) }),
        "cwd" => text("Folder to start in"),
        "workspace" => text("Name of the /workspace to use"),
        "policy" => {
            json!({ "type": "string", "enum": offer.policies.iter().map(|policy| &policy.name).collect::<Vec<_>>() })
        }
        "timeout" => {
            let limits = offer.policies.first().map(|policy| &policy.limits);
            let bounds =
                limits.map(|limits| format!("; default {}, at most {}", limits.timeout, limits.max_timeout));
            json!({ "type": "number", "description": format!("Seconds{}", bounds.unwrap_or_default()) })
        }
        _ => FileTool::schema(argument).unwrap_or_else(|| json!({ "type": "string" })),
    }
}
