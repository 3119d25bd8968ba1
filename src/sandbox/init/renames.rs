//! Renames a host's folder in an overlay.
//!
//! An overlay in a user namespace refuses that with EXDEV, which only `mv` copes with. So init makes the folder anew
//! from hard links, which copies its files up, puts that in place and removes the old one. It works in short steps,
//! so that the watchdog and the engine's orders do not wait for a large folder.

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::dir::Dir;
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags, OFlag, OpenHow, RenameFlags, ResolveFlag, openat2, renameat2};
use nix::sys::stat::{Mode, fchmod, fstatat, mkdirat};
use nix::sys::statfs::{OVERLAYFS_SUPER_MAGIC, fstatfs};
use nix::unistd::{UnlinkatFlags, linkat, unlinkat};

use super::trace;

/// Further renames get the kernel's own answer.
const MAX_WAITING: usize = 64;

/// Folders that are being renamed, each for a held call.
#[derive(Default)]
pub struct Renames(VecDeque<(u64, FolderMove)>);

/// What became of a held call.
pub enum Renaming {
    /// It is for the kernel to carry out or refuse.
    NotOurs,
    Done,
    /// [`Renames::step`] will have its answer.
    Begun,
}

impl Renames {
    pub fn is_busy(&self) -> bool {
        !self.0.is_empty()
    }

    /// Init is not under Landlock, so it acts only within one overlay, where the payload may do the same.
    pub fn begin(&mut self, call: &libc::seccomp_notif, syscall: &str) -> Renaming {
        let args = call.data.args;
        let flags = if syscall == "renameat2" { args[4] as u32 } else { 0 };
        let mut paths = trace::given_paths(call.pid, syscall, &args).map(|path| NameInFolder::find(&path?));
        let Some(from) = paths.next().flatten().filter(NameInFolder::is_folder) else {
            return Renaming::NotOurs;
        };
        let to = paths.next().flatten().filter(|_| flags & !libc::RENAME_NOREPLACE == 0);
        let Some(to) = to else { return Renaming::NotOurs };
        let flags = RenameFlags::from_bits_truncate(flags);
        match renameat2(&from.folder, &*from.name, &to.folder, &*to.name, flags) {
            Ok(()) => Renaming::Done,
            Err(Errno::EXDEV) if self.0.len() < MAX_WAITING => {
                let copy = format!(".sandboxd-rename-{:x}", call.id).into();
                let steps = vec![MoveStep::Place, MoveStep::Copy(PathBuf::new())];
                self.0.push_back((call.id, FolderMove { from, to, copy, flags, steps, result: Ok(()) }));
                Renaming::Begun
            }
            Err(_) => Renaming::NotOurs,
        }
    }

    /// Does a little of the work. Returns a call and its answer, if one is finished.
    pub fn step(&mut self) -> Option<(u64, nix::Result<()>)> {
        if self.0.front_mut()?.1.step() {
            return None;
        }
        self.0.pop_front().map(|(id, done)| (id, done.result))
    }
}

/// A name in a folder of an overlay.
struct NameInFolder {
    folder: OwnedFd,
    name: OsString,
}

impl NameInFolder {
    fn find(path: &Path) -> Option<Self> {
        // The kernel refuses to rename `a/.`, which `file_name` takes for `a`.
        let name = path.file_name().filter(|_| !path.as_os_str().as_bytes().ends_with(b"/."))?;
        let how = OpenHow::new().flags(OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC);
        let folder =
            openat2(AT_FDCWD, path.parent()?, how.resolve(ResolveFlag::RESOLVE_NO_MAGICLINKS)).ok()?;
        (fstatfs(&folder).ok()?.filesystem_type() == OVERLAYFS_SUPER_MAGIC)
            .then(|| Self { folder, name: name.into() })
    }

    fn is_folder(&self) -> bool {
        self.folder_mode().is_ok_and(|mode| mode.is_some())
    }

    /// `None` for any other kind of file.
    fn folder_mode(&self) -> nix::Result<Option<Mode>> {
        let mode = fstatat(&self.folder, &*self.name, AtFlags::AT_SYMLINK_NOFOLLOW)?.st_mode;
        Ok((mode & libc::S_IFMT == libc::S_IFDIR).then(|| Mode::from_bits_truncate(mode & 0o1777)))
    }

