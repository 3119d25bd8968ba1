//! Adds packages to a workspace.

use std::sync::Arc;
use std::time::Instant;

use super::background::Background;
use super::environments::{Environments, Retry};
use super::installer::InstallTarget;
use super::records::Records;
use super::rules;
use crate::blocking::blocking;
use crate::engine::admission::Grant;
use crate::error::{Context, Error, Result};
use crate::languages::{Requirement, toolchain_of};
use crate::packages::{self, Lock, Locks};
use crate::store::Lease;

pub struct Additions {
    pub environments: Arc<Environments>,
    pub records: Records,
    /// Each also ends in the packages of a call that has no workspace to record them.
    under_way: Background<Result<(Added, Locks)>>,
}

/// Why packages are wanted.
#[derive(Clone, Copy, PartialEq, serde::Serialize)]
pub enum Reason {
    /// `install_package` names them. Recorded versions that can no longer be had give way to others.
    Named,
    /// As `Named`, but the registry is asked for their latest versions.
    Upgraded,
    /// The script declares them.
    Declared,
    /// The script's imports suggest them, so any may fail.
    Guessed,
}

#[derive(Default, Clone)]
pub struct Added {
    /// The packages that the workspace did not have, with their versions.
    pub installed: Vec<String>,
    /// Of guesses.
    pub failures: Vec<Error>,
}

impl Additions {
    pub fn new(environments: Arc<Environments>, records: Records) -> Self {
        Self { environments, records, under_way: Background::default() }
    }

    /// Adds packages of one manager. That goes on if the call is cancelled, and a retry joins it.
    pub async fn add(
        self: &Arc<Self>,
        grant: &mut Grant,
        lease: Option<Lease>,
        wanted: Vec<Requirement>,
        reason: Reason,
    ) -> Result<Added> {
        let key = packages::hash(&(&grant.caller, &grant.workspace, &grant.policy.name, &wanted, reason));
        let own = self.clone();
        let add = async move |mut grant: Grant| {
            let _lease = lease;
            let added = match reason {
                Reason::Guessed => own.add_guesses(&mut grant, &wanted).await,
                _ => {
                    Added { installed: own.add_all(&mut grant, &wanted, reason).await?, failures: Vec::new() }
                }
            };
            Ok((added, grant.transient))
        };
        let (added, transient) = self.under_way.run(key, &self.environments.installer, grant, add).await??;
        grant.transient = transient;
        Ok(added)
    }

    async fn add_guesses(&self, grant: &mut Grant, guessed: &[Requirement]) -> Added {
        let deadline = Instant::now() + grant.config().packages.timeout.0;
        let mut added = Added::default();
        match self.add_all(grant, guessed, Reason::Guessed).await {
            Ok(installed) => added.installed = installed,
            Err(error) if guessed.len() == 1 || Instant::now() >= deadline => added.failures.push(error),
            // One wrong guess must not cost the others.
            Err(_) => {
                for wanted in guessed.chunks(1) {
                    match self.add_all(grant, wanted, Reason::Guessed).await {
                        Ok(installed) => added.installed.extend(installed),
                        Err(error) => {
                            added.failures.push(error);
                            if Instant::now() >= deadline {
                                break;
                            }
                        }
                    }
                }
            }
        }
        added
    }

    /// Returns the packages that the workspace did not have, with their versions.
    async fn add_all(&self, grant: &mut Grant, new: &[Requirement], reason: Reason) -> Result<Vec<String>> {
        let environments = &self.environments;
        let config = &grant.config().packages;
        let manager = new[0].manager;
        new.iter().try_for_each(|wanted| rules::check_asked(config, wanted))?;
        let runtimes =
            environments.installer.installed.for_policy(&grant.policy, Some(toolchain_of(manager))).await?;
        let mut update = self.records.update(grant).await?;
        let base: Arc<Lock> = update.locks.get(&manager).cloned().unwrap_or_default();
        let target = InstallTarget::new(grant, manager, runtimes.get(toolchain_of(manager))?);

        // The new environment starts from the old one, so that its versions stay.
        let mut old = None;
        if !base.requested.is_empty() {
            // Lost files may be why the code lacks a module, and the new environment would lack them too.
            environments.check(target, &base).await?;
            old = match environments.get(target, &base, &[], Retry::Now).await {
                Err(_) if matches!(reason, Reason::Named | Reason::Upgraded) => None,
                old => Some(old?),
            };
        }
        let upgrades = reason == Reason::Upgraded;
        // A call that ran at the same time may have added them.
        if old.is_some() && !upgrades && new.iter().all(|wanted| base.requested.contains(wanted)) {
            return Ok(Vec::new());
        }
        let from = old.as_ref().map_or(&base, |old| &old.lock);
        let environment =
            environments.get(InstallTarget { upgrades, ..target }, from, new, Retry::Now).await?;
        let lock = environment.lock.clone();
        let added = || lock.installed.iter().filter(|package| !base.installed.contains(package));
        added().try_for_each(|package| rules::check_dependency(config, package))?;
        let added = added().map(ToString::to_string).collect();

        update.locks.insert(manager, lock);
        let cache = environments.cache().clone();
        let user = grant.caller.clone();
        blocking(move || cache.add_user(&environment, &user))
            .await
            .cannot(|| "write to the package cache")?;
        update.save(grant).await?;
        Ok(added)
    }
}
