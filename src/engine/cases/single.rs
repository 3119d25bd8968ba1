//! One input, for a caller that compares the output itself. The compiler and the run each have an outcome.

use std::fs::File;
use std::io::Read;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::compile::{Compiled, Grants, admit, build_caches, compile};
use super::program::Input;
use crate::engine::admission::{Call, Caller, Grant};
use crate::engine::denials;
use crate::engine::facade::Engine;
use crate::engine::parts::Parts;
use crate::engine::request::Request;
use crate::engine::workspaces::Files;
use crate::error::{Error, ErrorKind};
use crate::policy::{Size, Span, WorkspaceMode};
use crate::protocol::{Failure, Outcome, Terms, Verdict};

/// Of standard output, and of the fetched files together.
pub const MAX_WHOLE_OUTPUT: Size = Size(16 << 20);

pub struct SingleRun {
    pub request: Request,
    pub compile_timeout: Option<Span>,
    /// For `/workspace`, by their paths within it.
    pub files: Vec<(PathBuf, Bytes)>,
    pub fetch: Vec<PathBuf>,
}

#[derive(Default)]
pub struct SingleReport {
    pub compile: Option<Outcome>,
    /// `None` if it does not compile.
    pub run: Option<Outcome>,
    /// For each path of `fetch`, if it is a regular file.
    pub fetched: Vec<Option<Vec<u8>>>,
}

/// Why there is no report.
pub enum NotRun {
    /// The same call would be refused again.
    Invalid(Failure),
    /// It may be accepted later.
    Busy(Failure),
    Fault(Failure),
}

impl Engine {
    pub(crate) async fn run_single_as(
        &self,
        caller: &Caller,
        single: SingleRun,
        cancel: &CancellationToken,
    ) -> Result<SingleReport, NotRun> {
        let mut call = self.open_call(caller, "run_code", single.request.code.as_bytes());
        let mut done = call.link(cancel).during(run(&self.parts, &mut call, &single)).await;
        match &mut done {
            Ok(SingleReport { compile, run, .. }) => {
                let last = run.as_mut().or(compile.as_mut()).expect("one of them ran");
                let duration_ms = last.duration_ms;
                *last = Outcome { duration_ms, ..call.close(std::mem::take(last), false) };
            }
            Err(NotRun::Invalid(failure) | NotRun::Busy(failure) | NotRun::Fault(failure)) => {
                call.close(failure.outcome().clone(), false);
            }
        }
        done
    }
}

async fn run(parts: &Parts, call: &mut Call<'_>, single: &SingleRun) -> Result<SingleReport, NotRun> {
    let request = &single.request;
    let compile_terms = Terms { timeout: single.compile_timeout, ..request.terms.clone() };
    call.grant(&request.terms).map_err(NotRun::Invalid)?;
    let compile_timeout = call.grant(&compile_terms).map_err(NotRun::Invalid)?.timeout;
    // The caller would give up long before that is done.
    let requests = [request];
    let caches = build_caches(parts, call.settings.config.min_free_disk, &requests);
    let building = || Failure::refused("the language's standard library is being built, once; try again");
    let built = timeout(compile_timeout.0, caches).await.map_err(|_| NotRun::Busy(building()))?;
    built.map_err(|error| NotRun::Fault(error.into()))?;
    let size = request.size() + single.files.iter().map(|(_, content)| content.len()).sum::<usize>();
    let Grants { mut run, mut tools, ticket: _slot } =
        admit(parts, call, &requests, size).await.map_err(refusal_or_fault)?;
    tools.timeout = compile_timeout;

    let mut lent = None;
    if !single.files.is_empty() || !single.fetch.is_empty() {
        Arc::make_mut(&mut run.policy).filesystem.workspace = WorkspaceMode::Ephemeral;
        let loan =
            Files::new(parts.file_work.clone(), run.clone()).collect().await.map_err(refusal_or_fault)?;
        for grant in [&mut run, &mut tools] {
            Arc::make_mut(&mut grant.policy).filesystem.workspace = WorkspaceMode::Ephemeral;
            grant.workspace.clone_from(&loan.name);
            grant.may_park = false;
        }
        lent = Some(loan);
    }
    let files = Files::new(parts.file_work.clone(), run.clone());
    for (path, content) in &single.files {
        files.write(path, content.clone()).await.map_err(|failure| match failure.kind() {
            ErrorKind::Other => NotRun::Fault(failure),
            _ => NotRun::Invalid(failure),
        })?;
    }
    let mut report = compile_and_run(parts, call, request, &tools, &run).await.map_err(NotRun::Fault)?;
    report.fetched = fetch(&files, &single.fetch).await.map_err(NotRun::Fault)?;
    drop(lent);
    Ok(report)
}

/// For a call whose terms have been accepted, and which can now be refused only for want of room.
fn refusal_or_fault(failure: Failure) -> NotRun {
    if failure.verdict() == Verdict::Refused { NotRun::Busy(failure) } else { NotRun::Fault(failure) }
}

async fn compile_and_run(
    parts: &Parts,
    call: &mut Call<'_>,
    request: &Request,
    tools: &Grant,
    run: &Grant,
) -> Result<SingleReport, Failure> {
    let Compiled { outcome, program } = compile(parts, call, request, tools, run).await?;
    let mut report = SingleReport { compile: outcome, ..SingleReport::default() };
    if let Some(program) = program {
        let keep = [MAX_WHOLE_OUTPUT.0, run.policy.limits.output.0];
        let finished =
            program.run(&Input { stdin: &request.stdin, keep, ..Input::default() }, &call.cancel).await;
        program.add_to_record(&mut call.record);
        let outcome = report.run.insert(finished?.outcome);
        outcome.denials.extend(denials::of_packages(outcome, &run.policy, request));
        program.report_packages(outcome);
    }
    Ok(report)
}

async fn fetch(files: &Files, paths: &[PathBuf]) -> Result<Vec<Option<Vec<u8>>>, Failure> {
    let mut room = MAX_WHOLE_OUTPUT.0;
    let mut fetched = Vec::new();
    for path in paths {
        let read = move |file: File| {
            let mut content = Vec::new();
            file.take(room + 1).read_to_end(&mut content).map(|_| content)
        };
        let content = match files.read(path, read).await {
            Ok((content, _)) => content,
            Err(failure) if failure.kind() == ErrorKind::Other => return Err(failure),
            Err(_) => {
                fetched.push(None);
                continue;
            }
        };
        let too_large = || Error::new(format!("the files to fetch are larger than {MAX_WHOLE_OUTPUT}"));
        room = room.checked_sub(content.len() as u64).ok_or_else(too_large)?;
        fetched.push(Some(content));
    }
    Ok(fetched)
}
