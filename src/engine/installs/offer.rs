//! What a sandbox needs in order to get packages while it runs.

use std::path::Path;

use crate::engine::run::INSTALL_ADDRESS;
use crate::engine::spec::Spec;
use crate::languages::{Manager, Runtimes, Toolchain, Tree, Variables};
use crate::policy::Policy;
use crate::sandbox::Entry;

/// Call it after the policy's variables have been added.
pub fn offer_installs(spec: &mut Spec, policy: &Policy, runtimes: &Runtimes) {
    let installs = policy.packages.install;
    if installs {
        spec.plan.install_port = Some(INSTALL_ADDRESS);
    }
    for (toolchain, _) in runtimes.available() {
        let Some(manager) = toolchain.package_manager() else { continue };
        if needs_stand_ins(policy, runtimes, toolchain) {
            manager.add_stand_ins(installs, &mut spec.plan.tree, &mut spec.command.env);
        }
        if installs {
            manager.watch_imports(&mut spec.plan.tree, &mut spec.command.env);
        }
    }
}

/// With a network, the manager's own commands may be able to reach a registry. But an image may have a runtime
/// without them.
fn needs_stand_ins(policy: &Policy, runtimes: &Runtimes, toolchain: &dyn Toolchain) -> bool {
    let lacks_command = |manager: Manager| runtimes.root.find(manager.name()).is_none();
    !policy.network.is_enabled()
        || policy.packages.install
            && runtimes.is_from_image(toolchain)
            && toolchain.package_manager().is_some_and(lacks_command)
}

/// Gives a sandbox that is no session the places where packages will be mounted, and the variables that name them.
pub(super) fn reserve_places(spec: &mut Spec, policy: &Policy, runtimes: &Runtimes) {
    for (toolchain, runtime) in runtimes.available() {
        let Some(manager) = toolchain.package_manager().filter(|manager| manager.installs_during_runs())
        else {
            continue;
        };
        // Where the manager's own commands run, they keep their usual places while there are no packages.
        let needs_variables =
            spec.environment(manager).is_none() && needs_stand_ins(policy, runtimes, toolchain);
        let mut unused = Variables::new();
        let env = if needs_variables { &mut spec.command.env } else { &mut unused };
        let mut shown = Tree::new();
        manager.show(Path::new(""), true, runtime, &mut shown, env);
        for (place, entry) in shown {
            let entry = if matches!(entry, Entry::Bind(_)) { Entry::MountPoint } else { entry };
            spec.plan.tree.entry(place).or_insert(entry);
        }
    }
}
