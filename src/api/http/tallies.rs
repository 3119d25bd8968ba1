//! Counts of the calls that have ended, for `/metrics`.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::histogram::Histogram;

use crate::store::Record;

const SECONDS: [f64; 12] = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 60.0, 300.0];

/// By caller and tool.
#[derive(Debug, Default)]
pub struct Tallies(Mutex<BTreeMap<(String, String), ToolTally>>);

#[derive(Debug)]
struct ToolTally {
    outcomes: BTreeMap<String, u64>,
    duration: Histogram,
    queued: Histogram,
    cpu_seconds: f64,
    denials: u64,
}

impl Tallies {
    pub fn add(&self, record: &Record) {
        // A caller can make such names up, and each would be a series for ever.
        // A long one may have been cut before its `__`.
        let is_made_up = record.tool.contains("__") || record.tool.len() > 64;
        let tool = if is_made_up { "upstream" } else { &record.tool };
        let mut tallies = self.0.lock();
        let tally = tallies.entry((record.caller.clone(), tool.into())).or_insert_with(|| ToolTally {
            outcomes: BTreeMap::new(),
            duration: Histogram::new(SECONDS),
            queued: Histogram::new(SECONDS),
            cpu_seconds: 0.0,
            denials: 0,
        });
        *tally.outcomes.entry(record.outcome.clone()).or_default() += 1;
        tally.duration.observe(record.duration_ms / 1e3);
        tally.queued.observe(record.queued_ms / 1e3);
        tally.cpu_seconds += record.cpu_ms / 1e3;
        tally.denials += record.denials.len() as u64;
    }

    pub fn forget(&self, caller: &str) {
        self.0.lock().retain(|(name, _), _| name != caller);
    }
}

/// The tallies of one caller, or of all.
#[derive(Debug)]
pub struct VisibleTallies(pub Arc<Tallies>, pub Option<String>);

impl Collector for VisibleTallies {
    fn encode(&self, mut encoder: DescriptorEncoder) -> std::fmt::Result {
        let tallies = self.0.0.lock();
        let visible =
            tallies.iter().filter(|((caller, _), _)| self.1.as_ref().is_none_or(|own| own == caller));
        let rows: Vec<_> =
            visible.map(|((caller, tool), tally)| ([("caller", &**caller), ("tool", tool)], tally)).collect();

        let mut runs =
            encoder.encode_descriptor("runs", "Calls that have ended.", None, MetricType::Counter)?;
        for ([caller, tool], tally) in &rows {
            for (outcome, count) in &tally.outcomes {
                ConstCounter::new(*count).encode(runs.encode_family(&[
                    *caller,
                    *tool,
                    ("outcome", outcome),
                ])?)?;
            }
        }
        let mut family = |name, help, kind, metric: fn(&ToolTally) -> Box<dyn EncodeMetric>| {
            let mut family = encoder.encode_descriptor(name, help, None, kind)?;
            rows.iter().try_for_each(|(labels, tally)| metric(tally).encode(family.encode_family(labels)?))
        };
        family("run_duration_seconds", "From admission to the result.", MetricType::Histogram, |tally| {
            Box::new(tally.duration.clone())
        })?;
        family("run_queued_seconds", "The wait for a slot.", MetricType::Histogram, |tally| {
            Box::new(tally.queued.clone())
        })?;
        family("run_cpu_seconds", "User and system time.", MetricType::Counter, |tally| {
            Box::new(ConstCounter::new(tally.cpu_seconds))
        })?;
        family("denials", "Refusals, as the history keeps them.", MetricType::Counter, |tally| {
            Box::new(ConstCounter::new(tally.denials))
        })
    }
}
