//! One connection from a run, from `accept` to its end.

use std::io;
use std::sync::Arc;

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader, copy_buf};
use tokio::net::TcpStream;
use tokio_rustls::server::StartHandshake;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::dial::dial;
use super::hello;
use super::http::{BUFFER, HttpConnection};
use super::meter::Metered;
use super::report::Problem;
use super::run::RunNetwork;
use super::secrets::Secrets;
use crate::error::Context;
use crate::policy::network::Endpoint;

/// How a connection that has passed its checks is carried.
enum Carrier {
    /// As bytes, after those that were read to check it.
    Bytes(Metered, Vec<u8>),
    Http(HttpConnection),
    /// As HTTP inside TLS that ends here.
    Intercepted(HttpConnection, Box<rustls::server::Accepted>, Arc<rustls::ServerConfig>),
}

pub(super) fn serve(run: Arc<RunNetwork>, inside: TcpStream) -> impl Future<Output = ()> {
    // Taken now, since the run may end before the task first runs.
    let sending = run.sending.token();
    carry(run, inside, sending)
}

async fn carry(run: Arc<RunNetwork>, mut inside: TcpStream, sending: TaskTrackerToken) {
    // The kernel's word on what was dialled. What `Relay::permits` was told came from the run's memory.
    let Ok(address) = inside.local_addr() else { return };
    let endpoint = run.endpoint(address);
    match open(&run, &endpoint, &mut inside).await {
        Ok(None) => {}
        Ok(Some(Carrier::Bytes(mut outside, read))) => {
            if copy(&mut inside, &mut outside, read, sending).await.is_err() {
                reset(&inside);
                reset(&outside.stream);
            }
        }
        Ok(Some(Carrier::Http(session))) => session.serve(inside).await,
        Ok(Some(Carrier::Intercepted(session, hello, config))) => {
            let handshake = StartHandshake::from_parts(*hello, inside).into_stream(config).await;
            match handshake.cannot(|| "finish TLS with the program") {
                Ok(inside) => session.serve(inside).await,
                Err(error) => {
                    let error = error.hint("it must speak HTTP/1.1 and trust the CAs in $SSL_CERT_FILE");
                    run.ledger.record(&endpoint, error.into());
                }
            }
        }
        Err(problem) => {
            run.ledger.record(&endpoint, problem);
            reset(&inside);
        }
    }
}

/// Dials before it reads, so that a failure is prompt and a server can speak first.
async fn open(
    run: &Arc<RunNetwork>,
    endpoint: &Endpoint,
    inside: &mut TcpStream,
) -> Result<Option<Carrier>, Problem> {
    run.check(endpoint)?;
    inside.set_nodelay(true).cannot(|| "set up the connection")?;
    let Endpoint { host, port } = endpoint;
    if let Some(secrets) = Secrets::read(&run.network, endpoint).await? {
        let config = run.trust.server(host)?;
        let session = HttpConnection::open(run, endpoint, Some(secrets)).await?;
        let hello = hello::read(inside, host).await?;
        return Ok(hello.map(|hello| Carrier::Intercepted(session, hello.parsed.into(), config)));
    }
    // Where every host is allowed, there is no other host to keep a client from naming.
    let checks_names = !run.network.allows_any_host(*port);
    if checks_names && *port == run.machine.http_port {
        return Ok(Some(Carrier::Http(HttpConnection::open(run, endpoint, None).await?)));
    }
    let outside = dial(run, endpoint).await?;
    if checks_names && *port == run.machine.tls_port {
        return Ok(hello::read(inside, host).await?.map(|hello| Carrier::Bytes(outside, hello.bytes)));
    }
    Ok(Some(Carrier::Bytes(outside, Vec::new())))
}

async fn copy(
    inside: &mut TcpStream,
    outside: &mut Metered,
    read: Vec<u8>,
    sending: TaskTrackerToken,
) -> io::Result<()> {
    let ((from_run, to_run), (from_host, mut to_host)) = (inside.split(), tokio::io::split(outside));
    let send = async move {
        let _sending = sending;
        to_host.write_all(&read).await?;
        drop(read);
        pump(from_run, to_host).await
    };
    tokio::try_join!(send, pump(from_host, to_run)).map(drop)
}

async fn pump(from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) -> io::Result<()> {
    copy_buf(&mut BufReader::with_capacity(BUFFER, from), &mut to).await?;
    to.shutdown().await
}

/// Makes the close of `stream` a reset, which a program cannot take for an empty or complete reply.
pub(super) fn reset(stream: &TcpStream) {
    // On failure the close is an ordinary one.
    let _ = stream.set_zero_linger();
}
