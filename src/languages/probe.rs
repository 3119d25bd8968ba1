//! Asks an installed program where its real binary, libraries and standard library are.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::runtime::{Runtime, stamp};
use crate::error::{Context, Error, Result};
use crate::paths::is_system_path;
use crate::paths::normalize;

/// Why a program that was found is not used.
#[derive(Debug)]
pub enum Unusable {
    TooOld(Error),
    Broken(Error),
}

impl From<Error> for Unusable {
    fn from(error: Error) -> Self {
        Self::Broken(error)
    }
}

/// What a runtime printed about itself, a line each.
pub struct Facts {
    pub version: String,
    pub path: PathBuf,
    /// Those of the further lines that are existing paths.
    pub folders: Vec<PathBuf>,
}

/// Runs `question`, which `found` must answer as the runtime `name` does, and checks its version.
pub fn ask(
    name: &str,
    found: &Path,
    question: &mut Command,
    oldest: Option<&str>,
) -> Result<Facts, Unusable> {
    let answer = output(question)?;
    let mut lines = answer.lines();
    let (Some(version), Some(path)) = (lines.next(), lines.next()) else {
        return Err(no_answer(found, name));
    };
    if let Some(oldest) = oldest {
        check_version(found, version, oldest)?;
    }
    let folders = lines.map(PathBuf::from).filter(|path| path.is_absolute() && path.exists()).collect();
    Ok(Facts { version: version.into(), path: real(path.as_ref())?, folders })
}

/// Whether `version`, such as `2.7.0+fb4db33` or `3.15.0a1`, comes before `oldest`.
pub fn is_older(version: &str, oldest: &str) -> bool {
    let numbers = |text: &str| -> Vec<u64> {
        text.split(|c: char| !c.is_ascii_digit()).map_while(|number| number.parse().ok()).collect()
    };
    numbers(version) < numbers(oldest)
}

pub fn check_version(found: &Path, version: &str, oldest: &str) -> Result<(), Unusable> {
    if is_older(version, oldest) {
        let found = found.display();
        let error = format!("{found} is too old: it is version {version}, and {oldest} or later is needed");
        return Err(Unusable::TooOld(Error::new(error)));
    }
    Ok(())
}

pub fn real(path: &Path) -> Result<PathBuf> {
    path.canonicalize().cannot(|| format!("resolve {}", path.display()))
}

pub fn no_answer(found: &Path, name: &str) -> Unusable {
    Error::new(format!("{} does not answer as {name} does", found.display())).into()
}

/// `needs` are the folders and libraries that `program` reads.
pub fn describe(program: PathBuf, version: &str, needs: Vec<PathBuf>) -> Result<Runtime> {
    let needs = needs.into_iter().filter(|path| !is_system_path(path));
    let metadata = program.metadata().cannot(|| format!("read {}", program.display()))?;
    let stamp = stamp(&program).unwrap_or_default();
    let fingerprint = blake3::hash(format!("{:?}", (&program, version, stamp)).as_bytes());
    Ok(Runtime {
        fingerprint: fingerprint.to_hex()[..16].into(),
        version: version.into(),
        needs: needs.map(|path| Ok((normalize(&path), real(&path)?))).collect::<Result<_>>()?,
        owner: (metadata.uid(), metadata.gid()),
        stamp,
        program,
        ..Runtime::default()
    })
}

/// The shared libraries of `program` and of its `modules`, as the dynamic loader finds them.
pub fn libraries(program: &Path, modules: Vec<PathBuf>) -> Result<Vec<PathBuf>> {
    if is_system_path(program) {
        return Ok(Vec::new());
    }
    let preload = std::env::join_paths(modules).cannot(|| "list the extension modules")?;
    // The loader prints and exits. A static program just prints its version.
    let mut trace = Command::new(program);
    trace.arg("--version").env_clear().env("LD_TRACE_LOADED_OBJECTS", "1").env("LD_PRELOAD", preload);
    let listing = output(&mut trace)?;
    let paths =
        listing.lines().filter_map(|line| Some(line.rsplit_once(" (0x")?.0.rsplit(" => ").next()?.trim()));
    Ok(paths.filter(|path| path.starts_with('/')).map(PathBuf::from).collect())
}

/// Runs from `/`, where no project's files can steer a shim.
pub fn output(command: &mut Command) -> Result<String> {
    let name = command.get_program().display().to_string();
    command.current_dir("/").env_remove("PWD").stdin(Stdio::null());
    let done = command.output().cannot(|| format!("run {name}"))?;
    if !done.status.success() {
        return Err(Error::new(format!("{name} failed: {}", String::from_utf8_lossy(&done.stderr).trim())));
    }
    Ok(String::from_utf8_lossy(&done.stdout).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_compared_by_their_numbers() {
        for (version, oldest, expected) in [
            ("2.7.14", "2.8", true),
            ("2.7.0+fb4db33", "2.8", true),
            ("2.8.0", "2.8", false),
            ("2.10.1", "2.8", false),
            ("3.0.0-rc.1", "2.8", false),
            ("3.15.0a1", "3.9", false),
            ("3.8.20", "3.9", true),
        ] {
            assert_eq!(is_older(version, oldest), expected, "{version}");
        }
    }
}
