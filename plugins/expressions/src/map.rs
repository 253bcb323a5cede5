//! CEL's map. Its entries are sorted, so that a look-up is cheap however large an object is.

use std::cmp::Ordering;

use crate::Value;

#[derive(Debug)]
pub struct Map {
    entries: Vec<(Value, Value)>,
    /// Whether a missing key gives an empty map.
    has_every_key: bool,
}

impl Map {
    /// Of two entries with one key, the later counts.
    pub(crate) fn new(mut entries: Vec<(Value, Value)>, has_every_key: bool) -> Self {
        if !entries.is_sorted_by(|(a, _), (b, _)| key_order(a, b).is_lt()) {
            entries.reverse();
            entries.sort_by(|(a, _), (b, _)| key_order(a, b));
            entries.dedup_by(|(a, _), (b, _)| key_order(a, b).is_eq());
        }
        Self { entries, has_every_key }
    }

    pub(crate) fn entries(&self) -> &[(Value, Value)] {
        &self.entries
    }

    pub(crate) fn contains(&self, key: &Value) -> bool {
        self.position(key).is_some()
    }

    pub(crate) fn get(&self, key: &Value) -> Option<Value> {
        match self.position(key) {
            Some(at) => Some(self.entries[at].1.clone()),
            None => self.has_every_key.then(|| Value::map(Vec::new())),
        }
    }

    fn position(&self, key: &Value) -> Option<usize> {
        if let Some(number) = key.as_double()
            && number.fract() == 0.0
        {
            return self.position(&Value::Int(number as i64));
        }
        self.entries.binary_search_by(|(own, _)| key_order(own, key)).ok()
    }
}

pub(crate) fn check_key(key: &Value) -> Result<(), String> {
    match key {
        Value::Bool(_) | Value::Int(_) | Value::Uint(_) | Value::String(_) => Ok(()),
        other => Err(format!("a map's key cannot be a {}", other.type_name())),
    }
}

fn key_order(a: &Value, b: &Value) -> Ordering {
    if let (Value::String(a), Value::String(b)) = (a, b) {
        return a.cmp(b);
    }
    let rank = |key: &Value| match key {
        Value::Bool(flag) => (0, i128::from(*flag)),
        Value::Int(number) => (1, i128::from(*number)),
        Value::Uint(number) => (1, i128::from(*number)),
        Value::String(_) => (2, 0),
        _ => (3, 0),
    };
    rank(a).cmp(&rank(b))
}
