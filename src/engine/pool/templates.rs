//! The running templates, from which sandboxes are forked.

use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::time::{Duration, Instant};

use hashlink::LinkedHashMap;
use parking_lot::Mutex;

use crate::sandbox::{Launcher, Template, TemplatePlan};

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
pub struct Templates(Mutex<LinkedHashMap<TemplateKey, Slot>>);

struct Slot {
    /// `None` for one that failed before it had any child, and would again.
    template: Option<Arc<Template>>,
    started: Instant,
    children: u32,
}

impl Slot {
    fn is_due_for_replacement(&self) -> bool {
        self.children >= MAX_CHILDREN || self.started.elapsed() > MAX_AGE
    }
}

impl Templates {
    /// One is started only if `may_start`, since the first child waits for that.
    pub async fn get(&self, launcher: &Launcher, key: TemplateKey, may_start: bool) -> Option<Arc<Template>> {
        if let Some(slot) = self.0.lock().to_back(&key)
            && !(may_start && slot.is_due_for_replacement())
        {
            return slot.template.clone();
        }
        if !may_start {
            return None;
        }
        let started = launcher.start_template(&key.plan).await;
        let template = started.inspect_err(|error| tracing::debug!(%error)).ok().map(Arc::new);

        let mut slots = self.0.lock();
        slots.remove(&key);
        if slots.len() >= MAX_TEMPLATES {
            // One caller's many kinds of script must not cost the others their plain templates.
            let mut has_room = false;
            slots.retain_with_order(|key, _| {
                key.plan.imports.is_empty() || std::mem::replace(&mut has_room, true)
            });
            if !has_room {
                slots.pop_front();
            }
        }
        slots.insert(key, Slot { template: template.clone(), started: Instant::now(), children: 0 });
        template
    }

    /// Whether the template is there, and has had a child.
    pub fn is_proven(&self, key: &TemplateKey) -> bool {
        self.0.lock().get(key).is_some_and(|slot| slot.children > 0)
    }

    /// Notes whether a child came of `template`. One that has died is replaced, unless it never worked.
    pub fn report(&self, template: &Arc<Template>, worked: bool) {
        self.0.lock().retain(|_, slot| {
            if !slot.template.as_ref().is_some_and(|own| Arc::ptr_eq(own, template)) {
                return true;
            }
            if worked {
                slot.children += 1;
            } else {
                slot.template = None;
            }
            worked || slot.children == 0
        });
    }

    /// Each ends when its last child has.
    pub fn clear(&self) {
        self.0.lock().clear();
    }
}
