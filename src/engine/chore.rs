//! Our own commands, such as installers, in sandboxes that see no caller's workspace.

use std::num::NonZeroU64;
use std::path::Path;

use tokio_util::sync::CancellationToken;

use super::Core;
use super::blueprint::Blueprint;
use super::capture::Capture;
use super::disk::{self, DiskWatch};
use super::outcome::Verdict;
use super::parked::Parked;
use super::pipes::{drain, read};
use super::watch::Watch;
use crate::egress::Report;
use crate::error::Result;
use crate::policy::{Policy, Size, Span};

pub struct Chore {
    /// Why it failed, if it did.
    pub failure: Option<String>,
    pub verdict: Verdict,
    /// It failed by its own exit status, and not by a limit or a signal.
    pub has_exited: bool,
    pub output: String,
    pub network: Report,
}

/// Limits that a compiler or an installer works within.
pub fn roomy_policy() -> Policy {
    let mut policy = Policy::default();
    let limits = &mut policy.limits;
    (limits.memory, limits.disk) = (Size(4 << 30), Size(4 << 30));
    limits.processes = NonZeroU64::new(512).expect("not zero");
    policy
}

impl Core {
    /// Runs the blueprint's command, which writes to the host's `folder`.
    pub async fn run_chore(&self, blueprint: &Blueprint, folder: &Path, timeout: Span) -> Result<Chore> {
        let Parked { mut confined, mut stdout, .. } = Parked::start(self, blueprint, None, true).await?;
        let (policy, mut said) = (roomy_policy(), Capture::new(16 << 10));
        let floor = self.settings().config.min_free_disk.0;
        let mut disk = DiskWatch::new(None, vec![folder.into()], disk::limit_of(&policy), floor);
        let watch = Watch {
            policy: &policy,
            timeout,
            cancel: &CancellationToken::new(),
            disk: &mut disk,
            signals: None,
        };
        let ended = tokio::select! {
            ended = watch.until_end(&mut confined) => ended?,
            never = read(&mut stdout, &mut said) => match never {},
        };
        drain(&stdout, &mut said);
        // Python takes a short write of bytecode for a whole one, and would fail on it at every import.
        let is_full =
            DiskWatch::new(None, vec![folder.into()], disk::limit_of(&policy), floor).below_floor().1;
        let outcome = ended.outcome(&policy, "");
        Ok(Chore {
            verdict: outcome.outcome,
            has_exited: outcome.outcome == Verdict::Error && outcome.exit_code.is_some_and(|code| code < 128),
            failure: outcome.error.or(is_full.then(|| "the host's disk is nearly full".into())),
            output: said.finish().0.trim().into(),
            network: ended.network,
        })
    }
}
