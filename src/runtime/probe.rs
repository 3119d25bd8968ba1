//! Asks an installed runtime where its real binary, libraries and standard library are.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::{Kind, Runtime, stamp, system};
use crate::error::{Context, Error, Result};
use crate::paths::normalize;

/// Prints the version, the binary, then each folder that the standard library reads.
const ASK_PYTHON: &str = "\
import os, sys, sysconfig
zones = (sysconfig.get_config_var('TZPATH') or '').split(':')
print(sys.version.split()[0], getattr(sys, '_base_executable', sys.executable), *sys.path, *zones, sep='\\n')";

const ASK_DENO: &str = "console.log(`${Deno.version.deno}\\n${Deno.execPath()}`)";

/// uv tells the programs that it runs where its binary is.
const ASK_FOR_UV: &str = "import os; print(os.environ['UV'])";

/// The first that sets that variable.
const OLDEST_UV: &str = "0.6";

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

/// Whether `version`, such as `2.7.0+fb4db33` or `3.15.0a1`, comes before `oldest`.
pub fn is_older(version: &str, oldest: &str) -> bool {
    let numbers = |text: &str| -> Vec<u64> {
        text.split(|c: char| !c.is_ascii_digit()).map_while(|number| number.parse().ok()).collect()
    };
    numbers(version) < numbers(oldest)
}

fn check_version(found: &Path, version: &str, oldest: &str) -> Result<(), Unusable> {
    if is_older(version, oldest) {
        let error = format!(
            "{} is too old: it is version {version}, and {oldest} or later is needed",
            found.display()
        );
        return Err(Unusable::TooOld(Error::new(error)));
    }
    Ok(())
}

fn real(path: &Path) -> Result<PathBuf> {
    path.canonicalize().cannot(|| format!("resolve {}", path.display()))
}

fn no_answer(found: &Path, name: impl std::fmt::Display) -> Unusable {
    Error::new(format!("{} does not answer as {name} does", found.display())).into()
}

pub fn probe(kind: Kind, found: &Path) -> Result<Runtime, Unusable> {
    // A venv's symlink leads to the base interpreter, and leaves its pyvenv.cfg unread.
    // A shim's symlink leads to a program of another name, which must be started by the link's.
    let target = real(found)?;
    let is_python = target.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"python"));
    let asked = if kind == Kind::Python && is_python { target } else { found.into() };
    let mut ask = Command::new(&asked);
    match kind {
        Kind::Python => ask.args(["-I", "-S", "-c", ASK_PYTHON]),
        Kind::Deno => ask
            .args(["eval", "--no-config", ASK_DENO])
            .env("DENO_DIR", "/dev/null/none")
            .env("DENO_NO_UPDATE_CHECK", "1"),
        Kind::Go => ask.args(["env", "GOVERSION", "GOROOT", "GOTOOLDIR"]).env("GOTOOLCHAIN", "local"),
    };
    let answer = output(&mut ask)?;
    let mut lines = answer.lines();
    let (Some(version), Some(first)) = (lines.next(), lines.next().map(Path::new)) else {
        return Err(no_answer(found, kind));
    };
    kind.oldest().map_or(Ok(()), |oldest| check_version(found, version, oldest))?;
    let mut folders: Vec<PathBuf> =
        lines.map(PathBuf::from).filter(|path| path.is_absolute() && path.exists()).collect();

    let (program, go_dirs) = match kind {
        Kind::Go => {
            let (root, tools) = (real(first)?, real(&folders.pop().unwrap_or_default())?);
            folders = vec![root.clone(), tools.clone()];
            (real(&root.join("bin/go")).or_else(|_| real(found))?, Some((root, tools)))
        }
        // Past a shim or a copied venv, the real binary has the last word on its own folders.
        Kind::Python if real(first)? != asked => return probe(kind, &real(first)?),
        _ => (real(first)?, None),
    };
    Ok(describe(program, version, folders, go_dirs)?)
}

