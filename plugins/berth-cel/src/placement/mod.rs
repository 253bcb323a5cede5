//! The settings `filter` and `score`, which run on the `cel` crate's interpreter.

mod expression;
mod variables;

use berth_sdk::{Node, Score};
use cel::{Context, Value};
use serde::Deserialize;

use self::expression::Expression;
pub use self::variables::with_pod;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WrittenFilter {
    expression: String,
    message: Option<String>,
}

pub struct Placement {
    filters: Vec<Filter>,
    score: Option<Expression>,
}

struct Filter {
    expression: Expression,
    message: String,
}

impl Placement {
    pub fn compile(written: &[WrittenFilter], score: Option<&str>) -> Result<Self, String> {
        let mut filters = Vec::new();
        for (at, WrittenFilter { expression, message }) in written.iter().enumerate() {
            let default_message = || format!("it is false that {}", expression.trim());
            filters.push(Filter {
                expression: Expression::compile(expression, &variables::NAMES)
                    .map_err(|problem| format!("filter[{at}]: {problem}"))?,
                message: message.clone().unwrap_or_else(default_message),
            });
        }
        let score = score.map(|text| Expression::compile(text, &variables::NAMES)).transpose();
        Ok(Self { filters, score: score.map_err(|problem| format!("score: {problem}"))? })
    }

    pub fn is_idle(&self) -> bool {
        self.filters.is_empty() && self.score.is_none()
    }

    pub fn judge(&self, with_pod: &Context, node: &Node, busy_for_ms: Option<u64>) -> Score {
        let mut context = with_pod.new_inner_scope();
        context.add_variable_from_value("node", variables::node(node, busy_for_ms));
        if let Some(reason) = self.filters.iter().find_map(|rule| rule.objection(&context)) {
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

impl Filter {
    /// The message if it is false. One that cannot be worked out counts as false, and says why.
    fn objection(&self, context: &Context) -> Option<String> {
        let message = &self.message;
        match self.expression.run(context) {
            Ok(Value::Bool(holds)) => (!holds).then(|| message.clone()),
            Ok(other) => {
                Some(format!("{message} (it gives a {}, not true or false)", other.type_of()))
            }
            Err(problem) => Some(format!("{message} ({problem})")),
        }
    }
}

fn unscored(node: &Node, problem: &str) -> f64 {
    eprintln!("the score of {} is 0: {problem}", node.name);
    0.0
}

#[cfg(test)]
mod tests {
    use berth_sdk::{Place, Pod};
    use serde_json::json;

    use super::*;
    use crate::rules;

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
}
