//! Pulls an image from a registry, and writes it as `docker save` would. Nothing is unpacked here.

use std::collections::HashSet;
use std::io::Write;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use docker_credential::{CredentialRetrievalError, DockerCredential};
use futures_util::StreamExt;
use oci_client::client::{ClientConfig, ClientProtocol};
use oci_client::errors::OciDistributionError;
use oci_client::errors::OciErrorCode::{ManifestUnknown, NameUnknown};
use oci_client::manifest::{OciDescriptor, OciImageManifest};
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference, RegistryOperation};

use super::digest::Digest;
use super::manifest::{DOCKER_MANIFEST, SavedImage};
use crate::config::places;
use crate::error::{Context, Error, Result};

const TAR_BLOCK: u64 = 512;

/// For a connection, and for each read.
const NETWORK_TIMEOUT: Duration = Duration::from_secs(60);

/// An image whose manifest has been fetched.
pub struct RemoteImage {
    client: Client,
    reference: Reference,
    manifest: OciImageManifest,
    /// Of the manifest.
    pub digest: String,
}

impl RemoteImage {
    pub async fn find(reference: &str) -> Result<Self> {
        let reference: Reference = reference.parse().cannot(|| "read the reference")?;
        let registry = reference.resolve_registry();
        let login = login_for(registry)?;
        // The client builds its own TLS settings, from the process's provider. There may be one already.
        let _ = Arc::unwrap_or_clone(crate::egress::provider()).install_default();
        let config = ClientConfig {
            protocol: ClientProtocol::HttpsExcept(Vec::from_iter(
                is_loopback(registry).then(|| registry.into()),
            )),
            read_timeout: Some(NETWORK_TIMEOUT),
            connect_timeout: Some(NETWORK_TIMEOUT),
            user_agent: concat!("sandboxd/", env!("CARGO_PKG_VERSION")),
            ..ClientConfig::default()
        };
        let explain = |error| explain(error, reference.registry());
        let client = Client::try_from(config).map_err(explain)?;
        // Left to itself, the client would go on without a login that has failed, and lose the cause.
        client.auth(&reference, &login, RegistryOperation::Pull).await.map_err(explain)?;
        let (manifest, digest) = client.pull_image_manifest(&reference, &login).await.map_err(explain)?;
        Ok(Self { client, reference, manifest, digest })
    }

    /// The archive gets its end only if every part has arrived whole. `progress` gets each layer's title, and how many
    /// of how many bytes it has.
    pub async fn save(&self, out: &mut impl Write, mut progress: impl FnMut(&str, u64, u64)) -> Result<()> {
        let OciImageManifest { config, layers, .. } = &self.manifest;
        let path_of = |blob: &OciDescriptor| Digest::try_from(blob.digest.clone()).map(|it| it.blob_path());
        let saved = SavedImage {
            config: path_of(config)?,
            layers: layers.iter().map(path_of).collect::<Result<_, _>>()?,
        };
        self.save_blob(config, &saved.config, out, |_, _| {}).await.cannot(|| "fetch its config")?;
        let mut fetched = HashSet::new();
        for (index, (layer, path)) in layers.iter().zip(&saved.layers).enumerate() {
            let title = format!("layer {} of {}", index + 1, layers.len());
            if fetched.insert(path) {
                let progress = |done, size| progress(&title, done, size);
                self.save_blob(layer, path, out, progress).await.cannot(|| format!("fetch {title}"))?;
            }
        }
        let list = serde_json::to_vec(&[&saved]).expect("text");
        let size = list.len() as u64;
        write_header(out, DOCKER_MANIFEST, size)?;
        write(out, &list)?;
        write_padding(out, size)?;
        write(out, &[0; 2 * TAR_BLOCK as usize])
    }

    async fn save_blob(
        &self,
        blob: &OciDescriptor,
        path: &str,
        out: &mut impl Write,
        mut progress: impl FnMut(u64, u64),
    ) -> Result<()> {
        let size = u64::try_from(blob.size).cannot(|| "read its size")?;
        // By its digest alone, so that no URL in the manifest is followed. The stream checks that digest at its end.
        let response = self.client.pull_blob_stream(&self.reference, blob.digest.as_str()).await;
        let mut stream = response.map_err(|error| with_causes(&error))?;
        write_header(out, path, size)?;
        let mut done = 0;
        while let Some(bytes) = stream.next().await {
            let bytes = bytes.map_err(|error| with_causes(&error))?;
            done += bytes.len() as u64;
            if done > size {
                break;
            }
            write(out, &bytes)?;
            progress(done, size);
        }
        if done != size {
            return Err(format!("it is not of the {size} bytes that the manifest states").into());
        }
        write_padding(out, size)
    }
}

