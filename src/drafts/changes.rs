//! Finds what a draft would change on the host.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::bases::Bases;
use super::ignore::IgnoreRules;
use super::layer::{Layer, Touched};
use super::tree::{Node, NodeKind, is_folder};

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ChangeKind {
    Added,
    Modified,
    Deleted,
    Renamed,
}

/// Why `apply` does not simply take a change.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Hold {
    /// Never applied: another repository's `.git`, whose config git would obey.
    Repository,
    /// Never applied: a FIFO or a socket, or a path that is too deep.
    Special,
    /// The host has changed it too.
    Conflict,
    /// Applied only when it is named: host tools run it unasked.
    RunsUnasked,
}

#[derive(Debug, Clone)]
pub struct FileChange {
    pub(super) at: Touched,
    /// The deletion that makes it a rename.
    pub(super) from: Option<Touched>,
    pub hold: Option<Hold>,
    pub is_ignored: bool,
    /// A folder that comes or goes with its entries, and is no change by itself.
    pub(super) is_implied: bool,
}

impl FileChange {
    pub fn path(&self) -> &Path {
        &self.at.path
    }

    pub fn old_path(&self) -> Option<&Path> {
        self.from.as_ref().map(|from| &*from.path)
    }

    pub(super) fn parts(&self) -> impl Iterator<Item = &Touched> {
        self.from.iter().chain([&self.at])
    }

    pub fn kind(&self) -> ChangeKind {
        match (&self.from, self.at.host, self.at.draft) {
            (Some(_), ..) => ChangeKind::Renamed,
            (_, None, _) => ChangeKind::Added,
            (.., None) => ChangeKind::Deleted,
            _ => ChangeKind::Modified,
        }
    }

    /// What it is in the draft, or was if it is deleted.
    pub fn node_kind(&self) -> NodeKind {
        self.at.draft.or(self.at.host).map_or(NodeKind::File, |node| node.kind)
    }

    /// The permissions on the host and in the draft.
    pub fn modes(&self) -> [Option<u32>; 2] {
        let old = self.from.as_ref().unwrap_or(&self.at).host;
        [old, self.at.draft]
            .map(|node| node.filter(|node| node.kind != NodeKind::Symlink).map(|node| node.mode))
    }
}

pub struct DraftSearch<'a> {
    pub layer: &'a Layer,
    pub bases: &'a Bases,
    pub rules: IgnoreRules<'a>,
    /// Whether to take a path that git ignores, or go into it.
    pub wants_ignored: &'a dyn Fn(&Path) -> bool,
    pub runs_unasked: &'a dyn Fn(&Path) -> bool,
}

/// Each list is in the order of its paths.
#[derive(Default)]
pub struct DraftContents {
    pub changes: Vec<FileChange>,
    /// What git ignores, and was not asked for.
    pub left_out: Vec<PathBuf>,
    /// What the host has put in a folder that the draft removed. It is no change, and it stays.
    pub unseen: Vec<PathBuf>,
}

impl DraftSearch<'_> {
    pub fn run(mut self) -> nix::Result<DraftContents> {
        let Self { layer, bases, .. } = self;
        let mut changes = Vec::new();
        let mut left_out = Vec::new();
        let mut unseen = Vec::new();
        let mut ignored_folder: Option<PathBuf> = None;
        let mut parents = HashSet::new();
        layer.walk(&mut |touched| {
            let path = &touched.path;
            parents.extend(path.parent().map(Path::to_owned));
            if bases.is_unseen(touched) {
                unseen.push(path.clone());
                return false;
            }
            ignored_folder.take_if(|folder| !path.starts_with(folder));
            if ignored_folder.is_none() && self.rules.matches(touched) {
                ignored_folder = Some(path.clone());
            }
            let is_ignored = ignored_folder.is_some() && !self.rules.is_tracked(touched);
            if is_ignored && !(self.wants_ignored)(path) {
                left_out.push(path.clone());
                return false;
            }
            // Some file systems ignore letter case.
            let is_repository = path.file_name().is_some_and(|name| name.eq_ignore_ascii_case(".git"));
            let is_change = match is_repository && is_folder(touched.host) && !touched.covers {
                // Even `git status` writes that.
                true => layer.upper.names(path).iter().any(|name| name != "index"),
                false => !bases.is_unchanged(layer, touched),
            };
            if is_change {
                let hold = if is_repository { Some(Hold::Repository) } else { self.hold(touched) };
                // The host has removed it, and the draft has it only for what it changed inside.
                let is_implied = touched.host.is_none() && is_folder(touched.draft) && bases.was_folder(path);
                changes.push(FileChange { at: touched.clone(), from: None, hold, is_ignored, is_implied });
            }
            !is_repository
        })?;
        for change in &mut changes {
            let Touched { path, host, draft, .. } = &change.at;
            change.is_implied |= (host.is_none() || draft.is_none()) && parents.contains(path);
        }
        Ok(DraftContents { changes: pair_renames(layer, changes), left_out, unseen })
    }

    fn hold(&self, touched: &Touched) -> Option<Hold> {
        if touched.draft.is_some_and(|node| node.kind == NodeKind::Special) {
            Some(Hold::Special)
        } else if self.bases.is_conflict(self.layer, touched) {
            Some(Hold::Conflict)
        } else {
            (self.runs_unasked)(&touched.path).then_some(Hold::RunsUnasked)
        }
    }
}

/// Joins each new file with a deleted one that had the same content.
fn pair_renames(layer: &Layer, mut changes: Vec<FileChange>) -> Vec<FileChange> {
    let of_kind = |kind: ChangeKind| {
        let node = |change: &FileChange| {
            change.at.draft.or(change.at.host).filter(|it| it.has_content() && it.size > 0)
        };
        let found = changes
            .iter()
            .enumerate()
            .filter(move |(_, it)| it.kind() == kind && it.hold != Some(Hold::Repository));
        found.filter_map(move |(index, change)| Some((index, change, node(change)?)))
    };
    let shape = |node: &Node| (node.kind, node.size);
    let added: HashSet<_> = of_kind(ChangeKind::Added).map(|(.., node)| shape(&node)).collect();
    let mut deleted = HashMap::<_, HashMap<String, Vec<usize>>>::new();
    for (index, change, node) in
        of_kind(ChangeKind::Deleted).filter(|(.., node)| added.contains(&shape(node)))
    {
        if let Some(hash) = layer.host.digest(change.path(), &node) {
            deleted.entry(shape(&node)).or_default().entry(hash).or_default().push(index);
        }
    }
    // Files that are alike pair up in order.
    deleted.values_mut().flat_map(HashMap::values_mut).for_each(|indexes| indexes.reverse());
    let mut source = |change: &FileChange, node: Node| {
        deleted.get_mut(&shape(&node))?.get_mut(&layer.upper.digest(change.path(), &node)?)?.pop()
    };
    let pairs: HashMap<usize, usize> = of_kind(ChangeKind::Added)
        .filter_map(|(index, change, node)| Some((source(change, node)?, index)))
        .collect();
    for (&old, &new) in &pairs {
        let FileChange { at, hold, .. } = changes[old].clone();
        let new = &mut changes[new];
        new.from = Some(at);
        new.hold = if hold == Some(Hold::Conflict) { hold } else { new.hold.or(hold) };
    }
    changes
        .into_iter()
        .enumerate()
        .filter(|(index, _)| !pairs.contains_key(index))
        .map(|(_, it)| it)
        .collect()
}
