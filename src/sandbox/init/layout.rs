//! Divides a plan's tree into the base, which runs can share, and what is mounted on it for each run.

use std::path::Path;

use serde::Serialize;

use super::tree::{is_folder, is_within};
use crate::sandbox::plan::{Entry, Plan};
use crate::sandbox::views::OpenViews;

pub const PROC: &str = "/proc";
pub const TERMINALS: &str = "/dev/pts";

pub struct TreeLayout<'a> {
    pub base: BaseTree<'a>,
    /// Whatever is writable or not common, and whatever lies in another mount: the host may have changed that.
    pub rest: Vec<(&'a Path, &'a Entry)>,
}

/// The read-only root. Equal ones are interchangeable.
#[derive(Serialize)]
pub struct BaseTree<'a> {
    #[serde(serialize_with = "as_bytes")]
    pub entries: Vec<(&'a Path, BaseEntry<'a>)>,
    /// What it reports as free, for programs that ask `/` how much room they have.
    pub room: Room,
}

/// The bytes and files that the payload may keep in memory.
#[derive(Clone, Copy, Serialize)]
pub struct Room {
    pub bytes: u64,
    pub inodes: u64,
}

#[derive(Serialize)]
pub enum BaseEntry<'a> {
    Whole(&'a Entry),
    MountPoint { is_folder: bool },
}

impl<'a> TreeLayout<'a> {
    /// `views` must have those that are not common.
    pub fn new(plan: &'a Plan, views: &OpenViews) -> nix::Result<Self> {
        let mut mounts = vec![Path::new(PROC), Path::new(TERMINALS)];
        let mut entries = Vec::with_capacity(plan.tree.len());
        let mut rest = Vec::new();
        for (place, entry) in &plan.tree {
            let path = Path::new(place);
            if mounts.iter().any(|mount| is_within(path, mount)) {
                rest.push((path, entry));
                continue;
            }
            let is_folder = match entry {
                Entry::Bind(bind) if bind.is_common => {
                    mounts.push(path);
                    None
                }
                Entry::Bind(_) => Some(is_folder(views.get(&**place).ok_or(nix::Error::EBADF)?)?),
                Entry::Scratch | Entry::EmptyFolder => Some(true),
                Entry::EmptyFile => Some(false),
                Entry::File(_) | Entry::Program(_) | Entry::Symlink(_) | Entry::MountPoint => None,
            };
            match is_folder {
                Some(is_folder) => {
                    entries.push((path, BaseEntry::MountPoint { is_folder }));
                    mounts.push(path);
                    rest.push((path, entry));
                }
                // As for a view that takes its place in other plans.
                None if *entry == Entry::MountPoint => {
                    entries.push((path, BaseEntry::MountPoint { is_folder: true }))
                }
                None => entries.push((path, BaseEntry::Whole(entry))),
            }
        }
        let room = Room { bytes: plan.limits.disk.min(plan.limits.memory), inodes: plan.limits.inodes };
        Ok(Self { base: BaseTree { entries, room }, rest })
    }
}

impl<'a> BaseTree<'a> {
    /// Its entries that are more than mount points.
    pub fn whole(&self) -> impl Iterator<Item = (&'a Path, &'a Entry)> {
        self.entries.iter().filter_map(|(path, entry)| match entry {
            BaseEntry::Whole(entry) => Some((*path, *entry)),
            BaseEntry::MountPoint { .. } => None,
        })
    }
}

/// serde refuses a `Path` that is not UTF-8.
fn as_bytes<S: serde::Serializer>(entries: &[(&Path, BaseEntry)], to: S) -> Result<S::Ok, S::Error> {
    to.collect_seq(entries.iter().map(|(path, entry)| (path.as_os_str(), entry)))
}