/// Without a `python` to start, uv is not followed past a shim; nor is it of any use in a sandbox.
/// Its temporary files go in `cache`, since a container's `/tmp` may be read-only.
pub fn probe_uv(found: &Path, python: Option<&Runtime>, cache: &Path) -> Result<Runtime, Unusable> {
    let answer = output(Command::new(found).arg("--version"))?;
    let version = answer.strip_prefix("uv ").and_then(|rest| rest.split_whitespace().next());
    let version = version.ok_or_else(|| no_answer(found, "uv"))?;
    check_version(found, version, OLDEST_UV)?;
    let mut program = found.to_owned();
    if let Some(python) = python {
        let scratch = tempfile::tempdir_in(cache).cannot(|| format!("write to {}", cache.display()))?;
        let mut ask = Command::new(found);
        ask.env("TMPDIR", scratch.path());
        // The user's settings for uv, such as UV_FROZEN, are for their own projects.
        for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"UV")) {
            ask.env_remove(name);
        }
        ask.args(["run", "--quiet", "--no-config", "--no-project", "--no-cache", "--offline", "--python"]);
        ask.args([&python.program, &python.program]).args(["-I", "-S", "-c", ASK_FOR_UV]);
        program = output(&mut ask)?.trim_end().into();
    }
    Ok(describe(real(&program)?, version, Vec::new(), None)?)
}

/// `folders` are those that `program` reads.
fn describe(
    program: PathBuf,
    version: &str,
    folders: Vec<PathBuf>,
    go_dirs: Option<(PathBuf, PathBuf)>,
) -> Result<Runtime> {
    let foreign =
        folders.iter().map(|folder| folder.join("site-packages")).filter(|folder| folder.is_dir()).collect();
    let libraries = if system::shows(&program) || go_dirs.is_some() {
        Vec::new()
    } else {
        libraries(&program, &folders)?
    };
    let needs = folders.into_iter().chain(libraries).filter(|path| !system::shows(path));
    let metadata = program.metadata().cannot(|| format!("read {}", program.display()))?;
    let stamp = stamp(&program).unwrap_or_default();
    Ok(Runtime {
        fingerprint: blake3::hash(format!("{:?}", (&program, version, stamp)).as_bytes()).to_hex()[..16]
            .into(),
        version: version.trim_start_matches("go").into(),
        needs: needs.map(|path| Ok((normalize(&path), real(&path)?))).collect::<Result<_>>()?,
        foreign,
        go_dirs,
        owner: (metadata.uid(), metadata.gid()),
        stamp,
        program,
    })
}

/// The shared libraries of `program` and of its extension modules, as the dynamic loader finds them.
fn libraries(program: &Path, folders: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let files = folders
        .iter()
        .filter(|folder| folder.ends_with("lib-dynload"))
        .filter_map(|folder| folder.read_dir().ok());
    let modules = files
        .flatten()
        .filter_map(|file| Some(file.ok()?.path()))
        .filter(|path| path.extension() == Some("so".as_ref()));
    let preload = std::env::join_paths(modules).cannot(|| "list the extension modules")?;
    // The loader prints and exits. A static program just prints its version.
    let mut trace = Command::new(program);
    trace.arg("--version").env_clear().env("LD_TRACE_LOADED_OBJECTS", "1").env("LD_PRELOAD", preload);
    let listing = output(&mut trace)?;
    let paths =
        listing.lines().filter_map(|line| Some(line.rsplit_once(" (0x")?.0.rsplit(" => ").next()?.trim()));
    Ok(paths
        .filter(|path| path.starts_with('/'))
        .map(PathBuf::from)
        .filter(|path| !folders.iter().any(|folder| normalize(path).starts_with(folder)))
        .collect())
}

/// Runs from `/`, where no project's files can steer a shim.
pub fn output(command: &mut Command) -> Result<String> {
    let name = command.get_program().display().to_string();
    let done = command
        .current_dir("/")
        .env_remove("PWD")
        .stdin(Stdio::null())
        .output()
        .cannot(|| format!("run {name}"))?;
    match done.status.success() {
        true => Ok(String::from_utf8_lossy(&done.stdout).into_owned()),
        false => Err(Error::new(format!("{name} failed: {}", String::from_utf8_lossy(&done.stderr).trim()))),
    }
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
