//! The settings `filter` and `score`.

mod expression;
mod formula;
mod numbers;
mod syntax;
mod variables;

use berth_sdk::{Node, Pod, Score};
use cel::{Context, Value};
use serde::Deserialize;

use self::expression::Expression;
use self::formula::{Formula, Scalar};
pub use self::variables::Candidate;
#[cfg(test)]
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

    pub fn is_local(&self) -> bool {
        self.filters
            .iter()
            .map(|rule| &rule.expression)
            .chain(&self.score)
            .all(Expression::is_local)
    }

    /// What judges each of one pod's nodes.
    pub fn judge_for(&self, pod: &Pod, now_ms: u64) -> impl Fn(&Candidate) -> Score + use<'_> {
        let with_pod = variables::with_pod(pod, now_ms);
        let filters = Vec::from_iter(
            self.filters.iter().map(|rule| (rule, rule.expression.formula(&with_pod))),
        );
        let score = self.score.as_ref().map(|own| (own, own.formula(&with_pod)));
        move |node| {
            for (rule, formula) in &filters {
                if let Some(reason) = rule.objection(formula, &with_pod, node) {
                    return Score::refuse(reason);
                }
            }
            let score =
                score.as_ref().map(|(own, formula)| score_by(own, formula, &with_pod, node));
            Score::of(score.unwrap_or(0.0).clamp(0.0, 100.0))
        }
    }
}

impl Filter {
    /// The message if it is false. One that cannot be worked out counts as false, and says why.
    fn objection(&self, formula: &Formula, with_pod: &Context, node: &Candidate) -> Option<String> {
        let holds = match formula.value(with_pod, node) {
            Scalar::Bool(holds) => Ok(holds),
            Scalar::Error(problem) => Err(problem.to_string()),
            _ => self.expression.run(&node.beside(with_pod)).and_then(|value| match value {
                Value::Bool(holds) => Ok(holds),
                other => Err(format!("it gives a {}, not true or false", other.type_of())),
            }),
        };
        match holds {
            Ok(holds) => (!holds).then(|| self.message.clone()),
            Err(problem) => Some([&self.message, " (", &problem, ")"].concat()),
        }
    }
}

/// A preference that cannot be worked out is no reason to keep a pod waiting.
fn score_by(
    expression: &Expression,
    formula: &Formula,
    with_pod: &Context,
    node: &Candidate,
) -> f64 {
    let value = match formula.value(with_pod, node) {
        Scalar::Double(number) if !number.is_nan() => return number,
        Scalar::Int(number) => return number as f64,
        Scalar::Bool(holds) => return 100.0 * f64::from(holds),
        Scalar::Error(problem) => return unscored(node.node, &problem),
        _ => expression.run(&node.beside(with_pod)),
    };
    match value {
        Ok(Value::Float(number)) if !number.is_nan() => number,
        Ok(Value::Int(number)) => number as f64,
        Ok(Value::UInt(number)) => number as f64,
        Ok(Value::Bool(holds)) => 100.0 * f64::from(holds),
        Ok(other) => unscored(node.node, &format!("it gives a {}, not a number", other.type_of())),
        Err(problem) => unscored(node.node, &problem),
    }
}

fn unscored(node: &Node, problem: &str) -> f64 {
    eprintln!("the score of {} is 0: {problem}", node.name);
    0.0
}

