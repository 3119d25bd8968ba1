//! Puts secrets into requests, and takes them out of responses. Nothing that holds one implements `Debug`.

use std::fs::OpenOptions;
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;

use aho_corasick::{AhoCorasick, MatchKind};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hyper::body::{Body, Incoming};
use hyper::ext::ReasonPhrase;
use hyper::header::{
    ACCEPT_ENCODING, ACCEPT_RANGES, AUTHORIZATION, CONTENT_ENCODING, CONTENT_LENGTH, HOST, HeaderValue,
    IF_RANGE, RANGE, TE, TRANSFER_ENCODING, UPGRADE,
};
use hyper::{HeaderMap, Response, StatusCode};

use super::report::Problem;
use super::scrub::{Scrubbed, Scrubber};
use crate::blocking::blocking;
use crate::error::{Context, Result};
use crate::policy::network::{Endpoint, Network, Secret};

const MAX_SECRET: usize = 8 * 1024;
/// Of a request's header values with the secrets put in, since each short placeholder can become a long value.
const MAX_REVEALED: usize = 128 * 1024;

/// It is worth nothing outside the relay, so it need not be hard to guess. Being fixed, it stays valid in
/// files that a run leaves in its workspace.
pub(super) fn placeholder(secret: &Secret) -> String {
    format!("sandboxd-placeholder-{}", secret.env)
}

/// The secrets of one endpoint.
pub(super) struct Secrets {
    placeholders: AhoCorasick,
    values: Vec<String>,
    scrubber: Arc<Scrubber>,
}

impl Secrets {
    /// Reads the files anew, so that a rotation needs no reload. `None` if the endpoint has no secret.
    pub(super) async fn read(network: &Network, endpoint: &Endpoint) -> Result<Option<Self>> {
        let secrets: Vec<_> =
            network.secrets.iter().filter(|secret| secret.host == *endpoint).cloned().collect();
        if secrets.is_empty() {
            return Ok(None);
        }
        blocking(move || Self::load(&secrets)).await.map(Some)
    }

    fn load(secrets: &[Secret]) -> Result<Self> {
        let read = |secret: &Secret| {
            let from_variable = || checked_value(&secret.variable().unwrap_or_default(), "variable");
            let value = secret.file().map_or_else(from_variable, read_value);
            value.cannot(|| format!("read the secret `{}`", secret.env))
        };
        let values = secrets.iter().map(read).collect::<Result<Vec<_>>>()?;
        let placeholders: Vec<_> = secrets.iter().map(placeholder).collect();
        let action = || "prepare the secrets";
        let scrubber = Scrubber::new(values.iter().zip(&placeholders)).cannot(action)?.into();
        // The longest, since `KEY`'s placeholder is the start of `KEY_2`'s.
        let placeholders = AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(placeholders);
        Ok(Self { placeholders: placeholders.cannot(action)?, values, scrubber })
    }

    /// Swaps placeholders for values, and asks for a response that can be scrubbed.
    pub(super) fn reveal(&self, headers: &mut HeaderMap) -> Result<(), Problem> {
        if headers.contains_key(UPGRADE) {
            return Err(Problem::refused("a host that has a secret cannot be reached by WebSocket"));
        }
        // Ranges would fetch an echoed secret in pieces too small to know.
        for name in [RANGE, IF_RANGE, TE] {
            headers.remove(name);
        }
        headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        let mut room = MAX_REVEALED;
        for (name, value) in headers.iter_mut().filter(|(name, _)| **name != HOST) {
            let credentials = if name == AUTHORIZATION { basic_credentials(value) } else { None };
            let revealed = match credentials {
                Some(pair) => {
                    format!("Basic {}", BASE64_STANDARD.encode(self.swap(&pair, &mut room)?)).into()
                }
                None => self.swap(value.as_bytes(), &mut room)?,
            };
            *value = HeaderValue::try_from(revealed).cannot(|| "put the secret into a header")?;
            value.set_sensitive(true);
        }
        Ok(())
    }

    fn swap(&self, text: &[u8], room: &mut usize) -> Result<Vec<u8>, Problem> {
        let added: usize =
            self.placeholders.find_iter(text).map(|found| self.values[found.pattern()].len()).sum();
        let too_many = || Problem::refused("the request's headers hold too many placeholders");
        *room = room.checked_sub(added).ok_or_else(too_many)?;
        Ok(self.placeholders.replace_all_bytes(text, &self.values))
    }

    /// Swaps values for placeholders, in every part of a response.
    pub(super) fn conceal(
        &self,
        response: Response<Incoming>,
        is_head: bool,
    ) -> Result<Response<Scrubbed>, Problem> {
        let (mut head, body) = response.into_parts();
        let only = |name, word: &[u8]| {
            head.headers.get_all(name).iter().all(|value| value.as_bytes().eq_ignore_ascii_case(word))
        };
        let is_plain = only(CONTENT_ENCODING, b"identity") && only(TRANSFER_ENCODING, b"chunked");
        if !body.is_end_stream() && (!is_plain || head.status == StatusCode::PARTIAL_CONTENT) {
            let reason = "the response is compressed or partial, so it cannot be checked for the secret";
            return Err(Problem::Failed(reason.into()));
        }
        let ends_at_close =
            body.size_hint().exact().is_none() && !head.headers.contains_key(TRANSFER_ENCODING);
        head.extensions.remove::<ReasonPhrase>();
        head.headers.remove(ACCEPT_RANGES);
        // A placeholder and its value differ in length.
        if !is_head {
            head.headers.remove(CONTENT_LENGTH);
        }
        head.headers = self.scrubber.headers(&head.headers);
        Ok(Response::from_parts(head, Scrubbed::new(body, ends_at_close, self.scrubber.clone())))
    }
}

fn basic_credentials(value: &HeaderValue) -> Option<Vec<u8>> {
    let (scheme, encoded) = value.to_str().ok()?.split_once(' ')?;
    if !scheme.eq_ignore_ascii_case("basic") {
        return None;
    }
    BASE64_STANDARD.decode(encoded.trim()).ok()
}

pub fn read_value(path: &Path) -> io::Result<String> {
    // Without the flag, opening a FIFO would hold a thread for ever.
    let file = OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    let mut text = String::new();
    file.take(MAX_SECRET as u64 + 1).read_to_string(&mut text)?;
    checked_value(&text, "file")
}

fn checked_value(text: &str, holder: &str) -> io::Result<String> {
    let value = text.trim_start_matches('\u{feff}').trim_ascii();
    if text.len() > MAX_SECRET || value.is_empty() || !value.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
        return Err(io::Error::other(format!(
            "its {holder} must hold one line of printable ASCII, of at most 8 KiB"
        )));
    }
    Ok(value.into())
}
