//! What a sandbox gets for a draft.

use std::path::PathBuf;

use super::sandbox_spec::Spec;
use crate::blocking::blocking;
use crate::drafts::DraftView;
use crate::error::Result;
use crate::languages::OWN_DIR;
use crate::sandbox::Entry;

impl Spec {
    /// Call it after the views have been added.
    pub async fn add_draft(&mut self, draft: &DraftView) -> Result<()> {
        self.plan.draft = Some(draft.mount.clone());
        let tree = &mut self.plan.tree;
        let masks = tree.iter().filter(|(_, entry)| matches!(entry, Entry::EmptyFile | Entry::EmptyFolder));
        let hidden = Vec::from_iter(masks.map(|(path, _)| PathBuf::from(path)));
        let excludes = Entry::file(draft.git.excludes(hidden.iter().map(PathBuf::as_path)));
        let [config_at, excludes_at] = ["gitconfig", "gitignore"].map(|name| format!("{OWN_DIR}/{name}"));
        let usual = self.command.env.insert("GIT_CONFIG_SYSTEM".into(), config_at.clone());
        let config = draft.git.config(usual.as_deref().unwrap_or("/dev/null"), &excludes_at);
        tree.insert(config_at.into(), Entry::file(config));
        tree.insert(excludes_at.into(), excludes);
        // A subfolder's mount does not hold its `.git`.
        self.command.env.insert("GIT_DISCOVERY_ACROSS_FILESYSTEM".into(), "1".into());
        let draft = draft.clone();
        blocking(move || draft.skip_in_git(&hidden)).await
    }
}
