//! Checks that a load balancer has sent a request to the replica that holds its data.
//!
//! The balancer picks a replica by a key, and tells us the key. It cannot read a body or decode a password, so we work
//! out the key again from what the request really names. `packaging/kubernetes/nginx.conf` has the same rules.

use axum::http::{HeaderMap, StatusCode};

use super::error::HttpError;
use crate::error::Error;

const HEADER: &str = "sandboxd-placement";

/// Ends the name of a token whose workspaces are placed one by one.
const SPREAD: &str = ".spread";

#[derive(Clone)]
pub enum Placement {
    /// No balancer chose this daemon.
    Direct,
    /// This replica holds all of the token's workspaces.
    ByToken,
    /// It holds those of this group, which is empty if the URL names no workspace.
    ByGroup(String),
}

impl Placement {
    /// Takes the balancer's key out of `headers`. Fails if it is not the key of the token `secret`.
    pub fn take(headers: &mut HeaderMap, secret: &str) -> Result<Self, HttpError> {
        let Some(value) = headers.remove(HEADER) else { return Ok(Self::Direct) };
        let name = name_in(secret);
        let after_name = value.to_str().ok().and_then(|value| value.strip_prefix("key=")?.strip_prefix(name));
        let placement = if name.ends_with(SPREAD) {
            after_name.and_then(|rest| rest.strip_prefix('/')).map(|group| Self::ByGroup(group.into()))
        } else {
            (after_name == Some("")).then_some(Self::ByToken)
        };
        placement.ok_or_else(|| {
            misdirected(
                "the balancer did not place this request by its token",
                "with Basic authentication, the user's name must be the token's text before its last dot",
            )
        })
    }

    /// Fails if requests for `workspace` may go to another replica.
    pub fn check_workspace(&self, workspace: &str) -> Result<(), HttpError> {
        match self {
            Self::ByGroup(group) if group != group_of(workspace) => Err(misdirected(
                format!("the workspace `{workspace:.64}` may belong on another replica"),
                "NAME and every NAME--SUFFIX share a replica; do not percent-encode the name in the URL",
            )),
            _ => Ok(()),
        }
    }

    /// For a request that uses a workspace. `in_url` is the one that its path or query names.
    pub fn check_url(&self, in_url: Option<&str>) -> Result<(), HttpError> {
        match (self, in_url) {
            (_, Some(workspace)) => self.check_workspace(workspace),
            (Self::ByGroup(_), None) => Err(misdirected(
                "this token's workspaces are spread over the replicas, so the URL must name one",
                "add `?workspace=NAME`; to list all workspaces or sessions, ask each daemon directly",
            )),
            _ => Ok(()),
        }
    }

    /// For a request about other callers, whose data is not placed by this one's token.
    pub fn check_direct(&self) -> Result<(), HttpError> {
        match self {
            Self::Direct => Ok(()),
            _ => Err(misdirected(
                "through the balancer, this would reach only one of the replicas",
                "send it to each daemon directly",
            )),
        }
    }
}

fn misdirected(message: impl Into<String>, hint: &str) -> HttpError {
    HttpError(StatusCode::MISDIRECTED_REQUEST, Error::new(message).hint(hint))
}

/// The NAME of a token of the form NAME.SECRET, or else all of it.
fn name_in(secret: &str) -> &str {
    match secret.rsplit_once('.') {
        Some((name, rest)) if !name.is_empty() && !rest.is_empty() => name,
        _ => secret,
    }
}

fn group_of(workspace: &str) -> &str {
    workspace.split_once("--").map_or(workspace, |(group, _)| group)
}
