//! A program that can be run any number of times, each in a sandbox of its own.

use std::ffi::OsString;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;

use super::compare::Matcher;
use crate::engine::admission::Grant;
use crate::engine::code::unasked;
use crate::engine::disk::DiskWatch;
use crate::engine::installs::Provided;
use crate::engine::live_output::{LiveOutput, Stream};
use crate::engine::parts::Parts;
use crate::engine::pool::Ready;
use crate::engine::request::Request;
use crate::engine::run::{RunnerAnswer, Watch, output_limits, read_answer};
use crate::engine::spec::Spec;
use crate::error::Error;
use crate::languages::{CODE_DIR, HOME, RunnerOptions, Standalone, Tree, WORKSPACE};
use crate::packages::Needs;
use crate::policy::{Limits, Size};
use crate::protocol::{Failure, Outcome, RUNNING, Verdict, milliseconds};
use crate::sandbox::{Access, Command, Entry, ProcessStatus};
use crate::store::Record;

/// Of all that a compiler leaves.
pub const MAX_BUILT: Size = Size(64 << 20);

/// A smaller peak may be that of our own process, before it started the program.
const MIN_JUDGED_PEAK: Size = Size(32 << 20);

/// Of a run that fails by a fault of ours.
const MAX_ATTEMPTS: usize = 3;

/// In the call's record.
pub const MAX_RECORDED: usize = 256;

pub struct Program<'a> {
    parts: &'a Parts,
    request: &'a Request,
    grant: Grant,
    builds_only: bool,
    first: Recipe,
    /// For when a runner has asked for packages.
    with_packages: OnceCell<Recipe>,
    provided: Mutex<Provided>,
    usage: Mutex<RunNotes>,
}

/// How each of its sandboxes is made and started.
struct Recipe {
    spec: Arc<Spec>,
    with_imports: Option<Spec>,
    /// Holds the workspace, if one was lent.
    disk: DiskWatch,
    /// For a program that needs no runner.
    command: Option<Command>,
    /// What goes down the request pipe.
    frame: Arc<[u8]>,
}

/// What the call's record says of all the runs.
#[derive(Default)]
struct RunNotes {
    parked: bool,
    forked: bool,
    hosts: Vec<Value>,
}

/// What one run gets.
#[derive(Default)]
pub struct Input<'a> {
    pub stdin: &'a str,
    pub files: Tree,
    pub expected: Option<&'a Matcher>,
    /// The bytes to keep of standard output and error.
    pub keep: [u64; 2],
}

/// A run that the program itself has brought to its end.
pub struct FinishedRun {
    pub outcome: Outcome,
    pub is_match: bool,
    /// What a runner built, packed.
    pub built: Option<Vec<u8>>,
}

enum Tried {
    Finished(Box<FinishedRun>),
    Needs(Needs),
}

impl<'a> Program<'a> {
    /// Each run hands the code to its language's runner. With `builds_only`, that compiles it and runs nothing.
    pub async fn in_runner(
        parts: &'a Parts,
        request: &'a Request,
        grant: Grant,
        builds_only: bool,
    ) -> Result<Self, Failure> {
        let ask = grant.policy.packages.install && request.dialect.toolchain.package_manager().is_some();
        let options = RunnerOptions { ask, builds_only, ..RunnerOptions::default() };
        let first = Recipe::for_runner(parts, request, &grant, options).await?;
        Ok(Self { builds_only, ..Self::new(parts, request, grant, first) })
    }

    /// Each run gets the packed `files`, and starts the command. Until then its sandbox is the same for any program.
    pub async fn standalone(
        parts: &'a Parts,
        request: &'a Request,
        grant: Grant,
        standalone: Standalone,
        files: Arc<[u8]>,
    ) -> Result<Self, Failure> {
        let (mut spec, disk) = plan(parts, request, &grant).await?;
        spec.command.argv.clear();
        spec.command.runner = false;
        let mut command = spec.command.clone();
        command.argv = standalone.argv;
        command.argv.extend(request.args().iter().map(OsString::from));
        command.env.entry("PATH".into()).or_default().insert_str(0, &standalone.search);
        command.unpack_into = Some(CODE_DIR.into());
        let recipe =
            Recipe { spec: spec.into(), with_imports: None, disk, command: Some(command), frame: files };
        Ok(Self::new(parts, request, grant, recipe))
    }

    fn new(parts: &'a Parts, request: &'a Request, grant: Grant, first: Recipe) -> Self {
        Self {
            parts,
            request,
            grant,
            builds_only: false,
            first,
            with_packages: OnceCell::new(),
            provided: Mutex::default(),
            usage: Mutex::default(),
        }
    }

    /// The sandbox and the request that it starts with.
    pub fn inputs(&self) -> (&Spec, &[u8]) {
        (&self.first.spec, &self.first.frame)
    }

