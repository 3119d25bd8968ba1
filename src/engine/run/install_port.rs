//! The way by which a run asks for packages, and the clock that keeps that time out of its timeout.

use std::collections::VecDeque;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until};

use crate::sandbox::SandboxNamespaces;

/// On the run's own loopback. The guests name it too.
pub const INSTALL_ADDRESS: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 5));

/// How often a deadline that an install is holding off is looked at.
const RECHECK: Duration = Duration::from_millis(100);

/// For whoever serves the run's requests. Once it is dropped, the run's connections are refused.
pub struct InstallPort {
    listener: Option<oneshot::Receiver<OwnedFd>>,
    namespaces: mpsc::Sender<oneshot::Sender<SandboxNamespaces>>,
    pub clock: InstallClock,
}

/// The sandbox's end of an [`InstallPort`].
pub(super) struct InstallPortFeed {
    pub listener: Option<oneshot::Sender<OwnedFd>>,
    pub asked: mpsc::Receiver<oneshot::Sender<SandboxNamespaces>>,
    pub waiting: VecDeque<oneshot::Sender<SandboxNamespaces>>,
}

/// The time that a sandbox has waited for installs.
#[derive(Clone, Default)]
pub struct InstallClock(Arc<Mutex<InstallTime>>);

#[derive(Default)]
struct InstallTime {
    past: Duration,
    since: Option<Instant>,
    /// The most that one run's timeout is put off, or code could keep itself going by asking.
    max: Duration,
}

impl InstallPort {
    pub(super) fn new(clock: InstallClock) -> (Self, InstallPortFeed) {
        let (give, listener) = oneshot::channel();
        let (namespaces, asked) = mpsc::channel(1);
        let feed = InstallPortFeed { listener: Some(give), asked, waiting: VecDeque::new() };
        (Self { listener: Some(listener), namespaces, clock }, feed)
    }

    /// It comes while the run is watched.
    pub async fn listener(&mut self) -> Option<TcpListener> {
        let listener = std::net::TcpListener::from(self.listener.take()?.await.ok()?);
        listener.set_nonblocking(true).and_then(|()| TcpListener::from_std(listener)).ok()
    }

    /// `None` if the sandbox has ended.
    pub async fn namespaces(&self) -> Option<SandboxNamespaces> {
        let (answer, answered) = oneshot::channel();
        self.namespaces.send(answer).await.ok()?;
        answered.await.ok()
    }
}

impl InstallClock {
    /// Counts the time of `install`.
    pub async fn time<T>(&self, max: Duration, install: impl Future<Output = T>) -> T {
        let start = Instant::now();
        {
            let mut time = self.0.lock();
            time.since = Some(start);
            time.max = max;
        }
        let done = install.await;
        let mut time = self.0.lock();
        time.since = None;
        time.past += start.elapsed();
        done
    }

    fn total(&self) -> Duration {
        let time = self.0.lock();
        time.past + time.since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    /// Ends once `timeout` has passed from now, not counting installs.
    pub(super) fn deadline(&self, timeout: Duration) -> impl Future<Output = ()> + use<> {
        let clock = self.clone();
        let plain = Instant::now() + timeout;
        let earlier = clock.total();
        async move {
            sleep_until(plain).await;
            loop {
                let now = Instant::now();
                let waited = clock.total().saturating_sub(earlier);
                let due = plain + waited.min(clock.0.lock().max);
                if due <= now {
                    return;
                }
                sleep_until(due.max(now + RECHECK)).await;
            }
        }
    }
}
