//! The version of the control protocol.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::error::Error;

/// Raise it with any change to a control message that the other side would misread.
pub const PROTOCOL: u32 = 1;

/// One side of a connection.
#[derive(Serialize, Deserialize)]
pub struct Version {
    pub protocol: u32,
    release: String,
}

impl Version {
    pub fn current() -> Self {
        Self { protocol: PROTOCOL, release: env!("CARGO_PKG_VERSION").into() }
    }

    /// The one release that sends no version.
    pub fn unversioned() -> Self {
        Self { protocol: 0, release: "0.1.0".into() }
    }

    /// What the user of this `sandboxctl` reads when `daemon` speaks another protocol.
    pub fn mismatch_with(&self, daemon: &Self) -> Error {
        let fix = if daemon.protocol < self.protocol {
            "restart the daemon, so that it runs the same release"
        } else {
            "use the sandboxctl of the daemon's release, or restart the daemon from this one"
        };
        Error::new(format!("this is sandboxctl {self}, but the daemon is sandboxd {daemon}"))
            .hint(format!("{fix}; or use --local to run without it"))
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The other side chose the text, and it goes to a terminal.
        write!(f, "{:.64} (protocol {})", self.release.escape_debug().to_string(), self.protocol)
    }
}
