//! Whose records go when the history is full: those of the caller that has most.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};

/// One caller's records.
#[derive(Clone, Copy, Default)]
pub struct Holding {
    pub count: u64,
    pub newest_id: i64,
}

/// How many of its oldest records each caller must lose, for `keep` to be left in all.
pub fn excess(holdings: &HashMap<String, Holding>, keep: u64) -> HashMap<String, u64> {
    let total: u64 = holdings.values().map(|holding| holding.count).sum();
    // Of two that have as many, the one that has been quiet for longer loses first.
    let mut largest: BinaryHeap<_> = holdings
        .iter()
        .map(|(caller, holding)| (holding.count, Reverse(holding.newest_id), caller))
        .collect();
    for _ in keep..total {
        largest.peek_mut().expect("someone holds them").0 -= 1;
    }
    let lost = largest.into_iter().map(|(left, _, caller)| (caller, holdings[caller].count - left));
    lost.filter(|(_, count)| *count > 0).map(|(caller, count)| (caller.clone(), count)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_holders_lose_records_until_all_are_level() {
        let callers = ["a", "b", "c"];
        for (counts, keep, expected) in [
            ([5, 3, 2], 10, [0, 0, 0]),
            ([1, 100, 2], 10, [0, 93, 0]),
            ([8, 100, 2], 10, [4, 96, 0]),
            ([1, 1, 1], 2, [1, 0, 0]),
            ([1, 2, 3], 0, [1, 2, 3]),
        ] {
            let holding = |at: usize| Holding { count: counts[at], newest_id: at as i64 };
            let lost = excess(&(0..3).map(|at| (callers[at].into(), holding(at))).collect(), keep);
            assert_eq!(callers.map(|caller| lost.get(caller).copied().unwrap_or(0)), expected);
        }
    }
}
