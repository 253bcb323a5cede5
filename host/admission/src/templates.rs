//! The pods that an object's templates would give, and what a pod validator says of them.

use berth_objects::Defaults;
use berth_sandbox::contract::admission::Verdict;
use serde_json::{Value, json};

use crate::cluster_state::Namespace;
use crate::{Admission, Admitted, Notes, Stage};

const MAX_TEMPLATES: usize = 64;
const MAX_PATH_CHARS: usize = 300;

pub(crate) struct Template {
    /// Within its object.
    pub path: String,
    pub pod: Admitted,
}

impl Admission<'_> {
    /// With the changes of every policy.
    pub(crate) fn templates_after_injection(
        &self,
        owner: &Admitted,
        namespace: &Namespace,
    ) -> Result<Vec<Template>, String> {
        let rehearsal = Admission { dry_run: true, notes: Notes::Discarded, ..self.clone() };
        let mut all = templates_of(owner, namespace)?;
        for template in &mut all {
            rehearsal.pass(Stage::Mutate, &mut template.pod);
        }
        Ok(all)
    }
}

/// With only the namespace's defaults.
pub(crate) fn templates_of(
    owner: &Admitted,
    namespace: &Namespace,
) -> Result<Vec<Template>, String> {
    let mut found = Vec::new();
    for (field, value) in owner.object.as_object().into_iter().flatten() {
        if field != "metadata" && field != "status" {
            find(field, value, &mut found);
        }
    }
    if found.len() > MAX_TEMPLATES {
        return Err(format!(
            "it has {} pod templates, and the limit is {MAX_TEMPLATES}",
            found.len()
        ));
    }
    let read = |(path, template): (String, &Value)| {
        let pod =
            new_pod(owner, template, namespace).map_err(|problem| format!("{path}: {problem}"))?;
        Ok(Template { path, pod })
    };
    found.into_iter().map(read).collect()
}

/// Whatever has `spec.containers` is a template, so that no custom kind needs describing.
fn find<'a>(path: &str, value: &'a Value, found: &mut Vec<(String, &'a Value)>) {
    match value {
        _ if value["spec"]["containers"][0].is_object() => found.push((path.into(), value)),
        Value::Object(fields) => {
            for (name, field) in fields {
                find(&format!("{path:.MAX_PATH_CHARS$}.{name:.MAX_PATH_CHARS$}"), field, found);
            }
        }
        Value::Array(items) => {
            for (at, item) in items.iter().enumerate() {
                find(&format!("{path:.MAX_PATH_CHARS$}[{at}]"), item, found);
            }
        }
        _ => {}
    }
}

fn new_pod(owner: &Admitted, template: &Value, namespace: &Namespace) -> Result<Admitted, String> {
    let name = owner.view.metadata.name_or_prefix();
    let mut metadata = json!({
        "generateName": format!("{name}-"),
        "namespace": owner.view.metadata.namespace(),
        "ownerReferences": [{"apiVersion": owner.object["apiVersion"], "kind": owner.request.kind, "name": name, "controller": true}],
    });
    for field in ["labels", "annotations"] {
        if template["metadata"][field].is_object() {
            metadata[field] = template["metadata"][field].clone();
        }
    }
    let read = |pod: Value| Admitted::as_is(pod).map_err(|error| error.to_string());
    let pod = read(
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}),
    )?;
    let defaults = Defaults {
        range: &namespace.limits.container,
        runtime_classes: &Default::default(),
        priority_classes: &Default::default(),
    };
    defaults.completed(&pod.object, &pod.view)?.map_or(Ok(pod), read)
}

/// One verdict for the object, in which each fault names its template.
pub(crate) fn combined(verdicts: Vec<(&Template, Verdict)>) -> Verdict {
    let (mut warnings, mut faults) = (Vec::new(), Vec::new());
    for (Template { path, pod }, verdict) in verdicts {
        if let Some(refusal) = pod.refusal() {
            warnings.push(format!("{path}: its pods would not be admitted: {refusal}"));
        }
        match verdict {
            Verdict::Allow => {}
            Verdict::Warn(warning) => warnings.push(format!("{path}: {warning}")),
            Verdict::Refuse(reason) => {
                faults.extend(reason.split("; ").map(|fault| format!("{path}: {fault}")))
            }
        }
    }
    if !faults.is_empty() {
        Verdict::Refuse(faults.join("; "))
    } else if !warnings.is_empty() {
        Verdict::Warn(warnings.join("; "))
    } else {
        Verdict::Allow
    }
}
