//! Admission as a daemon runs it: through canaries, onto the record, and past shadows.

use std::sync::Arc;

use berth_policy::{Call, Candidate, PolicySet};

use crate::case::Tape;
use crate::{Admission, Admitted, Case, ClusterState, HookStep, Stage};

impl Admission<'_> {
    pub(crate) fn run(&self, stage: Stage, admitted: &mut Admitted) {
        let Some(daemon) = self
            .surroundings
            .daemon()
            .filter(|own| own.keeps_a_journal() || self.policies.candidates().next().is_some())
        else {
            return self.pass(stage, admitted);
        };
        let tape = Tape::over(self.surroundings);
        let result = Admission { surroundings: &tape, ..self.clone() }.with_canaries(
            stage,
            admitted,
            !self.dry_run,
        );
        let arrived = std::mem::replace(admitted, result);
        if self.dry_run {
            return;
        }
        let (case, namespace) =
            (Case::new(self, &tape, stage, &arrived, admitted), admitted.namespace());
        // People pass journals around.
        let is_kept = daemon.keeps_a_journal() && !admitted.request.is_for("Secret");
        daemon
            .admitted(self.policies, is_kept.then(|| berth_journal::encode(&case).ok()).flatten());
        let labels = &tape.namespace(namespace).labels;
        for shadow in self.policies.candidates().filter(|each| each.is_shadow()) {
            let own = &shadow.active;
            let mut both = [own].into_iter().chain(self.policies.get(&own.reference.policy));
            let matches =
                [&arrived, &*admitted].iter().any(|each| each.is_within(&own.policy, labels));
            if matches
                && both.any(|each| stage.hooks().iter().any(|hook| each.has(*hook)))
                && shadow.is_free()
            {
                let (case, policies, actual) =
                    (case.clone(), self.policies.clone(), admitted.clone());
                shadow.later(move |shadow| compare(shadow, &case, &policies, &actual));
            }
        }
    }

    /// A canary that fails is left out, and the pod starts again. `counts` is whether to tally it.
    pub(crate) fn with_canaries(&self, stage: Stage, arrived: &Admitted, counts: bool) -> Admitted {
        let metadata = &arrived.view.metadata;
        let (namespace, workload) = (arrived.namespace(), arrived.workload());
        let count = |canary: &Candidate, call| {
            counts.then(|| canary.count(namespace, metadata.name_or_prefix(), call))
        };
        let pass = |canaries: &[&Arc<Candidate>]| {
            let mut admitted = arrived.clone();
            Admission {
                policies: &self.policies.promoting(canaries.iter().copied()),
                ..self.clone()
            }
            .pass(stage, &mut admitted);
            admitted
        };
        let mut canaries = Vec::from_iter(self.policies.canaries_for(namespace, &workload));
        let admitted = loop {
            let (admitted, before) = (pass(&canaries), canaries.len());
            canaries.retain(|canary| {
                failure(canary, &admitted).map(|cause| count(canary, Call::Failed(cause))).is_none()
            });
            if canaries.len() == before {
                break admitted;
            }
        };
        canaries.retain(|canary| steps(canary, &admitted).next().is_some());
        let refusal = admitted
            .refusal()
            .filter(|_| counts && !canaries.is_empty() && pass(&[]).refusal().is_none());
        // One that only changed the pod is to blame if no canary refused it.
        let refused =
            |canary: &Candidate| steps(canary, &admitted).any(|step| step.refusal.is_some());
        let any_refused = canaries.iter().any(|canary| refused(canary));
        for canary in canaries {
            count(
                canary,
                refusal
                    .clone()
                    .filter(|_| refused(canary) || !any_refused)
                    .map_or(Call::Agreed, Call::Refused),
            );
        }
        admitted
    }
}

fn steps<'a>(
    candidate: &'a Candidate,
    admitted: &'a Admitted,
) -> impl Iterator<Item = &'a HookStep> {
    admitted
        .steps
        .iter()
        .filter(|step| step.by == candidate.active.reference && step.exception.is_none())
}

fn failure(candidate: &Candidate, admitted: &Admitted) -> Option<String> {
    steps(candidate, admitted).find_map(|step| step.failure.clone())
}

fn compare(shadow: &Arc<Candidate>, case: &Case, policies: &PolicySet, actual: &Admitted) {
    let metadata = &actual.view.metadata;
    let (namespace, workload) = (actual.namespace(), actual.workload());
    let policies = policies
        .promoting(policies.canaries_for(namespace, &workload).chain([shadow]))
        .detached(namespace);
    let Ok(own) = case.run(case.stage, &policies) else { return };
    let differences = actual
        .differences(&own)
        .into_iter()
        .map(|each| format!("{}: {} instead of {}", each.about, each.after, each.before));
    let differed = differences.reduce(|all, next| format!("{all}; {next}")).map(Call::Differed);
    shadow.count(
        namespace,
        metadata.name_or_prefix(),
        failure(shadow, &own).map(Call::Failed).or(differed).unwrap_or(Call::Agreed),
    );
}
