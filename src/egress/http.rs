//! Carries HTTP/1 a request at a time. Each is parsed, checked and written afresh, so the server
//! gets only requests that were seen here.

use std::sync::Arc;

use bytes::Bytes;
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1::SendRequest;
use hyper::header::{
    CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, HOST, HeaderValue, TRANSFER_ENCODING, UPGRADE,
};
use hyper::http::request::Parts;
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper::{HeaderMap, Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite, copy_bidirectional_with_sizes};
use tokio::sync::Mutex;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_util::task::AbortOnDropHandle;

use super::dial::{DIAL_TIMEOUT, dial};
use super::report::Problem;
use super::run::RunNetwork;
use super::secrets::Secrets;
use crate::error::Context;
use crate::policy::network::Endpoint;

/// Bytes held for each direction of a connection.
pub(super) const BUFFER: usize = 64 * 1024;

type Body = BoxBody<Bytes, hyper::Error>;

/// The requests of one connection from a run.
pub(super) struct HttpConnection {
    run: Arc<RunNetwork>,
    endpoint: Endpoint,
    /// With these, the server is reached only over verified TLS.
    secrets: Option<Secrets>,
    server: OriginConnection,
    /// The two sides of a WebSocket that the server has agreed to.
    upgrade: Option<(OnUpgrade, OnUpgrade)>,
}

impl HttpConnection {
    pub(super) async fn open(
        run: &Arc<RunNetwork>,
        endpoint: &Endpoint,
        secrets: Option<Secrets>,
    ) -> Result<Self, Problem> {
        let server = OriginConnection::connect(run, endpoint, secrets.is_some()).await?;
        Ok(Self { run: run.clone(), endpoint: endpoint.clone(), secrets, server, upgrade: None })
    }

    pub(super) async fn serve(self, inside: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) {
        let session = Arc::new(Mutex::new(self));
        let service = service_fn(|request| {
            let session = session.clone();
            async move { session.lock().await.respond(request).await }
        });
        let served = hyper::server::conn::http1::Builder::new()
            .half_close(true)
            .preserve_header_case(true)
            .auto_date_header(false)
            .max_buf_size(BUFFER)
            .serve_connection(TokioIo::new(inside), service)
            .with_upgrades()
            .await;
        let mut session = session.lock().await;
        if served.as_ref().is_err_and(hyper::Error::is_parse_too_large) {
            let reason = format!("a request's head is at most {} KiB and 100 headers", BUFFER >> 10);
            session.record(Problem::refused(reason));
        } else if served.is_err_and(|error| error.is_parse()) {
            session.record(Problem::refused("this port carries only well-formed HTTP/1"));
        } else if let Some((inside, outside)) = session.upgrade.take()
            && let (Ok(inside), Ok(outside)) = (inside.await, outside.await)
        {
            let mut inside = TokioIo::new(inside);
            let mut outside = TokioIo::new(outside);
            // A WebSocket has a closing message of its own, so each side can tell a cut from an end.
            let _ = copy_bidirectional_with_sizes(&mut inside, &mut outside, BUFFER, BUFFER).await;
        }
    }

    /// An error closes the connection unanswered, as the server did, so that the client's retry rules apply.
    async fn respond(&mut self, request: Request<Incoming>) -> hyper::Result<Response<Body>> {
        let (mut head, body) = request.into_parts();
        if let Err(problem) = self.prepare(&mut head).await {
            let mut response = self.explain(problem);
            // At this status, and no other, Codex turns to plain HTTP without retrying.
            if self.secrets.is_some() && is_websocket(&head.headers) {
                *response.status_mut() = StatusCode::UPGRADE_REQUIRED;
            }
            return Ok(response);
        }
        let inside = head.extensions.remove::<OnUpgrade>();
        let wants_websocket = is_websocket(&head.headers);
        let is_head = head.method == Method::HEAD;
        let mut response = self.server.requests.send_request(Request::from_parts(head, body)).await?;
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            let is_agreed = wants_websocket && is_websocket(response.headers());
            let inside = if is_agreed { inside } else { None };
            let Some(inside) = inside else {
                return Ok(self.explain(Problem::Failed("the server switched protocols unasked".into())));
            };
            self.upgrade = Some((inside, hyper::upgrade::on(&mut response)));
        }
        Ok(match &self.secrets {
            Some(secrets) => match secrets.conceal(response, is_head) {
                Ok(response) => response.map(BodyExt::boxed),
                Err(problem) => self.explain(problem),
            },
            None => response.map(BodyExt::boxed),
        })
    }

    async fn prepare(&mut self, head: &mut Parts) -> Result<(), Problem> {
        check(head, &self.endpoint)?;
        if let Some(secrets) = &self.secrets {
            secrets.reveal(&mut head.headers)?;
        }
        // The server may have closed an idle connection that the client still holds open to us.
        if self.server.requests.ready().await.is_err() {
            self.server =
                OriginConnection::connect(&self.run, &self.endpoint, self.secrets.is_some()).await?;
        }
        Ok(())
    }

    fn record(&self, problem: Problem) {
        self.run.ledger.record(&self.endpoint, problem);
    }

    fn explain(&self, problem: Problem) -> Response<Body> {
        let text = Full::from(format!("sandboxd: {problem}\n"));
        let mut response = Response::new(text.map_err(|never| match never {}).boxed());
        *response.status_mut() = match problem {
            Problem::Refused { .. } => StatusCode::FORBIDDEN,
            Problem::Failed(_) => StatusCode::BAD_GATEWAY,
        };
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain"));
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        self.record(problem);
        response
    }
}

