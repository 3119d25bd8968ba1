//! `sandboxctl run`.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser};
use nix::sys::signal::SigSet;
use serde_json::{Value, json};

use super::args::{CliCommand, Control, RunArgs};
use super::backend::Backend;
use super::exec;
use super::handover;
use super::out::Out;
use super::output::{OUR_FAILURE, note, print, printable};
use super::script::{MAX_SCRIPT_SIZE, Script};
use crate::error::{Context, Result};
use crate::languages::{Language, Toolchain, dialect_named};
use crate::protocol::{Outcome, Verdict};

/// Only the engine knows every language, so a bare word that names no file is one too, if code is given.
fn language(args: &RunArgs) -> Option<&str> {
    let word = args.words.first()?.to_str()?;
    let gives_code = |word: &std::ffi::OsString| {
        ["-c", "-f", "--code", "--file"]
            .contains(&word.to_string_lossy().split('=').next().unwrap_or_default())
    };
    let has_code = args.file.is_some() || args.code.is_some() || args.words.iter().any(gives_code);
    let is_bare = !word.contains(['/', '.']) && !Path::new(word).is_file();
    (Language::from_name(word).is_some() || has_code && is_bare && word != "-").then_some(word)
}

/// Parses all of `sandboxctl`'s arguments. What follows a script is its own, but what follows a language is ours.
pub fn parse_command_line() -> Control {
    let mut line = handover::command_line();
    let mut control = Control::try_parse_from(&line).unwrap_or_else(|error| exit_for_usage(&error));
    if let CliCommand::Exec(args) = &control.action {
        control.engine.local |= !args.publish.is_empty();
    }
    let CliCommand::Run(args) = &control.action else { return control };
    let has_language = language(args).is_some();
    if has_language {
        let place = line.len() - args.words.len();
        line[place..].rotate_left(1);
        control = Control::try_parse_from(line).unwrap_or_else(|error| exit_for_usage(&error));
    }
    let CliCommand::Run(args) = &control.action else { return control };
    let has_code = args.file.is_some() || args.code.is_some();
    let mistake = if has_language && args.words.len() > 1 {
        "after a language, give the code with --file or --code; to run a script, leave the language out"
    } else if has_language && (!has_code || language(args).is_none()) {
        "a language needs --file FILE or --code CODE"
    } else if !has_language && (has_code || args.params.is_some()) {
        "--file, --code and --params need a language, such as python, js or cpp"
    } else {
        return control;
    };
    let mut command = Control::command();
    let run = command.find_subcommand_mut("run").expect("it was just parsed");
    exit_for_usage(&run.error(ErrorKind::ArgumentConflict, mistake))
}

/// One who asked for a result object gets one even for a wrong command line.
fn exit_for_usage(error: &clap::Error) -> ! {
    let has = |word: &str| std::env::args_os().take_while(|arg| arg != "--").any(|arg| arg == word);
    if error.use_stderr() && has("--json") && (has("exec") || has("run")) {
        exec::print_failure(Verdict::Refused, &error.to_string().trim_end(), error.exit_code() as u8);
    }
    error.exit()
}

pub fn main(args: RunArgs, backend: impl FnOnce(&RunArgs) -> Result<Backend>) -> Result<u8> {
    match language(&args) {
        Some(language) => run_code(&args, language, backend),
        None => run_script(&args, backend),
    }
}

/// The engine, made ready for the run.
fn prepare(
    mut backend: Backend,
    args: &RunArgs,
    toolchain: Option<&dyn Toolchain>,
) -> Result<(Backend, Option<Out>)> {
    if let Some(toolchain) = toolchain.filter(|_| args.clear_cache) {
        note(super::cache::clear(&mut backend, toolchain.package_manager())?.trim_end());
    }
    let out = args.out.as_ref().map(|folder| Out::begin(&mut backend, folder)).transpose()?;
    Ok((backend, out))
}

