//! The sessions by their names, and the decisions on which may start and which must go.

use std::collections::HashMap;
use std::time::Instant;

use hashlink::LruCache;

pub use crate::engine::admission::SessionKey;

/// For each caller, the sessions whose end its next call will be told of.
const MAX_REMEMBERED: usize = 1024;

pub struct Registry<S> {
    pub entries: HashMap<SessionKey, Registered<S>>,
    /// Why sessions ended that no one had closed.
    lost: HashMap<String, LruCache<SessionKey, String>>,
}

pub struct Registered<S> {
    pub session: S,
    /// The calls that are using it.
    pub visitors: usize,
    pub last_used: Instant,
    pub memory: u64,
    pub is_closing: bool,
}

/// Whether one more session can start.
#[derive(Debug, PartialEq)]
pub enum SessionRoom {
    Free,
    /// Once this one of another caller's is closed.
    InsteadOf(SessionKey),
    None,
}

impl<S> Default for Registry<S> {
    fn default() -> Self {
        Self { entries: HashMap::new(), lost: HashMap::new() }
    }
}

impl<S> Registry<S> {
    /// Those that are not closing.
    pub fn live(&self) -> impl Iterator<Item = (&SessionKey, &Registered<S>)> {
        self.entries.iter().filter(|(_, entry)| !entry.is_closing)
    }

    fn idle(&self) -> impl Iterator<Item = (&SessionKey, &Registered<S>)> {
        self.live().filter(|(_, entry)| entry.visitors == 0)
    }

    /// One that is in use is left out, since its call has set its whole limit aside.
    pub fn idle_memory(&self) -> u64 {
        self.idle().map(|(_, entry)| entry.memory).sum()
    }

    /// In a full machine, a caller can take the place of one that would still have more.
    pub fn room_for(&self, caller: &str, max_own: usize, max_all: usize) -> SessionRoom {
        let own = self.live().filter(|(key, _)| key.caller == caller).count();
        if own >= max_own {
            return SessionRoom::None;
        }
        if self.live().count() < max_all {
            return SessionRoom::Free;
        }
        match self.longest_idle_of_greatest(|_| 1) {
            Some((key, count)) if count as usize > own + 1 => SessionRoom::InsteadOf(key.clone()),
            _ => SessionRoom::None,
        }
    }

    /// The one to close while idle sessions use more than `max`. The last one stays, whatever its size.
    pub fn over_memory(&self, max: u64) -> Option<SessionKey> {
        if self.idle_memory() <= max || self.idle().count() < 2 {
            return None;
        }
        self.longest_idle_of_greatest(|entry| entry.memory).map(|(key, _)| key.clone())
    }

    /// The longest idle session of the caller whose idle ones weigh most, and that weight.
    fn longest_idle_of_greatest(&self, weigh: impl Fn(&Registered<S>) -> u64) -> Option<(&SessionKey, u64)> {
        let mut weights: HashMap<&str, u64> = HashMap::new();
        for (key, entry) in self.idle() {
            *weights.entry(&key.caller).or_default() += weigh(entry);
        }
        let weighed = self.idle().map(|(key, entry)| (key, weights[&*key.caller], entry.last_used));
        weighed
            .max_by_key(|(_, weight, used)| (*weight, std::cmp::Reverse(*used)))
            .map(|(key, weight, _)| (key, weight))
    }

    pub fn remember_loss(&mut self, key: &SessionKey, cause: String) {
        let lost = self.lost.entry(key.caller.clone()).or_insert_with(|| LruCache::new(MAX_REMEMBERED));
        lost.insert(key.clone(), cause);
    }

    pub fn take_loss(&mut self, key: &SessionKey) -> Option<String> {
        self.lost.get_mut(&key.caller)?.remove(key)
    }

    pub fn forget_losses(&mut self, caller: &str, is_chosen: impl Fn(&SessionKey) -> bool) {
        let Some(lost) = self.lost.get_mut(caller) else { return };
        let chosen: Vec<SessionKey> = lost.iter().map(|(key, _)| key.clone()).filter(is_chosen).collect();
        for key in &chosen {
            lost.remove(key);
        }
        if lost.is_empty() {
            self.lost.remove(caller);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn key(text: &str) -> SessionKey {
        let (caller, name) = text.split_once('/').unwrap();
        SessionKey { caller: caller.into(), workspace: "w".into(), name: name.into(), policy: "p".into() }
    }

    /// Each has its memory and its visitors. The first has been idle longest.
    fn registry(sessions: &[(&str, u64, usize)]) -> Registry<()> {
        let mut registry = Registry::default();
        let mut last_used = Instant::now();
        for &(text, memory, visitors) in sessions {
            last_used += Duration::from_secs(1);
            registry.entries.insert(
                key(text),
                Registered { session: (), visitors, last_used, memory, is_closing: false },
            );
        }
        registry
    }

    #[test]
    fn the_caller_that_holds_most_loses_its_longest_idle() {
        let sessions = registry(&[("b/old", 5, 0), ("a/busy", 50, 1), ("a/old", 1, 0), ("a/new", 6, 0)]);
        assert_eq!(sessions.over_memory(12), None);
        assert_eq!(sessions.over_memory(11), Some(key("a/old")));
        assert_eq!(registry(&[("a/only", 20, 0), ("b/busy", 1, 1)]).over_memory(11), None);
    }

    #[test]
    fn a_full_machine_makes_room_for_a_caller_that_has_fewer() {
        let sessions = registry(&[("b/1", 0, 0), ("a/1", 0, 0), ("a/2", 0, 0)]);
        assert_eq!(sessions.room_for("a", 2, 9), SessionRoom::None);
        assert_eq!(sessions.room_for("a", 3, 9), SessionRoom::Free);
        let in_a_full_one = ["a", "b", "c"].map(|caller| sessions.room_for(caller, 9, 3));
        assert_eq!(in_a_full_one, [SessionRoom::None, SessionRoom::None, SessionRoom::InsteadOf(key("a/1"))]);
    }

    #[test]
    fn one_callers_losses_do_not_push_out_anothers() {
        let mut sessions = registry(&[]);
        sessions.remember_loss(&key("b/s"), "cause".into());
        (0..=MAX_REMEMBERED).for_each(|n| sessions.remember_loss(&key(&format!("a/{n}")), "other".into()));
        assert_eq!(
            ["b/s", "b/s", "a/0"].map(|text| sessions.take_loss(&key(text))),
            [Some("cause".into()), None, None]
        );
    }
}
