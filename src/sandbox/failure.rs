//! A set-up step that failed: sent as data, and put into words, with the fix, by the engine.

use std::fs;
use std::io;
use std::path::Path;

use caps::{CapSet, Capability};
use nix::errno::Errno;
use serde::{Deserialize, Serialize};

use crate::error::Error;

#[derive(Debug, Serialize, Deserialize)]
pub struct SetupFailure {
    pub step: Step,
    pub errno: i32,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Step {
    UserNamespace,
    MapIds,
    Namespaces,
    Loopback,
    Relay,
    Root,
    Proc,
    Devices,
    Quotas,
    OpenView(String),
    Place(String),
    Capabilities,
    Landlock,
    Seccomp,
    Rlimits,
    Fork,
    Terminal,
    EnterFolder(String),
    Streams,
    Exec,
    Template,
    Supervise,
}

impl Step {
    pub fn open_view(path: &Path) -> Self {
        Self::OpenView(path.display().to_string())
    }

    pub fn place(path: &Path) -> Self {
        Self::Place(path.display().to_string())
    }
}

/// Names the step in which a system call failed.
pub trait During<T> {
    fn during(self, step: Step) -> Result<T, SetupFailure>;
}

impl<T, E: Into<io::Error>> During<T> for Result<T, E> {
    fn during(self, step: Step) -> Result<T, SetupFailure> {
        self.map_err(|error| SetupFailure::new(step, error.into()))
    }
}

/// The host settings that are known to stop a sandbox.
#[derive(Default)]
struct HostRestrictions {
    namespaces_off: bool,
    debian_switch_off: bool,
    apparmor_restricts: bool,
    apparmor_confines: bool,
    filtered: bool,
    root_cannot_mount: bool,
}

impl HostRestrictions {
    fn read() -> Self {
        let is = |name: &str, value: &str| {
            fs::read_to_string(Path::new("/proc/sys").join(name)).is_ok_and(|text| text.trim() == value)
        };
        let status = procfs::process::Process::myself().and_then(|process| process.status());
        Self {
            namespaces_off: is("user/max_user_namespaces", "0"),
            debian_switch_off: is("kernel/unprivileged_userns_clone", "0"),
            apparmor_restricts: is("kernel/apparmor_restrict_unprivileged_userns", "1"),
            apparmor_confines: fs::read_to_string("/proc/self/attr/apparmor/current")
                .is_ok_and(|label| label.contains("(enforce)")),
            filtered: status.is_ok_and(|status| status.seccomp == Some(2)),
            root_cannot_mount: nix::unistd::geteuid().is_root()
                && !caps::has_cap(None, CapSet::Effective, Capability::CAP_SYS_ADMIN).unwrap_or(true),
        }
    }
}

impl From<SetupFailure> for Error {
    fn from(failure: SetupFailure) -> Self {
        failure.explain(&HostRestrictions::read())
    }
}

impl SetupFailure {
    pub fn new(step: Step, error: io::Error) -> Self {
        Self { step, errno: error.raw_os_error().unwrap_or(libc::EIO) }
    }

    fn explain(&self, host: &HostRestrictions) -> Error {
        let message = format!("cannot {}: {}", self.action(), Errno::from_raw(self.errno).desc());
        Error::new(message).maybe_hint(self.fix(host))
    }

    fn action(&self) -> String {
        match &self.step {
            Step::UserNamespace => "create a user namespace",
            Step::MapIds => "map the sandbox's user",
            Step::Namespaces => "create the sandbox's namespaces",
            Step::Loopback => "set up the sandbox's loopback interface",
            Step::Relay => "connect the sandbox to the network relay",
            Step::Root => "mount the sandbox's root",
            Step::Proc => "mount the sandbox's /proc",
            Step::Devices => "set up the sandbox's /dev",
            Step::Quotas => "set the sandbox's kernel quotas",
            Step::OpenView(path) => return format!("open `{path}` for the sandbox"),
            Step::Place(path) => return format!("mount `{path}` in the sandbox"),
            Step::Capabilities => "drop capabilities",
            Step::Landlock => "apply Landlock",
            Step::Seccomp => "install the seccomp filter",
            Step::Rlimits => "set resource limits",
            Step::Fork => "start the sandbox's process",
            Step::Terminal => "open a terminal in the sandbox",
            Step::EnterFolder(path) => return format!("start in `{path}`"),
            Step::Streams => "connect the sandbox's streams",
            Step::Exec => "execute the command",
            Step::Template => "fork from a template",
            Step::Supervise => "supervise the sandbox",
        }
        .to_owned()
    }

