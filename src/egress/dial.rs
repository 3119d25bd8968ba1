//! From an allowed host to a connection: resolve it once, judge each address, and dial those that pass.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::meter::Metered;
use super::proxy::Proxy;
use super::report::Problem;
use super::run::RunNetwork;
use crate::error::Context;
use crate::policy::network::{Endpoint, Host};

pub(super) const DIAL_TIMEOUT: Duration = Duration::from_secs(20);
/// A host behind a proxy often has no working resolver, and must not wait for it on each connection.
const PROXIED_LOOKUP_TIMEOUT: Duration = Duration::from_secs(1);
/// How long one address has before the next is tried beside it (RFC 8305).
const HEAD_START: Duration = Duration::from_millis(250);
const MAX_ATTEMPTS_PER_FAMILY: usize = 3;

/// Connects to an endpoint that [`RunNetwork::check`] has passed.
pub(super) async fn dial(run: &RunNetwork, endpoint: &Endpoint) -> Result<Metered, Problem> {
    let stream = timeout(DIAL_TIMEOUT, route(run, endpoint)).await.cannot(|| "connect")??;
    Ok(Metered { stream, meter: run.ledger.meter(endpoint) })
}

async fn route(run: &RunNetwork, endpoint: &Endpoint) -> Result<TcpStream, Problem> {
    let Endpoint { host, port } = endpoint;
    let is_http = *port == run.machine.http_port;
    let proxies = run.machine.proxies()?;
    let proxy = proxies.find(host, is_http)?;
    let fixed = run.network.fixed_address(host);
    let found = match (fixed, &proxy) {
        (Some(address), _) => vec![address],
        (None, None) => resolve(run, host).await.cannot(|| "resolve the name")?,
        (None, Some(proxy)) => match timeout(PROXIED_LOOKUP_TIMEOUT, resolve(run, host)).await {
            Ok(Ok(found)) => found,
            _ => return through(run, proxy, endpoint).await,
        },
    };
    let passed = judge(run, host, &found).await?;
    match proxy {
        Some(proxy) if !passed.iter().all(|&address| proxies.exempts(address, is_http)) => {
            // Proxies filter by name, so they get it, unless this machine knows better where it leads.
            let by_address = fixed.is_some() || passed.len() < found.len();
            let target = if by_address { SocketAddr::new(passed[0], *port).into() } else { endpoint.clone() };
            through(run, &proxy, &target).await
        }
        _ => Ok(connect(&passed, *port).await.cannot(|| "connect")?),
    }
}

/// Never empty.
async fn resolve(run: &RunNetwork, host: &Host) -> io::Result<Vec<IpAddr>> {
    let found = match host {
        Host::Ip(address) => vec![address.ip()],
        Host::Name(name) => run.machine.resolve(name, &run.lookups).await?,
    };
    if found.is_empty() { Err(io::Error::other("it has no address")) } else { Ok(found) }
}

/// The addresses that may be dialled, or the first one's refusal if there are none.
async fn judge(run: &RunNetwork, host: &Host, found: &[IpAddr]) -> Result<Vec<IpAddr>, Problem> {
    let own = run.machine.own_addresses().await.cannot(|| "list the host's addresses")?;
    let mut passed = Vec::new();
    let mut refusal = None;
    for address in found.iter().map(IpAddr::to_canonical) {
        match run.check_address(host, address, &own) {
            Ok(()) => passed.push(address),
            Err(problem) => refusal = refusal.or(Some(problem)),
        }
    }
    match refusal {
        Some(problem) if passed.is_empty() => Err(problem),
        _ => Ok(passed),
    }
}

async fn through(run: &RunNetwork, proxy: &Proxy, target: &Endpoint) -> Result<TcpStream, Problem> {
    let Endpoint { host, port } = proxy.endpoint()?;
    let action = || "reach the host's proxy";
    let mut stream = connect(&resolve(run, &host).await.cannot(action)?, port).await.cannot(action)?;
    proxy.tunnel(&mut stream, target).await?;
    Ok(stream)
}

/// The first connection to succeed. The run sees one address, so falling back is left to us.
async fn connect(addresses: &[IpAddr], port: u16) -> io::Result<TcpStream> {
    let mut waiting = alternate(addresses).into_iter();
    let mut attempts = JoinSet::new();
    let mut error = io::ErrorKind::AddrNotAvailable.into();
    loop {
        if let Some(address) = waiting.next() {
            attempts.spawn(TcpStream::connect(SocketAddr::new(address, port)));
        }
        tokio::select! {
            finished = attempts.join_next() => match finished.transpose()? {
                Some(Ok(stream)) => return stream.set_nodelay(true).map(|()| stream),
                Some(Err(failed)) => error = failed,
                None => return Err(error),
            },
            () = sleep(HEAD_START), if waiting.len() > 0 => {}
        }
    }
}

/// Takes IPv4 and IPv6 in turn, starting as the resolver did, since one family may be unreachable.
fn alternate(addresses: &[IpAddr]) -> Vec<IpAddr> {
    let (first, second): (Vec<_>, Vec<_>) =
        addresses.iter().partition(|a| a.is_ipv4() == addresses[0].is_ipv4());
    (0..MAX_ATTEMPTS_PER_FAMILY)
        .flat_map(|turn| [first.get(turn), second.get(turn)])
        .flatten()
        .copied()
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn attempts_alternate_between_families_and_are_bounded() {
        let all = |list: &str| list.split(' ').map(|text| text.parse().unwrap()).collect::<Vec<IpAddr>>();
        assert_eq!(alternate(&all("::1 ::2 ::3 ::4 127.0.0.1")), all("::1 127.0.0.1 ::2 ::3"));
    }
}
