//! Tells a call without a session when it seems to have counted on one.

use super::request::Request;
use crate::protocol::Outcome;

pub fn add(outcome: &mut Outcome, request: &Request, at_terminal: bool) {
    if request.session.is_some() || request.skill.is_some() {
        return;
    }
    let toolchain = request.dialect.toolchain;
    let argument = if at_terminal { "`--session NAME`" } else { "`session`" };
    let error = outcome.error.as_deref().filter(|_| request.is_handler());
    if let Some(name) = error.and_then(|error| toolchain.undefined_name(error)) {
        outcome.add_notice(format!(
            "each call starts afresh. If `{name:.100}` is from an earlier call, define it again, and give both calls \
             the same {argument} to keep it"
        ));
    }
    if outcome.left_running && toolchain.may_start_jobs(&request.code) {
        outcome.add_notice(format!(
            "processes that were still running were killed when the call ended. To keep them for later calls, give \
             each call the same {argument}"
        ));
    }
}
