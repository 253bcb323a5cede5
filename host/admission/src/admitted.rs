//! A pod or another object on its way through admission, and what has been done to it.

use std::sync::Arc;

use berth_engine::PolicyRef;
use berth_objects::{FieldError, PodView, check_depth, decode};
use berth_sandbox::contract::admission::{Change, Sizing};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::bounds::Bounds;
use crate::json::{Problem, check_size};
use crate::{Request, inject, size};

/// Stands for a policy's name in the steps that berth takes by itself.
pub const HOST: &str = "(berth)";

#[derive(Clone, Debug)]
pub struct Admitted {
    /// In a deletion, the stored object.
    pub object: Value,
    /// For anything but a pod it has only the metadata.
    pub view: PodView,
    pub request: Arc<Request>,
    pub steps: Vec<HookStep>,
    /// Whether it passed berth's checks, so that a change must leave it passing them.
    is_checked: bool,
}

/// What one hook of one policy did.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HookStep {
    #[serde(flatten)]
    pub by: PolicyRef,
    pub hook: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<String>,
    /// Sizes that were only recommended, or that could not be given.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub advice: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
    /// Set by the plugin, or by its failure under `failurePolicy: Fail`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refusal: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
    /// What a policy that only records would have done.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recorded: Option<String>,
    /// The PolicyException that kept the hook from being asked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exception: Option<String>,
}

impl HookStep {
    /// By a ClusterPolicy or by berth itself. Only a team's policy has a namespace in its id.
    pub(crate) fn is_a_change_by_the_platform(&self) -> bool {
        !self.changes.is_empty() && !self.by.policy.contains('/')
    }

    pub(crate) fn by_berth(hook: &str) -> Self {
        Self::new(PolicyRef { policy: HOST.into(), sha256: "".into() }, hook)
    }

    pub(crate) fn new(by: PolicyRef, hook: &str) -> Self {
        Self {
            by,
            hook: hook.into(),
            changes: Vec::new(),
            advice: Vec::new(),
            warning: None,
            refusal: None,
            failure: None,
            recorded: None,
            exception: None,
        }
    }
}

impl Admitted {
    /// A pod that a person wrote, with their slips named.
    pub fn checked(pod: Value) -> Result<Self, FieldError> {
        let view = PodView::parse(&pod)?;
        Ok(Self { object: pod, view, request: Arc::default(), steps: Vec::new(), is_checked: true })
    }

    /// A pod that the API server will judge. What berth's checks dislike may be newer than berth.
    pub fn as_is(pod: Value) -> Result<Self, FieldError> {
        Self::new(pod, Request::default())
    }

    /// An object of any kind, which is taken as it is.
    pub fn new(object: Value, request: Request) -> Result<Self, FieldError> {
        check_depth(&object)?;
        let (view, is_checked) = if !request.writes_a_pod() {
            (view_of_metadata(&object)?, false)
        } else if let Ok(view) = PodView::parse(&object) {
            (view, true)
        } else {
            (PodView::read(&object)?.0, false)
        };
        Ok(Self { object, view, request: request.into(), steps: Vec::new(), is_checked })
    }

    pub fn writes_a_pod(&self) -> bool {
        self.request.writes_a_pod()
    }

    /// Empty if its kind has none.
    pub fn namespace(&self) -> &str {
        if self.request.is_namespaced { self.view.metadata.namespace() } else { "" }
    }

    /// `Kind/name` of a pod's owner, or of any other object itself.
    pub fn workload(&self) -> String {
        if self.request.is_for("Pod") {
            self.view.metadata.workload()
        } else {
            format!("{}/{}", self.request.kind, self.view.metadata.name_or_prefix())
        }
    }

    /// The same request with a changed object, and no steps.
    pub(crate) fn with(&self, object: Value, view: PodView) -> Self {
        Self {
            object,
            view,
            request: self.request.clone(),
            steps: Vec::new(),
            is_checked: self.is_checked,
        }
    }

    /// The view of this object after a change.
    pub(crate) fn view_of(&self, changed: &Value) -> Result<PodView, Problem> {
        let what = if self.writes_a_pod() { "a pod" } else { "an object" };
        check_size(what, changed.to_string().len())?;
        if !self.writes_a_pod() {
            let view = check_depth(changed).and_then(|()| view_of_metadata(changed));
            return view.map_err(|error| format!("it leaves an invalid object: {error}"));
        }
        let view = if self.is_checked {
            PodView::parse(changed)
        } else {
            check_depth(changed).and_then(|()| Ok(PodView::read(changed)?.0))
        };
        view.map_err(|error| format!("it leaves an invalid pod: {error}"))
    }

    /// The pod after these answers, in a namespace without bounds. The fuzzer has no plugin to give them.
    #[doc(hidden)]
    pub fn with_answers(
        &self,
        changes: Vec<Change>,
        sizings: Vec<Sizing>,
    ) -> Result<Value, Problem> {
        let mut pod = self.object.clone();
        inject::apply(&mut pod, changes, &[], |_| false)?;
        let bounds = Bounds { limits: Default::default(), rooms: Vec::new(), qos: self.view.qos() };
        let view = self.view_of(&pod)?;
        size::apply(&mut pod, &view, sizings, &bounds)?;
        self.view_of(&pod).map(|_| pod)
    }

    /// Names each policy that turned the object away, with its reason.
    pub fn refusal(&self) -> Option<String> {
        let each = self.steps.iter().filter_map(|step| {
            let verb = if step.failure.is_some() { "failed" } else { "refused it" };
            match (&*step.by.policy, step.refusal.as_ref()?) {
                (HOST, reason) => Some(reason.clone()),
                (policy, reason) => Some(format!("policy {policy} {verb}: {reason}")),
            }
        });
        each.reduce(|all, next| format!("{all}; {next}"))
    }

    /// What the requester should hear although the object was admitted.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let heard =
            self.steps.iter().filter(|step| step.refusal.is_none() && step.recorded.is_none());
        heard.filter_map(|step| match (&*step.by.policy, &step.failure, &step.warning) {
            (policy, Some(cause), _) => Some(format!("policy {policy} was ignored: {cause}")),
            (HOST, _, warning) => warning.clone(),
            (policy, _, warning) => Some(format!("policy {policy}: {}", warning.as_ref()?)),
        })
    }
}

fn view_of_metadata(object: &Value) -> Result<PodView, FieldError> {
    let metadata = decode(&object["metadata"]).map_err(|error| error.under("metadata"))?;
    Ok(PodView { metadata, spec: Default::default() })
}
