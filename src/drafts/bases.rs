//! What each of the host's files was when the draft first changed it.
//!
//! The kernel does not say when it copies a file up, so the bases are noted afterwards. A host's file that is older
//! than the run is what the run saw. One that changed during the run may not be, and counts as a conflict. In a
//! folder that the draft removed, it counts as new, and so it is never deleted.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::layer::{Layer, Touched};
use super::tree::{Node, is_folder};
use crate::paths::{from_text, to_text};

/// Hashing this much at most keeps the end of a run quick. Without a hash, even a `touch` is a conflict.
const MAX_HASHED: u64 = 64 << 20;

/// What opening a file costs, in bytes of hashing.
const COST_OF_OPENING: u64 = 16 << 10;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Base {
    Absent,
    Folder {
        mode: u32,
        /// All that it held has been noted, since the draft deleted or replaced it.
        is_covered: bool,
    },
    File {
        node: Node,
        hash: Option<String>,
    },
    Unknown,
}

/// By path. One that is not here was absent.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Bases(BTreeMap<String, Base>);

impl Bases {
    /// Notes the paths that are new in the draft. None of them was changed there before `since`.
    pub fn note(&mut self, layer: &Layer, since: i64) -> nix::Result<()> {
        let mut budget = MAX_HASHED;
        // In these, a name without a base is one that the host has added.
        let mut complete = HashSet::<PathBuf>::new();
        // The host has added or removed names in these meanwhile.
        let mut rearranged = HashSet::<PathBuf>::new();
        layer.walk(&mut |Touched { path, host, draft, covers, is_covered }| {
            let is_in = |folders: &HashSet<PathBuf>| path.parent().is_some_and(|it| folders.contains(it));
            let may_be_new = |node: Node| match node.is_folder() {
                // The files in a folder that was moved here keep their old stamps.
                true => *is_covered && is_in(&rearranged) || *covers && layer.host.was_moved(path),
                false => *is_covered && draft.is_none(),
            };
            let base = self.0.entry(to_text(path)).or_insert_with(|| match *host {
                Some(node) if is_in(&complete) || node.changed >= since && may_be_new(node) => Base::Absent,
                None => Base::Absent,
                Some(node) if node.is_folder() => Base::Folder { mode: node.mode, is_covered: false },
                Some(node) if node.changed >= since => Base::Unknown,
                Some(node) => {
                    let left = budget.checked_sub(node.size.saturating_add(COST_OF_OPENING));
                    budget = left.unwrap_or(budget);
                    Base::File { node, hash: left.and_then(|_| layer.host.digest(path, &node)) }
                }
            });
            let Some(folder) = host.filter(Node::is_folder) else { return false };
            if folder.changed >= since {
                rearranged.insert(path.clone());
            }
            match base {
                Base::Folder { is_covered: true, .. } if *covers => return false,
                Base::Folder { is_covered, .. } => {
                    if std::mem::replace(is_covered, *covers) {
                        complete.insert(path.clone());
                    }
                }
                _ => {
                    complete.insert(path.clone());
                    if !covers {
                        *base = Base::Folder { mode: folder.mode, is_covered: false };
                    }
                }
            }
            true
        })
    }

    fn get(&self, path: &Path) -> &Base {
        self.0.get(&to_text(path)).unwrap_or(&Base::Absent)
    }

    /// Drops the bases of all that the draft no longer has.
    pub fn retain_touched(&mut self, layer: &Layer) {
        self.0.retain(|path, _| layer.has_touched(&from_text(path)));
    }

    /// Takes what has been `applied` out of the draft.
    pub fn settle(&mut self, layer: &Layer, applied: &[Touched], since: i64) -> std::io::Result<()> {
        let files = applied.iter().filter(|it| it.draft.is_some_and(|node| node.has_content()));
        layer.forget_all(files.map(|file| &*file.path))?;
        for Touched { path, draft, .. } in applied {
            let old = self.0.remove(&to_text(path));
            if let Some(folder) = draft.filter(Node::is_folder) {
                let is_covered = matches!(old, Some(Base::Folder { is_covered: true, .. }));
                self.0.insert(to_text(path), Base::Folder { mode: folder.mode, is_covered });
            }
        }
        self.note(layer, since)?;
        self.tidy(layer, true)?;
        self.retain_touched(layer);
        Ok(())
    }

