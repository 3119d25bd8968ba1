//! Skills: folders with a `SKILL.md` and a script. The scripts are read here, and only ever run in a sandbox.

#![forbid(unsafe_code)]

mod folder;
mod front_matter;
mod saved;

use std::fs;
use std::path::PathBuf;

use serde_json::Value;

use crate::error::{Context, Error, Result};
use crate::languages::{Dialect, dialects};
use crate::policy::document::nearest;
use crate::policy::is_plain_name;
use crate::store::{lock_folder, make_private, write_atomically};
pub use folder::Skill;
use folder::{MANIFEST, Project};
pub use saved::set_aside_damaged;

/// For each caller.
const MAX_SAVED_SKILLS: usize = 256;
const MAX_CODE_BYTES: usize = 256 << 10;
const MAX_DESCRIPTION_BYTES: usize = 1024;

/// The skills that one caller has. Every method blocks.
pub struct Library {
    /// The operator's folders of skills. Of two skills with one name, the earlier wins.
    pub shared: Vec<PathBuf>,
    pub saved: PathBuf,
    /// What no symlink may lead to.
    pub private: Vec<PathBuf>,
}

/// Why skills could not be read.
struct Unreadable {
    /// The skill's folder, if it concerns only one.
    folder: Option<PathBuf>,
    error: Error,
}

impl Library {
    /// The skills, and what is wrong with each folder that is not one.
    pub fn list(&self) -> (Vec<Skill>, Vec<Error>) {
        let (skills, faults) = self.scan();
        (skills, faults.into_iter().map(|fault| fault.error).collect())
    }

    fn scan(&self) -> (Vec<Skill>, Vec<Unreadable>) {
        let mut skills = Vec::<Skill>::new();
        let mut faults = Vec::new();
        // They are in STATE/skills/CALLER.
        if let Some(state) = self.saved.ancestors().nth(2)
            && let Err(error) = set_aside_damaged(state, &self.saved)
        {
            faults.push(Unreadable { folder: None, error });
        }
        for skills_dir in self.shared.iter().chain(self.saved.exists().then_some(&self.saved)) {
            let opened = Project::around(skills_dir, &self.private)
                .and_then(|project| Ok((folder::entries(skills_dir)?, project)));
            let (folders, project) = match opened {
                Ok(opened) => opened,
                Err(error) => {
                    faults.push(Unreadable { folder: None, error });
                    continue;
                }
            };
            for folder in folders.iter().filter(|folder| folder.join(MANIFEST).symlink_metadata().is_ok()) {
                match project.skill(folder) {
                    Ok(skill) if skills.iter().any(|earlier| earlier.name == skill.name) => {}
                    Ok(skill) => skills.push(Skill { is_saved: *skills_dir == self.saved, ..skill }),
                    Err(error) => faults.push(Unreadable { folder: Some(folder.clone()), error }),
                }
            }
        }
        (skills, faults)
    }

    pub fn find(&self, name: &str) -> Result<Skill> {
        let (mut skills, faults) = self.scan();
        if let Some(place) = skills.iter().position(|skill| skill.name == name) {
            return Ok(skills.swap_remove(place));
        }
        let unknown = || match nearest(name, skills.iter().map(|skill| &*skill.name)) {
            "" => Error::new(format!("there is no skill `{name:.64}`, nor any other")),
            guess => Error::new(format!("there is no skill `{name:.64}`; did you mean `{guess}`?")),
        };
        let is_its_own = |fault: &Unreadable| {
            fault.folder.as_ref().is_some_and(|folder| folder.file_name() == Some(name.as_ref()))
        };
        Err(faults.into_iter().find(is_its_own).map_or_else(unknown, |fault| fault.error))
    }

    /// Replaces the caller's own skill of that name, if it has one.
    pub fn save(&self, name: &str, description: &str, dialect: &Dialect, code: &str) -> Result<()> {
        self.check_new(name, description, code)?;
        let folder = self.saved.join(name);
        let script = |extension: &str| format!("main.{extension}");
        let own = script(dialect.endings[0]);
        // JSON strings are YAML too.
        let line =
            description.split(|c: char| c.is_control() || c.is_whitespace()).filter(|word| !word.is_empty());
        let description = Value::from(line.collect::<Vec<_>>().join(" "));
        let manifest = format!("---\nname: \"{name}\"\ndescription: {description}\nscript: {own}\n---\n");
        let write = || {
            make_private(&self.saved)?;
            let _lock = lock_folder(&self.saved)?;
            make_private(&folder)?;
            write_atomically(&folder.join(&own), code.as_bytes(), true)?;
            write_atomically(&folder.join(MANIFEST), manifest.as_bytes(), true)?;
            let older = dialects()
                .flat_map(|dialect| dialect.endings)
                .map(|ending| script(ending))
                .filter(|file| *file != own);
            older.map(|file| folder.join(file)).filter(|file| file.exists()).try_for_each(fs::remove_file)
        };
        write().cannot(|| format!("save the skill `{name}`"))
    }

    fn check_new(&self, name: &str, description: &str, code: &str) -> Result<()> {
        let (skills, _) = self.scan();
        if !is_plain_name(name) {
            return Err(Error::new(
                "a skill's name is 1 to 64 letters, digits, `.`, `_` or `-`, and starts with neither `.` nor `-`",
            ));
        }
        if !(1..=MAX_DESCRIPTION_BYTES).contains(&description.trim().len()) {
            return Err(Error::new(format!("a skill's description is 1 to {MAX_DESCRIPTION_BYTES} bytes")));
        }
        if code.len() > MAX_CODE_BYTES {
            return Err(Error::new(format!("a skill's code is at most {MAX_CODE_BYTES} bytes")));
        }
        if skills.iter().any(|skill| skill.name == name && !skill.is_saved) {
            return Err(Error::new(format!(
                "the operator's skill `{name}` cannot be replaced; choose another name"
            )));
        }
        if skills.iter().filter(|skill| skill.is_saved && skill.name != name).count() >= MAX_SAVED_SKILLS {
            return Err(Error::new(format!("you have {MAX_SAVED_SKILLS} saved skills; reuse one's name")));
        }
        Ok(())
    }

    pub fn remove(&self, name: &str) -> Result<()> {
        if !self.find(name)?.is_saved {
            return Err(Error::new(format!("`{name}` is the operator's skill, and not a saved one")));
        }
        let removed = lock_folder(&self.saved).and_then(|_lock| fs::remove_dir_all(self.saved.join(name)));
        removed.cannot(|| format!("remove the skill `{name}`"))
    }
}
