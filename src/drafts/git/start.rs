//! Readies the draft's git folder for a run, after whatever the host has done to its own.

use std::fmt;
use std::io;
use std::path::Path;

use super::refs::{
    Divergence, GitLayer, HEAD, PACKED, RefBases, RefValues, branch_of, head_of, packed_in, stash_key,
    stashes,
};
use super::sparse;
use crate::drafts::layer::Layer;
use crate::error::{Context, Result};

const STAGING_LOST: &str = "the host's HEAD has moved, and what the draft had staged could not be carried over. \
                            Its files are as they were: `git add` them again";

impl fmt::Display for Divergence {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let host = &self.host;
        let command = self.rebase_command();
        write!(
            out,
            "the host's HEAD has moved to {host:.12}, which the draft's HEAD does not build on. The draft shows the \
             host's newer files, so its git takes them for uncommitted changes. To put the draft's commits on top, \
             run this in the draft: `{command}`"
        )
    }
}

impl GitLayer {
    /// Lets the draft follow the host, wherever it has not moved itself. Returns what the run should be told.
    pub fn follow_host(&self, bases: &mut RefBases, files: &Layer) -> Result<Option<String>> {
        let action = || "update the draft's git folder";
        let host = self.host_refs();
        self.show_new_objects().cannot(action)?;
        let draft = self.follow_refs(bases, &host).cannot(action)?;
        let mut notice = None;
        if head_of(&host) != head_of(&draft) {
            bases.divergence = self.divergence(bases);
            notice = bases.divergence.as_ref().map(Divergence::to_string);
        } else if head_of(&host) != bases.fork.as_ref() {
            let is_carried =
                self.follow_index(bases.fork.as_deref(), head_of(&host), files).cannot(action)?;
            notice = (!is_carried).then(|| STAGING_LOST.into());
            bases.fork = head_of(&host).cloned();
        }
        if notice.is_none() {
            bases.fork = head_of(&host).cloned();
        }
        let agreed = &mut bases.agreed;
        agreed.retain(|name, _| {
            draft.contains_key(name) || host.contains_key(name) || name.starts_with(&stash_key(""))
        });
        agreed.extend(host.into_iter().filter(|(name, value)| draft.get(name) == Some(value)));
        agreed.extend(stashes(&self.layer.host).into_iter().map(|(id, _)| (stash_key(&id), id)));
        self.start_sparse_checkout().cannot(action)?;
        Ok(notice)
    }

    pub fn divergence(&self, bases: &RefBases) -> Option<Divergence> {
        if !self.has_own_refs() {
            return None;
        }
        let host_refs = self.host_refs();
        let host = head_of(&host_refs).filter(|host| bases.fork.as_ref() != Some(host))?.clone();
        let mut draft = self.draft_refs(bases);
        draft.extend(self.held_head(bases, &draft, &host_refs).map(|head| (HEAD.into(), head)));
        let tip = head_of(&draft).filter(|tip| **tip != host)?.clone();
        let found = Divergence { fork: bases.fork.clone(), host, tip };
        let is_known = bases.divergence.as_ref() == Some(&found);
        (is_known || !self.builds_on(&found.tip, &found.host).unwrap_or(false)).then_some(found)
    }

    /// The `HEAD` that the draft keeps although the host has switched, since the draft has committed to that branch.
    fn held_head(&self, bases: &RefBases, draft: &RefValues, host: &RefValues) -> Option<String> {
        let before = bases.agreed.get(HEAD).filter(|before| host.get(HEAD) != Some(before))?;
        let branch = branch_of(before)?;
        let tip = draft.get(branch)?;
        let has_committed = bases.agreed.get(branch) != Some(tip) && host.get(branch) != Some(tip);
        let has_switched = self.layer.has_touched(&self.file_of(HEAD)) && draft.get(HEAD) != Some(before);
        (has_committed && !has_switched).then(|| before.clone())
    }

    /// Returns the draft's refs as they then are.
    fn follow_refs(&self, bases: &mut RefBases, host: &RefValues) -> io::Result<RefValues> {
        let layer = &self.layer;
        if !self.has_own_refs() {
            bases.packed = packed_in(&layer.host);
            return Ok(host.clone());
        }
        let draft = self.draft_refs(bases);
        let held = self.held_head(bases, &draft, host);
        let mut packed = self.draft_packed(bases);
        for (name, value) in host {
            let base = bases.agreed.get(name);
            // Its folder may be gone in the draft, and then the draft lacks a ref that is new.
            let is_unmoved = base != Some(value) && draft.get(name) == base;
            if is_unmoved && (name != HEAD || held.is_none()) {
                layer.forget(&self.file_of(name))?;
                packed.entry(name.clone()).and_modify(|id| id.clone_from(value));
            }
        }
        if let Some(head) = held.filter(|head| draft.get(HEAD) != Some(head)) {
            layer.put(&self.file_of(HEAD), format!("{head}\n").as_bytes())?;
        }
        if layer.has_touched(PACKED.as_ref()) && packed != packed_in(&layer.upper) {
            let text: String = packed.iter().map(|(name, id)| format!("{id} {name}\n")).collect();
            layer.put(PACKED.as_ref(), text.as_bytes())?;
        }
        bases.packed = packed_in(&layer.host);
        Ok(self.draft_refs(bases))
    }

    /// With the index of the commit before, the draft's next commit would undo the host's. False if it is dropped.
    fn follow_index(&self, old: Option<&str>, new: Option<&String>, files: &Layer) -> io::Result<bool> {
        let file = self.repository.index();
        if !self.layer.has_touched(&file) {
            return Ok(true);
        }
        match new.and_then(|new| self.restage(old, new, files)) {
            Some(index) => self.layer.put(&file, &index.into_bytes()).map(|()| true),
            None => self.layer.forget(&file).map(|()| false),
        }
    }

    /// A `git gc` in the draft removes folders of objects, in which the host then puts new ones.
    fn show_new_objects(&self) -> io::Result<()> {
        let layer = &self.layer;
        let groups =
            layer.upper.names("objects".as_ref()).into_iter().map(|it| Path::new("objects").join(it));
        for group in groups.filter(|group| layer.is_covered(group)) {
            for object in layer.host.names(&group).into_iter().map(|name| group.join(name)) {
                if layer.upper.open(&object).is_err() {
                    layer.forget(&object)?;
                }
            }
        }
        Ok(())
    }

    fn start_sparse_checkout(&self) -> io::Result<()> {
        let file = self.repository.index();
        // Without a copy of the index, git only reports the files outside the folder as deleted.
        if self.repository.is_in_subfolder()
            && !self.layer.has_touched(&file)
            && let Some(index) = sparse::host_index(&self.repository)
        {
            let (patterns, text) = sparse::patterns(&self.repository, &[]);
            self.layer.put(&patterns, &text)?;
            self.layer.put(&file, &index.into_bytes())?;
        }
        Ok(())
    }
}