    /// Whether the host's file may not be the one that was noted.
    pub fn is_stale(&self, Touched { path, host, .. }: &Touched) -> bool {
        match self.get(path) {
            Base::Absent => host.is_some(),
            Base::Folder { mode, .. } => !is_folder(*host) || host.is_some_and(|node| node.mode != *mode),
            Base::File { node, .. } => *host != Some(*node),
            Base::Unknown => true,
        }
    }

    /// Whether the draft lacks it only because the host made it later, in a place that the draft had cleared.
    pub fn is_unseen(&self, Touched { path, host, draft, .. }: &Touched) -> bool {
        let (Some(host), None) = (host, draft) else { return false };
        match self.get(path) {
            Base::Absent => true,
            Base::Folder { .. } => !host.is_folder(),
            Base::File { .. } => host.is_folder(),
            Base::Unknown => false,
        }
    }

    /// Whether applying would undo what was done on the host.
    pub fn is_conflict(&self, layer: &Layer, Touched { path, host, draft, .. }: &Touched) -> bool {
        match (self.get(path), host) {
            (_, Some(host)) if host.is_folder() && is_folder(*draft) => false,
            // An apply that was cut short may have removed what was in the way.
            (Base::Absent | Base::Folder { .. }, None) => false,
            (_, None) => !is_folder(*draft),
            (Base::Folder { .. }, Some(host)) => !host.is_folder(),
            (Base::File { node, hash }, Some(host)) => {
                host != node
                    && !(host.resembles(node) && hash.is_some() && *hash == layer.host.digest(path, host))
            }
            (Base::Absent | Base::Unknown, Some(_)) => true,
        }
    }

    /// Whether the draft has only touched it: it is the same as on the host, or as it was there.
    pub fn is_unchanged(&self, layer: &Layer, touched: &Touched) -> bool {
        let Touched { path, host, draft, .. } = touched;
        let Some(draft) = draft else { return host.is_none() };
        let base = self.get(path);
        if draft.is_folder() {
            let has_its_mode = matches!(base, Base::Folder { mode, .. } if *mode == draft.mode);
            return host.is_some_and(|host| host.is_folder() && (host.mode == draft.mode || has_its_mode));
        }
        let was = match base {
            Base::File { node, hash } if node.resembles(draft) => hash.clone(),
            _ => None,
        };
        let needs_reading = was.is_none() || self.is_stale(touched);
        let is = host.filter(|host| host.resembles(draft) && needs_reading);
        let is = is.and_then(|host| layer.host.digest(path, &host));
        (was.is_some() || is.is_some())
            && layer.upper.digest(path, draft).is_some_and(|own| [was, is].contains(&Some(own)))
    }

    /// Whether the host had a folder there.
    pub fn was_folder(&self, path: &Path) -> bool {
        matches!(self.get(path), Base::Folder { .. })
    }

    /// Takes what is unchanged out of the draft, where it would hide the host's later edits. Without `all`, it
    /// looks only at what the host has changed.
    pub fn tidy(&mut self, layer: &Layer, all: bool) -> std::io::Result<()> {
        let mut unchanged = Vec::new();
        layer.walk(&mut |touched| {
            let was_removed =
                touched.host.is_none() && is_folder(touched.draft) && self.was_folder(&touched.path);
            if was_removed || (all || self.is_stale(touched)) && self.is_unchanged(layer, touched) {
                unchanged.push(touched.clone());
            }
            was_removed || is_folder(touched.host) && is_folder(touched.draft)
        })?;
        for Touched { path, draft, .. } in unchanged.iter().rev() {
            if is_folder(*draft) {
                // Its own entries have been dealt with. Uncovering them leaves a whiteout for each deleted one.
                let is_empty = || layer.upper.names(path).is_empty();
                let hides_names = || layer.is_covered(path) && !layer.host.names(path).is_empty();
                if !is_empty() || hides_names() {
                    continue;
                }
            }
            layer.forget(path)?;
            self.0.remove(&to_text(path));
        }
        Ok(())
    }
}
