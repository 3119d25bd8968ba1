//! Sums up what a run can see, for telling which of its errors the sandbox caused.

use std::path::Path;

use crate::languages::{MNT_DATA, OWN_DIR};
use crate::paths::{normalize, rebase};
use crate::policy::{Policy, Writes};
use crate::protocol::denials::{Place, Visibility};
use crate::sandbox::{Access, Entry, Metering, Plan};

/// `image` is the host's folder of the run's image.
pub fn visibility(policy: &Policy, plan: &Plan, cwd: &Path, image: Option<&Path>) -> Visibility {
    let mut visibility = Visibility::new(policy, cwd, plan.relay.is_some());
    for path in ["/proc", "/dev", "/sys"] {
        visibility.add(path.as_ref(), Place::Writable);
    }
    if plan.metering == Metering::Watchdog {
        visibility.add("/dev/zero".as_ref(), Place::Uncounted);
    }
    for (path, entry) in &plan.tree {
        // The host may have a folder of that name too.
        let is_alias = path == MNT_DATA && matches!(entry, Entry::Symlink(_));
        let is_of_image = image.is_some_and(|image| match entry {
            Entry::Bind(bind) => Path::new(&bind.source).starts_with(image),
            Entry::MountPoint | Entry::Symlink(_) => !Path::new(path).starts_with(OWN_DIR),
            _ => false,
        });
        let place = match (is_alias, is_of_image) {
            (true, _) => Place::Scratch,
            (_, true) => Place::Image,
            _ => place_of(entry, plan),
        };
        visibility.add(path.as_ref(), place);
    }
    for shown in &policy.filesystem.read {
        visibility.add(&shown.path, Place::Listed);
    }
    for mount in policy.mounts.iter().filter(|mount| mount.writes == Writes::Refused) {
        visibility.add(&normalize(mount.inside.as_ref().unwrap_or(&mount.host)), Place::Mounted);
    }
    for hidden in &policy.filesystem.hide {
        visibility.add(&hidden.0, Place::Hidden);
        for moved in policy.mounts.iter().filter_map(|at| rebase(&hidden.0, &at.host, at.inside.as_ref()?)) {
            visibility.add(&moved, Place::Hidden);
        }
    }
    visibility
}

fn place_of(entry: &Entry, plan: &Plan) -> Place {
    match entry {
        Entry::Scratch => Place::Scratch,
        Entry::Bind(bind) => match bind.access {
            Access::Read => Place::Readable,
            Access::Write | Access::Discard | Access::Draft => Place::Writable,
            Access::Shrink => Place::Full,
        },
        // A symlink stands for the view that it leads to.
        Entry::Symlink(to) => match plan.tree.get(to) {
            Some(view @ Entry::Bind(_)) => place_of(view, plan),
            _ => Place::Readable,
        },
        _ => Place::Readable,
    }
}
