//! Finds uv, which installs Python's packages, and the Pythons that uv has installed.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::error::Context;
use crate::languages::package_manager::InstallerProgram;
use crate::languages::probe::{self, Unusable};
use crate::languages::runtime::Runtime;

/// uv tells the programs that it runs where its binary is.
const ASK_FOR_UV: &str = "import os; print(os.environ['UV'])";

/// The first that sets that variable.
const OLDEST: &str = "0.6";

pub struct Uv;

impl InstallerProgram for Uv {
    fn name(&self) -> &'static str {
        "uv"
    }

    /// Without a `python` to start, uv is not followed past a shim; nor is it of any use in a sandbox.
    fn probe(&self, found: &Path, python: Option<&Runtime>, cache: &Path) -> Result<Runtime, Unusable> {
        let answer = probe::output(Command::new(found).arg("--version"))?;
        let version = answer.strip_prefix("uv ").and_then(|rest| rest.split_whitespace().next());
        let version = version.ok_or_else(|| probe::no_answer(found, "uv"))?;
        probe::check_version(found, version, OLDEST)?;
        let mut program = found.to_owned();
        if let Some(python) = python {
            let scratch = tempfile::tempdir_in(cache).cannot(|| format!("write to {}", cache.display()))?;
            let mut ask = Command::new(found);
            ask.env("TMPDIR", scratch.path());
            // The user's settings for uv, such as UV_FROZEN, are for their own projects.
            for (name, _) in
                std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"UV"))
            {
                ask.env_remove(name);
            }
            ask.args([
                "run",
                "--quiet",
                "--no-config",
                "--no-project",
                "--no-cache",
                "--offline",
                "--python",
            ]);
            ask.args([&python.program, &python.program]).args(["-I", "-S", "-c", ASK_FOR_UV]);
            program = probe::output(&mut ask)?.trim_end().into();
        }
        let program = probe::real(&program)?;
        let libraries = probe::libraries(&program, Vec::new())?;
        Ok(probe::describe(program, version, libraries)?)
    }
}

/// A Python that the uv in one of these `folders` has installed.
pub fn managed_python(folders: &[PathBuf]) -> Option<PathBuf> {
    let find = ["python", "find", "--no-config", "--no-project", "--no-python-downloads"];
    folders.iter().find_map(|folder| {
        let mut uv = Command::new(folder.join("uv"));
        let found = probe::output(uv.args(find).arg("--python-preference=only-managed")).ok()?;
        Some(found.trim().into())
    })
}
