//! Calls one hook, and applies its answer to a copy of the object, so that it counts whole or not at all.

use berth_objects::PodView;
use berth_policy::{ActivePolicy, Subject, Unanswered};
use berth_sandbox::contract::admission::{History, Review, Verdict};
use berth_sandbox::{Failure, Hook, Instance, printable};
use serde_json::Value;

use crate::bounds::Bounds;
use crate::cluster_state::Usage;
use crate::hook_run::HookRun;
use crate::json::Problem;
use crate::size::Lines;
use crate::trust::TeamChange;
use crate::{
    Admitted, changes, inject, object_review, patch, pod_resources, review, size, templates,
};

pub(crate) enum Answer {
    Allowed,
    Edited(Box<Edit>),
    Warned(String),
    Refused(String),
}

#[derive(Default)]
pub(crate) struct Edit {
    /// `None` if the answer changes nothing.
    pub changed: Option<(Value, PodView)>,
    pub lines: Lines,
    pub warning: Option<String>,
    pub first_containers: Vec<String>,
}

impl From<Verdict> for Answer {
    fn from(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Allow => Self::Allowed,
            Verdict::Warn(warning) => Self::Warned(warning),
            Verdict::Refuse(reason) => Self::Refused(reason),
        }
    }
}

impl HookRun<'_> {
    pub fn ask(&self, hook: Hook, active: &ActivePolicy) -> Result<Answer, Unanswered> {
        if hook == Hook::Validate && !self.admitted.writes_a_pod() {
            return self.validate_templates(active).map(Answer::from);
        }
        self.call(hook, active, |instance| {
            let answer = match hook {
                Hook::Inject => self.inject(active, instance)?,
                Hook::Mutate => self.mutate(instance)?,
                Hook::Size => self.size(active, instance)?,
                Hook::Validate => instance.validate(self.pod_review(self.admitted))?.into(),
                _ => {
                    let review =
                        object_review::review(self.admission, &self.namespace, self.admitted);
                    instance.validate_object(review)?.into()
                }
            };
            if let Answer::Edited(edit) = &answer
                && let Some((object, view)) = &edit.changed
                && active.policy.namespace.is_some()
            {
                let after = self.admitted.with(object.clone(), view.clone());
                let change = TeamChange {
                    hook,
                    before: self.admitted,
                    after: &after,
                    lines: &edit.lines.changes,
                };
                change.check(self.admission, &self.namespace).map_err(Failure::bad_answer)?;
            }
            Ok(answer)
        })
    }

    fn call<T>(
        &self,
        hook: Hook,
        active: &ActivePolicy,
        call: impl FnOnce(&mut Instance) -> Result<T, Failure>,
    ) -> Result<T, Unanswered> {
        let admission = self.admission;
        let subject = Subject {
            hook,
            namespace: self.admitted.namespace(),
            workload: &self.admitted.workload(),
        };
        active.call_fresh(admission.policies, subject, admission.time, admission.dry_run, call)
    }

    fn pod_review(&self, pod: &Admitted) -> Review {
        review::review(self.admission, &self.namespace.labels, &pod.object, &pod.view)
    }

    /// Checks the changed object, if the lines say that there is one.
    fn edited(&self, object: Value, mut edit: Edit) -> Result<Answer, Failure> {
        if !edit.lines.changes.is_empty() {
            let view = self.admitted.view_of(&object).map_err(Failure::bad_answer)?;
            edit.changed = Some((object, view));
        }
        Ok(Answer::Edited(Box::new(edit)))
    }

    fn inject(&self, active: &ActivePolicy, instance: &mut Instance) -> Result<Answer, Failure> {
        let changes = match instance.inject(self.pod_review(self.admitted))? {
            Ok(changes) => changes,
            Err(reason) => return Ok(Answer::Refused(reason)),
        };
        let is_done = |line: &str| {
            self.record.as_ref().is_some_and(|record| {
                record.has_injected(&active.reference.policy, &printable(line))
            })
        };
        let (mut pod, stay_ahead) =
            (self.admitted.object.clone(), self.first_containers.ahead_of(active));
        let injected =
            inject::apply(&mut pod, changes, &stay_ahead, is_done).map_err(Failure::bad_answer)?;
        let (warning, mut changes) = (injected.warning(), injected.lines);
        changes.extend(
            pod_resources::share(&mut pod, &self.admitted.view).map_err(Failure::bad_answer)?,
        );
        let lines = Lines { changes, advice: Vec::new() };
        self.edited(
            pod,
            Edit { changed: None, lines, warning, first_containers: injected.first_containers },
        )
    }

    fn mutate(&self, instance: &mut Instance) -> Result<Answer, Failure> {
        let mut patched = |now: &Admitted| -> Result<Result<Value, String>, Failure> {
            match instance.mutate(object_review::review(self.admission, &self.namespace, now))? {
                Ok(Some(patch)) => {
                    let object = patch::apply(&now.object, &patch).map_err(Failure::bad_answer)?;
                    let stored = &now.request.old;
                    let updates_a_pod = now.writes_a_pod() && !stored.is_null();
                    Ok(Ok(if updates_a_pod {
                        patch::within_a_pods_update(stored, &now.object, &object)
                    } else {
                        object
                    }))
                }
                Ok(None) => Ok(Ok(now.object.clone())),
                Err(reason) => Ok(Err(reason)),
            }
        };
        let before = &self.admitted.object;
        let mut object = match patched(self.admitted)? {
            Ok(object) => object,
            Err(reason) => return Ok(Answer::Refused(reason)),
        };
        let lines = Lines { changes: changes::describe(before, &object), advice: Vec::new() };
        if lines.changes.is_empty() {
            return Ok(Answer::Allowed);
        }
        if self.admitted.writes_a_pod() {
            patch::drop_what_old_classes_gave(before, &mut object);
        }
        // The API server may ask again, and must then get the same object.
        let view = self.admitted.view_of(&object).map_err(Failure::bad_answer)?;
        let after = self.admitted.with(object, view);
        check_is_settled(&after.object, patched(&after)?).map_err(Failure::bad_answer)?;
        Ok(Answer::Edited(Box::new(Edit {
            changed: Some((after.object, after.view)),
            lines,
            ..Edit::default()
        })))
    }

    fn size(&self, active: &ActivePolicy, instance: &mut Instance) -> Result<Answer, Failure> {
        let (surroundings, view) = (self.admission.surroundings, &self.admitted.view);
        let bounds = Bounds::of(surroundings, view, self.qos);
        let usage = surroundings.usage(&view.metadata, self.admission.time);
        let answer = instance.size(
            self.pod_review(self.admitted),
            self.history(&usage),
            review::bounds(&bounds),
        )?;
        let mut sizings = match answer {
            Ok(sizings) => sizings,
            Err(reason) => return Ok(Answer::Refused(reason)),
        };
        if let Some(record) = &self.record {
            sizings.retain(|each| !record.has_sized(&active.reference.policy, &each.container));
        }
        for each in &mut sizings {
            each.advice_only &= self.trial.is_none();
        }
        let mut pod = self.admitted.object.clone();
        let mut lines =
            size::apply(&mut pod, view, sizings, &bounds).map_err(Failure::bad_answer)?;
        if self.trial.is_none() && usage.is_suspended {
            lines.advice.push("saw no usage history, as Prometheus is down".into());
        }
        self.edited(pod, Edit { lines, ..Edit::default() })
    }

    fn history(&self, usage: &Usage) -> Vec<History> {
        let profile = self.trial.as_ref().or(usage.profile.as_ref());
        profile.map_or(Vec::new(), |own| review::usage(own, &self.admitted.view, usage.oldest_kept))
    }

    fn validate_templates(&self, active: &ActivePolicy) -> Result<Verdict, Unanswered> {
        let all = self.templates.get_or_init(|| {
            self.admission.templates_after_injection(self.admitted, &self.namespace)
        });
        let all =
            all.as_ref().map_err(|cause| Unanswered { cause: printable(cause), retry_at: None })?;
        let selector = &active.policy.spec.selectors.pod_selector;
        let mut verdicts = Vec::new();
        for template in all.iter().filter(|each| selector.matches(&each.pod.view.metadata.labels)) {
            let verdict = self.call(Hook::Validate, active, |instance| {
                instance.validate(self.pod_review(&template.pod))
            })?;
            verdicts.push((template, verdict));
        }
        Ok(templates::combined(verdicts))
    }
}

/// `again` is what the plugin makes of its own `result`.
fn check_is_settled(result: &Value, again: Result<Value, String>) -> Result<(), Problem> {
    let again = again.map_err(|reason| format!("it refuses its own result: {reason}"))?;
    match changes::describe(result, &again).first() {
        Some(line) => Err(format!("its patch is not idempotent: asked again, it {line}")),
        None => Ok(()),
    }
}
