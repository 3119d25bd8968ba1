//! `sandboxctl image`, on the engine's side.

use std::os::fd::AsFd;

use tokio::net::unix::OwnedWriteHalf;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::replies::send;
use crate::engine::{Caller, Engine, ImportEvent};
use crate::error::Result;
use crate::protocol::{ControlReply, ImageReply, ImageRequest};

pub async fn answer(
    engine: &Engine,
    caller: &Caller,
    request: ImageRequest,
    writer: &OwnedWriteHalf,
    gone: &CancellationToken,
) -> Result<ImageReply> {
    let images = engine.images(caller)?;
    match request {
        ImageRequest::List => Ok(ImageReply::Listed(images.list().await)),
        ImageRequest::Remove { name, force } => {
            images.remove(name, force).await.map(|()| ImageReply::Removed)
        }
        ImageRequest::Import { name, digest } => {
            let (tell, mut events) = mpsc::channel(1);
            let pass_on = async {
                while let Some(event) = events.recv().await {
                    let (reply, pipe) = match event {
                        ImportEvent::Started(pipe) => (ImageReply::Pipe, Some(pipe)),
                        ImportEvent::Activity(text) => (ImageReply::Activity(text), None),
                    };
                    let fds = Vec::from_iter(pipe.as_ref().map(AsFd::as_fd));
                    send(writer, &ControlReply::Images(Ok(reply)), &fds).await;
                }
            };
            tokio::join!(images.import(name, digest, tell, gone), pass_on).0.map(ImageReply::Imported)
        }
    }
}
