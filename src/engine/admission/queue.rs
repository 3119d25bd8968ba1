//! Admission: a bounded queue, fair between callers, within the host's slots and memory.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;

/// What all runs together may use.
#[derive(Debug, Clone, Copy)]
pub struct Capacity {
    pub slots: usize,
    /// More slots, for callers that have no run under way.
    pub spare_slots: usize,
    pub memory: u64,
    /// The part of `memory` that is kept for those callers.
    pub spare_memory: u64,
    /// For each caller. A call counts once, and once more for each MiB that it holds.
    pub queued: usize,
}

/// What one run needs.
#[derive(Debug, Clone)]
pub struct Claim {
    pub caller: String,
    /// The caller's own bound on slots.
    pub max_slots: usize,
    pub memory: u64,
    pub weight: usize,
    /// A caller's claims with the same session are admitted one at a time.
    pub session: Option<SessionKey>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SessionKey {
    pub caller: String,
    pub workspace: String,
    pub name: String,
    pub policy: String,
}

#[derive(Clone)]
pub struct Queue(Arc<Mutex<State>>);

struct State {
    capacity: Capacity,
    running: usize,
    memory: u64,
    /// The part of `memory` that idle sessions use.
    in_sessions: u64,
    callers: HashMap<String, CallerQueue>,
    /// Counts admissions and arrivals, to order them.
    clock: u64,
}

/// One caller's calls.
#[derive(Default)]
struct CallerQueue {
    running: usize,
    /// Each with the number of the call that it is busy with.
    busy_sessions: Vec<(SessionKey, u64)>,
    /// Workspaces whose sessions' calls must wait.
    paused: Vec<String>,
    last_admitted: u64,
    waiting: VecDeque<Waiter>,
}

struct Waiter {
    number: u64,
    claim: Claim,
    admit: oneshot::Sender<()>,
}

/// A place in the queue and then a slot, given up when dropped.
pub struct Ticket {
    queue: Queue,
    claim: Claim,
    number: u64,
    admitted: oneshot::Receiver<()>,
}

/// Keeps the calls to one workspace's sessions waiting, until it is dropped.
pub struct QueuePause {
    queue: Queue,
    caller: String,
    workspace: String,
}

impl Queue {
    pub fn new(capacity: Capacity) -> Self {
        let state =
            State { capacity, running: 0, memory: 0, in_sessions: 0, callers: HashMap::new(), clock: 0 };
        Self(Arc::new(Mutex::new(state)))
    }

    pub fn resize(&self, capacity: Capacity) {
        let mut state = self.0.lock();
        state.capacity = capacity;
        state.admit();
    }

    pub fn capacity(&self) -> Capacity {
        self.0.lock().capacity
    }

    /// `None` if the caller's queue is full.
    pub fn join(&self, claim: Claim) -> Option<Ticket> {
        let (admit, admitted) = oneshot::channel();
        let mut state = self.0.lock();
        state.clock += 1;
        let number = state.clock;
        let waiter = Waiter { number, claim: claim.clone(), admit };
        state.callers.entry(claim.caller.clone()).or_default().waiting.push_back(waiter);
        state.admit();
        let queued: usize = state.callers[&claim.caller].waiting.iter().map(|each| each.claim.weight).sum();
        let is_full = queued > state.capacity.queued;
        drop(state);
        // Dropping the ticket takes it out of the line again.
        let ticket = Ticket { queue: self.clone(), claim, number, admitted };
        if is_full { None } else { Some(ticket) }
    }

    /// Idle sessions use this much, which calls cannot have.
    pub fn set_session_memory(&self, bytes: u64) {
        let mut state = self.0.lock();
        state.memory = state.memory - state.in_sessions + bytes;
        state.in_sessions = bytes;
        state.admit();
    }

    pub fn pause(&self, caller: &str, workspace: &str) -> QueuePause {
        self.0.lock().callers.entry(caller.into()).or_default().paused.push(workspace.into());
        QueuePause { queue: self.clone(), caller: caller.into(), workspace: workspace.into() }
    }

