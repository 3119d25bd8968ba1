//! Who holds the connections of one listener. When all are taken, the caller that holds most gives one up.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use nix::sys::resource::{Resource, getrlimit};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::Share;

/// What a table knows of a connection.
#[derive(Default)]
pub struct Handle {
    pub close: CancellationToken,
    is_idle: AtomicBool,
}

impl Handle {
    /// An idle connection has no call under way, so it is the first to be closed.
    pub fn set_idle(&self, is_idle: bool) {
        self.is_idle.store(is_idle, Ordering::Relaxed);
    }
}

#[derive(Clone, Copy)]
pub struct Bounds {
    pub total: usize,
    pub per_caller: usize,
}

/// A caller may have no more connections than this for now.
#[derive(Debug, PartialEq)]
pub struct Full(pub usize);

#[derive(Clone, Default)]
pub struct ConnectionTable(Arc<Mutex<Holders>>);

#[derive(Default)]
struct Holders {
    by_name: HashMap<String, Holder>,
    total: usize,
    next_id: u64,
}

#[derive(Default)]
struct Holder {
    share: Arc<Share>,
    /// Oldest first.
    open: BTreeMap<u64, Arc<Handle>>,
}

/// A connection's place in a table, which it gives up when this is dropped.
pub struct Seat {
    pub share: Arc<Share>,
    table: ConnectionTable,
    caller: String,
    id: u64,
}

/// How many connections fit, if each is to leave `descriptors` for itself and for the rest of the daemon.
pub fn within_descriptor_limit(descriptors: u64) -> usize {
    let limit = getrlimit(Resource::RLIMIT_NOFILE).map_or(u64::MAX, |(soft, _)| soft);
    usize::try_from(limit / descriptors).unwrap_or(usize::MAX)
}

impl ConnectionTable {
    pub fn len(&self) -> usize {
        self.0.lock().total
    }

    /// Seats a connection of `caller`. In a full table it takes the place of one whose caller holds more.
    pub fn admit(&self, caller: &str, handle: &Arc<Handle>, bounds: Bounds) -> Result<Seat, Full> {
        let mut holders = self.0.lock();
        let held = holders.by_name.get(caller).map_or(0, |holder| holder.open.len());
        if held >= bounds.per_caller {
            return Err(Full(bounds.per_caller));
        }
        if holders.total >= bounds.total {
            let largest = holders.by_name.iter().max_by_key(|(_, holder)| holder.open.len());
            // With a lead of one, the two would only swap places.
            let Some((name, holder)) = largest.filter(|(_, holder)| holder.open.len() > held + 1) else {
                return Err(Full(held));
            };
            // The newest call has the least work to lose.
            let victim = holder.oldest_idle().or(holder.open.keys().next_back().copied());
            let name = name.clone();
            holders.close(&name, victim);
        }
        Ok(self.seat(&mut holders, caller, handle))
    }

    /// Seats a connection whose caller is not known. Past `max`, older ones make way for it.
    pub fn admit_stranger(&self, handle: &Arc<Handle>, max: usize) -> Seat {
        const NOBODY: &str = "";
        let mut holders = self.0.lock();
        while let Some(strangers) = holders.by_name.get(NOBODY)
            && strangers.open.len() >= max
        {
            let victim = strangers.oldest_idle().or(strangers.open.keys().next().copied());
            holders.close(NOBODY, victim);
        }
        self.seat(&mut holders, NOBODY, handle)
    }

    fn seat(&self, holders: &mut Holders, caller: &str, handle: &Arc<Handle>) -> Seat {
        let id = holders.next_id;
        holders.next_id += 1;
        holders.total += 1;
        let holder = holders.by_name.entry(caller.into()).or_default();
        holder.open.insert(id, handle.clone());
        Seat { share: holder.share.clone(), table: self.clone(), caller: caller.into(), id }
    }
}

impl Holder {
    fn oldest_idle(&self) -> Option<u64> {
        self.open.iter().find(|(_, handle)| handle.is_idle.load(Ordering::Relaxed)).map(|(id, _)| *id)
    }
}

impl Holders {
    fn close(&mut self, caller: &str, id: Option<u64>) {
        if let Some(handle) = id.and_then(|id| self.remove(caller, id)) {
            handle.close.cancel();
        }
    }

    fn remove(&mut self, caller: &str, id: u64) -> Option<Arc<Handle>> {
        let holder = self.by_name.get_mut(caller)?;
        let handle = holder.open.remove(&id)?;
        if holder.open.is_empty() {
            self.by_name.remove(caller);
        }
        self.total -= 1;
        Some(handle)
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.table.0.lock().remove(&self.caller, self.id);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_table_is_shared_out_evenly_and_idle_connections_go_first() {
        let table = ConnectionTable::default();
        let bounds = Bounds { total: 4, per_caller: 4 };
        let connect = |caller| {
            let handle = Arc::new(Handle::default());
            table.admit(caller, &handle, bounds).map(|seat| (handle, seat))
        };
        let hers = ["ann"; 4].map(|caller| connect(caller).unwrap());
        assert_eq!(connect("ann").err(), Some(Full(4)));
        hers[1].0.set_idle(true);
        let closed = || hers.each_ref().map(|(handle, _)| handle.close.is_cancelled());

        let _first = connect("bob").unwrap();
        assert_eq!(closed(), [false, true, false, false]);
        let _second = connect("bob").unwrap();
        assert_eq!(closed(), [false, true, false, true]);
        assert_eq!(["ann", "bob"].map(|caller| connect(caller).err()), [Some(Full(2)), Some(Full(2))]);
        drop(hers);
        assert_eq!(table.len(), 2);
    }
}
