//! `sandboxctl doctor`: reports on each layer, each runtime, installs and the stored state.

pub(super) mod trials;

use serde_json::json;

use super::args::{EngineChoice, Options};
use super::backend::Backend;
use super::local::EngineLifetime;
use super::output::{self, print};
use crate::error::Result;
use crate::protocol::{Check, ControlReply, ControlRequest, Health, label};

pub fn main(choice: &EngineChoice, as_json: bool) -> Result<u8> {
    let mut backend = Backend::choose(choice, &Options::default(), EngineLifetime::Brief)?;
    let status = backend.status()?;
    let engine = backend.socket().map_or("local".into(), |socket| format!("daemon at {}", socket.display()));
    let mut checks = vec![Check::new("engine", true, format!("sandboxd {}, {engine}", status.version))];

    // First, so that the calls below meet no damage.
    let state = state_checks(&mut backend)?;
    let ControlReply::Surveyed { has_sandbox, checks: layers } = backend.ask(ControlRequest::Survey)? else {
        return Err(backend.lost());
    };
    checks.extend(layers);
    let depth = if has_sandbox { trials::Depth::Quick } else { trials::Depth::Listing };
    checks.extend(trials::run(&mut backend, depth)?);
    checks.extend(trials::inventory(&mut backend)?.languages.into_iter().map(|(name, found)| match found {
        Ok(program) => Check::new(name, true, program.display().to_string()),
        Err(error) => Check::of_error(name, Health::Missing, error),
    }));
    checks.extend(state);

    let healthy = is_healthy(&checks);
    if as_json {
        print(format!("{}\n", json!({ "ok": healthy, "limit_mode": status.limit_mode, "checks": checks })))?;
    } else {
        print(table(checks))?;
    }
    Ok(u8::from(!healthy))
}

pub(super) fn is_healthy(checks: &[Check]) -> bool {
    checks.iter().all(|check| check.status != Health::Failed)
}

pub(super) fn table(checks: Vec<Check>) -> String {
    let mut rows = Vec::new();
    for check in checks {
        let mut lines = check.detail.lines().map(String::from);
        rows.push(vec![label(check.status), check.name, lines.next().unwrap_or_default()]);
        let rest = lines.chain(check.hint.map(|hint| format!("hint: {hint}")));
        rows.extend(rest.map(|line| vec![String::new(), String::new(), line]));
    }
    output::table(rows)
}

fn state_checks(backend: &mut Backend) -> Result<Vec<Check>> {
    let ControlReply::Damaged(damaged) = backend.ask(ControlRequest::Damaged)? else {
        return Err(backend.lost());
    };
    let damaged = match damaged {
        Ok(damaged) if damaged.is_empty() => {
            return Ok(vec![Check::new("state", true, "nothing is damaged")]);
        }
        Ok(damaged) => damaged,
        Err(error) => return Ok(vec![Check::of_error("state", Health::Failed, error)]),
    };
    let checks = damaged.into_iter().map(|item| Check {
        hint: Some(format!("recover what you need from {}, then delete it", item.kept)),
        ..Check::new(
            "state",
            false,
            format!("{} was found damaged at {}: {}", item.original, item.found, item.cause),
        )
    });
    Ok(checks.collect())
}
