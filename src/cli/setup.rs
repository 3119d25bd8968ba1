//! `sandboxctl setup`: gives the engine in use the runtimes that it lacks, and tries them all.

use std::path::Path;

use serde_json::json;

use super::args::{EngineChoice, Options};
use super::backend::Backend;
use super::doctor::{self, trials};
use super::local::EngineLifetime;
use super::output::{note, print};
use crate::config::places::{SYSTEM_RUNTIMES, SYSTEM_SOCKET};
use crate::error::{Error, Result};
use crate::languages::setup::{Installable, install};
use crate::protocol::RuntimeStatus;

pub fn main(choice: &EngineChoice) -> Result<u8> {
    let mut backend = Backend::choose(choice, &Options::default(), EngineLifetime::Brief)?;
    let status = backend.status()?;
    let for_service = backend.socket() == Some(Path::new(SYSTEM_SOCKET));
    let folder = if for_service { Path::new(SYSTEM_RUNTIMES) } else { &status.install_dir };
    let inventory = trials::inventory(&mut backend)?;
    for program in Installable::ALL {
        let found = status.runtimes.get(program.name()).or(inventory.installers.get(program.name()));
        if matches!(found, Some(RuntimeStatus::Found { .. })) {
            continue;
        }
        if let Some(old) = inventory.too_old.get(program.name()) {
            note(old);
        }
        if for_service && !nix::unistd::geteuid().is_root() {
            return Err(Error::new("only root can add runtimes to the system service")
                .hint("run `sudo sandboxctl setup`, or add --local for your own"));
        }
        note(format_args!("installing {}", program.name()));
        print(format!("installed {}\n", install(program, folder)?.display()))?;
    }

    // The build of a container's image cannot make a sandbox, and the image is sound all the same.
    let sandbox = backend.call("shell", json!({ "command": "true" }));
    let depth = match sandbox.ok().and_then(|outcome| outcome.error) {
        Some(error) => {
            note(format_args!("nothing can be tried here, so run `sandboxctl doctor` later: {error}"));
            trials::Depth::Listing
        }
        None => trials::Depth::Full,
    };
    let checks = trials::run(&mut backend, depth)?;
    let healthy = doctor::is_healthy(&checks);
    print(doctor::table(checks))?;
    Ok(u8::from(!healthy))
}
