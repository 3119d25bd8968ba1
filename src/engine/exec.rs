//! The path of a command whose streams go straight to the caller, as `sandboxctl exec` needs.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use serde::Deserialize;
use tokio::sync::{mpsc, oneshot};

use super::admission::{Call, Demand, Grant};
use super::installs::{InstallRequests, Provided};
use super::parts::Parts;
use super::run::{CommandKind, Concluded, Ended, LeftoverOutput, SessionProcess, Watch};
use super::sessions::Entered;
use super::spec::Spec;
use super::toolchains::BuildWait;
use super::workspaces::WriteLog;
use crate::error::{Context, Error};
use crate::languages::{Toolchain, script, toolchain_named};
use crate::packages::Needs;
use crate::policy::{Mount, Policy, Writes};
use crate::protocol::denials::Visibility;
use crate::protocol::{Exec, Failure, Outcome, Sources, Terminal, Terms, Trace};
use crate::sandbox::{Command, SessionCommand};

/// A command that is running.
pub struct Started {
    /// Standard input, output and error. With a terminal, the first two are its master.
    pub streams: [OwnedFd; 3],
    pub visibility: Visibility,
    /// The policy's limit, for a caller that collects the output.
    pub output_limit: u64,
    /// Only in a session.
    pub leftover: Option<LeftoverOutput>,
}

/// The caller's side of a command while it runs.
pub struct Attachment {
    pub started: oneshot::Sender<Started>,
    pub signals: mpsc::Receiver<i32>,
}

pub async fn run(
    parts: &Parts,
    call: &mut Call<'_>,
    exec: Exec,
    caller: Attachment,
) -> Result<(Outcome, Trace), Failure> {
    let is_admin = call.settings.is_admin(call.caller);
    if !exec.publish.is_empty() && !is_admin {
        return Err(Failure::refused("only a local engine can publish ports"));
    }
    if !exec.covers.is_empty() && !call.settings.config.is_brief {
        return Err(Failure::refused("only a local engine can show host files"));
    }
    if exec.session.is_some() && (exec.explain || !exec.publish.is_empty() || !exec.covers.is_empty()) {
        return Err(Failure::refused(
            "a command in a session cannot trace paths, publish ports or show host files",
        ));
    }
    call.in_session = exec.session.is_some();
    let planner = &parts.planner;
    let toolchain = exec.sources.as_ref().map(toolchain_of).transpose()?;
    let files = exec.sources.as_ref().map(Sources::packed).unwrap_or_default();
    let wait = BuildWait::default();
    let calling = call.caller;
    let build_caches = planner.build_caches.build(call.settings.config.min_free_disk, &wait, |owner, _| {
        let commands = owner.discovery().map_or(&[][..], |discovery| discovery.commands());
        let is_used = Some(owner) == toolchain
            || exec.argv.first().is_some_and(|program| commands.iter().any(|it| program == it));
        is_used && !parts.uses_image(calling, &Terms::default())
    });
    let demand = Demand { bytes: files.len(), session: None };
    let (mut grant, _slot) = call.admit(&Terms::default(), demand, build_caches).await?;
    let limits = &grant.policy.limits;
    if exec.terminal.is_some()
        && call.caller.pinned.timeout.is_none()
        && let Some(timeout) = limits.terminal_timeout
    {
        grant.timeout = timeout.min(limits.max_timeout);
    }
    for (host, covered) in exec.covers.clone() {
        Arc::make_mut(&mut grant.policy).mounts.push(Mount {
            host,
            inside: Some(covered),
            writes: Writes::Refused,
        });
    }
    let text =
        || exec.argv.join(" ".as_ref()).to_string_lossy().into_owned() + &String::from_utf8_lossy(&files);
    parts.foresee_tools(call, &grant, || text().into()).await?;
    let mut session = None;
    if let Some(name) = &exec.session {
        session = Some(call.unless_cancelled(parts.sessions.enter(&mut grant, name, None)).await??);
    }
    let mut provided = Provided::default();
    if let Some((toolchain, sources)) = toolchain.zip(exec.sources.as_ref()) {
        provided = call.unless_cancelled(provide(parts, &mut grant, toolchain, sources)).await??;
    }

    let job = StreamedJob { exec: &exec, toolchain, files: &files, caller };
    let (ended, mut outcome) = match session {
        Some(entered) => Box::pin(job.run_in_session(parts, call, &mut grant, entered)).await?,
        None => job.run_alone(parts, call, &mut grant).await?,
    };
    call.record.hosts = ended.hosts();
    if let Some(toolchain) = toolchain {
        provided.add_to_denials(toolchain, &mut outcome);
    }
    planner.installs.add_damage_notices(&grant, &mut outcome);
    wait.add_notice(&mut outcome);
    Ok((outcome, trace(ended, is_admin)))
}

/// A command that has been admitted.
struct StreamedJob<'a> {
    exec: &'a Exec,
    /// That of the script, if the command is for one.
    toolchain: Option<&'static dyn Toolchain>,
    /// The script's files, packed.
    files: &'a [u8],
    caller: Attachment,
}

