//! Makes layers and image archives, with no check on what goes in them.

use std::io::Write;

use tar::{EntryType, Header};

use crate::support::*;

pub const ARCHITECTURE: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };

#[derive(Default, Clone)]
pub struct Tar(Vec<u8>);

impl Tar {
    pub fn entry(mut self, kind: EntryType, path: &str, mode: u32, link: &str, content: &[u8]) -> Self {
        let mut header = Header::new_gnu();
        // The setters would refuse a hostile path.
        header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
        header.as_old_mut().linkname[..link.len()].copy_from_slice(link.as_bytes());
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_size(content.len() as u64);
        header.set_mtime(1_000_000_000);
        header.set_cksum();
        self.0.extend(header.as_bytes());
        self.0.extend(content);
        self.0.resize(self.0.len().next_multiple_of(512), 0);
        self
    }

    pub fn file(self, path: &str, content: impl AsRef<[u8]>) -> Self {
        self.entry(EntryType::Regular, path, 0o644, "", content.as_ref())
    }

    pub fn folder(self, path: &str) -> Self {
        self.entry(EntryType::Directory, path, 0o755, "", b"")
    }

    pub fn symlink(self, path: &str, target: &str) -> Self {
        self.entry(EntryType::Symlink, path, 0o777, target, b"")
    }

    pub fn hard_link(self, path: &str, target: &str) -> Self {
        self.entry(EntryType::Link, path, 0o644, target, b"")
    }

    pub fn blob(self, content: &[u8]) -> Self {
        self.file(&format!("blobs/{}", digest(content).replace(':', "/")), content)
    }

    pub fn end(self) -> Vec<u8> {
        [self.0, vec![0; 1024]].concat()
    }
}

pub fn tar() -> Tar {
    Tar::default()
}

pub fn digest(content: &[u8]) -> String {
    let hash = ring::digest::digest(&ring::digest::SHA256, content);
    hash.as_ref().iter().fold("sha256:".into(), |text, byte| format!("{text}{byte:02x}"))
}

pub fn gzip(content: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(content).unwrap();
    encoder.finish().unwrap()
}

/// Two frames with a skippable one after them, as `zstd:chunked` layers have.
pub fn zstd(content: &[u8]) -> Vec<u8> {
    let frame = |part| ruzstd::encoding::compress_to_vec(part, ruzstd::encoding::CompressionLevel::Fastest);
    let (first, second) = content.split_at(content.len() / 2);
    [&frame(first)[..], &frame(second), b"\x50\x2a\x4d\x18\x02\0\0\0ab"].concat()
}

pub fn descriptor(kind: &str, content: &[u8]) -> Value {
    json!({ "mediaType": format!("application/vnd.oci.image.{kind}"), "digest": digest(content), "size": content.len() })
}

#[derive(Clone)]
pub struct OciImage {
    pub config: Value,
    /// As they are stored.
    pub layers: Vec<Vec<u8>>,
}

impl OciImage {
    pub fn new(env: &[&str]) -> Self {
        let rootfs = json!({ "type": "layers", "diff_ids": [] });
        let config = json!({ "os": "linux", "architecture": ARCHITECTURE, "config": { "Env": env }, "rootfs": rootfs });
        Self { config, layers: Vec::new() }
    }

    pub fn layer(mut self, layer: &[u8], compress: fn(&[u8]) -> Vec<u8>) -> Self {
        self.config["rootfs"]["diff_ids"].as_array_mut().unwrap().push(digest(layer).into());
        self.layers.push(compress(layer));
        self
    }

    pub fn config_blob(&self) -> Vec<u8> {
        self.config.to_string().into()
    }

    pub fn manifest(&self) -> Vec<u8> {
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": "application/vnd.oci.image.manifest.v1+json",
            "config": descriptor("config.v1+json", &self.config_blob()),
            "layers": Vec::from_iter(self.layers.iter().map(|layer| descriptor("layer.v1.tar+gzip", layer))),
        });
        manifest.to_string().into()
    }

    /// An index of this image, after `other` for another machine.
    pub fn index(&self, other: &Self) -> Vec<u8> {
        let entry = |image: &Self, architecture: &str| {
            let mut entry = descriptor("manifest.v1+json", &image.manifest());
            entry["platform"] = json!({ "os": "linux", "architecture": architecture });
            entry
        };
        let manifests = [entry(other, "s390x"), entry(self, ARCHITECTURE)];
        let kind = "application/vnd.oci.image.index.v1+json";
        json!({ "schemaVersion": 2, "mediaType": kind, "manifests": manifests }).to_string().into()
    }

    /// An OCI image layout, with an index within its index.
    pub fn layout(&self) -> Vec<u8> {
        let index = self.index(&Self::new(&["OTHER=1"]));
        let top = json!({ "schemaVersion": 2, "manifests": [descriptor("index.v1+json", &index)] });
        let blobs = self.layers.iter().fold(tar(), |archive, layer| archive.blob(layer));
        let blobs = blobs.blob(&self.config_blob()).blob(&self.manifest()).blob(&index);
        blobs
            .file("index.json", top.to_string())
            .file("oci-layout", r#"{"imageLayoutVersion":"1.0.0"}"#)
            .end()
    }

    /// What `docker save` wrote before version 25.
    pub fn saved(&self) -> Vec<u8> {
        let paths = Vec::from_iter((0..self.layers.len()).map(|index| format!("{index}/layer.tar")));
        let layers = paths.iter().zip(&self.layers).fold(tar(), |archive, (path, it)| archive.file(path, it));
        let config = format!("{}.json", &digest(&self.config_blob())["sha256:".len()..]);
        let manifest = json!([{ "Config": config, "RepoTags": ["a:latest"], "Layers": paths }]);
        layers.file(&config, self.config_blob()).file("manifest.json", manifest.to_string()).end()
    }
}
