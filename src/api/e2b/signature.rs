//! URLs of `/files` that the SDKs sign with a sandbox's access token, so that they work without it.

use std::time::SystemTime;

use axum::http::Method;
use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine as _};
use ring::digest::{SHA256, digest};
use serde::Deserialize;

use super::error::{E2bError, E2bResult};

/// It may be hashed once for each sandbox, for someone who has shown no token.
const MAX_SIGNED: usize = 2048;

#[derive(Deserialize)]
pub struct FileQuery {
    pub path: Option<String>,
    pub username: Option<String>,
    pub signature: Option<String>,
    signature_expiration: Option<i64>,
}

/// It takes the same time wherever they differ.
pub fn is_same_secret(given: &str, real: &str) -> bool {
    blake3::hash(given.as_bytes()) == blake3::hash(real.as_bytes())
}

impl FileQuery {
    pub fn is_signed_with(&self, access_token: &str, method: &Method) -> bool {
        let Some(signature) = &self.signature else { return false };
        let [path, user] = [&self.path, &self.username].map(|text| text.as_deref().unwrap_or_default());
        // With a colon, the same text could stand for another path and operation.
        if user.contains(':') || path.len() + user.len() + signature.len() > MAX_SIGNED {
            return false;
        }
        let operation = if method == Method::POST { "write" } else { "read" };
        let expiration = self.signature_expiration.map(|time| format!(":{time}")).unwrap_or_default();
        let signed = format!("{path}:{operation}:{user}:{access_token}{expiration}");
        is_same_secret(
            signature,
            &format!("v1_{}", BASE64_STANDARD_NO_PAD.encode(digest(&SHA256, signed.as_bytes()))),
        )
    }

    pub fn check_expiration(&self) -> E2bResult<()> {
        let now = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs() as i64);
        match self.signature_expiration {
            Some(time) if time < now => Err(E2bError::unauthorized("signature is already expired")),
            _ => Ok(()),
        }
    }
}
