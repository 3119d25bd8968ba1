//! What a toolchain compiles once for each installation, such as its standard library. Runs can only read it.

use std::fs::{self, File};
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use super::installed::Installed;
use crate::blocking::blocking;
use crate::engine::admission::{Caller, Progress};
use crate::engine::run::{SandboxHost, helper_policy, run_helper};
use crate::engine::spec::Spec;
use crate::error::{Context, Error, Result};
use crate::languages::{BuildCache, Runtime, Runtimes, TOOLCHAINS, Toolchain};
use crate::policy::{Size, Span};
use crate::protocol::{Outcome, RUNNING};
use crate::sandbox::{Access, Owner};
use crate::store::take_turn;

const MAX_BUILD_SECONDS: u64 = 1800;

#[derive(Clone)]
pub struct BuildCaches {
    host: Arc<SandboxHost>,
    installed: Arc<Installed>,
    folder: PathBuf,
}

/// Tells a caller why its call waits, and afterwards how long it did.
#[derive(Default)]
pub struct BuildWait {
    progress: Progress,
    notice: Mutex<Option<String>>,
}

impl BuildWait {
    pub fn new(progress: Progress) -> Self {
        Self { progress, notice: Mutex::default() }
    }

    pub fn add_notice(&self, outcome: &mut Outcome) {
        if let Some(notice) = self.notice.lock().take() {
            outcome.add_notice(notice);
        }
    }
}

impl BuildCaches {
    pub fn new(host: Arc<SandboxHost>, installed: Arc<Installed>, folder: PathBuf) -> Self {
        Self { host, installed, folder }
    }

    fn path(&self, toolchain: &dyn Toolchain, runtime: &Runtime) -> PathBuf {
        self.folder.join(format!("{}-{}", toolchain.name(), runtime.fingerprint()))
    }

    /// Its folder, if the toolchain has a cache and that has been made.
    pub fn built(&self, toolchain: &dyn Toolchain, runtime: &Runtime) -> Option<PathBuf> {
        toolchain.build_cache()?;
        let path = self.path(toolchain, runtime);
        path.exists().then_some(path)
    }

    /// Makes those that `is_needed` and that are missing. A build goes on if this caller gives up.
    pub async fn build(
        &self,
        min_free: Size,
        wait: &BuildWait,
        is_needed: impl Fn(&'static dyn Toolchain, &dyn BuildCache) -> bool,
    ) -> Result<()> {
        for toolchain in TOOLCHAINS {
            if toolchain.build_cache().is_some_and(|cache| is_needed(toolchain, cache)) {
                let runtimes = self.installed.runtimes(Some(toolchain)).await;
                self.build_for(toolchain, &runtimes, min_free, wait).await?;
            }
        }
        Ok(())
    }

    /// Makes the cache of the toolchain's runtime among `runtimes`, if it has one and that is missing.
    pub async fn build_for(
        &self,
        toolchain: &'static dyn Toolchain,
        runtimes: &Arc<Runtimes>,
        min_free: Size,
        wait: &BuildWait,
    ) -> Result<()> {
        let (Some(cache), Ok(runtime)) = (toolchain.build_cache(), runtimes.get(toolchain)) else {
            return Ok(());
        };
        if self.built(toolchain, runtime).is_some() {
            return Ok(());
        }
        wait.progress.say(format!("building {}, once; this can take a minute", cache.title()));
        let started = Instant::now();
        let own = self.clone();
        let runtimes = runtimes.origin(toolchain).clone();
        let build = async move { own.build_once(toolchain, cache, &runtimes, min_free).await };
        let built = self.host.tasks.spawn_until_closing(build).await.ok().flatten();
        built.ok_or_else(|| Error::new(format!("the build of {} was cut short", cache.title())))??;
        wait.progress.say(RUNNING.into());
        *wait.notice.lock() = Some(format!(
            "the call waited {} s for {} to be built. Later calls do not wait",
            started.elapsed().as_secs(),
            cache.title()
        ));
        Ok(())
    }

    async fn build_once(
        &self,
        toolchain: &dyn Toolchain,
        cache: &dyn BuildCache,
        runtimes: &Arc<Runtimes>,
        min_free: Size,
    ) -> Result<()> {
        let runtime = runtimes.get(toolchain)?;
        let done = self.path(toolchain, runtime);
        let action = || format!("build {}", cache.title());
        // Calls and engines take turns, and all but the first find the work done.
        let _turn = take_turn(&done.with_extension("lock")).await.cannot(action)?;
        if done.exists() {
            return Ok(());
        }
        tracing::info!("building {}, once", cache.title());
        // What a killed build left is the compiler's own work, so this one starts from it.
        let partial = done.with_extension("partial");
        make_writable_folder(&partial, self.host.machine.host_id).cannot(action)?;

        // The only sandbox that can write the cache. It runs no caller's code.
        let mut spec = Spec::on(self.host.machine, &Caller::myself().name, &helper_policy(), runtimes);
        spec.add_runtime(toolchain, runtime, Some((&partial, Access::Write, Owner::Payload)));
        spec.command.argv = cache.build_command();
        let report =
            run_helper(&self.host, spec, &partial, min_free, Span::seconds(MAX_BUILD_SECONDS)).await?;
        if let Some(cause) = report.failure {
            return Err(format!("{cause}\n{}", report.output)).cannot(action);
        }
        let publish = move || {
            nix::unistd::syncfs(File::open(&partial)?)?;
            fs::rename(&partial, &done)
        };
        blocking(publish).await.cannot(action)
    }
}

fn make_writable_folder(folder: &Path, owner: Option<u32>) -> std::io::Result<()> {
    fs::create_dir_all(folder)?;
    fs::set_permissions(folder, fs::Permissions::from_mode(0o755))?;
    chown(folder, owner, owner)
}
