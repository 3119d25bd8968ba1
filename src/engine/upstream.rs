//! Gives runs their upstream tools, and confined servers their sandboxes.

use std::borrow::Cow;
use std::ffi::OsString;
use std::sync::{Arc, Mutex, Weak};

use futures_util::FutureExt;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::blueprint::{Blueprint, Early};
use super::call::Call;
use super::outcome::{Denial, DenialKind, Outcome, Verdict};
use super::request::Terms;
use super::settings::{Caller, Settings};
use super::watch::Watch;
use super::{Core, Engine, blocking};
use crate::config::Program;
use crate::error::{Error, Result};
use crate::policy::{Policy, Span};
use crate::sandbox::Order;
use crate::upstream::{self, Access, Host, Pipes, Report, Upstream};

pub fn denial((target, hint): (String, String)) -> Denial {
    Denial { kind: DenialKind::Tool, target, hint }
}

impl Outcome {
    pub(super) fn with_tool_calls(mut self, report: &Report) -> Self {
        self.tool_calls = report.calls.len() as u64;
        self.tool_records = report.calls.iter().map(|call| serde_json::json!(call)).collect();
        self.denials.extend(report.refusals.iter().cloned().map(denial));
        self
    }
}

impl Core {
    /// `None` where no server is configured.
    pub(super) fn tool_access(self: &Arc<Self>, settings: &Settings, policy: &Policy) -> Option<Access> {
        let open = || {
            let core = Arc::downgrade(self);
            let host = Host {
                cache: self.store.cache().join("tools"),
                private: settings.private_paths.clone(),
                confine: Box::new(move |server, policy, program| {
                    confine(core.clone(), server, policy, program).boxed()
                }),
            };
            Arc::new(Upstream::new(settings.servers.clone(), host))
        };
        (!settings.servers.list.is_empty())
            .then(|| Access::new(settings.upstream.get_or_init(open).clone(), policy))
    }

    pub(super) async fn add_tools(
        self: &Arc<Self>,
        blueprint: &mut Blueprint,
        settings: &Settings,
        policy: &Policy,
    ) -> Result<()> {
        let Some(access) = self.tool_access(settings, policy) else { return Ok(()) };
        access.show(&mut blueprint.plan.tree, &mut blueprint.command.env).await?;
        crate::runtime::add_imports(&mut blueprint.plan.tree, access.imports());
        (blueprint.plan.service, blueprint.tools) = (Some(upstream::ADDRESS), Some(access));
        Ok(())
    }

    /// Makes sure of the wrappers that `code` names, since an import in TypeScript cannot wait for them.
    pub(super) async fn foresee_tools<'a>(
        self: &Arc<Self>,
        call: &mut Call<'_>,
        policy: &Policy,
        code: impl FnOnce() -> Cow<'a, str>,
    ) -> Result<(), Early> {
        if let Some(access) = self.tool_access(&call.settings, policy) {
            let missing =
                call.cancel.run_until_cancelled(access.foresee(&code())).await.ok_or_else(Call::cancelled)?;
            call.foreseen = missing.into_iter().map(denial).collect();
        }
        Ok(())
    }
}

/// Runs a server as a command of a caller of its own, so that it shares no workspace with any run.
async fn confine(core: Weak<Core>, server: String, policy: String, program: Program) -> Result<Pipes> {
    let core = core.upgrade().ok_or_else(|| Error::new("the engine has stopped"))?;
    let current = core.settings();
    let own = blocking(move || {
        let policy = current.servers.load_policy(&policy, &current.config.policy_dirs())?;
        let mut own = Settings::with_only(current.config.clone(), policy)?;
        // It gets no tools, and no sight of what is kept from any run.
        own.servers = Default::default();
        own.private_paths.extend(current.private_paths.iter().cloned());
        own.secret_files.extend(current.secret_files.iter().cloned());
        own.private_in_system.extend(current.private_in_system.iter().cloned());
        Ok::<_, Error>(Arc::new(own))
    })
    .await?;
    let mut caller = Caller::myself();
    caller.name = format!("server-{}", &blake3::hash(server.as_bytes()).to_hex()[..16]);
    let grant = own.grant(&caller, &Terms::default()).map_err(in_words)?;
    let (blueprint, mut disk) = core.blueprint(&own, &caller, &grant, None).await.map_err(in_words)?;

    let mut command = blueprint.command.clone();
    command.argv = program.argv.into_iter().map(OsString::from).collect();
    command.env.extend(program.env);
    if grant.policy.views().any(|view| std::path::Path::new(&program.cwd).starts_with(view.host)) {
        command.cwd = program.cwd.into();
    }
    let (mut confined, streams) = core.launch(&blueprint, None).await?;
    confined.sandbox.begin_metering()?;
    confined.sandbox.order(&Order::Start(command)).await;

    let (stop, (tell, ending)) = (core.closing.child_token(), oneshot::channel());
    let sandbox = Some((stop.clone().drop_guard(), ending));
    core.tasks.spawn(async move {
        let (policy, timeout) = (&*grant.policy, Span::seconds(u32::MAX.into()));
        let watch = Watch { policy, timeout, cancel: &stop, disk: &mut disk, signals: None };
        let ended = watch.until_end(&mut confined).await;
        let error = ended.map_or_else(|error| Some(error.message), |ended| ended.outcome(policy, "").error);
        let _ = error.map(|error| tell.send(error));
        // Its packages were in use until now.
        drop(blueprint);
    });
    Ok(Pipes { stdin: streams.stdin, stdout: streams.stdout, stderr: streams.stderr, sandbox })
}

pub(super) fn in_words(early: Early) -> Error {
    Error::new(early.error.unwrap_or_default())
}

impl Engine {
    /// The upstream tools under the policy that `terms` choose, if any server is configured.
    pub(crate) fn tools(&self, caller: &Caller, terms: &Terms) -> Result<Option<Access>> {
        let settings = self.core.settings();
        let grant = settings.grant(caller, terms).map_err(in_words)?;
        Ok(self.core.tool_access(&settings, &grant.policy))
    }

    /// One upstream call with no code around it, judged and recorded as a run's would be. `arguments` is JSON.
    pub(crate) async fn call_tool_as(
        &self,
        caller: &Caller,
        terms: &Terms,
        tool: &str,
        arguments: Vec<u8>,
        cancel: &CancellationToken,
    ) -> Outcome {
        let mut call = Call::new(&self.core, caller, &format!("{tool:.330}"), &arguments);
        let own = call.cancel.clone();
        let work = async {
            let grant = call.settings.grant(caller, terms)?;
            call.record.policy.clone_from(&grant.policy.name);
            let access = self.core.tool_access(&call.settings, &grant.policy);
            let access = access
                .ok_or_else(|| Outcome::failed(Verdict::Refused, "no upstream server is configured"))?;
            let report = Mutex::default();
            let answer = access.call(&report, tool, arguments, |result| result.to_string());
            let outcome = match call.cancel.run_until_cancelled(answer).await.ok_or_else(Call::cancelled)? {
                Ok(text) => Outcome { outcome: Verdict::Ok, raw_result: Some(text), ..Outcome::default() },
                Err(failure) if failure.was_refused() => Outcome::failed(Verdict::Refused, failure.message),
                Err(failure) => Outcome::failed(Verdict::Error, failure.message),
            };
            Ok::<_, Early>(outcome.with_tool_calls(&report.into_inner().expect("not poisoned")))
        };
        let outcome = Call::linked(own, cancel, work).await.unwrap_or_else(|early| *early);
        call.close(&self.core, outcome, true)
    }
}
