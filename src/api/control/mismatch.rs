//! Turns away a `sandboxctl` that sends no protocol version.

use crate::protocol::{ControlReply, Failure, Outcome, Trace, Version};

/// A client that sends no version cannot read [`ControlReply::Mismatch`], so it is told that its request failed.
pub fn refuse_unversioned(request: &str) -> ControlReply {
    let error = Version::unversioned().mismatch_with(&Version::current());
    match request {
        "History" => ControlReply::History(Err(error)),
        "Tools" => ControlReply::Tools(Err(error)),
        "Tokens" => ControlReply::Tokens(Err(error)),
        "WarmUp" => ControlReply::WarmedUp(Err(error)),
        "ClearCache" => ControlReply::Cleared(Err(error)),
        "Workspace" => ControlReply::Workspace(Err(error)),
        "Exec" => ControlReply::Ended(Box::new(Outcome::from(Failure::refused(error))), Trace::default()),
        #[cfg(feature = "http")]
        "Ask" => super::ask::refusal(&error),
        _ => ControlReply::Mismatch(Version::current()),
    }
}
