//! What starts sandboxes on this machine.

use std::sync::Arc;

use super::sleepers::Sleepers;
use crate::config::HostSize;
use crate::egress::{Egress, Relay};
use crate::engine::spec::{HostFacts, Spec};
use crate::engine::tasks::Tasks;
use crate::error::Result;
use crate::policy::network::Network;
use crate::sandbox::{Cgroups, Launcher, Metering};

pub struct SandboxHost {
    pub launcher: Launcher,
    pub machine: HostFacts,
    pub tasks: Tasks,
    pub(super) egress: Egress,
    pub(super) sleepers: Sleepers,
}

impl SandboxHost {
    /// Call it first, while this process has no child.
    pub fn new(payload_uid: u32, tasks: Tasks) -> Self {
        let launcher = Launcher::start();
        let machine = HostFacts {
            cores: HostSize::get().cores,
            metering: if launcher.cgroups().is_some() { Metering::Cgroup } else { Metering::Watchdog },
            host_id: nix::unistd::geteuid().is_root().then_some(payload_uid),
        };
        Self { launcher, machine, sleepers: Sleepers::new(tasks.clone()), tasks, egress: Egress::default() }
    }

    pub fn can_limit_cpus(&self) -> bool {
        self.launcher.cgroups().is_some_and(Cgroups::has_cpu)
    }

    /// These rules, and a relay that has them.
    pub async fn relay(&self, network: &Network) -> Result<(Arc<Network>, Relay)> {
        let network = Arc::new(network.clone());
        Ok((network.clone(), self.egress.relay(network).await?))
    }

    /// Gives the spec a relay with these rules, unless it has one.
    pub async fn add_network(&self, spec: &mut Spec, network: &Network) -> Result<()> {
        if spec.network.is_none() {
            let (network, relay) = self.relay(network).await?;
            spec.add_network(network, &relay);
        }
        Ok(())
    }
}
