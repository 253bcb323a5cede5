//! `admission.k8s.io/v1`: a review in, a review out.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use berth_objects::json::{given, items, text};
use berth_objects::{DEFAULT_NAMESPACE, FieldError, decode};
use berth_policy::PolicySet;
use berth_policy_kinds::Operation;
use berth_sandbox::Hook;
use serde_json::{Value, json};

use crate::{Admission, Admitted, HookStep, Notes, Request, Requester, Stage, tenancy};

const API_VERSION: &str = "admission.k8s.io/v1";
/// A kubelet creates only mirrors of static pods, which run whatever the API server says.
pub const NODES_GROUP: &str = "system:nodes";
/// In the API server's audit log, what the policies that only record would have done.
pub const RECORDED_KEY: &str = "recorded";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Mutate,
    Validate,
}

impl Phase {
    pub fn stage(self) -> Stage {
        if self == Self::Mutate { Stage::Mutate } else { Stage::Validate }
    }

    pub fn name(self) -> &'static str {
        if self == Self::Mutate { "mutate" } else { "validate" }
    }
}

pub struct Review {
    uid: String,
    phase: Phase,
    /// Empty for a kind that has none.
    pub namespace: String,
    pub requester: Requester,
    pub dry_run: bool,
    /// `None` if there is nothing for the policies to look at.
    pub subject: Option<Admitted>,
}

/// Returns its request. An error means that this is no review, so that there is nobody to answer.
pub fn read_review(body: &[u8]) -> Result<Value, FieldError> {
    let mut review: Value = serde_json::from_slice(body).map_err(|error| {
        let is_deep = error.to_string().starts_with("recursion limit");
        FieldError::new(
            "",
            if is_deep {
                "the body is nested too deep".into()
            } else {
                format!("the body is not JSON: {error}")
            },
        )
    })?;
    if review["apiVersion"] != API_VERSION || review["kind"] != "AdmissionReview" {
        return Err(FieldError::new("", format!("send an AdmissionReview of {API_VERSION}")));
    }
    match ["uid", "operation"].into_iter().find(|field| given(&review["request"][field]).is_none())
    {
        Some(field) => Err(FieldError::new(format!("request.{field}"), "is required, as text")),
        None => Ok(review["request"].take()),
    }
}

pub fn refuse(response: &mut Value, message: &str) {
    response["allowed"] = false.into();
    response["status"] = json!({"code": 403, "reason": "Forbidden", "message": message});
}

/// Has the response turn `before` into `after`.
pub fn add_patch(response: &mut Value, before: &Value, after: &Value) {
    let patch = json_patch::diff(before, after);
    if !patch.is_empty() {
        response["patchType"] = "JSONPatch".into();
        response["patch"] = STANDARD.encode(json!(patch).to_string()).into();
    }
}

pub fn review_of(response: Value) -> Value {
    json!({"apiVersion": API_VERSION, "kind": "AdmissionReview", "response": response})
}

impl Review {
    pub fn parse(phase: Phase, body: &[u8]) -> Result<Self, FieldError> {
        let mut details = read_review(body)?;
        let mut take = |field: &str| {
            details.as_object_mut().and_then(|own| own.remove(field)).unwrap_or_default()
        };
        let (uid, object, old) = (text(&take("uid")), take("object"), take("oldObject"));
        let user = &details["userInfo"];
        let requester = Requester {
            name: text(&user["username"]),
            groups: items(&user["groups"]).map(text).collect(),
        };
        let mut request = Request {
            group: text(&details["kind"]["group"]),
            kind: text(&details["kind"]["kind"]),
            ..Request::default()
        };
        let namespace =
            match given(&details["namespace"]).or(given(&object["metadata"]["namespace"])) {
                // A request about a Namespace names it as its own.
                _ if request.is_for("Namespace") => String::new(),
                None if request.is_for("Pod") => DEFAULT_NAMESPACE.into(),
                given => given.unwrap_or_default(),
            };
        let review = Self {
            uid,
            phase,
            namespace,
            requester,
            dry_run: details["dryRun"] == true,
            subject: None,
        };
        let Ok(operation) = decode(&details["operation"]) else { return Ok(review) };
        let may_be_changed = operation != Operation::Delete;
        let is_from_a_kubelet = review.requester.groups.iter().any(|group| group == NODES_GROUP);
        if is_from_a_kubelet
            || request.kind.is_empty()
            || (phase == Phase::Mutate && !may_be_changed)
        {
            return Ok(review);
        }
        let (field, object) = match operation {
            Operation::Create => ("object", object),
            Operation::Update => {
                request.old = review.in_its_namespace("oldObject", old, &request)?;
                ("object", object)
            }
            Operation::Delete => ("oldObject", old),
        };
        let object = review.in_its_namespace(field, object, &request)?;
        let request =
            Request { operation, is_namespaced: !review.namespace.is_empty(), details, ..request };
        let subject = Admitted::new(object, request)
            .map_err(|error| error.under(&format!("request.{field}")))?;
        Ok(Self { subject: Some(subject), ..review })
    }

