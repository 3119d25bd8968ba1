//! `--review`: gives a local engine the current folder's draft, and sums the draft up at the end.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::changes::{count, file_row, ref_row, remarks};
use super::output::{note, table};
use crate::config::Config;
use crate::drafts::{Draft, Review, Selection};
use crate::error::{Error, Result};
use crate::policy::{Mount, Policy, Writes};
use crate::store::Store;

/// A longer summary is cut here.
const MAX_ROWS: usize = 10;

/// Prints the summary when it is dropped.
pub struct Reviewed(Draft);

impl Reviewed {
    /// Sends the writes to each policy's `start_in`, and to its git folder, to that folder's draft.
    pub fn begin(policies: &mut BTreeMap<String, Arc<Policy>>, config: &Config) -> Result<Self> {
        let folder = policies.values().find_map(|policy| policy.start_in.clone());
        let folder = folder.ok_or_else(|| Error::new("--review needs --here"))?;
        let draft = Draft::create(&Store::open(&config.state_dir()?)?, &folder)?;
        let mount = |host, writes| Mount { host, inside: None, writes };
        for policy in policies.values_mut().map(Arc::make_mut) {
            policy.draft = Some(draft.home().into());
            // Nothing may reach the folder unreviewed, whatever the policy says.
            policy.filesystem.write.retain(|path| !crate::paths::resolve(&path.path).starts_with(&folder));
            let own = policy.mounts.iter_mut().find(|mount| mount.host == folder && mount.inside.is_none());
            own.into_iter().for_each(|mount| mount.writes = Writes::Drafted);
            policy.mounts.extend(draft.git_folder().map(|git| mount(git.into(), Writes::Drafted)));
            policy.mounts.extend(draft.git_link().map(|link| mount(link, Writes::Refused)));
        }
        Ok(Self(draft))
    }

    fn summary(&self) -> Result<String> {
        let review = Review::open(&self.0, Selection::default())?;
        let changes = Vec::from_iter(review.changes());
        let refs = review.refs();
        let remarks = remarks(&review);
        if changes.is_empty() && refs.is_empty() && remarks.is_empty() {
            return Ok("sandboxctl: the draft has no changes to review".into());
        }
        let files = changes.iter().take(MAX_ROWS).map(|change| file_row(&review, change));
        let rows = table(files.chain(refs.iter().take(MAX_ROWS).map(ref_row)).collect());
        let mut lines =
            vec![format!("sandboxctl: the draft has {}", count(changes.len() + refs.len(), "change"))];
        lines.extend(rows.lines().map(|row| format!("  {row}")));
        if changes.len().max(refs.len()) > MAX_ROWS {
            lines.push("  ...".into());
        }
        lines.extend(remarks);
        lines.push("next: sandboxctl changes list | diff | apply | discard".into());
        Ok(lines.join("\n"))
    }
}

impl Drop for Reviewed {
    fn drop(&mut self) {
        note(self.summary().unwrap_or_else(|error| format!("error: {error}")));
    }
}
