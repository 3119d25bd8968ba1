//! The path of a call whose code goes to a guest runner, and whose output comes back in its result.

use std::sync::Arc;

use super::admission::{Call, Demand, Grant};
use super::denials;
use super::installs::InstallRequests;
use super::parts::Parts;
use super::request::{Request, SkillRun, Task};
use super::run::{RunnerAnswer, Watch, output_limits, read_answer};
use super::session_advice;
use super::sessions::SessionCall;
use super::toolchains::{BuildWait, MAX_PROGRAM};
use super::workspaces::WriteLog;
use crate::languages::{Requirement, RunnerOptions, SHELL, TOOLCHAINS};
use crate::policy::{EnvName, EnvValue, Mount, Writes};
use crate::protocol::{Failure, Outcome, RUNNING, Verdict};

/// Where a skill's other files appear.
const SKILL_DIR: &str = "/skill";

pub async fn run(parts: &Parts, call: &mut Call<'_>, request: &Request) -> Result<Outcome, Failure> {
    let toolchain = request.dialect.toolchain;
    let is_install = matches!(request.task, Task::Install(_));
    let wait = BuildWait::new(request.progress.clone());
    let caller = call.caller;
    let build_caches =
        parts.planner.build_caches.build(call.settings.config.min_free_disk, &wait, |owner, cache| {
            let is_used = owner == toolchain
                || request.dialect == &SHELL && !is_install && cache.is_used_by(&request.code);
            is_used && !parts.uses_image(caller, &request.terms)
        });
    let demand = Demand { bytes: request.size(), session: request.session.clone() };
    let (mut grant, _slot) = call.admit(&request.terms, demand, build_caches).await?;
    grant.progress = request.progress.clone();
    grant.is_for_model = request.is_for_model;

    if !is_install {
        if let Some(skill) = &request.skill {
            show_skill(skill, &mut grant);
        }
        parts.foresee_tools(call, &grant, || request.code.as_str().into()).await?;
    }
    let mut session = None;
    if let Some(name) = &request.session {
        let runner = (!is_install).then(|| request.runner());
        session = Some(
            call.unless_cancelled(Box::pin(parts.sessions.begin_call(&mut grant, name, runner))).await??,
        );
    }

    let mut outcome = match &request.task {
        Task::Install(wanted) => {
            call.unless_cancelled(install(parts, wanted, &mut grant, session.as_ref())).await??
        }
        _ => run_with_packages(parts, call, request, &mut grant, &mut session).await?,
    };
    parts.planner.installs.add_damage_notices(&grant, &mut outcome);
    session_advice::add(&mut outcome, request, call.caller.pinned.at_terminal);
    wait.add_notice(&mut outcome);
    if let Some(session) = session {
        session.visit.add_notices(&mut outcome).await;
    }
    Ok(outcome)
}

async fn install(
    parts: &Parts,
    wanted: &[Requirement],
    grant: &mut Grant,
    session: Option<&SessionCall>,
) -> Result<Outcome, Failure> {
    let outcome = parts.planner.installs.install(grant, wanted, session.is_some()).await?;
    // Its jobs then have the packages before its next call.
    if let Some(session) = session {
        session.visit.plan(grant, None).await?;
    }
    Ok(outcome)
}

/// A runner that lacks packages says so before it runs anything. It is then tried again, once they are installed.
async fn run_with_packages(
    parts: &Parts,
    call: &mut Call<'_>,
    request: &Request,
    grant: &mut Grant,
    session: &mut Option<SessionCall>,
) -> Result<Outcome, Failure> {
    let manager =
        if grant.policy.packages.install { request.dialect.toolchain.package_manager() } else { None };
    let (manager, needs) =
        match (attempt(parts, call, request, grant, session, manager.is_some()).await?, manager) {
            (RunnerAnswer::Done(mut outcome), _) => {
                outcome.denials.extend(denials::of_packages(&outcome, &grant.policy, request));
                return Ok(*outcome);
            }
            (RunnerAnswer::Needs(needs), Some(manager)) => (manager, needs),
            _ => return Err(unasked()),
        };
    let provided = call.unless_cancelled(parts.planner.installs.provide(grant, manager, &needs)).await??;
    grant.progress.say(RUNNING.into());
    let RunnerAnswer::Done(mut outcome) = attempt(parts, call, request, grant, session, false).await? else {
        return Err(unasked());
    };
    provided.add_to_error(&mut outcome);
    outcome.denials.extend(denials::of_packages(&outcome, &grant.policy, request));
    Ok(*outcome)
}

