//! Which template a sandbox can be forked from.

use std::path::Path;

use super::sandbox_spec::Spec;
use crate::languages::{GUEST_DIR, Manager, Tree};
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
    if !policy.filesystem.root.is_read_only() {
        return None;
    }
    if steers_start || !policy.syscalls.deny.is_empty() || !policy.syscalls.allow.is_empty() {
        return None;
    }
    let packages = if with_imports { Some(manager_of_preloads(spec, policy)?.place()) } else { None };

    let is_shared = |path: &Path| {
        let is_of_system = match spec.image {
            Some(_) => path.starts_with(GUEST_DIR),
            None => base.contains_key(path.as_os_str()) || is_system_path(path),
        };
        is_of_system
            || path.starts_with("/sys")
            || packages.as_ref().is_some_and(|packages| path == packages.as_str())
    };
    let is_read_only = |entry: &Entry| !matches!(entry, Entry::Bind(bind) if bind.access != Access::Read);
    let entries =
        spec.plan.tree.iter().filter(|(path, entry)| is_shared(path.as_ref()) && is_read_only(entry));
    let mut tree = spec.image.as_ref().map_or_else(Tree::new, |image| image.0.tree.clone());
    tree.extend(entries.map(|(path, entry)| (path.clone(), entry.clone())));
    // An import may note the current folder, so the template has an empty one of the same name.
    let cwd = &spec.command.cwd;
    if !tree.keys().any(|path| Path::new(cwd).starts_with(path)) {
        tree.insert(cwd.clone(), Entry::Scratch);
    }
    if let Some(image) = &spec.image {
        image.0.make_room_in_image(&mut tree).ok()?;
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
