//! Compares an output with the expected one as it comes, so that none is too long to judge.

use std::sync::Arc;

/// No longer word is read as a number.
const MAX_NUMBER: usize = 1024;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum MatchRule {
    /// But for white space at the end of each line, and empty lines at the end.
    Trimmed,
    Exact,
    /// Word by word. Numbers may differ by this much, absolutely or relative to the expected one.
    Tolerance(f64),
}

#[derive(Clone)]
pub struct Matcher {
    comparison: MatchRule,
    /// Without what the comparison ignores.
    expected: Arc<[u8]>,
    /// How much of it has been matched.
    at: usize,
    differs: bool,
    /// The count of blanks since then, and whether they are the expected ones.
    blanks: (usize, bool),
    /// The unfinished word.
    word: Vec<u8>,
}

impl Matcher {
    /// Its work grows with the size of `expected`.
    pub fn new(comparison: MatchRule, expected: &str) -> Self {
        let text = crate::json::without_bom(expected.as_bytes());
        let expected = match comparison {
            MatchRule::Exact => expected.into(),
            MatchRule::Trimmed => {
                let lines = text.trim_ascii_end().split(|byte| *byte == b'\n');
                Vec::from_iter(lines.map(<[u8]>::trim_ascii_end)).join(&b'\n')
            }
            MatchRule::Tolerance(_) => {
                Vec::from_iter(text.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty()))
                    .join(&b' ')
            }
        };
        Self {
            comparison,
            expected: expected.into(),
            at: 0,
            differs: false,
            blanks: (0, true),
            word: Vec::new(),
        }
    }

    pub fn push(&mut self, output: &[u8]) {
        if self.differs {
            return;
        }
        match self.comparison {
            MatchRule::Exact => {
                self.differs = !self.expected[self.at..].starts_with(output);
                self.at += output.len();
            }
            MatchRule::Trimmed => self.differs = !output.iter().all(|byte| self.push_trimmed(*byte)),
            MatchRule::Tolerance(_) => self.differs = !output.iter().all(|byte| self.push_to_word(*byte)),
        }
    }

    /// Whether all that was pushed is the expected output.
    pub fn finish(&mut self) -> bool {
        !self.differs && self.end_word() && self.at == self.expected.len()
    }

    fn push_trimmed(&mut self, byte: u8) -> bool {
        let (count, are_expected) = std::mem::replace(&mut self.blanks, (0, true));
        if byte == b'\n' {
            let next = self.expected.get(self.at);
            self.at += usize::from(next.is_some());
            return next.is_none_or(|next| *next == b'\n');
        }
        let is_expected = are_expected && self.expected.get(self.at + count) == Some(&byte);
        if byte.is_ascii_whitespace() {
            self.blanks = (count + 1, is_expected);
            return true;
        }
        self.at += count + 1;
        is_expected
    }

    fn push_to_word(&mut self, byte: u8) -> bool {
        if byte.is_ascii_whitespace() {
            return self.end_word();
        }
        self.word.push(byte);
        self.word.len() <= MAX_NUMBER.max(self.expected.len() - self.at)
    }

    fn end_word(&mut self) -> bool {
        let MatchRule::Tolerance(tolerance) = self.comparison else { return true };
        if self.word.is_empty() {
            return true;
        }
        let expected = self.expected[self.at..].split(|byte| *byte == b' ').next().unwrap_or_default();
        let is_close = || {
            let (found, expected) = (number(&self.word)?, number(expected)?);
            // In binary, 0.4 - 0.3 is a little over 0.1.
            Some((found - expected).abs() <= (tolerance + 4.0 * f64::EPSILON) * expected.abs().max(1.0))
        };
        let is_right = self.word == expected || is_close() == Some(true);
        self.at = self.expected.len().min(self.at + expected.len() + 1);
        self.word.clear();
        is_right
    }
}

fn number(word: &[u8]) -> Option<f64> {
    let number: f64 = str::from_utf8(word).ok()?.parse().ok()?;
    (word.len() <= MAX_NUMBER && number.is_finite()).then_some(number)
}

#[cfg(test)]
mod tests {
    use super::MatchRule::{Exact, Tolerance, Trimmed};
    use super::*;
    use crate::property::{cases, joined};

    fn matches(comparison: MatchRule, expected: &str, output: &str, chunk: usize) -> bool {
        let mut matcher = Matcher::new(comparison, expected);
        output.as_bytes().chunks(chunk).for_each(|bytes| matcher.push(bytes));
        matcher.finish()
    }

    #[test]
    fn each_comparison_ignores_what_it_says_and_no_more() {
        for (comparison, expected, output, is_match) in [
            (Trimmed, "\u{feff}a b\r\nc\r\n", "a b \t\nc\n\n ", true),
            (Trimmed, "a b", "a  b", false),
            (Trimmed, "a", " a", false),
            (Trimmed, "a\nb", "a\n\nb", false),
            (Trimmed, "", "\n", true),
            (Exact, "a\n", "a", false),
            (Exact, "a\n", "a\n", true),
            (Tolerance(0.1), "x 0.3 1000", "x\n0.4  1.09e3\n", true),
            (Tolerance(0.1), "0.3", "0.41", false),
            (Tolerance(0.1), "1 2", "1", false),
            (Tolerance(0.1), "1", "1 0", false),
            (Tolerance(0.1), "1", "nan", false),
            (Tolerance(0.1), "inf", "1e300", false),
            (Tolerance(0.1), "nan", "nan", true),
        ] {
            assert_eq!(matches(comparison, expected, output, 1), is_match, "{expected:?} {output:?}");
        }
    }

    #[test]
    fn any_chunks_give_the_verdict_of_the_whole() {
        let pieces = ["a", "b", " ", " ", "\n", "\r\n", "\t"];
        let trimmed = |text: &str| Vec::from_iter(text.trim_end().split('\n').map(str::trim_end)).join("\n");
        let mut equal = 0;
        cases(20_000, |random| {
            let (expected, output) = (joined(random, &pieces, 5), joined(random, &pieces, 5));
            let verdict = |comparison| matches(comparison, &expected, &output, 1 + expected.len() % 3);
            let has_same_words = expected.split_whitespace().eq(output.split_whitespace());
            assert_eq!(verdict(Exact), expected == output, "{expected:?} {output:?}");
            assert_eq!(verdict(Trimmed), trimmed(&expected) == trimmed(&output), "{expected:?} {output:?}");
            assert_eq!(verdict(Tolerance(0.1)), has_same_words, "{expected:?} {output:?}");
            equal += usize::from(verdict(Trimmed) && expected != output && expected.contains('a'));
        });
        assert!(equal > 20, "{equal}");
    }
}
