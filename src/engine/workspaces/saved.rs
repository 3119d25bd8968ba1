//! Keeps the whole of a result that was cut for a model: in the workspace, or else in memory for a while.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::Bytes;
use nix::dir::Dir;
use nix::fcntl::{AtFlags, OFlag};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::stat::{Mode, fstatat};
use nix::unistd::{UnlinkatFlags, unlinkat};

use super::files::Files;
use super::held::HeldFile;
use crate::policy::Span;
use crate::protocol::Failure;
use crate::store::{Folder, Usage};

const FOLDER: &str = ".sandboxd/results";

/// Of the files in a workspace, and of those in memory for a caller. The oldest make way.
const MAX_FILES: usize = 32;
const MAX_BYTES: u64 = 16 << 20;

const HELD_FOR: Span = Span(Duration::from_secs(600));

/// What is left of the allowance, for files taken from the newest to the oldest.
struct ResultRoom {
    files: usize,
    bytes: u64,
}

impl ResultRoom {
    fn beside(new: &[(PathBuf, Bytes)]) -> Self {
        let bytes: usize = new.iter().map(|(_, content)| content.len()).sum();
        Self { files: MAX_FILES.saturating_sub(new.len()), bytes: MAX_BYTES.saturating_sub(bytes as u64) }
    }

    fn take(&mut self, size: u64) -> bool {
        let fits = self.files > 0 && size <= self.bytes;
        self.files = self.files.saturating_sub(1);
        self.bytes = self.bytes.saturating_sub(size);
        fits
    }
}

impl Files {
    /// Within the workspace.
    pub fn result_path(run_id: &str, name: &str) -> String {
        format!("{FOLDER}/{run_id}-{name}")
    }

    /// Makes each file readable at its [`Self::result_path`]. Returns for how long, if they are only in memory.
    pub async fn save_results(&self, files: Vec<(PathBuf, Bytes)>) -> Result<Option<Span>, Failure> {
        if self.save_in_workspace(&files).await.unwrap_or(false) {
            return Ok(None);
        }
        self.hold(files).await.map(|()| Some(HELD_FOR))
    }

    async fn save_in_workspace(&self, files: &[(PathBuf, Bytes)]) -> Result<bool, Failure> {
        let room = ResultRoom::beside(files);
        let make_room = move |workspace: Option<Folder>, path: &Path| {
            if let Some(Ok(folder)) = workspace.as_ref().map(|workspace| workspace.subfolder(path)) {
                remove_oldest(&folder, room)?;
            }
            Ok(workspace.is_some())
        };
        if !self.look("list", FOLDER.as_ref(), make_room).await?.0 {
            return Ok(false);
        }
        // The other half is left to the caller's runs, which must not fail for our files.
        let mut half = self.allowance().await;
        half.limit = Usage { bytes: half.limit.bytes / 2, inodes: half.limit.inodes / 2 };
        for (path, content) in files {
            let upload = self.begin_upload_within(path, half, content.len() as u64).await?;
            self.finish_upload(upload, content.clone(), 0o644).await?;
        }
        Ok(true)
    }

    async fn hold(&self, files: Vec<(PathBuf, Bytes)>) -> Result<(), Failure> {
        let mut room = ResultRoom::beside(&files);
        let mut new = Vec::new();
        for (path, content) in files {
            let size = content.len() as u64;
            let write = move || {
                let mut file = File::from(memfd_create("result", MFdFlags::MFD_CLOEXEC)?);
                file.write_all(&content).map(|()| file)
            };
            let file = self.attempt("keep", &path, write).await?;
            new.push(HeldFile {
                caller: self.grant.caller.clone(),
                workspace: self.name().into(),
                path,
                file,
                size,
            });
        }
        let paths = Vec::from_iter(new.iter().map(|held| held.path.clone()));
        self.work.held.add(&self.grant.caller, new, |size| room.take(size));
        let work = self.work.clone();
        self.work.leases.tasks.spawn_after(HELD_FOR.0, async move { work.held.remove(&paths) });
        Ok(())
    }
}

/// Removes only files that are named as ours are.
fn remove_oldest(folder: &Folder, mut room: ResultRoom) -> io::Result<()> {
    let mut ours = Vec::new();
    for entry in Dir::openat(folder, ".", OFlag::O_RDONLY | OFlag::O_CLOEXEC, Mode::empty())? {
        let name = entry?.file_name().to_owned();
        let run_id = name.to_bytes().split(|byte| *byte == b'-').next().unwrap_or_default();
        if run_id.len() == 16
            && run_id.iter().all(u8::is_ascii_hexdigit)
            && let Ok(stat) = fstatat(folder, &*name, AtFlags::AT_SYMLINK_NOFOLLOW)
        {
            ours.push(((stat.st_mtime, stat.st_mtime_nsec), stat.st_size as u64, name));
        }
    }
    ours.sort_unstable();
    for (_, size, name) in ours.into_iter().rev() {
        if !room.take(size) {
            // Another call may have been first.
            let _ = unlinkat(folder, &*name, UnlinkatFlags::NoRemoveDir);
        }
    }
    Ok(())
}
