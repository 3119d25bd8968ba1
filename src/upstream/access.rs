//! The servers as one policy sees them. Every call passes through here, and is judged and counted.

use std::sync::Arc;
use std::time::Instant;

use futures_util::future::join_all;
use parking_lot::Mutex;
use serde::Serialize;

use super::catalog::Tool;
use super::reply::{Failure, Kind, Returned};
use super::server::Server;
use super::{Upstream, clip};
use crate::policy::{Policy, Size, Tools};

const MOST_REFUSALS: usize = 16;
const LONGEST_ID: usize = 330;

#[derive(Clone)]
pub struct Access {
    pub(super) upstream: Arc<Upstream>,
    pub(super) rules: Tools,
    policy: String,
}

impl PartialEq for Access {
    fn eq(&self, other: &Self) -> bool {
        let same_servers =
            Arc::ptr_eq(&self.upstream, &other.upstream) || self.upstream.config == other.upstream.config;
        same_servers && (&self.rules, &self.policy) == (&other.rules, &other.policy)
    }
}

/// A tool, and where it is from.
#[derive(Clone)]
pub struct Listed {
    pub(super) server: Arc<Server>,
    pub tool: Arc<Tool>,
}

/// One run's calls.
#[derive(Default)]
pub struct Report {
    pub calls: Vec<CallRecord>,
    /// Each target with its hint.
    pub refusals: Vec<(String, String)>,
    bytes: u64,
    /// Which of a session's runs this is.
    pub(super) run: u64,
}

/// What the history keeps of a call: never its arguments or its result.
#[derive(Serialize)]
pub struct CallRecord {
    tool: String,
    outcome: Ending,
    duration_ms: f64,
    bytes_sent: usize,
    bytes_received: usize,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Ending {
    Ok,
    /// The run ended first.
    Abandoned,
    #[serde(untagged)]
    Failed(Kind),
}

impl Report {
    fn refuse(&mut self, target: &str, hint: String) -> Failure {
        if self.refusals.len() < MOST_REFUSALS && self.refusals.iter().all(|(known, _)| known != target) {
            self.refusals.push((target.into(), hint.clone()));
        }
        Kind::Denied.because(hint)
    }
}

impl Access {
    pub fn new(upstream: Arc<Upstream>, policy: &Policy) -> Self {
        Self { upstream, rules: policy.tools.clone(), policy: policy.name.clone() }
    }

    pub(super) fn servers(&self) -> impl Iterator<Item = &Arc<Server>> {
        self.upstream.servers.iter().filter(|server| self.rules.reaches(&server.config.name))
    }

    pub fn server_names(&self) -> Vec<String> {
        self.servers().map(|server| server.config.name.clone()).collect()
    }

    /// Has the tools of every server within reach listed. Returns why any could not be.
    pub async fn list_all(&self, afresh: bool) -> Vec<String> {
        let list = async |server: &Arc<Server>| {
            if afresh { server.list_afresh().await } else { server.catalog().await }
        };
        let listed = join_all(self.servers().map(list).collect::<Vec<_>>()).await;
        listed.into_iter().filter_map(|catalog| Some(catalog.err()?.message)).collect()
    }

