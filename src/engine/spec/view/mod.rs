//! Turns a policy's host paths into entries of a sandbox's tree, less what must stay hidden or read-only.

mod host_path;
mod links;
mod mounts;
mod project;
mod scan;
mod tree;
mod walk;

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use self::host_path::HostView;
pub use self::project::ViewGuards;
use self::tree::{clear, enclosing, mask, pin_parents};
use crate::error::{Error, Result};
use crate::languages::{HOME, MNT_DATA, Tree, VAR_TMP, make_room_in_etc};
use crate::paths::{is_system_path, resolve};
use crate::policy::toolchains::UserToolchains;
use crate::policy::{Mount, Policy, Writes};
use crate::sandbox::{Access, Bind, Entry, Owner};

/// Copies of a host's files may take one part in so many of the run's temporary space.
const COPIES_SHARE: u64 = 16;

/// Host paths that a run must not reach.
pub struct Guarded<'a> {
    /// Never seen: state, config and sockets.
    pub private: &'a [PathBuf],
    /// Never changed: what we or the user will later run or obey.
    pub trusted: Vec<&'a Path>,
    /// Never changed or made: the folders in which we look for runtimes, and run what we find.
    pub search: &'a [PathBuf],
    /// Never seen, even if replaced during the run: the files of every policy's secrets.
    pub secrets: &'a [PathBuf],
    /// The folders that runs under any policy can write.
    pub writable: Vec<PathBuf>,
}

/// The file that each view showed when it was planned. A parked sandbox is stale once one differs.
pub type Identities = Vec<(u64, u64)>;

/// Adds the views of `policy` to `tree`. Reads the host's folders, so it blocks.
pub fn add(
    tree: &mut Tree,
    policy: &Policy,
    toolchains: &UserToolchains,
    guarded: &Guarded,
) -> Result<(Identities, ViewGuards)> {
    let private: Vec<PathBuf> = guarded.private.iter().map(|path| resolve(path)).collect();
    let mut views =
        policy.views().map(|mount| HostView::open(&mount, &private)).collect::<Result<Vec<_>>>()?;
    add_toolchains(tree, &mut views, toolchains, &private);
    views.sort_by_key(|view| view.inside.components().count());
    let hide = || policy.filesystem.hide.iter().map(|path| &path.0).chain(guarded.secrets);
    let relied_on = guarded
        .private
        .iter()
        .chain(guarded.search)
        .chain(&policy.sources)
        .chain(hide().filter(|path| !path.is_symlink()));
    refuse_writable_symlinks(&views, relied_on, &guarded.writable)?;

    // Nothing can be mounted beneath a link.
    let is_used = |link| {
        views
            .iter()
            .any(|view| view.inside.starts_with(link) || view.in_place && view.given.starts_with(link))
    };
    if is_used(VAR_TMP) {
        tree.insert(VAR_TMP.into(), Entry::Scratch);
    }
    if is_used("/mnt") && matches!(tree.get(OsStr::new(MNT_DATA)), Some(Entry::Symlink(_))) {
        tree.remove(OsStr::new(MNT_DATA));
    }
    for view in &views {
        make_room_in_etc(tree, &view.inside);
        clear(tree, &view.inside);
        tree.insert(view.inside.clone().into(), view.entry(&view.source, view.access));
    }
    for view in views.iter().filter(|view| view.in_place && view.given != view.source) {
        make_room_in_etc(tree, &view.given);
        // Within another view, the host's own symlink is there already.
        if enclosing(tree, &view.given).is_none()
            && !tree.keys().any(|path| Path::new(path).starts_with(&view.given))
        {
            tree.insert(view.given.clone().into(), Entry::Symlink(view.source.clone().into()));
        }
    }

    let credentials = toolchains.credentials.iter().map(|path| resolve(path));
    let credentials = credentials.filter(|path| !policy.shown.contains(path));
    let mut hidden: BTreeSet<PathBuf> = hide().map(|path| resolve(path)).chain(credentials).collect();
    let mut guards = ViewGuards::default();
    for path in guards.add(tree, &views, policy)? {
        if is_system_path(&path) && policy.image.is_none() {
            mask(tree, &path, &path);
        }
        hidden.insert(path);
    }
    let trusted: Vec<PathBuf> = policy
        .sources
        .iter()
        .chain(guarded.search)
        .map(PathBuf::as_path)
        .chain(guarded.trusted.iter().copied())
        .map(resolve)
        .collect();
    for view in &views {
        if view.access == Access::Write {
            let inside_view = trusted.iter().filter(|path| path.starts_with(&view.source) && path.exists());
            for path in inside_view {
                // An entry that is already there is one that the policy names outright.
                tree.entry(view.place(path).into()).or_insert_with(|| view.entry(path, Access::Read));
            }
        }
    }
    for view in &views {
        view.hide(tree, &hidden)?;
        private.iter().try_for_each(|path| view.hide_private(tree, path))?;
    }
    for (view, secret) in views.iter().flat_map(|view| guarded.secrets.iter().map(move |file| (view, file))) {
        view.refuse_masked_secret(tree, &resolve(secret))?;
    }
    for folder in guarded.search.iter().filter(|folder| !folder.exists()) {
        views.iter().try_for_each(|view| view.refuse_to_let_make(tree, &resolve(folder)))?;
    }
    let budget = policy.limits.memory.0.min(policy.limits.disk.0) / COPIES_SHARE;
    let mut copied = Vec::new();
    for view in views.iter().filter(|view| view.access == Access::Discard) {
        copied.extend(mounts::add(tree, view, budget)?);
    }
    pin_parents(tree);

    let sources = tree.values().filter_map(|entry| match entry {
        Entry::Bind(Bind { source, owner: Owner::User(..), .. }) => Path::new(source).metadata().ok(),
        _ => None,
    });
    let shown: BTreeSet<&Path> = views.iter().map(|view| &*view.source).collect();
    let in_views = |path: &&PathBuf| path.ancestors().any(|folder| shown.contains(folder));
    let masked = masked_files(hidden.iter().chain(&private).filter(in_views).chain(&copied));
    Ok((sources.map(|file| (file.dev(), file.ino())).chain(masked).collect(), guards))
}

