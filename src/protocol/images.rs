//! What `sandboxctl image` asks, and is told.

use serde::{Deserialize, Serialize};

use crate::policy::ImageName;

#[derive(Serialize, Deserialize)]
pub enum ImageRequest {
    /// `digest` is that of the manifest, if the archive is being pulled.
    Import {
        name: ImageName,
        digest: Option<String>,
    },
    List,
    /// With `force`, even if sessions run on it.
    Remove {
        name: ImageName,
        force: bool,
    },
}

#[derive(Serialize, Deserialize)]
pub enum ImageReply {
    /// Carries the pipe to write the archive to.
    Pipe,
    Activity(String),
    Imported(ImageSummary),
    Listed(Vec<ImageSummary>),
    Removed,
}

#[derive(Serialize, Deserialize)]
pub struct ImageSummary {
    pub name: ImageName,
    pub bytes: u64,
    pub added: String,
    pub digest: Option<String>,
    /// Why it cannot be used.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}
