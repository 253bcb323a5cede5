//! `admission.k8s.io/v1`: a review in, a review out.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use berth_objects::json::{given, items, text};
use berth_objects::{DEFAULT_NAMESPACE, FieldError};
use serde_json::{Value, json};

use crate::{Admission, Admitted, Notes, Requester, Stage, tenancy};

const API_VERSION: &str = "admission.k8s.io/v1";
/// A kubelet creates only mirrors of static pods, which run whatever the API server says.
pub const NODES_GROUP: &str = "system:nodes";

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
    pub namespace: String,
    pub requester: Requester,
    pub dry_run: bool,
    /// `None` if there is nothing for the policies to look at.
    pub pod: Option<Admitted>,
    /// Before an update.
    old: Option<Admitted>,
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
        let request = &mut read_review(body)?;
        let (uid, operation) = (text(&request["uid"]), text(&request["operation"]));
        let namespace = given(&request["namespace"])
            .or(given(&request["object"]["metadata"]["namespace"]))
            .unwrap_or(DEFAULT_NAMESPACE.into());
        let user = &request["userInfo"];
        let requester = Requester {
            name: text(&user["username"]),
            groups: items(&user["groups"]).map(text).collect(),
        };
        let is_pod = request["kind"]["kind"] == "Pod" && text(&request["kind"]["group"]).is_empty();
        // Nearly all of a pod is immutable, so an update is judged and never changed.
        let is_update = operation == "UPDATE" && phase == Phase::Validate;
        let is_ours = is_pod
            && (operation == "CREATE" || is_update)
            && !requester.groups.iter().any(|group| group == NODES_GROUP);
        let dry_run = request["dryRun"] == true;
        let mut read = |field: &str| {
            let mut pod = request[field].take();
            let place = format!("request.{field}");
            let Some(metadata) = pod.get_mut("metadata").and_then(Value::as_object_mut) else {
                return Err(FieldError::new(place, "must be a Pod, with metadata"));
            };
            metadata.insert("namespace".into(), namespace.as_str().into());
            Admitted::as_is(pod).map_err(|error| error.under(&place))
        };
        let pod = is_ours.then(|| read("object")).transpose()?;
        let old = (is_ours && is_update).then(|| read("oldObject")).transpose()?;
        Ok(Self { uid, phase, namespace, requester, dry_run, pod, old })
    }

    /// `admission` gives the policies and surroundings; the rest comes from the review.
    pub fn answer(self, admission: &Admission) -> Value {
        let mut response = json!({"uid": self.uid, "allowed": true});
        if let Some(mut admitted) = self.pod {
            let notes = Notes::in_review(&admitted.pod);
            let admission = Admission {
                requester: self.requester,
                dry_run: self.dry_run,
                notes,
                ..admission.clone()
            };
            let before = admitted.pod.clone();
            let mut old = self.old;
            match old {
                None => admission.run(self.phase.stage(), &mut admitted),
                // An update is no new pod, for a tally or a replay.
                Some(_) => admitted = admission.with_canaries(Stage::Validate, &admitted, false),
            }
            if let Some(old) = old.as_mut().filter(|_| admitted.refusal().is_some()) {
                *old = admission.with_canaries(Stage::Validate, old, false);
                excuse(&mut admitted, old);
            }
            if self.phase == Phase::Validate {
                tenancy::require_berth(
                    &admission,
                    &mut admitted,
                    old.as_ref().map(|old| &old.view),
                );
            }
            match admitted.refusal() {
                Some(message) => refuse(&mut response, &message),
                None => add_patch(&mut response, &before, &admitted.pod),
            }
            response["warnings"] = admitted.warnings().collect();
        }
        review_of(response)
    }
}

/// A pod that is older than a rule can still be changed in ways that make nothing worse.
fn excuse(new: &mut Admitted, old: &Admitted) {
    for step in new.steps.iter_mut().filter(|step| step.failure.is_none()) {
        let before = old
            .steps
            .iter()
            .find(|each| each.by == step.by)
            .and_then(|each| each.refusal.as_deref());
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
