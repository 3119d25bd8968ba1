//! `[http]`, checked and with its certificate read.

use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;

use crate::config::{Config, Http};
use crate::error::{Context, Error, Result};

pub struct Site {
    pub(super) address: SocketAddr,
    pub(super) tls: Option<TlsAcceptor>,
    pub(super) config: Http,
}

impl Site {
    /// `None` if HTTP is off.
    pub fn load(config: &Config) -> Result<Option<Self>> {
        let config = &config.http;
        let Some(address) = config.listen.map(|listen| listen.0) else { return Ok(None) };
        let tls = match (&config.tls_cert, &config.tls_key) {
            (Some(cert), Some(key)) => Some(acceptor(&cert.0, &key.0)?),
            (None, None) if address.ip().to_canonical().is_loopback() || config.behind_proxy => None,
            (None, None) => {
                return Err(Error::new(format!("tokens would reach {address} over the network in the clear")).hint(
                    "under [http], set `tls_cert` and `tls_key`, or `behind_proxy = true` if a proxy provides TLS",
                ));
            }
            _ => return Err(Error::new("`http.tls_cert` and `http.tls_key` must be set together")),
        };
        Ok(Some(Self { address, tls, config: config.clone() }))
    }

    pub(super) fn scheme(&self) -> &'static str {
        if self.tls.is_some() { "https" } else { "http" }
    }

    /// Where clients are likely to find a listener that is bound to `address`.
    pub(super) fn public_url(&self, address: SocketAddr) -> String {
        let scheme = self.scheme();
        let port = address.port();
        match self.config.allowed_hosts.first() {
            Some(name) if self.config.behind_proxy => format!("https://{}", name.0),
            Some(name) if self.tls.is_some() => format!("https://{}:{port}", name.0),
            _ if address.ip().is_unspecified() => format!("{scheme}://localhost:{port}"),
            _ => format!("{scheme}://{address}"),
        }
    }

    /// Whether `host` means us, on a connection that came to `own`. Any other name could be a rebound one.
    pub(super) fn answers_to(&self, host: &str, own: IpAddr) -> bool {
        let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
        let mut names = self.config.allowed_hosts.iter().map(|name| &*name.0).chain(["localhost"]);
        // E2B's SDKs put that in front of their domain.
        let domain = host.strip_prefix("api.").unwrap_or(host);
        address.is_ok_and(|address| address.is_loopback() || address == own.to_canonical())
            || names.any(|name| name.eq_ignore_ascii_case(host) || name.eq_ignore_ascii_case(domain))
    }
}

fn acceptor(cert: &Path, key: &Path) -> Result<TlsAcceptor> {
    let read = |file: &Path| {
        let text = std::fs::read_to_string(file).cannot(|| format!("read {}", file.display()))?;
        Ok::<_, Error>(text.trim_start_matches('\u{feff}').as_bytes().to_vec())
    };
    let chain = CertificateDer::pem_slice_iter(&read(cert)?).collect::<Result<Vec<_>, _>>();
    let chain = chain.cannot(|| format!("read a certificate from {}", cert.display()))?;
    let secret = PrivateKeyDer::from_pem_slice(&read(key)?);
    let secret = secret.cannot(|| format!("read a private key from {}", key.display()))?;
    let mut config = rustls::ServerConfig::builder_with_provider(crate::egress::provider())
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, secret))
        .cannot(|| format!("use {} with {}", cert.display(), key.display()))?;
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    Ok(Arc::new(config).into())
}
