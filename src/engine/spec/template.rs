//! Which template a sandbox can be forked from.

use std::path::Path;

use super::sandbox_spec::Spec;
use crate::languages::{GUEST_DIR, Manager, OWN_DIR, Tree};
use crate::packages::preloads;
use crate::paths::is_system_path;
use crate::policy::Policy;
use crate::sandbox::{Access, Entry, Plan, TemplatePlan};

/// `with_imports` asks for a template that has done the spec's imports. `base` is the tree that every run
/// on the host's system has.
pub fn template_plan(spec: &Spec, policy: &Policy, base: &Tree, with_imports: bool) -> Option<TemplatePlan> {
    let forking = spec.forking()?;
    // Images also have variables that only state a runtime's version.
    let from_image =
        spec.image_variables().filter(|(_, value)| value.contains('/') || value.starts_with('.'));
    let mut names = policy.env.keys().map(|name| &*name.0).chain(from_image.map(|(name, _)| name));
    let steers_start = names.any(|name| name.starts_with("LD_") || forking.steers_start(name));
    let has_own_rules = !policy.syscalls.deny.is_empty() || !policy.syscalls.allow.is_empty();
    if steers_start || has_own_rules || spec.plan.is_uid_zero || !spec.plan.can_be_passed_on() {
        return None;
    }
    let packages = if with_imports { Some(manager_of_preloads(spec, policy)?.place()) } else { None };

    let image = spec.image.as_ref().map(|image| &image.0);
    let base = image.map_or(base, |image| &image.tree);
    let is_of_system = |path: &Path, entry: &Entry| match (image, entry) {
        (None, _) => is_system_path(path),
        (Some(image), Entry::Bind(bind)) => {
            Path::new(&bind.source).starts_with(image.root.id()) || path.starts_with(GUEST_DIR)
        }
        // A folder of the image may have been rebuilt from its entries, to make room for a view.
        (Some(_), other) => matches!(other, Entry::Symlink(_)) && !path.starts_with(OWN_DIR),
    };
    let is_shared = |path: &Path, entry: &Entry| {
        base.contains_key(path.as_os_str())
            || path.starts_with("/sys")
            || is_of_system(path, entry)
            || packages.as_ref().is_some_and(|packages| path == packages.as_str())
    };
    let is_read_only = |entry: &Entry| !matches!(entry, Entry::Bind(bind) if bind.access != Access::Read);
    let entries =
        spec.plan.tree.iter().filter(|(path, entry)| is_shared(path.as_ref(), entry) && is_read_only(entry));
    let mut tree: Tree = entries.map(|(path, entry)| (path.clone(), entry.clone())).collect();
    // An import may note the current folder, so the template has an empty one of the same name.
    let cwd = &spec.command.cwd;
    if !tree.keys().any(|path| Path::new(cwd).starts_with(path)) {
        tree.insert(cwd.clone(), Entry::Scratch);
    }
    Some(TemplatePlan {
        plan: Plan { tree, service: None, install_port: None, ..spec.plan.terms() },
        command: spec.command.clone(),
        imports: if with_imports { spec.imports.clone() } else { Vec::new() },
    })
}

/// The manager whose packages a template may import. A template holds a capability, so it never sees a package that a
/// caller chose: the imports must name one of the policy's preloads, and those must be all that the run has.
fn manager_of_preloads(spec: &Spec, policy: &Policy) -> Option<Manager> {
    let forking = spec.forking()?;
    let manager = spec.runner?.package_manager()?;
    let mut preloads = preloads(policy).ok()?;
    preloads.retain(|wanted| wanted.manager == manager);
    let lock = &spec.environment(manager)?.lock;
    let has_only_preloads = lock.is_first() && lock.requested.iter().all(|wanted| preloads.contains(wanted));
    let is_imported = |package| spec.imports.iter().any(|import| forking.imports_package(import, package));
    (has_only_preloads && preloads.iter().any(is_imported)).then_some(manager)
}
