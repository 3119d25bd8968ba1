//! `GET` and `POST /files`, both streamed.

use std::io::{self, Write};
use std::path::Path;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::http::request::Parts;
use axum::http::{HeaderMap, Method, header};
use axum::response::IntoResponse;
use bytes::Bytes;
use flate2::write::MultiGzDecoder;
use futures_util::{Stream, StreamExt, stream};
use serde_json::{Value, json};

use super::address::header_text;
use super::error::{E2bError, E2bResult, parse_query};
use super::filesystem::{METADATA, name_of};
use super::sandbox::{E2bSandbox, resolve_path};
use super::signature::FileQuery;
use crate::store::{Attributes, EntryWriter};

/// A file of up to this size is touched only once all of it has come.
const BATCH: usize = 1 << 20;

/// Of the headers of a form's part, and whatever else lies between two files.
const MAX_BETWEEN_FILES: usize = 1 << 20;

const MAX_FILES: usize = 10_000;

/// `patience` is for each piece of an upload.
pub async fn serve(sandbox: &E2bSandbox, request: &Parts, body: Body, patience: Duration) -> E2bResult {
    let query: FileQuery = parse_query(&request.uri)?;
    sandbox.check_user(query.username.as_deref())?;
    let path = query.path.as_deref().map(resolve_path).transpose()?;
    let no_path = || E2bError::invalid("the query must have a `path`");
    match request.method {
        Method::GET | Method::HEAD => download(sandbox, &path.ok_or_else(no_path)?).await,
        Method::POST => {
            let upload = FileUpload::new(sandbox, &request.headers)?;
            let pieces = pieces(body, patience);
            let written = match header_text(&request.headers, "content-type").map(multer::parse_boundary) {
                Some(Ok(boundary)) => upload.write_form(path.as_deref(), boundary, pieces).await?,
                _ => vec![upload.write(&path.ok_or_else(no_path)?, pieces).await?],
            };
            Ok(Json(written).into_response())
        }
        _ => Err(E2bError::invalid("/files takes GET and POST")),
    }
}

async fn download(sandbox: &E2bSandbox, path: &Path) -> E2bResult {
    let file = sandbox.session.open_file(path).await?;
    let name = crate::tools::files::escape(name_of(path).as_ref());
    // Under `E2B_SANDBOX_URL` this is the dashboard's origin, so no browser may run it.
    let headers = [
        (header::CONTENT_TYPE, "application/octet-stream".into()),
        (header::CONTENT_DISPOSITION, format!("attachment; filename*=UTF-8''{name}")),
        (header::CONTENT_LENGTH, file.size.to_string()),
    ];
    let chunks = stream::unfold(file, async |mut file| Some((file.next_chunk().await.transpose()?, file)));
    Ok((headers, Body::from_stream(chunks)).into_response())
}

fn pieces(body: Body, patience: Duration) -> impl Stream<Item = io::Result<Bytes>> + Send + Unpin {
    Box::pin(stream::unfold(body.into_data_stream(), move |mut body| async move {
        // The parser of forms takes all that is ready at once, and can fail if that includes the end.
        tokio::task::yield_now().await;
        let piece = match tokio::time::timeout(patience, body.next()).await {
            Ok(piece) => piece?.map_err(io::Error::other),
            Err(_) => Err(io::ErrorKind::TimedOut.into()),
        };
        Some((piece, body))
    }))
}

fn unreadable(why: impl std::fmt::Display) -> E2bError {
    E2bError::invalid(format!("cannot read the upload: {:.300}", why.to_string()))
}

struct FileUpload<'a> {
    sandbox: &'a E2bSandbox,
    metadata: Attributes,
    is_gzip: bool,
}

enum UploadSink {
    Plain(EntryWriter),
    Gzip(Box<MultiGzDecoder<EntryWriter>>),
}