#[cfg(test)]
mod tests {
    use berth_sdk::Place;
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
            ("node.pods + 1.0", 1.0),
            ("100 * (node.freeCpu - 1) / (node.cpu + size(node.labels))", 60.0),
            ("(node.pods + 7) / 2", 3.0),
            ("node.labels.zone == 'a'", 0.0),
        ] {
            assert_eq!(score(json!({"score": expression})), Score::of(expected), "{expression}");
        }
        let filter =
            |expression| score(json!({"filter": [{"expression": expression, "message": "no"}]}));
        assert_eq!(filter("node.labels.pool.matches('^g') && node.cpu >= 4"), Score::of(0.0));
        let unseen = filter("{'gpu': 2}[node.labels.pool] * node.freeCpu > 1.0");
        assert!(format!("{unseen:?}").contains("write double(x)"), "{unseen:?}");
        assert_eq!(filter("'zone' in node.labels"), Score::refuse("no"));
        assert_eq!(filter("node.labels.zone == 'a'"), Score::refuse("no (No such key: zone)"));
    }

    fn random_expression(random: &mut fastrand::Rng, depth: u32) -> String {
        const LEAVES: [&str; 27] = [
            "node.pods",
            "node.freeCpu",
            "node.gpus",
            "node.busyFor",
            "pod.cpu",
            "pod.priority",
            "now",
            "0",
            "3",
            "0.0",
            "2.5",
            "9223372036854775807",
            "true",
            "'text'",
            "2u",
            "node.labels.zone",
            "pod.labels.value",
            "node.labels.pool + pod.labels.value",
            "node.labels.pool == 'gpu'",
            "has(node.labels.zone)",
            "int(node.labels['rank'])",
            "pod.labels.key in node.labels",
            "node.labels[?pod.labels.key].orValue('') == pod.labels.value",
            "node.labels.?zone.hasValue()",
            "node.name.endsWith('1')",
            "['pool', 'zone'].all(key, key in node.labels)",
            "[pod].exists(node, node.name == '')",
        ];
        const OPERATORS: [&str; 15] =
            ["+", "-", "*", "/", "%", "<", "<=", ">", ">=", "==", "!=", "&&", "&&", "||", "||"];
        let choice = if depth == 0 { 0 } else { random.u8(..10) };
        let (leaf, operator) =
            (LEAVES[random.usize(..LEAVES.len())], OPERATORS[random.usize(..15)]);
        let mut inner = || random_expression(random, depth.saturating_sub(1));
        match choice {
            0..3 => format!("({leaf})"),
            3 => format!("{}({})", ["!", "-", "double"][leaf.len() % 3], inner()),
            4 => format!("({} ? {} : {})", inner(), inner(), inner()),
            _ => format!("({} {operator} {})", inner(), inner()),
        }
    }

    #[test]
    fn a_formula_gives_what_the_interpreter_does() {
        let mut random = fastrand::Rng::with_seed(1);
        let labelled = |all: &[(&str, &str)]| {
            Vec::from_iter(all.iter().map(|(key, value)| (key.to_string(), value.to_string())))
        };
        let nodes = [
            (0, labelled(&[])),
            (3, labelled(&[("pool", "gpu"), ("rank", "2")])),
            (3, labelled(&[("pool", "cpu"), ("rank", "x"), ("zone", "a")])),
            (7, labelled(&[("pool", "gpu"), ("zone", "b")])),
        ]
        .map(|(pods, labels)| {
            let name = format!("n{}", labels.len() % 2);
            Node { pods, labels, ..Node::new(&name, 1000 * u64::from(pods), 1, pods as usize % 2) }
        });
        let pods = [("zone", "a"), ("zone", "b"), ("pool", "gpu")].map(|(key, value)| {
            let labels = labelled(&[("key", key), ("value", value)]);
            variables::with_pod(&Pod { labels, ..Pod::new(1500, 0) }, 2000)
        });
        let mut worked_out = 0;
        for _ in 0..6000 {
            let text = random_expression(&mut random, 3);
            let Ok(expression) = Expression::compile(&text, &variables::NAMES) else { continue };
            for with_pod in &pods {
                let formula = expression.formula(with_pod);
                for node in nodes.iter().zip(1..).map(|(node, revision)| Candidate {
                    revision: Some(revision),
                    ..Candidate::alone(node)
                }) {
                    let quickly = match formula.value(with_pod, &node) {
                        Scalar::Bool(flag) => Ok(Value::Bool(flag)),
                        Scalar::Int(number) => Ok(Value::Int(number)),
                        Scalar::Double(number) => Ok(Value::Float(number)),
                        Scalar::Text(text) => Ok(Value::String(text)),
                        Scalar::Error(problem) => Err(problem.to_string()),
                        Scalar::Other => continue,
                    };
                    let slowly = expression.run(&node.beside(with_pod));
                    assert_eq!(
                        format!("{quickly:?}"),
                        format!("{slowly:?}"),
                        "{text} on {:?}",
                        node.node
                    );
                    worked_out += 1;
                }
            }
        }
        assert!(worked_out > 20_000, "{worked_out}");
    }

    #[test]
    fn only_a_rule_that_is_the_same_for_a_later_replica_is_local() {
        let is_local = |score| rules(json!({"score": score})).unwrap().has_local_scores();
        assert!(is_local("node.freeCpu - pod.cpu + size(node.name)"));
        for score in ["now", "node.busyFor", "size(pod.name)", "size(pod['name'])"] {
            assert!(!is_local(score), "{score}");
        }
    }
}
