//! Reads which layers and settings an archive describes: an OCI image layout, or what `docker save` writes.

use std::collections::BTreeMap;
use std::io;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::digest::Digest;
use super::root_folder::RootFolder;
use crate::error::{Context, Error, Result};

pub const DOCKER_MANIFEST: &str = "manifest.json";
const OCI_INDEX: &str = "index.json";

/// Of indexes within indexes.
const MAX_NESTING: usize = 4;

/// This machine's, as images name it.
const ARCHITECTURE: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };

/// The paths of an image's parts in its archive. `docker save` writes a list of these.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct SavedImage {
    pub config: String,
    pub layers: Vec<String>,
}

pub struct ImageContents {
    /// Each one's path, and the digest of its uncompressed bytes. The lowest is first.
    pub layers: Vec<(String, Digest)>,
    pub env: BTreeMap<String, String>,
}

/// An index, which has `manifests`, or a manifest, which has the rest.
#[derive(Deserialize)]
struct OciDocument {
    manifests: Option<Vec<OciDescriptor>>,
    config: Option<OciDescriptor>,
    layers: Option<Vec<OciDescriptor>>,
}

#[derive(Deserialize)]
struct OciDescriptor {
    digest: Digest,
    platform: Option<ImagePlatform>,
}

#[derive(Deserialize)]
struct ImagePlatform {
    os: String,
    architecture: String,
}

#[derive(Deserialize)]
struct ImageConfig {
    #[serde(flatten)]
    platform: ImagePlatform,
    config: Option<ContainerSettings>,
    rootfs: LayerDigests,
}

#[derive(Deserialize)]
struct ContainerSettings {
    #[serde(rename = "Env")]
    env: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct LayerDigests {
    diff_ids: Vec<Digest>,
}

impl ImagePlatform {
    fn is_ours(&self) -> bool {
        self.os == "linux" && self.architecture == ARCHITECTURE
    }
}

/// Whether what was unpacked describes an image, as opposed to being a root file system itself.
pub fn describes_image(archive: &RootFolder) -> bool {
    let is_root = ["usr", "bin", "etc"].iter().any(|folder| archive.has(folder));
    !is_root && (archive.has(DOCKER_MANIFEST) || archive.has(OCI_INDEX))
}

pub fn read_contents(archive: &RootFolder) -> Result<ImageContents> {
    let saved = match archive.has(DOCKER_MANIFEST) {
        true => only_image(read(archive, DOCKER_MANIFEST)?)?,
        false => follow_index(archive)?,
    };
    let ImageConfig { platform, config, rootfs } = read(archive, &saved.config)?;
    if !platform.is_ours() {
        let ImagePlatform { os, architecture } = platform;
        return Err(format!("it is for {os:.20}/{architecture:.20}, and this is linux/{ARCHITECTURE}").into());
    }
    if rootfs.diff_ids.len() != saved.layers.len() {
        return Err("its manifest and its config disagree on the number of layers".into());
    }
    let variables = config.and_then(|config| config.env).unwrap_or_default();
    let variables = variables.iter().filter_map(|variable| variable.split_once('='));
    Ok(ImageContents {
        layers: saved.layers.into_iter().zip(rootfs.diff_ids).collect(),
        env: variables.map(|(name, value)| (name.into(), value.into())).collect(),
    })
}

/// Fails if the path states a digest that the file does not have.
pub fn check_blob(archive: &RootFolder, path: &str) -> io::Result<()> {
    let Some(digest) = Digest::in_path(path) else { return Ok(()) };
    let file = io::BufReader::with_capacity(128 << 10, archive.file(path)?);
    io::copy(&mut digest.check(file), &mut io::sink()).map(drop)
}

fn follow_index(archive: &RootFolder) -> Result<SavedImage> {
    let mut path = OCI_INDEX.to_owned();
    for _ in 0..=MAX_NESTING {
        let OciDocument { manifests, config, layers } = read(archive, &path)?;
        if let Some(config) = config {
            let layers = layers.iter().flatten().map(|layer| layer.digest.blob_path()).collect();
            return Ok(SavedImage { config: config.digest.blob_path(), layers });
        }
        let mut choices = manifests.unwrap_or_default();
        choices.retain(|choice| choice.platform.as_ref().is_none_or(ImagePlatform::is_ours));
        let mut paths: Vec<String> = choices.iter().map(|choice| choice.digest.blob_path()).collect();
        // One image may be listed once for each of its tags.
        paths.dedup();
        path = only_image(paths)?;
    }
    Err(format!("its indexes are nested more than {MAX_NESTING} deep").into())
}

fn only_image<T>(mut images: Vec<T>) -> Result<T> {
    match images.len() {
        0 => Err(format!("it holds no image for linux/{ARCHITECTURE}").into()),
        1 => Ok(images.remove(0)),
        count => Err(Error::new(format!("it holds {count} images")).hint("save one image to each archive")),
    }
}

fn read<T: DeserializeOwned>(archive: &RootFolder, path: &str) -> Result<T> {
    let action = || format!("read {path:.200}");
    let content = check_blob(archive, path).and_then(|()| archive.document(path)).cannot(action)?;
    serde_json::from_slice(crate::json::without_bom(&content)).cannot(action)
}
