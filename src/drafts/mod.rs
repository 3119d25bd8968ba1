//! Drafts: a folder's changes under `--review`, kept in the state folder until a person applies them.
//!
//! A draft is the upper layer of an overlay on the folder, and of another on its git folder. A sandbox wrote those
//! layers, so nothing here follows a symlink in them, opens anything but a regular file, or runs git on them.

mod apply;
mod bases;
mod changes;
mod draft;
mod git;
mod ignore;
mod keeper;
mod layer;
mod patch;
mod patterns;
mod review;
mod tree;

pub use changes::{ChangeKind, FileChange, Hold};
pub use draft::{Draft, layers_of, project_id};
pub use git::RefChange;
pub use keeper::{DraftKeeper, DraftUse, DraftView};
pub use review::{Review, Selection};
pub use tree::NodeKind;
