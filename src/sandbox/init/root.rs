//! Builds a run's file tree and moves into it.
//!
//! One sized tmpfs holds everything that is not a view: the root itself, the scratch folders and the layers
//! that take discarded writes. Every path is walked by descriptor without following symlinks, since a view may
//! hold whatever an earlier run left there.

use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat, openat2};
use nix::mount::{MntFlags, MsFlags, umount2};
use nix::sys::stat::{Mode, SFlag, fstat, mkdirat, mknodat};
use nix::unistd::{chdir, fchdir, pivot_root, symlinkat};

use crate::sandbox::failure::{During, SetupFailure, Step};
use crate::sandbox::plan::{Access, Bind, Entry, Owner, Plan};
use crate::sys::mount::{self, NO_DEVICES, NO_EXEC, NO_SUID};

pub const DEVICES: [&str; 6] =
    ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];

const DEVICE_LINKS: [(&str, &str); 5] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/dev/ptmx", "pts/ptmx"),
];

/// These tell of the host's boot options, its other processes' keys and their timing.
const MASKED: [&str; 3] = ["/proc/cmdline", "/proc/keys", "/proc/interrupts"];

/// Room in the tmpfs for the tree itself, on top of the limit for the payload's files.
const OWN_INODES: u64 = 64;

const FOLDER: Mode = Mode::from_bits_truncate(0o755);

const PAGE: u64 = 4096;

/// What init keeps of a finished tree.
pub struct Root {
    /// The places where the payload may write.
    pub writable: Vec<(OwnedFd, Access)>,
    /// The file that covers `/proc/meminfo`, open for writing.
    pub meminfo: Option<File>,
}

