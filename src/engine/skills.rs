//! A caller's skills: finding, running and saving them.

use std::path::PathBuf;
use std::sync::Arc;

use super::request::{Request, Terms};
use super::settings::{Caller, Grant};
use super::upstream::in_words;
use super::{Engine, blocking};
use crate::error::{Error, Result};
use crate::policy::{EnvName, EnvValue, Mount, Workspace, Writes};
use crate::skills::{Dialect, Library, Skill};

/// Where a skill's other files appear.
const INSIDE: &str = "/skill";

/// Marks a request as a skill's.
#[derive(Debug, Clone)]
pub struct SkillRun {
    extras: Option<PathBuf>,
}

impl SkillRun {
    pub fn show(&self, grant: &mut Grant) {
        let Some(folder) = &self.extras else { return };
        let policy = Arc::make_mut(&mut grant.policy);
        policy.mounts.push(Mount {
            host: folder.clone(),
            inside: Some(INSIDE.into()),
            writes: Writes::Refused,
        });
        let search = policy.env.entry(EnvName("PYTHONPATH".into())).or_insert(EnvValue(String::new()));
        search.0 = format!("{INSIDE}:{INSIDE}/scripts:{}", search.0).trim_end_matches(':').into();
        // Python runs a `sitecustomize` from there as it starts.
        grant.may_park = false;
    }
}

impl Engine {
    fn library(&self, caller: &Caller, terms: &Terms) -> Result<(Library, Grant)> {
        let settings = self.core.settings();
        let grant = settings.grant(caller, terms).map_err(in_words)?;
        let hidden = grant.policy.filesystem.hide.iter().map(|path| path.0.clone());
        let library = Library {
            shared: settings.skill_dirs.clone(),
            saved: self.core.store.skills(&caller.name),
            private: settings.private_paths.iter().cloned().chain(hidden).collect(),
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
        let ((code, dialect), extras) = blocking(move || {
            let skill = library.find(&name)?;
            let private: Vec<_> = library.private.iter().map(|path| super::view::resolve(path)).collect();
            let may_show = |folder: &PathBuf| !private.iter().any(|path| folder.starts_with(path));
            Ok::<_, Error>((skill.code()?, skill.extras.filter(may_show)))
        })
        .await?;
        let request = match dialect {
            Dialect::Language(language) => Request::program(language, &code, args),
            Dialect::Bash => {
                let mut request = Request::shell(&code, None);
                let words: String =
                    args.iter().map(|word| format!(" '{}'", word.replace('\'', r"'\''"))).collect();
                // On the script's first line, so that errors have its own line numbers.
                request.code.insert_str(0, &format!("set --{words}; "));
                request
            }
        };
        Ok(Request { terms, skill: Some(SkillRun { extras }), ..request })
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
        if policy.filesystem.workspace == Workspace::Ephemeral {
            return Err(Error::new(format!(
                "policy `{}` keeps nothing, so it cannot change saved skills",
                policy.name
            ))
            .hint("use a policy with filesystem.workspace = \"persistent\""));
        }
        let _turn = TURN.lock().await;
        blocking(move || edit(&library)).await
    }
}
