//! Reads the branches, tags and stashes of the host and of the draft. See gitrepository-layout(5).

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::repository::Repository;
use crate::drafts::layer::Layer;
use crate::drafts::tree::FileTree;

pub const HEAD: &str = "HEAD";
pub const STASH: &str = "refs/stash";
pub const PACKED: &str = "packed-refs";
const TAGS: &str = "refs/tags/";
const BRANCHES: &str = "refs/heads/";

/// Starts the value of a `HEAD` that is on a branch.
const SYMBOLIC: &str = "ref: ";

const MAX_LIST: u64 = 64 << 20;
const MAX_NAME: usize = 1024;

/// By name: an object's id, or for `HEAD` perhaps a branch.
pub type RefValues = BTreeMap<String, String>;

/// What the host's repository was like, to tell the draft's changes from the host's.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct RefBases {
    /// What each ref was when the draft and the host last agreed on it.
    #[serde(flatten)]
    pub(super) agreed: RefValues,
    /// The host's `packed-refs` at the start of the last run.
    #[serde(default)]
    pub(super) packed: RefValues,
    /// The last commit of the host's `HEAD` that the draft's built on.
    pub(super) fork: Option<String>,
    /// The last one that was found, since looking takes a copy of the draft's objects.
    pub(super) divergence: Option<Divergence>,
    /// The project's paths that were discarded while the draft had commits, which may still hold their changes.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub discarded: BTreeSet<OsString>,
}

/// The host has checked out a commit that the draft's `HEAD` does not build on.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Divergence {
    pub(super) fork: Option<String>,
    pub(super) host: String,
    pub(super) tip: String,
}

impl Divergence {
    /// The command that, in the draft, puts its commits on top of the host's.
    pub(super) fn rebase_command(&self) -> String {
        let fork = self.fork.as_deref().unwrap_or("--root");
        format!("git add -A && git rebase --autostash --onto {:.12} {fork:.12}", self.host)
    }
}

/// A ref that the draft has made or moved.
#[derive(Debug, Clone, Serialize)]
pub struct RefChange {
    pub name: String,
    /// On the host.
    pub old: Option<String>,
    pub new: String,
    /// The host has moved it too.
    pub conflict: bool,
    /// A stash's description.
    #[serde(skip)]
    pub(super) message: String,
}

impl RefChange {
    pub fn is_head(&self) -> bool {
        self.name == HEAD
    }

    /// False for a `HEAD` that only names another branch.
    pub fn has_commit(&self) -> bool {
        branch_of(&self.new).is_none()
    }
}

pub struct GitLayer {
    pub repository: Repository,
    pub layer: Layer,
}

impl GitLayer {
    pub(super) fn host_refs(&self) -> RefValues {
        self.read_refs(packed_in(&self.layer.host), &[&self.layer.host], &|_| &self.layer.host)
    }

    pub(super) fn draft_refs(&self, bases: &RefBases) -> RefValues {
        let trees = [&self.layer.host, &self.layer.upper];
        self.read_refs(self.draft_packed(bases), &trees, &|path| self.layer.source_of(path))
    }

    /// The host's packed refs, with the draft's changes to them. The draft's copy of the file alone will not do: the
    /// host's `git gc` moves refs from their own files to a file that this copy hides.
    pub(super) fn draft_packed(&self, bases: &RefBases) -> RefValues {
        let mut merged = packed_in(&self.layer.host);
        if self.layer.has_touched(PACKED.as_ref()) {
            let own = packed_in(&self.layer.upper);
            merged.retain(|name, _| own.contains_key(name) || !bases.packed.contains_key(name));
            merged.extend(own.into_iter().filter(|(name, id)| bases.packed.get(name) != Some(id)));
        }
        merged
    }

    /// Whether the draft may have a ref that differs from the host's.
    pub(super) fn has_own_refs(&self) -> bool {
        [HEAD, "refs", PACKED].into_iter().any(|name| self.layer.has_touched(&self.file_of(name)))
    }

    /// The file of a ref that is not packed.
    pub(super) fn file_of(&self, name: &str) -> PathBuf {
        if name == HEAD { self.repository.own.join(HEAD) } else { name.into() }
    }

