//! Holds a run's output between the engine, which never waits, and a client that reads it as it comes.

use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::engine::{LiveOutput, Stream};
use crate::policy::Size;

/// Output gathers for this long, so that a program's many small writes are few messages.
const BATCH: Duration = Duration::from_millis(50);

/// As JSON it can take six times this, and the Python SDK refuses an event of over 1 MiB.
const MAX_PIECE: usize = 64 << 10;

/// It passes on at most the policy's `limits.output` of each stream, which also bounds what it holds.
#[derive(Clone, Default)]
pub struct OutputFeed(Arc<FeedState>);

#[derive(Default)]
struct FeedState {
    streams: Mutex<Vec<StreamBuffer>>,
    arrived: Notify,
    ended: CancellationToken,
}

struct StreamBuffer {
    stream: Stream,
    unread: BytesMut,
    /// When `unread` is to be passed on. `None` while it has no whole character.
    due: Option<Instant>,
    /// How many more bytes it takes. `None` once some were left out.
    room: Option<u64>,
}

pub struct OutputPiece {
    /// `stdout` or `stderr`.
    pub stream: &'static str,
    pub text: String,
}

impl OutputFeed {
    /// The engine's end.
    pub fn sink(&self, limit: Size) -> LiveOutput {
        let state = self.0.clone();
        let empty = |stream| StreamBuffer { stream, unread: BytesMut::new(), due: None, room: Some(limit.0) };
        *state.streams.lock() = [Stream::Stdout, Stream::Stderr].map(empty).into();
        LiveOutput::to(move |stream, bytes| {
            let mut streams = state.streams.lock();
            let buffer = streams.iter_mut().find(|buffer| buffer.stream == stream).expect("it has both");
            if buffer.push(bytes, limit) && buffer.due.is_none() {
                buffer.due = Some(Instant::now() + BATCH);
                state.arrived.notify_one();
            }
        })
    }

    /// No more output comes once this is dropped.
    pub fn end_on_drop(&self) -> DropGuard {
        self.0.ended.clone().drop_guard()
    }

    pub fn has_ended(&self) -> bool {
        self.0.ended.is_cancelled()
    }

    /// `None` after the last piece. Safe to cancel.
    pub async fn next(&self) -> Option<OutputPiece> {
        loop {
            let has_ended = self.has_ended();
            let due = {
                let mut streams = self.0.streams.lock();
                let waiting = |buffer: &&mut StreamBuffer| {
                    buffer.due.is_some() || has_ended && !buffer.unread.is_empty()
                };
                match streams.iter_mut().filter(waiting).min_by_key(|buffer| buffer.due) {
                    Some(buffer) if has_ended || buffer.due <= Some(Instant::now()) => {
                        match buffer.take(has_ended) {
                            Some(piece) => return Some(piece),
                            None => continue,
                        }
                    }
                    None if has_ended => return None,
                    first => first.and_then(|buffer| buffer.due),
                }
            };
            match due {
                Some(due) => self.0.ended.run_until_cancelled(sleep_until(due)).await,
                None => self.0.ended.run_until_cancelled(self.0.arrived.notified()).await,
            };
        }
    }
}

impl StreamBuffer {
    /// False if it takes no more.
    fn push(&mut self, bytes: &[u8], limit: Size) -> bool {
        let Some(room) = self.room else { return false };
        self.room = room.checked_sub(bytes.len() as u64);
        if self.room.is_some() {
            self.unread.extend_from_slice(bytes);
        } else {
            self.unread.extend_from_slice(&bytes[..room as usize]);
            self.unread.truncate(whole_characters(&self.unread));
            self.unread
                .extend_from_slice(format!("\n[... output past {limit} is left out ...]\n").as_bytes());
        }
        true
    }

    /// Bytes that are not UTF-8 become U+FFFD, as in the result.
    fn take(&mut self, has_ended: bool) -> Option<OutputPiece> {
        let is_all = self.unread.len() <= MAX_PIECE;
        let most = &self.unread[..self.unread.len().min(MAX_PIECE)];
        let length = if is_all && has_ended { most.len() } else { whole_characters(most) };
        if is_all {
            self.due = None;
        }
        let stream = match self.stream {
            Stream::Stdout => "stdout",
            Stream::Stderr => "stderr",
        };
        let text = String::from_utf8_lossy(&self.unread.split_to(length)).into_owned();
        (!text.is_empty()).then_some(OutputPiece { stream, text })
    }
}

/// The length of `bytes` without the start of a character at their end.
fn whole_characters(bytes: &[u8]) -> usize {
    let is_unfinished = |start: &usize| {
        str::from_utf8(&bytes[*start..])
            .is_err_and(|error| error.valid_up_to() == 0 && error.error_len().is_none())
    };
    (bytes.len().saturating_sub(3)..bytes.len()).find(is_unfinished).unwrap_or(bytes.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_add_up_to_the_whole_text_wherever_chunks_end() {
        let mut random = fastrand::Rng::with_seed(3);
        let parts: [&[u8]; 6] = [b"a", "é".as_bytes(), "€".as_bytes(), "😀".as_bytes(), b"\xff", b"\xf0\x9f"];
        for longest_chunk in [2, 7, 3 * MAX_PIECE] {
            let bytes = Vec::from_iter((0..60_000).flat_map(|_| parts[random.usize(..6)]).copied());
            let mut buffer = StreamBuffer {
                stream: Stream::Stdout,
                unread: BytesMut::new(),
                due: None,
                room: Some(u64::MAX),
            };
            let mut text = String::new();
            let mut rest = &bytes[..];
            while !rest.is_empty() {
                let chunk = rest.split_off(..random.usize(1..=longest_chunk).min(rest.len())).unwrap();
                buffer.push(chunk, Size(u64::MAX));
                text.extend(buffer.take(false).map(|piece| piece.text));
            }
            text.extend(std::iter::from_fn(|| buffer.take(true)).map(|piece| piece.text));
            assert!(text == String::from_utf8_lossy(&bytes));
        }
    }
}