fn run_script(args: &RunArgs, backend: impl FnOnce(&RunArgs) -> Result<Backend>) -> Result<u8> {
    let script = Script::open(args.words[0].as_ref())?;
    let signals = exec::catch_signals()?;
    let (mut backend, out) = prepare(backend(args)?, args, Some(script.toolchain))?;
    let status = script.run(&mut backend, &signals, args)?;
    // There is no script to pass Ctrl-C to any more.
    SigSet::all().thread_unblock().cannot(|| "unblock signals")?;
    out.map_or(Ok(()), |out| out.finish(&mut backend, &[])).map(|()| status)
}

fn read_code(source: impl Read) -> io::Result<String> {
    let mut bytes = Vec::new();
    if source.take(MAX_SCRIPT_SIZE.0 + 1).read_to_end(&mut bytes)? as u64 > MAX_SCRIPT_SIZE.0 {
        return Err(io::Error::other(format!("it is larger than {MAX_SCRIPT_SIZE}")));
    }
    String::from_utf8(bytes).map_err(io::Error::other)
}

fn run_code(args: &RunArgs, language: &str, backend: impl FnOnce(&RunArgs) -> Result<Backend>) -> Result<u8> {
    let code = match &args.file {
        Some(file) if file.as_os_str() == "-" => read_code(io::stdin()).cannot(|| "read standard input")?,
        Some(file) => File::open(file).and_then(read_code).cannot(|| format!("read {}", file.display()))?,
        None => args.code.clone().unwrap_or_default(),
    };
    let params: Option<Value> = args
        .params
        .as_ref()
        .map(|text| {
            crate::json::to_value(text.trim_start_matches('\u{feff}')).cannot(|| "read --params as JSON")
        })
        .transpose()?;
    let params = params.map(|params| params.to_string());
    let dialect = dialect_named(language);
    let (tool, mut arguments) = match dialect.and_then(|dialect| dialect.handler_tool) {
        Some(tool) => (tool, json!({ "code": code, "params": params })),
        None => {
            ("execute_code", json!({ "language": language, "code": code, "args": Vec::from_iter(params) }))
        }
    };
    arguments["session"] = json!(args.session);
    let (mut backend, out) = prepare(backend(args)?, args, dialect.map(|dialect| dialect.toolchain))?;
    let outcome = backend.call(tool, arguments)?;
    let status = report(&outcome, args.json, args.show_logs)?;
    out.map_or(Ok(()), |out| out.finish(&mut backend, &outcome.images)).map(|()| status)
}

/// Prints the outcome, and returns the exit status for it.
pub fn report(outcome: &Outcome, as_json: bool, show_logs: bool) -> Result<u8> {
    if as_json {
        print(format!("{}\n", outcome.to_json()))?;
    } else {
        exec::note_notice(outcome);
        if show_logs || !outcome.success {
            outcome.logs.iter().flatten().for_each(note);
        }
        outcome.stderr.as_deref().unwrap_or_default().lines().for_each(note);
        match (&outcome.result, &outcome.stdout) {
            (_, Some(stdout)) => print(stdout)?,
            (Some(Value::String(text)), _) => print(format!("{text}\n"))?,
            (result, _) if outcome.success => {
                print(format!("{}\n", result.as_ref().unwrap_or(&Value::Null)))?
            }
            _ => 0,
        };
        if let Some(error) = &outcome.error {
            note(format_args!("error: {error}"));
        }
        if !outcome.success || !outcome.truncated.is_empty() {
            for denial in &outcome.denials {
                note(format_args!("hint: {}", printable(&denial.hint)));
            }
        }
    }
    Ok(match outcome.outcome {
        Verdict::Ok => 0,
        Verdict::Timeout => 124,
        Verdict::Refused | Verdict::SetupFailed => OUR_FAILURE,
        Verdict::Memory => 137,
        _ => outcome.exit_code.unwrap_or(1),
    })
}
