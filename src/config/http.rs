//! `[http]`: the listener, which is off until it has an address.

use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroUsize;
use std::str::FromStr;

use hyper::http::uri::Authority;
use serde::Deserialize;

use crate::policy::{AbsolutePath, Span};

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Http {
    pub listen: Option<Listen>,
    pub tls_cert: Option<AbsolutePath>,
    pub tls_key: Option<AbsolutePath>,
    /// Something in front provides TLS.
    pub behind_proxy: bool,
    pub allowed_hosts: Vec<HostName>,
    pub max_connections: NonZeroUsize,
    /// For each thing that a client has to do: shake hands, send a head, send a body, or go on reading.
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

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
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
#[derive(Debug, Clone, Deserialize)]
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
