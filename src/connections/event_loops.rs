//! Spreads connections over threads that each have an event loop.
//!
//! Waking another thread costs more than most of a call's work. So no task moves: a connection, its runs and the
//! sandboxes that replace theirs stay where they began. That also keeps a connection's requests in their order.

use std::io;
use std::sync::Arc;
use std::thread::JoinHandle;

use parking_lot::Mutex;
use tokio::runtime;
use tokio_util::sync::CancellationToken;

use crate::blocking::blocking;

/// A loop takes so many connections before the next takes any. A client's last one may still be closing when it
/// makes another, and it should stay with the sandboxes that were parked for it.
const CONNECTIONS_IN_A_ROW: usize = 2;

/// As much as a main thread has.
const STACK: usize = 8 << 20;

pub struct EventLoops {
    max: usize,
    /// The first is the one that made this. The others start when they are first needed.
    loops: Mutex<Vec<EventLoop>>,
    stopping: CancellationToken,
}

struct EventLoop {
    runtime: runtime::Handle,
    /// Each of its connections holds a clone.
    connections: Arc<()>,
    thread: Option<JoinHandle<()>>,
}

impl EventLoops {
    pub fn new(max: usize) -> Self {
        let own =
            EventLoop { runtime: runtime::Handle::current(), connections: Arc::default(), thread: None };
        Self { max, loops: Mutex::new(vec![own]), stopping: CancellationToken::new() }
    }

    /// Runs a connection's task on the loop that has fewest. The task must register the socket itself.
    pub fn spawn(&self, connection: impl Future<Output = ()> + Send + 'static) {
        let mut loops = self.loops.lock();
        if loops.len() < self.max && loops.iter().all(|each| each.load() > 0) {
            match EventLoop::start(loops.len(), self.stopping.clone()) {
                Ok(started) => loops.push(started),
                Err(error) => tracing::debug!(%error, "cannot start another event loop"),
            }
        }
        let chosen = loops.iter().min_by_key(|each| each.load()).expect("there is a first");
        let counted = chosen.connections.clone();
        chosen.runtime.spawn(async move {
            connection.await;
            drop(counted);
        });
    }

    /// Returns once each loop has run a task.
    pub async fn answer(&self) {
        let tasks = Vec::from_iter(self.loops.lock().iter().map(|each| each.runtime.spawn(async {})));
        for task in tasks {
            // It fails only at a stop.
            let _ = task.await;
        }
    }

    /// Drops the tasks of all loops but the first, and waits for that.
    pub async fn stop(&self) {
        self.stopping.cancel();
        let threads = Vec::from_iter(self.loops.lock().iter_mut().filter_map(|each| each.thread.take()));
        for thread in threads {
            // A panic there has been printed.
            let _ = blocking(move || thread.join()).await;
        }
    }
}

impl EventLoop {
    fn start(number: usize, stopping: CancellationToken) -> io::Result<Self> {
        let (tell, told) = std::sync::mpsc::channel();
        let serve = move || match runtime::Builder::new_current_thread().enable_all().build() {
            Ok(runtime) => {
                let _ = tell.send(Ok(runtime.handle().clone()));
                runtime.block_on(stopping.cancelled());
                runtime.shutdown_background();
            }
            Err(error) => drop(tell.send(Err(error))),
        };
        let thread =
            std::thread::Builder::new().name(format!("loop-{number}")).stack_size(STACK).spawn(serve)?;
        let runtime = told.recv().map_err(io::Error::other)??;
        Ok(Self { runtime, connections: Arc::default(), thread: Some(thread) })
    }

    fn load(&self) -> usize {
        (Arc::strong_count(&self.connections) - 1) / CONNECTIONS_IN_A_ROW
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn connections_fill_the_loops_in_pairs_and_a_stop_drops_them() {
        let loops = EventLoops::new(3);
        let (tell, mut told) = tokio::sync::mpsc::unbounded_channel();
        let own = std::thread::current().id();
        let mut places = Vec::new();
        let held = Arc::new(());
        for _ in 0..9 {
            let (tell, held) = (tell.clone(), held.clone());
            loops.spawn(async move {
                let _held = held;
                tell.send(std::thread::current()).unwrap();
                std::future::pending().await
            });
            let thread = told.recv().await.unwrap();
            places.push(if thread.id() == own { "own".into() } else { thread.name().unwrap().to_owned() });
        }
        assert_eq!(places, ["own", "own", "loop-1", "loop-1", "loop-2", "loop-2", "own", "own", "loop-1"]);
        loops.answer().await;
        loops.stop().await;
        assert_eq!(Arc::strong_count(&held), 1 + 4);
    }
}
