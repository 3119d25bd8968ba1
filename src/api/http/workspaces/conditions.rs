//! Conditional requests and ranges, as in RFC 9110.

use std::ops::Range;

use axum::http::{HeaderMap, HeaderName, StatusCode, header};

use crate::api::http::error::HttpError;
use crate::store::{FileStamp, Precondition};

#[derive(Debug, PartialEq)]
pub enum WantedBytes {
    All,
    Part(Range<u64>),
    /// The range starts past the end.
    Unsatisfiable,
}

pub fn entity_tag(stamp: FileStamp) -> String {
    format!("\"{stamp}\"")
}

pub fn failed_precondition() -> HttpError {
    HttpError::new(StatusCode::PRECONDITION_FAILED, "the file is not as If-Match or If-None-Match requires")
}

/// Whether the header lists the file whose `tag` this is. `None` if there is no such header.
pub fn lists(headers: &HeaderMap, name: HeaderName, tag: Option<&str>) -> Option<bool> {
    headers.get(&name)?;
    let values = headers.get_all(&name).into_iter().filter_map(|value| value.to_str().ok());
    let mut listed = values.flat_map(|value| value.split(',')).map(str::trim);
    let is_weak = name == header::IF_NONE_MATCH;
    let matches =
        |given: &str| given == "*" || Some(given) == tag || is_weak && given.strip_prefix("W/") == tag;
    Some(tag.is_some() && listed.any(matches))
}

/// What a write's headers ask of the file that it replaces.
pub fn precondition(headers: &HeaderMap) -> Option<Precondition> {
    if !headers.contains_key(header::IF_MATCH) && !headers.contains_key(header::IF_NONE_MATCH) {
        return None;
    }
    let headers = headers.clone();
    Some(Box::new(move |stamp| {
        let tag = stamp.map(entity_tag);
        lists(&headers, header::IF_MATCH, tag.as_deref()) != Some(false)
            && lists(&headers, header::IF_NONE_MATCH, tag.as_deref()) != Some(true)
    }))
}

/// A `Range` that is not one valid range of bytes is ignored, as is one for another version of the file.
pub fn wanted_bytes(headers: &HeaderMap, tag: &str, size: u64) -> WantedBytes {
    if headers.get(header::IF_RANGE).is_some_and(|version| version != tag) {
        return WantedBytes::All;
    }
    match headers.get(header::RANGE).and_then(|value| parse_range(value.to_str().ok()?, size)) {
        None => WantedBytes::All,
        Some(range) if range.is_empty() => WantedBytes::Unsatisfiable,
        Some(range) => WantedBytes::Part(range),
    }
}

fn parse_range(text: &str, size: u64) -> Option<Range<u64>> {
    let (_, range) = text.split_once('=').filter(|(unit, _)| unit.eq_ignore_ascii_case("bytes"))?;
    let number = |digits: &str| {
        let is_number = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
        is_number.then(|| digits.parse().unwrap_or(u64::MAX))
    };
    match range.trim().split_once('-')? {
        ("", length) => Some(size.saturating_sub(number(length)?)..size),
        (first, "") => Some(number(first)?..size),
        (first, last) => {
            let (first, last) = number(first).zip(number(last)).filter(|(first, last)| first <= last)?;
            Some(first..last.saturating_add(1).min(size))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_range_reaches_past_the_file() {
        let mut parsed = 0;
        crate::property::cases(2000, |random| {
            let text = crate::property::damaged(random, b"bytes=12-18446744073709551615");
            if let Some(range) = parse_range(&String::from_utf8_lossy(&text), 100) {
                assert!(range.end <= 100, "{range:?}");
                parsed += 1;
            }
        });
        assert!(parsed > 20, "{parsed}");
    }
}
