//! The denials in the reports of a run's network relay and of its broker for upstream tools.

use crate::policy::Policy;
use crate::protocol::denials::{Lack, denial, takes_flags};
use crate::protocol::{Denial, DenialKind, Outcome};
use crate::{egress, upstream};

/// What the relay refused and, if the run `failed`, what it allowed but could not reach.
pub fn of_network(policy: &Policy, report: &egress::NetworkReport, failed: bool) -> Vec<Denial> {
    let plain = |target: &str, hint: String| Denial::new(DenialKind::Network, target, hint);
    let mut denials = Vec::new();
    for refusal in &report.refused {
        let why = format!("`{}` was refused: {}", refusal.target, refusal.reason);
        let mut denial = match &refusal.line {
            Some(line) => denial(DenialKind::Network, &refusal.target, &why, &policy.name, line),
            None => plain(&refusal.target, why),
        };
        let grant = refusal.grant.as_ref().filter(|grant| grant.allow_private.is_none());
        if let Some(rule) = grant.and_then(|grant| grant.allow.as_ref()).filter(|_| takes_flags(policy)) {
            denial = denial.lacking(Lack::Host(rule.to_string()));
        }
        denials.push(denial);
    }
    if failed {
        for failure in &report.failed {
            let hint =
                format!("`{}` is allowed, but the connection failed: {}", failure.target, failure.cause);
            denials.push(plain(&failure.target, hint));
        }
    }
    if report.omitted > 0 {
        denials.push(plain("others", format!("{} more were refused or failed", report.omitted)));
    }
    denials
}

pub fn add_tool_calls(outcome: &mut Outcome, report: &upstream::CallReport) {
    outcome.tool_calls = report.calls.len() as u64;
    outcome.tool_records = report.calls.iter().map(|call| serde_json::json!(call)).collect();
    outcome.denials.extend(report.refusals.iter().cloned());
}
