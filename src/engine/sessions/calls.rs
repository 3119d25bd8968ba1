//! A call that runs code in a session: in an interpreter that lasts, or as a command of its own.

use std::sync::Arc;

use futures_util::future::OptionFuture;
use tokio::sync::OwnedMutexGuard;

use super::keeper::Sessions;
use super::session::Interpreter;
use super::standby::Standby;
use super::visits::{Entered, Visit, join_notices};
use crate::engine::admission::{Call, Grant};
use crate::engine::disk::DiskWatch;
use crate::engine::pool::may_park;
use crate::engine::request::Request;
use crate::engine::run::{CommandKind, Concluded, RunnerAnswer, SessionProcess, Watch, read_answer};
use crate::engine::spec::Spec;
use crate::engine::workspaces::WriteLog;
use crate::languages::{Runner, RunnerOptions, SHELL};
use crate::policy::{EnvName, EnvValue};
use crate::protocol::{Capture, Failure};

pub struct SessionCall {
    pub visit: Visit,
    /// For the first attempt.
    planned: Option<(Arc<Spec>, DiskWatch)>,
    /// What had been printed when a runner answered that it needs packages.
    earlier: [Capture; 2],
    _turn: OwnedMutexGuard<()>,
}

/// One try at a request.
struct Attempt<'a, 'c> {
    call: &'a mut Call<'c>,
    request: &'a Request,
    grant: &'a Grant,
    spec: Arc<Spec>,
    disk: DiskWatch,
    may_ask: bool,
}

impl Sessions {
    pub async fn begin_call(
        &self,
        grant: &mut Grant,
        name: &str,
        runner: Option<Runner>,
    ) -> Result<SessionCall, Failure> {
        loop {
            let Entered { visit, spec, disk } = self.enter(grant, name, runner).await?;
            let turn = visit.session.turn.clone().lock_owned().await;
            // One whose sandbox could not be built is closing too, and this call must say why.
            if !visit.session.closing.is_cancelled() || visit.link().is_dead() {
                return Ok(SessionCall {
                    visit,
                    planned: Some((spec, disk)),
                    earlier: Default::default(),
                    _turn: turn,
                });
            }
        }
    }
}

impl SessionCall {
    /// With `may_ask`, the runner may answer that it needs packages.
    pub async fn attempt(
        &mut self,
        call: &mut Call<'_>,
        request: &Request,
        grant: &mut Grant,
        may_ask: bool,
    ) -> Result<RunnerAnswer, Failure> {
        let (spec, disk) = match self.planned.take() {
            Some(planned) => planned,
            None => call.unless_cancelled(self.visit.plan(grant, Some(request.runner()))).await??,
        };
        self.visit.install_requests().begin_call(grant);
        let attempt = Attempt { call, request, grant, spec, disk, may_ask };
        if request.is_handler() { self.interpret(attempt).await } else { self.run_program(attempt).await }
    }

    async fn interpret(&mut self, mut attempt: Attempt<'_, '_>) -> Result<RunnerAnswer, Failure> {
        let session = self.visit.session.clone();
        let toolchain = attempt.request.dialect.toolchain;
        let key = attempt.request.cell.as_ref().map_or(toolchain.name(), |cell| &cell.context);
        let mut interpreter = session.runners.lock().interpreters.remove(key);
        if interpreter.take_if(|interpreter| interpreter.process.is_dead()).is_some() {
            session.runners.lock().lost.insert(key.into(), "it ended between calls".into());
        }
        let mut interpreter = match interpreter {
            Some(interpreter) => interpreter,
            None => Interpreter {
                process: self.start(&attempt, CommandKind::Interpreter).await?,
                environment: None,
            },
        };
        let environment = toolchain.package_manager().and_then(|manager| attempt.spec.environment(manager));
        let packages_changed = environment.is_some() && environment != interpreter.environment.as_ref();
        interpreter.environment = environment.cloned();
        // If this future is dropped, the interpreter goes with it.
        let earlier = session.runners.lock().lost.insert(key.into(), "its last call was abandoned".into());

        let frame = attempt.encode(packages_changed)?;
        let writes = WriteLog::begin(&attempt.disk);
        interpreter.process.listen(&attempt.request.output).await;
        let concluded = interpreter.process.answer(attempt.watch(), &frame, attempt.request.params()).await?;
        let has_ended_alone = interpreter.process.has_ended() && !concluded.session_has_ended;
        let mut answer = self.read(&mut attempt, concluded, writes).await;

        let name = &session.key.name;
        let lost = match &mut answer {
            RunnerAnswer::Needs(_) | RunnerAnswer::Shadowed => earlier,
            RunnerAnswer::Done(outcome) => {
                let subject = format!("the interpreter of session `{name}`");
                outcome.notice = join_notices([
                    earlier.map(|cause| {
                        format!("{subject} started afresh, without its earlier variables: {cause}")
                    }),
                    outcome.notice.take(),
                    has_ended_alone.then(|| format!("{subject} has ended, and its variables are lost")),
                ]);
                let last_line = outcome.error.as_deref().and_then(|error| error.lines().last());
                has_ended_alone.then(|| last_line.unwrap_or("its code exited").into())
            }
        };
        let mut runners = session.runners.lock();
        runners.lost.remove(key);
        runners.lost.extend(lost.map(|cause| (key.into(), cause)));
        if !interpreter.process.has_ended() {
            runners.interpreters.insert(key.into(), interpreter);
        }
        Ok(answer)
    }

