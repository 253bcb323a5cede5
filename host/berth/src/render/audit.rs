//! What an audit found.

use std::collections::BTreeMap;

use berth_admission::{Finding, Outcome};
use berth_policy::AuditSummary;

pub fn audit(findings: &[Finding], policies: &BTreeMap<String, AuditSummary>) -> Vec<String> {
    let mut lines = Vec::new();
    if !findings.is_empty() {
        lines.push("POLICY\tNAMESPACE\tOBJECT\tRESULT\tMESSAGE".into());
        lines.extend(findings.iter().map(row));
        lines.push(String::new());
    }
    for (id, summary) in policies {
        let AuditSummary { passed, refused, changed, warned, failed, excepted, incomplete, .. } =
            summary;
        let counts = [
            (refused, "would be refused"),
            (changed, "would be changed"),
            (warned, "would get a warning"),
            (failed, "could not be judged"),
            (excepted, "excepted"),
        ];
        let others = counts
            .into_iter()
            .filter(|(count, _)| **count > 0)
            .map(|(count, words)| format!(", {count} {words}"));
        let gap =
            incomplete.as_ref().map_or(String::new(), |cause| format!("; incomplete: {cause}"));
        lines.push(format!("{id}: {passed} passed{}{gap}", String::from_iter(others)));
    }
    lines
}

fn row(Finding { policy, outcome, kind, namespace, name, message, .. }: &Finding) -> String {
    let result = match outcome {
        Outcome::Refused => "would refuse",
        Outcome::Changed => "would change",
        Outcome::Warned => "would warn",
        Outcome::Failed => "failed",
        Outcome::Excepted => "excepted",
    };
    let namespace = if namespace.is_empty() { "-" } else { namespace };
    format!("{policy}\t{namespace}\t{kind}/{}\t{result}\t{message}", berth_sandbox::printable(name))
}
