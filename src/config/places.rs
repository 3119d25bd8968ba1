//! Default locations: XDG's for a user, and fixed ones for the service.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::error::{Context, Error, Result};

pub const SYSTEM_SOCKET: &str = "/run/sandboxd/mcp.sock";
pub const SYSTEM_CONFIG_DIR: &str = "/etc/sandboxd";
pub const SYSTEM_STATE_DIR: &str = "/var/lib/sandboxd";

/// Where root's `sandboxctl setup` puts runtimes for the service, which cannot write there.
pub const SYSTEM_RUNTIMES: &str = "/var/lib/sandboxd-runtimes";

const SOCKET: &str = "mcp.sock";

/// In the state folder, a symlink to the socket of a daemon that listens in `XDG_RUNTIME_DIR`.
pub const SOCKET_LINK: &str = "daemon.sock";

pub fn absolute(path: &Path) -> Result<PathBuf> {
    std::path::absolute(path).cannot(|| format!("resolve `{}`", path.display()))
}

/// A relative value would point into the current folder, and XDG says to ignore it.
fn variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute())
}

pub fn home() -> Option<PathBuf> {
    std::env::home_dir().filter(|path| path.is_absolute())
}

fn xdg(name: &str, under_home: &str) -> Option<PathBuf> {
    variable(name).or_else(|| Some(home()?.join(under_home)))
}

pub fn user_config_dir() -> Option<PathBuf> {
    Some(xdg("XDG_CONFIG_HOME", ".config")?.join("sandboxd"))
}

pub fn default_state_dir() -> Option<PathBuf> {
    Some(xdg("XDG_STATE_HOME", ".local/state")?.join("sandboxd"))
}

pub fn user_state_dir() -> Result<PathBuf> {
    match std::env::var_os("SANDBOXD_STATE_DIR").filter(|folder| !folder.is_empty()) {
        Some(folder) => absolute(folder.as_ref()),
        None => default_state_dir().ok_or_else(|| {
            Error::new("there is no home folder to keep state in").hint("set HOME or SANDBOXD_STATE_DIR")
        }),
    }
}

/// Where the user's daemon listens by default.
pub fn user_socket() -> Result<PathBuf> {
    variable("XDG_RUNTIME_DIR")
        .map(|folder| Ok(folder.join("sandboxd")))
        .unwrap_or_else(user_state_dir)
        .map(|folder| folder.join(SOCKET))
}

/// Where the user's daemon may be, most likely first. Some clients start their servers without `XDG_RUNTIME_DIR`.
pub fn user_sockets() -> impl Iterator<Item = PathBuf> {
    let uid = nix::unistd::geteuid().as_raw();
    let others = variable("XDG_RUNTIME_DIR").is_none().then(|| {
        let linked = user_state_dir().map(|folder| folder.join(SOCKET_LINK));
        linked.into_iter().chain([format!("/run/user/{uid}/sandboxd/{SOCKET}").into()])
    });
    // A link may have outlasted its folder, which someone else can then make.
    let is_ours = move |socket: &PathBuf| socket.metadata().is_ok_and(|file| file.uid() == uid);
    user_socket().into_iter().chain(others.into_iter().flatten().filter(is_ours))
}
