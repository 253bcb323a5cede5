//! The hooks that act on a Task before it has pods: `choose` and `order`.
//!
//! The policies that match take turns, a team's first, and each gets the list as the last left it.

use std::sync::Arc;

use berth_engine::{Labels, Timestamp, stable_hash};
use berth_policy_kinds::FailurePolicy;
use berth_sandbox::contract::queue;
use berth_sandbox::contract::types::Context;
use berth_sandbox::{Failure, Hook, Instance, printable};
use berth_task_kinds::privacy::{Applicant, Books};
use berth_task_kinds::task::Task;
use berth_task_kinds::{Offer, Question};
use serde_json::Value;

use crate::{ActivePolicy, Call, PolicySet, Scheduler, Subject, to_contract};

/// All that is needed to ask about one namespace's Tasks, with no lock held.
pub struct TaskPlugins {
    policies: PolicySet,
    namespace: String,
    namespace_labels: Labels,
    tenant: String,
    seed: u64,
    now: Timestamp,
}

/// The positions that a plugin puts first, or its refusal.
type Ranking = Result<Vec<u32>, String>;

/// Asks about the items at these indices.
type Ask = Arc<dyn Fn(&mut Instance, Context, &[usize]) -> Result<Ranking, Failure> + Send + Sync>;

/// One call, which a shadow's thread can repeat.
#[derive(Clone)]
struct Turn {
    policies: PolicySet,
    hook: Hook,
    namespace: String,
    workload: String,
    context: Context,
    shown: Vec<usize>,
    ask: Ask,
}

impl Turn {
    /// The indices in their new order, or a refusal; or else why there is no answer.
    fn take(&self, active: &ActivePolicy) -> Result<Result<Vec<usize>, String>, String> {
        let subject =
            Subject { hook: self.hook, namespace: &self.namespace, workload: &self.workload };
        let call = |instance: &mut Instance| {
            let mut rest = Vec::from_iter(self.shown.iter().copied().map(Some));
            let first = match (self.ask)(instance, self.context, &self.shown)? {
                Ok(positions) => positions
                    .iter()
                    .map(|at| rest.get_mut(*at as usize)?.take())
                    .collect::<Option<Vec<_>>>(),
                Err(reason) => return Ok(Err(printable(&reason))),
            };
            let mut all = first.ok_or_else(|| {
                Failure::bad_answer("it gives an index twice, or one that is out of range")
            })?;
            all.extend(rest.into_iter().flatten().filter(|_| self.hook == Hook::Order));
            Ok(Some(all).filter(|all| !all.is_empty()).ok_or("it takes none of the offers".into()))
        };
        active
            .call_fresh(&self.policies, subject, self.context.time, false, call)
            .map_err(|unanswered| unanswered.cause)
    }
}

impl Scheduler {
    pub fn task_plugins(&self, namespace: &str, now: Timestamp) -> TaskPlugins {
        TaskPlugins {
            policies: self.policies().clone(),
            namespace: namespace.into(),
            namespace_labels: Labels::clone(&self.namespaces().labels(namespace)),
            tenant: self.tenants().of(namespace).name.clone(),
            seed: self.seed(),
            now,
        }
    }
}

impl TaskPlugins {
    /// The index of the best offer, or why the Task waits. There must be one.
    pub fn choose(
        &self,
        question: Question,
        task: &Task,
        object: &Value,
        offers: &[Offer],
    ) -> Result<usize, String> {
        let (json, all) =
            (object.to_string(), Vec::from_iter(offers.iter().map(to_contract::offer)));
        let is_for_a_cluster = question == Question::Cluster;
        let question = if question == Question::Shape {
            queue::Question::Shape
        } else {
            queue::Question::Cluster
        };
        let ask: Ask = Arc::new(move |instance, context, shown| {
            Ok(instance
                .choose(context, question, &json, picked(&all, shown))?
                .map_err(|refusal| refusal.reason))
        });
        let names = Vec::from_iter(offers.iter().map(|each| each.name.clone()));
        let key = |at: &usize| {
            let is_absent = offers[*at]
                .figure("capacity")
                .is_some_and(|ranks| ranks < task.spec.min_places().into());
            let is_full = is_for_a_cluster
                && offers[*at].room_for.is_some_and(|ranks| ranks < task.spec.min_places());
            // The bits of a number that is not negative sort as it does.
            (is_absent, is_full, offers[*at].figure("price").map(f64::to_bits))
        };
        let mut usual = Vec::from_iter(0..offers.len());
        usual.sort_by_key(key);
        self.rank(
            Hook::Choose,
            &format!("Task/{}", task.name),
            &names,
            usual,
            |_| &task.labels,
            ask,
        )
        .map(|ranked| ranked[0])
    }

