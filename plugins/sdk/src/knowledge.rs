//! What a plugin knows beyond one call: declared facts, and what it has learned.

use crate::{Fact, FactValue, Plugin, Subject};

/// Takes the facts that the policy declares.
pub trait Facts: Plugin {
    /// Replaces all that was known under the fact's name.
    fn refresh(&mut self, fact: Fact);
}

/// Keeps what [`Observe`](crate::Observe) learned across a swap, a failure or a restart.
pub trait Checkpoint: Plugin {
    /// Called after each `observe`. It may return 128 KiB at most.
    fn save(&self) -> Vec<u8>;

    /// Takes bytes that another instance saved, perhaps of an older version.
    fn restore(&mut self, saved: &[u8]) -> Result<(), String>;
}

impl Fact {
    /// The readings that are about whole nodes, by [`Node::id`](crate::Node::id).
    pub fn of_nodes(&self) -> impl Iterator<Item = (u32, &FactValue)> {
        self.readings.iter().filter_map(|(subject, value)| {
            if let Subject::Node(id) = subject { Some((*id, value)) } else { None }
        })
    }

    /// The readings that have a key, such as a ConfigMap's.
    pub fn named(&self) -> impl Iterator<Item = (&str, &FactValue)> {
        self.readings.iter().filter_map(|(subject, value)| {
            if let Subject::Named(key) = subject { Some((&**key, value)) } else { None }
        })
    }
}

impl FactValue {
    /// A number, or text that spells a finite one.
    pub fn number(&self) -> Option<f64> {
        match self {
            Self::Number(number) => Some(*number),
            Self::Text(text) => text.trim().parse().ok().filter(|number: &f64| number.is_finite()),
        }
    }

    /// Empty for a number.
    pub fn text(&self) -> &str {
        if let Self::Text(text) = self { text } else { "" }
    }
}