    /// Returns once the calls that the session has now, running or waiting, have ended.
    pub async fn outwait(&self, session: &SessionKey) {
        let now = self.0.lock().clock;
        let has_earlier = |line: &CallerQueue| {
            let waiting =
                line.waiting.iter().filter_map(|each| Some((each.claim.session.as_ref()?, each.number)));
            let busy = line.busy_sessions.iter().map(|(key, number)| (key, *number));
            waiting.chain(busy).any(|(key, number)| key == session && number <= now)
        };
        while self.0.lock().callers.get(&session.caller).is_some_and(has_earlier) {
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
    }

    /// Calls waiting: one caller's, or everyone's.
    pub fn waiting(&self, caller: Option<&str>) -> usize {
        let state = self.0.lock();
        let lines = state.callers.iter().filter(|(name, _)| caller.is_none_or(|caller| caller == *name));
        lines.map(|(_, line)| line.waiting.len()).sum()
    }
}

impl CallerQueue {
    /// The place of the first call that waits for nothing but a slot.
    fn next(&self) -> Option<usize> {
        let is_busy = |session: &SessionKey| {
            self.paused.contains(&session.workspace)
                || self.busy_sessions.iter().any(|(busy, _)| busy == session)
        };
        let place = self.waiting.iter().position(|each| !each.claim.session.as_ref().is_some_and(is_busy))?;
        (self.running < self.waiting[place].claim.max_slots).then_some(place)
    }
}

impl State {
    fn release(&mut self, claim: &Claim, number: u64) {
        let line = self.callers.get_mut(&claim.caller).expect("a ticket keeps its line");
        line.running -= 1;
        line.busy_sessions.retain(|(_, own)| *own != number);
        self.running -= 1;
        self.memory -= claim.memory;
    }

    fn tidy_and_admit(&mut self, caller: &str) {
        let line = &self.callers[caller];
        if line.running == 0 && line.waiting.is_empty() && line.paused.is_empty() {
            self.callers.remove(caller);
        }
        self.admit();
    }

    /// The caller with the fewest runs goes next, and among equals the one served longest ago.
    fn admit(&mut self) {
        let Capacity { slots, spare_slots, memory, spare_memory, .. } = self.capacity;
        while self.running < slots + spare_slots {
            let ready = self.callers.values_mut().filter_map(|line| Some((line.next()?, line)));
            let turn = |(place, line): &(usize, &mut CallerQueue)| {
                (line.running, line.last_admitted, line.waiting[*place].number)
            };
            let Some((place, line)) = ready.min_by_key(turn) else { return };
            let needed = self.memory + line.waiting[place].claim.memory;
            let fits = match line.running {
                0 => self.running == 0 || needed <= memory,
                _ => self.running < slots && needed + spare_memory <= memory,
            };
            // No smaller run goes ahead, or a large one might wait for ever.
            if !fits {
                return;
            }
            let Waiter { claim, admit, number } = line.waiting.remove(place).expect("found above");
            self.running += 1;
            self.memory = needed;
            self.clock += 1;
            line.running += 1;
            line.last_admitted = self.clock;
            line.busy_sessions.extend(claim.session.map(|session| (session, number)));
            // A ticket leaves the line before its receiver is dropped.
            let _ = admit.send(());
        }
    }
}

impl Ticket {
    pub async fn admitted(&mut self) {
        let _ = (&mut self.admitted).await;
    }

    /// For one more slot for the same call, which does not count towards a full queue again.
    pub fn further_claim(&self) -> Claim {
        Claim { weight: 0, session: None, ..self.claim.clone() }
    }

