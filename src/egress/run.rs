//! The state that one run's tasks share, and the policy's decisions about it.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio_util::task::TaskTracker;

use super::machine::HostNetwork;
use super::names::{MAX_NAMES, STAND_INS, StandIns};
use super::report::{Ledger, Problem};
use super::trust::Trust;
use crate::policy::network::{AddressVerdict, Endpoint, Host, Name, Network, NetworkGrant};

const MAX_LOOKUPS: usize = 8;
const NOT_ALLOWED: &str = "the policy does not allow it";

pub(super) struct RunNetwork {
    pub(super) network: Arc<Network>,
    pub(super) machine: Arc<HostNetwork>,
    pub(super) trust: Arc<Trust>,
    pub(super) ledger: Ledger,
    pub(super) lookups: Arc<Semaphore>,
    /// A connection holds a token until it has passed on all that the run will send.
    pub(super) sending: TaskTracker,
    names: Mutex<StandIns>,
}

impl RunNetwork {
    pub(super) fn new(network: Arc<Network>, machine: Arc<HostNetwork>, trust: Arc<Trust>) -> Self {
        let lookups = Arc::new(Semaphore::new(MAX_LOOKUPS));
        Self {
            network,
            machine,
            trust,
            lookups,
            sending: TaskTracker::new(),
            ledger: Ledger::default(),
            names: Mutex::default(),
        }
    }

    /// The address that stands for `name` inside the run, if the name is allowed on some port.
    pub(super) fn stand_in(&self, name: &Name) -> Result<Ipv4Addr, Problem> {
        // The run's own, which no policy can allow and no proxy must be asked for.
        if name.is_localhost() {
            return Ok(Ipv4Addr::LOCALHOST);
        }
        let host = Host::Name(name.clone());
        if !self.network.allows_host(&host) {
            return Err(Problem::needs(
                NOT_ALLOWED,
                NetworkGrant { allow: Some(host.into()), allow_private: None },
            ));
        }
        self.names.lock().address(name).ok_or_else(|| Problem::limit(MAX_NAMES, "host names"))
    }

    /// What a program meant by an address inside the run.
    pub(super) fn endpoint(&self, inside: SocketAddr) -> Endpoint {
        let name = match inside.ip().to_canonical() {
            IpAddr::V4(ip) => self.names.lock().name(ip).cloned(),
            IpAddr::V6(_) => None,
        };
        name.map_or(inside.into(), |name| Endpoint { host: Host::Name(name), port: inside.port() })
    }

    /// All that can be told without waiting. Addresses are judged again, in full, before a dial.
    pub(super) fn check(&self, endpoint: &Endpoint) -> Result<(), Problem> {
        if let Host::Ip(address) = endpoint.host
            && matches!(address.ip(), IpAddr::V4(ip) if STAND_INS.contains(&ip))
        {
            return Err(Problem::refused("this address stands for no name: connect by name"));
        }
        let allow = (!self.network.allows(endpoint)).then(|| endpoint.clone().into());
        let fixed = self.network.fixed_address(&endpoint.host);
        self.decide(&endpoint.host, fixed, &[], NetworkGrant { allow, allow_private: None })
    }

    /// Whether `address`, which `host` has, may be dialled.
    pub(super) fn check_address(&self, host: &Host, address: IpAddr, own: &[IpAddr]) -> Result<(), Problem> {
        self.decide(host, Some(address), own, NetworkGrant::default())
    }

    /// Refuses with all that the policy lacks: `missing`, and whatever the address needs.
    fn decide(
        &self,
        host: &Host,
        address: Option<IpAddr>,
        own: &[IpAddr],
        mut missing: NetworkGrant,
    ) -> Result<(), Problem> {
        match address.map_or(AddressVerdict::Allowed, |address| self.network.judge(address, own)) {
            AddressVerdict::Never => Err(Problem::refused("its address is not that of a single host")),
            AddressVerdict::Allowed if missing.allow.is_none() => Ok(()),
            AddressVerdict::Allowed => Err(Problem::needs(NOT_ALLOWED, missing)),
            AddressVerdict::Private(range) => {
                let reason = "its address is not public";
                missing.allow_private = Some(range);
                if matches!(host, Host::Ip(_)) || address.is_some_and(|address| address.is_loopback()) {
                    return Err(Problem::needs(reason, missing));
                }
                // Naming the address would let a caller map the host's network through its resolver.
                let private = r#"network.allow_private = ["ITS ADDRESS"]"#;
                let public = NetworkGrant { allow: missing.allow.clone(), allow_private: None };
                let line =
                    if public.allow.is_some() { format!("{public} and {private}") } else { private.into() };
                Err(Problem::Refused { reason: reason.into(), line: Some(line), grant: Some(missing.into()) })
            }
        }
    }
}
