//! The pool's decisions: how many sandboxes wait for each spec, and which make room.

use std::collections::VecDeque;
use std::hash::Hash;
use std::time::{Duration, Instant};

use hashlink::LinkedHashMap;

/// Any one spec may have a part in so many of the pool, or as many sandboxes if that is more.
const SHARE: usize = 4;

/// After this long unused, one sandbox stays parked for a spec, and after `FORGOTTEN` none does.
pub const QUIET: Duration = Duration::from_secs(30);
const FORGOTTEN: Duration = Duration::from_secs(30 * 60);

/// A sandbox that is being built, or is ready.
pub trait Item {
    /// What the items on one shelf have in common.
    type Shared: Default;

    fn is_ready(&self) -> bool;

    /// Whether this thread looks after it. To use another's, each must wake the other.
    fn is_local(&self) -> bool {
        true
    }
}

/// One shelf for each key, the least recently used first.
pub struct Shelves<K, T: Item>(LinkedHashMap<K, Shelf<T>>);

struct Shelf<T: Item> {
    /// The oldest is first.
    items: VecDeque<T>,
    wanted: usize,
    used: Instant,
    shared: T::Shared,
}

impl<K, T: Item> Default for Shelves<K, T> {
    fn default() -> Self {
        Self(LinkedHashMap::new())
    }
}

impl<K: Hash + Eq, T: Item> Shelves<K, T> {
    /// With `only_ready`, one that is still being built is left.
    pub fn take(&mut self, key: &K, only_ready: bool) -> Option<T> {
        let shelf = self.0.get_mut(key)?;
        let best =
            shelf.items.iter().enumerate().min_by_key(|(_, item)| (!item.is_ready(), !item.is_local()));
        let best = best.map(|(place, item)| (place, item.is_ready()));
        // A call has to wait, so one more should be kept.
        if !best.is_some_and(|(_, is_ready)| is_ready) {
            shelf.wanted += 1;
        }
        let (place, _) = best.filter(|(_, is_ready)| *is_ready || !only_ready)?;
        shelf.items.remove(place)
    }

    /// Notes the demand, and starts what `key` is short of. The least recently used make room within `max`.
    pub fn stock(&mut self, key: K, max: usize, now: Instant, start: impl Fn(&T::Shared) -> T) {
        let mut shelf = self.0.remove(&key).unwrap_or_else(|| Shelf {
            items: VecDeque::new(),
            // In a full pool a newcomer must come twice, or a caller that goes round many workspaces pays for each twice.
            wanted: usize::from(self.size() < max),
            used: now,
            shared: T::Shared::default(),
        });
        shelf.used = now;
        shelf.wanted = shelf.wanted.min(SHARE.max(max / SHARE)).min(max);
        while shelf.items.len() < shelf.wanted {
            shelf.items.push_back(start(&shelf.shared));
        }
        self.0.insert(key, shelf);

        while self.0.len() > 1 && self.size() > max {
            let oldest = self.0.values_mut().next().expect("there are several");
            oldest.items.pop_back();
            if oldest.items.is_empty() {
                self.0.pop_front();
            }
        }
    }

    /// Shrinks what has been idle. A shelf that `is_costly` goes as soon as it is quiet. Returns when a trim is next
    /// worth doing, unless nothing is left.
    pub fn trim(&mut self, now: Instant, is_costly: impl Fn(&K) -> bool) -> Option<Duration> {
        self.0.retain(|key, shelf| now - shelf.used < if is_costly(key) { QUIET } else { FORGOTTEN });
        let shrink = |shelf: &mut Shelf<T>| {
            let idle = now - shelf.used;
            if idle < QUIET {
                return QUIET - idle;
            }
            shelf.wanted = 1;
            shelf.items.truncate(1);
            FORGOTTEN - idle
        };
        self.0.values_mut().map(shrink).min()
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn items(&self) -> impl Iterator<Item = (&K, &T)> {
        self.0.iter().flat_map(|(key, shelf)| shelf.items.iter().map(move |item| (key, item)))
    }

    /// An empty shelf counts as one.
    fn size(&self) -> usize {
        self.0.values().map(|shelf| shelf.items.len().max(1)).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Item for bool {
        type Shared = ();

        fn is_ready(&self) -> bool {
            *self
        }
    }

    fn keys(shelves: &Shelves<char, bool>) -> String {
        shelves.items().map(|(key, _)| key).collect()
    }

    #[test]
    fn a_shelf_grows_only_while_calls_have_to_wait() {
        let now = Instant::now();
        for (is_ready, max, expected) in [(true, 8, "a"), (false, 8, "aaaa"), (false, 24, "aaaaaa")] {
            let mut shelves = Shelves::default();
            for _ in 0..10 {
                shelves.take(&'a', false);
                shelves.stock('a', max, now, |()| is_ready);
            }
            assert_eq!(keys(&shelves), expected);
        }
    }

    #[test]
    fn one_that_is_being_built_is_taken_only_by_a_call_that_will_wait() {
        let mut shelves = Shelves::default();
        shelves.stock('a', 8, Instant::now(), |()| false);
        assert_eq!((shelves.take(&'a', true), shelves.take(&'a', false)), (None, Some(false)));
    }

    #[test]
    fn a_newcomer_to_a_full_pool_gets_a_sandbox_at_its_second_call() {
        let mut shelves = Shelves::default();
        let mut call = |key| {
            shelves.take(&key, false);
            shelves.stock(key, 2, Instant::now(), |()| true);
            keys(&shelves)
        };
        assert_eq!(['a', 'b', 'a', 'c', 'c'].map(&mut call), ["a", "ab", "ba", "a", "ac"]);
    }

    #[test]
    fn idle_shelves_shrink_and_then_go() {
        let start = Instant::now();
        let mut shelves = Shelves::default();
        for key in ['a', 'a', 'b'] {
            shelves.take(&key, false);
            shelves.stock(key, 8, start, |()| false);
        }
        let mut trim = |idle| (shelves.trim(start + idle, |key| *key == 'b'), keys(&shelves));
        assert_eq!(trim(Duration::ZERO), (Some(QUIET), "aab".into()));
        assert_eq!(trim(QUIET), (Some(FORGOTTEN - QUIET), "a".into()));
        assert_eq!(trim(FORGOTTEN), (None, String::new()));
    }
}
