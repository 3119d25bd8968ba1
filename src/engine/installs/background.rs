//! Installs go on when their calls are cancelled, since clients give up sooner than a large install ends.
//!
//! A call that wants what is under way joins it. All end with the engine.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::watch;

use super::installer::Installer;
use crate::engine::admission::{Grant, Progress};
use crate::error::{Error, Result};

/// The installs under way that end in a `T`, by a key that covers the caller and all that it asked for.
pub struct Background<T>(Arc<Mutex<HashMap<String, InstallTask<T>>>>);

#[derive(Clone)]
struct InstallTask<T> {
    progress: watch::Receiver<String>,
    result: watch::Receiver<Option<T>>,
}

impl<T> Default for Background<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T: Clone + Send + Sync + 'static> Background<T> {
    /// Waits for the task with this `key`. If there is none, starts `work` with a copy of the grant.
    pub async fn run<F: Future<Output = T> + Send + 'static>(
        &self,
        key: String,
        installer: &Installer,
        grant: &Grant,
        work: impl FnOnce(Grant) -> F,
    ) -> Result<T> {
        let running = self.0.lock().get(&key).cloned();
        if let Some(task) = running {
            return task.join(&grant.progress).await;
        }
        let turn = installer.take_turn(grant).await;
        let tasks = &installer.host.tasks;
        let start = |key: &String| {
            let (report, progress) = watch::channel(String::new());
            let (finish, result) = watch::channel(None);
            // A task of its own, so that the entry also goes after a panic.
            let work =
                tasks.spawn_until_closing(work(Grant { progress: Progress(Some(report)), ..grant.clone() }));
            let under_way = self.0.clone();
            let key = key.clone();
            tasks.spawn(async move {
                let result = work.await.ok().flatten();
                under_way.lock().remove(&key);
                drop(turn);
                finish.send_replace(result);
            });
            InstallTask { progress, result }
        };
        let task = self.0.lock().entry(key).or_insert_with_key(start).clone();
        task.join(&grant.progress).await
    }
}

impl<T: Clone> InstallTask<T> {
    async fn join(mut self, progress: &Progress) -> Result<T> {
        // The entry's receivers have seen nothing, so a call that joins late first hears the latest activity.
        while self.progress.changed().await.is_ok() {
            progress.say(self.progress.borrow().clone());
        }
        let result = self.result.wait_for(Option::is_some).await.ok().and_then(|result| result.clone());
        result.ok_or_else(|| Error::new("the install was cut short"))
    }
}
