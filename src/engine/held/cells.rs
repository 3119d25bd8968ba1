//! Runs code in a held session's interpreters.

use tokio_util::sync::CancellationToken;

use super::session::HeldSession;
use crate::engine::code;
use crate::engine::request::Request;
use crate::protocol::Outcome;

impl HeldSession {
    /// The request may take as long as the policy allows.
    pub async fn run(&self, mut request: Request, cancel: &CancellationToken) -> Outcome {
        request.terms = self.terms.clone();
        request.session = Some(self.name.clone());
        let mut call = self.parts.admission.open(&self.caller, request.tool(), request.code.as_bytes());
        let done = call.link(cancel).during(code::run(&self.parts, &mut call, &request)).await;
        call.close(done.unwrap_or_else(Outcome::from), request.is_handler())
    }

    /// Ends the interpreter that cells of this `context` run in, with its variables.
    pub async fn end_context(&self, context: &str) {
        self.hold.end_interpreter(context).await;
    }
}
