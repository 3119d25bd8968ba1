//! Upstream tools, with no code around them.

use tokio_util::sync::CancellationToken;

use super::admission::{Call, Caller};
use super::denials;
use super::facade::Engine;
use crate::error::Result;
use crate::protocol::{Failure, Outcome, Terms, Verdict};
use crate::upstream::ToolAccess;

impl Engine {
    /// The upstream tools under the policy that `terms` choose, if any server is configured.
    pub(crate) fn tools(&self, caller: &Caller, terms: &Terms) -> Result<Option<ToolAccess>> {
        Ok(self.parts.planner.upstream.access(&self.parts.admission.grant(caller, terms)?))
    }

    /// One upstream call, judged and recorded as a run's would be. `arguments` is JSON.
    pub(crate) async fn call_tool_as(
        &self,
        caller: &Caller,
        terms: &Terms,
        tool: &str,
        arguments: Vec<u8>,
        cancel: &CancellationToken,
    ) -> Outcome {
        let mut call = self.open_call(caller, &format!("{tool:.330}"), &arguments);
        let done = call.link(cancel).during(self.call_tool(&mut call, terms, tool, arguments)).await;
        call.close(done.unwrap_or_else(Outcome::from), true)
    }

    async fn call_tool(
        &self,
        call: &mut Call<'_>,
        terms: &Terms,
        tool: &str,
        arguments: Vec<u8>,
    ) -> Result<Outcome, Failure> {
        let access = self.parts.planner.upstream.access(&call.grant(terms)?);
        let access = access.ok_or_else(|| Failure::refused("no upstream server is configured"))?;
        let report = parking_lot::Mutex::default();
        let answer = access.call(&report, tool, arguments, |result| result.to_string());
        let mut outcome = match call.unless_cancelled(answer).await? {
            Ok(text) => Outcome { outcome: Verdict::Ok, raw_result: Some(text), ..Outcome::default() },
            Err(failure) if failure.was_refused() => Outcome::failed(Verdict::Refused, failure.message),
            Err(failure) => Outcome::failed(Verdict::Error, failure.message),
        };
        denials::add_tool_calls(&mut outcome, &report.into_inner());
        Ok(outcome)
    }
}
