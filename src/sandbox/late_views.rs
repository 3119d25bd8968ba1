//! Adds read-only views to a sandbox that is running.
//!
//! No process of the sandbox has a capability by then. A child of the launcher has them all in the sandbox's user
//! namespace, which our user owns. It stays out of the pid namespace, so the run can neither see nor signal it.

use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat2};
use nix::sched::{CloneFlags, setns, unshare};

use super::failure::{During, SetupFailure, Step};
use super::plan::{Access, Plan};
use super::views::Views;
use crate::sys::mount;

/// A sandbox's user and mount namespaces.
pub type SandboxNamespaces = [OwnedFd; 2];

/// Mounts the plan's views over what the sandbox has at their places. Runs in a process that then exits.
pub(super) fn attach(plan: &Plan, [user, mounts]: SandboxNamespaces) -> Result<(), SetupFailure> {
    if plan.binds().any(|(_, bind)| bind.access != Access::Read) {
        return Err(Errno::EINVAL).during(Step::Root);
    }
    // As for a new sandbox, root opens the views first, and another user in a copy of the host's mounts.
    let opened = plan.host_id.map(|_| Views::default().open_all(plan)).transpose()?;
    setns(user, CloneFlags::CLONE_NEWUSER).during(Step::Namespaces)?;
    let views = match opened {
        Some(views) => views,
        None => {
            unshare(CloneFlags::CLONE_NEWNS).during(Step::Namespaces)?;
            Views::default().open_all(plan)?
        }
    };
    setns(mounts, CloneFlags::CLONE_NEWNS).during(Step::Namespaces)?;
    for (path, view) in views {
        attach_one(&view, path.as_ref()).during(Step::place(path.as_ref()))?;
    }
    Ok(())
}

fn attach_one(view: &OwnedFd, path: &Path) -> nix::Result<()> {
    let how =
        OpenHow::new().flags(OFlag::O_PATH | OFlag::O_CLOEXEC).resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);
    mount::attach(view.as_fd(), openat2(AT_FDCWD, path, how)?.as_fd())
}
