//! `sandboxctl status` and `history`.

use bytesize::ByteSize;
use serde::Deserialize;
use serde_json::{Value, json};

use super::args::{EngineChoice, Options};
use super::backend::Backend;
use super::local::EngineLifetime;
use super::output::{print, printable, table};
use crate::error::{Context, Result};
use crate::protocol::{ControlReply, ControlRequest, RuntimeStatus, label};

/// What the table shows of a record.
#[derive(Deserialize)]
struct HistoryRow {
    started: String,
    run_id: String,
    caller: String,
    policy: String,
    tool: String,
    outcome: String,
    duration_ms: f64,
    cpu_ms: f64,
    peak_memory_bytes: u64,
    #[serde(default)]
    denials: Vec<Value>,
}

pub fn status(choice: &EngineChoice, as_json: bool) -> Result<u8> {
    let mut backend = Backend::choose(choice, &Options::default(), EngineLifetime::Brief)?;
    let status = backend.status()?;
    if as_json {
        let mut object = serde_json::to_value(&status).cannot(|| "write JSON")?;
        object["socket"] = json!(backend.socket().map(|socket| socket.to_string_lossy()));
        return print(format!("{object}\n"));
    }
    let engine = backend.socket().map_or("local; no daemon is in use".into(), |socket| {
        format!("daemon at {}, pid {}", socket.display(), status.pid)
    });
    let mut rows = vec![
        ("engine".into(), format!("sandboxd {}, {engine}", status.version)),
        ("caller".into(), status.caller),
        (
            "limits".into(),
            format!(
                "{}; {} runs at once, within {}",
                label(status.limit_mode),
                status.max_concurrent,
                ByteSize(status.memory_budget_bytes)
            ),
        ),
        ("policies".into(), status.policies.join(", ")),
    ];
    rows.extend(status.http.map(|url| ("http".into(), url)));
    rows.extend(status.runtimes.into_iter().map(|(kind, runtime)| match runtime {
        RuntimeStatus::Found { version, path } => (kind.to_string(), format!("{version} at {path}")),
        RuntimeStatus::Missing { error, hint } => {
            (kind.to_string(), format!("{error}; {}", hint.unwrap_or_default()))
        }
    }));
    rows.push((
        "runs".into(),
        format!(
            "{} running, {} queued, {} sandboxes pre-started",
            status.running.len(),
            status.queued,
            status.parked
        ),
    ));
    rows.extend(status.running.iter().map(|run| {
        (
            String::new(),
            format!(
                "{} {} under {} for {} since {}",
                run.run_id, run.tool, run.policy, run.caller, run.started
            ),
        )
    }));
    print(table(rows.into_iter().map(|(name, value)| vec![name, value]).collect()))
}

pub fn history(choice: &EngineChoice, as_json: bool, count: u32) -> Result<u8> {
    let mut backend = Backend::choose(choice, &Options::default(), EngineLifetime::Brief)?;
    let ControlReply::History(records) = backend.ask(ControlRequest::History(count))? else {
        return Err(backend.lost());
    };
    let records = records?;
    if as_json {
        return print(format!("{records}\n"));
    }
    let records: Vec<HistoryRow> = serde_json::from_str(records.get()).cannot(|| "read the history")?;
    let row = |record: HistoryRow| {
        let denied: Vec<&str> =
            record.denials.iter().filter_map(|denial| denial["target"].as_str()).collect();
        let usage = [
            format!("{:.1} ms", record.duration_ms),
            format!("{:.1} ms", record.cpu_ms),
            ByteSize(record.peak_memory_bytes).to_string(),
        ];
        let denied = printable(&denied.join(", "));
        [record.started, record.run_id, record.caller, record.policy, record.tool, record.outcome]
            .into_iter()
            .chain(usage)
            .chain([denied])
            .collect()
    };
    let heading =
        ["STARTED", "RUN", "CALLER", "POLICY", "TOOL", "OUTCOME", "TIME", "CPU", "MEMORY", "DENIED"]
            .map(String::from);
    print(table([heading.into()].into_iter().chain(records.into_iter().map(row)).collect()))
}