    /// The payload may be changing the tree meanwhile, so no symlink is followed and no mount entered.
    fn beneath(&self, path: &Path) -> nix::Result<OwnedFd> {
        let how = OpenHow::new().flags(OFlag::O_RDONLY | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC);
        let within =
            ResolveFlag::RESOLVE_BENEATH | ResolveFlag::RESOLVE_NO_SYMLINKS | ResolveFlag::RESOLVE_NO_XDEV;
        openat2(&self.folder, &Path::new(".").join(path), how.resolve(within))
    }

    /// What is at `path` in the tree `top`, which is beside this name.
    fn within(&self, top: &OsStr, path: &Path) -> nix::Result<Self> {
        let whole = Path::new(top).join(path);
        let (parent, name) = whole.parent().zip(whole.file_name()).ok_or(Errno::EINVAL)?;
        Ok(Self { folder: self.beneath(parent)?, name: name.into() })
    }

    fn open(&self) -> nix::Result<OwnedFd> {
        self.beneath(self.name.as_ref())
    }

    fn names(&self) -> nix::Result<Vec<OsString>> {
        let entries = Dir::from_fd(self.open()?)?.into_iter();
        let names = entries.map(|entry| Ok(OsStr::from_bytes(entry?.file_name().to_bytes()).to_owned()));
        names.filter(|name| !name.as_ref().is_ok_and(|name| name == "." || name == "..")).collect()
    }
}

/// Each path is from the top of the folder.
enum MoveStep {
    Copy(PathBuf),
    SetMode(PathBuf, Mode),
    Place,
    /// From the old folder, or from the copy after a failure.
    Remove(PathBuf),
    RemoveFolder(PathBuf),
}

struct FolderMove {
    from: NameInFolder,
    to: NameInFolder,
    /// Beside `from`, so that a failure to rename it is the call's own.
    copy: OsString,
    flags: RenameFlags,
    /// The last is next.
    steps: Vec<MoveStep>,
    result: nix::Result<()>,
}

impl FolderMove {
    /// False once there is nothing left to do.
    fn step(&mut self) -> bool {
        let Some(step) = self.steps.pop() else { return false };
        let is_removal = matches!(step, MoveStep::Remove(_) | MoveStep::RemoveFolder(_));
        // The old folder is whole until its copy is in place. What cannot be removed afterwards stays.
        if let Err(errno) = self.take(step)
            && !is_removal
        {
            self.result = Err(errno);
            self.steps = vec![MoveStep::Remove(PathBuf::new())];
        }
        true
    }

    fn take(&mut self, step: MoveStep) -> nix::Result<()> {
        let from = &self.from;
        let unwanted = if self.result.is_ok() { &from.name } else { &self.copy };
        match step {
            MoveStep::Copy(path) => {
                let old = from.within(&from.name, &path)?;
                let new = from.within(&self.copy, &path)?;
                let Some(mode) = old.folder_mode()? else {
                    return linkat(&old.folder, &*old.name, &new.folder, &*new.name, AtFlags::empty());
                };
                mkdirat(&new.folder, &*new.name, Mode::S_IRWXU)?;
                self.steps.push(MoveStep::SetMode(path.clone(), mode));
                self.steps.extend(old.names()?.iter().map(|name| MoveStep::Copy(path.join(name))));
            }
            MoveStep::SetMode(path, mode) => fchmod(from.within(&self.copy, &path)?.open()?, mode)?,
            MoveStep::Place => {
                renameat2(&from.folder, &*self.copy, &self.to.folder, &*self.to.name, self.flags)?;
                self.steps.push(MoveStep::Remove(PathBuf::new()));
            }
            MoveStep::Remove(path) => {
                let found = from.within(unwanted, &path)?;
                let Some(mode) = found.folder_mode()? else {
                    return unlinkat(&found.folder, &*found.name, UnlinkatFlags::NoRemoveDir);
                };
                if !mode.contains(Mode::S_IRWXU) {
                    fchmod(found.open()?.as_fd(), Mode::S_IRWXU)?;
                }
                self.steps.push(MoveStep::RemoveFolder(path.clone()));
                self.steps.extend(found.names()?.iter().map(|name| MoveStep::Remove(path.join(name))));
            }
            MoveStep::RemoveFolder(path) => {
                let found = from.within(unwanted, &path)?;
                unlinkat(&found.folder, &*found.name, UnlinkatFlags::RemoveDir)?;
            }
        }
        Ok(())
    }
}
