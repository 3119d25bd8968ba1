//! Adds, lists and removes images, for an admin.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::unix::pipe::Receiver;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::admission::{Caller, Settings};
use super::disk::{self, DiskWatch};
use super::facade::Engine;
use super::parts::Parts;
use super::run::{Run, Watch, helper_policy, run_helper};
use super::spec::Spec;
use crate::blocking::blocking;
use crate::error::{Context, Error, ErrorKind, Result};
use crate::images::{ImageRecord, ImageStore, StagedImage, UnpackJob, UnpackReport, Unpacked};
use crate::languages::{CODE_DIR, OWN_DIR, Runtimes, WORKSPACE, image_edits};
use crate::policy::{ImageName, Span, SyscallName};
use crate::protocol::ImageSummary;
use crate::sandbox::{Access, Command, Owner};

/// Where the unpacker sees its folder.
const UNPACK_IN: &str = "/sandbox/image";

/// It includes the download.
const MAX_IMPORT_SECONDS: u64 = 24 * 3600;

const MAX_PROBE_SECONDS: u64 = 60;

/// Of all that the unpacker prints.
const MAX_REPORTS: u64 = 4 << 20;

/// The longest wait between two tries at deleting an image that was in use.
const MAX_SWEEP_PAUSE: Duration = Duration::from_secs(60);

pub enum ImportEvent {
    /// With the pipe to write the archive to.
    Started(OwnedFd),
    Activity(String),
}

/// Only an admin gets one.
pub struct ImageAdmin<'a> {
    parts: &'a Parts,
    settings: Arc<Settings>,
    store: ImageStore,
}

impl Engine {
    pub(crate) fn images(&self, caller: &Caller) -> Result<ImageAdmin<'_>> {
        if !self.is_admin(caller) {
            return Err(Error::new("only an admin may manage images")
                .hint("use `sudo sandboxctl image`; or add --local, for images of your own")
                .or_kind(ErrorKind::Refused));
        }
        let store = ImageStore::new(&self.parts.store);
        Ok(ImageAdmin { parts: &self.parts, settings: self.settings(), store })
    }
}

fn summary(name: ImageName, record: Result<ImageRecord>) -> ImageSummary {
    match record {
        Ok(ImageRecord { bytes, added, digest, .. }) => {
            ImageSummary { name, bytes, added, digest, error: None }
        }
        Err(error) => {
            ImageSummary { name, bytes: 0, added: String::new(), digest: None, error: Some(error.message) }
        }
    }
}

