//! `PrivacyLedger`: all that one namespace has spent, in one object, so that one write charges it all.
//!
//! It belongs to the cluster, and so outlives the budgets, the Tasks and the namespace.

use std::collections::{BTreeMap, BTreeSet};

use berth_objects::Time;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};
use serde_json::{Value, json};

use super::{Books, Budgets, ChargeDecision, Demand, Losses, RenyiTerms, add_to};
use crate::task::Task;

/// Past this, old charges become sums.
const ROOMY_BYTES: usize = 256 << 10;
/// An object may have about 1.5 MiB.
const MAX_BYTES: usize = 1 << 20;
const MAX_EARLIER_SPENDERS: usize = 5;
/// Release 0.1.0 would drop the Rényi terms from a ledger that it rewrites, and the block could then
/// be overspent. It cannot read this entry among the blocks, and so leaves such a ledger alone.
const RENYI_MARK: (&str, &str) = ("(renyi)", "this ledger needs berth 0.2.0 or later");

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, remote = "Self")]
pub struct PrivacyLedger {
    /// By `budget/block`.
    pub(super) blocks: BTreeMap<String, Account>,
    /// Oldest first.
    pub charges: Vec<Charge>,
    /// The uids of the unfinished Tasks that have unlocked their step.
    pub counted: BTreeSet<String>,
    /// Why Tasks that fit are not charged.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub(super) struct Account {
    /// When a block that unlocks by time was first seen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<Time>,
    pub arrivals: u32,
    /// The charges that are no longer listed, by who made them.
    pub earlier: Losses,
    /// The terms of those charges, if any was under Rényi accounting.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub renyi: Option<RenyiTerms>,
}

/// For one attempt.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Charge {
    pub task: String,
    pub uid: String,
    pub attempt: u32,
    pub user: String,
    pub at: Time,
    pub state: State,
    /// A digest of the uids of the only pods that it lets start.
    pub pods: String,
    pub blocks: Losses,
    /// For those of its blocks that have Rényi accounting.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub renyi: BTreeMap<String, RenyiTerms>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum State {
    /// No pod can start yet.
    Held,
    /// Its pods may start.
    Open,
    Spent,
    Returned,
}

/// A Task that waits for nothing but its charge.
pub struct Applicant<'a> {
    pub task: &'a Task,
    pub attempt: u32,
    pub epochs_done: u32,
    pub since: Time,
}

impl Serialize for PrivacyLedger {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut stored =
            Self::serialize(self, serde_json::value::Serializer).map_err(ser::Error::custom)?;
        if self.blocks.values().any(|each| each.renyi.is_some())
            || self.charges.iter().any(|each| !each.renyi.is_empty())
        {
            stored["blocks"][RENYI_MARK.0] = RENYI_MARK.1.into();
        }
        stored.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for PrivacyLedger {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut stored = Value::deserialize(deserializer)?;
        if let Some(Value::Object(blocks)) = stored.get_mut("blocks") {
            blocks.remove(RENYI_MARK.0);
        }
        Self::deserialize(stored).map_err(de::Error::custom)
    }
}

impl PrivacyLedger {
    pub fn charge(&self, uid: &str, attempt: u32) -> Option<&Charge> {
        self.charges.iter().find(|each| each.uid == uid && each.attempt == attempt)
    }

    /// What a Task that has not been charged says.
    pub fn excuse(&self, verdict: ChargeDecision) -> String {
        match verdict {
            ChargeDecision::Fits => self.problem.clone().unwrap_or("it waits to be charged".into()),
            ChargeDecision::Waits(why)
            | ChargeDecision::Unknown(why)
            | ChargeDecision::Never(why) => why,
        }
    }