    async fn run_program(&mut self, mut attempt: Attempt<'_, '_>) -> Result<RunnerAnswer, Failure> {
        let request = attempt.request;
        let manager = request.dialect.toolchain.package_manager();
        let frame =
            attempt.encode(manager.is_some_and(|manager| attempt.spec.environment(manager).is_some()))?;
        let is_shell = request.dialect == &SHELL;
        let standby = self.visit.session.runners.lock().standby.take_if(|_| is_shell);
        // Not cut short by a cancellation, which would kill the last shell as it writes.
        let ready = OptionFuture::from(standby.map(|standby| standby.take(&attempt.spec))).await.flatten();
        let mut process = match ready {
            Some(process) => process,
            None => {
                self.start(&attempt, if is_shell { CommandKind::Shell } else { CommandKind::Program }).await?
            }
        };
        process.fill_stdin(request.stdin.as_bytes()).await?;
        let writes = WriteLog::begin(&attempt.disk);
        process.listen(&request.output).await;
        let concluded = process.finish(attempt.watch(), &frame).await?;
        if is_shell {
            self.keep_standby(&attempt, process);
        }
        Ok(self.read(&mut attempt, concluded, writes).await)
    }

    async fn start(&self, attempt: &Attempt<'_, '_>, kind: CommandKind) -> Result<SessionProcess, Failure> {
        let mut command = attempt.spec.session_command();
        if let Some(cell) = &attempt.request.cell {
            command.command.cwd = cell.cwd.clone().into();
            command.command.merge_stderr = false;
        }
        let mut process = SessionProcess::start(self.visit.link(), command, kind).await?;
        attempt.call.unless_cancelled(process.await_runner()).await??;
        Ok(process)
    }

    /// A session has a shell waiting from its second call on, so that one which is used once has no process at all.
    fn keep_standby(&self, Attempt { spec, grant, .. }: &Attempt<'_, '_>, last: SessionProcess) {
        let mut runners = self.visit.session.runners.lock();
        let starts_next = std::mem::replace(&mut runners.has_run_shell, true) && may_park(spec, grant);
        let tasks = &self.visit.sessions.planner.host.tasks;
        runners.standby = Some(Standby::new(tasks, self.visit.link(), Some(last), spec, starts_next));
    }

    async fn read(
        &mut self,
        attempt: &mut Attempt<'_, '_>,
        concluded: Concluded,
        writes: WriteLog,
    ) -> RunnerAnswer {
        let Concluded { ended, outputs: [mut stdout, mut stderr, reply], disk_has_changed, .. } = concluded;
        let Attempt { call, request, grant, spec, disk, may_ask } = attempt;
        call.record.hosts = ended.hosts();
        let [earlier_stdout, earlier_stderr] = std::mem::take(&mut self.earlier);
        stdout.prepend(earlier_stdout);
        stderr.prepend(earlier_stderr);
        if *may_ask {
            self.earlier = [stdout.clone(), stderr.clone()];
        }
        // An entry function's call has one list of lines, and only other processes write to standard error.
        if request.is_handler() {
            stdout.prepend(std::mem::take(&mut stderr));
        }
        let mut answer = read_answer(ended, [stdout, stderr, reply], request, &grant.policy, spec).await;
        if let RunnerAnswer::Done(outcome) = &mut answer {
            self.visit.install_requests().report(outcome);
            disk.note_change(disk_has_changed);
            writes.end(&self.visit.sessions.planner.leases, grant, disk, outcome).await;
        }
        answer
    }
}

impl Attempt<'_, '_> {
    fn encode(&self, packages_changed: bool) -> Result<Vec<u8>, Failure> {
        let in_force =
            |name: &EnvName| Some((name.clone(), EnvValue(self.spec.command.env.get(&name.0)?.clone())));
        self.request.encode(&RunnerOptions {
            ask: self.may_ask,
            have: self.spec.requirements_met(),
            session: self.request.is_handler(),
            timeout_ms: self.grant.timeout.0.as_millis() as u64,
            packages_changed,
            env: self.request.terms.env.keys().filter_map(in_force).collect(),
            builds_only: false,
            cell: self.request.cell.clone(),
        })
    }

    fn watch(&self) -> Watch<'_> {
        Watch::new(&self.grant.policy, self.grant.timeout, &self.call.cancel)
    }
}
