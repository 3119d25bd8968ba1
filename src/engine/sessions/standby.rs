//! What lies between two of a session's shell commands: the end of the last shell, and the start of the next.

use std::time::Duration;

use tokio_util::task::AbortOnDropHandle;

use crate::engine::run::{CommandKind, SessionLink, SessionProcess};
use crate::engine::spec::Spec;
use crate::engine::tasks::Tasks;
use crate::sandbox::Command;

/// A shell that has replied has only its folder and variables left to write.
const EXIT_WITHIN: Duration = Duration::from_secs(10);

pub struct Standby {
    command: Command,
    task: AbortOnDropHandle<Option<Option<SessionProcess>>>,
}

impl Standby {
    /// Waits for the `last` shell to exit. If `starts_next`, it then starts one for the spec.
    pub fn new(
        tasks: &Tasks,
        link: &SessionLink,
        last: Option<SessionProcess>,
        spec: &Spec,
        starts_next: bool,
    ) -> Self {
        let link = link.clone();
        let next = starts_next.then(|| spec.session_command());
        let task = tasks.spawn_until_closing(async move {
            if let Some(last) = last {
                let _ = tokio::time::timeout(EXIT_WITHIN, last.close()).await;
            }
            let mut process = SessionProcess::start(&link, next?, CommandKind::Shell).await.ok()?;
            process.becomes_ready().await.ok()?.then_some(process)
        });
        Self { command: spec.command.clone(), task: AbortOnDropHandle::new(task) }
    }

    /// The next shell, if there is one that suits. It has seen no command, so another can take its place.
    pub async fn take(self, spec: &Spec) -> Option<SessionProcess> {
        let process = self.task.await.ok()???;
        (self.command == spec.command && !process.is_dead()).then_some(process)
    }
}
