//! What a spec needs for work on a project: the user's toolchains, and a home that lasts.

use std::os::unix::fs::{MetadataExt, chown};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use super::sandbox_spec::Spec;
use super::view::ViewGuards;
use crate::blocking::blocking;
use crate::error::{Context, Result};
use crate::languages::{HOME, StartupCache, TOOLCHAINS};
use crate::policy::Policy;
use crate::policy::toolchains::{UNSET_VARIABLES, UserToolchains};
use crate::protocol::Outcome;
use crate::sandbox::{Access, Entry, Owner};
use crate::store::make_private;

impl Spec {
    /// Sets the variables of the user's toolchains, and returns what must be shown of them.
    pub async fn add_user_toolchains(&mut self, policy: &Policy) -> UserToolchains {
        // They were built for the host's own libraries.
        if !policy.filesystem.toolchains || self.image.is_some() {
            return UserToolchains::default();
        }
        let project = policy.start_in.clone();
        let found = blocking(move || UserToolchains::find(project.as_deref())).await;
        let env = &mut self.command.env;
        env.retain(|name, _| !UNSET_VARIABLES.contains(&&**name));
        env.extend(found.variables.clone());
        let ours = env.remove("PATH").unwrap_or_default();
        let theirs = found.search.iter().map(String::as_str);
        let others = ours.split(':').filter(|folder| !found.search.iter().any(|it| it == folder));
        env.insert("PATH".into(), theirs.chain(others).collect::<Vec<_>>().join(":"));
        self.plan.tree.extend(found.files.iter().map(|(place, text)| (place.into(), Entry::file(text))));
        found
    }

    /// Shows the policy's lasting home, if it has one.
    pub async fn add_home(&mut self, policy: &Policy) -> Result<()> {
        let Some(folder) = policy.home.clone() else { return Ok(()) };
        let owner = self.plan.host_id;
        let make = move || {
            make_private(&folder)?;
            if owner.is_some_and(|owner| folder.metadata().is_ok_and(|it| it.uid() != owner)) {
                chown(&folder, owner, owner)?;
            }
            folder.canonicalize()
        };
        let folder = blocking(make).await.cannot(|| "make the run's home")?;
        self.bind(HOME, folder, Access::Write, Owner::Payload);
        // Files that we give a runtime at its start must not meet those of an earlier run.
        for toolchain in TOOLCHAINS {
            if let Some(StartupCache::Copied { place }) = toolchain.startup_cache()
                && self.plan.tree.keys().any(|path| Path::new(path).starts_with(place))
            {
                self.plan.tree.entry(place.into()).or_insert(Entry::Scratch);
            }
        }
        Ok(())
    }

    /// Adds a notice of what its run has left in the project that the host would run.
    pub async fn name_created_files(&self, outcome: &mut Outcome) {
        self.watch_created_files().name(outcome).await;
    }

    pub fn watch_created_files(&self) -> CreatedFiles {
        let watched = || Arc::new((self.command.cwd.clone().into(), Mutex::new(self.guards.clone())));
        CreatedFiles(self.guards.watches_project().then(watched))
    }
}

/// Finds what a sandbox leaves in the project that the host would run. It names each file once.
#[derive(Clone)]
pub struct CreatedFiles(Option<Arc<(PathBuf, Mutex<ViewGuards>)>>);

impl CreatedFiles {
    pub async fn name(&self, outcome: &mut Outcome) {
        let Some(watched) = self.0.clone() else { return };
        let look = move || {
            let (project, guards) = &*watched;
            guards.lock().notice(project)
        };
        if let Some(notice) = blocking(look).await {
            outcome.add_notice(notice);
        }
    }
}
