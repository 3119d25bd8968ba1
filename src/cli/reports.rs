//! `sandboxctl status` and `history`.

use bytesize::ByteSize;
use serde_json::json;

use super::args::{EngineChoice, Options};
use super::backend::{Backend, Stay};
use super::{print, printable};
use crate::api::control::messages::{Answer, Wants};
use crate::error::{Context, Result};
use crate::protocol::{RuntimeStatus, label};
use crate::store::Record;

pub fn status(choice: &EngineChoice, as_json: bool) -> Result<u8> {
    let mut backend = Backend::choose(choice, &Options::default(), Stay::Brief)?;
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
            "{} running, {} queued, {} sandboxes parked",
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
    let mut backend = Backend::choose(choice, &Options::default(), Stay::Brief)?;
    let Answer::History(records) = backend.ask(Wants::History(count))? else { return Err(backend.lost()) };
    let records = records?;
    if as_json {
        return print(format!("{}\n", json!(records)));
    }
    let row = |record: Record| {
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

/// Rows of equal length, in aligned columns.
pub fn table(rows: Vec<Vec<String>>) -> String {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<usize> = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
    let line = |row: &Vec<String>| {
        row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}  ")).collect::<String>()
    };
    rows.iter().map(|row| format!("{}\n", line(row).trim_end())).collect()
}
