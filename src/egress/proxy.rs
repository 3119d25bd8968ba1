//! The host's own HTTP proxy. No message here names it, since its URL can hold a password.

use std::io;
use std::net::IpAddr;

use hyper::Uri;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::error::{Context, Error, Result};
use crate::policy::network::{Endpoint, HTTP_PORT, Host};

const MAX_REPLY: usize = 8 * 1024;

/// `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY`.
pub(super) struct Proxies(Matcher);

impl Proxies {
    pub(super) fn new(env: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let read = |name: &str| {
            let spellings = [name.to_lowercase(), name.to_owned()];
            spellings.iter().filter_map(|name| env(name)).find(|value| !value.is_empty()).unwrap_or_default()
        };
        let builder = Matcher::builder().http(read("HTTP_PROXY")).https(read("HTTPS_PROXY"));
        // Strictly: to skip a proxy that cannot be parsed would be to go around it.
        builder.no(read("NO_PROXY")).build_strict().map(Self).map_err(|_| unusable())
    }

    /// The proxy for `host`, unless `NO_PROXY` lists it.
    pub(super) fn find(&self, host: &Host, is_http: bool) -> Result<Option<Proxy>> {
        let scheme = if is_http { "http" } else { "https" };
        let uri: Uri = format!("{scheme}://{host}").parse().cannot(|| "choose a proxy")?;
        Ok(self.0.intercept(&uri).map(Proxy))
    }

    /// Whether connections to this address go direct.
    pub(super) fn exempts(&self, address: IpAddr, is_http: bool) -> bool {
        matches!(self.find(&Host::Ip(address.into()), is_http), Ok(None))
    }
}

fn unusable() -> Error {
    Error::new("cannot use the host's proxy").hint("set HTTPS_PROXY and HTTP_PROXY to `http://` URLs")
}

pub(super) struct Proxy(Intercept);

impl Proxy {
    /// The operator chose this host, so the address rules do not apply to it.
    pub(super) fn endpoint(&self) -> Result<Endpoint> {
        let uri = self.0.uri();
        if uri.scheme_str() != Some("http") {
            return Err(unusable());
        }
        uri.authority()
            .and_then(|authority| Endpoint::parse(authority.as_str(), HTTP_PORT).ok())
            .ok_or_else(unusable)
    }

    /// Turns a connection to the proxy into one to `target`.
    pub(super) async fn tunnel(&self, stream: &mut TcpStream, target: &Endpoint) -> Result<()> {
        let mut request = format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n").into_bytes();
        if let Some(credentials) = self.0.basic_auth() {
            request.extend([b"Proxy-Authorization: ", credentials.as_bytes(), b"\r\n"].concat());
        }
        request.extend(concat!("User-Agent: sandboxd/", env!("CARGO_PKG_VERSION"), "\r\n\r\n").bytes());
        let action = || "connect through the host's proxy";
        stream.write_all(&request).await.cannot(action)?;
        match read_status(stream).await.cannot(action)? {
            200..300 => Ok(()),
            status => Err(format!("it answered {status}")).cannot(action),
        }
    }
}

/// Reads the reply and not a byte more: a server that speaks first may be right behind it.
async fn read_status(stream: &mut TcpStream) -> io::Result<u16> {
    let mut reply = vec![0; MAX_REPLY];
    let mut taken = 0;
    while taken < MAX_REPLY {
        let seen = taken + stream.peek(&mut reply[taken..]).await?;
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut parsed = httparse::Response::new(&mut headers);
        let (end, status) = match parsed.parse(&reply[..seen]) {
            Ok(httparse::Status::Complete(end)) => (end, parsed.code),
            Ok(httparse::Status::Partial) if seen > taken => (seen, None),
            _ => break,
        };
        taken += stream.read_exact(&mut reply[taken..end]).await?;
        if let Some(status) = status {
            return Ok(status);
        }
    }
    Err(io::Error::other("it gave no HTTP reply"))
}
