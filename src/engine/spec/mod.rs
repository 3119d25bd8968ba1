//! From a grant to the plan and command of its sandbox. Nothing here starts a process.

mod draft;
mod image;
mod project;
mod sandbox_spec;
mod template;
mod view;

pub use image::HeldImage;
pub use project::CreatedFiles;
pub use sandbox_spec::{HostFacts, Spec};
pub use template::template_plan;
