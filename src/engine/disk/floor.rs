//! How much of the state folder's disk a caller must leave free.
//!
//! Everyone leaves `min_free_disk`. A daemon's caller also leaves half as much as it holds, so the caller who fills
//! the disk is stopped while the others can still write.

use std::sync::Arc;

use crate::blocking::blocking;
use crate::store::{Usage, Workspaces};

/// No caller has to leave more than this above `min_free_disk`.
const MAX_LEFT_FOR_OTHERS: Usage = Usage { bytes: 4 << 30, inodes: 250_000 };

#[derive(Clone)]
pub struct Floor {
    pub min_free: u64,
    /// The caller, where others share the disk.
    holder: Option<(Arc<Workspaces>, String)>,
}

impl From<u64> for Floor {
    fn from(min_free: u64) -> Self {
        Self { min_free, holder: None }
    }
}

impl Floor {
    pub fn shared(min_free: u64, workspaces: Arc<Workspaces>, caller: &str) -> Self {
        Self { min_free, holder: Some((workspaces, caller.into())) }
    }

    /// The floor, if `free` is within `margin` of it. Farther off it may be too low, which saves adding up the
    /// caller's workspaces.
    pub async fn near(&self, free: Usage, margin: Usage) -> Usage {
        let base = Usage { bytes: self.min_free, inodes: 0 };
        match self.holder.clone() {
            Some((workspaces, caller)) if base.plus(MAX_LEFT_FOR_OTHERS).plus(margin).exceeds(free) => {
                base.plus(left_for_others(blocking(move || workspaces.held_by(&caller)).await))
            }
            _ => base,
        }
    }
}

fn left_for_others(held: Usage) -> Usage {
    Usage {
        bytes: (held.bytes / 2).min(MAX_LEFT_FOR_OTHERS.bytes),
        inodes: (held.inodes / 2).min(MAX_LEFT_FOR_OTHERS.inodes),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_caller_leaves_half_of_what_it_holds_up_to_a_bound() {
        assert_eq!(left_for_others(Usage { bytes: 100, inodes: 10 }), Usage { bytes: 50, inodes: 5 });
        assert_eq!(left_for_others(Usage { bytes: 1 << 40, inodes: u64::MAX }), MAX_LEFT_FOR_OTHERS);
    }
}
