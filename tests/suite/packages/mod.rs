//! Third-party packages. Outside `online`, they come from a registry of the test's own.

mod background;
mod cache;
mod damage;
mod during_runs;
mod guesses;
mod hostile;
mod javascript;
mod offline;
mod online;
mod operator;
mod python;
mod registry;
mod toolchains;

use crate::support::*;
pub use registry::Registry;

const ALPHA: &str = "import alpha; alpha.VERSION";

#[track_caller]
fn python(client: &mut Client, code: &str) -> Value {
    client.call("run_python", json!({ "code": code }))
}

#[track_caller]
fn install(client: &mut Client, manager: &str, package: &str) -> Value {
    client.call("install_package", json!({ "package_manager": manager, "package": package }))
}

/// Asserts a call's `result`, and what was installed for it.
#[track_caller]
fn gives(outcome: Value, result: impl Into<Value>, installed: &[&str]) {
    let outcome = succeeded(outcome);
    assert_eq!(outcome["result"], result.into(), "{outcome:#}");
    assert_eq!(outcome.get("installed").unwrap_or(&json!([])), &json!(installed), "{outcome:#}");
    assert_eq!(outcome.get("notice"), None);
}
