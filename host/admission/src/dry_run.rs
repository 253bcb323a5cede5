//! Answers "when would this start?" for a workload that is not created.

use std::sync::Arc;
use std::time::Duration;

use berth_engine::{Change, Pod};
use berth_files::{Input, Replicas, Workload};
use berth_objects::json::items;
use berth_objects::{Estimate, Kind, Metadata, PriorityClasses, add_volumes, decode};
use berth_policy::Forecast;
use berth_task_kinds::task::Parent;
use berth_workloads::{Stage, WorkloadKinds};
use serde_json::Value;

use crate::Admission;

const BUDGET: Duration = Duration::from_secs(2);
const MAX_PODS: u64 = 10_000;

impl Admission<'_> {
    /// In whole sentences. An error says why the object is no workload that could start.
    pub fn estimate_start(
        &self,
        mut object: Value,
        kinds: WorkloadKinds,
        classes: &PriorityClasses,
        mut forecast: Forecast,
    ) -> Result<String, String> {
        // Its pods must not join the gang of a namesake that exists.
        let metadata = Metadata::of(&object).map_err(|error| error.to_string())?;
        object["metadata"]["name"] = format!("{:.32}dry-run", metadata.name_or_prefix()).into();
        for field in ["uid", "resourceVersion", "creationTimestamp"] {
            object["metadata"].as_object_mut().map(|own| own.remove(field));
        }
        let input = Input::workloads(object.to_string().as_bytes(), None, kinds)
            .map_err(|error| error.to_string())?;
        if let Some(skipped) = input.skipped.first() {
            return Err(skipped.reason.into());
        }
        input.declarations.describe().for_each(|change| forecast.suppose(change));
        let mut uids = Vec::new();
        for workload in first_to_come(&input) {
            for pod in
                self.pods_of(workload, &input, classes, MAX_PODS.saturating_sub(uids.len() as u64))?
            {
                uids.push(pod.uid.clone());
                forecast.suppose(Change::Submit(pod, None));
            }
        }
        let first =
            forecast.estimate(&uids, Some(BUDGET)).into_values().min_by_key(|own| own.likely_start);
        let mut answer = Estimate::describe(first.as_ref(), self.time);
        if first.is_none()
            && let Some(reason) = forecast.reason(&uids, BUDGET / 2)
        {
            answer += &format!(" It would wait: {reason}");
        }
        if forecast.leaves_out_a_policy_of(metadata.namespace()) {
            answer += " Its team's own placement policy was not asked.";
        }
        if let Some(awaited) = awaited_before_queueing(&object) {
            answer += &format!(" This answer leaves out any wait for {awaited}.");
        }
        Ok(answer)
    }

    /// Only the first is admitted, and the others are taken to come out alike.
    fn pods_of(
        &self,
        workload: &Workload,
        input: &Input,
        classes: &PriorityClasses,
        most: u64,
    ) -> Result<Vec<Arc<Pod>>, String> {
        let ordinals = match workload.replicas {
            Replicas::Single => 0..1,
            Replicas::Copies { first, count } if u64::from(count) <= most => {
                u64::from(first)..u64::from(first) + u64::from(count)
            }
            Replicas::Copies { .. } => return Err(format!("it has over {MAX_PODS} pods")),
            Replicas::Gang(_) | Replicas::OnEachNode => return Err("its pods do not queue".into()),
        };
        let admitted =
            self.admit(workload.pod().into_owned()).map_err(|error| error.to_string())?;
        if let Some(refusal) = admitted.refusal() {
            return Err(format!("its pods would be refused: {refusal}"));
        }
        let priority = classes.priority_of(&admitted.view).map_err(|error| error.to_string())?;
        let mut model = admitted.view.to_engine(String::new(), priority);
        add_volumes(&mut model, &admitted.object);
        model
            .claims
            .retain(|claim| !claim.ephemeral && !workload.makes_claim(&model.name, &claim.key));
        model.user.clone_from(&self.requester.name);
        model.created_at = self.time;
        model.never_preempts = classes.never_preempts(&admitted.view);
        let replica = |ordinal: u64| {
            let name = workload.name_of_replica(ordinal);
            let metadata = decode(&workload.replica(&name, Some(ordinal))["metadata"]).ok();
            let part_of = metadata.and_then(|own| input.kinds.part_of(&own));
            let pod = Arc::new(Pod { uid: format!("dry-run/{name}"), name, ..model.clone() });
            input.declarations.resolve(&pod, part_of.as_ref(), classes)
        };
        Ok(ordinals.map(replica).collect())
    }
}

/// What a Task may wait for before its pods queue, in words. A forecast knows only the queue.
fn awaited_before_queueing(object: &Value) -> Option<&'static str> {
    if Kind::of(object).ok()? != Some(Kind::Task) {
        return None;
    }
    let has_parents = !Parent::all_of(&object["spec"]).is_empty();
    let needs_budget = items(&object["spec"]["privacy"]).next().is_some();
    match (has_parents, needs_budget) {
        (true, true) => Some("the Task's parents and for privacy budget"),
        (true, false) => Some("the Task's parents"),
        (false, true) => Some("privacy budget"),
        (false, false) => None,
    }
}

/// Without the roles whose pods are created only once others run, unless it has no others.
fn first_to_come(input: &Input) -> impl Iterator<Item = &Workload> {
    let is_later = |each: &Workload| each.role().is_some_and(|role| role.stage == Stage::Later);
    let are_all_later = input.workloads.iter().all(is_later);
    input.workloads.iter().filter(move |each| are_all_later || !is_later(each))
}
