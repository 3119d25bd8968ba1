//! One sandbox's relay: its sockets, its tasks and their bounds.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use super::report::{NetworkReport, Problem};
use super::run::RunNetwork;
use super::{connection, dns, secrets};
use crate::error::{Context, Result};
use crate::policy::network::Endpoint;

/// OpenSSL, Python and Go read the first. The other programs bring CAs of their own or look elsewhere.
const CA_VARIABLES: [&str; 7] = [
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
    "DENO_CERT",
    "NODE_EXTRA_CA_CERTS",
];

pub(super) const MAX_LISTENERS: usize = 512;
pub(super) const MAX_CONNECTIONS: usize = 256;
/// An `accept` that fails for want of descriptors would fail again at once.
pub const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

/// One sandbox's way out. Dropping it closes its sockets and connections.
pub struct Relay {
    run: Arc<RunNetwork>,
    bundle: Arc<[u8]>,
    listeners: Mutex<HashMap<Endpoint, Arc<TcpListener>>>,
    connections: Arc<Semaphore>,
    /// One for each socket. A listener's task owns those of its connections, so all end together.
    tasks: Mutex<JoinSet<()>>,
}

impl Relay {
    pub(super) fn new(run: RunNetwork, bundle: Arc<[u8]>) -> Self {
        let connections = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        Self { run: run.into(), bundle, connections, listeners: Mutex::default(), tasks: Mutex::default() }
    }

    /// The run's variables: where it finds [`Self::ca_bundle`], and each secret's placeholder.
    pub fn env(&self, bundle_path: &str) -> Vec<(String, String)> {
        let mut env = Vec::from(CA_VARIABLES.map(|name| (name.to_owned(), bundle_path.to_owned())));
        for secret in &self.run.network.secrets {
            let entry = (secret.env.to_string(), secrets::placeholder(secret));
            if !env.contains(&entry) {
                env.push(entry);
            }
        }
        env
    }

    /// The CAs that the run should trust, as PEM: the host's, and the relay's if the policy has secrets.
    pub fn ca_bundle(&self) -> Arc<[u8]> {
        self.bundle.clone()
    }

    /// Answers DNS on these sockets, which are bound to 127.0.0.1:53 inside the run.
    pub fn serve_dns(&self, udp: std::net::UdpSocket, tcp: std::net::TcpListener) -> Result<()> {
        let action = || "serve the run's DNS";
        let udp = udp.set_nonblocking(true).and_then(|()| UdpSocket::from_std(udp)).cannot(action)?;
        self.accept(tcp, dns::serve_tcp).cannot(action)?;
        self.tasks.lock().spawn(dns::serve_udp(self.run.clone(), udp));
        Ok(())
    }

    /// Whether a `connect` to this address should go ahead; if not, the refusal is recorded. This only
    /// lets a refusal come early: each accepted connection is judged again.
    pub fn permits(&self, address: SocketAddr) -> bool {
        let endpoint = self.run.endpoint(address);
        let listeners = self.listeners.lock();
        let verdict = if listeners.len() < MAX_LISTENERS || listeners.contains_key(&address.into()) {
            self.run.check(&endpoint)
        } else {
            Err(Problem::limit(MAX_LISTENERS, "destinations"))
        };
        verdict.map_err(|problem| self.run.ledger.record(&endpoint, problem)).is_ok()
    }

    /// Relays the connections of a listener inside the run, which is bound to one exact address and port.
    pub fn serve(&self, listener: std::net::TcpListener) -> Result<()> {
        let action = || "serve a listener of the run";
        let address = listener.local_addr().cannot(action)?;
        // Every address is local in a run, so a wildcard would be any number of destinations.
        if address.ip().to_canonical().is_unspecified() {
            return Err(format!("`{address}` is not one address")).cannot(action);
        }
        let mut listeners = self.listeners.lock();
        if listeners.len() >= MAX_LISTENERS {
            return Err(Problem::limit(MAX_LISTENERS, "destinations")).cannot(action);
        }
        if listeners.contains_key(&address.into()) {
            return Err(format!("`{address}` is served already")).cannot(action);
        }
        listeners.insert(address.into(), self.accept(listener, connection::serve).cannot(action)?);
        Ok(())
    }

    /// Whether a connection may still hold bytes from the run, even one that is yet to be accepted.
    pub fn is_sending(&self) -> bool {
        let listeners = self.listeners.lock();
        let mut backlogs: Vec<_> =
            listeners.values().map(|listener| PollFd::new(listener.as_fd(), PollFlags::POLLIN)).collect();
        poll(&mut backlogs, PollTimeout::ZERO) != Ok(0) || !self.run.sending.is_empty()
    }

    /// Records that the run's init could make no listener on an address that is permitted.
    pub fn note_unserved(&self, address: SocketAddr) {
        let cause = "the run cannot connect there: if its own server has that port, bind it to 127.0.0.1";
        self.run.ledger.record(&self.run.endpoint(address), Problem::Failed(cause.into()));
    }

    /// What happened since the last call, so that each call in a session gets its own part.
    pub fn take_report(&self) -> NetworkReport {
        self.run.ledger.take()
    }

    fn accept<F>(
        &self,
        listener: std::net::TcpListener,
        serve: fn(Arc<RunNetwork>, TcpStream) -> F,
    ) -> io::Result<Arc<TcpListener>>
    where
        F: Future<Output = ()> + Send + 'static,
    {
        listener.set_nonblocking(true)?;
        let address = listener.local_addr()?;
        let shared = Arc::new(TcpListener::from_std(listener)?);
        let listener = shared.clone();
        let run = self.run.clone();
        let connections = self.connections.clone();
        self.tasks.lock().spawn(async move {
            let mut tasks = JoinSet::new();
            loop {
                let accepted = tokio::select! {
                    accepted = listener.accept() => accepted,
                    Some(_) = tasks.join_next() => continue,
                };
                let Ok((stream, _)) = accepted else {
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                    continue;
                };
                let Ok(permit) = connections.clone().try_acquire_owned() else {
                    let problem = Problem::limit(MAX_CONNECTIONS, "open connections");
                    run.ledger.record(&run.endpoint(address), problem);
                    connection::reset(&stream);
                    continue;
                };
                let served = serve(run.clone(), stream);
                tasks.spawn(async move {
                    served.await;
                    drop(permit);
                });
            }
        });
        Ok(shared)
    }
}
