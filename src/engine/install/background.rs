//! Installs go on when their calls are cancelled, since clients give up sooner than a large install ends.
//!
//! A call that wants what is under way joins it. Each caller has a few at a time, and all end with the engine.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

use crate::engine::settings::{Caller, Grant};
use crate::engine::{Core, Progress};
use crate::error::{Error, Result};

/// A further one waits, and is dropped if its call is cancelled meanwhile.
const MAX_INSTALLS_PER_CALLER: usize = 4;

/// Each caller's places for installs.
#[derive(Default)]
pub struct Places(Mutex<HashMap<String, Weak<Semaphore>>>);

impl Places {
    pub async fn take(&self, caller: &Caller, progress: &Progress) -> OwnedSemaphorePermit {
        let places = self.of(&caller.name);
        if places.available_permits() == 0 {
            progress.say("waiting for your other installs".into());
        }
        places.acquire_owned().await.expect("it is never closed")
    }

    fn of(&self, caller: &str) -> Arc<Semaphore> {
        let mut callers = self.0.lock().expect("not poisoned");
        callers.retain(|_, places| places.strong_count() > 0);
        callers.get(caller).and_then(Weak::upgrade).unwrap_or_else(|| {
            let places = Arc::new(Semaphore::new(MAX_INSTALLS_PER_CALLER));
            callers.insert(caller.into(), Arc::downgrade(&places));
            places
        })
    }
}

/// The installs under way that end in a `T`, by a key that covers the caller and all that it asked for.
pub struct Background<T>(Arc<Mutex<HashMap<String, Task<T>>>>);

#[derive(Clone)]
struct Task<T> {
    progress: watch::Receiver<String>,
    result: watch::Receiver<Option<T>>,
}

impl<T> Default for Background<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T: Clone + Send + Sync + 'static> Background<T> {
    /// Waits for the task with this `key`. If there is none, starts `work` with copies of the other arguments.
    pub async fn run<F: Future<Output = T> + Send + 'static>(
        &self,
        key: String,
        core: &Arc<Core>,
        caller: &Caller,
        grant: &Grant,
        work: impl FnOnce(Arc<Core>, Caller, Grant) -> F,
    ) -> Result<T> {
        let running = self.0.lock().expect("not poisoned").get(&key).cloned();
        if let Some(task) = running {
            return task.join(&grant.progress).await;
        }
        let place = core.attempts.places.take(caller, &grant.progress).await;
        let start = |key: &String| {
            let (report, progress) = watch::channel(String::new());
            let (finish, result) = watch::channel(None);
            let grant = Grant { progress: Progress(Some(report)), ..grant.clone() };
            let work =
                core.closing.clone().run_until_cancelled_owned(work(core.clone(), caller.clone(), grant));
            let (tasks, key) = (self.0.clone(), key.clone());
            // A task of its own, so that the entry also goes after a panic.
            let work = core.tasks.spawn(work);
            core.tasks.spawn(async move {
                let result = work.await.ok().flatten();
                tasks.lock().expect("not poisoned").remove(&key);
                drop(place);
                finish.send_replace(result);
            });
            Task { progress, result }
        };
        let task = self.0.lock().expect("not poisoned").entry(key).or_insert_with_key(start).clone();
        task.join(&grant.progress).await
    }
}

impl<T: Clone> Task<T> {
    async fn join(mut self, progress: &Progress) -> Result<T> {
        // The entry's receivers have seen nothing, so a call that joins late first hears the latest activity.
        while self.progress.changed().await.is_ok() {
            progress.say(self.progress.borrow().clone());
        }
        let result = self.result.wait_for(Option::is_some).await.ok().and_then(|result| result.clone());
        result.ok_or_else(|| Error::new("the install was cut short"))
    }
}
