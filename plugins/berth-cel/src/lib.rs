//! One-line rules in the Common Expression Language.

mod expression;
mod variables;

use berth_sdk::{
    Context, Needs, Node, Nodes, Place, Plugin, Pod, Review, Score, Validate, Verdict,
};
use cel::Value;
use serde::Deserialize;

use crate::expression::Expression;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    filter: Vec<Written>,
    score: Option<String>,
    validate: Vec<Written>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    expression: String,
    message: Option<String>,
}

pub struct Rules {
    /// Each with its message.
    filter: Vec<(Expression, String)>,
    score: Option<Expression>,
    validate: Vec<(Expression, String)>,
}

impl Plugin for Rules {
    type Settings = Settings;

    fn new(Settings { filter, score, validate }: Settings) -> Result<Self, String> {
        if filter.is_empty() && score.is_none() && validate.is_empty() {
            return Err("give a filter, a score or a validate rule".into());
        }
        let compile = |field: &str, rules: Vec<Written>, known: &[&str]| {
            let one = |(at, Written { expression, message }): (usize, Written)| {
                let compiled = Expression::compile(&expression, known)
                    .map_err(|problem| format!("{field}[{at}]: {problem}"))?;
                Ok((compiled, message.unwrap_or(format!("it is false that {}", expression.trim()))))
            };
            rules.into_iter().enumerate().map(one).collect::<Result<Vec<_>, String>>()
        };
        let score = score.map(|text| {
            Expression::compile(&text, &variables::OF_PLACEMENT)
                .map_err(|problem| format!("score: {problem}"))
        });
        Ok(Self {
            filter: compile("filter", filter, &variables::OF_PLACEMENT)?,
            score: score.transpose()?,
            validate: compile("validate", validate, &variables::OF_REVIEW)?,
        })
    }

    fn needs(&self) -> Needs {
        let idle = [
            ("place", self.filter.is_empty() && self.score.is_none()),
            ("validate", self.validate.is_empty()),
        ];
        let idle_hooks =
            idle.into_iter().filter(|(_, is_idle)| *is_idle).map(|(hook, _)| hook.into()).collect();
        Needs { node_labels: vec!["*".into()], idle_hooks, ..Needs::default() }
    }
}

/// The message of a rule that is false. One that cannot be worked out counts as false, and says why.
fn objection(
    (expression, message): &(Expression, String),
    context: &cel::Context,
) -> Option<String> {
    match expression.run(context) {
        Ok(Value::Bool(holds)) => (!holds).then(|| message.clone()),
        Ok(other) => Some(format!("{message} (it gives a {}, not true or false)", other.type_of())),
        Err(problem) => Some(format!("{message} ({problem})")),
    }
}

impl Rules {
    fn judge(&self, with_pod: &cel::Context, node: &Node, busy_for_ms: Option<u64>) -> Score {
        let mut context = with_pod.new_inner_scope();
        context.add_variable_from_value("node", variables::node(node, busy_for_ms));
        if let Some(reason) = self.filter.iter().find_map(|rule| objection(rule, &context)) {
            return Score::refuse(reason);
        }
        // A preference that cannot be worked out is no reason to keep a pod waiting.
        let score = match self.score.as_ref().map(|expression| expression.run(&context)) {
            Some(Ok(Value::Float(number))) if !number.is_nan() => number,
            Some(Ok(Value::Int(number))) => number as f64,
            Some(Ok(Value::UInt(number))) => number as f64,
            Some(Ok(Value::Bool(holds))) => 100.0 * f64::from(holds),
            Some(Ok(other)) => {
                unscored(node, &format!("it gives a {}, not a number", other.type_of()))
            }
            Some(Err(problem)) => unscored(node, &problem),
            None => 0.0,
        };
        Score::of(score.clamp(0.0, 100.0))
    }
}

fn unscored(node: &Node, problem: &str) -> f64 {
    eprintln!("the score of {} is 0: {problem}", node.name);
    0.0
}

