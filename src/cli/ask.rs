//! `sandboxctl ask`.

use std::io::IsTerminal;
use std::path::PathBuf;

use clap::{Args, ValueHint};
use serde_json::json;

use super::args::{EngineChoice, Options};
use super::backend::{Backend, Stay};
use super::out::Out;
use super::{note, print, printable};
use crate::api::agent::{Question, Report};
use crate::api::control::messages::{Answer, Wants};
use crate::error::{Context, Result};
use crate::protocol::Verdict;

#[derive(Args)]
pub struct AskArgs {
    #[command(flatten)]
    options: Options,
    /// Values for the request, as a JSON object
    #[arg(long, short, value_name = "JSON")]
    params: Option<String>,
    /// Print the whole reply, with its metrics
    #[arg(long)]
    json: bool,
    /// Copy the files that the request makes to this folder
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    out: Option<PathBuf>,
    /// What to do, in plain language, or - for standard input
    request: String,
}

pub fn main(choice: &EngineChoice, args: AskArgs) -> Result<u8> {
    let request = match args.request.as_str() {
        "-" => std::io::read_to_string(std::io::stdin()).cannot(|| "read standard input")?,
        _ => args.request,
    };
    let parameters = serde_json::from_str(args.params.as_deref().unwrap_or("{}"))
        .cannot(|| "read --params as a JSON object")?;
    let mut backend = Backend::choose(choice, &args.options, Stay::Brief)?;
    let out = args.out.map(|folder| Out::begin(&mut backend, &folder)).transpose()?;
    let mut link = backend.open(Wants::Ask(Question { request, parameters }))?;
    let is_watched = choice.verbose || std::io::stderr().is_terminal();
    let report = loop {
        match link.receive() {
            Some(Answer::Activity(now)) if is_watched => {
                note(format_args!("sandboxctl: {}", printable(&now)))
            }
            Some(Answer::Activity(_)) => {}
            Some(Answer::Asked(report)) => break report,
            _ => return Err(backend.lost()),
        }
    };
    if args.json { print(format!("{}\n", json!(report))) } else { show(&report) }?;
    out.map_or(Ok(()), |out| out.finish(&mut backend, &[]))?;
    Ok(match report.outcome {
        Verdict::Ok => 0,
        Verdict::Timeout => 124,
        _ => 1,
    })
}

fn show(report: &Report) -> Result<u8> {
    // The model's words may repeat whatever its code read, escape sequences included.
    let lines = |text: &str| -> String {
        text.lines()
            .map(|line| line.split('\t').map(printable).collect::<Vec<_>>().join("\t") + "\n")
            .collect()
    };
    print(lines(&report.summary))?;
    report.output_file.iter().for_each(|file| note(format_args!("output file: {}", printable(file))));
    report.error.iter().for_each(|error| note(format_args!("error: {}", lines(error).trim_end())));
    Ok(0)
}
