//! Which Python template a sandbox is forked from.

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::Core;
use super::blueprint::Blueprint;
use crate::packages::Manager;
use crate::policy::Policy;
use crate::runtime::{Runtimes, Tree, library_of};
use crate::sandbox::{Access, Entry, Plan, Template, TemplatePlan};

const MOST: usize = 8;

/// A template's children share its hash seed and address layout, so it is replaced after this many, or this long.
const MOST_CHILDREN: u32 = 5000;
const OLDEST: Duration = Duration::from_secs(600);

/// The most recently used is last.
#[derive(Default)]
pub struct Templates(Mutex<Vec<Slot>>);

struct Slot {
    caller: String,
    plan: TemplatePlan,
    /// `None` for one that failed before it had any child, and would again.
    template: Option<Arc<Template>>,
    started: Instant,
    children: u32,
}

/// Whether a template may do the blueprint's imports. A template holds a capability, so it never sees a package that
/// a caller chose: the imports must name one of the policy's preloads, and those must be all that the run has.
fn imports_preloads(blueprint: &Blueprint, policy: &Policy) -> bool {
    let mut preloads = crate::packages::preloads(policy).unwrap_or_default();
    preloads.retain(|wanted| wanted.manager == Manager::Pip);
    let lock = blueprint
        .environments
        .iter()
        .find(|(manager, _)| *manager == Manager::Pip)
        .map(|(_, environment)| &environment.lock);
    let is_all = lock
        .is_some_and(|lock| lock.is_first() && lock.requested.iter().all(|wanted| preloads.contains(wanted)));
    let is_imported = |name: String| blueprint.imports.iter().any(|import| library_of(import) == name);
    is_all && preloads.iter().map(crate::packages::import_name).any(is_imported)
}

/// What a Python sandbox would be forked from, if it can be. `with_imports` asks for one that has done its imports.
pub fn plan_for(
    blueprint: &Blueprint,
    policy: &Policy,
    runtimes: &Runtimes,
    with_imports: bool,
) -> Option<TemplatePlan> {
    if !blueprint.may_fork || with_imports && !imports_preloads(blueprint, policy) {
        return None;
    }
    // These act as the interpreter starts, on files that a template does not have.
    let steers_start =
        policy.env.keys().any(|name| name.0.starts_with("PYTHON") || name.0.starts_with("LD_"));
    if steers_start || !policy.syscalls.deny.is_empty() || !policy.syscalls.allow.is_empty() {
        return None;
    }
    let imports = if with_imports { blueprint.imports.clone() } else { Vec::new() };
    let is_shared = |path: &Path| {
        path.starts_with("/sys")
            || crate::runtime::is_system_path(path)
            || !imports.is_empty() && path == Manager::Pip.place().as_str()
    };
    let is_read_only = |entry: &Entry| !matches!(entry, Entry::Bind(bind) if bind.access != Access::Read);
    let entries = blueprint.plan.tree.iter().filter(|(path, entry)| {
        (runtimes.tree.contains_key(*path) || is_shared(path.as_ref())) && is_read_only(entry)
    });
    let mut tree: Tree = entries.map(|(path, entry)| (path.clone(), entry.clone())).collect();
    // An import may note the current folder, so the template has an empty one of the same name.
    let cwd = &blueprint.command.cwd;
    if !tree.keys().any(|path| Path::new(cwd).starts_with(path)) {
        tree.insert(cwd.clone(), Entry::Scratch);
    }

    Some(TemplatePlan {
        plan: Plan { tree, service: None, ..blueprint.plan.terms() },
        command: blueprint.command.clone(),
        imports,
    })
}

impl Core {
    /// The template for `plan`. One is started only if `may_start`, since the first child waits for that.
    pub async fn template(&self, caller: &str, plan: TemplatePlan, may_start: bool) -> Option<Arc<Template>> {
        let is_it = |slot: &Slot| slot.caller == caller && slot.plan == plan;
        {
            let mut slots = self.templates.0.lock().expect("not poisoned");
            let is_worn = |slot: &Slot| {
                may_start && (slot.children >= MOST_CHILDREN || slot.started.elapsed() > OLDEST)
            };
            if let Some(slot) =
                slots.iter().rposition(is_it).map(|place| slots.remove(place)).filter(|slot| !is_worn(slot))
            {
                let template = slot.template.clone();
                slots.push(slot);
                return template;
            }
        }
        if !may_start {
            return None;
        }
        let template = self
            .launcher
            .start_template(&plan)
            .await
            .inspect_err(|error| tracing::debug!(%error))
            .ok()
            .map(Arc::new);
        let mut slots = self.templates.0.lock().expect("not poisoned");
        slots.retain(|slot| !is_it(slot));
        if slots.len() >= MOST {
            // One caller's many kinds of script must not cost the others their plain templates.
            let oldest = slots.iter().position(|slot| !slot.plan.imports.is_empty());
            slots.remove(oldest.unwrap_or(0));
        }
        slots.push(Slot {
            caller: caller.into(),
            plan,
            template: template.clone(),
            started: Instant::now(),
            children: 0,
        });
        template
    }
}

impl Templates {
    /// Whether the template for `plan` is there, and has had a child.
    pub fn is_proven(&self, caller: &str, plan: &TemplatePlan) -> bool {
        let slots = self.0.lock().expect("not poisoned");
        slots.iter().any(|slot| slot.children > 0 && slot.caller == caller && slot.plan == *plan)
    }

    /// Notes whether a child came of `template`. One that has died is replaced, unless it never worked.
    pub fn report(&self, template: &Arc<Template>, worked: bool) {
        self.0.lock().expect("not poisoned").retain_mut(|slot| {
            if !slot.template.as_ref().is_some_and(|own| Arc::ptr_eq(own, template)) {
                return true;
            }
            slot.children += u32::from(worked);
            slot.template.take_if(|_| !worked).is_none() || slot.children == 0
        });
    }

    /// Each ends when its last child has.
    pub fn clear(&self) {
        self.0.lock().expect("not poisoned").clear();
    }
}
