//! A request's query, and the choices that it pins.

use axum::extract::Query;
use axum::http::{StatusCode, Uri};

use super::error::HttpError;
use crate::engine::{Caller, Engine};
use crate::error::Error;
use crate::protocol::Terms;

/// Each name is one that the route takes, and comes once.
pub struct CheckedQuery(Vec<(String, String)>);

impl CheckedQuery {
    pub fn read(uri: &Uri, known: &[&str]) -> Result<Self, HttpError> {
        let Query(pairs) = Query::<Vec<(String, String)>>::try_from_uri(uri)?;
        for (place, (name, _)) in pairs.iter().enumerate() {
            let fault = if !known.contains(&name.as_str()) {
                format!("the query has the unknown field `{name:.64}`")
            } else if pairs[..place].iter().any(|(earlier, _)| earlier == name) {
                format!("the query has `{name}` twice")
            } else {
                continue;
            };
            let takes = if known.is_empty() { "no query".into() } else { known.join(", ") };
            return Err(HttpError(
                StatusCode::BAD_REQUEST,
                Error::new(fault).hint(format!("this route takes {takes}")),
            ));
        }
        Ok(Self(pairs))
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(given, _)| given == name).map(|(_, value)| value.as_str())
    }

    /// An empty value is refused and never taken as absent, since that would leave the choice to the model.
    pub fn pin(&self, engine: &Engine, caller: &mut Caller) -> Result<(), HttpError> {
        if let Some(workspace) = self.get("workspace") {
            caller.pinned.workspace = Some(workspace.into());
            caller.is_end_user = true;
            engine
                .policy_for(caller, &Terms::default())
                .map_err(|error| HttpError(StatusCode::BAD_REQUEST, error))?;
        }
        caller.pinned.policy = self.get("policy").map(String::from);
        Ok(())
    }
}

/// For a route that has no result in which to refuse a pinned policy.
pub fn check_pinned_policy(engine: &Engine, caller: &Caller) -> Result<(), HttpError> {
    if caller.pinned.policy.is_some() {
        engine.policy_for(caller, &Terms::default())?;
    }
    Ok(())
}
