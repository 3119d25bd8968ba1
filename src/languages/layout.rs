//! The fixed places in every sandbox.

use std::collections::BTreeMap;
use std::ffi::OsString;

use crate::sandbox::Entry;

/// Names in a sandbox's file tree.
pub type Tree = BTreeMap<OsString, Entry>;

pub type Variables = BTreeMap<String, String>;

pub const WORKSPACE: &str = "/workspace";

/// A link to the workspace. Models are used to keeping their files there.
pub const MNT_DATA: &str = "/mnt/data";

pub const HOME: &str = "/home/sandbox";

/// A link to `/tmp`, which saves a mount.
pub const VAR_TMP: &str = "/var/tmp";

/// Where a runner puts the caller's code.
pub const CODE_DIR: &str = "/code";

/// Our own folder.
pub const OWN_DIR: &str = "/sandbox";

/// The guest runners' files.
pub const GUEST_DIR: &str = "/sandbox/lib";

/// The path of one of our commands, which are on `PATH`.
pub fn command_path(name: &str) -> OsString {
    format!("{OWN_DIR}/bin/{name}").into()
}

pub fn guest_path(name: &str) -> OsString {
    format!("{GUEST_DIR}/{name}").into()
}

pub fn set_all<const N: usize>(env: &mut Variables, variables: [(&str, &str); N]) {
    env.extend(variables.map(|(name, value)| (name.into(), value.into())));
}
