//! A caller's skills: finding, running and saving them.

use std::path::PathBuf;

use super::admission::{Caller, Grant};
use super::facade::Engine;
use super::request::{Request, SkillRun};
use crate::blocking::blocking;
use crate::error::{Error, Result};
use crate::paths::resolve;
use crate::policy::WorkspaceMode;
use crate::protocol::Terms;
use crate::skills::{Library, Skill};

impl Engine {
    fn library(&self, caller: &Caller, terms: &Terms) -> Result<(Library, Grant)> {
        let grant = self.parts.admission.grant(caller, terms)?;
        let hidden = grant.policy.filesystem.hide.iter().map(|path| path.0.clone());
        let library = Library {
            shared: grant.settings.skill_dirs.clone(),
            saved: self.parts.store.skills(&caller.name),
            private: grant.settings.private_paths.iter().cloned().chain(hidden).collect(),
        };
        Ok((library, grant))
    }

    /// Also says what is wrong with each folder that is no skill.
    pub(crate) async fn skills(&self, caller: &Caller, terms: &Terms) -> Result<(Vec<Skill>, Vec<Error>)> {
        let (library, _) = self.library(caller, terms)?;
        Ok(blocking(move || library.list()).await)
    }

    pub(crate) async fn skill_request(
        &self,
        caller: &Caller,
        terms: Terms,
        name: String,
        args: Vec<String>,
    ) -> Result<Request> {
        let (library, _) = self.library(caller, &terms)?;
        blocking(move || {
            let skill = library.find(&name)?;
            let (code, dialect) = skill.code()?;
            let private: Vec<_> = library.private.iter().map(|path| resolve(path)).collect();
            let may_show = |folder: &PathBuf| !private.iter().any(|path| folder.starts_with(path));
            let skill = Some(SkillRun { folder: skill.extras.filter(may_show) });
            Ok(Request { terms, skill, ..Request::program_in(dialect, &code, args) })
        })
        .await
    }

    /// Changes the caller's saved skills, unless its policy keeps nothing.
    pub(crate) async fn edit_skills(
        &self,
        caller: &Caller,
        terms: &Terms,
        edit: impl FnOnce(&Library) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        static TURN: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
        let (library, Grant { policy, .. }) = self.library(caller, terms)?;
        if policy.filesystem.workspace == WorkspaceMode::Ephemeral {
            let error = format!("policy `{}` keeps nothing, so it cannot change saved skills", policy.name);
            return Err(Error::new(error).hint("use a policy with filesystem.workspace = \"persistent\""));
        }
        let _turn = TURN.lock().await;
        blocking(move || edit(&library)).await
    }
}
