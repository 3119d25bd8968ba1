//! Finds secrets in what a server sends back, however it is cut into pieces.

use std::error::Error;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use aho_corasick::{AhoCorasick, AhoCorasickKind, BuildError, MatchKind};
use base64::Engine;
use base64::prelude::{BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD};
use bytes::Bytes;
use hyper::HeaderMap;
use hyper::body::{Body, Frame, Incoming};
use hyper::header::HeaderValue;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const URL_ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// Replaces secrets with their placeholders.
pub(super) struct Scrubber {
    spellings: AhoCorasick,
    /// One for each spelling.
    placeholders: Vec<String>,
    /// The bytes that a spelling could hold: those of tokens in general, and any others in ours.
    alphabet: [bool; 256],
}

impl Scrubber {
    /// Takes each value with its placeholder.
    pub(super) fn new<'a>(
        secrets: impl Iterator<Item = (&'a String, &'a String)>,
    ) -> Result<Self, BuildError> {
        let (spellings, placeholders): (Vec<_>, Vec<_>) = secrets
            .flat_map(|(value, placeholder)| {
                spellings(value).into_iter().map(|text| (text, placeholder.clone()))
            })
            .unzip();
        let mut alphabet = std::array::from_fn(|byte| (byte as u8).is_ascii_alphanumeric());
        for byte in spellings.concat().bytes().chain(*br"-._~+/=%\") {
            alphabet[usize::from(byte)] = true;
        }
        let spellings = AhoCorasick::builder()
            // The default, a DFA, takes quadratic time to build for a long value that repeats itself.
            .kind(Some(AhoCorasickKind::ContiguousNFA))
            .ascii_case_insensitive(true)
            .match_kind(MatchKind::LeftmostLongest)
            .build(spellings)?;
        Ok(Self { spellings, placeholders, alphabet })
    }

    pub(super) fn headers(&self, headers: &HeaderMap) -> HeaderMap {
        let safe = headers.iter().filter(|(name, _)| !self.spellings.is_match(name.as_str()));
        safe.filter_map(|(name, value)| {
            let value = self.spellings.replace_all_bytes(value.as_bytes(), &self.placeholders);
            Some((name.clone(), HeaderValue::try_from(value).ok()?))
        })
        .collect()
    }

    /// Takes from `pending` all that later bytes cannot turn into a secret, and scrubs it.
    ///
    /// The last unfinished word stays, whatever it is. Keeping only a true start of a secret would
    /// keep less, but a run that can have its guesses echoed would see which were kept, and so learn the
    /// secret a byte at a time.
    fn drain(&self, pending: &mut Vec<u8>, is_last: bool) -> Bytes {
        let longest = if is_last { 0 } else { self.spellings.max_pattern_len().saturating_sub(1) };
        let word = pending.iter().rev().take(longest).take_while(|&&byte| self.alphabet[usize::from(byte)]);
        let settled = pending.len() - word.count();
        let mut scrubbed = Vec::with_capacity(settled);
        let mut done = 0;
        for found in self.spellings.find_iter(pending.as_slice()).take_while(|found| found.start() < settled)
        {
            scrubbed.extend(&pending[done..found.start()]);
            scrubbed.extend(self.placeholders[found.pattern()].as_bytes());
            done = found.end();
        }
        let end = done.max(settled);
        scrubbed.extend(&pending[done..end]);
        pending.drain(..end);
        scrubbed.into()
    }
}

/// The ways in which servers commonly repeat a header: as it is, in JSON, in a URL and in base64.
fn spellings(value: &str) -> Vec<String> {
    let json = value.replace('\\', r"\\").replace('"', "\\\"");
    let url = utf8_percent_encode(value, URL_ESCAPED).to_string();
    let mut all = vec![value.to_owned(), json.replace('/', r"\/"), json, url.replace("%2F", "/"), url];
    // Base64 depends on where in a group of three bytes the value starts, as it does in Basic
    // authentication. The characters at each end also hold bits of its neighbours, so they are left out.
    for offset in 0..3 {
        let shifted = [&[0; 2][..offset], value.as_bytes()].concat();
        let own = (offset * 8).div_ceil(6)..shifted.len() * 8 / 6;
        all.extend(
            [BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD]
                .map(|style| style.encode(&shifted)[own.clone()].to_owned()),
        );
    }
    all.retain(|spelling| !spelling.is_empty());
    all.sort();
    all.dedup();
    all
}

/// A response body, scrubbed as it streams.
pub(super) struct Scrubbed {
    /// `None` once it has ended.
    source: Option<Incoming>,
    /// It has neither a length nor chunks.
    ends_at_close: bool,
    scrubber: Arc<Scrubber>,
    pending: Vec<u8>,
    trailers: Option<HeaderMap>,
}

