//! Reads one skill's folder, whose symlinks may lead anywhere in its project and nowhere else.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat2};

use super::front_matter;
use crate::error::{Context, Error, Result};
use crate::languages::Dialect;
use crate::languages::script::dialect_of;

pub const MANIFEST: &str = "SKILL.md";

const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_ENTRIES: usize = 4096;

/// The stems that mark the script to run, among several.
const MAIN_STEMS: [&str; 3] = ["workflow", "main", "run"];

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
        let code = dialect.toolchain.clean_script(read(&file)?.as_bytes());
        Ok((String::from_utf8_lossy(&code).into(), dialect))
    }
}

pub struct Project {
    root: PathBuf,
    private: Vec<PathBuf>,
}

impl Project {
    /// The project of `PROJECT/.claude/skills`. Any other folder of skills is its own.
    pub fn around(skills_dir: &Path, private: &[PathBuf]) -> Result<Self> {
        let root = skills_dir
            .ancestors()
            .nth(if skills_dir.ends_with(".claude/skills") { 2 } else { 0 })
            .unwrap_or(skills_dir);
        let root = root.canonicalize().cannot(|| format!("read the skills in {}", skills_dir.display()))?;
        let private = private.iter().filter_map(|path| path.canonicalize().ok());
        // Skills may be kept within our own folders.
        Ok(Self { private: private.filter(|path| !root.starts_with(path)).collect(), root })
    }

    fn resolve(&self, path: &Path) -> Result<PathBuf> {
        let real = path.canonicalize().cannot(|| format!("read {}", path.display()))?;
        let refuse = |fault: &str| Err(Error::new(format!("{} {fault}", path.display())));
        if !real.starts_with(&self.root) {
            return refuse(&format!("leads out of {}", self.root.display()));
        }
        if self.private.iter().any(|private| real.starts_with(private)) {
            return refuse("leads to a hidden file");
        }
        // Such as a script that is really the project's `.env`.
        if real.is_file() && real.extension() != path.extension() {
            return refuse("leads to another kind of file");
        }
        Ok(real)
    }

    pub fn skill(&self, folder: &Path) -> Result<Skill> {
        let manifest = folder.join(MANIFEST);
        let invalid = |why: &str| Error::new(format!("{}: {why}", manifest.display()));
        let (mut keys, instructions) =
            front_matter::split(&read(&self.resolve(&manifest)?)?).map_err(|why| invalid(&why))?;
        let mut take =
            |key: &str| keys.remove(key).map(|text| text.trim().to_owned()).filter(|text| !text.is_empty());
        let description =
            take("description").ok_or_else(|| invalid("its front matter has no `description`"))?;
        let name =
            take("name").unwrap_or_else(|| folder.file_name().unwrap_or_default().to_string_lossy().into());

        let files = entries(folder)?;
        let chosen =
            take("script").map_or_else(|| choose_script(&name, folder, &files), |file| Ok(folder.join(file)));
        let has_extras = files.iter().any(|file| *file != manifest && chosen.as_ref() != Ok(file));
        let script = chosen.and_then(|file| {
            let dialect =
                dialect_of(&file).ok_or_else(|| invalid("`script` must end in .py, .ts, .js, .go or .sh"))?;
            Ok((self.resolve(&file)?, dialect))
        });
        let extras = has_extras.then(|| self.resolve(folder)).transpose()?.filter(|real| *real != self.root);
        Ok(Skill { name, description, instructions, script, extras, is_saved: false })
    }
}

fn choose_script(name: &str, folder: &Path, files: &[PathBuf]) -> Result<PathBuf> {
    let nested = entries(&folder.join("scripts")).unwrap_or_default();
    let scripts: Vec<&PathBuf> =
        files.iter().chain(&nested).filter(|file| dialect_of(file).is_some()).collect();
    let own = [name.to_owned(), name.replace('-', "_")];
    let mut stems = MAIN_STEMS.into_iter().chain(own.iter().map(String::as_str));
    let marked =
        stems.find_map(|stem| scripts.iter().find(|file| file.file_stem().is_some_and(|its| its == stem)));
    match (marked, &scripts[..]) {
        (Some(script), _) | (None, [script]) => Ok((*script).clone()),
        (None, []) => Err(Error::new(format!("the skill `{name}` has instructions, but no script"))),
        _ => Err(Error::new(format!(
            "the skill `{name}` has several scripts; name one as `script` in its front matter"
        ))),
    }
}

pub fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let listed =
        folder.read_dir().and_then(|all| all.take(MAX_ENTRIES + 1).map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = listed.cannot(|| format!("list {}", folder.display()))?;
    if paths.len() > MAX_ENTRIES {
        return Err(Error::new(format!("{} has more than {MAX_ENTRIES} entries", folder.display())));
    }
    paths.sort();
    Ok(paths)
}

/// `real` was checked without symlinks, so one that has appeared since is refused.
fn read(real: &Path) -> Result<String> {
    let how = OpenHow::new()
        .flags(OFlag::O_RDONLY | OFlag::O_CLOEXEC | OFlag::O_NONBLOCK)
        .resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);
    let read = || {
        let file = File::from(openat2(AT_FDCWD, real, how)?);
        let mut text = String::new();
        if !file.metadata().is_ok_and(|found| found.is_file() && found.len() <= MAX_FILE_BYTES) {
            return Err(std::io::Error::other("it is not a file of at most 1 MiB"));
        }
        file.take(MAX_FILE_BYTES).read_to_string(&mut text).map(|_| text)
    };
    read().cannot(|| format!("read {}", real.display()))
}