impl UploadSink {
    /// Blocks.
    fn write(&mut self, bytes: &[u8], is_last: bool) -> io::Result<()> {
        match self {
            Self::Plain(file) => file.write_all(bytes),
            Self::Gzip(decoder) if is_last => decoder.write_all(bytes).and_then(|()| decoder.try_finish()),
            Self::Gzip(decoder) => decoder.write_all(bytes),
        }
    }
}

impl<'a> FileUpload<'a> {
    fn new(sandbox: &'a E2bSandbox, headers: &HeaderMap) -> E2bResult<Self> {
        let is_gzip = match header_text(headers, "content-encoding") {
            None | Some("identity") => false,
            Some("gzip") => true,
            Some(other) => return Err(E2bError::not_supported(format!("the encoding `{other:.32}`"))),
        };
        let metadata = headers.iter().filter_map(|(name, value)| {
            Some((name.as_str().strip_prefix("x-metadata-")?.into(), value.to_str().ok()?.into()))
        });
        Ok(Self { sandbox, metadata: metadata.collect(), is_gzip })
    }

    /// With a `path` the form has one file. Otherwise each part's file name is its path.
    async fn write_form(
        &self,
        path: Option<&Path>,
        boundary: String,
        pieces: impl Stream<Item = io::Result<Bytes>> + Send,
    ) -> E2bResult<Vec<Value>> {
        if self.is_gzip {
            return Err(E2bError::not_supported("a compressed form; send the file as the whole body"));
        }
        // The parser would keep any amount while it looks for the end of a part's headers.
        let unparsed = AtomicUsize::new(0);
        let pieces = pieces.map(|piece| match piece {
            Ok(piece) if unparsed.fetch_add(piece.len(), Relaxed) > MAX_BETWEEN_FILES => {
                Err(io::Error::other("a part's headers are too long"))
            }
            piece => piece,
        });
        let mut form = multer::Multipart::new(pieces, boundary);
        let mut written = Vec::new();
        while let Some(part) = form.next_field().await.map_err(unreadable)? {
            if written.len() >= if path.is_some() { 1 } else { MAX_FILES } {
                return Err(E2bError::invalid(format!(
                    "this upload can have at most {} files",
                    written.len()
                )));
            }
            if part.name() != Some("file") {
                continue;
            }
            let path = match (path, part.file_name()) {
                (Some(path), _) => path.into(),
                // That is how a form spells a quotation mark.
                (None, Some(name)) => resolve_path(&name.replace("%22", "\""))?,
                (None, None) => return Err(E2bError::invalid("a file of the upload has no name")),
            };
            unparsed.store(0, Relaxed);
            let content =
                part.inspect(|_| unparsed.store(0, Relaxed)).map(|piece| piece.map_err(io::Error::other));
            written.push(self.write(&path, Box::pin(content)).await?);
        }
        Ok(written)
    }

    async fn write(
        &self,
        path: &Path,
        mut pieces: impl Stream<Item = io::Result<Bytes>> + Unpin,
    ) -> E2bResult<Value> {
        let session = &self.sandbox.session;
        let mut open = None;
        loop {
            let mut batch = Vec::new();
            while batch.len() <= BATCH
                && let Some(piece) = pieces.next().await
            {
                batch.extend_from_slice(&piece.map_err(unreadable)?);
            }
            let is_last = batch.len() <= BATCH;
            let mut sink = match open {
                Some(sink) => sink,
                None => match session.create_file(path, METADATA, self.metadata.clone()).await? {
                    file if self.is_gzip => UploadSink::Gzip(MultiGzDecoder::new(file).into()),
                    file => UploadSink::Plain(file),
                },
            };
            open = Some(
                session.continue_writing(path, move || sink.write(&batch, is_last).map(|()| sink)).await?,
            );
            if is_last {
                let path_text = path.to_string_lossy();
                return Ok(
                    json!({ "name": name_of(path), "type": "file", "path": path_text, "metadata": self.metadata }),
                );
            }
        }
    }
}
