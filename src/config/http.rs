//! `[http]`: the listener, which is off until it has an address.

use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroUsize;
use std::str::FromStr;

use hyper::http::uri::Authority;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::policy::{AbsolutePath, Span};

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Http {
    /// The address, as for `--http`. A port alone means 127.0.0.1, and port 0 picks a free port.
    pub listen: Option<Listen>,
    /// The certificate chain, as a PEM file.
    pub tls_cert: Option<AbsolutePath>,
    /// The private key, as a PEM file.
    pub tls_key: Option<AbsolutePath>,
    /// A proxy provides TLS, so plain HTTP may be served beyond loopback.
    pub behind_proxy: bool,
    /// The names that clients use for this server, besides `localhost`.
    pub allowed_hosts: Vec<HostName>,
    /// Open connections. One token may have half of them.
    pub max_connections: NonZeroUsize,
    /// How long a client may take for a TLS handshake, the headers or the body, or to go on reading.
    pub client_timeout: Span,
}

impl Default for Http {
    fn default() -> Self {
        Self {
            listen: None,
            tls_cert: None,
            tls_key: None,
            behind_proxy: false,
            allowed_hosts: Vec::new(),
            max_connections: NonZeroUsize::new(1024).expect("not zero"),
            // Proxies keep an idle connection for 60 s, and should be the side that closes it.
            client_timeout: Span::seconds(75),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Listen(pub SocketAddr);

impl FromStr for Listen {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim().to_lowercase();
        let port = text.strip_prefix("localhost:").unwrap_or(&text).parse::<u16>();
        let address = port.map(|port| (Ipv4Addr::LOCALHOST, port).into()).or_else(|_| text.parse());
        address.map(Self).map_err(|_| "expected an address and a port, such as 127.0.0.1:8080".into())
    }
}

impl TryFrom<String> for Listen {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

/// In lower case.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct HostName(pub String);

impl TryFrom<String> for HostName {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let name = text.trim().to_lowercase();
        let is_host = name.parse::<Authority>().is_ok_and(|parsed| parsed.host() == name);
        if !is_host || name.contains('*') {
            return Err(format!("`{text}` is not a host's name alone; leave out any scheme, port or `*`"));
        }
        Ok(Self(name))
    }
}
