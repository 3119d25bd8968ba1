//! A bounded part of a file, chosen by bytes or by lines.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Range {
    Bytes {
        offset: u64,
        length: u64,
    },
    /// Counted from 1, with both ends included.
    Lines {
        first: u64,
        last: u64,
    },
}

pub struct Excerpt {
    pub bytes: Vec<u8>,
    pub offset: u64,
    /// Of the whole file.
    pub size: u64,
    /// The range asked for more than fitted.
    pub cut: bool,
}

impl Range {
    pub const WHOLE: Self = Self::Bytes { offset: 0, length: u64::MAX };
}

impl Excerpt {
    /// At most `most` bytes. Lines that do not all fit are cut after a whole one, if there is one.
    pub fn read(file: &File, range: Range, most: usize) -> io::Result<Self> {
        let size = file.metadata()?.len();
        let mut bytes = Vec::new();
        let offset = if let Range::Bytes { offset, .. } = range { offset.min(size) } else { 0 };
        let mut reader = BufReader::with_capacity(64 << 10, file);
        reader.seek(SeekFrom::Start(offset))?;
        // A run may be making the file longer as fast as we read it.
        let mut reader = reader.take(size - offset);
        let (skipped, lines, length) = match range {
            Range::Bytes { length, .. } => (0, u64::MAX, length),
            Range::Lines { first, last } => (first - 1, last - (first - 1), u64::MAX),
        };
        for _ in 0..skipped {
            if reader.skip_until(b'\n')? == 0 {
                break;
            }
        }
        let offset = size - reader.limit();
        let mut reader = reader.take(length.min(most as u64 + 1));
        for _ in 0..lines {
            if reader.read_until(b'\n', &mut bytes)? == 0 {
                break;
            }
        }
        let cut = bytes.len() > most;
        bytes.truncate(most);
        if cut
            && let (Range::Lines { .. }, Some(end)) = (range, bytes.iter().rposition(|byte| *byte == b'\n'))
        {
            bytes.truncate(end + 1);
        }
        Ok(Self { bytes, offset, size, cut })
    }

    /// Where the rest of the file starts, if there is any.
    pub fn next_offset(&self) -> Option<u64> {
        Some(self.offset + self.bytes.len() as u64).filter(|end| *end < self.size)
    }

    /// The bytes as text, unless they are binary. A character that the range ends within is left for the next.
    pub fn text(&mut self) -> Option<&str> {
        if self.bytes.iter().any(|byte| matches!(byte, 0..=6 | 14..=26 | 28..=31)) {
            return None;
        }
        if let Err(error) = str::from_utf8(&self.bytes)
            && error.error_len().is_none()
            && error.valid_up_to() > 0
            && self.next_offset().is_some()
        {
            self.bytes.truncate(error.valid_up_to());
        }
        str::from_utf8(&self.bytes).ok()
    }

    /// The media type, if this starts a picture of a kind that models can see.
    pub fn image_type(&self) -> Option<&'static str> {
        match self.bytes[..] {
            [0x89, b'P', b'N', b'G', b'\r', b'\n', 0x1a, b'\n', ..] => Some("image/png"),
            [0xff, 0xd8, 0xff, ..] => Some("image/jpeg"),
            [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] => Some("image/gif"),
            [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Some("image/webp"),
            _ => None,
        }
    }
}
