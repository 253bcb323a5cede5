//! Takes one object through the policies that match it, and settles what each answer comes to.

use std::cell::OnceCell;
use std::sync::Arc;

use berth_objects::Qos;
use berth_policy::{ActivePolicy, Unanswered, is_asked, is_enforced};
use berth_policy_kinds::usage::UsageProfile;
use berth_policy_kinds::{FailurePolicy, KindRule, ValidationAction};
use berth_sandbox::{Hook, printable};

use crate::answers::{Answer, Edit};
use crate::cluster_state::Namespace;
use crate::record::AdmissionRecord;
use crate::selection::Selection;
use crate::templates::Template;
use crate::{Admission, Admitted, HookStep};

/// One object's way through some of the hooks.
pub(crate) struct HookRun<'a> {
    pub admission: &'a Admission<'a>,
    pub admitted: &'a mut Admitted,
    pub namespace: Arc<Namespace>,
    /// `Some` while a pod is being changed.
    pub record: Option<AdmissionRecord>,
    /// As the pod arrived.
    pub qos: Qos,
    /// To size from this history, and take every piece of advice.
    pub trial: Option<Arc<UsageProfile>>,
    /// Whether every answer takes effect, whatever its policy's `validationAction`.
    pub enforces_all: bool,
    pub first_containers: FirstContainers,
    /// Made when a pod validator first needs them.
    pub templates: OnceCell<Result<Vec<Template>, String>>,
}

/// The containers that policies have added with `first`.
#[derive(Default)]
pub(crate) struct FirstContainers {
    of_platform: Vec<String>,
    of_teams: Vec<String>,
}

impl FirstContainers {
    /// Those that start before this policy's. A team cannot get ahead of the platform.
    pub fn ahead_of(&self, active: &ActivePolicy) -> Vec<String> {
        let mut ahead = self.of_platform.clone();
        if active.policy.namespace.is_some() {
            ahead.extend_from_slice(&self.of_teams);
        }
        ahead
    }

    fn add(&mut self, active: &ActivePolicy, names: Vec<String>) {
        if active.policy.namespace.is_some() {
            self.of_teams.extend(names);
        } else {
            self.of_platform.extend(names);
        }
    }
}

impl<'a> HookRun<'a> {
    pub fn new(admission: &'a Admission<'a>, admitted: &'a mut Admitted) -> Self {
        Self {
            admission,
            namespace: admission.surroundings.namespace(admitted.namespace()),
            qos: admitted.view.qos(),
            admitted,
            record: None,
            trial: None,
            enforces_all: false,
            first_containers: FirstContainers::default(),
            templates: OnceCell::new(),
        }
    }

    /// Returns whether the object goes on.
    pub fn run(&mut self, hooks: &[Hook]) -> bool {
        let mut asked: Vec<(Hook, Arc<ActivePolicy>)> = Vec::new();
        // A label that one policy adds can bring in another, even an earlier one.
        while let Some((hook, active, selection)) = self.next(hooks, &asked) {
            let step = self.step(hook, &active, selection);
            // Every validator has its say, so that one try shows all that is wrong.
            let validates = matches!(hook, Hook::Validate | Hook::ValidateObject);
            let ends_here = step.refusal.is_some() && (!validates || active.plugin().is_none());
            // The platform's patches and sizes have the last word, also over a policy that they brought in.
            if !step.changes.is_empty()
                && (active.policy.namespace.is_some() || hook == Hook::Inject)
            {
                asked.retain(|(own, other)| {
                    *own == Hook::Inject || other.policy.namespace.is_some()
                });
            }
            self.admitted.steps.push(step);
            if ends_here {
                return false;
            }
            asked.push((hook, active));
        }
        true
    }

    /// Teams go before the platform, which has the last word. On either side, one hook runs for
    /// all policies before the next, so that a patch reaches the containers that were injected.
    fn next(
        &self,
        hooks: &[Hook],
        asked: &[(Hook, Arc<ActivePolicy>)],
    ) -> Option<(Hook, Arc<ActivePolicy>, Selection)> {
        for is_a_teams in [true, false] {
            for &hook in hooks {
                let side = self
                    .admission
                    .policies
                    .iter()
                    .filter(|active| active.policy.namespace.is_some() == is_a_teams);
                for active in side {
                    // A plugin that never loaded fails once, and not for each hook that it might have.
                    let has_run = asked.iter().any(|(own, other)| {
                        Arc::ptr_eq(active, other) && (*own == hook || active.plugin().is_none())
                    });
                    if !has_run && let Some(selection) = self.select(hook, active) {
                        return Some((hook, active.clone(), selection));
                    }
                }
            }
        }
        None
    }

