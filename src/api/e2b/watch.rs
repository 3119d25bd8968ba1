//! The watches of `filesystem.Filesystem`: as a stream, or polled.

use std::sync::Arc;

use axum::http::HeaderMap;
use axum::response::Response;
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};

use super::connect::{only_message, stream_reply};
use super::error::{E2bError, E2bResult, parse};
use super::filesystem::{METADATA, entry};
use super::sandbox::{E2bSandbox, resolve_path};
use crate::engine::{FolderChange, FolderChangeKind, HeldWatch};
use crate::store::random_text;

/// Between two looks, so that code which writes without end cannot keep the engine busy.
const PAUSE: std::time::Duration = std::time::Duration::from_millis(5);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WatchCall {
    path: String,
    recursive: bool,
    include_entry: bool,
    watcher_id: String,
}

async fn begin(sandbox: &E2bSandbox, call: WatchCall) -> E2bResult<HeldWatch> {
    let path = resolve_path(&call.path)?;
    Ok(sandbox.session.watch_folder(&path, call.recursive, call.include_entry.then_some(METADATA)).await?)
}

pub async fn follow(sandbox: &E2bSandbox, headers: &HeaderMap, body: &[u8]) -> Response {
    let watch = async { begin(sandbox, only_message(body)?).await }.await;
    let session = sandbox.session.clone();
    let messages = watch.map(|watch| {
        let batches = stream::unfold((watch, session), async |(watch, session)| {
            tokio::time::sleep(PAUSE).await;
            let batch = tokio::select! {
                biased;
                () = session.closed() => Err(E2bError::sandbox_ended()),
                () = watch.changed() => watch.take().await.map_err(E2bError::from),
            };
            let message = |change| Ok(json!({ "filesystem": event(change) }));
            let batch =
                batch.map_or_else(|error| vec![Err(error)], |all| all.into_iter().map(message).collect());
            Some((stream::iter(batch), (watch, session)))
        });
        stream::iter([Ok(json!({ "start": {} }))]).chain(batches.flatten())
    });
    stream_reply(headers, json!({ "keepalive": {} }), messages)
}

pub async fn poll(sandbox: &E2bSandbox, method: &str, body: &[u8]) -> E2bResult<Value> {
    let call: WatchCall = parse(body)?;
    if method == "CreateWatcher" {
        let watch = Arc::new(begin(sandbox, call).await?);
        let id = random_text();
        sandbox.watches.lock().insert(id.clone(), watch);
        return Ok(json!({ "watcherId": id }));
    }
    let unknown = || E2bError::not_found(format!("there is no watcher `{:.64}`", call.watcher_id));
    if method == "RemoveWatcher" {
        return sandbox.watches.lock().remove(&call.watcher_id).map(|_| json!({})).ok_or_else(unknown);
    }
    let watch = sandbox.watches.lock().get(&call.watcher_id).cloned().ok_or_else(unknown)?;
    Ok(json!({ "events": Vec::from_iter(watch.take().await?.into_iter().map(event)) }))
}

fn event(change: FolderChange) -> Value {
    let kind = match change.kind {
        FolderChangeKind::Created => "EVENT_TYPE_CREATE",
        FolderChangeKind::Written => "EVENT_TYPE_WRITE",
        FolderChangeKind::Removed => "EVENT_TYPE_REMOVE",
        FolderChangeKind::MovedAway => "EVENT_TYPE_RENAME",
        FolderChangeKind::AttributesChanged => "EVENT_TYPE_CHMOD",
    };
    json!({ "name": change.name.to_string_lossy(), "type": kind, "entry": change.facts.as_ref().map(entry) })
}
