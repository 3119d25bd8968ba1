//! Root file systems that a policy can name in place of the host's `/usr`.
//!
//! | Process | Does |
//! |---|---|
//! | the admin's own command | reads an archive, or makes one of what it pulls with the admin's credentials |
//! | the unpacker, in a sandbox | reads that archive from a pipe, checks its digests and applies its layers |
//! | the engine | gives the result its name. It reads no archive, and talks to no registry |

mod compression;
mod digest;
mod layer;
mod manifest;
mod pull;
mod root_folder;
mod store;
mod unpacker;

pub use pull::RemoteImage;
pub use root_folder::ImageEdit;
pub use store::{ImageRecord, ImageStore, StagedImage, StoredImage};
pub use unpacker::{UnpackJob, UnpackReport, Unpacked};
