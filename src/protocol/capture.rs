//! Keeps the head and the tail of a stream of any length.

use std::collections::VecDeque;

use super::redraws::Redraws;

/// Of a stream that is searched for redraws.
const MAX_FOLDED: u64 = 32 << 20;

/// Fewer redraws do no harm.
const MIN_REDRAWS: u64 = 20;

/// Standard output may be records that end in carriage returns, so without a percentage it stays whole up to this size.
const MAX_KEPT_AS_DATA: usize = 16 << 10;

#[derive(Clone, Default)]
pub struct Capture {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    half: usize,
    left_out: u64,
    folding: Folding,
}

/// The same stream without the redraws of progress bars, which could push all else out of the head and the tail.
#[derive(Clone, Default)]
enum Folding {
    /// No carriage return has come yet.
    #[default]
    NotBegun,
    Under(Box<(Redraws, Capture)>),
    /// The stream is binary, or too long to search.
    Abandoned,
}

impl Capture {
    pub fn new(limit: u64) -> Self {
        Self { half: limit.div_ceil(2) as usize, ..Self::default() }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.fold(bytes);
        self.push_exact(bytes);
    }

    fn fold(&mut self, bytes: &[u8]) {
        if self.left_out > MAX_FOLDED {
            self.folding = Folding::Abandoned;
        }
        if matches!(self.folding, Folding::NotBegun) && memchr::memchr(b'\r', bytes).is_some() {
            self.folding = Folding::Under(Box::new((Redraws::default(), self.clone())));
        }
        let Folding::Under(under) = &mut self.folding else { return };
        let (redraws, folded) = &mut **under;
        match memchr::memchr(0, bytes) {
            Some(_) => self.folding = Folding::Abandoned,
            None => redraws.push(bytes, &mut |kept| folded.push_exact(kept)),
        }
    }

    /// Keeps only the last frame of each progress bar. Returns how many it has dropped.
    pub fn drop_redraws(&mut self, may_be_data: bool) -> u64 {
        let Folding::Under(under) = std::mem::take(&mut self.folding) else { return 0 };
        let (mut redraws, mut folded) = *under;
        redraws.flush(&mut |kept| folded.push_exact(kept));
        let is_data =
            may_be_data && !redraws.had_percent && self.left_out == 0 && self.size() <= MAX_KEPT_AS_DATA;
        if redraws.dropped < MIN_REDRAWS || is_data {
            return 0;
        }
        *self = folded;
        redraws.dropped
    }

    fn push_exact(&mut self, bytes: &[u8]) {
        let (head, rest) = bytes.split_at(bytes.len().min(self.half - self.head.len()));
        self.head.extend(head);
        let (passed, kept) = rest.split_at(rest.len().saturating_sub(self.half));
        let excess = (self.tail.len() + kept.len()).saturating_sub(self.half);
        self.tail.drain(..excess);
        self.tail.extend(kept);
        self.left_out += (excess + passed.len()) as u64;
    }

    /// Makes it as if `earlier` had come first.
    pub fn prepend(&mut self, earlier: Self) {
        if earlier.size() == 0 {
            return;
        }
        let limit = 2 * self.half.max(earlier.half) as u64;
        for Self { head, mut tail, left_out, .. } in [earlier, std::mem::replace(self, Self::new(limit))] {
            self.push(&head);
            self.left_out += left_out;
            self.push(tail.make_contiguous());
        }
    }

    /// How many bytes it holds.
    pub fn size(&self) -> usize {
        self.head.len() + self.tail.len()
    }

    /// As [`Self::finish`], for a text that may itself have come from there, with `earlier` bytes left out.
    pub fn cut(text: &str, earlier: u64, limit: u64) -> (String, u64) {
        let mut capture = Self::new(limit);
        capture.push_exact(text.as_bytes());
        if earlier > 0 {
            capture.left_out = (capture.left_out + earlier).saturating_sub(marker(earlier).len() as u64);
        }
        capture.finish()
    }

    /// Takes what it holds, if that starts with `magic`. Returns it if nothing was left out.
    pub fn take_binary(&mut self, magic: &[u8]) -> Option<Vec<u8>> {
        let taken = self.head.starts_with(magic).then(|| std::mem::replace(self, Self::new(2)))?;
        (taken.left_out == 0).then(|| taken.head.into_iter().chain(taken.tail).collect())
    }

    /// The text, and how many bytes it leaves out. Bytes that are not UTF-8 become U+FFFD.
    pub fn finish(mut self) -> (String, u64) {
        if self.left_out > 0 {
            // Drop the halves of the characters that the cuts went through.
            let is_continuation = |byte: &&u8| **byte & 0xc0 == 0x80;
            let orphans = self.tail.iter().take(3).take_while(is_continuation).count();
            let unfinished = self.head.utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len());
            self.tail.drain(..orphans);
            self.head.truncate(self.head.len() - unfinished);
            self.left_out += (orphans + unfinished) as u64;
            self.head.extend(marker(self.left_out).bytes());
        }
        self.head.extend(self.tail);
        let text = String::from_utf8(self.head);
        (text.unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned()), self.left_out)
    }
}

fn marker(left_out: u64) -> String {
    format!("\n[... {left_out} bytes left out ...]\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_cut_of_any_chunks_keeps_whole_characters_and_counts_the_rest() {
        let text = "aé€😀".repeat(9);
        for (limit, chunk) in (1..100).flat_map(|limit| [(limit, 1), (limit, 7), (limit, 200)]) {
            let mut capture = Capture::new(limit);
            text.as_bytes().chunks(chunk).for_each(|bytes| capture.push(bytes));
            let (kept, left_out) = capture.finish();
            let (head, tail) =
                kept.split_once(&format!("\n[... {left_out} bytes left out ...]\n")).unwrap_or((&kept, ""));
            assert!(text.starts_with(head) && text.ends_with(tail), "{kept:?}");
            assert_eq!(head.len() + tail.len() + left_out as usize, text.len());
            assert_eq!(left_out == 0, limit as usize + 1 >= text.len());
        }
    }
}
