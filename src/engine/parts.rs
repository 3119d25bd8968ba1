//! Puts the engine's parts together.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use super::admission::{Admission, Call, Caller, Grant, Recorder, Settings};
use super::confined_servers::confiner;
use super::installs::{Installer, Installs};
use super::planner::{Planner, RecentSpecs};
use super::pool::{Pool, Ready};
use super::run::SandboxHost;
use super::sessions::Sessions;
use super::spec::Spec;
use super::tasks::Tasks;
use super::toolchains::{BuildCaches, Installed, Programs, StartupCaches};
use super::upstream_tools::UpstreamTools;
use super::workspaces::{FileWork, Leases};
use crate::blocking::blocking;
use crate::config::HostSize;
use crate::error::Result;
use crate::images::ImageStore;
use crate::packages::Cache;
use crate::protocol::{Failure, Terms};
use crate::store::Store;

/// By then a client's first calls are over.
const PROBE_AFTER: Duration = Duration::from_secs(2);

pub struct Parts {
    pub store: Store,
    pub tasks: Tasks,
    pub admission: Arc<Admission>,
    pub planner: Arc<Planner>,
    pub pool: Arc<Pool>,
    pub sessions: Sessions,
    pub programs: Arc<Programs>,
    pub file_work: Arc<FileWork>,
    /// Keeps other engines from taking our drafts for leftovers.
    _presence: std::fs::File,
}

impl Parts {
    /// Blocks.
    pub fn start(settings: Settings) -> Result<Self> {
        let settings = prepare(settings);
        let config = &settings.config;
        let tasks = Tasks::default();
        let host = Arc::new(SandboxHost::new(config.payload_uid.get(), tasks.clone()));
        let host_id = host.machine.host_id;
        let store = Store::open(&config.state_dir()?)?;
        let (presence, leftovers) = store.enter(!config.is_brief)?;

        let recorder = Recorder::new(&store, tasks.clone());
        let admission = Arc::new(Admission::new(settings.clone(), recorder, HostSize::get().memory));
        let leases = Arc::new(Leases::new(&store, host_id, tasks.clone()));
        let installed = Arc::new(Installed::new(config.runtimes.clone(), &store)?);
        let build_caches = BuildCaches::new(host.clone(), installed.clone(), store.cache());
        let pool = Arc::new(Pool::new(host.clone(), installed.clone()));
        let cache = Cache::new(&store.cache(), host_id);
        let installer = Installer::new(host.clone(), installed.clone(), build_caches.clone(), cache);
        let planner = Arc::new_cyclic(|planner| Planner {
            startup_caches: StartupCaches::new(host.clone(), store.cache()),
            installs: Arc::new(Installs::new(&store, installer, leases.clone(), pool.clone())),
            upstream: UpstreamTools {
                cache: store.cache().join("tools"),
                confine: confiner(planner.clone(), Arc::downgrade(&admission)),
            },
            host,
            installed: installed.clone(),
            build_caches,
            leases: leases.clone(),
            recent: RecentSpecs::default(),
        });

        let programs = Arc::<Programs>::default();
        let idle_pool = pool.clone();
        let idle_programs = programs.clone();
        tasks.spawn_until_closing(async move { idle_pool.keep_trimmed(|| idle_programs.clear()).await });
        if !config.is_brief {
            tasks.spawn_until_closing(async move {
                tokio::time::sleep(PROBE_AFTER).await;
                installed.probe_again().await;
            });
            let workspaces = leases.workspaces.clone();
            let images = ImageStore::new(&store);
            tasks.spawn(blocking(move || {
                leftovers.remove();
                // There may be nothing to sweep, and the next removal tries again.
                let _ = workspaces.sweep();
                let _ = images.sweep();
            }));
        }
        let file_work = Arc::new(FileWork::new(leases));
        file_work.configure(config);
        Ok(Self {
            sessions: Sessions::new(admission.clone(), planner.clone(), pool.clone()),
            file_work,
            store,
            tasks,
            admission,
            planner,
            pool,
            programs,
            _presence: presence,
        })
    }

    /// New calls get the new settings, and runs under way keep theirs.
    pub async fn reload(&self, settings: Settings) -> Result<()> {
        self.planner.installed.reload(settings.config.runtimes.clone()).await?;
        self.file_work.configure(&settings.config);
        self.admission.reload(prepare(settings));
        self.pool.clear();
        Ok(())
    }

    /// For an engine that has stopped, and may have been the last to use an image that was removed.
    pub async fn delete_unused_images(&self) {
        if self.planner.installed.forget_stale_images() || !self.admission.settings().config.is_brief {
            let images = ImageStore::new(&self.store);
            // The next start tries again.
            let _ = blocking(move || images.sweep()).await;
        }
    }

    /// Whether these terms come to a policy with an image, which has no use for the host's build caches.
    pub fn uses_image(&self, caller: &Caller, terms: &Terms) -> bool {
        self.admission.grant(caller, terms).is_ok_and(|grant| grant.policy.image.is_some())
    }

    /// Takes a sandbox for the call, and notes in its record what kind of start that was.
    pub async fn obtain(
        &self,
        call: &mut Call<'_>,
        spec: &Arc<Spec>,
        with_imports: Option<Spec>,
        grant: &Grant,
    ) -> Result<super::run::Run, Failure> {
        #[cfg(debug_assertions)]
        call.unless_cancelled(super::forced_start::park_first(&self.pool, spec, grant)).await?;
        let Ready { run, was_parked } =
            call.unless_cancelled(self.pool.obtain(spec, with_imports, grant)).await??;
        call.record.parked = was_parked;
        call.record.forked = run.is_forked;
        call.record.primed = run.has_imports;
        Ok(run)
    }

    /// Makes sure of the wrappers that `code` names, since not every language's imports can wait for them.
    pub async fn foresee_tools<'a>(
        &self,
        call: &mut Call<'_>,
        grant: &Grant,
        code: impl FnOnce() -> Cow<'a, str>,
    ) -> Result<(), Failure> {
        if let Some(access) = self.planner.upstream.access(grant) {
            call.foreseen = call.unless_cancelled(access.foresee(&code())).await?;
        }
        Ok(())
    }
}

fn prepare(settings: Settings) -> Arc<Settings> {
    #[cfg(debug_assertions)]
    let settings = super::forced_start::adjust(settings);
    Arc::new(settings)
}
