//! What a runtime makes of our runner's files as it starts, kept so that each start need not make it again.
//!
//! It comes from a sandbox that ran the runner and no caller's code, and every run gets its own copy or view.

use std::collections::HashMap;
use std::fs;
use std::io;
use std::os::unix::fs::chown;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use crate::config::Config;
use crate::engine::admission::Caller;
use crate::engine::run::{RUNNER_START, Run, SandboxHost, Watch, helper_policy};
use crate::engine::spec::Spec;
use crate::error::{Context, Result};
use crate::languages::{GUEST_DIR, Mode, Runner, Runtimes, StartupCache, Toolchain, Tree, record_lengths};
use crate::policy::Span;
use crate::sandbox::{Access, Entry, Owner};
use crate::store::Usage;

pub struct StartupCaches {
    host: Arc<SandboxHost>,
    folder: PathBuf,
    /// Entries to add to a sandbox, by the folder that they were read from.
    known: tokio::sync::Mutex<HashMap<PathBuf, Arc<Tree>>>,
}

impl StartupCaches {
    pub fn new(host: Arc<SandboxHost>, folder: PathBuf) -> Self {
        Self { host, folder, known: Default::default() }
    }

    /// Made on first use, by an engine that will live long enough to gain. Without it, a start is only slower.
    pub async fn entries(
        &self,
        toolchain: &'static dyn Toolchain,
        runtimes: &Arc<Runtimes>,
        config: &Config,
    ) -> Option<Arc<Tree>> {
        let cache = toolchain.startup_cache()?;
        let runtime = runtimes.get(toolchain).ok()?;
        let runtimes = runtimes.origin(toolchain);
        let folder = runtimes.guest_files.with_extension(runtime.fingerprint());
        let mut known = self.known.lock().await;
        if let Some(tree) = known.get(&folder) {
            return Some(tree.clone());
        }
        if !folder.exists()
            && config.max_parked() > 0
            && let Err(error) = self.fill(toolchain, &cache, runtimes, &folder, config).await
        {
            tracing::debug!(%error, "cannot fill the startup cache of {toolchain}");
        }
        let mut tree = Tree::new();
        if let StartupCache::Copied { place } = cache
            && copy(&folder, Path::new(place), &mut tree).is_err()
        {
            tree.clear();
        }
        if let StartupCache::InGuestFiles { folder: part, .. } = cache
            && runtimes.image.is_some()
            && folder.exists()
        {
            tree.insert(
                format!("{GUEST_DIR}/{part}").into(),
                Entry::bind(&folder, Access::Read, Owner::System),
            );
        }
        Some(known.entry(folder).insert_entry(Arc::new(tree)).get().clone())
    }

    /// For when the guest files have been written again.
    pub async fn forget(&self) {
        self.known.lock().await.clear();
    }

    /// Starts the runner once with the cache writable, and makes `folder` when that is done.
    async fn fill(
        &self,
        toolchain: &'static dyn Toolchain,
        cache: &StartupCache,
        runtimes: &Arc<Runtimes>,
        folder: &Path,
        config: &Config,
    ) -> Result<()> {
        let action = || format!("fill {}", folder.display());
        if Usage::free_at(&self.folder).cannot(action)?.bytes < config.min_free_disk.0 {
            // A file that was cut short would be kept, and break every start.
            return Err("the disk is nearly full").cannot(action);
        }
        let draft = tempfile::tempdir_in(&self.folder).cannot(action)?;
        let policy = helper_policy();
        let machine = self.host.machine;
        let mut spec = Spec::on(machine, &Caller::myself().name, &policy, runtimes);
        spec.add_runner(Runner { toolchain, mode: Mode::Handler }, runtimes.get(toolchain)?);
        let is_image = runtimes.image.is_some();
        let (source, place) = match cache {
            StartupCache::InGuestFiles { folder, disabled_by } => {
                spec.command.env.remove(*disabled_by);
                // An image's runtime must not write what the host's will load.
                let source =
                    if is_image { draft.path().to_owned() } else { runtimes.guest_files.join(folder) };
                (source, format!("{GUEST_DIR}/{folder}"))
            }
            StartupCache::Copied { place } => (draft.path().to_owned(), place.to_string()),
        };
        chown(&source, machine.host_id, machine.host_id).cannot(action)?;
        spec.bind(&place, source, Access::Write, Owner::Payload);

        let mut run = Run::start(&self.host, &spec, None, true).await?;
        run.await_runner(&policy).await?;
        // An empty line has it warm up. With no request to come, it then exits.
        run.finish(Watch::new(&policy, Span(RUNNER_START), &CancellationToken::new()), b"\n").await?;
        if let StartupCache::InGuestFiles { folder: part, .. } = cache
            && !is_image
        {
            record_lengths(&runtimes.guest_files, part, draft.path()).cannot(action)?;
        }
        fs::rename(draft.path(), folder).cannot(action)
    }
}

fn copy(folder: &Path, place: &Path, tree: &mut Tree) -> io::Result<()> {
    for entry in folder.read_dir()? {
        let entry = entry?;
        let kind = entry.file_type()?;
        let inside = place.join(entry.file_name());
        // SQLite makes its shared-memory index again.
        let is_index = inside.to_string_lossy().ends_with("-shm");
        if kind.is_dir() {
            copy(&entry.path(), &inside, tree)?;
        } else if kind.is_file() && !is_index {
            tree.insert(inside.into(), Entry::file(fs::read(entry.path())?));
        }
    }
    Ok(())
}
