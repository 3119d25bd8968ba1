//! The Landlock ruleset: a second wall behind the mounts.

use std::os::fd::{AsFd, OwnedFd};

use landlock::{
    ABI, Access as _, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr,
    RulesetCreated, RulesetCreatedAttr, RulesetError, Scope,
};
use nix::errno::Errno;
use nix::fcntl::{OFlag, open};
use nix::sys::stat::Mode;

use super::base::DEVICES;
use super::tree::is_folder;
use crate::sandbox::failure::{During, SetupFailure, Step};
use crate::sandbox::plan::{Access, Metering, Plan};
use crate::sys::process::landlock_abi;

/// Without this version's `Refer`, nothing can be renamed into another folder.
const OLDEST: ABI = ABI::V2;
const NEWEST: ABI = ABI::V10;

/// Builds the ruleset, from inside the new root. It takes effect only where it is enforced: in the payload.
pub fn ruleset(plan: &Plan, writable: Vec<(OwnedFd, Access)>) -> Result<OwnedFd, SetupFailure> {
    build(plan, writable).during(Step::Landlock)
}

fn build(plan: &Plan, writable: Vec<(OwnedFd, Access)>) -> nix::Result<OwnedFd> {
    if landlock_abi()? < OLDEST as u32 {
        return Err(Errno::EOPNOTSUPP);
    }
    let read = AccessFs::from_read(NEWEST);
    let device = AccessFs::WriteFile | AccessFs::Truncate | AccessFs::IoctlDev;
    let at = |path: &str| open(path, OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty());

    // A rule names an inode, so this one gives nothing in the host's own tree.
    let mut rules = vec![(at("/")?, read), (at("/dev/pts")?, device)];
    // A shared mapping of a writable /dev/zero is memory that the watchdog cannot see.
    for path in DEVICES.into_iter().filter(|path| *path != "/dev/zero" || plan.metering == Metering::Cgroup) {
        rules.push((at(path)?, device));
    }
    for (place, access) in writable {
        let rights = match (access, is_folder(place.as_fd())?) {
            (Access::Shrink, _) => AccessFs::RemoveFile | AccessFs::RemoveDir,
            (_, true) => AccessFs::from_all(NEWEST) & !(AccessFs::MakeChar | AccessFs::MakeBlock),
            (_, false) => AccessFs::from_file(NEWEST),
        };
        rules.push((place, rights));
    }

    // Some RHEL 9 kernels claim scopes and reject them. The pid and network namespaces cover the same ground.
    let created = create(true).or_else(|_| create(false)).and_then(|created| add(created, rules));
    created.ok().and_then(Option::<OwnedFd>::from).ok_or(Errno::EINVAL)
}

fn create(scoped: bool) -> Result<RulesetCreated, RulesetError> {
    let ruleset = Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(OLDEST))?
        .set_compatibility(CompatLevel::BestEffort)
        .handle_access(AccessFs::from_all(NEWEST))?;
    if scoped { ruleset.scope(Scope::from_all(NEWEST))? } else { ruleset }.create()
}

fn add(
    created: RulesetCreated,
    rules: Vec<(OwnedFd, BitFlags<AccessFs>)>,
) -> Result<RulesetCreated, RulesetError> {
    created.add_rules(rules.into_iter().map(|(place, rights)| Ok(PathBeneath::new(place, rights))))
}
