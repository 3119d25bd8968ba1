//! What `sandboxctl doctor` asks about the stored state.

use std::path::Path;

use crate::blocking::blocking;
use crate::engine::{Caller, Engine};
use crate::error::Result;
use crate::protocol::DamagedItem;
use crate::store::{Damaged, list_damaged};

/// Checks the state, sets aside what is damaged, and lists all that is set aside. Only an admin is told of another
/// caller's workspaces and skills.
pub async fn report(engine: &Engine, caller: &Caller) -> Result<Vec<DamagedItem>> {
    let only = (!engine.is_admin(caller)).then(|| caller.name.clone());
    engine.set_damaged_packages_aside(caller).await?;
    let engine = engine.clone();
    blocking(move || {
        let store = engine.store();
        engine.history_store().check()?;
        engine.tokens().list()?;
        for name in store.callers() {
            if only.as_ref().is_none_or(|own| *own == name) {
                engine.workspace_store().check(&name);
                crate::skills::set_aside_damaged(store.root(), &store.skills(&name))?;
            }
        }
        let mut damaged = list_damaged(store.root());
        if let Some(own) = only {
            let own = [engine.workspace_store().folder(&own, ""), store.skills(&own)];
            damaged.retain(|item| {
                let original = Path::new(&item.original);
                original.parent() == Some(store.root()) || own.iter().any(|own| original.starts_with(own))
            });
        }
        let item = |Damaged { original, kept, cause, found }| DamagedItem { original, kept, cause, found };
        Ok(damaged.into_iter().map(item).collect())
    })
    .await
}
