//! The sessions that a conversation starts. They are its own, and end with it.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use crate::engine::{Caller, Engine};
use crate::protocol::Terms;

pub struct ConversationSessions {
    /// Goes before each name that the model gives, so that it never meets a session of the caller's own, or of another
    /// conversation.
    prefix: String,
    used: BTreeSet<String>,
}

impl ConversationSessions {
    pub fn new(run_id: &str) -> Self {
        Self { prefix: format!("ask-{run_id}-"), used: BTreeSet::new() }
    }

    /// Gives the session in a call's arguments its real name.
    pub fn rename(&mut self, arguments: &mut Map<String, Value>) {
        if let Some(session) = arguments.get_mut("session").filter(|name| !name.is_null() && *name != "") {
            let given = session.as_str().map_or_else(|| session.to_string(), String::from);
            let name = format!("{}{given}", self.prefix);
            self.used.insert(name.clone());
            *session = name.into();
        }
        // The tools also take their arguments wrapped, as an object or as its text.
        let Some(wrapped) = arguments.get_mut("request") else { return };
        if let Some(Ok(parsed)) = wrapped.as_str().map(serde_json::from_str) {
            *wrapped = parsed;
        }
        if let Value::Object(wrapped) = wrapped {
            self.rename(wrapped);
        }
    }

    /// A result, with the names that the model knows.
    pub fn as_model_knows(&self, result: &str) -> String {
        result.replace(&self.prefix, "")
    }

    pub async fn close_all(&self, engine: &Engine, caller: &Caller) {
        for name in &self.used {
            // It fails only for terms that no session could have been started on.
            let _ = engine.close_session_in(caller, name, &Terms::default()).await;
        }
    }
}
