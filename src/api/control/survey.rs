//! Has a real sandbox show that each layer is in force.

use std::collections::HashMap;

use serde::Serialize;

use crate::error::Error;
use crate::protocol::{Outcome, Status};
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

#[derive(Serialize)]
pub struct Check {
    pub name: String,
    pub status: Health,
    pub detail: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hint: Option<String>,
}

#[derive(Serialize, Clone, Copy, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum Health {
    Ok,
    /// Something optional is not there.
    Missing,
    Failed,
}

impl Check {
    pub fn new(name: impl ToString, ok: bool, detail: impl Into<String>) -> Self {
        Self {
            name: name.to_string(),
            status: if ok { Health::Ok } else { Health::Failed },
            detail: detail.into(),
            hint: None,
        }
    }

    pub fn of_error(name: impl ToString, status: Health, error: Error) -> Self {
        Self { name: name.to_string(), status, detail: error.message, hint: error.hint }
    }

    /// `None` if the run worked.
    pub fn of_failure(name: impl ToString, outcome: &Outcome) -> Option<Self> {
        let error = outcome.error.as_deref()?;
        let (detail, hint) = error
            .split_once("\n\nhint: ")
            .map_or((error, None), |(detail, hint)| (detail, Some(hint.into())));
        Some(Self { hint, ..Self::new(name, false, detail) })
    }
}

/// What a run of [`SURVEY`] shows.
pub fn checks(survey: &Outcome, status: &Status) -> Vec<Check> {
    let mut checks = Vec::new();
    match Check::of_failure("sandbox", survey) {
        Some(failure) => checks.push(failure),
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
