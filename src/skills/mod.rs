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
use folder::Project;
pub use saved::set_aside_damaged;

const MANIFEST: &str = "SKILL.md";

/// For each caller.
const MOST_SAVED: usize = 256;
const LARGEST_SAVED: usize = 256 << 10;
const LONGEST_DESCRIPTION: usize = 1024;

pub struct Skill {
    pub name: String,
    pub description: String,
    /// `SKILL.md` after its front matter.
    pub instructions: String,
    /// Its real path, or why there is none to run.
    pub script: Result<(PathBuf, &'static Dialect)>,
    /// Its real folder, if there is anything else in it.
    pub extras: Option<PathBuf>,
    pub is_saved: bool,
}

impl Skill {
    pub fn code(&self) -> Result<(String, &'static Dialect)> {
        let (file, dialect) = self.script.clone()?;
        let code = dialect.toolchain.clean_script(folder::read(&file)?.as_bytes());
        Ok((String::from_utf8_lossy(&code).into(), dialect))
    }
}

/// The skills that one caller has. Every method blocks.
pub struct Library {
    /// The operator's folders of skills. Of two skills with one name, the earlier wins.
    pub shared: Vec<PathBuf>,
    pub saved: PathBuf,
    /// What no symlink may lead to.
    pub private: Vec<PathBuf>,
}

impl Library {
    /// The skills, and what is wrong with each folder that is not one.
    pub fn list(&self) -> (Vec<Skill>, Vec<Error>) {
        let (mut skills, mut faults) = (Vec::<Skill>::new(), Vec::new());
        // They are in STATE/skills/CALLER.
        if let Some(state) = self.saved.ancestors().nth(2) {
            faults.extend(set_aside_damaged(state, &self.saved).err());
        }
        for shelf in self.shared.iter().chain(Some(&self.saved).filter(|saved| saved.exists())) {
            let found = Project::around(shelf, &self.private)
                .and_then(|project| Ok((folder::entries(shelf)?, project)));
            let Ok((folders, project)) = found.map_err(|error| faults.push(error)) else { continue };
            for folder in folders.iter().filter(|folder| folder.join(MANIFEST).symlink_metadata().is_ok()) {
                match project.skill(folder) {
                    Ok(skill) if skills.iter().any(|earlier| earlier.name == skill.name) => {}
                    Ok(skill) => skills.push(Skill { is_saved: *shelf == self.saved, ..skill }),
                    Err(error) => faults.push(error),
                }
            }
        }
        (skills, faults)
    }

    pub fn find(&self, name: &str) -> Result<Skill> {
        let (mut skills, faults) = self.list();
        if let Some(place) = skills.iter().position(|skill| skill.name == name) {
            return Ok(skills.swap_remove(place));
        }
        let unknown = || match nearest(name, skills.iter().map(|skill| &*skill.name)) {
            "" => Error::new(format!("there is no skill `{name:.64}`, nor any other")),
            guess => Error::new(format!("there is no skill `{name:.64}`; did you mean `{guess}`?")),
        };
        let its_own = format!("/{name}/{MANIFEST}");
        Err(faults.into_iter().find(|fault| fault.message.contains(&its_own)).unwrap_or_else(unknown))
    }

    /// Replaces the caller's own skill of that name, if it has one.
    pub fn save(&self, name: &str, description: &str, dialect: &Dialect, code: &str) -> Result<()> {
        let skills = self.list().0;
        let others = skills.iter().filter(|skill| skill.is_saved && skill.name != name).count();
        let fault = match () {
            _ if !is_plain_name(name) => {
                "a skill's name is 1 to 64 letters, digits, `.`, `_` or `-`, and starts with neither `.` nor `-`".into()
            }
            _ if !(1..=LONGEST_DESCRIPTION).contains(&description.trim().len()) => {
                format!("a skill's description is 1 to {LONGEST_DESCRIPTION} bytes")
            }
            _ if code.len() > LARGEST_SAVED => format!("a skill's code is at most {LARGEST_SAVED} bytes"),
            _ if skills.iter().any(|skill| skill.name == name && !skill.is_saved) => {
                format!("the operator's skill `{name}` cannot be replaced; choose another name")
            }
            _ if others >= MOST_SAVED => format!("you have {MOST_SAVED} saved skills; reuse one's name"),
            _ => String::new(),
        };
        if !fault.is_empty() {
            return Err(Error::new(fault));
        }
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
            let _turn = lock_folder(&self.saved)?;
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

    pub fn remove(&self, name: &str) -> Result<()> {
        match self.find(name)?.is_saved {
            true => lock_folder(&self.saved)
                .and_then(|_turn| fs::remove_dir_all(self.saved.join(name)))
                .cannot(|| format!("remove the skill `{name}`")),
            false => Err(Error::new(format!("`{name}` is the operator's skill, and not a saved one"))),
        }
    }
}
