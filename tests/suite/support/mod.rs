//! What the tests share. Most start with a [`Home`].

mod cgroup;
mod daemon;
mod family;
mod home;
#[cfg(feature = "http")]
mod http;
pub mod manual;
mod mcp;
pub mod places;
mod policies;
mod process;
mod sdk;
mod staged;
mod starts;

use std::time::{Duration, Instant};

pub use cgroup::limit_mode;
pub use daemon::Daemon;
pub use family::{Baseline, Family, descriptors, memory_of};
pub use home::Home;
#[cfg(feature = "http")]
pub use http::{Http, Response, Wire};
pub use mcp::Client;
pub use policies::{denied, lifted, line_in, merge, moved_in, only_denial};
pub use process::{
    Ran, Run, Running, Sleeper, children_of, descendants_of, is_alive, processes_with, send_signal, unique,
};
pub use sdk::Sdk;
pub use serde_json::{Value, json};
pub(crate) use starts::on_any_start;
pub use starts::{Start, Started};

/// How long anything may take. Only a failing test waits this long, so it allows for a busy emulated machine.
pub const PATIENCE: Duration = Duration::from_secs(180);

/// A uid and gid with no account, for a second caller.
pub const OTHER_UID: u32 = 61_002;

pub fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}

/// Waits until `holds` is true.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

/// Waits until `find` has something, and returns that.
#[track_caller]
pub fn wait_for<T>(what: &str, mut find: impl FnMut() -> Option<T>) -> T {
    let (start, mut pause) = (Instant::now(), Duration::from_millis(1));
    loop {
        if let Some(found) = find() {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting: {what}");
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(50));
    }
}

/// Asserts that `text`, a string or a JSON value, contains `part`.
#[track_caller]
pub fn assert_has(text: &(impl serde::Serialize + ?Sized), part: &str) {
    let value = json!(text);
    let text = value.as_str().map_or_else(|| value.to_string(), String::from);
    assert!(text.contains(part), "expected {part:?} in:\n{text}");
}

/// The result object of a call, which must have succeeded.
#[track_caller]
pub fn succeeded(result: Value) -> Value {
    assert_eq!(result["outcome"], "ok", "{result:#}");
    result
}

/// Asserts that a result object has this `outcome`, and an `error` that contains `part`.
#[track_caller]
pub fn assert_failed(result: &Value, outcome: &str, part: &str) {
    assert_eq!((&result["outcome"], &result["success"]), (&json!(outcome), &json!(false)), "{result:#}");
    assert_has(&result["error"], part);
}

/// Python `code`, after the helpers of `probe.py`.
fn with_probe(code: &str) -> String {
    format!("{}\n{code}", include_str!("probe.py"))
}

/// A number that the environment can change, such as the size of a test.
pub fn setting(variable: &str, usual: u64) -> u64 {
    std::env::var(variable)
        .map_or(usual, |text| text.parse().unwrap_or_else(|_| panic!("{variable} is no number")))
}

/// The same choices each time, unless `SANDBOXD_TEST_SEED` asks for others.
pub fn seeded(stream: u64) -> fastrand::Rng {
    fastrand::Rng::with_seed(setting("SANDBOXD_TEST_SEED", 1) << 16 | stream)
}
