//! Passes a request to a server inside a sandbox.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, Request, StatusCode, header};
use axum::response::IntoResponse;
use hyper::client::conn::http1;
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde_json::json;

use super::error::{E2bError, E2bResult};
use super::sandbox::E2bSandbox;

const MAX_BUFFER: usize = 128 << 10;

/// They are about one connection, and not about the message.
const HOP_HEADERS: [&str; 5] =
    ["keep-alive", "proxy-authorization", "proxy-connection", "te", "transfer-encoding"];

/// No server inside may learn our tokens, or a balancer's key, which can be one.
const OUR_HEADERS: [&str; 4] =
    ["x-access-token", "e2b-traffic-access-token", "sandboxd-placement", "sandboxd-shard"];

/// On the dashboard's origin these are ours too.
const ORIGIN_HEADERS: [&str; 3] = ["authorization", "x-api-key", "cookie"];

/// On the dashboard's origin a reply keeps only these, so that it can set nothing for that origin.
#[rustfmt::skip]
const HARMLESS_HEADERS: [&str; 13] = [
    "accept-ranges", "connection", "content-encoding", "content-length", "content-range", "content-type", "etag",
    "last-modified", "location", "sec-websocket-accept", "sec-websocket-extensions", "sec-websocket-protocol", "upgrade",
];

/// In a reply's extensions: the server has switched protocols, so the client's connection is to be joined to this.
#[derive(Clone)]
pub struct Tunnel(Arc<Mutex<Option<Upgraded>>>);

impl Tunnel {
    pub fn take(&self) -> Option<TokioIo<Upgraded>> {
        self.0.lock().take().map(TokioIo::new)
    }
}

pub async fn pass_on(
    sandbox: &E2bSandbox,
    port: u16,
    has_own_origin: bool,
    head: Parts,
    body: Body,
) -> E2bResult {
    let Some(stream) = sandbox.session.connect(port).await else {
        let message = "The sandbox is running but port is not open";
        let reply = json!({ "code": 502, "message": message, "sandboxId": sandbox.id, "port": port });
        return Ok((StatusCode::BAD_GATEWAY, Json(reply)).into_response());
    };
    let failed = |why| {
        E2bError::new(StatusCode::BAD_GATEWAY, format!("the server on port {port} gave no reply: {why}"))
    };
    let _ = stream.set_nodelay(true);
    let handshake = http1::Builder::new().max_buf_size(MAX_BUFFER).handshake(TokioIo::new(stream));
    let (mut sender, connection) = handshake.await.map_err(failed)?;
    // It ends with its reply, or with the sandbox.
    tokio::spawn(connection.with_upgrades());

    let may_switch = head.headers.contains_key(header::UPGRADE);
    let mut request = Request::new(body);
    *request.method_mut() = head.method;
    *request.uri_mut() = head.uri.path_and_query().cloned().map(Into::into).unwrap_or_default();
    *request.headers_mut() = head.headers;
    prepare(request.headers_mut(), sandbox, port, has_own_origin);
    let mut response = sender.send_request(request).await.map_err(failed)?;

    let mut tunnel = None;
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        // A proxy might otherwise go on to send other callers' requests down this connection.
        if !may_switch {
            return Err(E2bError::new(StatusCode::BAD_GATEWAY, "the server switched protocols unasked"));
        }
        let upgraded = hyper::upgrade::on(&mut response).await.map_err(failed)?;
        tunnel = Some(Tunnel(Arc::new(Mutex::new(Some(upgraded)))));
    }
    let (mut head, body) = response.into_parts();
    remove_hop_headers(&mut head.headers, tunnel.is_some());
    // nginx would obey these, and could be sent to any of our routes.
    let is_kept = |name: &str| {
        if has_own_origin { !name.starts_with("x-accel-") } else { HARMLESS_HEADERS.contains(&name) }
    };
    let kept = head.headers.iter().filter(|(name, _)| is_kept(name.as_str()));
    let headers = HeaderMap::from_iter(kept.map(|(name, value)| (name.clone(), value.clone())));
    Ok((head.status, headers, tunnel.map(axum::Extension), Body::new(body)).into_response())
}

fn prepare(headers: &mut HeaderMap, sandbox: &E2bSandbox, port: u16, has_own_origin: bool) {
    remove_hop_headers(headers, headers.contains_key(header::UPGRADE));
    for name in OUR_HEADERS.iter().chain(if has_own_origin { &[][..] } else { &ORIGIN_HEADERS }) {
        headers.remove(*name);
    }
    let masked = sandbox.options.masked_host.as_ref().map(|host| host.replace("${PORT}", &port.to_string()));
    if let Some(Ok(masked)) = masked.map(HeaderValue::try_from)
        && let Some(real) = headers.insert(header::HOST, masked)
    {
        headers.insert("x-forwarded-host", real);
    }
}

fn remove_hop_headers(headers: &mut HeaderMap, is_upgrade: bool) {
    for name in HOP_HEADERS {
        headers.remove(name);
    }
    if !is_upgrade {
        headers.remove(header::CONNECTION);
        headers.remove(header::UPGRADE);
    }
}
