//! A spec's hold on its image.

use std::sync::Arc;

use crate::languages::Runtimes;

/// The runtimes of an image, whose files stay while this is held.
#[derive(Clone)]
pub struct HeldImage(pub Arc<Runtimes>);

impl PartialEq for HeldImage {
    fn eq(&self, other: &Self) -> bool {
        self.0.root == other.0.root
    }
}
