//! One line of `doctor`'s report.

use serde::{Deserialize, Serialize};

use crate::error::Error;

#[derive(Serialize, Deserialize)]
pub struct Check {
    pub name: String,
    pub status: Health,
    pub detail: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hint: Option<String>,
}

#[derive(Serialize, Deserialize, Clone, Copy, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum Health {
    Ok,
    /// Something optional is not there.
    Missing,
    Failed,
}

impl Check {
    pub fn new(name: impl ToString, ok: bool, detail: impl Into<String>) -> Self {
        Self {
            name: name.to_string(),
            status: if ok { Health::Ok } else { Health::Failed },
            detail: detail.into(),
            hint: None,
        }
    }

    pub fn of_error(name: impl ToString, status: Health, error: Error) -> Self {
        Self { name: name.to_string(), status, detail: error.message, hint: error.hint }
    }
}