/// Adds what the policy's own views do not cover. A folder that cannot be shown is left out, as no one named it.
fn add_toolchains(tree: &mut Tree, views: &mut Vec<HostView>, found: &UserToolchains, private: &[PathBuf]) {
    for (link, target) in &found.links {
        let is_ours = ["/proc", "/dev", "/etc"].iter().any(|top| link.starts_with(top));
        let is_needed =
            views.iter().any(|view| view.inside.starts_with(link)) || Path::new(HOME).starts_with(link);
        if !is_ours && !is_needed && enclosing(tree, link).is_none() {
            clear(tree, link);
            tree.insert(link.into(), Entry::Symlink(target.into()));
        }
    }
    let uncovered =
        found.shown.iter().filter(|path| !views.iter().any(|view| path.starts_with(&view.inside)));
    let mounts = uncovered.map(|path| Mount { host: path.clone(), inside: None, writes: Writes::Refused });
    let opened: Vec<HostView> = mounts.filter_map(|mount| HostView::open(&mount, private).ok()).collect();
    views.extend(opened);
}

/// Replacing a file takes its mask off in every sandbox, so those that are parked must go stale, as they must
/// when a file that they copied changes. The time of change is there because a later replacement can get the first
/// one's inode number.
fn masked_files<'a>(paths: impl Iterator<Item = &'a PathBuf>) -> Identities {
    let files = paths.filter_map(|path| path.metadata().ok()).filter(Metadata::is_file);
    files.map(|file| (file.ino(), (file.ctime() as u64) << 30 | file.ctime_nsec() as u64)).collect()
}

/// Masks private paths that lie in the folders which every run sees, such as `/usr/local/etc`.
pub fn hide_in_system(tree: &mut Tree, private: &[PathBuf]) -> Identities {
    for path in private {
        mask(tree, path, path);
    }
    masked_files(private.iter())
}

/// A run could point such a link anywhere before the next run follows it, under this policy or another.
fn refuse_writable_symlinks<'a>(
    views: &[HostView],
    mut relied_on: impl Iterator<Item = &'a PathBuf>,
    others: &[PathBuf],
) -> Result<()> {
    let own = views.iter().filter(|view| view.access == Access::Write);
    let mut writable: Vec<PathBuf> = own.map(|view| view.source.clone()).collect();
    if !writable.is_empty() {
        relied_on.try_for_each(|path| links::follow(path, &writable).map(drop))?;
    }
    writable.extend(others.iter().map(|folder| resolve(folder)));
    if writable.is_empty() {
        return Ok(());
    }
    for view in views {
        // A run under way may have had a link there just while the view was opened.
        if links::follow(&view.asked, &writable)? != view.source {
            return Err(Error::new(format!("cannot mount `{}`: it is changing", view.given.display())));
        }
    }
    Ok(())
}