    /// `None` if this hook of the policy has nothing to do with the request.
    pub fn select(&self, hook: Hook, active: &ActivePolicy) -> Option<Selection> {
        if !active.has(hook) {
            return None;
        }
        let request = &self.admitted.request;
        let rule = KindRule::new(&request.group, &request.kind);
        let is_left_out = hook == Hook::Mutate && !self.may_be_patched_by(active);
        if is_left_out || !is_asked(hook, &rule, request.operation) {
            return None;
        }
        self.admission.select(active, self.admitted, &self.namespace)
    }

    fn may_be_patched_by(&self, active: &ActivePolicy) -> bool {
        // A Deployment makes ReplicaSets without end if none keeps its template.
        let is_a_deployments = self.admitted.request.kind == "ReplicaSet"
            && self.admitted.view.metadata.owner().is_some_and(|owner| owner.kind == "Deployment");
        // When the API server asks again, a team's patch could undo what the platform has done.
        let is_too_late =
            active.policy.namespace.is_some() && self.has_the_platform_changed_the_pod();
        !is_a_deployments && !is_too_late
    }

    fn has_the_platform_changed_the_pod(&self) -> bool {
        self.record.as_ref().is_some_and(|record| {
            record.has_the_platforms_changes
                || self.admitted.steps.iter().any(HookStep::is_a_change_by_the_platform)
        })
    }

    pub fn step(&mut self, hook: Hook, active: &ActivePolicy, selection: Selection) -> HookStep {
        let spec = &active.policy.spec;
        let shown_hook = if hook == Hook::ValidateObject { Hook::Validate } else { hook };
        let mut step = HookStep::new(active.reference.clone(), shown_hook.name());
        let enforces = self.enforces_all || is_enforced(hook, spec, active.plugin().is_some());
        let answer = match selection {
            Selection::Excepted(name) => return HookStep { exception: Some(name), ..step },
            Selection::Undecided(cause) => {
                Err(Unanswered { cause: printable(&cause), retry_at: None })
            }
            Selection::Selected => {
                if let Some(record) =
                    self.record.as_mut().filter(|_| hook == Hook::Size && enforces)
                {
                    record.note_asked(&self.admitted.view);
                }
                self.ask(hook, active)
            }
        };
        match answer {
            Ok(Answer::Allowed) => {}
            Ok(Answer::Edited(edit)) if enforces => self.take(hook, active, *edit, &mut step),
            Ok(Answer::Edited(edit)) => {
                let changes = edit.lines.changes.join(", ");
                step.warning =
                    edit.changed.map(|_| format!("would change it: {}", printable(&changes)));
            }
            Ok(Answer::Warned(warning)) => step.warning = Some(printable(&warning)),
            Ok(Answer::Refused(reason)) if enforces => step.refusal = Some(printable(&reason)),
            Ok(Answer::Refused(reason)) => {
                step.warning = Some(format!("would refuse it: {}", printable(&reason)))
            }
            Err(unanswered) => {
                let fails = spec.failure_policy == FailurePolicy::Fail && enforces;
                step.refusal = fails.then(|| unanswered.cause.clone());
                step.failure = Some(unanswered.cause);
            }
        }
        if !enforces && spec.validation_action == ValidationAction::Record {
            let failed = step.failure.as_ref().map(|cause| format!("failed: {cause}"));
            step.recorded = step.warning.take().or(failed);
        }
        step
    }

    fn take(&mut self, hook: Hook, active: &ActivePolicy, edit: Edit, step: &mut HookStep) {
        let Edit { changed, lines, warning, first_containers } = edit;
        if let Some((object, view)) = changed {
            if let Some(record) = self.record.as_mut().filter(|_| active.policy.namespace.is_some())
            {
                record.reopen(hook, &self.admitted.view, &view);
            }
            (self.admitted.object, self.admitted.view) = (object, view);
        }
        self.first_containers.add(active, first_containers);
        step.warning = warning.as_deref().map(printable);
        [step.changes, step.advice] = [lines.changes, lines.advice]
            .map(|lines| lines.iter().map(|line| printable(line)).collect());
    }
}
