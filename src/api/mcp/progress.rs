//! Tells a client that gave a progress token what its call prints and is busy with, which also keeps it from giving up.

use std::time::Duration;

use rmcp::RoleServer;
use rmcp::model::{NotificationMetaObject, ProgressNotificationParam, ProgressToken};
use rmcp::service::RequestContext;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout};

use crate::engine::Progress;
use crate::protocol::{LIVE_OUTPUT, RUNNING};
use crate::tools::{OutputFeed, OutputPiece};

/// The key in a notification's `_meta` which says that its message is output, and of which stream.
const STREAM: &str = "sandboxd/stream";

const HEARTBEAT: Duration = Duration::from_secs(1);

/// The TypeScript SDK fails on a notification that it reads together with the reply, so the reply keeps this far behind.
const GAP_BEFORE_REPLY: Duration = Duration::from_millis(20);

pub async fn with_progress<F: Future>(
    context: &RequestContext<RoleServer>,
    call: impl FnOnce(Progress, Option<OutputFeed>) -> F,
) -> F::Output {
    let token = context.meta.get_progress_token();
    let reporting = token.map(|token| (token, watch::Sender::new(RUNNING.to_owned()), OutputFeed::default()));
    let wants_output = context.meta.get(LIVE_OUTPUT).is_none_or(|wanted| *wanted != false);
    let progress = Progress(reporting.as_ref().map(|(_, tell, _)| tell.clone()));
    let feed = reporting.as_ref().map(|(.., feed)| feed);
    let answering = async {
        let _ending = feed.map(OutputFeed::end_on_drop);
        call(progress, feed.filter(|_| wants_output).cloned()).await
    };
    let reporting = async {
        if let Some((token, tell, feed)) = &reporting {
            context.ct.run_until_cancelled(Box::pin(report(context, token, tell.subscribe(), feed))).await;
        }
    };
    tokio::join!(answering, reporting).0
}

/// Ends once the call has, and its output has been sent.
async fn report(
    context: &RequestContext<RoleServer>,
    token: &ProgressToken,
    mut activity: watch::Receiver<String>,
    feed: &OutputFeed,
) {
    let mut steps = 0.0;
    let mut last_sent = None;
    loop {
        let mut notification = ProgressNotificationParam::new(token.clone(), steps + 1.0);
        tokio::select! {
            biased;
            piece = feed.next() => {
                // A call that ends before its first notification has only its reply.
                let Some(OutputPiece { stream, text }) = piece.filter(|_| last_sent.is_some() || !feed.has_ended()) else {
                    break;
                };
                notification.message = Some(text);
                notification.meta.get_or_insert_with(NotificationMetaObject::new).insert(STREAM.into(), stream.into());
            }
            _ = timeout(HEARTBEAT, activity.changed()) => {
                notification.message = Some(activity.borrow_and_update().clone());
            }
        }
        steps += 1.0;
        // The run's own ending will tell if the client has gone.
        let _ = context.peer.notify_progress(notification).await;
        last_sent = Some(Instant::now());
    }
    if let Some(sent) = last_sent.filter(|sent| sent.elapsed() < GAP_BEFORE_REPLY) {
        sleep_until(sent + GAP_BEFORE_REPLY).await;
    }
}