    fn fix(&self, host: &HostRestrictions) -> Option<&'static str> {
        use Errno::*;
        let errno = Errno::from_raw(self.errno);
        let early = match self.step {
            Step::UserNamespace | Step::MapIds | Step::Namespaces | Step::Root => true,
            // Root opens the views first of all, and makes a user namespace to map their owners.
            Step::OpenView(_) => errno != EACCES,
            _ => false,
        };
        Some(match (&self.step, errno) {
            (Step::OpenView(_), EPERM) if host.root_cannot_mount => {
                "this root lacks CAP_SYS_ADMIN, as in a container; start as an ordinary user, who needs none"
            }
            (Step::UserNamespace | Step::OpenView(_), ENOSPC) if host.namespaces_off => {
                "user namespaces are turned off; turn them on with `sysctl user.max_user_namespaces=65536`"
            }
            (Step::UserNamespace | Step::Namespaces, ENOSPC) => {
                "the host's quota of namespaces is used up; raise the `user.max_*_namespaces` sysctls"
            }
            (Step::UserNamespace, EPERM) if host.debian_switch_off => {
                "user namespaces are turned off; turn them on with `sysctl kernel.unprivileged_userns_clone=1`"
            }
            (_, EACCES) if early && host.apparmor_confines => {
                "an AppArmor profile, such as a container's, refuses it; start the container with \
                 `--security-opt apparmor=unconfined`"
            }
            (_, EPERM | EACCES) if early && host.apparmor_restricts => {
                "AppArmor restricts user namespaces on this host; install the sandboxd package, or load its \
                 profile for this program's path (see docs/guides/service.md)"
            }
            (Step::Proc, EPERM) => {
                "parts of /proc are masked, as in a container; start it with `--security-opt unmask='/proc/*'` \
                 (Podman) or `--security-opt systempaths=unconfined` (Docker)"
            }
            (_, EPERM | ENOSYS) if early && host.filtered => {
                "a seccomp profile, such as a container's, refuses the call; start the container with \
                 `--security-opt seccomp=packaging/container/seccomp.json`"
            }
            (Step::MapIds, EPERM) => {
                "this root cannot use the payload's uid; set `payload_uid` to one that the container maps, or \
                 start as an ordinary user"
            }
            (Step::Landlock, ENOSYS | EOPNOTSUPP) => {
                "Landlock is missing, turned off or too old; use Linux 6.1 or later, with `landlock` in the `lsm=` \
                 boot option"
            }
            (Step::Seccomp, ENOSYS | EINVAL) => "seccomp is missing; use a kernel with CONFIG_SECCOMP_FILTER",
            (Step::Place(_), ENOENT) => "a mount point inside a host folder must exist already; create it",
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_same_errno_gets_the_fix_that_fits_the_host() {
        let hint = |step, host| SetupFailure { step, errno: libc::EPERM }.explain(&host).hint;
        let ubuntu = HostRestrictions { apparmor_restricts: true, ..HostRestrictions::default() };
        let debian = HostRestrictions { debian_switch_off: true, ..HostRestrictions::default() };
        assert!(hint(Step::Namespaces, ubuntu).unwrap().starts_with("AppArmor restricts"));
        assert!(hint(Step::UserNamespace, debian).unwrap().contains("unprivileged_userns_clone=1"));
        assert_eq!(hint(Step::Namespaces, HostRestrictions::default()), None);
    }
}
