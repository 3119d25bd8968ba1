//! Finds the languages that are defined by data, for a call and for those who list them.

use std::sync::Arc;

use super::admission::Caller;
use super::facade::Engine;
use super::request::Request;
use crate::error::{Error, ErrorKind};
use crate::languages::{DEFINED, dialects};
use crate::protocol::Failure;

impl Engine {
    /// Completes a request from [`Request::program_named`], once it has its terms.
    pub(crate) async fn find_language(
        &self,
        caller: &Caller,
        name: &str,
        request: &mut Request,
    ) -> Result<(), Failure> {
        if request.dialect != &DEFINED {
            return Ok(());
        }
        let grant = self.parts.admission.grant(caller, &request.terms)?;
        let runtimes = self.parts.planner.installed.for_policy(&grant.policy, None).await?;
        let definitions = grant.settings.definitions(&runtimes);
        let Some(found) = definitions.find(name) else {
            let names = dialects().map(|dialect| dialect.names[0]).chain(definitions.installed());
            let error =
                format!("unknown language `{name:.64}`; use one of {}", Vec::from_iter(names).join(", "));
            return Err(Failure::refused(Error::new(error).or_kind(ErrorKind::InvalidInput)));
        };
        request.defined = Some(Arc::new(found?));
        Ok(())
    }
}
