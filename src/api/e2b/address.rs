//! The two ways in which a request names a sandbox and a port: its host's name, or two headers.

use std::net::IpAddr;

use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, header};

/// For processes and files.
pub const ENVD_PORT: u16 = 49983;
pub const INTERPRETER_PORT: u16 = 49999;

/// A load balancer gives each caller a letter, and finds a sandbox's replica by the first of its id.
const SHARD_HEADER: &str = "sandboxd-shard";

const ID_LENGTH: usize = 32;

pub enum SandboxAddress {
    /// `PORT-ID.DOMAIN`, which is an origin of its own.
    Host {
        id: String,
        port: u16,
    },
    Headers {
        id: String,
        port: u16,
    },
    /// A signed URL under `E2B_SANDBOX_URL`, which names no sandbox.
    Signature,
}

impl SandboxAddress {
    pub fn of(request: &Parts) -> Option<Self> {
        let headers = &request.headers;
        if let Some((port, id)) = header_text(headers, header::HOST.as_str()).and_then(split_host) {
            return Some(Self::Host { id, port });
        }
        if let Some(id) = header_text(headers, "e2b-sandbox-id") {
            // No server listens on port 0.
            let port =
                header_text(headers, "e2b-sandbox-port").map_or(ENVD_PORT, |port| port.parse().unwrap_or(0));
            return Some(Self::Headers { id: id.into(), port });
        }
        (request.uri.path() == "/files").then_some(Self::Signature)
    }

    /// Otherwise it shares the dashboard's, and must pass the same checks of `Host` and `Origin`.
    pub fn has_own_origin(&self) -> bool {
        matches!(self, Self::Host { .. })
    }
}

pub fn header_text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

fn split_host(host: &str) -> Option<(u16, String)> {
    let (port, id) = host.split_once('.')?.0.split_once('-')?;
    let is_id = id.len() == ID_LENGTH && id.bytes().all(|byte| byte.is_ascii_alphanumeric());
    Some((port.parse().ok().filter(|_| is_id)?, id.to_ascii_lowercase()))
}

/// A letter, and 124 random bits. It alone opens the servers of a sandbox that is public.
pub fn fresh_id(headers: &HeaderMap) -> String {
    let shard = match header_text(headers, SHARD_HEADER).map(str::as_bytes) {
        Some(&[letter @ b'a'..=b'z']) => letter as char,
        _ => 'i',
    };
    let mut bits = [0; 16];
    getrandom::fill(&mut bits).expect("the kernel has random numbers");
    format!("{shard}{:031x}", u128::from_le_bytes(bits) >> 4)
}

/// What follows `PORT-ID.` in the names of sandboxes, for a client that reaches us by this request's `Host`.
///
/// A reply must always have one, since the SDKs would otherwise use E2B's own.
pub fn domain(headers: &HeaderMap) -> String {
    let Some(host) =
        header_text(headers, header::HOST.as_str()).and_then(|host| host.parse::<Authority>().ok())
    else {
        return "localhost".into();
    };
    let name = host.host().to_ascii_lowercase();
    let is_address = name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
    let name = if is_address { "localhost" } else { name.strip_prefix("api.").unwrap_or(&name) };
    host.port().map_or_else(|| name.into(), |port| format!("{name}:{port}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_port_and_a_whole_id_make_a_sandboxs_name() {
        let id = fresh_id(&HeaderMap::new());
        assert_eq!(split_host(&format!("80-{}.localhost:1", id.to_uppercase())), Some((80, id.clone())));
        for host in
            [format!("80-{id}"), format!("65536-{id}.a"), format!("80-{id}0.a"), "1-web.example".into()]
        {
            assert_eq!(split_host(&host), None, "{host}");
        }
    }

    #[test]
    fn the_domain_follows_the_host() {
        let of = |host: &str| domain(&HeaderMap::from_iter([(header::HOST, host.parse().unwrap())]));
        assert_eq!(
            ["127.0.0.1:8080", "[::1]:1", "API.example.com", "box.example.com:8443"].map(of),
            ["localhost:8080", "localhost:1", "example.com", "box.example.com:8443"]
        );
    }
}
