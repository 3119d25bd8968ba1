//! Has a real sandbox show that each layer is in force.

use std::collections::HashMap;

use tokio_util::sync::CancellationToken;

use crate::engine::{Caller, Engine, Request};
use crate::protocol::{Check, ControlReply, Health, Outcome, Status};
use crate::sandbox::Metering;

const NAMESPACES: [&str; 7] = ["user", "mnt", "net", "pid", "ipc", "uts", "cgroup"];

/// Prints `name: value` lines. The mounts would let a process rename itself, so only Landlock can refuse it.
pub const SURVEY: &str = r#"
cat /proc/self/status
for namespace in /proc/self/ns/*; do echo "${namespace##*/}: $(readlink "$namespace")"; done
if (echo x >/proc/self/comm) 2>/dev/null; then echo 'landlock: open'; else echo 'landlock: refused'; fi
if [[ -w /usr || -w / ]]; then echo 'root: writable'; else echo 'root: read-only'; fi
echo "rlimits: $(ulimit -Hu) processes, $(ulimit -Hn) open files"
"#;

pub async fn answer(engine: &Engine, caller: &Caller, gone: &CancellationToken) -> ControlReply {
    let outcome = engine.run_as(caller, Request::shell(SURVEY, None), gone).await;
    let checks = checks(&outcome, &engine.status(caller).await);
    ControlReply::Surveyed { has_sandbox: outcome.success, checks }
}

/// What a run of [`SURVEY`] shows.
pub fn checks(survey: &Outcome, status: &Status) -> Vec<Check> {
    let mut checks = Vec::new();
    match survey.to_error() {
        Some(error) => checks.push(Check::of_error("sandbox", Health::Failed, error)),
        None => checks.extend(layers(survey.stdout.as_deref().unwrap_or_default(), status)),
    }
    checks.push(match status.limit_mode {
        Metering::Cgroup => Check::new("limits", true, "cgroup: the kernel enforces them"),
        Metering::Watchdog => Check {
            hint: Some("the systemd service and user unit have a cgroup, which `limits.cpus` needs".into()),
            ..Check::new(
                "limits",
                true,
                "watchdog: no cgroup was delegated, so they are enforced by sampling",
            )
        },
    });
    checks
}

fn layers(survey: &str, status: &Status) -> Vec<Check> {
    let facts: HashMap<&str, &str> = survey
        .lines()
        .filter_map(|line| line.split_once(':'))
        .map(|(name, value)| (name, value.trim()))
        .collect();
    let fact = |name: &str| facts.get(name).copied().unwrap_or("unknown");
    let is_new = |name: &&str| {
        facts.contains_key(name)
            && std::fs::read_link(format!("/proc/self/ns/{name}")).is_ok_and(|ours| ours != *fact(name))
    };
    let no_capability =
        ["CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb"].iter().all(|set| fact(set) == "0000000000000000");
    let abi = status.landlock_abi.map_or("unknown".into(), |abi| abi.to_string());
    vec![
        Check::new("namespaces", NAMESPACES.iter().all(is_new), NAMESPACES.join(", ")),
        Check::new("mounts", fact("root") == "read-only", format!("the root is {}", fact("root"))),
        Check::new("landlock", fact("landlock") == "refused", format!("ABI {abi}")),
        Check::new("seccomp", fact("Seccomp") == "2", "an allow-list filter"),
        Check::new(
            "capabilities",
            no_capability && fact("NoNewPrivs") == "1",
            "none in any set, and no_new_privs",
        ),
        Check::new("rlimits", !fact("rlimits").contains("un"), fact("rlimits")),
    ]
}