    fn in_its_namespace(
        &self,
        field: &str,
        mut object: Value,
        request: &Request,
    ) -> Result<Value, FieldError> {
        let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) else {
            let problem = format!("must be a {:.63}, with metadata", request.kind);
            return Err(FieldError::new(format!("request.{field}"), problem));
        };
        if !self.namespace.is_empty() {
            metadata.insert("namespace".into(), self.namespace.as_str().into());
        }
        Ok(object)
    }

    /// `admission` gives the policies and surroundings; the rest comes from the review.
    pub fn answer(self, admission: &Admission) -> Value {
        let mut response = json!({"uid": self.uid, "allowed": true});
        let Some(mut admitted) = self.subject else { return review_of(response) };
        let admission = Admission {
            requester: self.requester,
            dry_run: self.dry_run,
            notes: Notes::in_review(&admitted.object),
            ..admission.clone()
        };
        let (before, request) = (admitted.object.clone(), admitted.request.clone());
        let is_update = request.operation == Operation::Update;
        if is_update && admitted.writes_a_pod() {
            // An update is no new pod, for a tally or a replay.
            admitted = admission.with_canaries(self.phase.stage(), &admitted, false);
        } else {
            admission.run(self.phase.stage(), &mut admitted);
        }
        if self.phase == Phase::Validate {
            let as_created = || Request {
                operation: Operation::Create,
                old: Value::Null,
                details: Value::Null,
                ..Request::clone(&request)
            };
            let old =
                is_update.then(|| Admitted::new(request.old.clone(), as_created()).ok()).flatten();
            if let Some(old) = old.as_ref().filter(|_| admitted.refusal().is_some()) {
                let rehearsal = Admission { dry_run: true, ..admission.clone() };
                excuse(
                    &mut admitted,
                    &rehearsal.with_canaries(Stage::Validate, old, false),
                    admission.policies,
                );
            }
            if admitted.writes_a_pod() {
                tenancy::require_berth(
                    &admission,
                    &mut admitted,
                    old.as_ref().map(|old| &old.view),
                );
            }
        }
        match admitted.refusal() {
            Some(message) => refuse(&mut response, &message),
            None => add_patch(&mut response, &before, &admitted.object),
        }
        response["warnings"] = admitted.warnings().collect();
        let recorded = admitted.steps.iter().filter_map(|step| {
            Some(format!("policy {} {}", step.by.policy, step.recorded.as_ref()?))
        });
        if let Some(recorded) = recorded.reduce(|all, next| format!("{all}; {next}")) {
            response["auditAnnotations"] = json!({RECORDED_KEY: recorded});
        }
        review_of(response)
    }
}

/// A pod or a template that is older than a rule can still be changed in ways that make nothing worse.
fn excuse(new: &mut Admitted, old: &Admitted, policies: &PolicySet) {
    // A rule about an operation sees the old object, and draws the line itself.
    let judges_updates = |step: &HookStep| {
        let active = policies.get(&step.by.policy).filter(|own| own.reference == step.by);
        let active = active.or(policies.candidate(&step.by.policy).map(|each| &each.active));
        active.is_some_and(|own| {
            own.has(Hook::ValidateObject) && !own.policy.spec.selectors.kinds.is_empty()
        })
    };
    for step in new.steps.iter_mut().filter(|step| step.failure.is_none() && !judges_updates(step))
    {
        let before = old
            .steps
            .iter()
            .filter(|each| each.by == step.by)
            .find_map(|each| each.refusal.as_deref());
        // A reason that was cut may hide a new fault.
        let is_no_worse = |(now, before): (&str, &str)| {
            now.len() < 1000
                && now.split("; ").all(|fault| before.split("; ").any(|old| old == fault))
        };
        if step.refusal.as_deref().zip(before).is_some_and(is_no_worse) {
            step.warning = step.refusal.take();
        }
    }
}
