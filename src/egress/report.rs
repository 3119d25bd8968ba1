//! What a run did on the network, and what it was refused.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::meter::ByteCounter;
use crate::error::Error;
use crate::policy::network::{Endpoint, NetworkGrant};

/// Of refusals, and of failures.
pub(super) const MAX_ENTRIES: usize = 64;

/// A run's use of the network. No list repeats an entry.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct NetworkReport {
    /// What the policy or a limit stopped, in order.
    pub refused: Vec<Refusal>,
    /// What was allowed and did not work, in order.
    pub failed: Vec<FailedConnection>,
    /// How many more refusals and failures there were once those lists were full.
    pub omitted: u64,
    /// The hosts that were reached.
    pub hosts: Vec<Traffic>,
}

/// A name, connection or request that was stopped.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Refusal {
    /// `HOST:PORT`, or only the name when a DNS query was refused.
    pub target: String,
    /// Why. Any caller may see this.
    pub reason: String,
    /// The policy line that lifts it, if one does. Any caller may see this.
    pub line: Option<String>,
    /// That line as data. Only for the operator: it can hold the private address behind a name.
    pub grant: Option<NetworkGrant>,
}

/// An allowed connection that did not work. Any caller may see this.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FailedConnection {
    /// `HOST:PORT`.
    pub target: String,
    /// What went wrong.
    pub cause: String,
}

/// The bytes exchanged with one host and port, as they were on the wire.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Traffic {
    /// The name, or the IP literal.
    pub host: String,
    /// The TCP port.
    pub port: u16,
    /// Bytes to the host.
    pub sent: u64,
    /// Bytes from the host.
    pub received: u64,
}

/// Why the relay gave up on something. Its words reach the caller.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Problem {
    Refused { reason: String, line: Option<String>, grant: Option<Box<NetworkGrant>> },
    Failed(String),
}

impl Problem {
    /// A refusal that no policy line lifts.
    pub(super) fn refused(reason: impl Into<String>) -> Self {
        Self::Refused { reason: reason.into(), line: None, grant: None }
    }

    pub(super) fn needs(reason: &str, grant: NetworkGrant) -> Self {
        Self::Refused { reason: reason.into(), line: Some(grant.to_string()), grant: Some(grant.into()) }
    }

    /// The run has `most` of `things` already.
    pub(super) fn limit(most: usize, things: &str) -> Self {
        Self::refused(format!("a run may have at most {most} {things}"))
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        Self::Failed(match error.hint {
            Some(hint) => format!("{}: {hint}", error.message),
            None => error.message,
        })
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Refused { reason: words, .. } | Self::Failed(words)) = self;
        f.write_str(words)
    }
}

/// Collects a [`NetworkReport`].
#[derive(Default)]
pub(super) struct Ledger {
    report: Mutex<NetworkReport>,
    /// No more entries than the run has listeners.
    meters: Mutex<BTreeMap<Endpoint, Arc<ByteCounter>>>,
}

impl Ledger {
    pub(super) fn record(&self, target: &impl fmt::Display, problem: Problem) {
        let target = target.to_string();
        let report = &mut *self.report.lock();
        let fitted = match problem {
            Problem::Refused { reason, line, grant } => insert(
                &mut report.refused,
                Refusal { target, reason, line, grant: grant.map(|grant| *grant) },
            ),
            Problem::Failed(cause) => insert(&mut report.failed, FailedConnection { target, cause }),
        };
        report.omitted += u64::from(!fitted);
    }

    pub(super) fn meter(&self, endpoint: &Endpoint) -> Arc<ByteCounter> {
        self.meters.lock().entry(endpoint.clone()).or_default().clone()
    }

    pub(super) fn take(&self) -> NetworkReport {
        let mut report = std::mem::take(&mut *self.report.lock());
        self.meters.lock().retain(|Endpoint { host, port }, meter| {
            // An open connection goes on counting, for the next report.
            let is_open = Arc::strong_count(meter) > 1;
            let (sent, received) = meter.take();
            report.hosts.push(Traffic { host: host.bare(), port: *port, sent, received });
            is_open
        });
        report
    }
}

fn insert<T: PartialEq>(list: &mut Vec<T>, entry: T) -> bool {
    if list.contains(&entry) {
        return true;
    }
    let fits = list.len() < MAX_ENTRIES;
    list.extend(fits.then_some(entry));
    fits
}
