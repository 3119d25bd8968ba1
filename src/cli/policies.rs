//! `sandboxctl policy list`, `show` and `check`.

use super::args::EngineChoice;
use super::output::{note, print, table};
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