    /// Each index once, or why they all wait.
    pub fn order(&self, applicants: &[Applicant], books: &Books) -> Result<Vec<usize>, String> {
        let all: Vec<queue::Group> =
            applicants.iter().map(|each| to_contract::group(each, books)).collect();
        let (balances, tenant) =
            (to_contract::balances(&self.namespace, books), self.tenant.clone());
        let ask: Ask = Arc::new(move |instance, context, shown| {
            instance.order(context, &tenant, picked(&all, shown), balances.clone()).map(Ok)
        });
        let names = Vec::from_iter(applicants.iter().map(|each| each.task.name.clone()));
        self.rank(
            Hook::Order,
            "PrivacyBudget",
            &names,
            (0..names.len()).collect(),
            |at| &applicants[at].task.labels,
            ask,
        )
    }

    /// A policy is shown the items whose `labels` it matches, and they trade places among themselves.
    fn rank<'a>(
        &self,
        hook: Hook,
        workload: &str,
        names: &[String],
        mut ranked: Vec<usize>,
        labels: impl Fn(usize) -> &'a Labels,
        ask: Ask,
    ) -> Result<Vec<usize>, String> {
        for active in self.policies.iter() {
            let is_shown = |at: &usize| {
                active.policy.matches(&self.namespace, &self.namespace_labels, labels(*at))
            };
            let turn = Turn {
                policies: self.policies.clone(),
                hook,
                namespace: self.namespace.clone(),
                workload: workload.into(),
                context: Context { time: self.now, seed: stable_hash(self.seed, workload) },
                shown: ranked.iter().copied().filter(is_shown).collect(),
                ask: ask.clone(),
            };
            if turn.shown.is_empty() {
                continue;
            }
            let id = &active.reference.policy;
            let mut answer = match self.with_candidate(active, turn, names) {
                Ok(Ok(answer)) => answer.into_iter(),
                Ok(Err(reason)) => return Err(format!("policy {id} refuses it: {reason}")),
                Err(_) if active.policy.spec.failure_policy == FailurePolicy::Ignore => continue,
                Err(cause) => return Err(format!("policy {id} failed: {cause}")),
            };
            ranked = ranked
                .iter()
                .filter_map(|at| if is_shown(at) { answer.next() } else { Some(*at) })
                .collect();
        }
        Ok(ranked)
    }

    fn with_candidate(
        &self,
        active: &ActivePolicy,
        turn: Turn,
        names: &[String],
    ) -> Result<Result<Vec<usize>, String>, String> {
        let take = |turn: &Turn, active: &ActivePolicy| {
            if active.has(turn.hook) { turn.take(active) } else { Ok(Ok(turn.shown.clone())) }
        };
        let candidate = self.policies.candidate(&active.reference.policy);
        let Some(candidate) =
            candidate.filter(|own| own.active.has(turn.hook) || active.has(turn.hook))
        else {
            return take(&turn, active);
        };
        if candidate.rules.takes(&turn.namespace, &turn.workload) {
            let (call, answer) = match take(&turn, &candidate.active) {
                Err(cause) => (Call::Failed(cause), take(&turn, active)),
                Ok(Err(reason)) if take(&turn, active).is_ok_and(|own| own.is_ok()) => {
                    (Call::Refused(reason.clone()), Ok(Err(reason)))
                }
                answer => (Call::Agreed, answer),
            };
            candidate.count(&turn.namespace, &turn.workload, call);
            return answer;
        }
        let answer = take(&turn, active);
        if candidate.is_shadow() && candidate.is_free() {
            let (actual, names) = (answer.clone().ok().and_then(Result::ok), names.to_vec());
            candidate.later(move |shadow| {
                let counted = if turn.hook == Hook::Choose { 1 } else { usize::MAX };
                let call = match take(&turn, &shadow.active) {
                    Err(cause) => Call::Failed(cause),
                    Ok(Err(reason)) if actual.is_some() => {
                        Call::Differed(format!("it would refuse: {reason}"))
                    }
                    Ok(Ok(own))
                        if !own.iter().take(counted).eq(actual.iter().flatten().take(counted)) =>
                    {
                        Call::Differed(format!(
                            "it would put first {}",
                            picked(&names, &own[..own.len().min(counted).min(10)]).join(", ")
                        ))
                    }
                    Ok(_) => Call::Agreed,
                };
                shadow.count(&turn.namespace, &turn.workload, call);
            });
        }
        answer
    }
}

fn picked<T: Clone>(all: &[T], indices: &[usize]) -> Vec<T> {
    indices.iter().map(|at| all[*at].clone()).collect()
}
