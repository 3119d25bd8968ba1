//! Makes a real call in each language, and a real install, through the engine in use.

use serde_json::{Value, json};

use crate::cli::backend::Backend;
use crate::cli::note;
use crate::engine::RuntimeStatus;
use crate::error::{Error, Result};
use crate::packages::{Manager, Trial};
use crate::runtime::{Inventory, Kind};
use crate::server::control::{Answer, Wants};
use crate::server::survey::{Check, Health};

/// Each has an entry function, which needs more of its runtime than a bare expression does.
const PYTHON: &str = "async def handler(params):\n    return params['n'] * 7";
const JAVASCRIPT: &str =
    "function handler({ n }) { return new Promise((done) => setTimeout(done, 1, n * 7)) }";
const TYPESCRIPT: &str = "export function handler({ n }: { n: number }): number { return n * 7 }";
const GO: &str = "package main\nimport \"fmt\"\nfunc main() { fmt.Print(6 * 7) }";

/// Needs no standard library.
const GO_COMPILER: &str =
    "cd /tmp; echo 'package main; func main() {}' >main.go; go tool compile -p main main.go && echo 42";

#[derive(Clone, Copy, PartialEq)]
pub enum Depth {
    /// No sandbox can be made, so nothing is tried.
    Listing,
    /// Does not wait for Go's standard library to be built.
    Quick,
    Full,
}

pub fn inventory(backend: &mut Backend) -> Result<Inventory> {
    match backend.ask(Wants::Inventory)? {
        Answer::Inventory(inventory) => Ok(*inventory),
        _ => Err(backend.lost()),
    }
}

/// A check of each runtime, of uv, and of installs with pip and npm.
pub fn run(backend: &mut Backend, depth: Depth) -> Result<Vec<Check>> {
    let runtimes = backend.status()?.runtimes;
    let Inventory { too_old, uv, go_is_built } = inventory(backend)?;
    let mut checks = Vec::new();
    for (kind, runtime) in runtimes {
        checks.push(match runtime {
            RuntimeStatus::Missing { error, hint } => {
                Check::of_error(kind, Health::Missing, Error { message: error, hint })
            }
            RuntimeStatus::Found { version, path } => {
                try_runtime(backend, kind, format!("{version} at {path}"), depth, go_is_built)
            }
        });
    }
    checks.push(match uv {
        Ok(uv) => Check::new("uv", true, format!("{} at {}", uv.version, uv.program.display())),
        Err(error) => Check::of_error("uv", Health::Missing, error),
    });
    for check in &mut checks {
        match (too_old.get(&check.name), check.status) {
            (Some(_), Health::Missing) => check.status = Health::Failed,
            (Some(old), _) => check.detail += &format!("\n{old}"),
            (None, _) => {}
        }
    }

    if depth != Depth::Listing {
        let Answer::TriedInstalls(trials) = backend.ask(Wants::TryInstalls)? else {
            return Err(backend.lost());
        };
        checks.extend(trials.into_iter().map(|(manager, trial)| install_check(manager, trial)));
    }
    Ok(checks)
}

fn try_runtime(backend: &mut Backend, kind: Kind, found: String, depth: Depth, go_is_built: bool) -> Check {
    if depth == Depth::Listing {
        return Check::new(kind, true, format!("{found}, not tried"));
    }
    let mut passed = Check::new(kind, true, &found);
    let handler = |code: &str| json!({ "code": code, "params": { "n": 6 } });
    let calls = match kind {
        Kind::Python => vec![("run_python", handler(PYTHON))],
        Kind::Deno => vec![("run_javascript", handler(JAVASCRIPT)), ("run_typescript", handler(TYPESCRIPT))],
        Kind::Go if depth == Depth::Quick && !go_is_built => {
            passed.hint =
                Some("only its compiler was tried; `sandboxctl setup` builds the standard library".into());
            vec![("shell", json!({ "command": GO_COMPILER }))]
        }
        Kind::Go => {
            if !go_is_built {
                note("building Go's standard library, once, which takes about a minute");
            }
            vec![("execute_code", json!({ "language": "go", "code": GO }))]
        }
    };
    let failure = calls.into_iter().find_map(|(tool, arguments)| try_call(backend, tool, arguments).err());
    match failure {
        Some((health, cause)) => {
            Check { status: health, ..Check::new(kind, false, format!("{found}: {cause}")) }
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

fn install_check(manager: Manager, trial: Result<Trial>) -> Check {
    let missing = |detail: String| Check { status: Health::Missing, ..Check::new(manager, false, detail) };
    match trial {
        Ok(Trial::Installed(package)) => {
            Check::new(manager, true, format!("installed {package} from the registry"))
        }
        Ok(Trial::Untried(why)) => missing(format!("no install was tried: {why}")),
        Ok(Trial::Unreachable(why)) => Check {
            hint: Some(
                "packages cannot be installed until it can; name a mirror under [packages] in the config"
                    .into(),
            ),
            ..missing(format!("the registry cannot be reached: {why}"))
        },
        Err(error) => Check::of_error(manager, Health::Failed, error),
    }
}
