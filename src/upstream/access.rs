//! The servers as one policy sees them. Every call passes through here, and is judged and counted.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use parking_lot::Mutex;
use serde::Serialize;

use super::reply::{CallError, CallErrorKind, Returned};
use super::server::UpstreamServer;
use super::servers::{Listed, Upstream};
use super::text::clip;
use crate::policy::{Policy, Size, Tools};
use crate::protocol::denials::{PolicyEdit, denial, list_line};
use crate::protocol::{Denial, DenialKind};

const MAX_REFUSALS: usize = 16;
const MAX_ID_BYTES: usize = 330;

#[derive(Clone)]
pub struct ToolAccess {
    pub(super) upstream: Arc<Upstream>,
    pub(super) rules: Tools,
    policy: String,
}

impl PartialEq for ToolAccess {
    fn eq(&self, other: &Self) -> bool {
        let same_servers =
            Arc::ptr_eq(&self.upstream, &other.upstream) || self.upstream.config == other.upstream.config;
        same_servers && self.rules == other.rules && self.policy == other.policy
    }
}

/// One run's calls.
#[derive(Default)]
pub struct CallReport {
    pub calls: Vec<CallRecord>,
    pub refusals: Vec<Denial>,
    bytes: u64,
    /// Which of a session's runs this is.
    pub(super) run: u64,
}

/// What the history keeps of a call: never its arguments or its result.
#[derive(Serialize)]
pub struct CallRecord {
    tool: String,
    outcome: CallOutcome,
    duration_ms: f64,
    bytes_sent: usize,
    bytes_received: usize,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum CallOutcome {
    Ok,
    /// The run ended first.
    Abandoned,
    #[serde(untagged)]
    Failed(CallErrorKind),
}

impl CallReport {
    fn refuse(&mut self, denial: Denial) -> CallError {
        let error = CallErrorKind::Denied.because(&denial.hint);
        if self.refusals.len() < MAX_REFUSALS && self.refusals.iter().all(|it| it.target != denial.target) {
            self.refusals.push(denial);
        }
        error
    }
}

impl ToolAccess {
    pub fn new(upstream: Arc<Upstream>, policy: &Policy) -> Self {
        Self { upstream, rules: policy.tools.clone(), policy: policy.name.clone() }
    }

    pub(super) fn servers(&self) -> impl Iterator<Item = &Arc<UpstreamServer>> {
        self.upstream.servers.iter().filter(|server| self.rules.reaches(&server.config.name))
    }

    pub fn server_names(&self) -> Vec<String> {
        self.servers().map(|server| server.config.name.clone()).collect()
    }

    /// Has the tools of every server within reach listed. Returns why any could not be.
    pub async fn list_all(&self, afresh: bool) -> Vec<String> {
        let list = async |server: &Arc<UpstreamServer>| {
            if afresh { server.list_afresh().await } else { server.catalog().await }
        };
        let listed = join_all(self.servers().map(list).collect::<Vec<_>>()).await;
        listed.into_iter().filter_map(|catalog| Some(catalog.err()?.message)).collect()
    }

    /// Each server within reach, with its permitted tools or why they cannot be listed. One that is still starting
    /// after `wait` has `None`, and goes on starting.
    pub async fn by_server(&self, wait: Duration) -> Vec<(String, Option<Result<Vec<Listed>, String>>)> {
        let list = async |server: &Arc<UpstreamServer>| {
            let name = server.config.name.clone();
            let Ok(catalog) = tokio::time::timeout(wait, server.catalog()).await else { return (name, None) };
            let tools = catalog.map_err(|failure| failure.message).map(|catalog| {
                let permitted = catalog.tools.iter().filter(|tool| self.rules.permits(&tool.id));
                permitted.map(|tool| Listed { server: server.clone(), tool: tool.clone() }).collect()
            });
            (name, Some(tools))
        };
        join_all(self.servers().map(list).collect::<Vec<_>>()).await
    }

    /// The permitted tools, of those that have been listed.
    pub async fn tools(&self) -> Vec<Listed> {
        let mut all = self.upstream.known_tools().await;
        all.retain(|listed| self.rules.permits(&listed.tool.id));
        all
    }

    /// Has the servers listed whose wrappers `code` seems to want. Returns each that it will not find, with why.
    pub async fn foresee(&self, code: &str) -> Vec<Denial> {
        if !code.contains("servers") {
            return Vec::new();
        }
        let follows = |server: &&Arc<UpstreamServer>| {
            let rests = code.match_indices("servers").filter_map(|(at, word)| {
                let rest = &code[at + word.len()..];
                rest.strip_prefix(['.', '/']).or_else(|| rest.strip_prefix(" import "))
            });
            let mut ends = rests
                .flat_map(|rest| [&server.module, &server.config.name].map(|name| rest.strip_prefix(name)));
            ends.any(|end| end.is_some_and(|end| !end.starts_with(|c: char| c.is_alphanumeric() || c == '_')))
        };
        let mut wanted: Vec<_> = self.upstream.servers.iter().filter(follows).collect();
        if wanted.is_empty() && code.contains("/servers") {
            wanted = self.servers().collect();
        }
        let list = async |server: &Arc<UpstreamServer>| {
            let all = format!("{}__*", server.config.name);
            if !self.rules.reaches(&server.config.name) {
                return Some(self.why_not(&all));
            }
            server.catalog().await.err().map(|failure| Denial::new(DenialKind::Tool, all, failure.message))
        };
        join_all(wanted.into_iter().map(list).collect::<Vec<_>>()).await.into_iter().flatten().collect()
    }

