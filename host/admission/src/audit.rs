//! What each policy would do to objects that exist, if they were created now and it were enforced.

use std::collections::BTreeMap;

use berth_objects::Time;
use berth_objects::json::{given, text};
use berth_policy::{ActivePolicy, AuditSummary, PolicySet};
use berth_policy_kinds::{KindRule, Operation};
use berth_sandbox::Hook;
use serde::Serialize;
use serde_json::Value;

use crate::hook_run::HookRun;
use crate::record::AdmissionRecord;
use crate::{Admission, Admitted, HookStep, Notes, Request, Stage};

/// A plugin that burns all its fuel on every object would otherwise use up the audit's time.
const MAX_FAILURES_IN_A_ROW: u32 = 10;

/// From the least to the most pressing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Excepted,
    Warned,
    Changed,
    Failed,
    Refused,
}

/// An object that a policy does not simply pass. Its JSON form is a public interface.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Finding {
    pub policy: String,
    pub outcome: Outcome,
    pub api_version: String,
    pub kind: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uid: Option<String>,
    pub message: String,
}

/// One audit, which takes its objects one at a time.
#[derive(Debug, Default)]
pub struct Auditor {
    /// By policy.
    pub summaries: BTreeMap<String, AuditSummary>,
    /// By policy and namespace, so that one team's objects hide no other's.
    failures_in_a_row: BTreeMap<(String, String), u32>,
}

fn is_audited(active: &ActivePolicy) -> bool {
    active.plugin().is_some() && active.admits()
}

/// A rule about updates or deletions alone says nothing of an object at rest.
fn audited_kinds(active: &ActivePolicy) -> impl Iterator<Item = KindRule> {
    active
        .policy
        .spec
        .selectors
        .rules()
        .into_iter()
        .filter(|rule| rule.operations.contains(&Operation::Create))
}

impl Auditor {
    /// For the policies that have an admission hook, and whose id `is_wanted`.
    pub fn new(policies: &PolicySet, is_wanted: impl Fn(&str) -> bool, at: Time) -> Self {
        let ids =
            policies.iter().filter(|active| is_audited(active)).map(|active| active.policy.id());
        let summaries = ids
            .filter(|id| is_wanted(id))
            .map(|id| (id, AuditSummary { at, ..AuditSummary::default() }));
        Self { summaries: summaries.collect(), failures_in_a_row: BTreeMap::new() }
    }

    /// Each kind to list, with the policies that name it.
    pub fn kinds(&self, policies: &PolicySet) -> Vec<(KindRule, Vec<String>)> {
        let mut all: Vec<(KindRule, Vec<String>)> = Vec::new();
        for active in
            policies.iter().filter(|own| self.summaries.contains_key(&*own.reference.policy))
        {
            for rule in audited_kinds(active) {
                match all
                    .iter_mut()
                    .find(|(own, _)| (&own.group, &own.kind) == (&rule.group, &rule.kind))
                {
                    Some((_, ids)) => ids.push(active.policy.id()),
                    None => all.push((rule, vec![active.policy.id()])),
                }
            }
        }
        all
    }

    pub fn note_incomplete(&mut self, policies: &[String], cause: &str) {
        for id in policies {
            if let Some(summary) = self.summaries.get_mut(id) {
                summary.incomplete.get_or_insert_with(|| cause.to_owned());
            }
        }
    }

    /// Each policy judges the object as it is stored, so that none hides another's finding.
    pub fn judge(&mut self, admission: &Admission, object: Value) -> Vec<Finding> {
        let request = Request::creating(&object);
        let is_over = object["metadata"]["deletionTimestamp"].is_string()
            || (request.is_for("Pod")
                && (berth_objects::has_ended(&object)
                    || object["metadata"]["annotations"][berth_objects::MIRROR_ANNOTATION]
                        .is_string()));
        if is_over {
            return Vec::new();
        }
        let name = format!("{}/{}", request.kind, text(&object["metadata"]["name"]));
        let naming = admission.policies.iter().filter(|own| {
            own.policy.spec.selectors.names(&request.group, &request.kind, Operation::Create)
        });
        let naming = Vec::from_iter(naming.map(|active| active.policy.id()));
        let stored = match Admitted::new(object, request) {
            Ok(stored) => stored,
            Err(error) => {
                self.note_incomplete(
                    &naming,
                    &berth_sandbox::printable(&format!("cannot read {name}: {error}")),
                );
                return Vec::new();
            }
        };
        let mut findings = Vec::new();
        for active in admission.policies.iter() {
            let id = &*active.reference.policy;
            let Some(summary) = self.summaries.get_mut(id) else { continue };
            let failures =
                self.failures_in_a_row.entry((id.into(), stored.namespace().into())).or_default();
            if *failures >= MAX_FAILURES_IN_A_ROW {
                summary.incomplete = Some(format!(
                    "it failed on {failures} objects in a row in {:?}, and was asked no further there",
                    stored.namespace()
                ));
                continue;
            }
            let steps = steps_of(admission, active, &stored);
            if steps.is_empty() {
                continue;
            }
            let worst =
                steps.into_iter().filter_map(outcome_of).max_by_key(|(outcome, _)| *outcome);
            let outcome = worst.as_ref().map(|(outcome, _)| *outcome);
            *failures = if outcome == Some(Outcome::Failed) { *failures + 1 } else { 0 };
            *match outcome {
                None => &mut summary.passed,
                Some(Outcome::Excepted) => &mut summary.excepted,
                Some(Outcome::Warned) => &mut summary.warned,
                Some(Outcome::Changed) => &mut summary.changed,
                Some(Outcome::Failed) => &mut summary.failed,
                Some(Outcome::Refused) => &mut summary.refused,
            } += 1;
            findings.extend(worst.map(|(outcome, message)| Finding {
                policy: id.into(),
                outcome,
                api_version: text(&stored.object["apiVersion"]),
                kind: stored.request.kind.clone(),
                namespace: stored.namespace().into(),
                name: stored.view.metadata.name_or_prefix().into(),
                uid: given(&stored.object["metadata"]["uid"]),
                message,
            }));
        }
        findings
    }
}

fn steps_of(admission: &Admission, active: &ActivePolicy, stored: &Admitted) -> Vec<HookStep> {
    let mut steps = Vec::new();
    if !stored
        .is_within(&active.policy, &admission.surroundings.namespace(stored.namespace()).labels)
    {
        return steps;
    }
    for &hook in Stage::Both.hooks().iter().filter(|hook| active.has(**hook)) {
        let mut copy = stored.clone();
        // A pod's notes say what a policy has done to it already, and must not do twice.
        let record = matches!(hook, Hook::Inject | Hook::Size)
            .then(|| AdmissionRecord::take(&mut copy, Notes::Trusted));
        let mut run = HookRun { record, enforces_all: true, ..HookRun::new(admission, &mut copy) };
        steps.extend(run.select(hook, active).map(|selection| run.step(hook, active, selection)));
    }
    steps
}

fn outcome_of(step: HookStep) -> Option<(Outcome, String)> {
    let changes = (!step.changes.is_empty()).then(|| step.changes.join(", "));
    let exception = step.exception.map(|name| format!("PolicyException {name} covers it"));
    let outcomes = [
        (Outcome::Failed, step.failure),
        (Outcome::Refused, step.refusal),
        (Outcome::Changed, changes),
        (Outcome::Warned, step.warning),
        (Outcome::Excepted, exception),
    ];
    outcomes.into_iter().find_map(|(outcome, message)| Some((outcome, message?)))
}
