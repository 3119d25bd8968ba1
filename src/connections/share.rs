//! What all the connections of one caller may use together.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::thread::ThreadId;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

/// A request of up to this size needs no [`Reservation`], so it never waits behind large ones.
pub const SMALL_REQUEST: usize = 64 << 10;

const MAX_RESERVED: usize = 128 << 20;
const MAX_UNREAD: usize = 256 << 20;

pub struct Share {
    /// One for each event loop, so that no loop waits for another.
    turns: Mutex<HashMap<ThreadId, Arc<tokio::sync::Mutex<()>>>>,
    reservable: Arc<Semaphore>,
    replies: Mutex<Replies>,
}

/// Replies that wait for their clients.
#[derive(Default)]
struct Replies {
    /// Oldest first, each with its size and the token that closes its connection.
    waiting: BTreeMap<u64, (usize, CancellationToken)>,
    bytes: usize,
    next_id: u64,
}

/// Memory for one large request, which is given back when this is dropped.
pub struct Reservation(OwnedSemaphorePermit);

/// A reply counts as unread until this is dropped.
pub struct Unread {
    share: Arc<Share>,
    id: u64,
}

impl Default for Share {
    fn default() -> Self {
        Self {
            turns: Mutex::default(),
            reservable: Arc::new(Semaphore::new(MAX_RESERVED)),
            replies: Mutex::default(),
        }
    }
}

impl Share {
    /// Lets one request of the caller through in each round of the event loop. However many it sends, each step of
    /// another caller's call then waits behind one of them. Safe to cancel.
    pub async fn take_turn(&self) {
        let turn = self.turns.lock().entry(std::thread::current().id()).or_default().clone();
        let turn = turn.lock_owned().await;
        // In a task of its own, so that this request does not wait for the round to end.
        tokio::spawn(async move {
            tokio::task::yield_now().await;
            drop(turn);
        });
    }

    /// Waits until the caller may hold `bytes` more. Reserve for a whole request at once: requests that each held a
    /// part could wait for each other for ever. Safe to cancel.
    pub async fn reserve(&self, bytes: usize) -> Reservation {
        let permit = self.reservable.clone().acquire_many_owned(bytes.min(MAX_RESERVED) as u32).await;
        Reservation(permit.expect("it is never closed"))
    }

    /// Counts a reply of `bytes` for the connection that `close` ends. While the caller has left too much unread,
    /// the connection with the oldest reply is closed.
    pub fn count_unread(self: &Arc<Self>, bytes: usize, close: &CancellationToken) -> Unread {
        let mut replies = self.replies.lock();
        while replies.bytes + bytes > MAX_UNREAD
            && let Some((_, (size, oldest))) = replies.waiting.pop_first()
        {
            replies.bytes -= size;
            if !oldest.is_cancelled() {
                tracing::warn!("hanging up on a caller that has left {} MiB unread", MAX_UNREAD >> 20);
                oldest.cancel();
            }
        }
        let id = replies.next_id;
        replies.next_id += 1;
        replies.bytes += bytes;
        replies.waiting.insert(id, (bytes, close.clone()));
        Unread { share: self.clone(), id }
    }
}

impl Reservation {
    /// Gives back what the request turned out not to need.
    pub fn shrink_to(&mut self, bytes: usize) {
        drop(self.0.split(self.0.num_permits().saturating_sub(bytes)));
    }
}

impl Drop for Unread {
    fn drop(&mut self) {
        let mut replies = self.share.replies.lock();
        if let Some((bytes, _)) = replies.waiting.remove(&self.id) {
            replies.bytes -= bytes;
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn past_128_mib_a_reservation_waits() {
        let share = Share::default();
        let mut all = share.reserve(128 << 20).now_or_never().unwrap();
        assert!(share.reserve(1).now_or_never().is_none());
        all.shrink_to((128 << 20) - 1);
        assert!(share.reserve(1).now_or_never().is_some());
    }

    #[test]
    fn past_256_mib_unread_the_connection_with_the_oldest_reply_is_closed() {
        let share = Arc::new(Share::default());
        let connections = [(); 3].map(|()| CancellationToken::new());
        let closed = || connections.each_ref().map(CancellationToken::is_cancelled);
        drop(share.count_unread(256 << 20, &connections[0]));
        let _held = [1, 2].map(|which| share.count_unread(128 << 20, &connections[which]));
        assert_eq!(closed(), [false, false, false]);
        let _more = share.count_unread(1, &connections[0]);
        assert_eq!(closed(), [false, true, false]);
    }
}