impl Place for Rules {
    fn score(&self, pod: &Pod, node: &Node) -> Score {
        self.judge(&variables::with_pod(pod, 0), node, None)
    }

    fn scorer<'a>(
        &'a self,
        context: &Context,
        pod: &'a Pod,
        nodes: &'a Nodes,
    ) -> impl FnMut(&Node) -> Score {
        let (with_pod, now) = (variables::with_pod(pod, context.time), context.time);
        move |node| {
            self.judge(&with_pod, node, nodes.busy_until(node).map(|end| end.saturating_sub(now)))
        }
    }
}

impl Validate for Rules {
    fn validate(&self, review: &Review) -> Verdict {
        let context = variables::with_review(review);
        let objections = self.validate.iter().filter_map(|rule| objection(rule, &context));
        objections
            .reduce(|all, next| format!("{all}; {next}"))
            .map_or(Verdict::Allow, Verdict::Refuse)
    }
}

berth_sdk::export!(Rules: Place, Validate);

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn rules(settings: serde_json::Value) -> Result<Rules, String> {
        Rules::from_json(&settings.to_string())
    }

    #[test]
    fn nodes_are_filtered_and_scored_within_bounds() {
        let node = Node {
            labels: vec![("pool".into(), "gpu".into())],
            ..Node::new("a", 4000, 8 << 30, 2)
        };
        let score = |settings| {
            rules(settings).unwrap().score(&Pod::new(1500, 1 << 30).with_gpus(1, 500), &node)
        };
        for (expression, expected) in [
            ("100.0 * (node.freeCpu - pod.cpu) / node.cpu", 62.5),
            ("pod.gpus * node.freeGpus + node.memory / quantity('1Gi')", 9.0),
            ("node.labels.?zone.orValue('none') == 'none'", 100.0),
            ("node.pods - 5", 0.0),
            ("1000", 100.0),
            ("node.labels.zone == 'a'", 0.0),
        ] {
            assert_eq!(score(json!({"score": expression})), Score::of(expected), "{expression}");
        }
        let filter =
            |expression| score(json!({"filter": [{"expression": expression, "message": "no"}]}));
        assert_eq!(filter("node.labels.pool.matches('^g') && node.cpu >= 4"), Score::of(0.0));
        assert_eq!(filter("'zone' in node.labels"), Score::refuse("no"));
        assert_eq!(filter("node.labels.zone == 'a'"), Score::refuse("no (No such key: zone)"));
    }

    #[test]
    fn every_broken_rule_is_named() {
        let pod = json!({"metadata": {"name": "p"}, "spec": {"priority": 3, "containers": [{"name": "a", "image": "x:latest", "resources": {"limits": {"cpu": 2}}}]}});
        let validate = json!([
            {"expression": "object.spec.containers.all(c, !c.image.endsWith(':latest'))", "message": "pin images"},
            {"expression": "object.spec.priority + 1 == 4 && quantity(object.spec.containers[0].resources.limits.cpu) == 2.0"},
            {"expression": "request.user != 'test'"},
        ]);
        let verdict = rules(json!({"validate": validate})).unwrap().validate(&Review::of(&pod));
        assert_eq!(
            verdict,
            Verdict::Refuse("pin images; it is false that request.user != 'test'".into())
        );
    }

    #[test]
    fn slips_fail_at_load() {
        for (settings, error) in [
            (json!({}), "give a filter"),
            (json!({"score": "1 +"}), "score: "),
            (json!({"score": "100 * node.freeCpu"}), "write 2.0"),
            (
                json!({"validate": [{"expression": "object.spec.containers.all(c, c.image.endswith('1'))"}]}),
                "no function endswith",
            ),
            (json!({"score": "nod.cpu"}), "no variable nod"),
            (json!({"score": "node.freeCPU"}), "node has no field freeCPU"),
            (
                json!({"validate": [{"expression": "pod.cpu > 1"}]}),
                "validate[0]: there is no variable pod",
            ),
        ] {
            let problem = rules(settings).err().unwrap();
            assert!(problem.contains(error), "{problem}");
        }
    }
}
