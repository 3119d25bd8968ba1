//! Lists a caller's sandboxes, a page at a time.

use std::time::{Duration, SystemTime};

use axum::Json;
use axum::http::Uri;
use axum::response::IntoResponse;
use percent_encoding::percent_decode_str;
use serde::Deserialize;

use super::error::{E2bError, E2bResult, parse_query};
use super::sandbox::E2bSandbox;
use super::table::SandboxTable;

const MAX_PAGE: usize = 100;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ListQuery {
    /// A query string of its own.
    metadata: Option<String>,
    /// Separated by commas.
    state: Option<String>,
    template: Option<String>,
    started_after: Option<String>,
    order: Option<ListOrder>,
    limit: Option<usize>,
    next_token: Option<String>,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum ListOrder {
    Asc,
    Desc,
}

pub fn list(table: &SandboxTable, owner: &str, uri: &Uri) -> E2bResult {
    let query: ListQuery = parse_query(uri)?;
    let metadata =
        Vec::from_iter(query.metadata.iter().flat_map(|text| text.split('&')).filter_map(read_pair));
    let after = query.started_after.as_deref().map(read_time).transpose()?;
    let mut sandboxes = table.owned_by(owner);
    sandboxes.retain(|sandbox| {
        let state = if sandbox.is_paused() { "paused" } else { "running" };
        query.state.as_ref().is_none_or(|states| states.split(',').any(|wanted| wanted == state))
            && query.template.as_ref().is_none_or(|wanted| *wanted == sandbox.options.template)
            && after.is_none_or(|after| sandbox.started >= after)
            && metadata.iter().all(|(name, value)| sandbox.options.metadata.get(name) == Some(value))
    });
    let is_ascending = query.order == Some(ListOrder::Asc);
    sandboxes.sort_by_cached_key(|sandbox| position(sandbox));
    if !is_ascending {
        sandboxes.reverse();
    }
    if let Some(first) = &query.next_token {
        sandboxes.retain(|sandbox| {
            if is_ascending { position(sandbox) >= *first } else { position(sandbox) <= *first }
        });
    }
    let limit = query.limit.unwrap_or(MAX_PAGE).clamp(1, MAX_PAGE);
    let next = sandboxes.get(limit).map(|sandbox| [("x-next-token", position(sandbox))]);
    Ok((next, Json(Vec::from_iter(sandboxes.iter().take(limit).map(|sandbox| sandbox.summary()))))
        .into_response())
}

/// It sorts by the start, and stays valid when that sandbox has ended.
fn position(sandbox: &E2bSandbox) -> String {
    let started = sandbox.started.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    format!("{:020}{:.8}", started.as_nanos(), sandbox.id)
}

/// The SDKs encode each side twice.
fn read_pair(pair: &str) -> Option<(String, String)> {
    let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let (name, value) = pair.split_once('=')?;
    let [name, value] = [name, value].map(|text| decode(&decode(&text.replace('+', " "))));
    Some((name, value))
}

/// RFC 3339, with any offset.
fn read_time(text: &str) -> E2bResult<SystemTime> {
    let read = || {
        if text.ends_with('Z') {
            return humantime::parse_rfc3339(text).ok();
        }
        let (local, offset) = text.split_at_checked(text.len().checked_sub("+00:00".len())?)?;
        let local = humantime::parse_rfc3339_weak(local).ok()?;
        let (hours, minutes) = offset.get(1..)?.split_once(':')?;
        let shift =
            Duration::from_secs(60 * (60 * hours.parse::<u64>().ok()? + minutes.parse::<u64>().ok()?));
        match offset.as_bytes()[0] {
            b'+' => local.checked_sub(shift),
            b'-' => local.checked_add(shift),
            _ => None,
        }
    };
    read().ok_or_else(|| E2bError::invalid(format!("`{text:.64}` is not a time in RFC 3339")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_offset_names_the_same_moment() {
        let noon = read_time("2026-01-01T12:00:00.5Z").unwrap();
        for text in ["2026-01-01T13:30:00.5+01:30", "2026-01-01T07:00:00.500000-05:00"] {
            assert_eq!(read_time(text).unwrap(), noon);
        }
        assert_eq!(read_time("noon").unwrap_err().message, "`noon` is not a time in RFC 3339");
    }
}