    pub fn has_asked_for_packages(&self) -> bool {
        self.with_packages.initialized()
    }

    /// Fails if the call is cancelled, or by a fault that is not the program's.
    pub async fn run(&self, input: &Input<'_>, cancel: &CancellationToken) -> Result<FinishedRun, Failure> {
        let start = Instant::now();
        let mut attempts = 0;
        loop {
            let later = self.with_packages.get();
            let failure = match self.try_once(later.unwrap_or(&self.first), input, cancel).await {
                Ok(Tried::Finished(finished)) => return Ok(*finished),
                Ok(Tried::Needs(needs)) if later.is_none() => {
                    let recipe = self.with_packages.get_or_try_init(|| self.provide(needs));
                    cancel.run_until_cancelled(recipe).await.ok_or_else(Failure::cancelled)??;
                    continue;
                }
                Ok(Tried::Needs(_)) => return Ok(FinishedRun::unasked()),
                Err(failure) => failure,
            };
            attempts += 1;
            match failure.verdict() {
                // The limit leaves no room for its runtime to start.
                Verdict::Memory | Verdict::CpuTime => return Ok(FinishedRun::of(failure.into())),
                Verdict::Cancelled => return Err(failure),
                _ if attempts < MAX_ATTEMPTS && start.elapsed() < self.grant.policy.limits.max_timeout.0 => {}
                _ => return Err(Error::from(failure).into()),
            }
        }
    }

    async fn provide(&self, needs: Needs) -> Result<Recipe, Failure> {
        let mut grant = self.grant.clone();
        if let Some(manager) = self.request.dialect.toolchain.package_manager() {
            let provided = self.parts.planner.installs.provide(&mut grant, manager, &needs).await;
            *self.provided.lock() = provided.map_err(Error::from)?;
            grant.progress.say(RUNNING.into());
        }
        let options = RunnerOptions { builds_only: self.builds_only, ..RunnerOptions::default() };
        Recipe::for_runner(self.parts, self.request, &grant, options).await
    }

    async fn obtain(&self, recipe: &Recipe, files: &Tree) -> Result<Ready, Failure> {
        let pool = &self.parts.pool;
        if files.is_empty() {
            #[cfg(debug_assertions)]
            crate::engine::forced_start::park_first(pool, &recipe.spec, &self.grant).await;
            return pool.obtain(&recipe.spec, recipe.with_imports.clone(), &self.grant).await;
        }
        // It is still forked from a template, which only a sandbox that is to be parked starts.
        pool.expect(&recipe.spec, &self.grant);
        let mut spec = Spec::clone(&recipe.spec);
        spec.plan.tree.extend(files.clone());
        pool.obtain(&spec.into(), None, &Grant { may_park: false, ..self.grant.clone() }).await
    }

    async fn try_once(
        &self,
        recipe: &Recipe,
        input: &Input<'_>,
        cancel: &CancellationToken,
    ) -> Result<Tried, Failure> {
        let policy = &*self.grant.policy;
        let ready = cancel.run_until_cancelled(self.obtain(recipe, &input.files)).await;
        let Ready { mut run, was_parked } = ready.ok_or_else(Failure::cancelled)??;
        let reply_limit = if self.builds_only { MAX_BUILT.0 } else { output_limits(policy)[2] };
        run.begin(
            recipe.watch_disk(self.parts, &self.grant).await?,
            [input.keep[0], input.keep[1], reply_limit],
        )?;
        let matcher = input.expected.map(|expected| Arc::new(Mutex::new(expected.clone())));
        if let Some(matcher) = matcher.clone() {
            run.show_live(&LiveOutput::to(move |stream, bytes| {
                if stream == Stream::Stdout {
                    matcher.lock().push(bytes);
                }
            }));
        }
        match &recipe.command {
            Some(command) => run.start_program(command.clone(), input.stdin.as_bytes()).await?,
            None => run.fill_stdin(input.stdin.as_bytes()).await?,
        }

        let start = Instant::now();
        let watch = Watch { counts_own_time: true, ..Watch::new(policy, self.grant.timeout, cancel) };
        let ended = run.finish(watch, &recipe.frame).await?;
        let duration_ms = milliseconds(start.elapsed());
        self.usage.lock().add(was_parked, run.is_forked, ended.hosts());
        let mut outputs = run.take_outputs();
        run.release(());
        if let ProcessStatus::NotExecuted(errno) = ended.ending.status {
            let cause = nix::errno::Errno::from_raw(errno).desc();
            return Err(Error::new(format!("cannot start the program: {cause}")).into());
        }
        let built = if self.builds_only { outputs[2].take_binary(b"\0") } else { None };

        let mut outcome = match read_answer(ended, outputs, self.request, policy, &recipe.spec).await {
            RunnerAnswer::Done(outcome) => *outcome,
            RunnerAnswer::Needs(needs) => return Ok(Tried::Needs(needs)),
            RunnerAnswer::Shadowed => FinishedRun::unasked().outcome,
        };
        if outcome.outcome == Verdict::Cancelled {
            return Err(Failure::cancelled());
        }
        outcome.duration_ms = duration_ms;
        outcome.images.clear();
        // The policy's limit on output is not the one that it had.
        outcome.denials.retain(|denial| denial.target != "output");
        check_figures(&mut outcome, &policy.limits);
        let is_match = matcher.is_some_and(|matcher| matcher.lock().finish());
        let built = built.map(|mut built| built.split_off(1));
        Ok(Tried::Finished(Box::new(FinishedRun { outcome, is_match, built })))
    }

