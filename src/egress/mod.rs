//! The network relay: a run's only way out.
//!
//! A run's network namespace has only loopback. Sockets made inside it are passed here. DNS answers
//! an allowed name with a stand-in address (`dns`, `names`), so the local address of an accepted
//! connection says which host was meant. The relay checks that host (`run`), resolves it and dials a
//! checked address (`dial`, `proxy`), and carries the bytes (`connection`). On the way it reads a TLS
//! server name (`hello`) or HTTP requests (`http`), and ends TLS only for a host that has a secret
//! (`trust`, `secrets`, `scrub`).
//!
//! Everything that arrives on those sockets is hostile.

#![forbid(unsafe_code)]

mod connection;
mod dial;
mod dns;
mod hello;
mod http;
mod machine;
mod meter;
mod names;
mod proxy;
mod relay;
mod report;
mod run;
mod scrub;
mod secrets;
#[cfg(test)]
mod tests;
mod trust;

use std::sync::Arc;

use self::machine::HostNetwork;
pub use self::names::STAND_INS;
pub use self::relay::{ACCEPT_PAUSE, Relay};
pub use self::report::NetworkReport;
use self::run::RunNetwork;
#[cfg(feature = "http")]
pub use self::secrets::read_value as read_secret;
use crate::error::Result;
use crate::policy::network::Network;
pub use trust::provider;

/// What an engine's relays share. It reads nothing of the host until the first one is made.
#[derive(Default)]
pub struct Egress {
    machine: Arc<HostNetwork>,
}

impl Egress {
    /// Makes the relay for one sandbox. It has no task or socket until it is given some to serve.
    pub async fn relay(&self, network: Arc<Network>) -> Result<Relay> {
        let trust = self.machine.trust().await?;
        let bundle = if network.secrets.is_empty() { trust.host_bundle() } else { trust.full_bundle()? };
        Ok(Relay::new(RunNetwork::new(network, self.machine.clone(), trust), bundle))
    }
}

/// TLS for the daemon's own connections, with the host's CAs. It blocks.
pub fn host_tls() -> Result<rustls::ClientConfig> {
    Ok(trust::Trust::of_host()?.client().as_ref().clone())
}