/// Builds the tree from `plan` and its opened views.
pub fn build(plan: &Plan, views: Vec<OwnedFd>, with_proc: bool) -> Result<Root, SetupFailure> {
    let mut tree = RootBuilder::new(plan).during(Step::Root)?;
    tree.add_devices().during(Step::Devices)?;
    // Before the host's root goes: the kernel mounts a new /proc only while a whole one is visible.
    let meminfo = with_proc.then(|| tree.add_proc()).transpose().during(Step::Proc)?;
    let mut views = views.into_iter();
    for (path, entry) in &plan.tree {
        let path = Path::new(path);
        match tree.add(path, entry, &mut views) {
            Err(error) if is_gone_from_draft(plan, path, &error) => {}
            added => added.during(Step::place(path))?,
        }
    }
    Ok(Root { writable: tree.enter().during(Step::Root)?, meminfo })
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
    root: OwnedFd,
    /// Each mount so far, and whether it is ours to create names in.
    mounts: Vec<(&'a Path, bool)>,
    /// Our folders that become read-only once filled.
    to_seal: Vec<OwnedFd>,
    writable: Vec<(OwnedFd, Access)>,
    /// The folders on the way to the last entry, since the next is likely beside it.
    open: Vec<(&'a Path, OwnedFd)>,
    stored: u32,
}

impl<'a> RootBuilder<'a> {
    fn new(plan: &Plan) -> io::Result<Self> {
        nix::mount::mount(
            None::<&str>,
            "/",
            None::<&str>,
            MsFlags::MS_REC | MsFlags::MS_PRIVATE,
            None::<&str>,
        )?;
        let generated = plan.tree.values().map(|entry| match entry {
            Entry::File(content) | Entry::Program(content) => (content.len() as u64).next_multiple_of(PAGE),
            _ => 0,
        });
        // One page is for `/proc/meminfo`.
        let size = (plan.limits.disk.min(plan.limits.memory) + PAGE + generated.sum::<u64>()).to_string();
        let inodes = (plan.limits.inodes + OWN_INODES + 2 * plan.tree.len() as u64).to_string();
        let store =
            mount::create(c"tmpfs", &[(c"size", &size), (c"nr_inodes", &inodes)], NO_SUID | NO_DEVICES)?;
        // Absolute paths still start beneath this mount, at the host's root.
        mount::attach(store.as_fd(), find(AT_FDCWD, "/".as_ref())?.as_fd())?;
        fchdir(&store)?;
        let root = bind_onto_itself(folder(store.as_fd(), "root")?)?;
        Ok(Self {
            store,
            root,
            mounts: Vec::new(),
            to_seal: Vec::new(),
            writable: Vec::new(),
            open: Vec::new(),
            stored: 0,
        })
    }

    fn add_devices(&mut self) -> io::Result<()> {
        for path in DEVICES.map(Path::new) {
            let device = mount::clone_tree(find(AT_FDCWD, path)?.as_fd())?;
            // Read-only keeps the host's node from being touched; the device still takes writes.
            mount::restrict_tree(device.as_fd(), mount::READ_ONLY | NO_SUID, None)?;
            self.attach(device.as_fd(), path, false)?;
        }
        let terminals =
            mount::create(c"devpts", &[(c"ptmxmode", "0666"), (c"max", "64")], NO_SUID | NO_EXEC)?;
        self.attach(terminals.as_fd(), "/dev/pts".as_ref(), false)?;
        DEVICE_LINKS.iter().try_for_each(|(path, to)| self.link(path.as_ref(), to.as_ref()))
    }

    /// Returns the file that covers `/proc/meminfo`.
    fn add_proc(&mut self) -> io::Result<File> {
        let proc = mount::create(c"proc", &[], NO_SUID | NO_DEVICES | NO_EXEC)?;
        self.attach(proc.as_fd(), "/proc".as_ref(), false)?;
        let empty = self.store_file(0o444)?;
        for path in MASKED.map(Path::new) {
            match self.cover_file(empty.as_fd(), path) {
                // Which of them exist depends on how the kernel was built.
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                other => other?,
            }
        }
        let meminfo = create(self.store.as_fd(), "meminfo".as_ref(), 0o444)?;
        self.cover_file(meminfo.as_fd(), "/proc/meminfo".as_ref())?;
        Ok(meminfo)
    }

    fn add(
        &mut self,
        path: &'a Path,
        entry: &Entry,
        views: &mut impl Iterator<Item = OwnedFd>,
    ) -> io::Result<()> {
        match entry {
            Entry::Bind(bind) => self.add_view(path, bind, views.next().ok_or(Errno::EBADF)?),
            Entry::File(content) | Entry::Program(content) => {
                let (parent, name) = self.parent(path)?;
                let mode = if matches!(entry, Entry::Program(_)) { 0o755 } else { 0o644 };
                create(parent, name, mode)?.write_all(content)
            }
            Entry::Symlink(to) => self.link(path, to.as_ref()),
            Entry::Scratch | Entry::EmptyFolder => {
                let name = self.next_name();
                let mounted = mount::clone_tree(folder(self.store.as_fd(), &name)?.as_fd())?;
                self.attach(mounted.as_fd(), path, true)?;
                match entry {
                    Entry::Scratch => self.writable.push((mounted, Access::Write)),
                    _ => self.to_seal.push(mounted),
                }
                Ok(())
            }
            Entry::MountPoint => self.reach(path, true).map(drop),
            Entry::EmptyFile => {
                let unreadable = self.store_file(0)?;
                self.cover_file(unreadable.as_fd(), path)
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
        self.attach(view.as_fd(), path, bind.owner == Owner::Payload)?;
        if bind.access != Access::Read {
            self.writable.push((view, bind.access));
        }
        Ok(())
    }

    /// An overlay takes only folders, so a file whose changes are to be discarded is copied.
    fn add_copy(&mut self, path: &'a Path, view: OwnedFd) -> io::Result<()> {
        let Ok(mut original) = File::open(format!("/proc/self/fd/{}", view.as_raw_fd())) else {
            // The payload cannot read it either.
            return self.attach(view.as_fd(), path, false);
        };
        let mut copy = if self.is_ours(path) {
            let (parent, name) = self.parent(path)?;
            create(parent, name, 0)?
        } else {
            let name = self.next_name();
            let copy = create(self.store.as_fd(), name.as_ref(), 0)?;
            self.attach(mount::clone_tree(copy.as_fd())?.as_fd(), path, false)?;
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

    fn enter(self) -> io::Result<Vec<(OwnedFd, Access)>> {
        self.to_seal.iter().chain([&self.root]).try_for_each(|folder| mount::seal(folder.as_fd()))?;
        // This stacks the host's root on ours, from where it can be detached. See pivot_root(2).
        fchdir(&self.root)?;
        pivot_root(".", ".")?;
        // The store sits on top of the host's root, and each call detaches only the topmost mount.
        umount2(".", MntFlags::MNT_DETACH)?;
        umount2(".", MntFlags::MNT_DETACH)?;
        chdir("/")?;
        Ok(self.writable)
    }

    fn attach(&mut self, tree: BorrowedFd, path: &'a Path, ours: bool) -> io::Result<()> {
        let point = self.reach(path, is_folder(tree)?)?;
        mount::attach(tree, point.as_fd())?;
        self.mounts.push((path, ours));
        self.open.retain(|(open, _)| !open.starts_with(path));
        Ok(())
    }

    fn cover_file(&mut self, with: BorrowedFd, path: &'a Path) -> io::Result<()> {
        let cover = mount::clone_tree(with)?;
        mount::seal(cover.as_fd())?;
        self.attach(cover.as_fd(), path, false)
    }

    fn link(&mut self, path: &'a Path, to: &Path) -> io::Result<()> {
        let (parent, name) = self.parent(path)?;
        Ok(symlinkat(to, parent, name)?)
    }

    /// Opens `path` in the new tree, making it and its parents if they are missing.
    fn reach(&mut self, path: &'a Path, as_folder: bool) -> io::Result<OwnedFd> {
        let ours = self.is_ours(path);
        let (parent, name) = self.open_parent(path)?;
        let made = match (ours, as_folder) {
            (false, _) => Ok(()),
            (_, true) => mkdirat(parent, name, FOLDER),
            (_, false) => mknodat(parent, name, SFlag::S_IFREG, Mode::empty(), 0),
        };
        made.or_else(|errno| if errno == Errno::EEXIST { Ok(()) } else { Err(errno) })?;
        Ok(find(parent, name)?)
    }

    /// Nothing is ever created in a host's folder.
    fn is_ours(&self, path: &Path) -> bool {
        self.mounts.iter().rfind(|(mount, _)| path.starts_with(mount)).is_none_or(|(_, ours)| *ours)
    }

    /// The folder in which to create `path`, and the name there.
    fn parent(&mut self, path: &'a Path) -> io::Result<(BorrowedFd<'_>, &'a Path)> {
        if self.is_ours(path) { self.open_parent(path) } else { Err(Errno::ENOENT.into()) }
    }

    fn open_parent(&mut self, path: &'a Path) -> io::Result<(BorrowedFd<'_>, &'a Path)> {
        let (folder, name) = path.parent().zip(path.file_name()).ok_or(Errno::EINVAL)?;
        if folder.parent().is_none() {
            return Ok((self.root.as_fd(), name.as_ref()));
        }
        if !self.open.iter().any(|(open, _)| open.as_os_str() == folder) {
            let opened = self.reach(folder, true)?;
            self.open.push((folder, opened));
        }
        self.open.retain(|(open, _)| folder.starts_with(open));
        Ok((self.open.last().expect("opened above").1.as_fd(), name.as_ref()))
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

fn find(from: BorrowedFd, path: &Path) -> nix::Result<OwnedFd> {
    openat2(
        from,
        path,
        OpenHow::new().flags(OFlag::O_PATH | OFlag::O_CLOEXEC).resolve(ResolveFlag::RESOLVE_NO_SYMLINKS),
    )
}

fn create(parent: BorrowedFd, name: &Path, mode: u32) -> nix::Result<File> {
    let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
    openat(parent, name, flags, Mode::from_bits_truncate(mode)).map(File::from)
}

fn folder(parent: BorrowedFd, name: &str) -> nix::Result<OwnedFd> {
    mkdirat(parent, name, FOLDER)?;
    find(parent, name.as_ref())
}

fn bind_onto_itself(folder: OwnedFd) -> nix::Result<OwnedFd> {
    let mounted = mount::clone_tree(folder.as_fd())?;
    mount::attach(mounted.as_fd(), folder.as_fd())?;
    Ok(mounted)
}

pub fn is_folder(fd: BorrowedFd) -> nix::Result<bool> {
    Ok(fstat(fd)?.st_mode & libc::S_IFMT == libc::S_IFDIR)
}
