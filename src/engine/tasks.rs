//! Work that goes on in the background, and that a shutdown waits for.

use std::time::Duration;

use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

#[derive(Clone, Default)]
pub struct Tasks {
    pub tracker: TaskTracker,
    /// Tells the work to finish now.
    pub closing: CancellationToken,
}

impl Tasks {
    /// For work that is seen through.
    pub fn spawn<T: Send + 'static>(&self, work: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
        self.tracker.spawn(work)
    }

    /// For work that a shutdown drops.
    pub fn spawn_until_closing<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<Option<T>> {
        self.spawn(self.closing.clone().run_until_cancelled_owned(work))
    }

    /// Does `work` after `delay`, or at once at a shutdown.
    pub fn spawn_after(&self, delay: Duration, work: impl Future<Output = ()> + Send + 'static) {
        let closing = self.closing.clone();
        self.spawn(async move {
            closing.run_until_cancelled(tokio::time::sleep(delay)).await;
            work.await;
        });
    }

    pub async fn finish(&self) {
        self.closing.cancel();
        self.tracker.close();
        self.tracker.wait().await;
    }
}
