//! Lets the policies choose the devices of a workload that has its nodes.
//!
//! The search takes the host's own choice, so that it need not ask for each node that it tries.

use super::{Placement, Planner, Solution};
use crate::constraints::{Filter, Host};
use crate::devices::Choice;
use crate::diagnosis::{Diagnosis, WaitsFor};
use crate::snapshot::{Resident, Snapshot};
use crate::{Allocations, Consulted, DeviceQuestion, Opinion, Verdict};

impl Planner {
    /// The host's choice stands if the policies' would leave a later member without devices. An error
    /// is the failure of a policy that is needed.
    pub(super) async fn choose_devices(&self, solution: &mut Solution) -> Result<(), Diagnosis> {
        let has_devices = |own: &Placement| !own.assignment.devices.is_empty();
        let Some(last) = solution.placements.iter().rposition(has_devices) else { return Ok(()) };
        let mut state = self.snapshot.clone();
        let mut placements = solution.placements[..=last].to_vec();
        for (at, placement) in placements.iter_mut().enumerate() {
            if has_devices(placement) {
                let Some(devices) = self.choose_for(&state, solution, placement).await? else {
                    return Ok(());
                };
                placement.assignment.devices = devices;
            }
            if at < last {
                state.inventory.assign(Resident::planned(placement.assignment.clone()));
            }
        }
        solution.placements.splice(..=last, placements);
        Ok(())
    }

    async fn choose_for(
        &self,
        state: &Snapshot,
        solution: &Solution,
        Placement { assignment, explanation, .. }: &mut Placement,
    ) -> Result<Option<Allocations>, Diagnosis> {
        let (pod, claimant) =
            (&assignment.pod, self.snapshot.claimant_on(&solution.workload, &solution.slots()));
        let filter = Filter::new(state, &claimant, pod).ok();
        let Some((filter, host)) = filter.zip(Host::of(&state.inventory, assignment.node)) else {
            return Ok(None);
        };
        let offer = filter.with_devices(host, |devices| devices.offer(pod));
        let Some(offer) = offer.filter(|own| own.has_a_choice() && !pod.is_expected) else {
            return Ok(filter.allocate(host, Choice::Default));
        };
        let question = DeviceQuestion {
            pod: pod.clone(),
            gang_size: solution.placements.len(),
            node: host.id,
            offer: offer.into(),
        };
        let opinions = self.policies.ask_about_devices(question.clone()).await;
        for Opinion { by, verdict, .. } in &opinions {
            let failure = match verdict {
                Verdict::Ranked(_) => None,
                Verdict::Ignored(cause) => Some(cause.clone()),
                Verdict::Blocked { cause, retry_at } => {
                    let waits_for = WaitsFor { policy: true, ..WaitsFor::default() };
                    let reason = format!("policy {} failed: {cause}", by.policy);
                    let waits_for = waits_for.retrying_at(*retry_at, state.now);
                    let mut failure =
                        Diagnosis::saying(reason, state.inventory.node_count(), waits_for);
                    failure.explanation.policies =
                        vec![Consulted { by: by.clone(), failure: Some(cause.clone()) }];
                    return Err(failure.into_policy_failure());
                }
            };
            let consulted = Consulted { by: by.clone(), failure };
            if !explanation.policies.contains(&consulted) {
                explanation.policies.push(consulted);
            }
        }
        let totals = question.totals(&opinions);
        Ok(filter.allocate(host, Choice::Ranked(&question.offer, &totals)))
    }
}
