//! The limits on disk: a workspace's own, and the host's floor of free space.

mod draft;
mod floor;
mod watch;

pub use floor::Floor;
pub use watch::{Breach, DiskWatch, WriteCount, is_over, limit_of, measure_later};
