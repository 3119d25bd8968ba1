//! Finds deno on the host.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::config::{RuntimePaths, places};
use crate::languages::probe::{self, Unusable};
use crate::languages::runtime::Runtime;
use crate::languages::setup::RUN_SETUP;
use crate::languages::toolchain::Discovery;
use crate::policy::AbsolutePath;

/// deno's cache, in its default place.
pub const DENO_DIR: &str = "/home/sandbox/.cache/deno";

const QUESTION: &str = "console.log(`${Deno.version.deno}\\n${Deno.execPath()}`)";

pub struct DenoInstallation;

impl Discovery for DenoInstallation {
    fn commands(&self) -> &'static [&'static str] {
        &["deno"]
    }

    fn configured<'a>(&self, paths: &'a RuntimePaths) -> Option<&'a AbsolutePath> {
        paths.deno.as_ref()
    }

    fn other_folders(&self) -> Vec<PathBuf> {
        Vec::from_iter(places::home().map(|home| home.join(".deno/bin")))
    }

    fn oldest(&self) -> Option<&'static str> {
        Some("2.8")
    }

    fn probe(&self, found: &Path) -> Result<Runtime, Unusable> {
        let mut question = Command::new(found);
        question.args(["eval", "--no-config", QUESTION]);
        question.env("DENO_DIR", "/dev/null/none").env("DENO_NO_UPDATE_CHECK", "1");
        let facts = probe::ask("deno", found, &mut question, self.oldest())?;
        let libraries = probe::libraries(&facts.path, Vec::new())?;
        Ok(probe::describe(facts.path, &facts.version, libraries)?)
    }

    fn image_question(&self) -> &'static [&'static str] {
        &["eval", "--no-config", QUESTION]
    }

    fn needs_only_libc(&self) -> bool {
        true
    }

    fn how_to_install(&self) -> &'static str {
        RUN_SETUP
    }
}
