//! The two programs' command lines.

mod args;
#[cfg(feature = "http")]
mod ask;
mod backend;
mod bridge;
mod broker;
mod cache;
mod changes;
mod clients;
mod connection;
mod consent;
mod copies;
mod doctor;
mod event_loop;
mod exec;
mod explain;
mod finished;
mod handover;
mod images;
mod learn;
mod local;
mod options;
mod out;
mod output;
mod policies;
mod remote;
mod reports;
mod review;
mod run;
mod screen;
mod script;
mod session;
mod setup;
mod streams;
mod tokens;
mod tools;
mod trees;
mod workspace;

use std::io;

use clap::Parser;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

pub use crate::sys::entry::run_as_main;
pub use args::{Control, Daemon};

use crate::config::Overrides;
use crate::daemon::{self, ConfigSource};
use crate::error::Result;
use crate::protocol::Verdict;
use args::{CliCommand, CommandGroup, EngineChoice, McpAction, PolicyAction};
use backend::Backend;
use event_loop::block_on;
use local::EngineLifetime;
use output::{OUR_FAILURE, note, print};

/// The `main` of `sandboxd`.
pub fn daemon_main() -> u8 {
    if let Some(release) = handover::requested_release() {
        return match handover::accept(&release) {
            Ok(()) => run_command_line(any_command),
            Err(error) => finish(Err(error), OUR_FAILURE),
        };
    }
    let Daemon { config, socket, state_dir, mcp_config, http, check, verbose } = Daemon::parse();
    let source = ConfigSource { file: config, overrides: Overrides { socket, state_dir, mcp_config, http } };
    start_logging(Level::INFO, verbose, stderr_is_journal());
    let done =
        if check { source.settings().map(drop) } else { block_on(daemon::run(source)).and_then(|done| done) };
    finish(done.map(|()| 0), 1)
}

/// The `main` of `sandboxctl`. It must not refer to the engine, which the linker then leaves out.
pub fn control_main() -> u8 {
    // This saves reading the command line twice. If it fails, the usual way reports that.
    if std::env::args_os().nth(1).is_some_and(|first| first == "--local") {
        let _ = handover::to_sandboxd();
    }
    run_command_line(frequent_command)
}

fn run_command_line(carry_out: fn(EngineChoice, CliCommand) -> Result<u8>) -> u8 {
    let Control { engine, action } = run::parse_command_line();
    let (failure, wants_json) = match &action {
        CliCommand::Exec(args) => (OUR_FAILURE, args.json),
        CliCommand::Run(args) => (OUR_FAILURE, args.json),
        _ => (1, false),
    };
    let done = carry_out(engine, action);
    if let Some(error) = done.as_ref().err().filter(|_| wants_json) {
        exec::print_failure(Verdict::SetupFailed, error, OUR_FAILURE);
    }
    finish(done, failure)
}

/// Carries out `exec`, `run` and `mcp` if they go to a daemon, and leaves all else to `sandboxd`.
fn frequent_command(engine: EngineChoice, action: CliCommand) -> Result<u8> {
    let daemon = match &action {
        _ if engine.verbose => None,
        CliCommand::Exec(args) => Backend::daemon(&engine, &args.options)?,
        CliCommand::Run(args) => Backend::daemon(&engine, &args.options)?,
        CliCommand::Mcp { action: None, options } => Backend::daemon(&engine, options)?,
        _ => None,
    };
    match (daemon, action) {
        (Some(daemon), CliCommand::Exec(args)) => exec::main(args, |_| Ok(daemon)),
        (Some(daemon), CliCommand::Run(args)) => run::main(args, |_| Ok(daemon)),
        (Some(daemon), CliCommand::Mcp { options, .. }) => bridge::main(daemon, &options),
        _ => handover::to_sandboxd(),
    }
}

