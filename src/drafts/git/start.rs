//! Readies the draft's git folder for a run.

use super::refs::{GitLayer, RefBases, head_of, stash_key, stashes};
use super::sparse;
use crate::error::{Context, Result};

impl GitLayer {
    /// Lets the draft follow the host's new commits, on each branch that it has not moved itself.
    pub fn follow_host(&self, RefBases(bases): &mut RefBases) -> Result<()> {
        let action = || "update the draft's git folder";
        let layer = &self.layer;
        let host = self.host_refs();
        let mut draft = self.draft_refs();
        for (name, value) in &host {
            let file = self.file_of(name);
            let has_own = || layer.upper.node(&file).is_ok_and(|node| node.is_some());
            if bases.get(name).is_some_and(|base| base != value && draft.get(name) == Some(base)) && has_own()
            {
                layer.forget(&file).cannot(action)?;
                draft = self.draft_refs();
            }
        }
        // With the index of the commit before, the draft's next commit would undo the host's.
        let index = self.repository.own.join("index");
        if head_of(&host) != head_of(bases) && head_of(&host) == head_of(&draft) {
            layer.forget(&index).cannot(action)?;
        }
        bases.retain(|name, _| {
            draft.contains_key(name) || host.contains_key(name) || name.starts_with(&stash_key(""))
        });
        bases.extend(host.into_iter().filter(|(name, value)| draft.get(name) == Some(value)));
        bases.extend(stashes(&layer.host).into_iter().map(|(id, _)| (stash_key(&id), id)));

        if self.repository.prefix.parent().is_some() && layer.upper.node(&index) == Ok(None) {
            // Without these, git only reports the files outside the folder as deleted.
            match sparse::files(&self.repository) {
                Ok(files) => {
                    files.iter().try_for_each(|(path, content)| layer.put(path, content)).cannot(action)?
                }
                Err(error) => tracing::debug!(%error),
            }
        }
        Ok(())
    }
}
