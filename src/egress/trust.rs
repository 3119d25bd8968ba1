//! Certificates: the host's CAs, and our own CA, whose key is never written anywhere.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose,
};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use rustls::{ClientConfig, RootCertStore, ServerConfig};

use crate::error::{Context, Error, Result};
use crate::policy::network::Host;

const HTTP_1: &[u8] = b"http/1.1";

/// Whom the relay trusts, and whom it tells runs to trust.
pub(super) struct Trust {
    host_bundle: Arc<[u8]>,
    client: Arc<ClientConfig>,
    ours: OnceLock<Result<(Authority, Arc<[u8]>)>>,
    /// Only hosts that a policy gives a secret get here, so runs cannot make it grow.
    servers: Mutex<HashMap<Host, Arc<ServerConfig>>>,
}

impl Trust {
    /// Reads `SSL_CERT_FILE` and `SSL_CERT_DIR`, or else the system's store. It blocks.
    pub(super) fn of_host() -> Result<Self> {
        let found = rustls_native_certs::load_native_certs();
        if let ([], [error, ..]) = (&*found.certs, &*found.errors) {
            return Err(Error::new(format!("cannot read the host's CAs: {error}"))
                .hint("set SSL_CERT_FILE to a PEM file that the daemon can read"));
        }
        for error in &found.errors {
            tracing::warn!("skipped some of the host's CAs: {error}");
        }
        Self::new(found.certs)
    }

    pub(super) fn new(certificates: Vec<CertificateDer<'static>>) -> Result<Self> {
        // Encoded afresh, not copied: a file of CAs can hold a private key too.
        let host_bundle = certificates.iter().flat_map(to_pem).collect();
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates);
        let mut client = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .cannot(|| "set up TLS")?
            .with_root_certificates(roots)
            .with_no_client_auth();
        client.alpn_protocols = vec![HTTP_1.into()];
        Ok(Self { host_bundle, client: client.into(), ours: OnceLock::new(), servers: Mutex::default() })
    }

    pub(super) fn host_bundle(&self) -> Arc<[u8]> {
        self.host_bundle.clone()
    }

    /// The host's CAs and ours.
    pub(super) fn full_bundle(&self) -> Result<Arc<[u8]>> {
        Ok(self.ours()?.1.clone())
    }

    /// For connections to real servers. It trusts the host's CAs, and never ours.
    pub(super) fn client(&self) -> Arc<ClientConfig> {
        self.client.clone()
    }

    /// For answering a run as `host`.
    pub(super) fn server(&self, host: &Host) -> Result<Arc<ServerConfig>> {
        let mut servers = self.servers.lock();
        if let Some(server) = servers.get(host) {
            return Ok(server.clone());
        }
        let server = self.ours()?.0.server(host)?;
        servers.insert(host.clone(), server.clone());
        Ok(server)
    }

    fn ours(&self) -> Result<&(Authority, Arc<[u8]>)> {
        let make = || {
            let authority = Authority::new("sandboxd relay CA").cannot(|| "make the relay's CA")?;
            let bundle = [&*self.host_bundle, &to_pem(authority.certificate())].concat();
            Ok((authority, bundle.into()))
        };
        self.ours.get_or_init(make).as_ref().map_err(Clone::clone)
    }
}

/// A CA. Its certificates keep rcgen's unbounded dates, since the key ends with the process. They have
/// the key usages and identifiers that `X509_V_FLAG_X509_STRICT`, Python's default since 3.13, demands.
pub(super) struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub(super) fn new(name: &str) -> Result<Self, rcgen::Error> {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        CertifiedIssuer::self_signed(params, KeyPair::generate()?).map(Self)
    }

    pub(super) fn certificate(&self) -> &CertificateDer<'static> {
        self.0.der()
    }

    pub(super) fn server(&self, host: &Host) -> Result<Arc<ServerConfig>> {
        let action = || format!("make a certificate for `{host}`");
        let mut params = CertificateParams::new([host.bare()]).cannot(action)?;
        // Not the host's name, which may be longer than the 64 bytes that a common name can have.
        params.distinguished_name.push(DnType::CommonName, "sandboxd relay");
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate().cannot(action)?;
        let certificate = params.signed_by(&key, &self.0).cannot(action)?;
        let mut server = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .cannot(action)?
            .with_no_client_auth()
            .with_single_cert(vec![certificate.into()], PrivatePkcs8KeyDer::from(key.serialize_der()).into())
            .cannot(action)?;
        server.alpn_protocols = vec![HTTP_1.into()];
        Ok(server.into())
    }
}

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but is far smaller than aws-lc")]
pub fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

fn to_pem(certificate: &CertificateDer<'_>) -> Vec<u8> {
    let style = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    pem::encode_config(&pem::Pem::new("CERTIFICATE", certificate.to_vec()), style).into_bytes()
}
