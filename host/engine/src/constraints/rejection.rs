//! Why a rule turns a node down, and the count of such reasons over all nodes.

use berth_quantity::Quantity;

use crate::{Explanation, Removal};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Rejection<'a> {
    /// kube-scheduler's words, where it has the rule.
    words: &'static str,
    /// What follows the words, such as a taint's key.
    subject: &'a str,
    /// For a resource that is short: how much is asked for, and how much is free.
    amounts: Option<(u64, u64)>,
    is_by_reservation: bool,
}

impl<'a> Rejection<'a> {
    pub fn new(words: &'static str) -> Self {
        Self::about(words, "")
    }

    pub fn about(words: &'static str, subject: &'a str) -> Self {
        Self { words, subject, amounts: None, is_by_reservation: false }
    }

    pub fn insufficient(resource: &'a str, requested: u64, free: u64) -> Self {
        Self { amounts: Some((requested, free)), ..Self::about("Insufficient ", resource) }
    }

    pub fn by_reservation() -> Self {
        Self { is_by_reservation: true, ..Self::new("node(s) were held for pods that came first") }
    }

    pub fn reason(&self) -> String {
        [self.words, self.subject].concat()
    }

    /// `Err` with these words, unless `passes`.
    pub fn unless(passes: bool, words: &'static str) -> Result<(), Self> {
        if passes { Ok(()) } else { Err(Self::new(words)) }
    }
}

/// How many nodes were turned down for each reason. There are few reasons, and many nodes.
#[derive(Default)]
pub(crate) struct Rejections<'a>(Vec<(Rejection<'a>, u32)>);

impl<'a> Rejections<'a> {
    pub fn add(&mut self, rejection: Rejection<'a>, nodes: u32) {
        let is_same = |known: &Rejection| {
            are_equal(known.words, rejection.words) && are_equal(known.subject, rejection.subject)
        };
        match self.0.iter_mut().rev().find(|(known, _)| is_same(known)) {
            Some((known, count)) => {
                known.amounts = known.amounts.max(rejection.amounts);
                *count += nodes;
            }
            None => self.0.push((rejection, nodes)),
        }
    }

    /// In the order of the alphabet, so that the order of the nodes does not matter.
    pub fn summarize(mut self) -> Rejected {
        self.0.sort_by_key(|(rejection, _)| (rejection.words, rejection.subject));
        let mut rejected = Rejected::default();
        for (rejection, nodes) in self.0 {
            rejected.has_reserved_nodes |= rejection.is_by_reservation;
            rejected.removed.push(Removal { reason: rejection.reason(), policy: None, nodes });
            if let Some((requested, most_free)) = rejection.amounts {
                rejected.shortages.push((rejection.subject.to_owned(), requested, most_free));
            }
        }
        rejected
    }
}

/// Most nodes are rejected with one static text, so comparing addresses first saves reading it.
fn are_equal(a: &str, b: &str) -> bool {
    std::ptr::eq(a, b) || a == b
}

#[derive(Debug, Default)]
pub(crate) struct Rejected {
    pub removed: Vec<Removal>,
    pub has_reserved_nodes: bool,
    /// Each resource that some nodes lack, the request, and the most that one of them has free.
    shortages: Vec<(String, u64, u64)>,
}

impl Rejected {
    /// For a pod that the hard rules leave none of this many nodes.
    pub fn explain(&self, nodes: usize) -> Explanation {
        let mut explanation = Explanation {
            nodes,
            removed: self.removed.clone(),
            lacks_a_node: true,
            ..Explanation::default()
        };
        explanation.reason = Some(explanation.no_nodes_available());
        explanation
    }

    /// One sentence for each resource that is short.
    pub fn amounts(&self) -> Vec<String> {
        let sentence = |(resource, requested, most_free): &(String, u64, u64)| {
            let [requested, most_free] =
                [requested, most_free].map(|amount| Quantity::from_amount(resource, *amount));
            format!(
                "It needs {requested} {resource}, and those nodes have at most {most_free} free."
            )
        };
        self.shortages.iter().map(sentence).collect()
    }
}