/// Runs in `sandboxd`.
fn any_command(engine: EngineChoice, action: CliCommand) -> Result<u8> {
    if engine.verbose {
        start_logging(Level::DEBUG, true, false);
    }
    match action {
        CliCommand::Exec(args) => {
            exec::main(args, |args| session::backend_for(args.session.as_deref(), &engine, &args.options))
        }
        CliCommand::Run(args) => {
            run::main(args, |args| session::backend_for(args.session.as_deref(), &engine, &args.options))
        }
        CliCommand::Mcp {
            action: Some(McpAction::Install { client, scope, url: Some(url), .. }), ..
        } => remote::install(&engine, client, scope, &url),
        CliCommand::Mcp { action: Some(McpAction::Install { client, scope, options, .. }), .. } => {
            bridge::install(&engine, &options, client, scope)
        }
        CliCommand::Mcp { action: None, options } => {
            bridge::main(Backend::choose(&engine, &options, EngineLifetime::Long)?, &options)
        }
        CliCommand::Mcp { action: Some(McpAction::Connect(options)), .. } => {
            broker::main(|| Backend::choose(&engine, &options, EngineLifetime::Long))
        }
        CliCommand::Policy(CommandGroup { action }) => match action {
            PolicyAction::List => policies::list(&engine),
            PolicyAction::Show { policy } => policies::show(&engine, &policy),
            PolicyAction::Check { policies } => policies::check(&engine, &policies),
            PolicyAction::Trust { file } => policies::trust(&engine, &file),
            PolicyAction::Schema => print(crate::policy::Policy::json_schema()),
            PolicyAction::Learn(lesson) => learn::main(&engine, *lesson),
        },
        CliCommand::Changes(CommandGroup { action }) => changes::main(&engine, action),
        CliCommand::Workspace(args) => workspace::main(&engine, args),
        CliCommand::Session(args) => session::main(&engine, args),
        CliCommand::Tools(args) => tools::tools(&engine, args),
        CliCommand::Skills(CommandGroup { action }) => tools::skills(&engine, action),
        #[cfg(feature = "http")]
        CliCommand::Ask(args) => ask::main(&engine, args),
        CliCommand::Image(CommandGroup { action }) => images::main(&engine, action),
        CliCommand::Token(CommandGroup { action }) => tokens::main(&engine, action),
        CliCommand::Doctor { json } => doctor::main(&engine, json),
        CliCommand::WarmUp { policy } => cache::warm_up(&engine, policy),
        CliCommand::ClearCache { language } => cache::clear_cache(&engine, language),
        CliCommand::Setup => setup::main(&engine),
        CliCommand::Status { json } => reports::status(&engine, json),
        CliCommand::History { json, limit } => reports::history(&engine, json, limit),
    }
}

fn finish(done: Result<u8>, failure: u8) -> u8 {
    done.inspect_err(|error| note(format_args!("error: {error}"))).unwrap_or(failure)
}

fn start_logging(level: Level, verbose: bool, under_systemd: bool) {
    let journal = under_systemd
        .then(tracing_journald::layer)
        .and_then(|layer| layer.ok())
        .map(|layer| layer.with_field_prefix(None));
    // One line for each run suits the journal. On a pipe that no one reads, it would soon block the daemon.
    let runs = if verbose || journal.is_some() { Level::INFO } else { Level::WARN };
    let filter = Targets::new()
        .with_target("sandboxd", if verbose { Level::DEBUG } else { level })
        .with_target("run", runs);
    let terminal = journal
        .is_none()
        .then(|| tracing_subscriber::fmt::layer().with_writer(io::stderr).with_target(false));
    tracing_subscriber::registry().with(journal).with(terminal).with(filter).init();
}

/// The variable is inherited by everything under a unit, so systemd.exec(5) says to compare it.
fn stderr_is_journal() -> bool {
    let stream = nix::sys::stat::fstat(io::stderr()).map(|file| format!("{}:{}", file.st_dev, file.st_ino));
    stream.is_ok_and(|stream| std::env::var("JOURNAL_STREAM") == Ok(stream))
}
