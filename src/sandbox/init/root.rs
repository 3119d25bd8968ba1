//! Mounts what is a run's own on top of the [base](super::base).
//!
//! One sized tmpfs holds all of that but the views: the scratch folders, and the layers that take discarded writes.

use std::fs::{File, Permissions};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::AT_FDCWD;
use nix::mount::{MntFlags, umount2};
use nix::sys::stat::{Mode, SFlag, mknodat};
use nix::sys::statvfs::{Statvfs, statvfs};
use nix::unistd::{chdir, fchdir};

use super::base::{self, mount_tmpfs, new_proc};
use super::layout::{PROC, TERMINALS, TreeLayout};
use super::tree::{TreeWriter, create, find, folder, is_folder};
use crate::sandbox::failure::{During, SetupFailure, Step};
use crate::sandbox::plan::{Access, Bind, Entry, Owner, Plan};
use crate::sandbox::views::OpenViews;
use crate::sys::mount::{self, NO_DEVICES, NO_EXEC, NO_SUID};

/// These tell of the host's boot options, its other processes' keys and their timing.
const MASKED: [&str; 3] = ["/proc/cmdline", "/proc/keys", "/proc/interrupts"];

const MEMINFO: &str = "/proc/meminfo";

/// What init keeps of a finished tree.
pub struct Root {
    /// The places where the payload may write.
    pub writable: Vec<(OwnedFd, Access)>,
    /// The file that covers `/proc/meminfo`, open for writing.
    pub meminfo: Option<File>,
}

/// Builds the whole tree, in a copy of the host's mount namespace.
pub fn build(plan: &Plan, mut views: OpenViews, with_proc: bool) -> Result<Root, SetupFailure> {
    let layout = TreeLayout::new(plan, &views).during(Step::Root)?;
    base::enter(&layout.base, &mut views, with_proc)?;
    complete(plan, &layout, views, with_proc)
}

/// Adds the rest of the tree, in a mount namespace that has the layout's base.
pub fn complete(
    plan: &Plan,
    layout: &TreeLayout,
    mut views: OpenViews,
    with_proc: bool,
) -> Result<Root, SetupFailure> {
    let mut builder = RootBuilder::new(layout).during(Step::Root)?;
    builder.add_terminals().during(Step::Devices)?;
    let meminfo = with_proc.then(|| builder.add_proc()).transpose().during(Step::Proc)?;
    for (path, entry) in &layout.rest {
        if let Err(error) = builder.add(path, entry, &mut views)
            && !is_gone_from_draft(plan, path, &error)
        {
            return Err(SetupFailure::new(Step::place(path), error));
        }
    }
    Ok(Root { writable: builder.finish().during(Step::Root)?, meminfo })
}

/// The figures of the tmpfs, by the one file of it that every run has.
pub fn scratch_usage() -> nix::Result<Statvfs> {
    statvfs(MEMINFO)
}

/// A draft may have deleted or replaced what the host has at `path`, and then there is nothing to cover.
fn is_gone_from_draft(plan: &Plan, path: &Path, error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ENOTDIR))
        && plan
            .binds()
            .any(|(top, bind)| bind.access == Access::Draft && path != top && path.starts_with(top))
}

struct RootBuilder<'a> {
    /// The top of the tmpfs, which the payload never sees.
    store: OwnedFd,
    tree: TreeWriter<'a>,
    /// Our folders that become read-only once filled.
    to_seal: Vec<OwnedFd>,
    writable: Vec<(OwnedFd, Access)>,
    stored: u32,
}

impl<'a> RootBuilder<'a> {
    fn new(layout: &TreeLayout) -> io::Result<Self> {
        let tree = TreeWriter::new(find(AT_FDCWD, "/".as_ref())?, false);
        let store = mount_tmpfs(layout.base.room, layout.rest.len(), layout.rest.iter().copied())?;
        fchdir(&store)?;
        Ok(Self { store, tree, to_seal: Vec::new(), writable: Vec::new(), stored: 0 })
    }

    fn add_terminals(&mut self) -> io::Result<()> {
        let terminals =
            mount::create(c"devpts", &[(c"ptmxmode", "0666"), (c"max", "64")], NO_SUID | NO_EXEC)?;
        self.tree.attach(terminals.as_fd(), TERMINALS.as_ref(), false)
    }

