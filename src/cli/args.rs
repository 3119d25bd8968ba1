//! Every flag and subcommand. Help, manual pages and completions all come from here.

mod changes;
mod image;
mod session;
mod values;

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueHint};

pub use self::changes::{ChangesAction, ChosenChanges};
pub use self::image::ImageAction;
use self::session::parse_ports;
pub use self::session::{SessionAction, SessionArgs};
use self::values::{parse_hidden, parse_mount, parse_variable};
use super::clients::{ConfigScope, McpClient};
use crate::policy::network::Rule;
use crate::policy::{EnvName, EnvValue, HiddenPath, ImageName, Mount, Size, Span};
use crate::protocol::SearchDetail;

/// Run code written by AI agents in fresh sandboxes, over MCP on a Unix socket
#[derive(Parser)]
#[command(name = "sandboxd", version)]
pub struct Daemon {
    /// The config file [default: ~/.config/sandboxd/sandboxd.toml, if it exists]
    #[arg(long, value_name = "FILE", env = "SANDBOXD_CONFIG")]
    pub(super) config: Option<PathBuf>,
    /// Where to listen [default: $XDG_RUNTIME_DIR/sandboxd/mcp.sock]
    #[arg(long, value_name = "PATH", env = "SANDBOXD_SOCKET")]
    pub(super) socket: Option<PathBuf>,
    /// Where workspaces, caches and history are kept [default: ~/.local/state/sandboxd]
    #[arg(long, value_name = "DIR", env = "SANDBOXD_STATE_DIR")]
    pub(super) state_dir: Option<PathBuf>,
    /// The upstream MCP servers [default: mcp_config.json beside the config file, if it exists]
    #[arg(long, value_name = "FILE")]
    pub(super) mcp_config: Option<PathBuf>,
    /// Also serve HTTP at this address, such as 127.0.0.1:8080 [default: the config's http.listen, or none]
    #[arg(long, value_name = "ADDR")]
    pub(super) http: Option<crate::config::Listen>,
    /// Check the config and its policies, and exit
    #[arg(long)]
    pub(super) check: bool,
    /// Log every run, and more
    #[arg(long, short)]
    pub(super) verbose: bool,
}

