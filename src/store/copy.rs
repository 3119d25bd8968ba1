//! Copies a workspace that a run made, and may still be changing, into one that no run can see yet.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags, OFlag, open, openat, readlinkat};
use nix::sys::stat::{FchmodatFlags, FileStat, Mode, UtimensatFlags, fchmodat, fstat, mkdirat, utimensat};
use nix::sys::time::TimeSpec;
use nix::unistd::{Whence, fchownat, linkat, lseek, mkfifoat, symlinkat};

use super::changes::let_clock_pass;
use super::walk::{Visitor, WalkEntry, path_of, unlocked, walk};
use super::{Allowance, NoRoom, PACKAGE_RECORD, Usage, Workspace};

/// The host's free space is checked again after this many bytes.
const PIECE: u64 = 32 << 20;

impl Workspace {
    /// Fills this new workspace with the files and the list of packages of `source`. Blocks.
    pub fn fill_from(&self, source: &Workspace, allowance: Allowance) -> io::Result<()> {
        let linked = tempfile::tempdir_in(self.home())?;
        let mut copier = Copier {
            target: self,
            folders: vec![(self.folder()?.as_fd().try_clone_to_owned()?, None)],
            linked: linked.path(),
            allowance,
            total: Usage::default(),
            failure: None,
        };
        let walked = walk(source.folder()?.as_fd(), &mut copier);
        if let Some(error) = copier.failure {
            return Err(error);
        }
        walked?;
        linked.close()?;
        match fs::copy(source.home().join(PACKAGE_RECORD), self.home().join(PACKAGE_RECORD)) {
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
            _ => {}
        }
        self.measure().map_err(io::Error::other)?;
        // The first call must not list the copies as files that it wrote.
        let_clock_pass();
        Ok(())
    }
}

struct Copier<'a> {
    target: &'a Workspace,
    /// The new folders on the way to the current entry, each but the top with the status of its original.
    folders: Vec<(OwnedFd, Option<FileStat>)>,
    /// Has a link to the copy of each file that has several names, named by the original's inode.
    linked: &'a Path,
    allowance: Allowance,
    total: Usage,
    /// The walk would pass over some errors, and a copy must not lack a file.
    failure: Option<io::Error>,
}

impl Visitor for Copier<'_> {
    fn visit(&mut self, found: &WalkEntry) -> nix::Result<bool> {
        // From here on the run cannot swap it for something else.
        let flags = OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
        let original = match openat(found.folder, found.name, flags, Mode::empty()) {
            Err(Errno::ENOENT) => return Ok(false),
            opened => opened.map_err(io::Error::from),
        };
        // A folder that vanished before it was entered is never left.
        self.folders.truncate(found.path.components().count());
        let copied = original.and_then(|original| self.copy(original.as_fd(), found));
        copied.map_err(|error| self.fail(error))
    }

    fn leave(&mut self, found: &WalkEntry) -> nix::Result<()> {
        self.folders.truncate(found.path.components().count() + 1);
        let Some((_, Some(original))) = self.folders.pop() else { return Ok(()) };
        self.set_attributes(found, &original).map_err(|error| self.fail(error))
    }

    fn too_deep(&mut self, _: &WalkEntry) -> nix::Result<()> {
        Err(self.fail(io::Error::other(NoRoom::Inodes)))
    }
}