fn write(out: &mut impl Write, bytes: &[u8]) -> Result<()> {
    out.write_all(bytes).cannot(|| "pass it on")
}

fn write_header(out: &mut impl Write, path: &str, size: u64) -> Result<()> {
    let mut header = tar::Header::new_ustar();
    header.set_path(path).cannot(|| format!("store {path}"))?;
    header.set_size(size);
    header.set_mode(0o644);
    header.set_cksum();
    write(out, header.as_bytes())
}

fn write_padding(out: &mut impl Write, size: u64) -> Result<()> {
    write(out, &vec![0; (size.next_multiple_of(TAR_BLOCK) - size) as usize])
}

/// As with Docker, only a registry on this machine is spoken to without TLS.
fn is_loopback(registry: &str) -> bool {
    let host = registry.rsplit_once(':').map_or(registry, |(host, _)| host);
    host == "localhost" || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

/// From the first of Podman's and Docker's files that has a login for `registry`.
fn login_for(registry: &str) -> Result<RegistryAuth> {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let docker = variable("DOCKER_CONFIG").or_else(|| Some(places::home()?.join(".docker")));
    let files = [
        variable("REGISTRY_AUTH_FILE"),
        variable("XDG_RUNTIME_DIR").map(|folder| folder.join("containers/auth.json")),
        docker.map(|folder| folder.join("config.json")),
    ];
    // Docker's credential helpers know its own registry by this name.
    let server = if registry == "index.docker.io" { "https://index.docker.io/v1/" } else { registry };
    for file in files.into_iter().flatten().filter(|file| file.exists()) {
        let action = || format!("read the login for {registry} from {}", file.display());
        let content = std::fs::read(&file).cannot(action)?;
        match docker_credential::get_credential_from_reader(crate::json::without_bom(&content), server) {
            Ok(DockerCredential::UsernamePassword(user, password)) => {
                return Ok(RegistryAuth::Basic(user, password));
            }
            Ok(DockerCredential::IdentityToken(_)) => {
                return Err("it is an identity token, and only a name and a password can be used")
                    .cannot(action);
            }
            // A helper fails for a registry that it has nothing for.
            Err(
                CredentialRetrievalError::NoCredentialConfigured
                | CredentialRetrievalError::HelperFailure { .. }
                | CredentialRetrievalError::HelperCommunicationError,
            ) => {}
            Err(error) => return Err(error).cannot(action),
        }
    }
    Ok(RegistryAuth::Anonymous)
}

fn explain(error: OciDistributionError, registry: &str) -> Error {
    match error {
        OciDistributionError::UnauthorizedError { .. } | OciDistributionError::AuthenticationFailure(_) => {
            Error::new(format!("{registry} refuses access to it"))
                .hint(format!("check the name; if the image is private, run `docker login {registry}`"))
        }
        OciDistributionError::RegistryError { envelope, .. }
            if envelope.errors.iter().any(|it| matches!(it.code, ManifestUnknown | NameUnknown)) =>
        {
            Error::new(format!("{registry} has no image of that name and tag"))
        }
        other => Error::new(with_causes(&other)),
    }
}

/// An HTTP client's error names only its step, and keeps the reason among its sources.
fn with_causes(error: &(dyn std::error::Error + 'static)) -> String {
    let mut texts: Vec<String> =
        std::iter::successors(Some(error), |error| error.source()).map(ToString::to_string).collect();
    texts.dedup();
    format!("{:.600}", texts.join(": "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_this_machine_is_spoken_to_without_tls() {
        for registry in ["localhost", "localhost:5000", "127.0.0.1:5000", "[::1]:5000"] {
            assert!(is_loopback(registry), "{registry}");
        }
        for registry in ["localhost.example", "127.0.0.1.example:5000", "192.0.2.1:5000", "example.test"] {
            assert!(!is_loopback(registry), "{registry}");
        }
    }
}