impl ImageAdmin<'_> {
    pub async fn list(&self) -> Vec<ImageSummary> {
        let store = self.store.clone();
        blocking(move || {
            let describe = |name: ImageName| summary(name.clone(), store.open(&name).map(|it| it.record));
            store.names().into_iter().map(describe).collect()
        })
        .await
    }

    pub async fn remove(&self, name: ImageName, force: bool) -> Result<()> {
        if let count @ 1.. = self.parts.sessions.count_on(name.as_str())
            && !force
        {
            let users = if count == 1 { "a session".into() } else { format!("{count} sessions") };
            return Err(Error::new(format!("the image `{name}` is in use by {users}"))
                .hint("close sessions with `sandboxctl session close`, or add --force")
                .or_kind(ErrorKind::Conflict));
        }
        let store = self.store.clone();
        blocking(move || store.remove(&name)).await?;
        self.sweep().await;
        Ok(())
    }

    /// An image that had the name keeps it unless this succeeds.
    pub async fn import(
        &self,
        name: ImageName,
        digest: Option<String>,
        events: mpsc::Sender<ImportEvent>,
        cancel: &CancellationToken,
    ) -> Result<ImageSummary> {
        let added = self.add(&name, digest, events, cancel).await;
        self.sweep().await;
        Ok(summary(name, Ok(added?)))
    }

    async fn add(
        &self,
        name: &ImageName,
        digest: Option<String>,
        events: mpsc::Sender<ImportEvent>,
        cancel: &CancellationToken,
    ) -> Result<ImageRecord> {
        let store = self.store.clone();
        let owner = self.parts.planner.host.machine.host_id;
        let staged = blocking(move || store.stage(owner)).await.cannot(|| "make its folder")?;
        let Unpacked { archive, env, bytes } = self.unpack(&staged, events.clone(), cancel).await?;
        // Replacing it would only end its sessions.
        let store = self.store.clone();
        let wanted = name.clone();
        if let Ok(old) = blocking(move || store.open(&wanted)).await
            && old.record.archive == archive
            && digest.as_ref().is_none_or(|digest| old.record.digest.as_ref() == Some(digest))
        {
            let _ = events.send(ImportEvent::Activity("the image is up to date".into())).await;
            return Ok(old.record);
        }
        let added = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
        let mut record = ImageRecord { digest, archive, added, bytes, env, probes: BTreeMap::new() };
        record.probes = self.probe(&staged, name, &record).await?;
        let store = self.store.clone();
        let name = name.clone();
        blocking(move || store.publish(&staged, &name, &record).map(|()| record)).await.cannot(|| "store it")
    }

    /// The unpacker's sandbox has no network, and can write only the staged folder.
    async fn unpack(
        &self,
        staged: &StagedImage,
        events: mpsc::Sender<ImportEvent>,
        cancel: &CancellationToken,
    ) -> Result<Unpacked> {
        let config = &self.settings.config;
        let planner = &self.parts.planner;
        let mut policy = helper_policy();
        policy.limits.disk = policy.limits.disk.max(config.max_image_size);
        // With it, the kernel keeps the archive's symlinks inside the image.
        policy.syscalls.allow.push(SyscallName("openat2".into()));
        let runtimes = planner.installed.runtimes(None).await;
        let mut spec = Spec::on(planner.host.machine, &Caller::myself().name, &policy, &runtimes);
        spec.hide_in_system(&self.settings, &policy);
        let action = || "find sandboxd's own program; restart it if it was upgraded";
        let program = std::env::current_exe().cannot(action)?;
        let owner = Owner::of(&program.metadata().cannot(action)?);
        spec.bind(&format!("{OWN_DIR}/bin/{}", UnpackJob::program()), program, Access::Read, owner);
        spec.bind(UNPACK_IN, staged.files(), Access::Write, Owner::Payload);
        let mut command = Command { merge_stderr: true, ..spec.command.clone() };
        UnpackJob {
            folder: UNPACK_IN.into(),
            max_size: config.max_image_size,
            edits: image_edits(),
            covered: vec![CODE_DIR.into(), WORKSPACE.into()],
        }
        .start_with(&mut command);

        let mut run = Run::start(&planner.host, &spec, None, true).await?;
        let disk =
            DiskWatch::new(None, vec![staged.files()], disk::limit_of(&policy), config.min_free_disk.0);
        run.begin(disk, [2; 3])?;
        let [input, reports, _] = run.execute(command, &policy).await?;
        // A caller that has left also cancels.
        let _ = events.send(ImportEvent::Started(input)).await;
        let watch = Watch::new(&policy, Span::seconds(MAX_IMPORT_SECONDS), cancel);
        let finish = async {
            let ended = run.finish(watch, &[]).await;
            drop(run);
            ended
        };
        let (ended, result) = tokio::join!(finish, read_reports(reports, events));
        match ended?.outcome(&policy, "").error {
            Some(error) => Err(format!("the unpacker failed: {error}").into()),
            None => result.unwrap_or_else(|| Err("the unpacker gave no result".into())),
        }
    }

    /// Asks each of its runtimes for its version, in a sandbox on the image.
    async fn probe(
        &self,
        staged: &StagedImage,
        name: &ImageName,
        record: &ImageRecord,
    ) -> Result<BTreeMap<String, Result<String, String>>> {
        let planner = &self.parts.planner;
        let image = staged.preview(name, record).cannot(|| "open what was unpacked")?;
        let host = planner.installed.runtimes(None).await;
        let runtimes = Arc::new(blocking(move || Runtimes::of_image(image, host)).await?);
        let mut probes = BTreeMap::new();
        for (toolchain, argv) in runtimes.image_questions() {
            let mut spec =
                Spec::on(planner.host.machine, &Caller::myself().name, &helper_policy(), &runtimes);
            spec.command.argv = argv;
            let min_free = self.settings.config.min_free_disk;
            let timeout = Span::seconds(MAX_PROBE_SECONDS);
            let answer = match run_helper(&planner.host, spec, &staged.files(), min_free, timeout).await {
                Ok(report) => match report.failure {
                    None => Ok(report.output),
                    Some(cause) => Err(format!("{cause} {:.300}", report.output).trim_end().into()),
                },
                Err(error) => Err(error.message),
            };
            probes.insert(toolchain.into(), answer);
        }
        Ok(probes)
    }

    /// Deletes the files of the images that have no name: now, or once no run or session uses them.
    async fn sweep(&self) {
        if self.parts.planner.installed.forget_stale_images() {
            self.parts.pool.clear();
        }
        let store = self.store.clone();
        if sweep_once(store.clone()).await {
            self.parts.tasks.spawn_until_closing(async move {
                let mut pause = Duration::from_millis(50);
                loop {
                    tokio::time::sleep(pause).await;
                    pause = MAX_SWEEP_PAUSE.min(pause * 2);
                    if !sweep_once(store.clone()).await {
                        break;
                    }
                }
            });
        }
    }
}

/// Returns whether another try is needed.
async fn sweep_once(store: ImageStore) -> bool {
    let swept = blocking(move || store.sweep()).await;
    swept.inspect_err(|error| tracing::warn!(%error, "cannot delete an image's files")).unwrap_or(false)
}

/// Passes on what the unpacker is doing, and returns its result.
async fn read_reports(pipe: OwnedFd, events: mpsc::Sender<ImportEvent>) -> Option<Result<Unpacked>> {
    let mut lines = BufReader::new(Receiver::from_owned_fd(pipe).ok()?.take(MAX_REPORTS)).lines();
    loop {
        match serde_json::from_str(&lines.next_line().await.ok()??) {
            Ok(UnpackReport::Finished(result)) => return Some(result),
            Ok(UnpackReport::Activity(text)) => drop(events.send(ImportEvent::Activity(text)).await),
            // A crash's message, which its status follows.
            Err(_) => {}
        }
    }
}
