//! `sandboxctl policy list`, `show`, `check` and `trust`.

use std::path::Path;

use super::args::EngineChoice;
use super::consent;
use super::options::project_around;
use super::output::{note, print, table};
use crate::config::places;
use crate::error::Result;
use crate::packages::preloads;
use crate::policy::Catalog;

pub fn list(choice: &EngineChoice) -> Result<u8> {
    let config = choice.load_config()?;
    let catalog = Catalog { folders: &config.policy_dirs() };
    let row = |name: String| {
        let mark = if name == config.default_policy { " (default)" } else { "" };
        let (source, description) = match catalog.load(&name) {
            Ok(policy) => (
                policy.sources.first().map_or("built in".into(), |file| file.display().to_string()),
                policy.description,
            ),
            Err(_) => ("invalid".into(), format!("see `sandboxctl policy check {name}`")),
        };
        vec![format!("{name}{mark}"), source, description]
    };
    print(table(catalog.names().into_iter().map(row).collect()))
}

pub fn show(choice: &EngineChoice, policy: &str) -> Result<u8> {
    print(Catalog { folders: &choice.load_config()?.policy_dirs() }.load(policy)?.to_toml())
}

pub fn trust(choice: &EngineChoice, file: &Path) -> Result<u8> {
    let config = choice.load_config()?;
    let file = places::absolute(file)?;
    let policy = Catalog { folders: &config.policy_dirs() }.load(&file.to_string_lossy())?;
    consent::give(&policy, &config)?;
    let folder = crate::paths::resolve(file.parent().unwrap_or(&file));
    let grants = consent::summary(&policy, project_around(&folder).unwrap_or(&folder), true);
    let grants = if grants.is_empty() { String::new() } else { format!(". It lets a run:\n{grants}") };
    print(format!("{} is trusted until it changes{grants}\n", file.display()))
}

pub fn check(choice: &EngineChoice, policies: &[String]) -> Result<u8> {
    let catalog = Catalog { folders: &choice.load_config()?.policy_dirs() };
    let mut status = 0;
    for name in if policies.is_empty() { Vec::from_iter(catalog.names()) } else { policies.into() } {
        match catalog.load(&name).and_then(|policy| preloads(&policy).map(|_| policy)) {
            Ok(policy) => {
                for missing in policy.views().filter(|mount| !mount.host.exists()) {
                    note(format_args!(
                        "warning: {name}: {} does not exist on this host, so no run could start",
                        missing.host.display()
                    ));
                }
                print(format!("{name}: ok\n"))?;
            }
            Err(error) => {
                note(format_args!("error: {error}"));
                status = 1;
            }
        }
    }
    Ok(status)
}
