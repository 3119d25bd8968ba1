//! Plans a session's sandbox. A held session has the account `user`, in whose home its code starts.

use std::ffi::OsStr;
use std::sync::Arc;

use crate::blocking::blocking;
use crate::engine::admission::Grant;
use crate::engine::disk::DiskWatch;
use crate::engine::installs::SessionPackages;
use crate::engine::planner::Planner;
use crate::engine::spec::Spec;
use crate::languages::Runner;
use crate::protocol::Failure;
use crate::sandbox::{Entry, USER_ID};

/// The workspace of all held sessions. It is only a name, since they keep no files.
pub const HELD_WORKSPACE: &str = "held-sandboxes";

pub const ACCOUNT: &str = "user";
pub const ACCOUNT_HOME: &str = "/home/user";

pub async fn plan(
    planner: &Planner,
    grant: &Grant,
    runner: Option<Runner>,
    packages: &SessionPackages,
) -> Result<(Arc<Spec>, DiskWatch), Failure> {
    let (spec, disk) = planner.plan_in(grant, runner, Some(packages)).await?;
    if grant.workspace != HELD_WORKSPACE {
        return Ok((spec, disk));
    }
    let mut spec = Arc::unwrap_or_clone(spec);
    add_account(&mut spec);
    let runtimes = planner.installed.for_policy(&grant.policy, None).await?;
    // Some of them name the folder that code starts in.
    runtimes.available().for_each(|(toolchain, _)| spec.add_runner_files(toolchain));
    if runtimes.image.is_some() {
        spec = blocking(move || runtimes.make_room_in_image(&mut spec.plan.tree).map(|()| spec)).await?;
    }
    Ok((spec.into(), disk))
}

fn add_account(spec: &mut Spec) {
    spec.command.cwd = ACCOUNT_HOME.into();
    let shell = spec.command.env.get("SHELL").cloned().unwrap_or_default();
    let tree = &mut spec.plan.tree;
    tree.entry(ACCOUNT_HOME.into()).or_insert(Entry::Scratch);
    let lines = [
        ("/etc/passwd", format!("{ACCOUNT}:x:{USER_ID}:{USER_ID}::{ACCOUNT_HOME}:{shell}\n")),
        ("/etc/group", format!("{ACCOUNT}:x:{USER_ID}:\n")),
    ];
    for (path, line) in lines {
        // The first line with an id gives its name.
        if let Some(Entry::File(text)) = tree.get_mut(OsStr::new(path)) {
            *text = [line.as_bytes(), text].concat().into();
        }
    }
}
