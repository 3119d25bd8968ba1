//! The relay between real sockets, all on loopback. A test plays the sandbox's init and its program,
//! and the server too. Names resolve only through `network.hosts` and [`resolver`].

mod dns;
mod http;
mod lookups;
mod proxy;
mod secrets;
mod tcp;
mod tls;

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use simple_dns::rdata::RData;
use simple_dns::{CLASS, Packet, Question, TYPE};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UdpSocket};

use super::machine::HostNetwork;
use super::proxy::Proxies;
use super::trust::{Authority, Trust};
use super::{Egress, Relay};
use crate::policy::network::{Name, Network};

/// `a.test` is allowed on the server's port, and leads to the server.
const POLICY: &str = "allow = ['a.test:PORT']
    allow_private = ['127.0.0.1']
    hosts = { 'a.test' = '127.0.0.1' }\n";

fn resolver(name: &Name) -> io::Result<Vec<IpAddr>> {
    let found: &[u8] = match name.as_str() {
        "one.test" => &[1],
        "two.test" => &[2],
        "both.test" => &[2, 1],
        _ => return Err(io::Error::other("no such name")),
    };
    Ok(found.iter().map(|&last| [127, 0, 0, last].into()).collect())
}

/// Which well-known port the server's port plays.
#[derive(Clone, Copy, PartialEq)]
enum Port {
    Other,
    Http,
    Tls,
}

struct World {
    relay: Relay,
    server: TcpListener,
    port: u16,
    /// The one CA that the host trusts.
    authority: Authority,
    dns: SocketAddr,
    dns_tcp: SocketAddr,
}

impl World {
    async fn new(role: Port, policy: &str) -> Self {
        Self::with_env(role, policy, &[]).await
    }

    async fn with_env(role: Port, policy: &str, env: &[(&str, &str)]) -> Self {
        let server = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = server.local_addr().unwrap().port();
        let authority = Authority::new("test CA").unwrap();
        let mut machine = HostNetwork::default();
        machine.resolver = resolver;
        machine.http_port = if role == Port::Http { port } else { 0 };
        machine.tls_port = if role == Port::Tls { port } else { 0 };
        let variable = |name: &str| env.iter().find(|entry| entry.0 == name).map(|entry| entry.1.into());
        machine.proxies = Proxies::new(variable).into();
        machine.trust = Arc::new(Trust::new(vec![authority.certificate().clone()]).unwrap()).into();
        let network: Network = toml::from_str(&policy.replace("PORT", &port.to_string())).unwrap();
        let relay = Egress { machine: machine.into() }.relay(network.into()).await.unwrap();

        let udp = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
        let tcp = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let dns = udp.local_addr().unwrap();
        let dns_tcp = tcp.local_addr().unwrap();
        relay.serve_dns(udp, tcp).unwrap();
        Self { relay, server, port, authority, dns, dns_tcp }
    }

    async fn ask(&self, query: &[u8]) -> Vec<u8> {
        let socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
        socket.send_to(query, self.dns).await.unwrap();
        let mut reply = Vec::with_capacity(512);
        soon(socket.recv_buf(&mut reply)).await.unwrap();
        reply
    }

    async fn stand_in(&self, name: &str) -> SocketAddr {
        let reply = self.ask(&query(name, TYPE::A)).await;
        let RData::A(found) = &Packet::parse(&reply).unwrap().answers[0].rdata else { panic!("no address") };
        (found.address.to_be_bytes(), self.port).into()
    }

    /// Gives the relay a listener without asking it first, as a fooled init would.
    fn listen(&self, address: SocketAddr) -> SocketAddr {
        self.relay.serve(std::net::TcpListener::bind(address).unwrap()).unwrap();
        address
    }

    async fn open(&self, name: &str) -> SocketAddr {
        self.listen(self.stand_in(name).await)
    }

    async fn accept(&self) -> TcpStream {
        soon(self.server.accept()).await.unwrap().0
    }

    /// The program's end and the server's end of a new connection.
    async fn pair(&self, inside: SocketAddr) -> (TcpStream, TcpStream) {
        (TcpStream::connect(inside).await.unwrap(), self.accept().await)
    }

    /// All that reaches a server which never answers, when the program sends `bytes` and no more.
    async fn relayed(&self, inside: SocketAddr, bytes: &[u8]) -> Vec<u8> {
        let ((mut program, mut server), mut seen) = (self.pair(inside).await, Vec::new());
        // A refusal resets either end.
        let _ = (program.write_all(bytes).await, program.shutdown().await);
        let _ = soon(server.read_to_end(&mut seen)).await;
        seen
    }

    async fn assert_not_dialled(&self) {
        assert!(tokio::time::timeout(Duration::from_millis(20), self.server.accept()).await.is_err());
    }

    /// The report's refusals and failures, with `PORT` for the server's port.
    fn problems(&self) -> Vec<String> {
        let report = self.relay.take_report();
        let refused = report.refused.iter().map(|it| {
            let line = it.line.as_ref().map(|line| format!(": {line}")).unwrap_or_default();
            format!("refused {}: {}{line}", it.target, it.reason)
        });
        let failed = report.failed.iter().map(|it| format!("failed {}: {}", it.target, it.cause));
        refused.chain(failed).map(|line| line.replace(&format!(":{}", self.port), ":PORT")).collect()
    }
}

fn query(name: &str, kind: TYPE) -> Vec<u8> {
    let mut packet = Packet::new_query(7);
    let name = simple_dns::Name::new_unchecked(name);
    packet.questions.push(Question::new(name, kind.into(), CLASS::IN.into(), false));
    packet.build_bytes_vec().unwrap()
}

/// Turns a hang into a failure.
async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(10), future).await.expect("timed out")
}

async fn send(stream: &mut (impl AsyncWrite + Unpin), text: &str) {
    stream.write_all(text.as_bytes()).await.unwrap();
    stream.flush().await.unwrap();
}

async fn read_until(stream: &mut (impl AsyncRead + Unpin), end: &str) -> String {
    let mut text = String::new();
    while !text.ends_with(end) {
        let byte = soon(stream.read_u8()).await.unwrap_or_else(|error| panic!("{error} after {text:?}"));
        text.push(byte.into());
    }
    text
}

async fn read_head(stream: &mut (impl AsyncRead + Unpin)) -> String {
    read_until(stream, "\r\n\r\n").await
}

async fn read_rest(stream: &mut (impl AsyncRead + Unpin)) -> Result<String, ErrorKind> {
    let mut text = String::new();
    soon(stream.read_to_string(&mut text)).await.map(|_| text).map_err(|error| error.kind())
}

/// The reset can come before `connect` returns, or after.
async fn assert_reset(inside: SocketAddr) {
    let read = match TcpStream::connect(inside).await {
        Ok(mut stream) => read_rest(&mut stream).await,
        Err(error) => Err(error.kind()),
    };
    assert_eq!(read, Err(ErrorKind::ConnectionReset));
}
