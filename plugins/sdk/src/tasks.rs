//! The hooks that act on a Task before it has pods.

use std::cmp::Ordering;

use crate::{Balance, Context, Group, Json, Offer, Plugin, Question, Refusal};

/// Ranks accelerator shapes or clusters.
pub trait Choose: Plugin {
    /// Returns indices into `offers`, best first. Those left out are not used.
    fn choose(
        &self,
        context: &Context,
        question: Question,
        task: &Json,
        offers: &[Offer],
    ) -> Result<Vec<u32>, Refusal>;
}

/// Orders the Tasks that wait for privacy budgets.
pub trait Order: Plugin {
    /// Returns indices into `waiting`, first to be charged first. Those left out follow.
    fn order(
        &self,
        context: &Context,
        tenant: &str,
        waiting: &[Group],
        balances: &[Balance],
    ) -> Vec<u32>;
}

/// The indices of `items`, with the least `key` first. Equal ones keep their order.
pub fn ranked<T, K: PartialOrd>(items: &[T], key: impl FnMut(&T) -> K) -> Vec<u32> {
    let mut keyed = Vec::from_iter((0..).zip(items.iter().map(key)));
    keyed.sort_by(|(_, a), (_, b)| a.partial_cmp(b).unwrap_or(Ordering::Equal));
    keyed.into_iter().map(|(index, _)| index).collect()
}

impl Offer {
    /// The value of one of its labels.
    pub fn label(&self, key: &str) -> Option<&str> {
        crate::find(&self.labels, key)
    }

    /// One of its figures, such as `price`.
    pub fn figure(&self, name: &str) -> Option<f64> {
        self.figures.iter().find(|(known, _)| known == name).map(|(_, value)| *value)
    }

    /// Whether the Task's ranks could not all start now.
    pub fn is_full(&self, task: &Json) -> bool {
        self.room_for.is_some_and(|room| f64::from(room) < ranks(task))
    }

    /// Whether they could not even on empty nodes.
    pub fn is_too_small(&self, task: &Json) -> bool {
        self.figure("capacity").is_some_and(|room| room < ranks(task))
    }
}

fn ranks(task: &Json) -> f64 {
    task["spec"]["replicas"].as_f64().unwrap_or(1.0)
}
