//! The hints by which a client decides whether to ask its user before a call.
//!
//! A workspace and a session are the sandbox's own, so to change them is not destructive. A call may name any policy
//! on offer, so the most permissive one counts.

use rmcp::model::ToolAnnotations;

use crate::engine::Offer;
use crate::policy::Writes;

pub fn read_only() -> ToolAnnotations {
    changes_sandbox_state().read_only(true)
}

/// For a tool that changes only a workspace or a session, and that may be repeated.
pub fn changes_sandbox_state() -> ToolAnnotations {
    ToolAnnotations::new().read_only(false).destructive(false).idempotent(true).open_world(false)
}

pub fn runs_code(offer: &Offer) -> ToolAnnotations {
    let has_network = offer.policies.iter().any(|policy| !policy.network.allow.is_empty());
    let reaches_out = has_network || !offer.servers.is_empty();
    let mut views = offer.policies.iter().flat_map(|policy| policy.views());
    let writes_to_host = views.any(|view| matches!(view.writes, Writes::Kept));
    changes_sandbox_state()
        .idempotent(false)
        .destructive(reaches_out || writes_to_host)
        .open_world(reaches_out)
}
