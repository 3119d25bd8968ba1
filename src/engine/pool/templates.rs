//! The running templates, from which sandboxes are forked.

use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::time::{Duration, Instant};

use hashlink::LinkedHashMap;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::replicas::{Busy, Replicas};
use crate::sandbox::{Launcher, NestedLauncher, TemplatePlan};

/// Of different ones. Each may have copies.
const MAX_TEMPLATES: usize = 8;

/// A template's children share its hash seed and address layout, so it is replaced after this many, or this long.
const MAX_CHILDREN: u32 = 5000;
const MAX_AGE: Duration = Duration::from_secs(600);

/// A template serves one caller.
#[derive(PartialEq)]
pub struct TemplateKey {
    pub caller: String,
    pub plan: TemplatePlan,
}

impl Eq for TemplateKey {}

impl Hash for TemplateKey {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.caller, &self.plan.imports).hash(state);
    }
}

/// The least recently used is first.
#[derive(Default)]
pub struct Templates(Mutex<LinkedHashMap<Arc<TemplateKey>, Replicas<Slot>>>);

struct Slot {
    /// `None` for one that failed before it had any child, and would again.
    template: Option<Arc<LazyTemplate>>,
    started: Instant,
    children: u32,
}

/// It is started once, by the first that needs it.
pub struct LazyTemplate {
    key: Arc<TemplateKey>,
    started: OnceCell<Option<Arc<NestedLauncher>>>,
}

impl LazyTemplate {
    pub async fn get(&self, launcher: &Launcher) -> Option<Arc<NestedLauncher>> {
        let start = async || {
            let started = launcher.start_template(&self.key.plan).await;
            started.inspect_err(|error| tracing::debug!(%error)).ok().map(Arc::new)
        };
        self.started.get_or_init(start).await.clone()
    }
}

impl Slot {
    fn is_due_for_replacement(&self) -> bool {
        self.children >= MAX_CHILDREN || self.started.elapsed() > MAX_AGE
    }
}

impl Templates {
    /// A template for one more child. A new one is added only while there are fewer than `max` copies.
    pub fn choose(&self, key: Arc<TemplateKey>, max: usize) -> Option<(Arc<LazyTemplate>, Busy)> {
        let mut all = self.0.lock();
        let (key, mut copies) = match all.remove_entry(&key) {
            Some(known) => known,
            None if max == 0 => return None,
            None => (key, Replicas::default()),
        };
        let make = || {
            let template = LazyTemplate { key: key.clone(), started: OnceCell::new() };
            Slot { template: Some(template.into()), started: Instant::now(), children: 0 }
        };
        // Children that wait for a template's own start are no sign of load.
        let is_starting = copies.items().any(|slot| slot.children == 0);
        let chosen = copies.choose(if is_starting { 0 } else { max }, Instant::now(), make);
        let chosen = chosen.and_then(|(slot, busy)| {
            if max > 0 && slot.is_due_for_replacement() {
                *slot = make();
            }
            Some((slot.template.clone()?, busy))
        });
        if all.len() >= MAX_TEMPLATES {
            // One caller's many kinds of script must not cost the others their plain templates.
            let mut has_room = false;
            all.retain_with_order(|key, _| {
                key.plan.imports.is_empty() || std::mem::replace(&mut has_room, true)
            });
            if !has_room {
                all.pop_front();
            }
        }
        all.insert(key, copies);
        chosen
    }

    /// Whether the template is there, and has had a child.
    pub fn is_proven(&self, key: &TemplateKey) -> bool {
        self.0.lock().get(key).is_some_and(|copies| copies.items().any(|slot| slot.children > 0))
    }

    /// Notes whether a child came of `template`. One that has died is replaced, unless no copy of it ever worked.
    pub fn report(&self, template: &Arc<LazyTemplate>, worked: bool) {
        let mut all = self.0.lock();
        let Some(copies) = all.get_mut(&template.key) else { return };
        let is_alone = copies.items().len() == 1;
        copies.retain(|slot| {
            if !slot.template.as_ref().is_some_and(|own| Arc::ptr_eq(own, template)) {
                return true;
            }
            if worked {
                slot.children += 1;
            } else {
                slot.template = None;
            }
            worked || slot.children == 0 && is_alone
        });
    }

    /// Lets go of the copies that have been idle. Returns whether any template still has one.
    pub fn trim(&self) -> bool {
        let mut all = self.0.lock();
        all.values_mut().for_each(|copies| copies.trim(Instant::now()));
        all.values().any(|copies| copies.items().len() > 1)
    }

    /// Each ends when its last child has.
    pub fn clear(&self) {
        self.0.lock().clear();
    }
}
