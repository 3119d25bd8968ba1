//! Shows the mounts inside a view whose writes are discarded.
//!
//! Such a view is an overlay, which sees only one file system, so each mount inside gets an overlay of its own. For an
//! ordinary user the kernel also refuses a folder with a mount inside as a layer, since that would uncover what the
//! mount hides. There the folders on the way to the mount are rebuilt from their entries.

use std::collections::BTreeMap;
use std::fs::Metadata;
use std::path::{Path, PathBuf};

use super::host_path::HostView;
use super::tree::enclosing;
use crate::error::{Context, Error, Result};
use crate::languages::Tree;
use crate::paths::mounts_inside;
use crate::sandbox::{Access, Entry};

/// Each entry of a rebuilt folder takes a mount or a copy.
const MAX_ENTRIES: usize = 2048;

/// These tell of the host and hold no one's files, so they are shown empty.
const KERNEL_FILE_SYSTEMS: [&str; 8] =
    ["autofs", "cgroup", "cgroup2", "devpts", "devtmpfs", "nsfs", "proc", "sysfs"];

/// These ignore letter case, which a layer may not, so they are shown read-only.
const UNFIT_FOR_A_LAYER: [&str; 3] = ["exfat", "msdos", "vfat"];

/// The type of the file system at each mount point.
type Mounts = BTreeMap<PathBuf, String>;

/// Adds the mounts inside `view`, after its masks. Files of up to `budget` bytes in all are copied, and returned.
pub fn add(tree: &mut Tree, view: &HostView, mut budget: u64) -> Result<Vec<PathBuf>> {
    let mounts = shown_mounts(&view.source)?;
    let is_visible = tree.get(view.inside.as_os_str()) == Some(&view.entry(&view.source, Access::Discard));
    if mounts.is_empty() || !is_visible {
        return Ok(Vec::new());
    }
    let mut parts = if nix::unistd::geteuid().is_root() {
        // A mask or another view may cover a mount.
        let is_shown = |point: &&PathBuf| {
            let place = view.place(point);
            !tree.contains_key(place.as_os_str())
                && enclosing(tree, &place).is_some_and(|(top, _)| top == view.inside)
        };
        mounts.keys().filter(is_shown).filter_map(|point| with_metadata(point.clone())).collect()
    } else {
        tree.insert(view.inside.clone().into(), Entry::Scratch);
        entries_on_the_way(tree, view, &mounts)?
    };

    parts.sort_by_key(|(path, metadata)| (metadata.len(), path.clone()));
    let mut copied = Vec::new();
    for (path, metadata) in parts {
        let place = view.place(&path);
        let kind = mounts.get(&path).map_or("", String::as_str);
        let size = metadata.len().next_multiple_of(4096);
        // The host can take a mask off a file that is not on an overlay.
        let has_masks = || tree.keys().any(|other| Path::new(other).starts_with(&place));
        let entry = if KERNEL_FILE_SYSTEMS.contains(&kind) {
            if metadata.is_dir() { Entry::EmptyFolder } else { Entry::EmptyFile }
        } else if UNFIT_FOR_A_LAYER.contains(&kind) && !has_masks() {
            view.entry(&path, Access::Read)
        } else if metadata.is_dir() {
            view.entry(&path, Access::Discard)
        } else if metadata.is_file() && size <= budget {
            budget -= size;
            copied.push(path.clone());
            view.entry(&path, Access::Discard)
        } else if metadata.is_file() {
            view.entry(&path, Access::Read)
        } else if let Ok(target) = path.read_link() {
            Entry::Symlink(target.into())
        } else {
            // A socket or pipe would lead to the host's end of it, which it does not through an overlay.
            continue;
        };
        tree.insert(place.into(), entry);
    }
    Ok(copied)
}

/// The entries of each folder that has a mount inside, but for such folders and what `tree` has already.
fn entries_on_the_way(tree: &Tree, view: &HostView, mounts: &Mounts) -> Result<Vec<(PathBuf, Metadata)>> {
    let has_mount_inside =
        |folder: &Path| mounts.keys().any(|point| point != folder && point.starts_with(folder));
    let mut entries = Vec::new();
    let mut folders = vec![view.source.clone()];
    while let Some(folder) = folders.pop() {
        let listed = folder.read_dir().cannot(|| format!("list {}", folder.display()))?;
        for (path, metadata) in listed.flatten().filter_map(|entry| with_metadata(entry.path())) {
            if tree.contains_key(view.place(&path).as_os_str()) {
                continue;
            }
            if metadata.is_dir() && has_mount_inside(&path) {
                folders.push(path);
            } else {
                entries.push((path, metadata));
            }
        }
        if entries.len() > MAX_ENTRIES {
            let error = format!(
                "cannot discard writes to `{}`: the folders on the way to a mount inside it have more than \
                 {MAX_ENTRIES} entries",
                view.given.display()
            );
            return Err(Error::new(error).hint("show it read-only with --mount, or use --write"));
        }
    }
    Ok(entries)
}

fn with_metadata(path: PathBuf) -> Option<(PathBuf, Metadata)> {
    path.symlink_metadata().ok().map(|metadata| (path, metadata))
}

/// Without those that lie in one of the kernel's file systems.
fn shown_mounts(folder: &Path) -> Result<Mounts> {
    let mut mounts = mounts_inside(folder).cannot(|| "list the host's mounts")?;
    let empty: Vec<PathBuf> = mounts
        .iter()
        .filter(|(_, kind)| KERNEL_FILE_SYSTEMS.contains(&kind.as_str()))
        .map(|(point, _)| point.clone())
        .collect();
    mounts.retain(|point, _| !point.ancestors().skip(1).any(|above| empty.iter().any(|top| top == above)));
    Ok(mounts)
}
