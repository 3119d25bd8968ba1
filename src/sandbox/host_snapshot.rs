//! Tells whether a nested launcher's copy of the host's mounts, and its common views, are still the host's.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use parking_lot::Mutex;

use super::plan::{Bind, Plan};

pub struct HostSnapshot {
    /// It reports a change once, and is then dropped. See proc_pid_mounts(5).
    mount_table: Mutex<Option<File>>,
    /// Each with the device and inode of its source. The view keeps that number from being reused.
    common: Vec<(Bind, Option<(u64, u64)>)>,
}

impl HostSnapshot {
    /// Take it before the launcher starts, so that no change falls between the two.
    pub fn take(plan: &Plan) -> io::Result<Self> {
        let mount_table = Mutex::new(Some(File::open("/proc/self/mounts")?));
        let common = plan.common_binds().map(|(_, bind)| (bind.clone(), identity(&bind.source))).collect();
        Ok(Self { mount_table, common })
    }

    pub fn has_views_of(&self, plan: &Plan) -> bool {
        plan.common_binds().all(|(_, wanted)| self.common.iter().any(|(bind, _)| bind == wanted))
    }

    pub fn is_current(&self) -> bool {
        let has_changed = |table: &mut File| {
            poll(&mut [PollFd::new(table.as_fd(), PollFlags::POLLPRI)], PollTimeout::ZERO) != Ok(0)
        };
        let mut table = self.mount_table.lock();
        table.take_if(has_changed);
        table.is_some() && self.common.iter().all(|(bind, known)| identity(&bind.source) == *known)
    }
}

fn identity(source: &OsStr) -> Option<(u64, u64)> {
    fs::symlink_metadata(source).ok().map(|found| (found.dev(), found.ino()))
}
