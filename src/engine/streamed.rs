//! A command whose streams go straight to the caller, as `sandboxctl exec` needs.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};

use super::Core;
use super::blueprint::Early;
use super::call::Call;
use super::confined::Milestone;
use super::denials::Sight;
use super::outcome::{Outcome, Verdict};
use super::parked::Parked;
use super::sources::Sources;
use super::watch::{Ended, Watch};
use super::written::Writes;
use crate::error::{Context, Error};
use crate::policy::Mount;
use crate::policy::network::Grant;
use crate::runtime::{Kind, script};
use crate::sandbox::{Order, PathRefusal, Status, SyscallRefusal};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Exec {
    pub argv: Vec<OsString>,
    pub terminal: Option<Terminal>,
    /// Standard error goes where standard output does, so that the two stay in order.
    pub merges_stderr: bool,
    pub explain: bool,
    /// Ports to forward, from the host's loopback to the run's.
    pub publish: Vec<(u16, u16)>,
    /// For a script.
    pub sources: Option<Sources>,
    /// Host files to show in place of others in the run's view, each with the path that it covers.
    pub covers: Vec<(PathBuf, PathBuf)>,
    /// Whether the outcome is to have `files`.
    pub lists_files: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Terminal {
    pub size: (u16, u16),
    /// The value of TERM.
    pub kind: String,
}

/// A command that is running.
pub struct Started {
    /// Standard input, output and error. With a terminal, the first two are its master.
    pub streams: [OwnedFd; 3],
    pub sight: Sight,
    /// The policy's limit, for a caller that collects the output.
    pub output_limit: u64,
}

/// Everything that a command was refused, harmless or not.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Trace {
    /// What became of it, if it ended by itself.
    pub status: Option<Status>,
    pub paths: Vec<PathRefusal>,
    pub syscalls: Vec<SyscallRefusal>,
    /// For an admin only, as one can hold the private address behind a name.
    pub grants: Vec<Grant>,
}

/// The caller's side of a command while it runs.
pub struct Attachment {
    pub started: oneshot::Sender<Started>,
    pub signals: mpsc::Receiver<i32>,
}

