//! Makes a real call in each language, and a real install, through the engine in use.

use serde_json::{Value, json};

use crate::cli::backend::Backend;
use crate::cli::output::note;
use crate::error::{Error, Result};
use crate::languages::{Toolchain, toolchain_named};
use crate::protocol::{Check, ControlReply, ControlRequest, Health, InstallTrial, Inventory, RuntimeStatus};

#[derive(Clone, Copy, PartialEq)]
pub enum Depth {
    /// No sandbox can be made, so nothing is tried.
    Listing,
    /// Does not wait for a toolchain's build cache to be made.
    Quick,
    Full,
}

pub fn inventory(backend: &mut Backend) -> Result<Inventory> {
    match backend.ask(ControlRequest::Inventory)? {
        ControlReply::Inventory(inventory) => Ok(*inventory),
        _ => Err(backend.lost()),
    }
}

/// A check of each runtime, of each installer, and of installs.
pub fn run(backend: &mut Backend, depth: Depth) -> Result<Vec<Check>> {
    let runtimes = backend.status()?.runtimes;
    let Inventory { too_old, installers, unbuilt, .. } = inventory(backend)?;
    let mut checks = Vec::new();
    for (name, program) in runtimes.into_iter().chain(installers) {
        checks.push(match program {
            RuntimeStatus::Missing { error, hint } => {
                Check::of_error(name, Health::Missing, Error::new(error).maybe_hint(hint))
            }
            RuntimeStatus::Found { version, path } => {
                let found = format!("{version} at {path}");
                match toolchain_named(&name) {
                    Some(toolchain) => {
                        try_runtime(backend, toolchain, found, depth, !unbuilt.contains(&name))
                    }
                    None => Check::new(name, true, found),
                }
            }
        });
    }
    for check in &mut checks {
        match (too_old.get(&check.name), check.status) {
            (Some(_), Health::Missing) => check.status = Health::Failed,
            (Some(old), _) => check.detail += &format!("\n{old}"),
            (None, _) => {}
        }
    }

    if depth != Depth::Listing {
        let ControlReply::TriedInstalls(trials) = backend.ask(ControlRequest::TryInstalls)? else {
            return Err(backend.lost());
        };
        checks.extend(trials.into_iter().map(|(manager, trial)| install_check(&manager, trial)));
    }
    Ok(checks)
}

fn try_runtime(
    backend: &mut Backend,
    toolchain: &dyn Toolchain,
    found: String,
    depth: Depth,
    is_built: bool,
) -> Check {
    let name = toolchain.name();
    if depth == Depth::Listing {
        return Check::new(name, true, format!("{found}, not tried"));
    }
    let mut passed = Check::new(name, true, &found);
    let samples = toolchain.dialects().iter().map(|dialect| match dialect.handler_tool {
        Some(tool) => (tool, json!({ "code": dialect.sample, "params": { "n": 6 } })),
        None => ("execute_code", json!({ "language": dialect.names[0], "code": dialect.sample })),
    });
    let mut calls: Vec<_> = samples.collect();
    match toolchain.build_cache() {
        Some(_) if is_built => {}
        Some(cache) if depth == Depth::Quick => {
            passed.hint =
                Some("only its compiler was tried; `sandboxctl setup` builds the standard library".into());
            calls = vec![("shell", json!({ "command": cache.quick_sample() }))];
        }
        Some(cache) => note(format_args!("building {}, once, which takes about a minute", cache.title())),
        None => {}
    }
    let failure = calls.into_iter().find_map(|(tool, arguments)| try_call(backend, tool, arguments).err());
    match failure {
        Some((health, cause)) => {
            Check { status: health, ..Check::new(name, false, format!("{found}: {cause}")) }
        }
        None => passed,
    }
}

/// The call must give 42.
fn try_call(backend: &mut Backend, tool: &str, arguments: Value) -> Result<(), (Health, String)> {
    // The config may withhold the tool.
    let outcome = backend
        .call(tool, arguments)
        .map_err(|error| (Health::Missing, format!("not tried: {}", error.message)))?;
    if let Some(error) = outcome.error {
        let printed = outcome.stderr.unwrap_or_else(|| outcome.logs.unwrap_or_default().join("\n"));
        return Err((Health::Failed, format!("{tool} failed: {error}\n{printed}").trim_end().into()));
    }
    let answer = outcome.result.map(|result| result.to_string()).or(outcome.stdout).unwrap_or_default();
    if answer.trim() != "42" {
        return Err((Health::Failed, format!("{tool} gave {answer:?} in place of 42")));
    }
    Ok(())
}

fn install_check(manager: &str, trial: Result<InstallTrial>) -> Check {
    let missing = |detail: String| Check { status: Health::Missing, ..Check::new(manager, false, detail) };
    match trial {
        Ok(InstallTrial::Installed(package)) => {
            Check::new(manager, true, format!("installed {package} from the registry"))
        }
        Ok(InstallTrial::Untried(why)) => missing(format!("no install was tried: {why}")),
        Ok(InstallTrial::Unreachable(why)) => Check {
            hint: Some(
                "packages cannot be installed until it can; name a mirror under [packages] in the config"
                    .into(),
            ),
            ..missing(format!("the registry cannot be reached: {why}"))
        },
        Err(error) => Check::of_error(manager, Health::Failed, error),
    }
}
