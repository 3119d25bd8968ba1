//! Whether installing works, for `doctor` and `setup`.

use std::sync::Arc;

use super::installer::{InstallTarget, Installer, Purpose, TRIAL_TIMEOUT, explain, open_network};
use super::rules;
use crate::blocking::blocking;
use crate::engine::admission::Grant;
use crate::error::{Context, Error, Result};
use crate::languages::{Requirement, toolchain_of};
use crate::packages::Lock;
use crate::protocol::{InstallTrial, Verdict};

/// Runs the installer as for a call, but past the cache, and keeps nothing.
pub async fn try_install(installer: &Installer, grant: &Grant, sample: Requirement) -> Result<InstallTrial> {
    if let Err(refusal) = rules::check_asked(&grant.config().packages, &sample) {
        return Ok(InstallTrial::Untried(refusal.message));
    }
    let manager = sample.manager;
    let runtimes = installer.installed.for_policy(&grant.policy, None).await?;
    let Ok(runtime) = runtimes.get(toolchain_of(manager)) else {
        return Ok(InstallTrial::Untried(format!("it needs {}", toolchain_of(manager))));
    };
    if let Some((name, found)) = installer.installed.installer(manager).await
        && found.runtime.is_err()
    {
        return Ok(InstallTrial::Untried(format!("it needs {name}")));
    }

    let _turn = installer.take_turn(grant).await;
    let target = InstallTarget::new(grant, manager, runtime);
    let new = [sample];
    let (staging, report) =
        installer.attempt(target, &Arc::default(), &new, Purpose::Trial, open_network()?).await?;
    if report.failure.is_none() {
        let lock = blocking(move || staging.read_lock(manager, Lock::default())).await;
        return Ok(InstallTrial::Installed(Requirement::list(
            &lock.cannot(|| "read what was installed")?.installed,
        )));
    }
    if let Some(failed) = report.network.failed.first() {
        return Ok(InstallTrial::Unreachable(format!("{}: {}", failed.target, failed.cause)));
    }
    if report.verdict == Verdict::Timeout {
        return Ok(InstallTrial::Unreachable(format!("there was no answer within {TRIAL_TIMEOUT}")));
    }
    Err(Error::new(format!("cannot install {}: {}", new[0], explain(target, &report))))
}