impl Core {
    pub async fn run_streamed(
        self: &Arc<Self>,
        call: &mut Call<'_>,
        exec: Exec,
        mut caller: Attachment,
    ) -> Result<(Outcome, Trace), Early> {
        let is_admin = call.settings.is_admin(call.caller);
        if !exec.publish.is_empty() && !is_admin {
            return Err(Box::new(Outcome::failed(Verdict::Refused, "only a local engine can publish ports")));
        }
        if !exec.covers.is_empty() && !call.settings.config.is_brief {
            return Err(Box::new(Outcome::failed(
                Verdict::Refused,
                "only a local engine can show host files",
            )));
        }
        let sources = exec.sources.as_ref();
        let uses_go = exec.argv.first().is_some_and(|program| program == "go")
            || sources.is_some_and(|sources| sources.runtime == Some(Kind::Go));
        let (mut grant, _slot) =
            self.admit(call, &Default::default(), sources.map_or(0, Sources::size), uses_go).await?;
        for (host, covered) in exec.covers {
            let mount = Mount { host, inside: Some(covered), writes: crate::policy::Writes::Refused };
            Arc::make_mut(&mut grant.policy).mounts.push(mount);
        }
        let text = || {
            exec.argv.join(" ".as_ref()).to_string_lossy().into_owned()
                + &sources.map(Sources::text).unwrap_or_default()
        };
        self.foresee_tools(call, &grant.policy, || text().into()).await?;
        let provided = self.provide_for(call, &mut grant, sources).await?;
        let (mut blueprint, mut disk) = self.blueprint(&call.settings, call.caller, &grant, None).await?;
        let policy = &*grant.policy.clone();
        if exec.explain {
            blueprint.plan.trace_paths = true;
            // Even a relay that allows nothing learns which hosts were wanted.
            self.add_network(&mut blueprint, policy).await?;
        }
        let (sight, mut command) = (blueprint.sight(policy), blueprint.command.clone());
        command.runner = sources.is_some();
        let mut argv = exec.argv;
        if blueprint.tools.is_some() && command.runner {
            script::use_import_map(&mut argv);
        }
        command.argv = if command.runner { script::after_unpacking(argv) } else { argv };
        command.merge_stderr = exec.merges_stderr;
        if let Some(Terminal { size, kind }) = exec.terminal {
            command.terminal = Some(size);
            if !policy.env.keys().any(|name| name.0 == "TERM") {
                command.env.insert("TERM".into(), kind);
            }
        }

        // Until its command comes, a sandbox is the same for all of them.
        grant.may_park &= !exec.explain;
        let blueprint = Arc::new(blueprint);
        let obtained = call.cancel.run_until_cancelled(self.obtain(&blueprint, None, &grant)).await;
        let (Parked { mut confined, stdin, stdout, stderr, request, .. }, was_waiting) =
            obtained.ok_or_else(Call::cancelled)??;
        call.record.parked = was_waiting;
        for ports in exec.publish {
            confined.publish(ports).await?;
        }
        let wants_terminal = command.terminal.is_some();
        let writes = exec.lists_files.then(|| Writes::begin(&disk));
        exec.sources.map(|sources| tokio::spawn(sources.send(request)));
        confined.sandbox.begin_metering()?;
        confined.sandbox.order(&Order::Start(command)).await;
        let [stdout, stderr] =
            [stdout, stderr].map(|pipe| pipe.into_blocking_fd().cannot(|| "hand over the streams"));
        let mut streams = [stdin.expect("nothing has used it"), stdout?, stderr?];
        if wants_terminal {
            match call.cancel.run_until_cancelled(confined.next()).await.ok_or_else(Call::cancelled)?? {
                Milestone::Terminal(master) => {
                    streams[0] =
                        master.try_clone().map_err(|error| Outcome::failed(Verdict::SetupFailed, error))?;
                    streams[1] = master;
                }
                Milestone::Forked(_) | Milestone::Tally(_) => {
                    return Err(Error::new("the sandbox gave no terminal").into());
                }
                Milestone::Ended(ending) => {
                    return Err(Box::new(Ended::early(ending, grant.timeout).outcome(policy, "")));
                }
            }
        }
        // A caller that has left also cancels.
        let _ = caller.started.send(Started { streams, sight, output_limit: policy.limits.output.0 });

        let watch = Watch {
            policy,
            timeout: grant.timeout,
            cancel: &call.cancel,
            disk: &mut disk,
            signals: Some(&mut caller.signals),
        };
        let ended = watch.until_end(&mut confined).await;
        disk.measure_later(&self.tasks, self.closing.clone());
        let ended = ended.map_err(|error| {
            if confined.sandbox.setup_failed() {
                return Early::from(error);
            }
            // The command dies with its init, by SIGKILL.
            Box::new(Outcome {
                exit_code: Some(128 + libc::SIGKILL as u8),
                ..Outcome::failed(Verdict::Error, error)
            })
        })?;
        let mut outcome = provided.add_to(ended.outcome(policy, ""));
        self.add_damage_notices(call.caller, &grant, &mut outcome);
        if let Some(writes) = writes {
            self.list_written(writes, &disk, &mut outcome).await;
        }
        call.record.hosts = ended.hosts();
        let status = ended.by_itself().then_some(ended.ending.status);
        let grants = ended
            .network
            .refused
            .into_iter()
            .filter_map(|refusal| refusal.grant)
            .filter(|_| is_admin)
            .collect();
        let refused = ended.ending;
        Ok((
            outcome,
            Trace {
                status,
                grants,
                paths: refused.paths.into_iter().collect(),
                syscalls: refused.syscalls.into_iter().collect(),
            },
        ))
    }
}
