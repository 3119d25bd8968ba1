//! `sandboxctl warm-up` and `clear-cache`.

use clap::ValueEnum;

use super::args::{CacheChoice, EngineChoice, Options};
use super::backend::{Backend, Stay};
use super::{note, print};
use crate::api::control::messages::{Answer, Wants};
use crate::error::Result;
use crate::languages::{Manager, dialect_named};

pub fn warm_up(choice: &EngineChoice, policy: Option<String>) -> Result<u8> {
    let mut backend = Backend::choose(choice, &Options { policy, ..Options::default() }, Stay::Brief)?;
    note("installing the policies' preloads, and building Go's standard library");
    let Answer::WarmedUp(packages) = backend.ask(Wants::WarmUp)? else { return Err(backend.lost()) };
    print(packages?.iter().map(|package| format!("{package}\n")).collect::<String>() + "ready\n")
}

pub fn clear_cache(choice: &EngineChoice, which: CacheChoice) -> Result<u8> {
    let language = which.to_possible_value().and_then(|value| dialect_named(value.get_name()));
    let only = language.and_then(|dialect| dialect.toolchain.package_manager());
    print(clear(&mut Backend::choose(choice, &Options::default(), Stay::Brief)?, only)?)
}

/// Returns a line on what was done.
pub fn clear(backend: &mut Backend, only: Option<Manager>) -> Result<String> {
    let Answer::Cleared(counts) = backend.ask(Wants::ClearCache(only))? else { return Err(backend.lost()) };
    let (removed, in_use) = counts?;
    Ok(format!("removed {removed} cached environments, and kept {in_use} that are in use\n"))
}