impl Copier<'_> {
    fn fail(&mut self, error: io::Error) -> Errno {
        self.failure = Some(error);
        Errno::ECANCELED
    }

    fn parent(&self) -> &OwnedFd {
        &self.folders.last().expect("the top stays").0
    }

    fn count(&mut self, growth: Usage) -> io::Result<()> {
        self.allowance.check_sum(self.total, growth)?;
        self.total = self.total.plus(growth);
        Ok(())
    }

    /// True for a folder, which is then the current one.
    fn copy(&mut self, original: BorrowedFd, found: &WalkEntry) -> io::Result<bool> {
        let stat = fstat(original)?;
        self.count(Usage { bytes: 0, inodes: 1 })?;
        self.allowance.check_floor(self.target.home(), 0)?;
        match stat.st_mode & libc::S_IFMT {
            libc::S_IFDIR => {
                mkdirat(self.parent(), found.name, Mode::S_IRWXU)?;
                let made =
                    openat(self.parent(), found.name, OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty())?;
                self.folders.push((made, Some(stat)));
                return Ok(true);
            }
            libc::S_IFREG => self.copy_file(original, &stat, found)?,
            libc::S_IFLNK => symlinkat(&*readlinkat(original, "")?, self.parent(), found.name)?,
            libc::S_IFIFO => mkfifoat(self.parent(), found.name, Mode::empty())?,
            // A socket is of no use without the process that bound it.
            _ => return Ok(false),
        }
        self.set_attributes(found, &stat).map(|()| false)
    }

    /// Hard links and holes are kept, or a small tree could make a huge copy.
    fn copy_file(&mut self, original: BorrowedFd, stat: &FileStat, found: &WalkEntry) -> io::Result<()> {
        let first = (stat.st_nlink > 1).then(|| self.linked.join(stat.st_ino.to_string()));
        if let Some(first) = first.as_ref().filter(|first| first.exists()) {
            return Ok(linkat(AT_FDCWD, first, self.parent(), found.name, AtFlags::empty())?);
        }
        // A run's lease on the file would hold up an open that may block.
        let flags = OFlag::O_RDONLY | OFlag::O_NONBLOCK | OFlag::O_CLOEXEC;
        let from = unlocked(original, 0o400, || open(&path_of(original), flags, Mode::empty()))?;
        let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
        let to = File::from(openat(self.parent(), found.name, flags, Mode::S_IRUSR | Mode::S_IWUSR)?);
        self.copy_data(&from.into(), &to, stat.st_size as u64)?;
        self.count(Usage { bytes: fstat(&to)?.st_blocks as u64 * 512, inodes: 0 })?;
        if let Some(first) = first {
            linkat(self.parent(), found.name, AT_FDCWD, &first, AtFlags::empty())?;
        }
        Ok(())
    }

    fn copy_data(&self, mut from: &File, mut to: &File, size: u64) -> io::Result<()> {
        let mut offset = 0;
        while let Some((start, end)) = next_data(from, offset)?
            && start < size
        {
            let length = (end.min(size) - start).min(PIECE);
            self.allowance.check_floor(self.target.home(), length)?;
            from.seek(SeekFrom::Start(start))?;
            to.seek(SeekFrom::Start(start))?;
            // This is `copy_file_range`, which makes a reflink where the file system has them.
            io::copy(&mut from.take(length), &mut to)?;
            offset = start + length.max(1);
        }
        to.set_len(size)
    }

    fn set_attributes(&self, found: &WalkEntry, original: &FileStat) -> io::Result<()> {
        let parent = self.parent();
        if let Some(owner) = self.target.owner {
            fchownat(
                parent,
                found.name,
                Some(owner.into()),
                Some(owner.into()),
                AtFlags::AT_SYMLINK_NOFOLLOW,
            )?;
        }
        if original.st_mode & libc::S_IFMT != libc::S_IFLNK {
            let mode = Mode::from_bits_truncate(original.st_mode & 0o1777);
            fchmodat(parent, found.name, mode, FchmodatFlags::FollowSymlink)?;
        }
        // Build tools and Python's bytecode go by these.
        let modified = TimeSpec::new(original.st_mtime, original.st_mtime_nsec);
        Ok(utimensat(parent, found.name, &TimeSpec::UTIME_OMIT, &modified, UtimensatFlags::NoFollowSymlink)?)
    }
}

/// The start and the end of the first stretch that is no hole, from `offset` on.
fn next_data(file: &File, offset: u64) -> io::Result<Option<(u64, u64)>> {
    let start = lseek(file, offset as i64, Whence::SeekData);
    match start.and_then(|start| Ok((start as u64, lseek(file, start, Whence::SeekHole)? as u64))) {
        Err(Errno::ENXIO) => Ok(None),
        found => Ok(Some(found?)),
    }
}
