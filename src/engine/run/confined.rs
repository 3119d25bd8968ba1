//! A sandbox together with its ways in and out: the network relay, and ports published on the host.

use std::collections::VecDeque;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::host::SandboxHost;
use super::install_port::{InstallClock, InstallPort, InstallPortFeed};
use crate::egress::{ACCEPT_PAUSE, NetworkReport, Relay};
use crate::engine::spec::Spec;
use crate::error::{Context, Error, Result};
use crate::sandbox::{Activity, Ending, Event, NestedLauncher, Order, Sandbox, SessionEvent, Streams};
use crate::upstream::{self, Broker};

/// Through published ports, at once. More wait in the listener's backlog.
const MAX_INCOMING: usize = 256;

/// Accepted, and waiting for a socket from inside.
const MAX_WAITING: usize = 16;

const MAX_BORROWERS: usize = 64;

/// How long a peer gets to take the last bytes of a run that has ended.
const LINGER: Duration = Duration::from_secs(1);

pub struct Confined {
    pub sandbox: Sandbox,
    relay: Option<Relay>,
    broker: Option<Broker>,
    /// Until it is taken to be served.
    pub install_port: Option<InstallPort>,
    install_feed: Option<InstallPortFeed>,
    pub install_clock: InstallClock,
    /// Each with its port inside.
    published: Vec<(TcpListener, u16)>,
    waiting: VecDeque<Borrower>,
    incoming: JoinSet<std::io::Result<(u64, u64)>>,
    /// Those who wait for an answer to [`Order::CountWrites`].
    counting: VecDeque<oneshot::Sender<Option<u64>>>,
}

/// Who waits for a socket from inside.
enum Borrower {
    /// A connection to a published port, with the port inside.
    Connection(TcpStream, u16),
    Caller(oneshot::Sender<OwnedFd>),
}

/// What is left of a sandbox's events once the network's are dealt with.
pub enum Milestone {
    Forked(OwnedFd),
    Terminal(OwnedFd),
    Tally(Ending),
    Activity(Activity),
    Session(SessionEvent),
    Ended(Ending),
}

impl Confined {
    pub async fn launch(
        host: &SandboxHost,
        spec: &Spec,
        template: Option<Arc<NestedLauncher>>,
    ) -> Result<(Self, Streams)> {
        let relay = match &spec.network {
            Some(network) => Some(host.egress.relay(network.clone()).await?),
            None => None,
        };
        let (sandbox, streams) = host.launcher.launch(&spec.plan, spec.runner.is_some(), template).await?;
        let install_clock = InstallClock::default();
        let (install_port, install_feed) =
            spec.plan.install_port.map(|_| InstallPort::new(install_clock.clone())).unzip();
        let confined = Self {
            install_port,
            install_feed,
            install_clock,
            sandbox,
            relay,
            broker: spec.tools.clone().map(Broker::new),
            published: Vec::new(),
            waiting: VecDeque::new(),
            incoming: JoinSet::new(),
            counting: VecDeque::new(),
        };
        Ok((confined, streams))
    }

