//! Plans a gang that has topology rules: chooses its domains, and then searches within them.

use std::collections::HashMap;
use std::sync::Arc;

use super::budget::SearchBudget;
use super::dialogue::Policies;
use super::domains::{Barred, Confined};
use super::look_ahead::MAX_CLASSES;
use super::search::unless_policy_failed;
use super::trial::Trial;
use super::{Approach, Planner, Solution, Strategy};
use crate::diagnosis::Diagnosis;
use crate::snapshot::Snapshot;
use crate::workload::Workload;
use crate::{Pod, TopologyRule};

/// The choice of domains knows neither every rule between members nor the policies for whole gangs.
/// So the search can fail in them, and is then given others.
const MAX_CHOICES: usize = 8;

#[derive(Default)]
pub(crate) struct Topology {
    pub rules: Vec<TopologyRule>,
    /// Whether more members will want the same domains.
    pub may_grow: bool,
}

impl Planner {
    pub(super) async fn try_in_domains(
        &self,
        approach: Approach,
        workload: Arc<Workload>,
        budget: &mut SearchBudget,
    ) -> Result<Solution, Diagnosis> {
        let all = Vec::from_iter(self.topology.rules.iter());
        let required = Vec::from_iter(self.topology.rules.iter().filter(|rule| rule.is_required));
        // A preference is no reason to evict or to wait.
        if approach.strategy == Strategy::Fit && required.len() < all.len() {
            let mut share = budget.split();
            let result = self.try_under_rules(&all, approach, &workload, &mut share).await;
            budget.take_back(share);
            if let Some(solution) = unless_policy_failed(result)? {
                return Ok(solution);
            }
        }
        if required.is_empty() {
            return self.try_anywhere(approach, workload, budget).await;
        }
        self.try_under_rules(&required, approach, &workload, budget).await
    }

    async fn try_under_rules(
        &self,
        rules: &[&TopologyRule],
        approach: Approach,
        workload: &Arc<Workload>,
        budget: &mut SearchBudget,
    ) -> Result<Solution, Diagnosis> {
        let mut trial = Trial::new(&self.snapshot, &self.policies, workload.clone(), approach);
        let prepared = trial.prepare_for_domains().await;
        prepared.map_err(|diagnosis| trial.with_hindrances(diagnosis))?;
        let mut barred = Barred::new();
        let mut first_failure: Option<Diagnosis> = None;
        loop {
            let confined =
                match trial.choose_domains(rules, &barred, self.topology.may_grow, budget) {
                    Ok(confined) => confined,
                    Err(failure) => {
                        return Err(trial.with_hindrances(first_failure.unwrap_or(failure)));
                    }
                };
            let pods = confined.iter().map(|each| each.pod.clone()).collect();
            let mut share = budget.split();
            let chosen = Arc::new(workload.with_members(pods));
            let result = self.try_anywhere(approach, chosen, &mut share).await;
            budget.take_back(share);
            let mut failure = match result {
                Ok(solution) => return Ok(with_own_pods(solution, workload)),
                Err(failure) if failure.is_policy_failure => return Err(failure),
                Err(failure) => failure,
            };
            let choice = choice_to_blame(&confined, &failure);
            if let Some((key, domain)) = &choice {
                failure.prefix(&format!("in {key}={domain}, "));
            }
            let failure = first_failure.take().unwrap_or(failure);
            if !choice.is_some_and(|choice| barred.insert(choice)) || barred.len() >= MAX_CHOICES {
                return Err(failure);
            }
            first_failure = Some(failure);
        }
    }
}

impl Trial<'_> {
    /// Fails if the gang would not fit anywhere, which is the plainer reason.
    async fn prepare_for_domains(&mut self) -> Result<(), Diagnosis> {
        self.check_quota()?;
        self.count_places()?;
        if self.rights.is_none() && self.classes.len() <= MAX_CLASSES {
            for class in 0..self.classes.len() {
                self.learn_refusals(class).await?;
            }
        }
        Ok(())
    }
}

fn choice_to_blame(confined: &[Confined], failure: &Diagnosis) -> Option<(String, String)> {
    let blamed = confined.iter().filter(|each| Some(&each.pod.uid) == failure.blamed_uid.as_ref());
    blamed.chain(confined).find_map(|each| each.choice.clone())
}

/// A placeholder stays confined, so that its reserved place moves only within its domains.
fn with_own_pods(mut solution: Solution, workload: &Arc<Workload>) -> Solution {
    let own: HashMap<&str, &Arc<Pod>> = workload.pods.iter().map(|pod| (&*pod.uid, pod)).collect();
    for placement in &mut solution.placements {
        let pod = &mut placement.assignment.pod;
        if !pod.is_expected {
            *pod = own[&*pod.uid].clone();
        }
    }
    Solution { workload: workload.clone(), ..solution }
}

/// The workload's pods, each with a selector for its domains if the gang fits in any.
pub(crate) fn confine_without_policies(
    snapshot: &Snapshot,
    workload: &Arc<Workload>,
    rules: &[TopologyRule],
) -> Vec<Arc<Pod>> {
    let policies = Policies::default();
    let approach = Approach { strategy: Strategy::Fit, guarantor: None };
    let mut trial = Trial::new(snapshot, &policies, workload.clone(), approach);
    let mut budget = SearchBudget::new(workload.pods.len(), snapshot.inventory.node_count(), 0);
    budget.refill();
    let rules = Vec::from_iter(rules);
    if !rules.is_empty()
        && trial.count_places().is_ok()
        && let Ok(confined) = trial.choose_domains(&rules, &Barred::new(), false, &mut budget)
    {
        return confined.into_iter().map(|each| each.pod).collect();
    }
    workload.pods.clone()
}
