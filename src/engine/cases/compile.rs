//! Makes a request ready to run, by compiling it once if its language needs that.

use std::sync::Arc;

use super::program::{FinishedRun, Input, MAX_BUILT, Program, sees_files};
use crate::engine::admission::{Call, Demand, Grant, Ticket};
use crate::engine::parts::Parts;
use crate::engine::request::Request;
use crate::engine::toolchains::{Build, BuildWait, Programs};
use crate::error::Error;
use crate::policy::Size;
use crate::protocol::{Failure, Outcome, Terms, Verdict};

/// An admitted call.
pub struct Grants {
    /// For the program's runs, with the call's limits.
    pub run: Grant,
    /// For compilers and checkers, with the policy's limits.
    pub tools: Grant,
    pub ticket: Ticket,
}

pub struct Compiled<'a> {
    /// The compiler's, if there is one.
    pub outcome: Option<Outcome>,
    /// `None` if it does not compile.
    pub program: Option<Program<'a>>,
}

/// `requests` are the program, whose terms count, and then any that judge it. `bytes` is what the call holds.
pub async fn admit(
    parts: &Parts,
    call: &mut Call<'_>,
    requests: &[&Request],
    bytes: usize,
) -> Result<Grants, Failure> {
    let terms = &requests[0].terms;
    let mut run = call.grant(terms)?;
    // A view of the draft would be writable, and one of the host's folder would be out of date.
    if run.policy.draft.is_some() {
        return Err(Failure::refused("cases cannot run on a draft; leave out `cases`, or --review"));
    }
    // The slot must have room for the largest of its sandboxes.
    let has_tools = requests.len() > 1 || requests[0].is_compiled();
    let memory = if has_tools { None } else { terms.memory };
    let loose = Terms { timeout: None, cpu_time: None, memory, ..terms.clone() };
    let build_caches = build_caches(parts, call.settings.config.min_free_disk, requests);
    let (mut tools, ticket) = call.admit(&loose, Demand { bytes, session: None }, build_caches).await?;
    // The host's budget may have lowered it.
    if run.policy.limits.memory > tools.policy.limits.memory {
        Arc::make_mut(&mut run.policy).limits.memory = tools.policy.limits.memory;
    }
    tools.progress = requests[0].progress.clone();
    run.progress = tools.progress.clone();
    parts.foresee_tools(call, &run, || requests[0].code.as_str().into()).await?;
    Ok(Grants { run, tools, ticket })
}

/// Waits for what their toolchains build once. That goes on if the wait is given up.
pub async fn build_caches(parts: &Parts, min_free: Size, requests: &[&Request]) -> Result<(), Error> {
    let wait = BuildWait::new(requests[0].progress.clone());
    let is_used = |toolchain| requests.iter().any(|request| request.dialect.toolchain == toolchain);
    parts.planner.build_caches.build(min_free, &wait, |owner, _| is_used(owner)).await
}

/// The compiler runs under `tools`, and the program under `run`.
pub async fn compile<'a>(
    parts: &'a Parts,
    call: &mut Call<'_>,
    request: &'a Request,
    tools: &Grant,
    run: &Grant,
) -> Result<Compiled<'a>, Failure> {
    let Some(mut standalone) = request.standalone() else {
        let program = call.unless_cancelled(Program::in_runner(parts, request, run.clone(), false)).await??;
        return Ok(Compiled { outcome: None, program: Some(program) });
    };
    let (outcome, files) = match standalone.files.take() {
        Some(files) => (None, Some(files.into())),
        None => {
            let build = build(parts, call, request, tools).await?;
            (Some(build.outcome.clone()), build.files.clone())
        }
    };
    let Some(files) = files else { return Ok(Compiled { outcome, program: None }) };
    let program = Program::standalone(parts, request, run.clone(), standalone, files);
    Ok(Compiled { outcome, program: Some(call.unless_cancelled(program).await??) })
}

async fn build(
    parts: &Parts,
    call: &mut Call<'_>,
    request: &Request,
    grant: &Grant,
) -> Result<Arc<Build>, Failure> {
    let compiler = call.unless_cancelled(Program::in_runner(parts, request, grant.clone(), true)).await??;
    if sees_files(grant) {
        return run_compiler(&compiler, call, grant).await;
    }
    let (spec, frame) = compiler.inputs();
    let toolchain = request.defined.as_ref().map(|language| language.stamp);
    let key = Programs::key(spec, (frame, toolchain, &spec.plan.limits, grant.timeout.0));
    let _turn = call.unless_cancelled(parts.programs.turn_to_build(&key)).await?;
    if let Some(build) = parts.programs.build(&key) {
        return Ok(build);
    }
    let build = run_compiler(&compiler, call, grant).await?;
    // An install may go otherwise the next time.
    if !compiler.has_asked_for_packages() {
        parts.programs.keep_build(key, build.clone());
    }
    Ok(build)
}

async fn run_compiler(
    compiler: &Program<'_>,
    call: &mut Call<'_>,
    grant: &Grant,
) -> Result<Arc<Build>, Failure> {
    let input = Input { keep: [grant.policy.limits.output.0; 2], ..Input::default() };
    let finished = compiler.run(&input, &call.cancel).await;
    compiler.add_to_record(&mut call.record);
    let FinishedRun { mut outcome, built, .. } = finished?;
    if outcome.outcome == Verdict::Ok && built.is_none() {
        outcome.outcome = Verdict::Error;
        outcome.exit_code = Some(1);
        outcome.stderr = Some(format!("the compiled program is larger than {MAX_BUILT}\n"));
    }
    outcome.error = match outcome.outcome {
        Verdict::Ok => None,
        Verdict::Error => {
            Some(format!("compilation failed:\n{:.2000}", outcome.stderr.as_deref().unwrap_or_default()))
        }
        _ => outcome.error.map(|cause| format!("compilation failed: {cause}")),
    };
    compiler.report_packages(&mut outcome);
    let files = built.filter(|_| outcome.outcome == Verdict::Ok).map(Arc::from);
    Ok(Arc::new(Build { outcome, files }))
}
