//! The commits in a draft's git folder that `apply` cannot bring over. They stay in the draft.

use std::io;
use std::path::{Path, PathBuf};

use super::refs::GitLayer;
use crate::drafts::tree::{is_folder, names_in};

/// Where git keeps the repositories of submodules.
const MODULES: &str = "modules";
const REFTABLE: &str = "reftable";

impl GitLayer {
    /// The git folders of the submodules in which the draft has moved a ref, and a reftable that it has written.
    pub fn stranded(&self) -> Vec<PathBuf> {
        let upper = &self.layer.upper;
        let has_folder = |path: &Path| upper.node(path).is_ok_and(is_folder);
        let mut found = Vec::from_iter(has_folder(REFTABLE.as_ref()).then(|| REFTABLE.into()));
        let mut folders = vec![self.repository.own.join(MODULES)];
        while let Some(folder) = folders.pop() {
            let head = folder.join("HEAD");
            if self.layer.source_of(&head).open(&head).is_err() {
                // A submodule's name may have slashes in it.
                let inner = upper.names(&folder).into_iter().map(|name| folder.join(name));
                folders.extend(inner.filter(|path| path.components().count() < crate::store::MAX_DEPTH));
                continue;
            }
            folders.push(folder.join(MODULES));
            if ["HEAD", "refs", REFTABLE].iter().any(|name| self.layer.has_touched(&folder.join(name))) {
                found.push(folder);
            }
        }
        found.sort();
        found
    }

    /// Empties the layer, but for the submodules. The objects go last, so that a kill leaves no ref without its commit.
    pub fn forget_imported(&self) -> io::Result<()> {
        let own = &self.repository.own;
        let kept = own.join(MODULES);
        let mut paths = Vec::from_iter(names_in(self.layer.upper.top())?.into_iter().map(PathBuf::from));
        paths.extend(self.layer.upper.names(own).into_iter().map(|name| own.join(name)));
        paths.retain(|path| !kept.starts_with(path));
        paths.sort_by_key(|path| path == "objects");
        paths.iter().try_for_each(|path| self.layer.forget(path))
    }
}
