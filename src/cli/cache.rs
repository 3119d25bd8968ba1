//! `sandboxctl warm-up` and `clear-cache`.

use clap::ValueEnum;

use super::args::{CacheChoice, EngineChoice, Options};
use super::backend::Backend;
use super::local::EngineLifetime;
use super::output::{note, print};
use crate::error::Result;
use crate::languages::{Manager, dialect_named};
use crate::protocol::{ControlReply, ControlRequest};

pub fn warm_up(choice: &EngineChoice, policy: Option<String>) -> Result<u8> {
    let mut backend =
        Backend::choose(choice, &Options { policy, ..Options::default() }, EngineLifetime::Brief)?;
    note("installing the policies' preloads, and building Go's standard library");
    let ControlReply::WarmedUp(packages) = backend.ask(ControlRequest::WarmUp)? else {
        return Err(backend.lost());
    };
    print(packages?.iter().map(|package| format!("{package}\n")).collect::<String>() + "ready\n")
}

pub fn clear_cache(choice: &EngineChoice, which: CacheChoice) -> Result<u8> {
    let language = which.to_possible_value().and_then(|value| dialect_named(value.get_name()));
    let only = language.and_then(|dialect| dialect.toolchain.package_manager());
    print(clear(&mut Backend::choose(choice, &Options::default(), EngineLifetime::Brief)?, only)?)
}

/// Returns a line on what was done.
pub fn clear(backend: &mut Backend, only: Option<Manager>) -> Result<String> {
    let only = only.map(|manager| manager.name().into());
    let ControlReply::Cleared(counts) = backend.ask(ControlRequest::ClearCache(only))? else {
        return Err(backend.lost());
    };
    let (removed, in_use) = counts?;
    Ok(format!("removed {removed} cached environments, and kept {in_use} that are in use\n"))
}