    /// Forwards a port of the host's loopback to one of the run's.
    pub async fn publish(&mut self, (host, inside): (u16, u16)) -> Result<()> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, host))
            .await
            .cannot(|| format!("publish on 127.0.0.1:{host}"))?;
        self.published.push((listener, inside));
        Ok(())
    }

    /// Passes on what an ended run sent last, as a kernel does for a program that has exited.
    pub async fn flush(&mut self) {
        let is_sending = || self.relay.as_ref().is_some_and(Relay::is_sending);
        if self.incoming.is_empty() && !is_sending() {
            return;
        }
        // A runner that has finished is only stopped, with its sockets still open.
        self.sandbox.kill();
        let flushed = async {
            while self.incoming.join_next().await.is_some() {}
            while is_sending() {
                sleep(Duration::from_millis(1)).await;
            }
        };
        let _ = timeout(LINGER, flushed).await;
    }

    /// What the relay refused and carried since the last call.
    pub fn network_report(&self) -> NetworkReport {
        self.relay.as_ref().map(Relay::take_report).unwrap_or_default()
    }

    /// The calls to upstream tools since the last report.
    pub fn tool_report(&self) -> upstream::CallReport {
        self.broker.as_ref().map(Broker::take_report).unwrap_or_default()
    }

    /// Asks how many bytes the run has written to disk. The answer comes while [`Self::next`] is awaited.
    pub async fn count_writes(&mut self, answer: oneshot::Sender<Option<u64>>) {
        self.counting.push_back(answer);
        self.sandbox.order(&Order::CountWrites).await;
    }

    /// Asks for an unconnected TCP socket of the run's network. It comes while [`Self::next`] is awaited.
    pub async fn lend_socket(&mut self, answer: oneshot::Sender<OwnedFd>) {
        // Neither side's socket may fill.
        if self.waiting.len() >= MAX_BORROWERS {
            return;
        }
        self.waiting.push_back(Borrower::Caller(answer));
        self.sandbox.order(&Order::Socket).await;
    }

    pub async fn ending(&mut self) -> Result<Ending> {
        loop {
            if let Milestone::Ended(ending) = self.next().await? {
                return Ok(ending);
            }
        }
    }

    /// Serves the network until something else happens.
    pub async fn next(&mut self) -> Result<Milestone> {
        loop {
            let waiting = self.waiting.len();
            let has_room = waiting < MAX_WAITING && waiting + self.incoming.len() < MAX_INCOMING;
            let accept = std::future::poll_fn(|context| {
                let ready =
                    self.published.iter().find_map(|(listener, port)| match listener.poll_accept(context) {
                        Poll::Ready(accepted) => {
                            Some(accepted.map(|(stream, _)| Borrower::Connection(stream, *port)))
                        }
                        Poll::Pending => None,
                    });
                ready.map_or(Poll::Pending, Poll::Ready)
            });
            let event = tokio::select! {
                biased;
                event = self.sandbox.event() => event?,
                Some(_) = self.incoming.join_next() => continue,
                Some((answer, feed)) = async {
                    let feed = self.install_feed.as_mut()?;
                    Some((feed.asked.recv().await?, feed))
                } => {
                    feed.waiting.push_back(answer);
                    self.sandbox.order(&Order::Namespaces).await;
                    continue;
                }
                accepted = accept, if has_room => {
                    let Ok(accepted) = accepted else {
                        sleep(ACCEPT_PAUSE).await;
                        continue;
                    };
                    self.waiting.push_back(accepted);
                    self.sandbox.order(&Order::Socket).await;
                    continue;
                }
            };
            match (event, &self.relay) {
                (Event::Forked(child), _) => return Ok(Milestone::Forked(child)),
                (Event::Terminal(master), _) => return Ok(Milestone::Terminal(master)),
                (Event::Tally(tally), _) => return Ok(Milestone::Tally(tally)),
                (Event::Activity(activity), _) => return Ok(Milestone::Activity(activity)),
                (Event::Session(event), _) => return Ok(Milestone::Session(event)),
                (Event::Written(bytes), _) => {
                    let _ = self.counting.pop_front().map(|answer| answer.send(bytes));
                }
                (Event::Ended(ending), _) => return Ok(Milestone::Ended(ending)),
                (Event::Socket(socket), _) => self.forward(socket),
                (Event::Service(listener), _) if let Some(broker) = &mut self.broker => {
                    broker.serve(listener).cannot(|| "serve upstream tools")?;
                }
                (Event::InstallPort(listener), _) if let Some(feed) = &mut self.install_feed => {
                    let _ = feed.listener.take().map(|server| server.send(listener));
                }
                (Event::Namespaces(namespaces), _) if let Some(feed) = &mut self.install_feed => {
                    let _ = feed.waiting.pop_front().map(|answer| answer.send(namespaces));
                }
                (Event::Dns(udp, tcp), Some(relay)) => relay.serve_dns(udp.into(), tcp.into())?,
                (Event::Connect(address, listener), Some(relay)) => {
                    let permitted = relay.permits(address)
                        && match listener {
                            Some(listener) => relay.serve(listener.into()).is_ok(),
                            // Init fails the call with the error that it got itself.
                            None => {
                                relay.note_unserved(address);
                                true
                            }
                        };
                    self.sandbox.order(&Order::Connect { address, permitted }).await;
                }
                _ => return Err(Error::new("a sandbox without a network asked for one")),
            }
        }
    }

    fn forward(&mut self, socket: OwnedFd) {
        let (mut outside, port) = match self.waiting.pop_front() {
            Some(Borrower::Connection(outside, port)) => (outside, port),
            Some(Borrower::Caller(answer)) => return drop(answer.send(socket)),
            None => return,
        };
        self.incoming.spawn(async move {
            // A socket stays in the network namespace where it was made.
            let mut inside = TcpSocket::from_std_stream(socket.into())
                .connect(SocketAddr::from((Ipv4Addr::LOCALHOST, port)))
                .await?;
            outside.set_nodelay(true).and(inside.set_nodelay(true))?;
            tokio::io::copy_bidirectional_with_sizes(&mut outside, &mut inside, 64 << 10, 64 << 10).await
        });
    }
}
