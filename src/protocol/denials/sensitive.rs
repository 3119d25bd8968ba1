//! Host paths that no hint offers to grant.

use std::path::Path;

/// Files and folders that hold keys, tokens or passwords.
const CREDENTIALS: &str = ".ssh .aws .azure .gnupg .kube .docker .netrc .npmrc .pypirc .pgpass .git-credentials \
    .password-store .vault-token .mozilla .config/gcloud .config/gh .config/google-chrome .config/chromium \
    .cargo/credentials.toml .local/share/keyrings /etc/shadow /etc/gshadow /etc/ssh /etc/ssl/private /run/secrets";

/// What the host runs or obeys, so that to write it is to leave the sandbox.
const RUN_BY_HOST: &str = ".bashrc .bash_profile .profile .zshrc .gitconfig .config/systemd .config/autostart \
    .local/bin /etc /boot /var/spool/cron";

const CONTROL_SOCKETS: &str = "docker.sock podman.sock containerd.sock";

/// Why a grant of `path` would give a run more than it seems to.
pub fn danger(path: &Path, write: bool) -> Option<&'static str> {
    let is_in = |list: &str| {
        list.split_whitespace().any(|place| path.ancestors().any(|folder| folder.ends_with(place)))
    };
    let is_home = path.parent() == Some("/home".as_ref())
        || ["/", "/home", "/root"].iter().any(|folder| path == Path::new(folder));
    if is_in(CREDENTIALS) {
        Some("it holds credentials, which any code in the run could read")
    } else if is_in(CONTROL_SOCKETS) {
        Some("it gives control of the host")
    } else if is_home {
        Some("it would show a whole home folder, with its credentials")
    } else {
        (write && is_in(RUN_BY_HOST)).then_some("the host acts on what is written there")
    }
}

/// Whether `path` is one of those that the system's package manager keeps.
pub fn is_of_system_packages(path: &Path) -> bool {
    let folders =
        ["/etc/apt", "/var/lib/apt", "/var/cache/apt", "/var/lib/dpkg", "/var/lib/rpm", "/var/cache/dnf"];
    folders.iter().any(|folder| path.starts_with(folder))
}
