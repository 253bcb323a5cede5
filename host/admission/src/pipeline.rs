//! Takes one pod through every policy that matches it.

use berth_engine::{Labels, PolicyRef, Timestamp};
use berth_objects::{FailurePolicy, FieldError, Namespaces, PodView};
use berth_policy::{ActivePolicy, PolicySet, Subject};
use berth_sandbox::wit::admission::Review;
use berth_sandbox::wit::size::Bounds;
use berth_sandbox::wit::validate::Verdict;
use berth_sandbox::{Failure, Hook, Instance, printable};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::json::{Problem, check_size};
use crate::review::review;
use crate::{inject, size};

/// Everything but the pod that admission depends on.
pub struct Admission<'a> {
    pub policies: &'a PolicySet,
    pub namespaces: &'a Namespaces,
    pub requester: &'a str,
    pub dry_run: bool,
    pub time: Timestamp,
    pub seed: u64,
}

#[derive(Debug)]
pub struct Admitted {
    pub pod: Value,
    pub view: PodView,
    pub steps: Vec<Step>,
}

/// What one hook of one policy did.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    #[serde(flatten)]
    pub by: PolicyRef,
    pub hook: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
    /// Set by the plugin, or by its failure under `failurePolicy: Fail`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refusal: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
}

enum Answer {
    Unchanged,
    Changed(Box<(Value, PodView)>, Vec<String>),
    Warned(String),
    Refused(String),
}

impl Admitted {
    /// Names each policy that turned the pod away, with its reason.
    pub fn refusal(&self) -> Option<String> {
        let each = self.steps.iter().filter_map(|step| {
            let verb = if step.failure.is_some() { "failed" } else { "refused it" };
            Some(format!("policy {} {verb}: {}", step.by.policy, step.refusal.as_ref()?))
        });
        each.reduce(|all, next| format!("{all}; {next}"))
    }

    /// What the requester should hear although the pod was admitted.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.steps.iter().filter(|step| step.refusal.is_none()).filter_map(|step| {
            let policy = &step.by.policy;
            let ignored =
                step.failure.as_ref().map(|cause| format!("policy {policy} was ignored: {cause}"));
            ignored.or_else(|| Some(format!("policy {policy}: {}", step.warning.as_ref()?)))
        })
    }
}

impl Admission<'_> {
    /// A refusal is an ordinary result. An error means that the pod was not valid to begin with.
    pub fn admit(&self, pod: Value) -> Result<Admitted, FieldError> {
        let mut admitted = Admitted { view: PodView::parse(&pod)?, pod, steps: Vec::new() };
        let namespace = admitted.view.metadata.namespace().to_owned();
        let namespace_labels = self.namespaces.labels(&namespace);
        for hook in [Hook::Inject, Hook::Size, Hook::Validate] {
            let first = admitted.steps.len();
            // A label that one policy adds can bring in another, even an earlier one.
            loop {
                let labels = admitted.view.metadata.labels.clone();
                let has_run = |active: &ActivePolicy| {
                    admitted.steps[first..]
                        .iter()
                        .any(|step| step.by.policy == active.reference.policy)
                };
                let mut matching =
                    self.policies.matching(hook, &namespace, &namespace_labels, &labels);
                let Some(active) = matching.find(|active| !has_run(active)) else { break };
                let step = self.step(hook, active, &namespace_labels, &mut admitted);
                // Every validator has its say, so that one try shows all that is wrong.
                let ends_here =
                    step.refusal.is_some() && (hook != Hook::Validate || active.plugin().is_none());
                admitted.steps.push(step);
                if ends_here {
                    return Ok(admitted);
                }
            }
        }
        Ok(admitted)
    }

    fn step(
        &self,
        hook: Hook,
        active: &ActivePolicy,
        namespace_labels: &Labels,
        admitted: &mut Admitted,
    ) -> Step {
        let review = review(self, namespace_labels, &admitted.pod, &admitted.view);
        let subject = Subject { hook, namespace: &review.namespace, workload: &review.workload };
        let answer = active.call_fresh(subject, self.time, |instance| {
            let answer = ask(hook, instance, &review, admitted)?;
            if let (Answer::Changed(changed, _), Some(_)) = (&answer, &active.policy.namespace) {
                self.check_platform_policies_hold(namespace_labels, &admitted.view, &changed.1)?;
            }
            Ok(answer)
        });
        let mut step = Step {
            by: active.reference.clone(),
            hook: hook.name().into(),
            changes: Vec::new(),
            warning: None,
            refusal: None,
            failure: None,
        };
        match answer {
            Ok(Answer::Unchanged) => {}
            Ok(Answer::Changed(changed, lines)) => {
                (admitted.pod, admitted.view) = *changed;
                step.changes = lines.iter().map(|line| printable(line)).collect();
            }
            Ok(Answer::Warned(warning)) => step.warning = Some(printable(&warning)),
            Ok(Answer::Refused(reason)) => step.refusal = Some(printable(&reason)),
            Err(unanswered) => {
                let fails = active.policy.spec.failure_policy == FailurePolicy::Fail;
                step.refusal = fails.then(|| unanswered.cause.clone());
                step.failure = Some(unanswered.cause);
            }
        }
        step
    }

    fn check_platform_policies_hold(
        &self,
        namespace_labels: &Labels,
        before: &PodView,
        after: &PodView,
    ) -> Result<(), Failure> {
        let mut platform =
            self.policies.iter().map(|each| &each.policy).filter(|p| p.namespace.is_none());
        let moved = platform.find(|policy| {
            let matches = |PodView { metadata, .. }: &PodView| {
                policy.matches(metadata.namespace(), namespace_labels, &metadata.labels)
            };
            matches(before) != matches(after)
        });
        moved.map_or(Ok(()), |policy| {
            Err(Failure::bad_answer(format!(
                "its labels change whether policy {} applies",
                policy.name
            )))
        })
    }
}

fn ask(
    hook: Hook,
    instance: &mut Instance,
    review: &Review,
    now: &Admitted,
) -> Result<Answer, Failure> {
    let refused = |reason| Ok(Answer::Refused(reason));
    match hook {
        Hook::Inject => instance.inject(review)?.map_or_else(refused, |changes| {
            edit(&now.pod, |pod| inject::apply(pod, changes)).map_err(Failure::bad_answer)
        }),
        Hook::Size => {
            let unbounded =
                Bounds { min: vec![], max: vec![], max_ratio: vec![], largest_node: vec![] };
            instance.size(review, &[], &unbounded)?.map_or_else(refused, |sizings| {
                edit(&now.pod, |pod| size::apply(pod, &now.view, sizings))
                    .map_err(Failure::bad_answer)
            })
        }
        _ => Ok(match instance.validate(review)? {
            Verdict::Allow => Answer::Unchanged,
            Verdict::Warn(warning) => Answer::Warned(warning),
            Verdict::Refuse(reason) => Answer::Refused(reason),
        }),
    }
}

/// Works on a copy, so that an answer is applied whole or not at all.
fn edit(
    pod: &Value,
    apply: impl FnOnce(&mut Value) -> Result<Vec<String>, Problem>,
) -> Result<Answer, Problem> {
    let mut pod = pod.clone();
    let lines = apply(&mut pod)?;
    if lines.is_empty() {
        return Ok(Answer::Unchanged);
    }
    let view =
        PodView::parse(&pod).map_err(|error| format!("it leaves an invalid pod: {error}"))?;
    check_size(pod.to_string().len())?;
    Ok(Answer::Changed(Box::new((pod, view)), lines))
}
