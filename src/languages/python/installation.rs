//! Finds Python on the host.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::uv;
use crate::config::RuntimePaths;
use crate::languages::layout::Tree;
use crate::languages::probe::{self, Facts, Unusable};
use crate::languages::runtime::Runtime;
use crate::languages::toolchain::Discovery;
use crate::paths::normalize;
use crate::policy::AbsolutePath;
use crate::sandbox::Entry;

/// First on `PATH`, with commands that start Python by its path on the host.
pub const LAUNCHERS: &str = "/sandbox/python";

/// The kernel reads 256 bytes of a `#!` line.
const MAX_INTERPRETER_PATH: usize = 240;

/// Prints the version, the binary, then each folder that the standard library reads.
const QUESTION: &str = "\
import os, sys, sysconfig
zones = (sysconfig.get_config_var('TZPATH') or '').split(':')
print(sys.version.split()[0], getattr(sys, '_base_executable', sys.executable), *sys.path, *zones, sep='\\n')";

pub struct PythonInstallation;

impl Discovery for PythonInstallation {
    fn commands(&self) -> &'static [&'static str] {
        &["python3", "python"]
    }

    fn configured<'a>(&self, paths: &'a RuntimePaths) -> Option<&'a AbsolutePath> {
        paths.python.as_ref()
    }

    fn last_resort(&self, folders: &[PathBuf]) -> Option<PathBuf> {
        uv::managed_python(folders)
    }

    fn oldest(&self) -> Option<&'static str> {
        Some("3.9")
    }

    fn probe(&self, found: &Path) -> Result<Runtime, Unusable> {
        // A venv's symlink leads to the base interpreter, and leaves its pyvenv.cfg unread.
        // A shim's symlink leads to a program of another name, which must be started by the link's.
        let target = probe::real(found)?;
        let is_python = target.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"python"));
        let asked = if is_python { target } else { found.into() };
        let mut question = Command::new(&asked);
        question.args(["-I", "-S", "-c", QUESTION]);
        let Facts { version, path, folders } = probe::ask("python", found, &mut question, self.oldest())?;
        // Past a shim or a copied venv, the real binary has the last word on its own folders.
        if path != asked {
            return self.probe(&path);
        }

        let mut libraries = probe::libraries(&path, extension_modules(&folders))?;
        libraries.retain(|library| !folders.iter().any(|folder| normalize(library).starts_with(folder)));
        let hidden =
            folders.iter().map(|folder| folder.join("site-packages")).filter(|folder| folder.is_dir());
        let hidden = hidden.collect();
        Ok(Runtime { hidden, ..probe::describe(path, &version, [folders, libraries].concat())? })
    }

    fn image_question(&self) -> &'static [&'static str] {
        &["-I", "-c", "import sys; print(sys.version.split()[0]); print(sys.executable)"]
    }

    /// Past a shim, but not past a venv: an image's packages are meant to be seen.
    fn read_image_paths(&self, paths: &[&Path], runtime: &mut Runtime) {
        if let [program, ..] = paths {
            runtime.program = program.into();
        }
    }

    fn how_to_install(&self) -> &'static str {
        "install the `python3` package (3.9 or later), or run `uv python install`"
    }

    /// Python takes the path that it was started by for `sys.executable`, and venvs and `#!` lines keep that. Through
    /// a symlink they would name a folder that the host lacks.
    fn add_files(&self, runtime: &Runtime, tree: &mut Tree) {
        let program = runtime.program.display().to_string();
        let script = if program.len() <= MAX_INTERPRETER_PATH && !program.contains(char::is_whitespace) {
            // The kernel adds the script's own path, which -X takes as an option that means nothing.
            format!("#!{program} -X\n")
        } else {
            format!("#!/bin/sh\nexec '{}' \"$@\"\n", program.replace('\'', r"'\''"))
        };
        tree.insert(format!("{LAUNCHERS}/python3").into(), Entry::Program(script.as_bytes().into()));
        tree.insert(format!("{LAUNCHERS}/python").into(), Entry::Symlink("python3".into()));
    }
}

fn extension_modules(folders: &[PathBuf]) -> Vec<PathBuf> {
    let listings =
        folders.iter().filter(|folder| folder.ends_with("lib-dynload")).flat_map(|folder| folder.read_dir());
    let files = listings.flatten().flatten().map(|file| file.path());
    files.filter(|path| path.extension() == Some("so".as_ref())).collect()
}
