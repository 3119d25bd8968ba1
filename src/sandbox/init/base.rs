//! Builds the read-only root that runs can share, and moves into it.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::AT_FDCWD;
use nix::mount::{MntFlags, MsFlags, umount2};
use nix::unistd::{chdir, fchdir, pivot_root};

use super::layout::{BaseEntry, BaseTree, PROC, Room, TERMINALS};
use super::tree::{TreeWriter, find};
use crate::sandbox::failure::{During, SetupFailure, Step};
use crate::sandbox::plan::Entry;
use crate::sandbox::views::OpenViews;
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

/// Room in a tmpfs for the tree itself, on top of the limit for the payload's files.
const OWN_INODES: u64 = 64;

const PAGE: u64 = 4096;

/// Call it in a new mount namespace. It takes the common views that it mounts from `views`.
pub fn enter(base: &BaseTree, views: &mut OpenViews, with_proc: bool) -> Result<(), SetupFailure> {
    let none = None::<&str>;
    nix::mount::mount(none, "/", none, MsFlags::MS_REC | MsFlags::MS_PRIVATE, none).during(Step::Root)?;
    let root = mount_tmpfs(base.room, base.entries.len(), base.whole()).during(Step::Root)?;
    let mut tree = TreeWriter::new(root, true);
    add_devices(&mut tree).during(Step::Devices)?;
    if with_proc {
        // The kernel mounts a run's /proc only while a whole one is in the namespace. It then covers this one.
        new_proc().and_then(|proc| tree.attach(proc.as_fd(), PROC.as_ref(), false)).during(Step::Proc)?;
    }
    for (path, entry) in &base.entries {
        let added = match entry {
            BaseEntry::Whole(Entry::Bind(_)) => match views.remove(path.as_os_str()) {
                Some(view) => tree.attach(view.as_fd(), path, false),
                None => Err(Errno::EBADF.into()),
            },
            BaseEntry::Whole(entry) => tree.write(path, entry),
            BaseEntry::MountPoint { is_folder } => tree.reach(path, *is_folder).map(drop),
        };
        added.map_err(|error| SetupFailure::new(Step::place(path), error))?;
    }
    pivot(&tree).during(Step::Root)
}

/// Mounts a tmpfs on top of `/`, with `room` left once so many `names` and the files among `entries` are in it.
///
/// Absolute paths still start beneath it.
pub fn mount_tmpfs<'a>(
    room: Room,
    names: usize,
    entries: impl Iterator<Item = (&'a Path, &'a Entry)>,
) -> io::Result<OwnedFd> {
    let generated = entries.map(|(_, entry)| match entry {
        Entry::File(content) | Entry::Program(content) => (content.len() as u64).next_multiple_of(PAGE),
        _ => 0,
    });
    // One page is for `/proc/meminfo`.
    let size = (room.bytes + PAGE + generated.sum::<u64>()).to_string();
    let inodes = (room.inodes + OWN_INODES + 2 * names as u64).to_string();
    let options = [(c"size", &*size), (c"nr_inodes", &inodes), (c"mode", "755")];
    let tmpfs = mount::create(c"tmpfs", &options, NO_SUID | NO_DEVICES)?;
    mount::attach(tmpfs.as_fd(), find(AT_FDCWD, "/".as_ref())?.as_fd())?;
    Ok(tmpfs)
}

/// A detached `/proc` of this process's pid namespace.
pub fn new_proc() -> io::Result<OwnedFd> {
    Ok(mount::create(c"proc", &[], NO_SUID | NO_DEVICES | NO_EXEC)?)
}

fn add_devices(tree: &mut TreeWriter) -> io::Result<()> {
    for path in DEVICES.map(Path::new) {
        let device = mount::clone_tree(find(AT_FDCWD, path)?.as_fd())?;
        // Read-only keeps the host's node from being touched; the device still takes writes.
        mount::restrict_tree(device.as_fd(), mount::READ_ONLY | NO_SUID, None)?;
        tree.attach(device.as_fd(), path, false)?;
    }
    tree.reach(TERMINALS.as_ref(), true)?;
    DEVICE_LINKS.iter().try_for_each(|(path, to)| tree.link(path.as_ref(), to.as_ref()))
}

fn pivot(tree: &TreeWriter) -> nix::Result<()> {
    mount::seal(tree.root())?;
    // This stacks the host's root on ours, from where it can be detached. See pivot_root(2).
    fchdir(tree.root())?;
    pivot_root(".", ".")?;
    umount2(".", MntFlags::MNT_DETACH)?;
    chdir("/")
}
