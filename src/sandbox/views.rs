//! Detached, restricted copies of the host folders that a plan shows.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat2};
use nix::sched::CloneFlags;
use nix::sys::signal::Signal;
use nix::unistd::Pid;

use super::draft_client::DraftLink;
use super::failure::{During, SetupFailure, Step};
use super::plan::{Access, Bind, Owner, Plan};
use crate::sys::{mount, process};

/// Detached trees, by their places in the sandbox.
pub type OpenViews<'a> = BTreeMap<&'a OsStr, OwnedFd>;

/// Opens views. Root does so in its own launcher, where it can reach and re-own any folder. An ordinary user can
/// only clone mounts of its own mount namespace, and so does it in init or in a nested launcher.
#[derive(Default)]
pub struct Views {
    /// User namespaces that exist only for their mappings, by owner.
    mappings: HashMap<(u32, u32, u32), OwnedFd>,
}

impl Views {
    pub fn open_all<'a>(&mut self, plan: &'a Plan) -> Result<OpenViews<'a>, SetupFailure> {
        self.open(plan, plan.binds())
    }

    /// Opens some of the plan's `binds`.
    pub fn open<'a>(
        &mut self,
        plan: &Plan,
        binds: impl Iterator<Item = (&'a Path, &'a Bind)>,
    ) -> Result<OpenViews<'a>, SetupFailure> {
        let open = |(place, bind): (&'a Path, &Bind)| {
            let opened = match plan.draft.as_ref().filter(|_| bind.access == Access::Draft) {
                Some(draft) => {
                    DraftLink::connect(draft.socket.as_ref()).and_then(|link| link.view(&bind.source))
                }
                None => self.open_one(bind, plan.host_id),
            };
            Ok((place.as_os_str(), opened.during(Step::open_view(Path::new(&bind.source)))?))
        };
        binds.map(open).collect()
    }

    pub fn open_one(&mut self, bind: &Bind, host_id: Option<u32>) -> io::Result<OwnedFd> {
        let how =
            OpenHow::new().flags(OFlag::O_PATH | OFlag::O_CLOEXEC).resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);
        let tree = mount::clone_tree(openat2(AT_FDCWD, Path::new(&bind.source), how)?.as_fd())?;
        let writable = matches!(bind.access, Access::Write | Access::Shrink);
        let attributes = mount::NO_SUID | mount::NO_DEVICES | if writable { 0 } else { mount::READ_ONLY };
        if let (Owner::User(uid, gid), Some(payload)) = (bind.owner, host_id) {
            let owners = self.mapping(uid, gid, payload)?.as_fd();
            // Where a file system cannot map owners, the payload is a stranger, which is less.
            let cannot_map = |result: &nix::Result<()>| matches!(result, Err(Errno::EINVAL | Errno::EPERM));
            let whole = mount::restrict_tree(tree.as_fd(), attributes, Some(owners));
            if !cannot_map(&whole) {
                return Ok(whole.map(|()| tree)?);
            }
            // It may be only a mount inside the view that cannot.
            let top = mount::map_owners(tree.as_fd(), owners);
            if !cannot_map(&top) {
                top?;
            }
        }
        mount::restrict_tree(tree.as_fd(), attributes, None)?;
        Ok(tree)
    }

    fn mapping(&mut self, uid: u32, gid: u32, payload: u32) -> io::Result<&OwnedFd> {
        let vacant = match self.mappings.entry((uid, gid, payload)) {
            Entry::Occupied(known) => return Ok(known.into_mut()),
            Entry::Vacant(vacant) => vacant,
        };
        let launcher = Pid::this();
        let (pid, holder) = process::fork(CloneFlags::CLONE_NEWUSER, None, || {
            let _ = nix::sys::prctl::set_pdeathsig(Signal::SIGKILL);
            // It holds the launcher's socket, and the launcher may have died before that call.
            if nix::unistd::getppid() == launcher {
                nix::unistd::sleep(60);
            }
        })?;
        let namespace = map_ids(pid, &[(uid, payload)], &[(gid, payload)])
            .and_then(|()| File::open(format!("/proc/{pid}/ns/user")));
        process::send_signal(holder.as_fd(), Signal::SIGKILL)?;
        Ok(vacant.insert(namespace?.into()))
    }
}

/// Maps ids, each from inside to outside, in the new user namespace of `pid`.
pub fn map_ids(pid: Pid, uids: &[(u32, u32)], gids: &[(u32, u32)]) -> io::Result<()> {
    let lines = |ids: &[(u32, u32)]| {
        ids.iter().map(|(inside, outside)| format!("{inside} {outside} 1\n")).collect::<String>()
    };
    fs::write(format!("/proc/{pid}/setgroups"), "deny")?;
    fs::write(format!("/proc/{pid}/uid_map"), lines(uids))?;
    fs::write(format!("/proc/{pid}/gid_map"), lines(gids))
}
