//! `-l`, in kubectl's form.

use berth_engine::{Operator, Requirement, Selector};
use berth_objects::{decode, is_key};
use clap::Args;
use serde_json::Value;

#[derive(Args, Default)]
pub struct LabelSelector {
    /// Only objects with these labels, such as team=vision, team!=vision, 'team in (a,b)' or
    /// '!team'
    #[arg(short = 'l', long = "selector", alias = "label", value_name = "SELECTOR", value_parser = selector)]
    selector: Vec<Selector>,
}

impl LabelSelector {
    pub fn is_given(&self) -> bool {
        !self.selector.is_empty()
    }

    pub fn matches(&self, object: &Value) -> bool {
        let labels = decode(&object["metadata"]["labels"]).unwrap_or_default();
        self.selector.iter().all(|each| each.matches(&labels))
    }
}

fn selector(text: &str) -> Result<Selector, String> {
    let mut is_in_a_list = false;
    let ends_a_term = |c: char| {
        is_in_a_list = c == '(' || (is_in_a_list && c != ')');
        c == ',' && !is_in_a_list
    };
    let wrong = |term: &str| {
        format!("{term:?} is not like KEY=VALUE, KEY!=VALUE, KEY in (A,B), KEY or !KEY")
    };
    let terms =
        text.split(ends_a_term).map(|term| requirement(term.trim()).ok_or_else(|| wrong(term)));
    terms.collect::<Result<_, _>>().map(Selector)
}

fn requirement(term: &str) -> Option<Requirement> {
    let (key, operator, values) = if let Some((head, list)) = term.split_once('(') {
        let (key, word) = head.trim().split_once(' ')?;
        let operator = match word.trim() {
            "in" => Operator::In,
            "notin" => Operator::NotIn,
            _ => return None,
        };
        (key, operator, list.strip_suffix(')')?.split(',').collect())
    } else if let Some((key, value)) = term.split_once("!=") {
        (key, Operator::NotIn, vec![value])
    } else if let Some((key, value)) = term.split_once("==").or(term.split_once('=')) {
        (key, Operator::In, vec![value])
    } else if let Some(key) = term.strip_prefix('!') {
        (key, Operator::DoesNotExist, Vec::new())
    } else {
        (term, Operator::Exists, Vec::new())
    };
    let values = Vec::from_iter(values.into_iter().map(|value| value.trim().to_owned()));
    let is_valid =
        is_key(key.trim()) && !values.iter().any(|value| value.contains([' ', '=', ';']));
    is_valid.then(|| Requirement { key: key.trim().into(), operator, values })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_of_kubectls_forms_selects_as_it_does_there() {
        let object = json!({"metadata": {"labels": {"a": "1", "b.io/c": "2"}}});
        let matches =
            |text| selector(text).map(|own| LabelSelector { selector: vec![own] }.matches(&object));
        for text in ["a=1", "a == 1, b.io/c", "a in (0, 1),d!=1", "!d,a notin (2)"] {
            assert_eq!(matches(text), Ok(true), "{text}");
        }
        for text in ["a=2", "a=1,d", "a!=1", "!a", "a notin (1,2)"] {
            assert_eq!(matches(text), Ok(false), "{text}");
        }
        for text in ["", "a=1,", "=1", "a=1 b=2", "a is (1)", "a in (1"] {
            assert!(matches(text).is_err(), "{text}");
        }
    }
}