    fn read_refs<'a>(
        &self,
        mut refs: RefValues,
        trees: &[&FileTree],
        source: &dyn Fn(&Path) -> &'a FileTree,
    ) -> RefValues {
        let text = |path: &Path, max| {
            source(path).read(path, max).map(|it| String::from_utf8_lossy(&it).into_owned())
        };
        let mut names =
            vec![HEAD.to_owned(), BRANCHES.trim_end_matches('/').into(), TAGS.trim_end_matches('/').into()];
        while let Some(name) = names.pop() {
            if let Some(value) = text(&self.file_of(&name), MAX_NAME as u64) {
                refs.insert(name, value.trim_end().into());
            } else if name != HEAD && name.len() < MAX_NAME {
                let inner: BTreeSet<_> = trees.iter().flat_map(|tree| tree.names(name.as_ref())).collect();
                names.extend(inner.iter().filter_map(|inner| Some(format!("{name}/{}", inner.to_str()?))));
            }
        }
        refs.retain(|name, value| match &**name {
            HEAD => {
                is_id(value)
                    || branch_of(value).is_some_and(|name| name.starts_with(BRANCHES) && is_plain(name))
            }
            _ => (name.starts_with(BRANCHES) || name.starts_with(TAGS)) && is_plain(name) && is_id(value),
        });
        refs
    }

    /// A ref that the draft has deleted stays on the host, and so does a tag that it has moved.
    pub fn changes(&self, bases: &RefBases) -> Vec<RefChange> {
        if !self.has_own_refs() {
            return Vec::new();
        }
        let host = self.host_refs();
        let mut changes = Vec::new();
        for (name, new) in self.draft_refs(bases) {
            let old = host.get(&name);
            let base = bases.agreed.get(&name);
            if old != Some(&new) && base != Some(&new) && !(name.starts_with(TAGS) && old.is_some()) {
                changes.push(RefChange {
                    old: old.cloned(),
                    conflict: old != base,
                    name,
                    new,
                    message: String::new(),
                });
            }
        }
        let known: BTreeSet<String> = stashes(&self.layer.host).into_iter().map(|(id, _)| id).collect();
        let is_new =
            |(id, _): &(String, String)| !known.contains(id) && !bases.agreed.contains_key(&stash_key(id));
        let new = stashes(&self.layer.upper).into_iter().filter(is_new);
        changes.extend(new.map(|(new, message)| RefChange {
            name: STASH.into(),
            old: None,
            new,
            conflict: false,
            message,
        }));
        changes
    }
}

pub fn packed_in(tree: &FileTree) -> RefValues {
    let text = tree.read(PACKED.as_ref(), MAX_LIST).unwrap_or_default();
    let text = String::from_utf8_lossy(&text);
    let refs = text.lines().filter_map(|line| line.split_once(' ')).filter(|(id, _)| is_id(id));
    refs.map(|(id, name)| (name.into(), id.into())).collect()
}

/// Under this name the bases note a stash of the host's, which the draft's list may still have after it is dropped.
pub fn stash_key(id: &str) -> String {
    format!("{STASH}/{id}")
}

/// The id and description of each, oldest first.
pub fn stashes(tree: &FileTree) -> Vec<(String, String)> {
    let log = tree.read(&Path::new("logs").join(STASH), MAX_LIST).unwrap_or_default();
    let entry = |line: &str| {
        let message = line.split_once('\t').unwrap_or_default().1.chars().filter(|c| !c.is_control());
        Some((line.split(' ').nth(1).filter(|id| is_id(id))?.to_owned(), message.take(200).collect()))
    };
    String::from_utf8_lossy(&log).lines().filter_map(entry).collect()
}

/// The branch that a value of `HEAD` names.
pub fn branch_of(value: &str) -> Option<&str> {
    value.strip_prefix(SYMBOLIC)
}

/// The commit that is checked out.
pub fn head_of(refs: &RefValues) -> Option<&String> {
    let value = refs.get(HEAD)?;
    branch_of(value).map_or(Some(value), |branch| refs.get(branch))
}

/// A null id would tell git to delete the ref.
fn is_id(text: &str) -> bool {
    matches!(text.len(), 40 | 64)
        && text.bytes().all(|byte| byte.is_ascii_hexdigit())
        && text.bytes().any(|byte| byte != b'0')
}

/// Git checks the rest of git-check-ref-format(1).
fn is_plain(name: &str) -> bool {
    name.len() < MAX_NAME
        && !name.ends_with(".lock")
        && !name.contains("..")
        && !name.chars().any(|c| c.is_control() || c.is_whitespace())
}
