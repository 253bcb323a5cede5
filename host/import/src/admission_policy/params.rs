//! Finds the objects that a binding's `paramRef` names, to copy them into settings.

use berth_engine::Labels;
use berth_files::InputError;
use berth_objects::{LabelSelector, decode};
use serde::Deserialize;
use serde_json::{Value, json};

use super::kinds::KnownKinds;
use super::positions;
use crate::draft::without_empty_fields;
use crate::foreign::Foreign;

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct ParamKind {
    api_version: String,
    kind: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct ParamRef {
    name: Option<String>,
    namespace: Option<String>,
    selector: Option<LabelSelector>,
    parameter_not_found_action: Option<String>,
}

#[derive(Default)]
pub(super) struct Param {
    /// Null where the binding has no params.
    pub object: Value,
    /// The namespace whose objects it is for, unless it is for all.
    pub only_for: Option<String>,
    /// Sets its ClusterPolicy's name apart from those of the binding's other params.
    pub suffix: String,
}

/// Returns none, with a note, if the binding at `at` cannot be carried over.
pub(super) fn select(
    kind: Option<&ParamKind>,
    at: usize,
    all: &mut [Foreign],
    known: &KnownKinds,
) -> Result<Vec<Param>, InputError> {
    let (Some(kind), Some(reference)) = (kind, all[at].take::<ParamRef>("paramRef")?) else {
        return Ok(vec![Param::default()]);
    };
    if reference.name.is_some() == reference.selector.is_some() {
        return Err(all[at].error("spec.paramRef: give either a name or a selector"));
    }
    if kind.api_version == "v1" && kind.kind == "Secret" {
        all[at].leave_out("its params are Secrets, which a policy would show to all who read it");
        return Ok(Vec::new());
    }
    let found = positions(all, |own| kind.is_of(own) && reference.selects(own));
    if found.is_empty() {
        all[at].leave_out(format_args!("the input has no {} that its paramRef names", kind.kind));
    }
    let mut params = Vec::new();
    for &each in &found {
        let source = &mut all[each];
        let mut param =
            Param { object: without_bookkeeping(source.use_whole()), ..Param::default() };
        // Kubernetes then looks in the namespace of each object that it judges.
        if reference.namespace.is_none() && kind.is_namespaced(&param.object, known) {
            param.suffix += &format!("-{}", source.namespace);
            param.only_for = Some(source.namespace.clone());
        }
        if reference.selector.is_some() && found.len() > 1 {
            param.suffix += &format!("-{}", source.name);
        }
        params.push(param);
    }
    let is_by_namespace = params.iter().any(|param| param.only_for.is_some());
    if is_by_namespace && reference.parameter_not_found_action.as_deref() != Some("Allow") {
        all[at].note("objects in a namespace that has no params in the input are not refused");
    }
    Ok(params)
}

impl ParamKind {
    fn is_of(&self, object: &Foreign) -> bool {
        object.kind == self.kind && object.whole()["apiVersion"] == *self.api_version
    }

    fn is_namespaced(&self, object: &Value, known: &KnownKinds) -> bool {
        let group = self.api_version.split_once('/').map_or("", |(group, _)| group);
        match known.iter().find(|own| own.group == group && own.kind == self.kind) {
            Some(own) => own.is_namespaced,
            None => object["metadata"]["namespace"].is_string(),
        }
    }
}

impl ParamRef {
    fn selects(&self, object: &Foreign) -> bool {
        let labels: Labels = decode(&object.whole()["metadata"]["labels"]).unwrap_or_default();
        self.namespace.as_ref().is_none_or(|namespace| *namespace == object.namespace)
            && self.name.as_ref().is_none_or(|name| *name == object.name)
            && self.selector.as_ref().is_none_or(|selector| selector.matches(&labels))
    }
}

/// Drops what the API server and kubectl keep, so that importing twice gives the same.
fn without_bookkeeping(object: &Value) -> Value {
    let metadata = &object["metadata"];
    let mut annotations = metadata["annotations"].as_object().cloned().unwrap_or_default();
    annotations.remove(LAST_APPLIED);
    let mut copy = object.clone();
    copy["metadata"] = without_empty_fields(json!({
        "name": metadata["name"],
        "namespace": metadata["namespace"],
        "labels": metadata["labels"],
        "annotations": annotations,
    }));
    copy
}
