//! `sandboxd.toml`, and where things are by default.

mod agent;
mod callers;
mod host;
mod http;
mod languages;
mod overrides;
mod packages;
pub mod places;
mod servers;
mod variables;

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;

#[cfg(feature = "http")]
pub use agent::BaseUrl;
pub use callers::{CallerRule, Group, Quota};
pub use host::HostSize;
pub use http::{Http, Listen};
pub use languages::LanguageDefinition;
pub use overrides::Overrides;
pub use packages::PackagesConfig;
pub use servers::{PROJECT_SKILLS, Protocol, Server, ServerAddress, ServerProgram, Servers, read_json};
pub use variables::EnvFile;

use crate::error::{ErrorKind, Result};
use crate::policy::document::Document;
use crate::policy::{AbsolutePath, Size, Span};
use servers::ServerDefaults;

/// The operator's settings. Every key of the file is optional; `docs/reference/config.md` lists them.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// The policy of a call that names none.
    pub(crate) default_policy: String,
    /// The other policies that a call may name.
    pub(crate) policies: Vec<String>,
    /// Folders to search for `NAME.toml`, before the built-in policies. Default: `policies` beside the config, then
    /// `/etc/sandboxd/policies`.
    policy_dirs: Option<Vec<AbsolutePath>>,
    /// The most event loops, and the most copies of a Python template. Each starts when the load needs it. More event
    /// loops need a restart. Default: one for each core.
    threads: Option<NonZeroUsize>,
    /// Runs at once. Further calls wait, and callers take turns. Default: 4 for each core, but at most one for each
    /// 256 MiB of memory, and at least 8.
    max_concurrent: Option<NonZeroUsize>,
    /// Extra runs for callers that have none in progress, so that a busy caller delays no other. Default: half of
    /// `max_concurrent`.
    pub(crate) spare_slots: Option<usize>,
    /// Waiting calls for each caller.
    pub(crate) max_queued: usize,
    /// Pre-started sandboxes, at most one for each 48 descriptors that the daemon may open. 0 keeps none. Default:
    /// twice the default of `max_concurrent`, but at most one for each 64 MiB of memory.
    pub(crate) max_parked: Option<usize>,
    /// Fork Python sandboxes from an interpreter that is already running.
    pub(crate) templates: bool,
    /// Sessions for each caller.
    pub(crate) max_sessions: usize,
    /// Close a session that has had no call for this long.
    pub(crate) session_idle: Span,
    /// Delete a workspace that has not been used for this long. Default: never.
    pub(crate) workspace_idle: Option<Span>,
    /// Where packages come from, and which may be installed.
    pub(crate) packages: PackagesConfig,
    /// The total for the memory limits of all runs, plus the memory that idle sessions use. Default: 3/4 of the
    /// memory.
    pub(crate) memory_budget: Option<Size>,
    /// Free disk space that runs may not use. A caller that stores much must leave more.
    pub(crate) min_free_disk: Size,
    /// The largest size of an unpacked image.
    pub(crate) max_image_size: Size,
    /// How long a stopping daemon waits for runs.
    pub(crate) shutdown_grace: Span,
    /// A group that may use the socket, if sandboxd makes the socket itself. Needs a restart.
    pub(crate) socket_group: Option<Group>,
    /// The host uid of runs, if sandboxd is started as root. Needs a restart.
    pub(crate) payload_uid: std::num::NonZeroU32,
    /// The program of each runtime. Default: the one on `PATH`, or else the one that `sandboxctl setup` installed.
    pub(crate) runtimes: RuntimePaths,
    /// A further language for `execute_code`, or a replacement for a built-in one.
    pub(crate) languages: BTreeMap<String, LanguageDefinition>,
    /// The record of past runs.
    pub(crate) history: HistoryConfig,
    /// The HTTP listener, which is off until it has an address. A reload applies every key but `listen`.
    pub(crate) http: Http,
    /// A rule for some callers. Give exactly one of `user`, `group` and `token`.
    pub(crate) callers: BTreeMap<String, CallerRule>,
    /// The MCP tools to offer. This saves context, and is not access control. Default: all.
    pub(crate) tools: Option<Vec<String>>,
    /// Folders of skills.
    pub(crate) skill_dirs: Vec<AbsolutePath>,
    /// A file of `NAME=VALUE` lines, for `mcp_config.json` and the agent. It takes precedence over the environment.
    env_file: Option<AbsolutePath>,
    /// Timeouts for upstream MCP servers.
    upstream: servers::Timeouts,
    /// The model behind `sandboxctl ask`.
    pub(crate) agent: agent::Agent,

    /// The engine serves one command and exits.
    #[serde(skip)]
    pub(crate) is_brief: bool,
    #[serde(skip)]
    pub(crate) file: Option<PathBuf>,
    #[serde(skip)]
    pub(crate) state_dir: Option<PathBuf>,
    #[serde(skip)]
    pub(crate) socket: Option<PathBuf>,
    #[serde(skip)]
    pub(crate) mcp_config: Option<PathBuf>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RuntimePaths {
    /// The path of Python.
    pub python: Option<AbsolutePath>,
    /// The path of deno.
    pub deno: Option<AbsolutePath>,
    /// The path of Go.
    pub go: Option<AbsolutePath>,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct HistoryConfig {
    /// Records for all callers together. The caller that has most loses its oldest first. 0 records nothing.
    pub max_records: u32,
    /// Also record the start of the code.
    pub keep_code: bool,
    /// Also record the start of the result, and of any error.
    pub keep_output: bool,
}

impl Default for HistoryConfig {
    fn default() -> Self {
        Self { max_records: 20_000, keep_code: false, keep_output: false }
    }
}

impl Default for Config {
    fn default() -> Self {
        Self {
            default_policy: "standard".into(),
            policies: vec!["strict".into(), "standard".into()],
            policy_dirs: None,
            threads: None,
            max_concurrent: None,
            spare_slots: None,
            max_queued: 256,
            max_parked: None,
            templates: true,
            max_sessions: 512,
            session_idle: Span::seconds(15 * 60),
            workspace_idle: None,
            packages: PackagesConfig::default(),
            memory_budget: None,
            min_free_disk: Size(256 << 20),
            max_image_size: Size(16 << 30),
            shutdown_grace: Span::seconds(30),
            socket_group: None,
            // In a range that neither distributions nor systemd hand out, and that containers map.
            payload_uid: std::num::NonZeroU32::new(65521).expect("not zero"),
            runtimes: RuntimePaths::default(),
            languages: BTreeMap::new(),
            history: HistoryConfig::default(),
            http: Http::default(),
            callers: BTreeMap::new(),
            is_brief: false,
            tools: None,
            skill_dirs: Vec::new(),
            env_file: None,
            upstream: servers::Timeouts::default(),
            agent: agent::Agent::default(),
            file: None,
            state_dir: None,
            socket: None,
            mcp_config: None,
        }
    }
}

impl Config {
    /// Reads `file`, or else the user's own config if there is one. The current folder is never searched.
    pub fn load(file: Option<&Path>) -> Result<Self> {
        Self::read(file).map_err(|error| error.or_kind(ErrorKind::Config))
    }

    fn read(file: Option<&Path>) -> Result<Self> {
        let usual =
            places::user_config_dir().map(|folder| folder.join("sandboxd.toml")).filter(|file| file.exists());
        let Some(file) = file.map(places::absolute).transpose()?.or(usual) else {
            return Ok(Self::default());
        };
        let document = Document::read(&file)?;
        let config: Self = document.parse()?;
        if let Some((name, _)) = config.callers.iter().find(|(_, rule)| !rule.names_one()) {
            let error = document.error_at_key(
                &["callers", name],
                &format!("caller `{name}` must name a `user`, a `group` or a `token`"),
            );
            return Err(error.hint("give exactly one of the three"));
        }
        Ok(Self { file: Some(file), ..config })
    }

    /// Keeps workspaces, caches and history in `folder`, in place of the user's state folder.
    pub fn with_state_dir(self, folder: impl Into<PathBuf>) -> Self {
        Self { state_dir: Some(folder.into()), ..self }
    }

    /// Takes upstream MCP servers from `file`, in place of the `mcp_config.json` beside the config.
    pub fn with_mcp_config(self, file: impl AsRef<Path>) -> Result<Self> {
        let file = places::absolute(file.as_ref()).map_err(|error| error.or_kind(ErrorKind::Config))?;
        Ok(Self { mcp_config: Some(file), ..self })
    }

    pub(crate) fn with_overrides(mut self, overrides: &Overrides) -> Result<Self> {
        self.state_dir.clone_from(&overrides.state_dir);
        self.socket = overrides.socket.as_deref().map(places::absolute).transpose()?;
        self.mcp_config = overrides.mcp_config.as_deref().map(places::absolute).transpose()?;
        self.http.listen = overrides.http.or(self.http.listen);
        Ok(self)
    }

    /// The most event loops, and copies of each template. A single command needs one of each.
    pub(crate) fn threads(&self) -> usize {
        if self.is_brief { 1 } else { self.threads.map_or_else(|| HostSize::get().cores, usize::from) }
    }

    pub(crate) fn max_concurrent(&self) -> usize {
        let usual = || if self.is_brief { host::MIN_SLOTS } else { HostSize::get().slots() };
        self.max_concurrent.map_or_else(usual, usize::from)
    }

    pub(crate) fn max_parked(&self) -> usize {
        self.max_parked.unwrap_or_else(|| HostSize::get().parked()).min(*host::PARKED_POSSIBLE)
    }

    /// The file that was named, or else the one beside the config, if there is one.
    pub(crate) fn mcp_config_file(&self) -> Option<PathBuf> {
        let beside = self.file.as_deref().and_then(Path::parent).map(Path::to_owned);
        let usual = || Some(beside.or_else(places::user_config_dir)?.join("mcp_config.json"));
        self.mcp_config.clone().or_else(|| usual().filter(|file| file.exists()))
    }

    /// `skill_dirs`, and the `.claude/skills` of each project that a person has named.
    pub(crate) fn all_skill_dirs(&self) -> Vec<PathBuf> {
        let project =
            self.mcp_config.as_deref().and_then(Path::parent).map(|folder| folder.join(PROJECT_SKILLS));
        self.skill_dirs
            .iter()
            .map(|folder| folder.0.clone())
            .chain(project.filter(|folder| folder.is_dir()))
            .collect()
    }

    pub(crate) fn variables(&self) -> Result<EnvFile> {
        self.env_file.as_ref().map_or_else(|| Ok(EnvFile::default()), |file| EnvFile::read(&file.0))
    }

    pub(crate) fn servers(&self) -> Result<Servers> {
        let Some(file) = self.mcp_config_file() else { return Ok(Servers::default()) };
        let defaults = ServerDefaults {
            variables: self.variables()?,
            timeouts: self.upstream,
            policy_dirs: self.policy_dirs(),
        };
        Servers::read(file, &defaults)
    }

    pub(crate) fn state_dir(&self) -> Result<PathBuf> {
        self.state_dir.as_deref().map_or_else(places::user_state_dir, places::absolute)
    }

    /// By default `policies` beside the config file, then the system's.
    pub(crate) fn policy_dirs(&self) -> Vec<PathBuf> {
        if let Some(listed) = &self.policy_dirs {
            return listed.iter().map(|folder| folder.0.clone()).collect();
        }
        let own =
            self.file.as_deref().and_then(Path::parent).map(Path::to_owned).or_else(places::user_config_dir);
        let mut folders: Vec<_> = own
            .into_iter()
            .chain([places::SYSTEM_CONFIG_DIR.into()])
            .map(|folder| folder.join("policies"))
            .collect();
        folders.dedup();
        folders
    }

    /// What no run may see: our own files, and those of any other engine in the usual places.
    pub(crate) fn private_paths(&self) -> Result<Vec<PathBuf>> {
        let sockets = [places::user_socket().ok(), Some(places::SYSTEM_SOCKET.into())];
        let mut paths =
            vec![self.state_dir()?, places::SYSTEM_CONFIG_DIR.into(), places::SYSTEM_STATE_DIR.into()];
        paths.extend(sockets.iter().filter_map(|socket| Some(socket.as_ref()?.parent()?.to_owned())));
        paths.extend(
            [places::user_config_dir(), places::default_state_dir(), self.file.clone(), self.socket.clone()]
                .into_iter()
                .flatten(),
        );
        paths.extend(self.policy_dirs());
        paths.extend(
            self.env_file
                .iter()
                .chain(&self.agent.key_file)
                .chain(&self.http.tls_key)
                .map(|file| file.0.clone()),
        );
        Ok(paths)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_damaged_config_is_read_or_its_file_is_named() {
        const SAMPLE: &str = r#"policies = ["strict"]
max_concurrent = 2
session_idle = "5m"
history.max_records = 10
packages = { cache_size = "1GiB", deny = ["a*"] }
callers.me = { user = "0", quota = { concurrent = 1, memory = "1GiB" } }"#;
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut read = 0;
        crate::property::cases(1000, |random| {
            std::fs::write(&file, crate::property::damaged(random, SAMPLE.as_bytes())).unwrap();
            match Config::load(Some(file.path())) {
                Ok(_) => read += 1,
                Err(error) => assert!(error.message.contains(file.path().to_str().unwrap()), "{error}"),
            }
        });
        assert!(read > 20, "{read}");
    }

    #[test]
    fn a_config_that_cannot_be_used_is_an_error_of_that_kind() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("sandboxd.toml");
        let kind = || Config::load(Some(&file)).err().map(|error| error.kind());
        assert_eq!(kind(), Some(ErrorKind::Config));
        for (text, expected) in [("unknown = 1", Some(ErrorKind::Config)), ("max_queued = 1", None)] {
            std::fs::write(&file, text).unwrap();
            assert_eq!(kind(), expected);
        }
    }

    fn servers(file: &Path, text: impl AsRef<[u8]>) -> Result<Servers> {
        std::fs::write(file, text).unwrap();
        Config::default().with_mcp_config(file)?.servers()
    }

    #[test]
    fn an_error_in_a_damaged_mcp_config_names_its_file_and_never_a_key() {
        const SAMPLE: &str = r#"{"sandbox": {"memory_limit": "512m"}, "mcpServers": {
            "a": {"type": " Stdio ", "command": "x", "args": ["${ABSENT:-b}", 1], "env": {"KEY": "canarycanary"}},
            "b": {"url": "http://localhost/", "headers": {"Authorization": "Bearer canarycanary"}, "timeout": 9}}}"#;
        let file = tempfile::NamedTempFile::new().unwrap();
        assert_eq!(servers(file.path(), SAMPLE).unwrap().list.len(), 2);
        crate::property::cases(1000, |random| {
            if let Err(error) = servers(file.path(), crate::property::damaged(random, SAMPLE.as_bytes())) {
                let is_placed = error.message.contains(file.path().to_str().unwrap());
                assert!(is_placed && !error.message.contains("canary"), "{error}");
            }
        });
    }

    #[test]
    fn an_mcp_configs_names_and_depth_are_bounded() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let error = |text: String| servers(file.path(), text).err().map(|error| error.message);
        let named = |length| {
            let text = format!(r#"{{"servers": {{"{}": {{"command": "x"}}}}}}"#, "a".repeat(length));
            servers(file.path(), text).unwrap().faults()
        };
        assert!(named(64).is_empty());
        assert!(named(65)[0].contains("a name is 1 to 64 bytes"));
        assert!(error("[".repeat(100_000)).unwrap().contains("Maximum nesting depth exceeded"));
    }
}