impl StreamedJob<'_> {
    async fn run_alone(
        self,
        parts: &Parts,
        call: &mut Call<'_>,
        grant: &mut Grant,
    ) -> Result<(Ended, Outcome), Failure> {
        let Self { exec, toolchain, files, mut caller } = self;
        let planner = &parts.planner;
        let (mut spec, disk) = planner.plan(grant, None).await?;
        let policy = &*grant.policy.clone();
        if exec.explain {
            grant.may_park = false;
            let spec = Arc::make_mut(&mut spec);
            spec.plan.trace_paths = true;
            // Even a relay that allows nothing learns which hosts were wanted.
            planner.host.add_network(spec, &policy.network).await?;
        }
        // Until its command comes, a sandbox is the same for all of them.
        let mut run = parts.obtain(call, &spec, None, grant).await?;
        for ports in &exec.publish {
            run.publish(*ports).await?;
        }
        let writes = exec.lists_files.then(|| WriteLog::begin(&disk));
        let mut port = run.take_install_port();
        run.begin(disk, [2; 3])?;
        let streams =
            call.unless_cancelled(run.execute(command(&spec, policy, exec, toolchain), policy)).await??;
        // A caller that has left also cancels.
        let _ = caller.started.send(Started::new(streams, &spec, policy, call, None));

        let watch =
            Watch { signals: Some(&mut caller.signals), ..Watch::new(policy, grant.timeout, &call.cancel) };
        let requests = InstallRequests::new(grant);
        let ended =
            requests.serve_during(&planner.installs, &mut port, &spec, run.finish(watch, files)).await?;
        let mut outcome = ended.outcome(policy, "");
        requests.report(&mut outcome);
        if let Some(writes) = writes {
            writes.end(&planner.leases, grant, run.disk(), &mut outcome).await;
        }
        spec.name_created_files(&mut outcome).await;
        Ok((ended, outcome))
    }

    /// It runs beside the session's other calls, and does not wait for them.
    async fn run_in_session(
        self,
        parts: &Parts,
        call: &Call<'_>,
        grant: &mut Grant,
        Entered { visit, mut spec, mut disk }: Entered,
    ) -> Result<(Ended, Outcome), Failure> {
        let Self { exec, toolchain, files, mut caller } = self;
        if toolchain.is_some() {
            spec = visit.plan(grant, None).await?.0;
        }
        let policy = &*grant.policy;
        let writes = exec.lists_files.then(|| WriteLog::begin(&disk));
        let command =
            SessionCommand { command: command(&spec, policy, exec, toolchain), ..SessionCommand::default() };
        visit.install_requests().begin_call(grant);
        let mut process = SessionProcess::start(visit.link(), command, CommandKind::Streamed).await?;
        let (streams, leftover) = call.unless_cancelled(process.hand_over(exec.terminal.is_some())).await??;
        let _ = caller.started.send(Started::new(streams, &spec, policy, call, Some(leftover)));

        let watch =
            Watch { signals: Some(&mut caller.signals), ..Watch::new(policy, grant.timeout, &call.cancel) };
        let Concluded { ended, disk_has_changed, .. } = process.finish(watch, files).await?;
        let mut outcome = ended.outcome(policy, "");
        if let Some(writes) = writes {
            disk.note_change(disk_has_changed);
            writes.end(&parts.planner.leases, grant, &disk, &mut outcome).await;
        }
        visit.install_requests().report(&mut outcome);
        visit.add_notices(&mut outcome).await;
        Ok((ended, outcome))
    }
}

impl Started {
    fn new(
        streams: [OwnedFd; 3],
        spec: &Spec,
        policy: &Policy,
        call: &Call,
        leftover: Option<LeftoverOutput>,
    ) -> Self {
        let mut visibility = spec.visibility(policy);
        visibility.reader = call.reader().unwrap_or_default();
        Self { streams, visibility, output_limit: policy.limits.output.0, leftover }
    }
}

fn toolchain_of(sources: &Sources) -> Result<&'static dyn Toolchain, Error> {
    let name = &sources.toolchain;
    toolchain_named(name).ok_or_else(|| Error::new(format!("there is no runtime `{name:.100}`")))
}

/// Checks that the script's runtime is there, and sees to the packages that it needs.
async fn provide(
    parts: &Parts,
    grant: &mut Grant,
    toolchain: &'static dyn Toolchain,
    sources: &Sources,
) -> Result<Provided, Failure> {
    parts.planner.installed.for_policy(&grant.policy, Some(toolchain)).await?.get(toolchain)?;
    let Some((manager, needs)) = toolchain.package_manager().zip(sources.needs.as_ref()) else {
        return Ok(Provided::default());
    };
    let needs = Needs::deserialize(needs).cannot(|| "read what the script needs")?;
    parts.planner.installs.provide(grant, manager, &needs).await
}

/// `toolchain` is that of the script, if the command is for one.
fn command(spec: &Spec, policy: &Policy, exec: &Exec, toolchain: Option<&dyn Toolchain>) -> Command {
    let mut command =
        Command { argv: exec.argv.clone(), merge_stderr: exec.merges_stderr, ..spec.command.clone() };
    if let Some(toolchain) = toolchain {
        if spec.tools.is_some() {
            toolchain.use_tool_imports(&mut command.argv);
        }
        command.runner = true;
        command.argv = script::after_unpacking(command.argv);
    }
    if let Some(Terminal { size, kind }) = &exec.terminal {
        command.terminal = Some(*size);
        if !policy.env.keys().any(|name| name.0 == "TERM") {
            command.env.insert("TERM".into(), kind.clone());
        }
    }
    command
}

fn trace(ended: Ended, is_admin: bool) -> Trace {
    let status = ended.by_itself().then_some(ended.ending.status);
    let refused = if is_admin { ended.network.refused } else { Default::default() };
    Trace {
        status,
        grants: refused.into_iter().filter_map(|refusal| refusal.grant).collect(),
        paths: ended.ending.paths.into_iter().collect(),
        syscalls: ended.ending.syscalls.into_iter().collect(),
    }
}
