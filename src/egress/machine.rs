//! What relays need to know of the machine, each part read on first use.

use std::io;
use std::net::{IpAddr, ToSocketAddrs};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use tokio::sync::{Mutex, OnceCell, Semaphore};

use super::proxy::Proxies;
use super::trust::Trust;
use crate::blocking::blocking;
use crate::error::Result;
use crate::policy::network::{HTTP_PORT, Name, TLS_PORT};

/// `getaddrinfo` cannot be cancelled and outlives its run, so this keeps it from filling the blocking pool.
const MAX_LOOKUPS: usize = 128;
const OWN_ADDRESSES_LIFETIME: Duration = Duration::from_secs(1);

/// Tests replace the fields, so as to need no privileged port, resolver or environment variable.
pub(super) struct HostNetwork {
    pub(super) http_port: u16,
    pub(super) tls_port: u16,
    pub(super) resolver: fn(&Name) -> io::Result<Vec<IpAddr>>,
    pub(super) proxies: OnceLock<Result<Proxies>>,
    pub(super) trust: OnceCell<Arc<Trust>>,
    lookups: Arc<Semaphore>,
    own: Mutex<Option<(Instant, Arc<[IpAddr]>)>>,
}

impl Default for HostNetwork {
    fn default() -> Self {
        Self {
            http_port: HTTP_PORT,
            tls_port: TLS_PORT,
            resolver: |name| Ok((name.as_str(), 0).to_socket_addrs()?.map(|found| found.ip()).collect()),
            proxies: OnceLock::new(),
            trust: OnceCell::new(),
            lookups: Arc::new(Semaphore::new(MAX_LOOKUPS)),
            own: Mutex::default(),
        }
    }
}

impl HostNetwork {
    pub(super) fn proxies(&self) -> Result<&Proxies> {
        let read = || Proxies::new(|variable| std::env::var(variable).ok());
        self.proxies.get_or_init(read).as_ref().map_err(Clone::clone)
    }

    pub(super) async fn trust(&self) -> Result<Arc<Trust>> {
        let load = async || blocking(Trust::of_host).await.map(Arc::new);
        self.trust.get_or_try_init(load).await.cloned()
    }

    /// `share` is the run's own bound on lookups, so that one run cannot take them all.
    pub(super) async fn resolve(&self, name: &Name, share: &Arc<Semaphore>) -> io::Result<Vec<IpAddr>> {
        let permits = (share.clone().acquire_owned().await, self.lookups.clone().acquire_owned().await);
        let resolver = self.resolver;
        let name = name.clone();
        blocking(move || {
            let _held = permits;
            resolver(&name)
        })
        .await
    }

    /// The addresses of the machine's interfaces, which change while a daemon runs.
    pub(super) async fn own_addresses(&self) -> io::Result<Arc<[IpAddr]>> {
        let mut cached = self.own.lock().await;
        if let Some((read, addresses)) = &*cached
            && read.elapsed() < OWN_ADDRESSES_LIFETIME
        {
            return Ok(addresses.clone());
        }
        let addresses = blocking(interface_addresses).await?;
        *cached = Some((Instant::now(), addresses.clone()));
        Ok(addresses)
    }
}

fn interface_addresses() -> io::Result<Arc<[IpAddr]>> {
    let addresses = nix::ifaddrs::getifaddrs()?.filter_map(|interface| {
        let address = interface.address?;
        let v4 = address.as_sockaddr_in().map(|v4| IpAddr::V4(v4.ip()));
        v4.or_else(|| address.as_sockaddr_in6().map(|v6| IpAddr::V6(v6.ip())))
    });
    Ok(addresses.collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn own_addresses_come_from_the_interfaces() {
        assert!(HostNetwork::default().own_addresses().await.unwrap().contains(&[127, 0, 0, 1].into()));
    }
}