impl Scrubbed {
    pub(super) fn new(source: Incoming, ends_at_close: bool, scrubber: Arc<Scrubber>) -> Self {
        let source = Some(source).filter(|source| !source.is_end_stream());
        Self { source, ends_at_close, scrubber, pending: Vec::new(), trailers: None }
    }
}

impl Body for Scrubbed {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let this = self.get_mut();
        while let Some(source) = &mut this.source {
            let frame = match ready!(Pin::new(source).poll_frame(cx)) {
                Some(Err(error)) if this.ends_at_close && is_bare_close(&error) => None,
                // On an error, what is pending is dropped: it may be most of a secret.
                frame => frame.transpose()?,
            };
            match frame.map(Frame::into_data) {
                Some(Ok(data)) => this.pending.extend_from_slice(&data),
                Some(Err(frame)) => {
                    this.trailers = frame.trailers_ref().map(|all| this.scrubber.headers(all))
                }
                None => this.source = None,
            }
            let data = this.scrubber.drain(&mut this.pending, this.source.is_none());
            if !data.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(data))));
            }
        }
        Poll::Ready(this.trailers.take().map(|trailers| Ok(Frame::trailers(trailers))))
    }

    fn is_end_stream(&self) -> bool {
        self.source.is_none() && self.trailers.is_none()
    }
}

/// Many servers close without TLS's `close_notify`, and the clients that we stand in for accept that.
fn is_bare_close(error: &hyper::Error) -> bool {
    let cause = error.source().and_then(|cause| cause.downcast_ref::<io::Error>());
    cause.is_some_and(|cause| cause.kind() == io::ErrorKind::UnexpectedEof)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scrubber(values: &[&str]) -> Scrubber {
        let values: Vec<_> = values.iter().map(|value| value.to_string()).collect();
        let placeholders: Vec<_> = (0..values.len()).map(|index| format!("<{index}>")).collect();
        Scrubber::new(values.iter().zip(&placeholders)).unwrap()
    }

    fn whole(scrubber: &Scrubber, text: &str) -> Bytes {
        scrubber.drain(&mut text.into(), true)
    }

    #[test]
    fn common_spellings_are_found() {
        let scrubber = scrubber(&["k3y/\"+Value"]);
        for text in [
            "k3y/\"+Value",
            "K3Y/\"+VALUE",
            r#"k3y/\"+Value"#,
            r#"k3y\/\"+Value"#,
            "k3y%2f%22%2bValue",
            "k3y/%22%2BValue",
        ] {
            assert_eq!(whole(&scrubber, &format!("a{text}z")), "a<0>z");
        }
        for (user, expected) in [("ab:", "YWI6<0>U"), ("abc:", "YWJjOm<0>"), ("a:", "YTp<0>Q")] {
            assert_eq!(
                whole(&scrubber, &BASE64_STANDARD_NO_PAD.encode(format!("{user}k3y/\"+Value"))),
                expected
            );
        }
        assert_eq!(whole(&scrubber, "k3y/\"+Valu"), "k3y/\"+Valu");
    }

    #[test]
    fn the_result_does_not_depend_on_the_cuts() {
        let scrubber = scrubber(&["abab-key", "abab-key 2nd", "key 2"]);
        let pieces = ["abab-key", "ab", "-key", " 2", "nd", "\n", "x", "é"];
        let mut random = fastrand::Rng::with_seed(4);
        for _ in 0..3000 {
            let text: String = (0..12).map(|_| random.choice(pieces).unwrap()).collect();
            let mut pending = Vec::new();
            let mut streamed = Vec::new();
            for chunk in text.as_bytes().chunks(random.usize(1..20)) {
                pending.extend(chunk);
                streamed.extend(scrubber.drain(&mut pending, false));
                assert!(pending.len() < scrubber.spellings.max_pattern_len());
            }
            streamed.extend(scrubber.drain(&mut pending, true));
            assert_eq!(streamed, whole(&scrubber, &text), "{text}");
            assert!(!String::from_utf8(streamed).unwrap().contains("abab-key"), "{text}");
        }
    }

    #[test]
    fn a_right_guess_is_kept_back_like_a_wrong_one() {
        let scrubber = scrubber(&["sk-12345678"]);
        for text in ["data: sk-1", "data: sk-9", "data: ZZZZ"] {
            assert_eq!(scrubber.drain(&mut text.into(), false), "data: ");
        }
        assert_eq!(scrubber.drain(&mut "data: sk-1\n".into(), false), "data: sk-1\n");
    }
}
