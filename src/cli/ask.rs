//! `sandboxctl ask`.

use std::io::IsTerminal;

use serde::Deserialize;

use super::args::{AskArgs, EngineChoice};
use super::backend::Backend;
use super::local::EngineLifetime;
use super::out::Out;
use super::output::{note, print, printable};
use crate::error::{Context, Result};
use crate::protocol::{ControlReply, ControlRequest, Verdict};

/// What we read of the agent's reply.
#[derive(Deserialize)]
struct AskResult {
    outcome: Verdict,
    summary: String,
    output_file: Option<String>,
    error: Option<String>,
}

pub fn main(choice: &EngineChoice, args: AskArgs) -> Result<u8> {
    let request = match args.request.as_str() {
        "-" => std::io::read_to_string(std::io::stdin()).cannot(|| "read standard input")?,
        _ => args.request,
    };
    let parameters = serde_json::from_str(args.params.as_deref().unwrap_or("{}"))
        .cannot(|| "read --params as a JSON object")?;
    let mut backend = Backend::choose(choice, &args.options, EngineLifetime::Brief)?;
    let out = args.out.map(|folder| Out::begin(&mut backend, &folder)).transpose()?;
    let mut connection = backend.open(ControlRequest::Ask { request, parameters })?;
    let is_watched = choice.verbose || std::io::stderr().is_terminal();
    let whole = loop {
        match connection.receive()? {
            Some(ControlReply::Activity(now)) if is_watched => {
                note(format_args!("sandboxctl: {}", printable(&now)))
            }
            Some(ControlReply::Activity(_)) => {}
            Some(ControlReply::Asked(whole)) => break whole,
            _ => return Err(backend.lost()),
        }
    };
    let report = AskResult::deserialize(&whole).cannot(|| "read the agent's reply")?;
    if args.json { print(format!("{whole}\n")) } else { show(&report) }?;
    out.map_or(Ok(()), |out| out.finish(&mut backend, &[]))?;
    Ok(match report.outcome {
        Verdict::Ok => 0,
        Verdict::Timeout => 124,
        _ => 1,
    })
}

fn show(report: &AskResult) -> Result<u8> {
    // The model's words may repeat whatever its code read, escape sequences included.
    let lines = |text: &str| -> String {
        text.lines()
            .map(|line| line.split('\t').map(printable).collect::<Vec<_>>().join("\t") + "\n")
            .collect()
    };
    print(lines(&report.summary))?;
    if let Some(file) = &report.output_file {
        note(format_args!("output file: {}", printable(file)));
    }
    if let Some(error) = &report.error {
        note(format_args!("error: {}", lines(error).trim_end()));
    }
    Ok(0)
}
