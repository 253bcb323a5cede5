//! One-line rules in the Common Expression Language.

mod admission;
mod placement;

use berth_expressions::Dialect;
use berth_sdk::{
    Context, Json, Mutate, Needs, Node, Nodes, ObjectReview, Patch, Place, Plugin, Pod, Score,
    ValidateObject, Verdict,
};
use serde::Deserialize;

use crate::admission::{Admission, Named, OnError, WrittenMutation, WrittenValidation};
use crate::placement::{Candidate, Placement, WrittenFilter};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Settings {
    filter: Vec<WrittenFilter>,
    score: Option<String>,
    validate: Vec<WrittenValidation>,
    mutate: Vec<WrittenMutation>,
    variables: Vec<Named>,
    params: Json,
    conditions: Vec<Named>,
    on_error: OnError,
    dialect: Option<Dialect>,
}

pub struct Rules {
    placement: Placement,
    admission: Admission,
}

impl Plugin for Rules {
    type Settings = Settings;

    fn new(settings: Settings) -> Result<Self, String> {
        let placement = Placement::compile(&settings.filter, settings.score.as_deref())?;
        let admission = Admission::compile(&settings)?;
        if placement.is_idle() && !admission.validates() && !admission.mutates() {
            return Err("give a filter, a score, a validate rule or a mutate rule".into());
        }
        Ok(Self { placement, admission })
    }

    fn needs(&self) -> Needs {
        let mut idle_hooks = Vec::new();
        if self.placement.is_idle() {
            idle_hooks.push("place".into());
        }
        if !self.admission.mutates() {
            idle_hooks.push("mutate".into());
        }
        if !self.admission.validates() {
            idle_hooks.push("validate-object".into());
        }
        Needs { node_labels: vec!["*".into()], idle_hooks, ..Needs::default() }
    }
}

impl Place for Rules {
    fn score(&self, pod: &Pod, node: &Node) -> Score {
        self.placement.judge_for(pod, 0)(&Candidate::alone(node))
    }

    fn scorer<'a>(
        &'a self,
        context: &Context,
        pod: &'a Pod,
        nodes: &'a Nodes,
    ) -> impl FnMut(&Node) -> Score {
        let now = context.time;
        let judge = self.placement.judge_for(pod, now);
        move |node| {
            let busy_for_ms = nodes.busy_until(node).map(|end| end.saturating_sub(now));
            judge(&Candidate { node, busy_for_ms, revision: nodes.revision(node) })
        }
    }

    fn has_local_scores(&self) -> bool {
        self.placement.is_local()
    }
}

impl Mutate for Rules {
    fn mutate(&self, review: &ObjectReview) -> Result<Option<Patch>, String> {
        self.admission.mutate(review)
    }
}

impl ValidateObject for Rules {
    fn validate_object(&self, review: &ObjectReview) -> Verdict {
        self.admission.validate(review)
    }
}

berth_sdk::export!(Rules: Place, Mutate, ValidateObject);

#[cfg(test)]
fn rules(settings: Json) -> Result<Rules, String> {
    Rules::from_json(&settings.to_string())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn hooks_without_rules_are_idle() {
        let idle = |settings| rules(settings).unwrap().needs().idle_hooks;
        assert_eq!(idle(json!({"score": "1"})), ["mutate", "validate-object"]);
        assert_eq!(idle(json!({"validate": [{"expression": "true"}]})), ["place", "mutate"]);
        assert_eq!(idle(json!({"mutate": [{"expression": "{}"}]})), ["place", "validate-object"]);
    }

    #[test]
    fn slips_fail_at_load() {
        let validate = |expression| json!({"validate": [{"expression": expression}]});
        let named = |name, expression| json!({"name": name, "expression": expression});
        for (settings, error) in [
            (json!({}), "give a filter"),
            (json!({"score": "1 +"}), "score: "),
            (json!({"score": "[100][0] * node.freeCpu"}), "write double(x)"),
            (json!({"score": "nod.cpu"}), "no variable nod"),
            (json!({"score": "node.freeCPU"}), "node has no field freeCPU"),
            (
                validate("object.spec.containers.all(c, c.image.endswith('1'))"),
                "no function endswith",
            ),
            (validate("pod.cpu > 1"), "validate[0]: there is no variable pod"),
            (validate("request.usr == 'a'"), "request has no field usr"),
            (validate("variables.a"), "there is no variables.a"),
            (validate("authorizer.path('/').check('get').allowed()"), "there is no authorizer"),
            (
                json!({"validate": [{"expression": "true", "messageExpression": "'a' +"}]}),
                "validate[0].messageExpression: line 1",
            ),
            (
                json!({"variables": [named("a", "variables.b"), named("b", "1")]}),
                "variables[0]: there is no variables.b; define it before",
            ),
            (json!({"variables": [named("a", "1"), named("a", "2")]}), "variables[1].name: "),
            (json!({"variables": [named("a-b", "1")]}), "variables[0].name: "),
            (json!({"conditions": [named("a", "objekt")]}), "conditions[0]: "),
            (json!({"mutate": [{"expression": "[JSONPatch{opp: 'add'}]"}]}), "no field opp"),
            (json!({"mutate": [{"expression": "{}", "when": "("}]}), "mutate[0].when: "),
            (json!({"onError": "Skip"}), "expected `Refuse` or `Ignore`"),
        ] {
            let problem = rules(settings).err().unwrap();
            assert!(problem.contains(error), "{problem}");
        }
    }
}
