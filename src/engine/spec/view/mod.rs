//! Turns a policy's host paths into entries of a sandbox's tree, less what must stay hidden or read-only.

mod links;
mod mounts;
mod scan;

use std::collections::BTreeSet;
use std::fs::Metadata;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::error::{Context, Error, Result};
use crate::languages::{CODE_DIR, OWN_DIR, Tree, VAR_TMP, make_room_in_etc};
use crate::paths::{normalize, rebase, resolve};
use crate::policy::{Mount, Policy, Writes};
use crate::sandbox::{Access, Bind, Entry, Owner};

/// A folder with more entries than this is masked, where a smaller one is rebuilt.
const MOST_REBUILT: usize = 512;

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

struct View {
    asked: PathBuf,
    /// The same without `..`.
    given: PathBuf,
    source: PathBuf,
    inside: PathBuf,
    access: Access,
    metadata: Metadata,
    /// It was asked for at its own path.
    in_place: bool,
}

/// Adds the views of `policy` to `tree`. Reads the host's folders, so it blocks.
pub fn add(tree: &mut Tree, policy: &Policy, guarded: &Guarded) -> Result<Identities> {
    let private: Vec<PathBuf> = guarded.private.iter().map(|path| resolve(path)).collect();
    let mut views = policy.views().map(|mount| View::open(&mount, &private)).collect::<Result<Vec<_>>>()?;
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
    if views
        .iter()
        .any(|view| view.inside.starts_with(VAR_TMP) || view.in_place && view.given.starts_with(VAR_TMP))
    {
        tree.insert(VAR_TMP.into(), Entry::Scratch);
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

    let hidden: BTreeSet<PathBuf> = hide().map(|path| resolve(path)).collect();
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
            for path in scan::dangerous_to_write(&view.source)?.iter().chain(inside_view) {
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
    Ok(sources.map(|file| (file.dev(), file.ino())).chain(masked).collect())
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
    private.iter().for_each(|path| mask(tree, path, path));
    masked_files(private.iter())
}

/// Removes `place` and all that is beneath it. Those keys sort together, so a large tree is not searched.
fn clear(tree: &mut Tree, place: &Path) {
    let later = tree.range(place.as_os_str().to_owned()..).map(|(key, _)| key);
    let alike = later.take_while(|key| key.as_bytes().starts_with(place.as_os_str().as_bytes()));
    let within: Vec<_> = alike.filter(|key| Path::new(key).starts_with(place)).cloned().collect();
    within.iter().for_each(|key| drop(tree.remove(key)));
}

/// Covers the host's `path`, which appears at `place`.
fn mask(tree: &mut Tree, path: &Path, place: &Path) {
    let Ok(metadata) = path.metadata() else { return };
    // What was added to protect paths beneath it would show them again.
    clear(tree, place);
    tree.insert(place.into(), if metadata.is_dir() { Entry::EmptyFolder } else { Entry::EmptyFile });
}

impl View {
    fn open(mount: &Mount, private: &[PathBuf]) -> Result<Self> {
        let cannot = |why: &str, hint: &str| {
            Error::new(format!("cannot mount `{}`: {why}", mount.host.display())).hint(hint)
        };
        let found = mount.host.canonicalize().and_then(|source| Ok((source.metadata()?, source)));
        let (metadata, source) = found.map_err(|error| {
            cannot(&error.to_string(), "create it, or remove it from the policy or the command")
        })?;
        let inside = mount.inside.as_deref().map_or_else(|| source.clone(), normalize);
        if source == Path::new("/")
            || ["/proc", "/dev"].iter().any(|top| source.starts_with(top) && !source.starts_with("/dev/shm/"))
        {
            return Err(cannot(
                "it would show the host's processes or devices",
                "name the folders that the code needs",
            ));
        }
        if private.iter().any(|path| source.starts_with(path)) {
            return Err(cannot(
                "sandboxd keeps its state, config or socket there",
                "move the files elsewhere",
            ));
        }
        let ours = ["/proc", "/dev", OWN_DIR, CODE_DIR].iter().any(|top| inside.starts_with(top))
            && !inside.starts_with("/dev/shm/");
        if ours || inside.parent().is_none() {
            return Err(cannot(
                &format!("the sandbox needs `{}` for itself", inside.display()),
                "give it another place, as in --mount HOST:/data",
            ));
        }
        let access = match mount.writes {
            Writes::Kept => Access::Write,
            Writes::Discarded if metadata.is_dir() => Access::Discard,
            _ => Access::Read,
        };
        Ok(Self {
            asked: mount.host.clone(),
            given: normalize(&mount.host),
            source,
            inside,
            access,
            metadata,
            in_place: mount.inside.is_none(),
        })
    }

    fn entry(&self, source: &Path, access: Access) -> Entry {
        Entry::bind(source, access, Owner::User(self.metadata.uid(), self.metadata.gid()))
    }

    /// Where a host path within this view appears.
    fn place(&self, path: &Path) -> PathBuf {
        rebase(path, &self.source, &self.inside).expect("a path within the view")
    }

    fn hide(&self, tree: &mut Tree, hidden: &BTreeSet<PathBuf>) -> Result<()> {
        // Paths sort by their parts, so those within a folder follow it.
        let mut left_out = None;
        for path in hidden.range(self.source.clone()..).take_while(|path| path.starts_with(&self.source)) {
            if left_out.is_some_and(|outer| path.starts_with(outer)) {
                continue;
            }
            left_out = Some(path);
            if !(self.access == Access::Read && *path != self.source && self.rebuild_without(tree, path)?) {
                mask(tree, path, &self.place(path));
            }
        }
        Ok(())
    }

    /// Replaces each folder on the way to `hidden` with one of ours that holds the other entries. A mask would
    /// go with the file that it covers when an editor replaces that. False if a folder is too large.
    fn rebuild_without(&self, tree: &mut Tree, hidden: &Path) -> Result<bool> {
        let mut folders: Vec<&Path> =
            hidden.ancestors().skip(1).take_while(|folder| folder.starts_with(&self.source)).collect();
        folders.reverse();
        for folder in folders.into_iter().take_while(|folder| folder.is_dir()) {
            let place = self.place(folder).into_os_string();
            match tree.get(&place) {
                Some(Entry::EmptyFolder) => continue,
                Some(entry) if *entry == self.entry(folder, Access::Read) => {}
                // Another view covers it, and hides what it must itself.
                _ => return Ok(true),
            }
            let listed = folder
                .read_dir()
                .and_then(|entries| entries.take(MOST_REBUILT + 1).map(|entry| Ok(entry?.path())).collect());
            let children: Vec<PathBuf> = listed.cannot(|| format!("list {}", folder.display()))?;
            if children.len() > MOST_REBUILT {
                return Ok(false);
            }
            tree.insert(place, Entry::EmptyFolder);
            for child in children {
                let entry = child
                    .read_link()
                    .map_or_else(|_| self.entry(&child, Access::Read), |to| Entry::Symlink(to.into()));
                tree.entry(self.place(&child).into()).or_insert(entry);
            }
        }
        tree.remove(self.place(hidden).as_os_str());
        Ok(true)
    }

    /// Renaming a new secret into place takes the mask off the old one, unless the mask is on an overlay.
    fn refuse_masked_secret(&self, tree: &Tree, secret: &Path) -> Result<()> {
        let is_within = self.access != Access::Discard && secret.starts_with(&self.source);
        if is_within && tree.get(self.place(secret).as_os_str()) == Some(&Entry::EmptyFile) {
            let (folder, secret) = (self.given.display(), secret.display());
            let error =
                format!("cannot mount `{folder}`: a run would see the secret {secret} once that is replaced");
            return Err(Error::new(error).hint("move the file, or put its folder in `filesystem.hide`"));
        }
        Ok(())
    }

    /// For a folder of `PATH` that does not exist, and so cannot be kept read-only.
    fn refuse_to_let_make(&self, tree: &Tree, folder: &Path) -> Result<()> {
        let is_open = |place| enclosing(tree, place).is_some_and(|(_, bind)| bind.access == Access::Write);
        if self.access == Access::Write && folder.starts_with(&self.source) && is_open(&self.place(folder)) {
            let (view, folder) = (self.given.display(), folder.display());
            let error =
                format!("cannot mount `{view}` writable: a run could create {folder}, which is on PATH");
            return Err(Error::new(error).hint("create that folder, or take it out of PATH"));
        }
        Ok(())
    }

    fn hide_private(&self, tree: &mut Tree, path: &Path) -> Result<()> {
        if !path.starts_with(&self.source) {
            return Ok(());
        }
        // Walk down our own folders to the first bind, if the path is still in sight at all.
        let place = self.place(path);
        let in_sight =
            matches!(tree.get(place.as_os_str()), Some(Entry::Bind(_))) || enclosing(tree, &place).is_some();
        if in_sight && self.access == Access::Write && !path.exists() {
            let error = format!(
                "cannot mount `{}` writable: a run could create {}, which sandboxd obeys",
                self.given.display(),
                path.display()
            );
            return Err(Error::new(error)
                .hint("mount a narrower folder, or create that path so that it can be hidden"));
        }
        // A restarted daemon replaces its socket, and an editor the config, which would take a mask along.
        let replaceable = in_sight && self.access == Access::Read && path.exists() && !path.is_dir();
        if in_sight && !(replaceable && self.rebuild_without(tree, path)?) {
            mask(tree, path, &self.place(path));
        }
        Ok(())
    }
}

/// The host view in which `path` lies, unless one of our own folders is nearer.
fn enclosing<'a, 'p>(tree: &'a Tree, path: &'p Path) -> Option<(&'p Path, &'a Bind)> {
    match path.ancestors().skip(1).find_map(|folder| Some((folder, tree.get(folder.as_os_str())?)))? {
        (folder, Entry::Bind(bind)) => Some((folder, bind)),
        _ => None,
    }
}

/// Makes each folder between a writable view and a mount within it a mount point too. Those cannot be renamed,
/// which would otherwise move a hidden or read-only path out from under its rule before the next run.
fn pin_parents(tree: &mut Tree) {
    let mut pins = Tree::new();
    for path in tree.keys().map(Path::new) {
        let Some((top, bind @ Bind { access: Access::Write, owner: Owner::User(..), .. })) =
            enclosing(tree, path)
        else {
            continue;
        };
        for folder in path.ancestors().skip(1).take_while(|folder| *folder != top) {
            pins.extend(
                rebase(folder, top, Path::new(&bind.source))
                    .map(|source| (folder.into(), Entry::bind(source, Access::Write, bind.owner))),
            );
        }
    }
    tree.extend(pins);
}

/// A run could point such a link anywhere before the next run follows it, under this policy or another.
fn refuse_writable_symlinks<'a>(
    views: &[View],
    mut relied_on: impl Iterator<Item = &'a PathBuf>,
    others: &[PathBuf],
) -> Result<()> {
    let own = views.iter().filter(|view| view.access == Access::Write);
    let mut writable: Vec<PathBuf> = own.map(|view| view.source.clone()).collect();
    if !writable.is_empty() {
        relied_on.try_for_each(|path| links::follow(path, &writable).map(drop))?;
    }
    writable.extend(others.iter().map(|folder| resolve(folder)));
    for view in views.iter().filter(|_| !writable.is_empty()) {
        // A run under way may have had a link there just while the view was opened.
        if links::follow(&view.asked, &writable)? != view.source {
            return Err(Error::new(format!("cannot mount `{}`: it is changing", view.given.display())));
        }
    }
    Ok(())
}
