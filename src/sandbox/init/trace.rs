//! Finds out whether a file call is about to be refused. For explanations only: the kernel still decides.

use std::ffi::OsStr;
use std::io::IoSliceMut;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::{AccessFlags, Pid, access};

use crate::paths::normalize;
use crate::sandbox::protocol::PathRefusal;
use crate::sandbox::seccomp::{PATH_CALLS, PathArg, Use};

/// The paths of this call that the sandbox will not let it use.
pub fn refused(thread: u32, syscall: &str, args: &[u64; 6]) -> Vec<PathRefusal> {
    path_args(syscall).filter_map(|arg| judge(resolve(thread, arg, args)?, arg.usage, args)).collect()
}

/// The paths of this call, made absolute but otherwise as they were given.
pub fn given_paths(thread: u32, syscall: &str, args: &[u64; 6]) -> impl Iterator<Item = Option<PathBuf>> {
    path_args(syscall).map(move |arg| given_path(thread, arg, args))
}

fn path_args(syscall: &str) -> impl Iterator<Item = &'static PathArg> {
    PATH_CALLS.iter().filter(move |(names, _)| names.contains(&syscall)).map(|(_, arg)| arg)
}

/// Copies up to `length` bytes out of a held thread, stopping at the first unmapped page.
pub fn read_memory(thread: u32, address: u64, length: usize) -> Option<Vec<u8>> {
    let base = address as usize;
    // A part that faults is dropped whole, so each part stays within a page.
    let first = length.min(4096 - base % 4096);
    let remote = [
        RemoteIoVec { base, len: first },
        RemoteIoVec { base: base.checked_add(first)?, len: length - first },
    ];
    let mut bytes = vec![0; length];
    let count =
        process_vm_readv(Pid::from_raw(thread as i32), &mut [IoSliceMut::new(&mut bytes)], &remote).ok()?;
    bytes.truncate(count);
    Some(bytes)
}

fn given_path(thread: u32, arg: &PathArg, args: &[u64; 6]) -> Option<PathBuf> {
    let bytes = read_memory(thread, args[arg.path], libc::PATH_MAX as usize)?;
    let given =
        Path::new(OsStr::from_bytes(bytes.split(|byte| *byte == 0).next().filter(|path| !path.is_empty())?));
    let base = match arg.folder.map_or(libc::AT_FDCWD, |index| args[index] as i32) {
        _ if given.is_absolute() => PathBuf::new(),
        libc::AT_FDCWD => std::fs::read_link(format!("/proc/{thread}/cwd")).ok()?,
        fd => std::fs::read_link(format!("/proc/{thread}/fd/{fd}")).ok()?,
    };
    Some(base.join(given))
}

fn resolve(thread: u32, arg: &PathArg, args: &[u64; 6]) -> Option<PathBuf> {
    let path = normalize(&given_path(thread, arg, args)?);
    // These mean something else to init, and no policy line changes them.
    (path.is_absolute() && !path.starts_with("/proc") && !path.starts_with("/dev")).then_some(path)
}

fn judge(path: PathBuf, usage: Use, args: &[u64; 6]) -> Option<PathRefusal> {
    let exists = path.exists();
    // What is missing is the link's target.
    if let (false, Ok(target), Some(folder)) = (exists, path.read_link(), path.parent())
        && matches!(usage, Use::Open { .. } | Use::Read)
    {
        return Some(normalize(&folder.join(target)))
            .filter(|target| !target.is_symlink())
            .and_then(|target| judge(target, usage, args));
    }
    let (write, in_folder) = match usage {
        Use::Read => (false, false),
        Use::Change => (true, false),
        Use::Create if exists => return None,
        Use::Create | Use::Name => (true, true),
        Use::Open { flags } => {
            let flags = args[flags] as i32;
            let creates = flags & libc::O_CREAT != 0 && !exists;
            (creates || flags & libc::O_ACCMODE != libc::O_RDONLY, creates)
        }
    };
    let checked = if in_folder { path.parent()? } else { &path };
    let read_only = || {
        nix::sys::statvfs::statvfs(checked)
            .is_ok_and(|mount| mount.flags().contains(nix::sys::statvfs::FsFlags::ST_RDONLY))
    };
    let absent = match access(checked, AccessFlags::F_OK) {
        Err(Errno::ENOENT) => true,
        Ok(()) if write && read_only() => false,
        _ => return None,
    };
    Some(PathRefusal {
        path: path.to_string_lossy().into_owned(),
        write,
        absent,
        unlinks: matches!(usage, Use::Name),
    })
}
