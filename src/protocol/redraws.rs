//! Leaves out the frames of a progress bar that a later frame has drawn over.
//!
//! A frame is text that ends in a lone carriage return. It is dropped only if the next one looks like it, so a message
//! among the frames stays.

/// No progress bar is longer.
const MAX_FRAME: usize = 1024;

/// A bar's next frame may have so many letters fewer, as when a unit or a label changes.
const MAX_LETTERS_LOST: usize = 6;

#[derive(Clone, Default)]
pub struct Redraws {
    /// The last whole frame, while it is not known what follows it.
    held: Vec<u8>,
    /// The line or frame that has not ended yet.
    open: Vec<u8>,
    after_return: bool,
    pub dropped: u64,
    /// Whether a dropped frame had a percentage.
    pub had_percent: bool,
}

impl Redraws {
    /// Passes what stays of `bytes` to `keep`.
    pub fn push(&mut self, mut bytes: &[u8], keep: &mut impl FnMut(&[u8])) {
        while let Some(first) = bytes.first() {
            if std::mem::take(&mut self.after_return) && *first != b'\n' {
                self.open.pop();
                self.end_frame(keep);
            }
            let end = memchr::memchr2(b'\r', b'\n', bytes).map_or(bytes.len(), |at| at + 1);
            let (piece, rest) = bytes.split_at(end);
            self.open.extend(piece);
            self.after_return = piece.ends_with(b"\r");
            if piece.ends_with(b"\n") || self.open.len() > MAX_FRAME {
                self.flush(keep);
            }
            bytes = rest;
        }
    }

    /// Passes on all that it holds.
    pub fn flush(&mut self, keep: &mut impl FnMut(&[u8])) {
        self.release_held(keep);
        keep(&self.open);
        self.open.clear();
        self.after_return = false;
    }

    fn end_frame(&mut self, keep: &mut impl FnMut(&[u8])) {
        // Blanks only wipe the line.
        if !self.open.trim_ascii().is_empty() {
            self.release_held(keep);
            std::mem::swap(&mut self.held, &mut self.open);
        }
        self.open.clear();
    }

    /// Drops the held frame if the open one takes its place, and else keeps it as a line.
    fn release_held(&mut self, keep: &mut impl FnMut(&[u8])) {
        if self.held.is_empty() {
            return;
        }
        if is_redrawn_by(&self.held, &self.open) {
            self.dropped += 1;
            self.had_percent |= self.held.contains(&b'%');
        } else {
            keep(&self.held);
            if !self.open.trim_ascii().is_empty() {
                keep(b"\n");
            }
        }
        self.held.clear();
    }
}

fn is_redrawn_by(frame: &[u8], next: &[u8]) -> bool {
    let letters = |text: &[u8]| Vec::from_iter(text.iter().copied().filter(u8::is_ascii_alphabetic));
    if next.trim_ascii().is_empty() {
        return false;
    }
    let (own, following) = (letters(frame), letters(next));
    let have_percent = frame.contains(&b'%') && next.contains(&b'%');
    following.starts_with(&own) || have_percent && own.len() <= following.len() + MAX_LETTERS_LOST
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_frames_that_are_drawn_over_are_dropped_in_any_chunks() {
        for (printed, kept) in [
            ("\r1%\r2%\r3%\n", "3%\n"),
            ("step 1\rstep 2\r\ndone", "step 2\r\ndone"),
            ("\r1%\r2%Warning: x\n\r3%\r4%", "2%Warning: x\n4%"),
            ("\r1%\r2% the disk is slow\r3%\r4%\n", "2% the disk is slow\n4%\n"),
            ("\rat 1%\r     \rnote\n\rat 2%\r  \r", "at 1%\nnote\nat 2%  \r"),
            ("a,b\r\n1,2\r\n", "a,b\r\n1,2\r\n"),
        ] {
            for size in [1, 2, 100] {
                let (mut redraws, mut out) = (Redraws::default(), Vec::<u8>::new());
                let mut keep = |bytes: &[u8]| out.extend(bytes);
                printed.as_bytes().chunks(size).for_each(|chunk| redraws.push(chunk, &mut keep));
                redraws.flush(&mut keep);
                assert_eq!(String::from_utf8(out).unwrap(), kept);
            }
        }
    }
}
