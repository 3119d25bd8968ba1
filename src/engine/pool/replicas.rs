//! Copies of a process that starts one sandbox at a time. They multiply with load, and go again when it falls.

use std::sync::Arc;
use std::time::Instant;

use super::shelves::QUIET;

/// A template or its launcher does about an eighth of a sandbox's start, so with this many under way it is half busy.
const STARTS_EACH: usize = 4;

pub struct Replicas<T>(Vec<Replica<T>>);

struct Replica<T> {
    item: T,
    starts: Busy,
    used: Instant,
}

/// Counts as one start under way, until it is dropped.
#[derive(Clone, Default)]
pub struct Busy(Arc<()>);

impl<T> Replica<T> {
    fn load(&self) -> usize {
        Arc::strong_count(&self.starts.0) - 1
    }
}

impl<T> Default for Replicas<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Replicas<T> {
    /// The first that has room. Failing that a new one, if there are fewer than `max`, and else the least busy.
    pub fn choose(&mut self, max: usize, now: Instant, make: impl FnOnce() -> T) -> Option<(&mut T, Busy)> {
        if self.0.len() < max && self.0.iter().all(|each| each.load() >= STARTS_EACH) {
            self.0.push(Replica { item: make(), starts: Busy::default(), used: now });
        }
        let chosen = self.0.iter_mut().min_by_key(|each| each.load().max(STARTS_EACH - 1))?;
        chosen.used = now;
        Some((&mut chosen.item, chosen.starts.clone()))
    }

    /// Drops those that have been idle, but for the first.
    pub fn trim(&mut self, now: Instant) {
        let mut is_first = true;
        self.0.retain(|each| std::mem::take(&mut is_first) || now - each.used < QUIET);
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&mut T) -> bool) {
        self.0.retain_mut(|each| keep(&mut each.item));
    }

    pub fn items(&self) -> impl ExactSizeIterator<Item = &T> {
        self.0.iter().map(|each| &each.item)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn they_multiply_with_the_starts_under_way_and_go_when_idle() {
        let mut replicas = Replicas::default();
        let mut names = 'a'..;
        let start = Instant::now();
        let mut choose = |replicas: &mut Replicas<char>, now| {
            let (name, busy) = replicas.choose(2, now, || names.next().unwrap()).unwrap();
            (*name, busy)
        };
        let (chosen, under_way): (String, Vec<Busy>) = (0..11).map(|_| choose(&mut replicas, start)).unzip();
        assert_eq!(chosen, "aaaabbbbaba");
        drop(under_way);
        assert_eq!(choose(&mut replicas, start).0, 'a');
        for (idle, left) in [(QUIET / 2, "ab"), (QUIET, "a")] {
            replicas.trim(start + idle);
            assert_eq!(String::from_iter(replicas.items()), left);
        }
    }
}
