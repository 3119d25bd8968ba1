//! Splits a socket into lines of bounded size.

use std::sync::Arc;

use bytes::Bytes;
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::unix::OwnedReadHalf;

use crate::connections::{Reservation, SMALL_REQUEST, Share};

pub const MAX_MESSAGE_BYTES: usize = 16 << 20;

const CHUNK: usize = 64 << 10;

pub enum Line {
    Whole(Vec<u8>),
    /// It was dropped, but for its request's id.
    TooLong(Option<Value>),
}

/// Where a client's messages come from.
pub trait LineSource: Send + 'static {
    /// Safe to cancel.
    fn next(&mut self) -> impl Future<Output = Option<Line>> + Send;

    /// What the client has in common with its caller's other connections.
    fn share(&self) -> &Arc<Share>;

    /// Keeps the last line's memory counted for longer than until the next is asked for.
    fn take_reservation(&mut self) -> Option<Reservation> {
        None
    }
}

impl LineSource for Lines {
    fn next(&mut self) -> impl Future<Output = Option<Line>> + Send {
        Lines::next(self)
    }

    fn share(&self) -> &Arc<Share> {
        &self.share
    }

    fn take_reservation(&mut self) -> Option<Reservation> {
        self.reservation.take()
    }
}

pub struct Lines {
    reader: BufReader<OwnedReadHalf>,
    partial: Vec<u8>,
    /// Present while the rest of a line that is too long goes by.
    skipping: Option<IdFinder>,
    /// What it has yet to see, and whether that ends the line.
    unsearched: (Bytes, bool),
    put_back: Option<Line>,
    share: Arc<Share>,
    /// For a large line.
    reservation: Option<Reservation>,
    /// A line that waits for its caller's turn.
    complete: Option<Line>,
}

impl Lines {
    pub fn with_share(socket: OwnedReadHalf, share: Arc<Share>) -> Self {
        Self {
            reader: BufReader::with_capacity(CHUNK, socket),
            partial: Vec::new(),
            skipping: None,
            unsearched: Default::default(),
            put_back: None,
            share,
            reservation: None,
            complete: None,
        }
    }

    pub fn put_back(&mut self, line: Line) {
        self.put_back = Some(line);
    }

    /// The next line, which at the end of input need not have a newline. Safe to cancel.
    pub async fn next(&mut self) -> Option<Line> {
        if let Some(line) = self.put_back.take() {
            return Some(line);
        }
        if self.complete.is_none() {
            self.complete = Some(self.read().await?);
        }
        self.share.take_turn().await;
        if let (Some(reservation), Some(Line::Whole(line))) = (&mut self.reservation, &self.complete) {
            reservation.shrink_to(line.len());
        }
        self.complete.take()
    }

    async fn read(&mut self) -> Option<Line> {
        loop {
            if let Some(finder) = &mut self.skipping {
                let (rest, is_last) = &mut self.unsearched;
                while !rest.is_empty() {
                    finder.feed(&rest.split_to(rest.len().min(CHUNK)));
                    tokio::task::yield_now().await;
                }
                *rest = Bytes::new();
                if *is_last {
                    return self.skipping.take().map(|finder| Line::TooLong(finder.id()));
                }
            }
            // A client that writes as fast as we read must not keep the thread.
            if self.partial.len() >= CHUNK {
                tokio::task::yield_now().await;
            }
            if self.partial.len() <= SMALL_REQUEST {
                self.reservation = None;
            } else if self.reservation.is_none() {
                self.reservation = Some(self.share.reserve(MAX_MESSAGE_BYTES).await);
            }
            let chunk = self.reader.fill_buf().await.unwrap_or_default();
            let at_end = chunk.is_empty();
            let taken = memchr::memchr(b'\n', chunk).map_or(chunk.len(), |end| end + 1);
            self.partial.extend_from_slice(&chunk[..taken]);
            self.reader.consume(taken);
            let complete = at_end || self.partial.ends_with(b"\n");
            if self.skipping.is_some() || self.partial.len() > MAX_MESSAGE_BYTES + usize::from(complete) {
                self.skipping.get_or_insert_default();
                self.unsearched = (std::mem::take(&mut self.partial).into(), complete);
            } else if complete {
                let line = std::mem::take(&mut self.partial);
                return if line.is_empty() { None } else { Some(Line::Whole(line)) };
            }
        }
    }
}

/// Finds the top-level `id` of a message that cannot be parsed, so that the client can match our error to it.
#[derive(Default)]
pub struct IdFinder {
    depth: usize,
    in_string: bool,
    escaped: bool,
    /// The start of the current top-level member.
    member: Vec<u8>,
    id: Option<Value>,
}

impl IdFinder {
    pub fn search(message: &[u8]) -> Option<Value> {
        let mut finder = Self::default();
        finder.feed(message);
        finder.id()
    }

    fn feed(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            match (self.in_string, byte) {
                (true, _) => {
                    self.in_string = self.escaped || byte != b'"';
                    self.escaped = !self.escaped && byte == b'\\';
                }
                (_, b'"') => self.in_string = true,
                (_, b'{' | b'[') => self.depth += 1,
                (_, b',' | b'}') if self.depth == 1 => {
                    self.end_member();
                    continue;
                }
                (_, b'}' | b']') => self.depth = self.depth.saturating_sub(1),
                _ => {}
            }
            if self.member.len() < 256 && self.depth == 1 && (self.in_string || byte != b'{') {
                self.member.push(byte);
            }
        }
    }

    fn end_member(&mut self) {
        let value = self
            .member
            .trim_ascii()
            .strip_prefix(b"\"id\"")
            .and_then(|rest| rest.trim_ascii().strip_prefix(b":"));
        let id = value.and_then(|text| serde_json::from_slice::<Value>(text).ok());
        self.id = id.filter(|id| id.is_string() || id.is_number()).or(self.id.take());
        self.member.clear();
    }

    fn id(self) -> Option<Value> {
        self.id
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_top_level_id_is_found_wherever_it_stands() {
        for (text, id) in [
            (r#"{"id": 7, "params": {"id": 8, "code": "\ud800"#, Some(7.into())),
            (r#"{"params": {"id": 8, "code": "\"id\": 9, }\\"}, "id" : "a,}"}"#, Some("a,}".into())),
            (r#"{"params": [{"id": 8}]}"#, None),
            ("not json", None),
        ] {
            let mut finder = IdFinder::default();
            text.as_bytes().chunks(3).for_each(|chunk| finder.feed(chunk));
            assert_eq!(finder.id(), id, "{text}");
        }
    }
}
