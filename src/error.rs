//! The error that people and models read: what went wrong and, apart from it, what to do.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A failure in words.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Error {
    /// The action, its object and the cause.
    pub message: String,
    /// The fix, where one is known.
    #[serde(default)]
    pub hint: Option<String>,
    #[serde(default)]
    pub(crate) kind: ErrorKind,
}

/// What an [`Error`] is about, for a program to act on.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// The config or a policy cannot be read, or is not valid.
    Config,
    /// An argument is not valid, such as a package's name.
    InvalidInput,
    /// The state folder cannot be used.
    State,
    /// A runtime or an installer is missing, or too old.
    MissingRuntime,
    /// A package or a build cache could not be installed.
    Install,
    /// The config or the policy does not allow it.
    Refused,
    /// There is no such workspace, file or caller.
    NotFound,
    /// What it acts on is in use, exists already, or is of the wrong type.
    Conflict,
    /// Anything else.
    #[default]
    #[serde(other)]
    Other,
}

/// A result that fails with an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), hint: None, kind: ErrorKind::Other }
    }

    /// What it is about.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Gives it a kind, unless a lower layer has.
    pub(crate) fn or_kind(self, kind: ErrorKind) -> Self {
        if self.kind == ErrorKind::Other { Self { kind, ..self } } else { self }
    }

    pub(crate) fn maybe_hint(self, hint: Option<impl Into<String>>) -> Self {
        Self { hint: hint.map(Into::into), ..self }
    }

    pub(crate) fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }
}

impl From<String> for Error {
    fn from(message: String) -> Self {
        Self::new(message)
    }
}

impl From<&str> for Error {
    fn from(message: &str) -> Self {
        Self::new(message)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.hint.iter().try_for_each(|hint| write!(f, "\n\nhint: {hint}"))
    }
}

impl std::error::Error for Error {}

/// Puts the action in front of a lower layer's cause.
pub(crate) trait Context<T> {
    /// Fails with "cannot ACTION: CAUSE".
    fn cannot<A: fmt::Display>(self, action: impl FnOnce() -> A) -> Result<T>;
}

impl<T, E: fmt::Display> Context<T> for Result<T, E> {
    fn cannot<A: fmt::Display>(self, action: impl FnOnce() -> A) -> Result<T> {
        self.map_err(|cause| Error::new(format!("cannot {}: {cause}", action())))
    }
}
