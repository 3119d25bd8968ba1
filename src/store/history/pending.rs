//! Records that wait to be written. If the disk cannot keep up, a caller loses only its own oldest.

use std::collections::{HashMap, VecDeque};

use super::Record;

const MAX_BYTES_PER_CALLER: usize = 16 << 20;

#[derive(Default)]
pub struct Pending {
    by_caller: HashMap<String, CallerRecords>,
    arrived: u64,
}

#[derive(Default)]
struct CallerRecords {
    /// Each with its place among all callers' records.
    records: VecDeque<(u64, Record)>,
    bytes: usize,
}

impl Pending {
    /// True for the first.
    pub fn push(&mut self, record: Record) -> bool {
        self.arrived += 1;
        let queue = self.by_caller.entry(record.caller.clone()).or_default();
        queue.bytes += estimated_size(&record);
        queue.records.push_back((self.arrived, record));
        while queue.bytes > MAX_BYTES_PER_CALLER
            && queue.records.len() > 1
            && let Some((_, oldest)) = queue.records.pop_front()
        {
            queue.bytes -= estimated_size(&oldest);
        }
        self.arrived == 1
    }

    /// In the order of their arrival.
    pub fn into_records(self) -> Vec<Record> {
        let mut all: Vec<_> = self.by_caller.into_values().flat_map(|queue| queue.records).collect();
        all.sort_by_key(|(place, _)| *place);
        all.into_iter().map(|(_, record)| record).collect()
    }
}

fn estimated_size(record: &Record) -> usize {
    const PART: usize = 512;
    let parts = 1 + record.denials.len() + record.hosts.len() + record.tool_calls.len();
    let texts = [&record.code, &record.output].into_iter().flatten();
    parts * PART + texts.map(String::len).sum::<usize>()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn past_16_mib_a_caller_loses_its_own_oldest_records() {
        let record = |caller: &str, id: usize| Record {
            caller: caller.into(),
            run_id: id.to_string(),
            output: Some("x".repeat((1 << 20) - 512)),
            ..Record::default()
        };
        let mut pending = Pending::default();
        assert!(pending.push(record("bob", 0)));
        assert!((1..=17).all(|id| !pending.push(record("ann", id))));
        let kept = Vec::from_iter(
            pending.into_records().iter().map(|record| record.run_id.parse::<usize>().unwrap()),
        );
        assert_eq!(kept, Vec::<usize>::from_iter([0].into_iter().chain(2..=17)));
    }
}