/// With `may_ask`, the runner may answer that it needs packages.
async fn attempt(
    parts: &Parts,
    call: &mut Call<'_>,
    request: &Request,
    grant: &mut Grant,
    session: &mut Option<SessionCall>,
    may_ask: bool,
) -> Result<RunnerAnswer, Failure> {
    if let Some(session) = session {
        return Box::pin(session.attempt(call, request, grant, may_ask)).await;
    }
    match run_once(parts, call, request, grant, may_ask).await? {
        RunnerAnswer::Shadowed if grant.may_park => {
            let grant = Grant { may_park: false, ..grant.clone() };
            Box::pin(run_once(parts, call, request, &grant, may_ask)).await
        }
        answer => Ok(answer),
    }
}

async fn run_once(
    parts: &Parts,
    call: &mut Call<'_>,
    request: &Request,
    grant: &Grant,
    may_ask: bool,
) -> Result<RunnerAnswer, Failure> {
    let policy = &*grant.policy;
    let (mut spec, disk) = call.unless_cancelled(parts.planner.plan(grant, Some(request.runner()))).await??;
    let program_key = parts.programs.supply(&mut spec, &request.code);
    let frame = request.encode(&RunnerOptions {
        ask: may_ask,
        have: spec.requirements_met(),
        timeout_ms: grant.timeout.0.as_millis() as u64,
        ..RunnerOptions::default()
    })?;
    // An import may read the arguments.
    let with_imports = if request.args().is_empty() {
        spec.with_imports_of(&request.code, request.runner().mode, policy)
    } else {
        None
    };
    let mut run = parts.obtain(call, &spec, with_imports, grant).await?;

    let mut limits = output_limits(policy);
    if program_key.is_some() {
        limits[2] = MAX_PROGRAM;
    }
    run.fill_stdin(request.stdin.as_bytes()).await?;
    let writes = WriteLog::begin(&disk);
    let mut port = run.take_install_port();
    run.begin(disk, limits)?;
    run.show_live(&request.output);
    let requests = InstallRequests::new(grant);
    let finish =
        run.finish_with_params(Watch::new(policy, grant.timeout, &call.cancel), &frame, request.params());
    let ended = requests.serve_during(&parts.planner.installs, &mut port, &spec, finish).await?;
    call.record.hosts = ended.hosts();

    let mut outputs = run.take_outputs();
    if let Some(key) = program_key
        && let Some(program) = outputs[2].take_binary(b"\x7fELF")
        && ended.by_itself()
    {
        parts.programs.keep(key, program);
    }
    let mut answer = read_answer(ended, outputs, request, policy, &spec).await;
    if let RunnerAnswer::Done(outcome) = &mut answer {
        requests.report(outcome);
        writes.end(&parts.planner.leases, grant, run.disk(), outcome).await;
        spec.name_created_files(outcome).await;
    }
    run.release((spec, port));
    Ok(answer)
}

fn show_skill(skill: &SkillRun, grant: &mut Grant) {
    let Some(folder) = &skill.folder else { return };
    let policy = Arc::make_mut(&mut grant.policy);
    policy.mounts.push(Mount {
        host: folder.clone(),
        inside: Some(SKILL_DIR.into()),
        writes: Writes::Refused,
    });
    let mut env = policy.env.iter().map(|(name, value)| (name.0.clone(), value.0.clone())).collect();
    for toolchain in TOOLCHAINS {
        toolchain.add_search_path(&[SKILL_DIR, &format!("{SKILL_DIR}/scripts")], &mut env);
    }
    policy.env = env.into_iter().map(|(name, value)| (EnvName(name), EnvValue(value))).collect();
    // A runtime may run code from there as it starts.
    grant.may_park = false;
}

pub fn unasked() -> Failure {
    Failure::new(Verdict::Error, "the code sent a request in its runner's name")
}