    /// Charges those that fit, in the `order` that is given for them, which must name each once.
    pub fn grant(
        &mut self,
        budgets: &Budgets,
        applicants: &[Applicant],
        now: Time,
        order: impl FnOnce(&Books) -> Result<Vec<usize>, String>,
    ) {
        self.unlock(budgets, applicants, now);
        let mut books = Books::new(self, budgets, now);
        let fits = |books: &Books, each: &Applicant| {
            books.verdict(each.task, each.epochs_done) == ChargeDecision::Fits
        };
        self.problem = None;
        if !applicants.iter().any(|each| fits(&books, each)) {
            return;
        }
        let (order, mut bytes) =
            (order(&books).map_err(|problem| self.problem = Some(problem)), self.bytes());
        for applicant in order.into_iter().flatten().map(|at| &applicants[at]) {
            let Applicant { task, attempt, epochs_done, .. } = *applicant;
            if !fits(&books, applicant) || self.charge(&task.uid, attempt).is_some() {
                continue;
            }
            let mut charge = Charge {
                task: task.name.clone(),
                uid: task.uid.clone(),
                attempt,
                user: task.spec.user.clone(),
                at: now,
                state: State::Held,
                pods: String::new(),
                blocks: Losses::new(),
                renyi: BTreeMap::new(),
            };
            for (key, quote) in books.quotes(task, epochs_done) {
                charge.renyi.extend(quote.terms.map(|terms| (key.clone(), terms)));
                charge.blocks.insert(key, quote.next_attempt);
            }
            bytes += json!(charge).to_string().len();
            if bytes > MAX_BYTES {
                self.problem =
                    Some("the namespace's ledger is full until some charged Tasks end".into());
                return;
            }
            books.enter(&charge);
            self.charges.push(charge);
        }
    }

    fn unlock(&mut self, budgets: &Budgets, applicants: &[Applicant], now: Time) {
        let mut by_arrival = BTreeSet::new();
        for (name, budget) in
            budgets.iter().filter_map(|(name, budget)| Some((name, budget.as_ref().ok()?)))
        {
            for (unlock, block) in budget.unlock.iter().cycle().zip(&budget.blocks) {
                let key = format!("{name}/{}", block.name);
                match (&unlock.every, block.from) {
                    (None, _) => drop(by_arrival.insert(key)),
                    (_, None) => drop(self.blocks.entry(key).or_default().since.get_or_insert(now)),
                    _ => {}
                }
            }
        }
        for Applicant { task, .. } in applicants.iter().filter(|_| !by_arrival.is_empty()) {
            let keys = Vec::from_iter(
                Demand::by_block(&task.spec.privacy)
                    .into_keys()
                    .filter(|key| by_arrival.contains(key)),
            );
            if !keys.is_empty() && self.counted.insert(task.uid.clone()) {
                for key in keys {
                    let account = self.blocks.entry(key).or_default();
                    account.arrivals = account.arrivals.saturating_add(1);
                }
            }
        }
    }

    fn bytes(&self) -> usize {
        json!(self).to_string().len()
    }

    /// Makes room, from the oldest of the settled charges that no Task `needs`.
    pub fn compact(&mut self, needs: impl Fn(&Charge) -> bool) {
        let mut excess = self.bytes().saturating_sub(ROOMY_BYTES);
        let old = self.charges.extract_if(.., |each| {
            let goes =
                excess > 0 && matches!(each.state, State::Spent | State::Returned) && !needs(each);
            excess = excess.saturating_sub(if goes { json!(each).to_string().len() } else { 0 });
            goes
        });
        for Charge { user, blocks, renyi, .. } in old.filter(|each| each.state == State::Spent) {
            for (key, terms) in renyi {
                self.blocks.entry(key).or_default().renyi = Some(terms);
            }
            let own = format!("earlier Tasks of {user:.40}");
            for (key, loss) in blocks {
                let earlier = &mut self.blocks.entry(key).or_default().earlier;
                let is_named = !user.is_empty()
                    && (earlier.len() < MAX_EARLIER_SPENDERS || earlier.contains_key(&own));
                add_to(earlier, if is_named { &own } else { "earlier Tasks" }, loss);
            }
        }
    }
}