    /// Each server within reach, with its permitted tools or why they cannot be listed.
    pub async fn by_server(&self) -> Vec<(String, Result<Vec<Listed>, String>)> {
        let list = async |server: &Arc<Server>| {
            let tools = server.catalog().await.map_err(|failure| failure.message).map(|catalog| {
                let permitted = catalog.tools.iter().filter(|tool| self.rules.permits(&tool.id));
                permitted.map(|tool| Listed { server: server.clone(), tool: tool.clone() }).collect()
            });
            (server.config.name.clone(), tools)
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
    pub async fn foresee(&self, code: &str) -> Vec<(String, String)> {
        if !code.contains("servers") {
            return Vec::new();
        }
        let follows = |server: &&Arc<Server>| {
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
        let list = async |server: &Arc<Server>| {
            let all = format!("{}__*", server.config.name);
            match self.rules.reaches(&server.config.name) {
                true => server.catalog().await.err().map(|failure| (all, failure.message)),
                false => Some((all.clone(), self.why_not(&all))),
            }
        };
        join_all(wanted.into_iter().map(list).collect::<Vec<_>>()).await.into_iter().flatten().collect()
    }

    fn why_not(&self, id: &str) -> String {
        let policy = &self.policy;
        match self.rules.denies(id) {
            true => format!("`{id}` is denied. To allow it, take it out of tools.deny in policy `{policy}`"),
            false => format!(
                "`{id}` is not allowed. To allow it, add to policy `{policy}`: tools.allow = [{}]",
                toml::Value::from(id)
            ),
        }
    }

    fn over(&self, report: &mut Report, key: &str, what: String, doubled: String) -> Failure {
        let hint = format!("{what}. To allow it, add to policy `{}`: tools.{key} = {doubled}", self.policy);
        report.refuse(key, hint)
    }

    pub(super) fn over_bytes(&self, report: &mut Report, remark: &str) -> Failure {
        let most = self.rules.max_bytes;
        let what = format!("the run reached its limit on tool arguments and results ({most}){remark}");
        self.over(report, "max_bytes", what, format!("\"{}\"", Size(most.0 * 2)))
    }

    /// Counts `bytes` against the run's limit.
    pub(super) fn spend(&self, report: &mut Report, bytes: usize, remark: &str) -> Result<(), Failure> {
        report.bytes += bytes as u64;
        if report.bytes > self.rules.max_bytes.0 { Err(self.over_bytes(report, remark)) } else { Ok(()) }
    }

    /// Records a call, and returns its run and its place in the report.
    fn admit(&self, report: &Mutex<Report>, name: &str, bytes_sent: usize) -> Result<(u64, usize), Failure> {
        let (mut report, most) = (report.lock(), self.rules.max_calls);
        if report.calls.len() >= most as usize {
            let what = format!("the run reached its limit on tool calls ({most})");
            return Err(self.over(&mut report, "max_calls", what, (u64::from(most) * 2).max(1).to_string()));
        }
        let (tool, outcome) = (name.into(), Ending::Abandoned);
        report.calls.push(CallRecord { tool, outcome, duration_ms: 0.0, bytes_sent, bytes_received: 0 });
        Ok((report.run, report.calls.len() - 1))
    }

    /// Calls `server__tool`, or a tool that only one server has by its own name. `encode` gives the bytes to count.
    pub async fn call<T: AsRef<[u8]>>(
        &self,
        report: &Mutex<Report>,
        name: &str,
        arguments: Vec<u8>,
        encode: impl FnOnce(Returned) -> T,
    ) -> Result<T, Failure> {
        let (mut id, since) = (clip(name, LONGEST_ID).to_owned(), Instant::now());
        let (run, place) = self.admit(report, &id, arguments.len())?;
        let mut received = 0;
        let attempt = async {
            self.spend(&mut report.lock(), arguments.len(), "")?;
            let (server, tool) = self.resolve(&id).await?;
            id = format!("{}__{tool}", server.config.name);
            if !self.rules.permits(&id) {
                return Err(report.lock().refuse(&id, self.why_not(&id)));
            }
            let answer = server.call(&tool, arguments, |other| self.rules.permits(other)).await.map(encode);
            received =
                answer.as_ref().map_or_else(|failure| failure.message.len(), |body| body.as_ref().len());
            self.spend(&mut report.lock(), received, "; this call was made, but its result is withheld")?;
            answer
        };
        let answer = attempt.await;
        if let Some(record) =
            Some(&mut *report.lock()).filter(|now| now.run == run).map(|now| &mut now.calls[place])
        {
            record.outcome =
                answer.as_ref().map_or_else(|failure| Ending::Failed(failure.kind), |_| Ending::Ok);
            (record.tool, record.bytes_received) = (id, received);
            record.duration_ms = since.elapsed().as_micros() as f64 / 1000.0;
        }
        answer
    }

    async fn resolve(&self, name: &str) -> Result<(Arc<Server>, String), Failure> {
        let named = name.split_once("__").and_then(|(prefix, tool)| {
            let by =
                |own: fn(&Server) -> &str| self.upstream.servers.iter().find(|server| own(server) == prefix);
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
            return Err(Kind::NotFound.because(unknown));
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
            [] => Err(Kind::NotFound.because([vec![unknown], failures].concat().join("; "))),
            several => {
                let ids: Vec<&str> = several.iter().map(|(_, tool)| &*tool.id).collect();
                Err(Kind::NotFound
                    .because(format!("several servers have `{name}`; use one of: {}", ids.join(", "))))
            }
        }
    }
}

impl Upstream {
    pub(super) async fn known_tools(&self) -> Vec<Listed> {
        let mut all = Vec::new();
        for server in &self.servers {
            if let Some(catalog) = server.known().await {
                all.extend(
                    catalog.tools.iter().map(|tool| Listed { server: server.clone(), tool: tool.clone() }),
                );
            }
        }
        all
    }
}
