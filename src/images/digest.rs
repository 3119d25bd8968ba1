//! The digests by which an image names its parts.

use std::io::{self, Read};

use ring::digest::{Algorithm, Context, SHA256, SHA512};
use serde::Deserialize;

/// Such as `sha256:` and 64 hexadecimal digits.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct Digest {
    text: String,
    algorithm: &'static Algorithm,
}

impl TryFrom<String> for Digest {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let is_hex = |digits: &str| digits.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'));
        let algorithm = match text.split_once(':') {
            Some(("sha256", digits)) if digits.len() == 64 && is_hex(digits) => &SHA256,
            Some(("sha512", digits)) if digits.len() == 128 && is_hex(digits) => &SHA512,
            _ => return Err(format!("`{text:.140}` is not a SHA-256 or SHA-512 digest")),
        };
        Ok(Self { text, algorithm })
    }
}

impl Digest {
    /// The one that a file's path in an archive states: `blobs/ALGORITHM/HEX`, or an older Docker's `HEX.json`.
    pub fn in_path(path: &str) -> Option<Self> {
        let text = match path.strip_prefix("blobs/") {
            Some(rest) => rest.replace('/', ":"),
            None => format!("sha256:{}", path.strip_suffix(".json")?),
        };
        text.try_into().ok()
    }

    pub fn blob_path(&self) -> String {
        format!("blobs/{}", self.text.replace(':', "/"))
    }

    /// Passes on what `input` gives, and fails at its end unless that has this digest.
    pub fn check<R: Read>(&self, input: R) -> CheckedReader<R> {
        CheckedReader { input, expected: self.clone(), context: Context::new(self.algorithm) }
    }
}

pub struct CheckedReader<R> {
    input: R,
    expected: Digest,
    context: Context,
}

impl<R: Read> Read for CheckedReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.input.read(buffer)?;
        self.context.update(&buffer[..count]);
        if count == 0 && !buffer.is_empty() {
            let found = self.context.clone().finish();
            let digits: String = found.as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
            if !self.expected.text.ends_with(&digits) {
                return Err(io::Error::other(format!("it does not match its digest {}", self.expected.text)));
            }
        }
        Ok(count)
    }
}
