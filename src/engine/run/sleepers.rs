//! One watch over all sessions whose processes sleep, so that none of them needs a timer of its own.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::engine::tasks::Tasks;
use crate::sandbox::Sleep;

/// The longest that a process which wakes goes unwatched: the first with few sleepers, the second with any number.
const MIN_PAUSE: Duration = Duration::from_millis(100);
const MAX_PAUSE: Duration = Duration::from_millis(500);

/// Within those bounds, looking takes one part of the time in so many.
const SHARE: u32 = 300;

/// Other tasks may run after so many sleepers.
const BATCH: usize = 128;

type Sleeper = (Sleep, oneshot::Sender<()>);

#[derive(Clone)]
pub struct Sleepers {
    /// `None` while no task watches.
    newcomers: Arc<Mutex<Option<Vec<Sleeper>>>>,
    tasks: Tasks,
}

impl Sleepers {
    pub fn new(tasks: Tasks) -> Self {
        Self { newcomers: Arc::default(), tasks }
    }

    /// The receiver is told once the sleep is over. Dropping it ends the watch.
    pub fn watch(&self, sleep: Sleep) -> oneshot::Receiver<()> {
        let (tell, told) = oneshot::channel();
        let start = || {
            self.tasks.spawn_until_closing(self.clone().look_while_any_sleeps());
            Vec::new()
        };
        self.newcomers.lock().get_or_insert_with(start).push((sleep, tell));
        told
    }

    async fn look_while_any_sleeps(self) {
        let mut sleepers = Vec::new();
        let mut pause = MIN_PAUSE;
        loop {
            tokio::time::sleep(pause).await;
            {
                let mut newcomers = self.newcomers.lock();
                sleepers.append(newcomers.get_or_insert_default());
                if sleepers.is_empty() {
                    *newcomers = None;
                    return;
                }
            }
            let started = Instant::now();
            for (index, (sleep, tell)) in std::mem::take(&mut sleepers).into_iter().enumerate() {
                if index % BATCH == BATCH - 1 {
                    tokio::task::yield_now().await;
                }
                if tell.is_closed() || sleep.is_over() {
                    let _ = tell.send(());
                } else {
                    sleepers.push((sleep, tell));
                }
            }
            pause = (started.elapsed() * SHARE).clamp(MIN_PAUSE, MAX_PAUSE);
        }
    }
}