    /// Returns the file that covers `/proc/meminfo`.
    fn add_proc(&mut self) -> io::Result<File> {
        self.tree.attach(new_proc()?.as_fd(), PROC.as_ref(), false)?;
        let empty = self.store_file(0o444)?;
        for path in MASKED.map(Path::new) {
            match self.cover_file(empty.as_fd(), path) {
                // Which of them exist depends on how the kernel was built.
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                other => other?,
            }
        }
        let meminfo = create(self.store.as_fd(), "meminfo".as_ref(), 0o444)?;
        self.cover_file(meminfo.as_fd(), MEMINFO.as_ref())?;
        Ok(meminfo)
    }

    fn add(&mut self, path: &'a Path, entry: &Entry, views: &mut OpenViews) -> io::Result<()> {
        match entry {
            Entry::Bind(bind) => {
                self.add_view(path, bind, views.remove(path.as_os_str()).ok_or(Errno::EBADF)?)
            }
            Entry::Scratch | Entry::EmptyFolder => {
                let name = self.next_name();
                let mounted = mount::clone_tree(folder(self.store.as_fd(), &name)?.as_fd())?;
                self.tree.attach(mounted.as_fd(), path, true)?;
                match entry {
                    Entry::Scratch => self.writable.push((mounted, Access::Write)),
                    _ => self.to_seal.push(mounted),
                }
                Ok(())
            }
            Entry::EmptyFile => {
                let unreadable = self.store_file(0)?;
                self.cover_file(unreadable.as_fd(), path)
            }
            Entry::File(_) | Entry::Program(_) | Entry::Symlink(_) | Entry::MountPoint => {
                self.tree.write(path, entry)
            }
        }
    }

    fn add_view(&mut self, path: &'a Path, bind: &Bind, mut view: OwnedFd) -> io::Result<()> {
        if bind.access == Access::Discard {
            if !is_folder(view.as_fd())? {
                return self.add_copy(path, view);
            }
            view = self.overlay(view)?;
        }
        self.tree.attach(view.as_fd(), path, bind.owner == Owner::Payload)?;
        if bind.access != Access::Read {
            self.writable.push((view, bind.access));
        }
        Ok(())
    }

    /// An overlay takes only folders, so a file whose changes are to be discarded is copied.
    fn add_copy(&mut self, path: &'a Path, view: OwnedFd) -> io::Result<()> {
        let Ok(mut original) = File::open(format!("/proc/self/fd/{}", view.as_raw_fd())) else {
            // The payload cannot read it either.
            return self.tree.attach(view.as_fd(), path, false);
        };
        let mut copy = if self.tree.is_ours(path) {
            let (parent, name) = self.tree.parent(path)?;
            create(parent, name, 0)?
        } else {
            let name = self.next_name();
            let copy = create(self.store.as_fd(), name.as_ref(), 0)?;
            self.tree.attach(mount::clone_tree(copy.as_fd())?.as_fd(), path, false)?;
            copy
        };
        io::copy(&mut original, &mut copy)?;
        let metadata = original.metadata()?;
        copy.set_permissions(Permissions::from_mode(metadata.mode() & 0o777))?;
        copy.set_modified(metadata.modified()?)
    }

    fn overlay(&mut self, view: OwnedFd) -> io::Result<OwnedFd> {
        let [lower, upper, work] = [(); 3].map(|()| self.next_name());
        mount::attach(view.as_fd(), folder(self.store.as_fd(), &lower)?.as_fd())?;
        folder(self.store.as_fd(), &upper)?;
        folder(self.store.as_fd(), &work)?;
        // The names are relative to the store, which is the current folder.
        let options =
            [(c"lowerdir", &*lower), (c"upperdir", &upper), (c"workdir", &work), (c"userxattr", "")];
        Ok(mount::create(c"overlay", &options, NO_SUID | NO_DEVICES)?)
    }

    fn finish(self) -> io::Result<Vec<(OwnedFd, Access)>> {
        self.to_seal.iter().try_for_each(|folder| mount::seal(folder.as_fd()))?;
        // The store is the current folder.
        umount2(".", MntFlags::MNT_DETACH)?;
        chdir("/")?;
        Ok(self.writable)
    }

    fn cover_file(&mut self, with: BorrowedFd, path: &'a Path) -> io::Result<()> {
        let cover = mount::clone_tree(with)?;
        mount::seal(cover.as_fd())?;
        self.tree.attach(cover.as_fd(), path, false)
    }

    fn store_file(&mut self, mode: u32) -> nix::Result<OwnedFd> {
        let name = self.next_name();
        mknodat(&self.store, name.as_str(), SFlag::S_IFREG, Mode::from_bits_truncate(mode), 0)?;
        find(self.store.as_fd(), name.as_ref())
    }

    fn next_name(&mut self) -> String {
        self.stored += 1;
        self.stored.to_string()
    }
}
