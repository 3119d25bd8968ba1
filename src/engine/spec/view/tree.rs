//! Edits and searches of a sandbox's tree.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::languages::Tree;
use crate::paths::rebase;
use crate::sandbox::{Access, Bind, Entry, Owner};

/// Removes `place` and all that is beneath it. Those keys sort together, so a large tree is not searched.
pub fn clear(tree: &mut Tree, place: &Path) {
    let later = tree.range(place.as_os_str().to_owned()..).map(|(key, _)| key);
    let alike = later.take_while(|key| key.as_bytes().starts_with(place.as_os_str().as_bytes()));
    let within: Vec<_> = alike.filter(|key| Path::new(key).starts_with(place)).cloned().collect();
    for key in within {
        tree.remove(&key);
    }
}

/// Covers the host's `path`, which appears at `place`.
pub fn mask(tree: &mut Tree, path: &Path, place: &Path) {
    let Ok(metadata) = path.metadata() else { return };
    // What was added to protect paths beneath it would show them again.
    clear(tree, place);
    tree.insert(place.into(), if metadata.is_dir() { Entry::EmptyFolder } else { Entry::EmptyFile });
}

/// The host view in which `path` lies, unless one of our own folders is nearer.
pub fn enclosing<'a, 'p>(tree: &'a Tree, path: &'p Path) -> Option<(&'p Path, &'a Bind)> {
    match path.ancestors().skip(1).find_map(|folder| Some((folder, tree.get(folder.as_os_str())?)))? {
        (folder, Entry::Bind(bind)) => Some((folder, bind)),
        _ => None,
    }
}

/// Makes each folder between a writable view and a mount within it a mount point too. Those cannot be renamed,
/// which would otherwise move a hidden or read-only path out from under its rule before the next run.
pub fn pin_parents(tree: &mut Tree) {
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
