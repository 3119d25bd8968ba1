//! A command whose streams go straight to the caller, as `sandboxctl exec` and `run FILE` need.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::policy::network::NetworkGrant;
use crate::sandbox::{PathRefusal, ProcessStatus, SyscallRefusal};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Exec {
    pub argv: Vec<OsString>,
    pub terminal: Option<Terminal>,
    /// Standard error goes where standard output does, so that the two stay in order.
    pub merges_stderr: bool,
    pub explain: bool,
    /// The session to run it in.
    pub session: Option<String>,
    /// Ports to forward, from the host's loopback to the run's.
    pub publish: Vec<(u16, u16)>,
    /// For a script.
    pub sources: Option<Sources>,
    /// Host files to show in place of others in the run's view, each with the path that it covers.
    pub covers: Vec<(PathBuf, PathBuf)>,
    /// Whether the outcome is to have `files`.
    pub lists_files: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Terminal {
    pub size: (u16, u16),
    /// The value of TERM.
    pub kind: String,
}

/// A script and the files that it imports.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Sources {
    pub toolchain: String,
    /// The packages that it needs, as the scanner said it.
    pub needs: Option<Value>,
    /// In base64. Only the sandbox unpacks them, once it is confined.
    files: String,
}

impl Sources {
    pub fn new<'a>(
        toolchain: &str,
        files: impl IntoIterator<Item = (&'a Path, &'a [u8])>,
        needs: Option<Value>,
    ) -> Self {
        let mut packed = Vec::new();
        for (path, content) in files {
            crate::sandbox::pack_file(&mut packed, path, content);
        }
        Self { toolchain: toolchain.into(), needs, files: BASE64_STANDARD.encode(packed) }
    }

    /// Each file's path and size, both ended by a NUL, and then its bytes.
    pub fn packed(&self) -> Vec<u8> {
        BASE64_STANDARD.decode(&self.files).unwrap_or_default()
    }
}

/// Everything that a command was refused, harmless or not.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Trace {
    /// What became of it, if it ended by itself.
    pub status: Option<ProcessStatus>,
    pub paths: Vec<PathRefusal>,
    pub syscalls: Vec<SyscallRefusal>,
    /// For an admin only, as one can hold the private address behind a name.
    pub grants: Vec<NetworkGrant>,
}