    /// Lets other callers have its slot, and goes to the front of its own caller's line. It must have been admitted.
    pub fn give_way(&mut self) {
        let (admit, admitted) = oneshot::channel();
        self.admitted = admitted;
        let state = &mut *self.queue.0.lock();
        state.release(&self.claim, self.number);
        let line = state.callers.get_mut(&self.claim.caller).expect("a ticket keeps its line");
        line.waiting.push_front(Waiter { number: self.number, claim: self.claim.clone(), admit });
        state.admit();
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let state = &mut *self.queue.0.lock();
        let line = state.callers.get_mut(&self.claim.caller).expect("a ticket keeps its line");
        if let Some(place) = line.waiting.iter().position(|each| each.number == self.number) {
            line.waiting.remove(place);
        } else {
            state.release(&self.claim, self.number);
        }
        state.tidy_and_admit(&self.claim.caller);
    }
}

impl Drop for QueuePause {
    fn drop(&mut self) {
        let state = &mut *self.queue.0.lock();
        let paused = &mut state.callers.get_mut(&self.caller).expect("a pause keeps its line").paused;
        let place = paused.iter().position(|workspace| *workspace == self.workspace);
        paused.swap_remove(place.expect("it was added"));
        state.tidy_and_admit(&self.caller);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLAIN: Capacity = Capacity { slots: 8, spare_slots: 0, memory: 10, spare_memory: 0, queued: 8 };

    fn claim(caller: &str, memory: u64) -> Claim {
        Claim { caller: caller.into(), max_slots: usize::MAX, memory, weight: 1, session: None }
    }

    fn join(queue: &Queue, caller: &str, memory: u64) -> Option<Ticket> {
        queue.join(claim(caller, memory))
    }

    fn session_call(queue: &Queue) -> Ticket {
        let session =
            SessionKey { caller: "a".into(), workspace: "w".into(), name: "s".into(), policy: "p".into() };
        queue.join(Claim { session: Some(session), ..claim("a", 1) }).unwrap()
    }

    #[test]
    fn a_pause_holds_only_the_calls_to_its_workspaces_sessions() {
        let queue = Queue::new(PLAIN);
        let pauses = [queue.pause("a", "w"), queue.pause("b", "other")];
        let [mut held, mut plain] = [session_call(&queue), join(&queue, "a", 1).unwrap()];
        assert_eq!([&mut held, &mut plain].map(admitted), [false, true]);
        drop(pauses);
        assert!(admitted(&mut held));
    }

    fn admitted(ticket: &mut Ticket) -> bool {
        ticket.admitted.try_recv().is_ok()
    }

    #[test]
    fn a_newcomer_goes_before_a_busy_callers_backlog() {
        let queue = Queue::new(Capacity { slots: 1, queued: 2, ..PLAIN });
        let [first, mut second, _third] = [(); 3].map(|()| join(&queue, "busy", 1).unwrap());
        assert!(join(&queue, "busy", 1).is_none());
        let mut newcomer = join(&queue, "new", 1).unwrap();
        drop(first);
        assert_eq!((admitted(&mut newcomer), admitted(&mut second)), (true, false));
        drop(newcomer);
        assert!(admitted(&mut second));
    }

    #[test]
    fn a_long_call_gives_way_to_other_callers_and_not_to_its_own() {
        let queue = Queue::new(Capacity { slots: 1, ..PLAIN });
        let [mut long, mut own, mut other] = ["a", "a", "b"].map(|caller| join(&queue, caller, 1).unwrap());
        long.give_way();
        assert_eq!([&mut long, &mut own, &mut other].map(admitted), [false, false, true]);
        drop(other);
        assert_eq!([&mut long, &mut own].map(admitted), [true, false]);
    }

    #[test]
    fn memory_is_a_second_bound_and_a_dropped_ticket_frees_its_place() {
        let queue = Queue::new(PLAIN);
        let [mut six, mut five, mut four] = [6, 5, 4].map(|memory| join(&queue, "a", memory).unwrap());
        assert_eq!([&mut six, &mut five, &mut four].map(admitted), [true, false, false]);
        drop(five);
        assert!(admitted(&mut four));
        assert_eq!(queue.waiting(None), 0);
    }

    #[test]
    fn spare_slots_go_only_to_callers_with_no_run() {
        let queue = Queue::new(Capacity { slots: 2, spare_slots: 2, ..PLAIN });
        let mut tickets = ["a", "a", "a", "b", "b", "c", "d"].map(|caller| join(&queue, caller, 1).unwrap());
        assert_eq!(tickets.each_mut().map(admitted), [true, true, false, true, false, true, false]);
    }

    #[test]
    fn so_does_spare_memory() {
        let queue = Queue::new(Capacity { spare_memory: 3, ..PLAIN });
        let mut tickets = ["a", "a", "a", "b", "c"].map(|caller| join(&queue, caller, 3).unwrap());
        assert_eq!(tickets.each_mut().map(admitted), [true, true, false, true, false]);
    }

    #[test]
    fn a_call_that_waits_for_its_session_holds_no_slot_and_keeps_its_order() {
        let queue = Queue::new(Capacity { slots: 2, ..PLAIN });
        let call = || session_call(&queue);
        let [first, mut second, mut third] = [call(), call(), call()];
        let mut other = join(&queue, "a", 1).unwrap();
        assert_eq!([&mut second, &mut third, &mut other].map(admitted), [false, false, true]);
        drop((first, other));
        assert_eq!([&mut second, &mut third].map(admitted), [true, false]);
    }

    #[test]
    fn what_idle_sessions_use_is_kept_from_calls() {
        let queue = Queue::new(PLAIN);
        queue.set_session_memory(5);
        let [mut first, mut second] = ["a", "b"].map(|caller| join(&queue, caller, 3).unwrap());
        assert_eq!([&mut first, &mut second].map(admitted), [true, false]);
        queue.set_session_memory(4);
        assert!(admitted(&mut second));
    }
}