    /// Adds what was installed for it, and why the rest was not.
    pub fn report_packages(&self, outcome: &mut Outcome) {
        std::mem::take(&mut *self.provided.lock()).add_to_error(outcome);
    }

    pub fn add_to_record(&self, record: &mut Record) {
        let RunNotes { parked, forked, hosts } = std::mem::take(&mut *self.usage.lock());
        record.parked = parked;
        record.forked = forked;
        record.hosts.extend(hosts);
    }
}

impl Recipe {
    async fn for_runner(
        parts: &Parts,
        request: &Request,
        grant: &Grant,
        options: RunnerOptions,
    ) -> Result<Self, Failure> {
        let (spec, disk) = plan(parts, request, grant).await?;
        let frame = request.encode(&RunnerOptions { have: spec.requirements_met(), ..options })?;
        // An import may read the arguments, and a file in the first folder may shadow it.
        let may_import = request.args().is_empty() && !sees_files(grant);
        let with_imports = if may_import {
            spec.with_imports_of(&request.code, request.runner().mode, &grant.policy)
        } else {
            None
        };
        Ok(Self { spec: spec.into(), with_imports, disk, command: None, frame: frame.into() })
    }

    async fn watch_disk(&self, parts: &Parts, grant: &Grant) -> Result<DiskWatch, Failure> {
        let Some(workspace) = self.disk.workspace().cloned() else { return Ok(DiskWatch::none()) };
        parts.planner.leases.watch_disk(grant, Some(workspace), &mut self.spec.clone()).await
    }
}

/// A run may pass a limit and end between two samples, and its verdict must not depend on that.
fn check_figures(outcome: &mut Outcome, limits: &Limits) {
    if outcome.outcome != Verdict::Ok {
        return;
    }
    if let Some(max) = limits.cpu_time.filter(|max| outcome.cpu_ms > milliseconds(max.0)) {
        outcome.outcome = Verdict::CpuTime;
        outcome.error = Some(format!("used more than {max} of CPU time"));
    } else if outcome.peak_memory_bytes > limits.memory.max(MIN_JUDGED_PEAK).0 {
        outcome.outcome = Verdict::Memory;
        outcome.error = Some(format!("used more than {} of memory", limits.memory));
    }
}

/// Whether its runs see files that may differ from one call to the next.
pub fn sees_files(grant: &Grant) -> bool {
    grant.is_lent() || grant.policy.views().next().is_some()
}

/// The grant's sandbox with its packages, but with nothing writable that outlasts a run, unless a workspace was lent.
async fn plan(parts: &Parts, request: &Request, grant: &Grant) -> Result<(Spec, DiskWatch), Failure> {
    let (spec, disk) = parts.planner.plan(grant, Some(request.runner())).await?;
    let mut spec = Arc::unwrap_or_clone(spec);
    // Packages come before the code runs, so that no run's time goes to them.
    spec.plan.install_port = None;
    for (place, entry) in &mut spec.plan.tree {
        let Entry::Bind(bind) = entry else { continue };
        match bind.access {
            Access::Read | Access::Discard => {}
            _ if place == WORKSPACE && grant.is_lent() => {}
            _ if place == WORKSPACE || place == HOME => *entry = Entry::Scratch,
            _ => bind.access = Access::Read,
        }
    }
    Ok((spec, if grant.is_lent() { disk } else { DiskWatch::none() }))
}

impl FinishedRun {
    fn of(outcome: Outcome) -> Self {
        Self { outcome, is_match: false, built: None }
    }

    fn unasked() -> Self {
        Self::of(unasked().into())
    }
}

impl RunNotes {
    fn add(&mut self, parked: bool, forked: bool, hosts: Vec<Value>) {
        self.parked |= parked;
        self.forked |= forked;
        self.hosts.extend(hosts);
        self.hosts.truncate(MAX_RECORDED);
    }
}
