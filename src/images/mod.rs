//! Root file systems that a policy can name in place of the host's `/usr`.

mod root_folder;
mod store;

pub use root_folder::ImageEdit;
pub use store::{ImageStore, StoredImage};
