//! A run that reaches a limit which its own call lowered needs another argument, and no other policy.

use crate::engine::{Caller, Engine};
use crate::protocol::{DenialKind, Outcome, Terms};

pub fn correct_hints(engine: &Engine, caller: &Caller, terms: &Terms, outcome: &mut Outcome) {
    if outcome.denials.is_empty() || terms.memory.is_none() && terms.cpu_time.is_none() {
        return;
    }
    let loose = Terms { memory: None, cpu_time: None, ..terms.clone() };
    let Ok(policy) = engine.policy_for(caller, &loose) else { return };
    let limits = &policy.limits;
    let memory = terms.memory.filter(|own| *own < limits.memory);
    let cpu_time = terms.cpu_time.filter(|own| limits.cpu_time.is_none_or(|max| *own < max));
    for denial in outcome.denials.iter_mut().filter(|denial| denial.kind == DenialKind::Limit) {
        denial.hint = match (denial.target.as_str(), memory, cpu_time) {
            ("memory", Some(own), _) => {
                format!("the call set `memory` to {own}; call again with more, up to {}", limits.memory)
            }
            ("cpu_time", _, Some(own)) => format!("the call set `cpu_time` to {own}; call again with more"),
            _ => continue,
        };
    }
}
