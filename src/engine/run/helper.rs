//! Our own commands, such as installers and compilers, in sandboxes that see no caller's workspace.

use std::num::NonZeroU64;
use std::path::Path;

use tokio_util::sync::CancellationToken;

use super::host::SandboxHost;
use super::lifecycle::Run;
use super::supervisor::Watch;
use crate::egress::NetworkReport;
use crate::engine::disk::{self, DiskWatch};
use crate::engine::spec::Spec;
use crate::error::Result;
use crate::policy::{Policy, Size, Span};
use crate::protocol::Verdict;

const MAX_OUTPUT: u64 = 16 << 10;

pub struct HelperReport {
    /// Why it failed, if it did.
    pub failure: Option<String>,
    pub verdict: Verdict,
    /// It failed by its own exit status, and not by a limit or a signal.
    pub has_exited: bool,
    /// Its standard output and error.
    pub output: String,
    pub network: NetworkReport,
}

/// Limits that a compiler or an installer works within.
pub fn helper_policy() -> Policy {
    let mut policy = Policy::default();
    policy.limits.memory = Size(4 << 30);
    policy.limits.disk = Size(4 << 30);
    policy.limits.processes = NonZeroU64::new(512).expect("not zero");
    policy
}

/// Runs the spec's command, which writes to the host's `folder` and must leave `min_free` bytes there.
pub async fn run_helper(
    host: &SandboxHost,
    mut spec: Spec,
    folder: &Path,
    min_free: Size,
    timeout: Span,
) -> Result<HelperReport> {
    let policy = helper_policy();
    let watch_disk = || DiskWatch::new(None, vec![folder.into()], disk::limit_of(&policy), min_free.0);
    spec.command.merge_stderr = true;
    let mut run = Run::start(host, &spec, None, true).await?;
    run.begin(watch_disk(), [MAX_OUTPUT; 3])?;
    let ended = run.finish(Watch::new(&policy, timeout, &CancellationToken::new()), &[]).await?;
    let [output, ..] = run.take_outputs();
    let outcome = ended.outcome(&policy, "");
    // A compiler may take a short write for a whole one, and its output would then fail at every use.
    let is_full = watch_disk().has_full_folder();
    Ok(HelperReport {
        verdict: outcome.outcome,
        has_exited: outcome.outcome == Verdict::Error && outcome.exit_code.is_some_and(|code| code < 128),
        failure: outcome.error.or(is_full.then(|| "the host's disk is nearly full".into())),
        output: output.finish().0.trim().into(),
        network: ended.network,
    })
}