/// Refuses a request for another host, and leaves the server only one way to read the rest.
fn check(head: &mut Parts, endpoint: &Endpoint) -> Result<(), Problem> {
    if head.method == Method::CONNECT {
        return Err(Problem::refused("CONNECT would lead to another host: connect to that host itself"));
    }
    let headers = &mut head.headers;
    let in_target = head.uri.authority().map(|authority| authority.as_str().as_bytes());
    for named in headers.get_all(HOST).iter().map(HeaderValue::as_bytes).chain(in_target) {
        match Endpoint::parse(&String::from_utf8_lossy(named), endpoint.port) {
            Ok(named) if named == *endpoint => {}
            Ok(named) => {
                let reason = format!("the request is for `{named}`: connect to that host itself");
                return Err(Problem::refused(reason));
            }
            Err(_) => return Err(Problem::refused("the request's host is malformed")),
        }
    }
    // With no Host, as HTTP/1.0 allows, the server would pick its default site.
    if !headers.contains_key(HOST) {
        headers.insert(HOST, endpoint.host.to_string().try_into().cannot(|| "name the host")?);
    }
    if headers.contains_key(TRANSFER_ENCODING) {
        if !headers.get_all(TRANSFER_ENCODING).iter().map(|value| is(value, "chunked")).eq([true]) {
            return Err(Problem::refused("a request's Transfer-Encoding must be `chunked`"));
        }
        headers.remove(CONTENT_LENGTH);
    }
    // After `Upgrade: h2c`, requests would pass unread. A server is free to ignore the offer.
    if !is_websocket(headers) {
        headers.remove(UPGRADE);
    }
    Ok(())
}

fn is_websocket(headers: &HeaderMap) -> bool {
    headers.get_all(UPGRADE).iter().map(|value| is(value, "websocket")).eq([true])
}

fn is(value: &HeaderValue, word: &str) -> bool {
    value.as_bytes().eq_ignore_ascii_case(word.as_bytes())
}

/// A connection to the real server.
struct OriginConnection {
    requests: SendRequest<Incoming>,
    _driver: AbortOnDropHandle<hyper::Result<()>>,
}

impl OriginConnection {
    async fn connect(run: &RunNetwork, endpoint: &Endpoint, with_tls: bool) -> Result<Self, Problem> {
        let stream = dial(run, endpoint).await?;
        if !with_tls {
            return Self::start(stream).await;
        }
        let action = || "make a verified TLS connection";
        let name = ServerName::try_from(endpoint.host.bare()).cannot(action)?;
        let handshake = TlsConnector::from(run.trust.client()).connect(name, stream);
        Self::start(timeout(DIAL_TIMEOUT, handshake).await.cannot(action)?.cannot(action)?).await
    }

    async fn start(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) -> Result<Self, Problem> {
        let (requests, driver) = hyper::client::conn::http1::Builder::new()
            .preserve_header_case(true)
            .max_buf_size(BUFFER)
            .handshake(TokioIo::new(stream))
            .await
            .cannot(|| "start HTTP")?;
        Ok(Self { requests, _driver: AbortOnDropHandle::new(tokio::spawn(driver.with_upgrades())) })
    }
}