    fn why_not(&self, id: &str) -> Denial {
        let (why, edit) = match self.rules.denies(id) {
            true => ("is denied", PolicyEdit::Change("take it out of tools.deny".into())),
            false => ("is not allowed", PolicyEdit::Add(list_line("tools.allow", id))),
        };
        Denial::with_edit(DenialKind::Tool, id, &format!("`{id}` {why}"), &self.policy, edit)
    }

    fn over(&self, report: &mut CallReport, key: &str, what: String, doubled: String) -> CallError {
        report.refuse(denial(DenialKind::Tool, key, &what, &self.policy, &format!("tools.{key} = {doubled}")))
    }

    pub(super) fn over_bytes(&self, report: &mut CallReport, remark: &str) -> CallError {
        let limit = self.rules.max_bytes;
        let what = format!("the run reached its limit on tool arguments and results ({limit}){remark}");
        self.over(report, "max_bytes", what, format!("\"{}\"", Size(limit.0 * 2)))
    }

    /// Counts `bytes` against the run's limit.
    pub(super) fn spend(&self, report: &mut CallReport, bytes: usize, remark: &str) -> Result<(), CallError> {
        report.bytes += bytes as u64;
        if report.bytes > self.rules.max_bytes.0 { Err(self.over_bytes(report, remark)) } else { Ok(()) }
    }

    /// Records a call, and returns its run and its place in the report.
    fn admit(
        &self,
        report: &Mutex<CallReport>,
        name: &str,
        bytes_sent: usize,
    ) -> Result<(u64, usize), CallError> {
        let mut report = report.lock();
        let limit = self.rules.max_calls;
        if report.calls.len() >= limit as usize {
            let what = format!("the run reached its limit on tool calls ({limit})");
            return Err(self.over(&mut report, "max_calls", what, (u64::from(limit) * 2).max(1).to_string()));
        }
        let tool = name.into();
        let outcome = CallOutcome::Abandoned;
        report.calls.push(CallRecord { tool, outcome, duration_ms: 0.0, bytes_sent, bytes_received: 0 });
        Ok((report.run, report.calls.len() - 1))
    }

    /// Calls `server__tool`, or a tool that only one server has by its own name. `encode` gives the bytes to count.
    pub async fn call<T: AsRef<[u8]>>(
        &self,
        report: &Mutex<CallReport>,
        name: &str,
        arguments: Vec<u8>,
        encode: impl FnOnce(Returned) -> T,
    ) -> Result<T, CallError> {
        let mut id = clip(name, MAX_ID_BYTES).to_owned();
        let since = Instant::now();
        let (run, place) = self.admit(report, &id, arguments.len())?;
        let mut received = 0;
        let attempt = async {
            self.spend(&mut report.lock(), arguments.len(), "")?;
            let (server, tool) = self.resolve(&id).await?;
            id = format!("{}__{tool}", server.config.name);
            if !self.rules.permits(&id) {
                return Err(report.lock().refuse(self.why_not(&id)));
            }
            let answer = server.call(&tool, arguments, |other| self.rules.permits(other)).await.map(encode);
            received =
                answer.as_ref().map_or_else(|failure| failure.message.len(), |body| body.as_ref().len());
            self.spend(&mut report.lock(), received, "; this call was made, but its result is withheld")?;
            answer
        };
        let answer = attempt.await;
        let mut report = report.lock();
        // A session's next run has a new report.
        if report.run == run {
            let record = &mut report.calls[place];
            record.outcome =
                answer.as_ref().map_or_else(|failure| CallOutcome::Failed(failure.kind), |_| CallOutcome::Ok);
            record.tool = id;
            record.bytes_received = received;
            record.duration_ms = since.elapsed().as_micros() as f64 / 1000.0;
        }
        answer
    }

    async fn resolve(&self, name: &str) -> Result<(Arc<UpstreamServer>, String), CallError> {
        let named = name.split_once("__").and_then(|(prefix, tool)| {
            let by = |own: fn(&UpstreamServer) -> &str| {
                self.upstream.servers.iter().find(|server| own(server) == prefix)
            };
            Some((
                by(|server| &server.config.name).or_else(|| by(|server| &server.module))?.clone(),
                tool.into(),
            ))
        });
        if let Some(named) = named {
            return Ok(named);
        }
        let servers = self.server_names().join(", ");
        let unknown =
            format!("there is no tool `{name}`; the servers under policy `{}` are: {servers}", self.policy);
        if name.contains("__") {
            return Err(CallErrorKind::NotFound.because(unknown));
        }
        let failures = self.list_all(false).await;
        let mut owners = Vec::new();
        for server in self.servers() {
            owners.extend(
                server.known().await.and_then(|catalog| catalog.find(name)).map(|tool| (server, tool)),
            );
        }
        match &owners[..] {
            [(server, _)] => Ok(((*server).clone(), name.into())),
            [] => Err(CallErrorKind::NotFound.because([vec![unknown], failures].concat().join("; "))),
            several => {
                let ids: Vec<&str> = several.iter().map(|(_, tool)| &*tool.id).collect();
                Err(CallErrorKind::NotFound
                    .because(format!("several servers have `{name}`; use one of: {}", ids.join(", "))))
            }
        }
    }
}
