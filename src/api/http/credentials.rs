//! Finds the token in a request's headers.

use axum::http::header::{AUTHORIZATION, ORIGIN};
use axum::http::{HeaderMap, StatusCode};
use base64::prelude::{BASE64_STANDARD, Engine as _};

use super::error::HttpError;
use crate::error::Error;

const API_KEY: &str = "x-api-key";

/// Basic authentication comes last, since it may be meant for a proxy in front of us.
pub fn secret(headers: &HeaderMap) -> Result<String, HttpError> {
    let text = |name: &str| headers.get(name)?.to_str().ok();
    let with_scheme = |wanted: &str| {
        let (scheme, rest) = text(AUTHORIZATION.as_str())?.split_once(' ')?;
        scheme.eq_ignore_ascii_case(wanted).then(|| rest.trim())
    };
    if let Some(secret) = with_scheme("bearer").or_else(|| text(API_KEY)) {
        return Ok(secret.into());
    }
    let Some(password) = with_scheme("basic").and_then(password) else {
        let error = Error::new("this needs the header `Authorization: Bearer TOKEN`").hint(
            "the first token is in the state folder's `http-token`; `sandboxctl token create` makes more",
        );
        return Err(HttpError(StatusCode::UNAUTHORIZED, error));
    };
    if is_from_web_page(headers) {
        let error = Error::new("Basic authentication is not accepted from a web page")
            .hint("have the page send `Authorization: Bearer TOKEN`");
        return Err(HttpError(StatusCode::FORBIDDEN, error));
    }
    Ok(password)
}

/// So that no handler can pass the token on.
pub fn remove(headers: &mut HeaderMap) {
    headers.remove(AUTHORIZATION);
    headers.remove(API_KEY);
}

fn password(encoded: &str) -> Option<String> {
    let pair = BASE64_STANDARD.decode(encoded).ok()?;
    Some(String::from_utf8_lossy(&pair).split_once(':')?.1.into())
}

/// A browser adds the Basic credentials that it remembers to any page's request. The check of `Origin` is not enough:
/// it lets in every port of our host, and a sandbox's own server can be published on one.
fn is_from_web_page(headers: &HeaderMap) -> bool {
    headers.contains_key(ORIGIN) || headers.get("sec-fetch-site").is_some_and(|site| site != "none")
}
