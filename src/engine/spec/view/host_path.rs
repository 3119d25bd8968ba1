//! One host file or folder that a policy shows, and how paths within it are hidden.

use std::collections::BTreeSet;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::tree::{enclosing, mask};
use crate::error::{Context, Error, Result};
use crate::languages::{CODE_DIR, OWN_DIR, Tree};
use crate::paths::{normalize, rebase};
use crate::policy::{Mount, Writes};
use crate::sandbox::{Access, Entry, Owner};

/// A folder with more entries than this is masked, where a smaller one is rebuilt.
const MAX_REBUILT: usize = 512;

pub struct HostView {
    pub asked: PathBuf,
    /// The same without `..`.
    pub given: PathBuf,
    pub source: PathBuf,
    pub inside: PathBuf,
    pub access: Access,
    metadata: Metadata,
    /// It was asked for at its own path.
    pub in_place: bool,
}

impl HostView {
    pub fn open(mount: &Mount, private: &[PathBuf]) -> Result<Self> {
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
            Writes::Drafted => Access::Draft,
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

    pub fn entry(&self, source: &Path, access: Access) -> Entry {
        Entry::bind(source, access, Owner::User(self.metadata.uid(), self.metadata.gid()))
    }

    /// Where a host path within this view appears.
    pub fn place(&self, path: &Path) -> PathBuf {
        rebase(path, &self.source, &self.inside).expect("a path within the view")
    }

    pub fn hide(&self, tree: &mut Tree, hidden: &BTreeSet<PathBuf>) -> Result<()> {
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
                .and_then(|entries| entries.take(MAX_REBUILT + 1).map(|entry| Ok(entry?.path())).collect());
            let children: Vec<PathBuf> = listed.cannot(|| format!("list {}", folder.display()))?;
            if children.len() > MAX_REBUILT {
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
    pub fn refuse_masked_secret(&self, tree: &Tree, secret: &Path) -> Result<()> {
        let is_within =
            !matches!(self.access, Access::Discard | Access::Draft) && secret.starts_with(&self.source);
        if is_within && tree.get(self.place(secret).as_os_str()) == Some(&Entry::EmptyFile) {
            let folder = self.given.display();
            let secret = secret.display();
            let error =
                format!("cannot mount `{folder}`: a run would see the secret {secret} once that is replaced");
            return Err(Error::new(error).hint("move the file, or put its folder in `filesystem.hide`"));
        }
        Ok(())
    }

    /// For a folder of `PATH` that does not exist, and so cannot be kept read-only.
    pub fn refuse_to_let_make(&self, tree: &Tree, folder: &Path) -> Result<()> {
        let is_open = |place| enclosing(tree, place).is_some_and(|(_, bind)| bind.access == Access::Write);
        if self.access == Access::Write && folder.starts_with(&self.source) && is_open(&self.place(folder)) {
            let view = self.given.display();
            let folder = folder.display();
            let error =
                format!("cannot mount `{view}` writable: a run could create {folder}, which is on PATH");
            return Err(Error::new(error).hint("create that folder, or take it out of PATH"));
        }
        Ok(())
    }

    pub fn hide_private(&self, tree: &mut Tree, path: &Path) -> Result<()> {
        if !path.starts_with(&self.source) {
            return Ok(());
        }
        // Walk down our own folders to the first bind, if the path is still visible at all.
        let place = self.place(path);
        let is_visible =
            matches!(tree.get(place.as_os_str()), Some(Entry::Bind(_))) || enclosing(tree, &place).is_some();
        if is_visible && self.access == Access::Write && !path.exists() {
            let error = format!(
                "cannot mount `{}` writable: a run could create {}, which sandboxd obeys",
                self.given.display(),
                path.display()
            );
            return Err(Error::new(error)
                .hint("mount a narrower folder, or create that path so that it can be hidden"));
        }
        // A restarted daemon replaces its socket, and an editor the config, which would take a mask along.
        let replaceable = is_visible && self.access == Access::Read && path.exists() && !path.is_dir();
        if is_visible && !(replaceable && self.rebuild_without(tree, path)?) {
            mask(tree, path, &self.place(path));
        }
        Ok(())
    }
}
