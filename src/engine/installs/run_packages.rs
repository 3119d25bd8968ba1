//! The packages that one run gets.

use std::sync::Arc;

use super::offer::reserve_places;
use super::session_packages::SessionPackages;
use crate::engine::admission::Grant;
use crate::engine::spec::Spec;
use crate::error::{Error, Result};
use crate::languages::{self, Manager, Runtimes, toolchain_of};
use crate::packages::Environment;

#[derive(Default)]
pub struct RunPackages {
    pub environments: Vec<(Manager, Arc<Environment>)>,
    /// Why it does not get the rest.
    pub(super) failures: Vec<Error>,
}

impl RunPackages {
    pub fn lacking(&self) -> Option<String> {
        let error = self.failures.first()?;
        Some(format!("this call ran without some of its packages: {:.1000}", error.message))
    }

    pub fn show(
        &self,
        spec: &mut Spec,
        grant: &Grant,
        runtimes: &Runtimes,
        session: Option<&SessionPackages>,
    ) -> Result<()> {
        spec.environments.clone_from(&self.environments);
        spec.lacking = self.lacking();
        if let Some(session) = session {
            session.show(spec, runtimes);
        } else {
            for (manager, environment) in &self.environments {
                let runtime = runtimes.get(toolchain_of(*manager))?;
                spec.show_packages(*manager, &environment.folder, false, runtime);
            }
            if grant.policy.packages.install {
                reserve_places(spec, &grant.policy, runtimes);
            }
        }
        for manager in languages::managers() {
            manager.add_mirror_variables(&grant.config().packages, &mut spec.command.env);
        }
        Ok(())
    }
}
