//! A nested launcher's prepared mount namespaces.
//!
//! A copy of the host's namespace costs by the host's mounts, and each mount that is then made costs more. So each
//! [`BaseTree`] is built once, in a namespace that holds nothing else, and init is forked in that.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use hashlink::LruCache;
use nix::errno::Errno;
use nix::fcntl::AT_FDCWD;
use nix::mount::MsFlags;
use nix::sched::{CloneFlags, setns, unshare};
use nix::unistd::{setfsgid, setfsuid};

use super::failure::{During, SetupFailure, Step};
use super::init::base::{self, new_proc};
use super::init::layout::{BaseTree, PROC};
use super::init::tree::{create, find, folder, is_folder};
use super::plan::{Bind, Entry, Plan};
use super::views::{OpenViews, Views};
use super::wire;
use crate::sys::{mount, process};

const MAX_NAMESPACES: usize = 8;

const OWN_NAMESPACE: &str = "/proc/self/ns/mnt";

pub struct PreparedRoots {
    /// Our copy of the host's mount namespace.
    host: File,
    /// The common views, mounted there out of sight so that they can be cloned.
    common: Vec<(Bind, OwnedFd)>,
    /// By encoded base.
    namespaces: LruCache<Vec<u8>, OwnedFd>,
}

impl PreparedRoots {
    /// Moves this process to a mount namespace of its own. Root brings the plan's common views.
    pub fn new(plan: &Plan, opened: Option<OpenViews>) -> Result<Self, SetupFailure> {
        let none = None::<&str>;
        unshare(CloneFlags::CLONE_NEWNS)
            .and_then(|()| nix::mount::mount(none, "/", none, MsFlags::MS_REC | MsFlags::MS_SLAVE, none))
            .during(Step::Namespaces)?;
        let views = opened.map_or_else(|| Views::default().open(plan, plan.common_binds()), Ok)?;
        let common = plan.common_binds().map(|(_, bind)| bind.clone()).zip(views.into_values());
        let common: Vec<_> = common.collect();
        hide_under_new_proc(&common).during(Step::Proc)?;
        let host = File::open(OWN_NAMESPACE).during(Step::Namespaces)?;
        Ok(Self { host, common, namespaces: LruCache::new(MAX_NAMESPACES) })
    }

    /// New copies of the common views among `entries`.
    pub fn common_views<'a>(
        &self,
        entries: impl Iterator<Item = (&'a Path, &'a Entry)>,
    ) -> Result<OpenViews<'a>, SetupFailure> {
        let mut views = OpenViews::new();
        for (place, entry) in entries {
            if let Entry::Bind(bind) = entry
                && bind.is_common
            {
                let kept = self.common.iter().find(|(kept, _)| kept == bind).ok_or(Errno::ESTALE);
                let view = kept.and_then(|(_, view)| mount::clone_tree(view.as_fd()));
                views.insert(place.as_os_str(), view.during(Step::open_view(bind.source.as_ref()))?);
            }
        }
        Ok(views)
    }

    /// Calls `work` in the namespace that has `base`, with files that belong to `owner` if that is not us.
    pub fn within<T>(
        &mut self,
        base: &BaseTree,
        owner: Option<u32>,
        work: impl FnOnce() -> Result<T, SetupFailure>,
    ) -> Result<T, SetupFailure> {
        let key = wire::packet(base).during(Step::Root)?;
        if !self.namespaces.contains_key(&key) {
            let namespace = self.prepare(base, owner)?;
            self.namespaces.insert(key.clone(), namespace);
        }
        let namespace = self.namespaces.get(&key).expect("just found or inserted");
        setns(namespace, CloneFlags::CLONE_NEWNS).during(Step::Namespaces)?;
        let done = work();
        // The next plan's views must not be looked up anywhere else.
        setns(&self.host, CloneFlags::CLONE_NEWNS).expect("a return to our own mount namespace");
        done
    }

    /// The builder has a pid namespace of its own, so that the `/proc` that it leaves shows no process.
    fn prepare(&self, base: &BaseTree, owner: Option<u32>) -> Result<OwnedFd, SetupFailure> {
        let mut views = self.common_views(base.whole())?;
        let (ours, theirs) = wire::pair().during(Step::Fork)?;
        let build = move || {
            if let Some(id) = owner {
                setfsgid(id.into());
                setfsuid(id.into());
            }
            let built = base::enter(base, &mut views, true)
                .and_then(|()| File::open(OWN_NAMESPACE).during(Step::Namespaces));
            let _ = match built {
                Ok(namespace) => wire::send(theirs, &None::<SetupFailure>, &[namespace.as_fd()]),
                Err(failure) => wire::send(theirs, &Some(failure), &[]),
            };
        };
        process::fork(CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWPID, None, build).during(Step::Fork)?;
        match wire::receive(ours).during(Step::Root)? {
            Some((Some(failure), _)) => Err(failure),
            answer => answer.and_then(|(_, mut fds)| fds.pop()).ok_or(Errno::EPIPE).during(Step::Root),
        }
    }
}

/// Our children's ids are mapped through a `/proc` that knows them by our numbers. No view shows what that covers.
fn hide_under_new_proc(views: &[(Bind, OwnedFd)]) -> io::Result<()> {
    let proc = new_proc()?;
    let shelf = mount::create(c"tmpfs", &[], mount::NO_SUID | mount::NO_DEVICES)?;
    mount::attach(shelf.as_fd(), find(AT_FDCWD, PROC.as_ref())?.as_fd())?;
    for (number, (_, view)) in views.iter().enumerate() {
        let name = number.to_string();
        let point = match is_folder(view)? {
            true => folder(shelf.as_fd(), &name)?,
            false => create(shelf.as_fd(), name.as_ref(), 0)?.into(),
        };
        mount::attach(view.as_fd(), point.as_fd())?;
    }
    Ok(mount::attach(proc.as_fd(), shelf.as_fd())?)
}
