//! Shares out the sandboxes that have no template among nested launchers, and says when to start another.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

use super::handle::NestedLauncher;
use super::plan::Plan;
use crate::config::HostSize;

/// An engine that starts no more sandboxes than this gains nothing from a nested launcher.
const DIRECT_LAUNCHES: usize = 3;

/// A launcher with so many sandboxes gets company, up to one launcher a core.
const BUSY: usize = 4;

/// There is room for so many sets of common views.
const MAX_KINDS: usize = 4;

pub enum Choice {
    Use(Arc<NestedLauncher>),
    StartOne,
    /// The engine's own launcher.
    Direct,
}

#[derive(Default)]
pub struct NestedLaunchers(Mutex<Roster>);

#[derive(Default)]
struct Roster {
    /// The least recently used is first.
    launchers: VecDeque<Arc<NestedLauncher>>,
    launches: usize,
    /// One did not start, so the host may not allow them.
    has_failed: bool,
}

impl NestedLaunchers {
    pub fn choose(&self, plan: &Plan) -> Choice {
        let mut roster = self.0.lock();
        roster.launches += 1;
        let suits = |launcher: &Arc<NestedLauncher>| launcher.host.has_views_of(plan);
        while let Some(place) = roster.launchers.iter().position(suits) {
            let launcher = roster.launchers.remove(place).expect("just found");
            if launcher.is_dead() || !launcher.host.is_current() {
                continue;
            }
            roster.launchers.push_back(launcher.clone());
            let is_busy = Arc::strong_count(&launcher) > BUSY + 2;
            let has_room = || roster.launchers.iter().filter(|it| suits(it)).count() < HostSize::get().cores;
            return if is_busy && !roster.has_failed && has_room() {
                Choice::StartOne
            } else {
                Choice::Use(launcher)
            };
        }
        if roster.launches > DIRECT_LAUNCHES && !roster.has_failed {
            Choice::StartOne
        } else {
            Choice::Direct
        }
    }

    /// Takes one that has started, or notes that it failed to.
    pub fn add(&self, launcher: Option<Arc<NestedLauncher>>) {
        let mut roster = self.0.lock();
        roster.has_failed = launcher.is_none();
        roster.launchers.extend(launcher);
        if roster.launchers.len() > MAX_KINDS * HostSize::get().cores {
            roster.launchers.pop_front();
        }
    }

    /// Each ends when its last sandbox has.
    pub fn clear(&self) {
        *self.0.lock() = Roster::default();
    }
}