/// Run commands and code in fresh sandboxes, through sandboxd or by itself
#[derive(Parser)]
#[command(name = "sandboxctl", version)]
pub struct Control {
    #[command(flatten)]
    pub(super) engine: EngineChoice,
    #[command(subcommand)]
    pub(super) action: CliCommand,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Engine")]
pub struct EngineChoice {
    /// The daemon to use [default: $SANDBOXD_SOCKET, the user's, the system's, or none]
    #[arg(long, global = true, value_name = "PATH", conflicts_with_all = ["local", "config", "state_dir", "mcp_config"])]
    pub socket: Option<PathBuf>,
    /// Run the engine in this process, even if a daemon answers
    #[arg(long, global = true)]
    pub local: bool,
    /// A local engine's config file; implies --local
    #[arg(long, global = true, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// A local engine's state folder; implies --local
    #[arg(long, global = true, value_name = "DIR")]
    pub state_dir: Option<PathBuf>,
    /// A local engine's upstream MCP servers; implies --local
    #[arg(long, global = true, value_name = "FILE")]
    pub mcp_config: Option<PathBuf>,
    /// Say which engine is used, and what it does
    #[arg(long, short, global = true)]
    pub verbose: bool,
}

// Building every command's flags would take longer than the rest of a start.
#[derive(Subcommand)]
#[command(defer = true)]
pub enum CliCommand {
    /// Run a command, with live streams and its own exit status
    #[command(
        after_help = "Exits with the command's status, or 124 on timeout, 125 if the sandbox could not be built, \
        126 or 127 as a shell does, 137 at the memory limit, and 128+N after signal N."
    )]
    Exec(ExecArgs),
    /// Run code and print its entry function's result, or run a script with the modules that it imports
    #[command(
        override_usage = "sandboxctl run [OPTIONS] js|ts|python|go (-f FILE | -c CODE) [-p JSON]\n       sandboxctl run [OPTIONS] FILE [ARG]..."
    )]
    Run(RunArgs),
    /// Serve MCP on standard input and output, for desktop clients and editors
    #[command(args_conflicts_with_subcommands = true)]
    Mcp {
        #[command(subcommand)]
        action: Option<McpAction>,
        #[command(flatten)]
        options: Options,
    },
    /// Have the configured model carry out a request, by running code in sandboxes
    #[cfg(feature = "http")]
    Ask(AskArgs),
    /// List, show, apply and discard what --review has kept for the current folder
    Changes(CommandGroup<ChangesAction>),
    /// List, show, check and learn policies
    Policy(CommandGroup<PolicyAction>),
    /// List, copy and delete workspaces, and copy files in and out
    Workspace(WorkspaceArgs),
    /// List and close sessions, and reach a server inside one
    Session(SessionArgs),
    /// List, search and generate wrappers for upstream MCP tools
    Tools(ToolsArgs),
    /// List, run and remove skills
    Skills(CommandGroup<SkillsAction>),
    /// Pull, import, list and delete the root file systems that policies can name
    Image(CommandGroup<ImageAction>),
    /// Make, list, rotate and revoke the bearer tokens of HTTP callers
    Token(CommandGroup<TokenAction>),
    /// Build a real sandbox, and report on each layer and runtime
    Doctor {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Install deno and uv if they are missing, and prebuild Go's standard library
    Setup,
    /// Install the policies' preloaded packages and build Go's standard library, ahead of the first call
    WarmUp {
        /// Only this policy's packages
        #[arg(long, value_name = "NAME|FILE")]
        policy: Option<String>,
    },
    /// Remove cached packages that are not in use; workspaces get the same versions again when they next run
    ClearCache {
        /// Whose packages
        #[arg(long, default_value = "all")]
        language: CacheChoice,
    },
    /// Show the engine, its runtimes and your runs in progress
    Status {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Show past runs, newest first
    History {
        /// Print JSON
        #[arg(long)]
        json: bool,
        /// How many to show
        #[arg(long, short = 'n', value_name = "COUNT", default_value_t = 50)]
        limit: u32,
    },
}

// A variant that is itself marked `subcommand` would not be deferred.
#[derive(Args)]
pub struct CommandGroup<Action: Subcommand> {
    #[command(subcommand)]
    pub action: Action,
}

#[derive(Args, Clone, Default)]
pub struct Options {
    /// A policy's name, or a policy file; a file implies --local
    #[arg(long, value_name = "NAME|FILE", value_hint = ValueHint::FilePath)]
    pub policy: Option<String>,
    /// The workspace to show at /workspace [default: default]
    #[arg(long, value_name = "NAME")]
    pub workspace: Option<String>,
    /// Show a host file or folder, read-only unless :rw; implies --local
    #[arg(long, value_name = "HOST[:INSIDE][:ro|:rw]", value_parser = parse_mount, value_hint = ValueHint::AnyPath)]
    pub mount: Vec<Mount>,
    /// Show the current folder and start there, discarding writes; implies --local
    #[arg(long)]
    pub here: bool,
    /// Keep the writes to the current folder
    #[arg(long, requires = "here")]
    pub write: bool,
    /// Keep the writes to the current folder in a draft, for `sandboxctl changes`
    #[arg(long, requires = "here", conflicts_with = "write")]
    pub review: bool,
    /// Use this image in place of the host's /usr; implies --local
    #[arg(long, value_name = "NAME")]
    pub image: Option<ImageName>,
    /// Let the run reach this host; implies --local
    #[arg(long, value_name = "HOST[:PORT]", value_delimiter = ',')]
    pub allow_net: Vec<Rule>,
    /// Hide a path, or what a pattern matches; implies --local
    #[arg(long, value_name = "PATH", value_parser = parse_hidden, value_hint = ValueHint::AnyPath)]
    pub hide: Vec<HiddenPath>,
    /// Show a path that would be hidden, or one that is not shared, read-only; implies --local
    #[arg(long, value_name = "PATH", value_hint = ValueHint::AnyPath)]
    pub show: Vec<PathBuf>,
    /// Set an environment variable, or pass on one of yours
    #[arg(long, value_name = "NAME[=VALUE]", value_parser = parse_variable)]
    pub env: Vec<(EnvName, Option<EnvValue>)>,
    /// Wall time, such as 30s, 5m or none
    #[arg(long, value_name = "T", value_parser = Span::parse_timeout)]
    pub timeout: Option<Span>,
    /// Memory, such as 512MiB
    #[arg(long, value_name = "SIZE")]
    pub memory: Option<Size>,
}

#[derive(Args)]
pub struct ExecArgs {
    #[command(flatten)]
    pub options: Options,
    /// Run it in this lasting sandbox, which is started if it is new; needs a daemon
    #[arg(long, value_name = "NAME", conflicts_with_all = ["explain", "publish"])]
    pub session: Option<String>,
    /// List every path and system call that the command was refused
    #[arg(long)]
    pub explain: bool,
    /// Make a server inside reachable at 127.0.0.1 on the host; implies --local
    #[arg(long, value_name = "[HOST_PORT:]PORT", value_parser = parse_ports)]
    pub publish: Vec<(u16, u16)>,
    /// Leave standard input alone, and give the command none
    #[arg(long, short)]
    pub no_stdin: bool,
    /// Keep what the command writes to /workspace in this folder; under --here, a subfolder is writable too
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub out: Option<PathBuf>,
    /// Collect the output, and print the result object
    #[arg(long)]
    pub json: bool,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
    pub command: Vec<OsString>,
}

#[derive(Args)]
pub struct RunArgs {
    #[command(flatten)]
    pub options: Options,
    /// Run it in this lasting sandbox, which is started if it is new; needs a daemon
    #[arg(long, value_name = "NAME")]
    pub session: Option<String>,
    /// First remove the language's cached packages
    #[arg(long)]
    pub clear_cache: bool,
    /// Print what the code logged, on standard error
    #[arg(long)]
    pub show_logs: bool,
    /// Print the whole result object
    #[arg(long)]
    pub json: bool,
    /// Copy the files and figures that the run makes to this folder
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub out: Option<PathBuf>,
    /// js, ts, python or go; or a script, and then its own arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "LANGUAGE|FILE", value_hint = ValueHint::CommandWithArguments)]
    pub words: Vec<OsString>,
    /// A file with the code, or - for standard input
    #[arg(long, short, conflicts_with = "code")]
    pub file: Option<PathBuf>,
    /// The code itself
    #[arg(long, short, allow_hyphen_values = true)]
    pub code: Option<String>,
    /// The entry function's argument; a Go program gets it as its first argument
    #[arg(long, short, value_name = "JSON")]
    pub params: Option<String>,
}

#[derive(Subcommand)]
pub enum McpAction {
    /// Pass connections to the Python package, whose socket is standard input
    #[command(hide = true)]
    Connect(Options),
    /// Add sandboxd to a client's configuration, with the options given here
    Install {
        client: McpClient,
        /// Whose configuration to change
        #[arg(long, default_value = "user")]
        scope: ConfigScope,
        /// Reach a daemon over HTTP, with the token in $SANDBOXD_TOKEN or else your own daemon's first
        #[arg(long, conflicts_with = "Options")]
        url: Option<String>,
        #[command(flatten)]
        options: Options,
    },
}

#[derive(Subcommand)]
pub enum PolicyAction {
    /// List the policies that a local engine can name
    List,
    /// Print a policy, with `extends` resolved
    Show {
        #[arg(value_name = "NAME|FILE")]
        policy: String,
    },
    /// Check policies [default: all that `list` shows]
    Check {
        #[arg(value_name = "NAME|FILE")]
        policies: Vec<String>,
    },
    /// Agree to what a project's policy file grants, until the file changes
    Trust {
        #[arg(value_name = "FILE", value_hint = ValueHint::FilePath)]
        file: PathBuf,
    },
    /// Print the JSON Schema of a policy file
    Schema,
    /// Run a command, several times and always confined, and print the narrowest policy that it needs
    Learn(Box<LearnArgs>),
}

#[derive(Args)]
pub struct LearnArgs {
    #[command(flatten)]
    pub options: Options,
    /// Grant paths in this folder without asking; with it, nothing else is asked or granted
    #[arg(long, visible_alias = "root", value_name = "DIR")]
    pub within: Vec<PathBuf>,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
    pub command: Vec<OsString>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum CacheChoice {
    Js,
    Ts,
    Python,
    Go,
    All,
}

#[cfg(feature = "http")]
#[derive(Args)]
pub struct AskArgs {
    #[command(flatten)]
    pub options: Options,
    /// Values for the request, as a JSON object
    #[arg(long, short, value_name = "JSON")]
    pub params: Option<String>,
    /// Print the whole reply, with its metrics
    #[arg(long)]
    pub json: bool,
    /// Copy the files that the request makes to this folder
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub out: Option<PathBuf>,
    /// What to do, in plain language, or - for standard input
    pub request: String,
}

#[derive(Args)]
pub struct WorkspaceArgs {
    #[command(subcommand)]
    pub action: WorkspaceAction,
    /// Act on the workspaces of this token or user; for admins
    #[arg(long, global = true, value_name = "NAME")]
    pub caller: Option<String>,
}

#[derive(Subcommand)]
pub enum WorkspaceAction {
    /// List your workspaces and their sizes
    #[command(visible_alias = "ls")]
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// End the sessions of workspaces, and delete their files and their lists of packages
    Rm {
        /// The workspaces
        #[arg(required = true, value_name = "NAME")]
        names: Vec<String>,
    },
    /// Make a new workspace with the files and packages of another
    Copy {
        /// The policy whose limits apply
        #[arg(long, value_name = "NAME|FILE", value_hint = ValueHint::FilePath)]
        policy: Option<String>,
        /// The workspace to copy
        from: String,
        /// The name of the new one
        to: String,
    },
    /// Copy a file or a folder into or out of a workspace
    Cp {
        /// Copy a folder, with all that is in it
        #[arg(short, long, short_alias = 'R')]
        recursive: bool,
        /// The policy whose limits apply
        #[arg(long, value_name = "NAME|FILE", value_hint = ValueHint::FilePath)]
        policy: Option<String>,
        /// FILE, NAME:PATH, or - for standard input
        #[arg(value_hint = ValueHint::FilePath)]
        from: OsString,
        /// NAME:PATH, FILE, or - for standard output; a folder keeps the file's name
        #[arg(value_hint = ValueHint::AnyPath)]
        to: OsString,
    },
}

#[derive(Args)]
pub struct ToolsArgs {
    #[command(subcommand)]
    pub action: ToolsAction,
    /// The policy whose tools to use
    #[arg(long, global = true, value_name = "NAME|FILE")]
    pub policy: Option<String>,
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(Subcommand)]
pub enum ToolsAction {
    /// List the tools that code may call
    List {
        /// Ask the servers again, in place of the cache
        #[arg(long)]
        refresh: bool,
    },
    /// Find tools and skills, as `search_tools` does
    Search {
        #[arg(required = true)]
        query: Vec<String>,
        /// How much to say of each
        #[arg(long, default_value = "summary")]
        detail: SearchDetail,
    },
    /// Write the typed wrappers to a folder, for editors
    Generate {
        /// Where to put `servers/`, `runtime/` and `import_map.json`
        #[arg(long, value_name = "DIR", default_value = ".", value_hint = ValueHint::DirPath)]
        out: PathBuf,
    },
    /// Infer result types by calling the tools that are listed as safe
    Discover {
        /// The list [default: discovery_config.json beside mcp_config.json]
        #[arg(value_name = "FILE")]
        file: Option<PathBuf>,
        /// Call nothing, and print a list to review, of the tools that say they are read-only
        #[arg(long, conflicts_with = "file")]
        draft: bool,
    },
}

#[derive(Subcommand)]
pub enum SkillsAction {
    /// List the configured skills and your saved ones
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        options: Options,
    },
    /// Run a skill's script
    Run {
        #[command(flatten)]
        options: Options,
        /// The skill, and then its own arguments
        #[arg(required = true, trailing_var_arg = true, value_name = "NAME [ARG]")]
        words: Vec<String>,
    },
    /// Remove one of your saved skills
    Rm { name: String },
}

#[derive(Subcommand)]
pub enum TokenAction {
    /// Make a token and print it, this once; its name is a caller with its own workspaces
    Create {
        name: String,
        /// Take the token from standard input, so that several daemons can share it
        #[arg(long)]
        stdin: bool,
    },
    /// List the tokens' names
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Give a name a new secret and print it; the old one ends, and the data stays
    Rotate {
        name: String,
        /// Take the new secret from standard input
        #[arg(long)]
        stdin: bool,
    },
    /// End a token, its calls in progress and its sessions
    Revoke {
        name: String,
        /// Also delete its workspaces, skills and history, even if it was revoked earlier
        #[arg(long)]
        purge: bool,
    },
}
