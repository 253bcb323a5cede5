//! One object's admission with all that it depended on, so that it can be run again elsewhere.

use std::cell::RefCell;
use std::sync::Arc;

use berth_engine::{Pod, Resources, Timestamp, stable_hash};
use berth_objects::{FieldError, Metadata};
use berth_policy::PolicySet;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::cluster_state::{Namespace, Usage};
use crate::{
    Admission, Admitted, Cluster, ClusterState, HookStep, Notes, Request, Requester, Stage,
};

/// Its form is part of the journal's.
#[derive(Clone, Deserialize, Serialize)]
pub struct Case {
    pub stage: Stage,
    /// As it arrived.
    #[serde(rename = "pod")]
    object: Value,
    #[serde(default)]
    pub request: Arc<Request>,
    requester: Requester,
    /// The scheduler's name and the GPU variable.
    cluster: Option<(String, String)>,
    notes: Notes,
    time: Timestamp,
    seed: u64,
    seen: Seen,
    steps: Vec<HookStep>,
    /// Of the pod as it left.
    digest: u64,
    #[serde(default)]
    scheduler_aliases: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    gpu_runtime_class: Option<String>,
}

/// The answers of the surroundings, each under a digest of its question.
#[derive(Clone, Default, Deserialize, Serialize)]
struct Seen {
    namespace: Vec<(u64, Arc<Namespace>)>,
    rooms: Vec<(u64, Vec<Resources>)>,
    usage: Vec<(u64, Usage)>,
}

/// Asks each question once. With nobody to ask, it gives the latest answer of that kind.
pub(crate) struct Tape<'a> {
    live: Option<&'a dyn ClusterState>,
    seen: RefCell<Seen>,
}

impl<'a> Tape<'a> {
    pub fn over(live: &'a dyn ClusterState) -> Self {
        Self { live: Some(live), seen: RefCell::default() }
    }

    fn answer<T: Clone + Default>(
        &self,
        known: &mut Vec<(u64, T)>,
        question: impl std::fmt::Debug,
        ask: impl FnOnce(&dyn ClusterState) -> T,
    ) -> T {
        let key = stable_hash(0, &format!("{question:?}"));
        known.extend(
            self.live
                .filter(|_| known.iter().all(|(own, _)| *own != key))
                .map(|live| (key, ask(live))),
        );
        known
            .iter()
            .find(|(own, _)| *own == key)
            .or(known.last())
            .map(|(_, answer)| answer.clone())
            .unwrap_or_default()
    }
}

impl ClusterState for Tape<'_> {
    fn namespace(&self, name: &str) -> Arc<Namespace> {
        self.answer(&mut self.seen.borrow_mut().namespace, name, |live| live.namespace(name))
    }

    fn rooms(&self, pod: &Pod) -> Vec<Resources> {
        self.answer(
            &mut self.seen.borrow_mut().rooms,
            (&pod.affinity, &pod.tolerations, &pod.node_name, pod.gpus),
            |live| live.rooms(pod),
        )
    }

    fn usage(&self, pod: &Metadata, now: Timestamp) -> Usage {
        self.answer(&mut self.seen.borrow_mut().usage, &pod.labels, |live| live.usage(pod, now))
    }
}

fn digest(admitted: &Admitted) -> u64 {
    stable_hash(0, &admitted.object.to_string())
}

impl Case {
    pub(crate) fn new(
        admission: &Admission,
        tape: &Tape,
        stage: Stage,
        arrived: &Admitted,
        admitted: &Admitted,
    ) -> Self {
        // Another policy may ask what these did not.
        if stage != Stage::Validate && admitted.writes_a_pod() {
            tape.rooms(&admitted.view.to_engine(String::new(), 0));
            tape.usage(&admitted.view.metadata, admission.time);
        }
        Self {
            stage,
            object: arrived.object.clone(),
            request: arrived.request.clone(),
            requester: admission.requester.clone(),
            cluster: admission
                .cluster
                .map(|own| (own.scheduler_name.into(), own.gpu_variable.into())),
            notes: admission.notes,
            time: admission.time,
            seed: admission.seed,
            seen: tape.seen.borrow().clone(),
            steps: admitted.steps.clone(),
            digest: digest(admitted),
            scheduler_aliases: admission.cluster.map_or(Vec::new(), |own| own.aliases.to_vec()),
            gpu_runtime_class: admission
                .cluster
                .and_then(|own| own.gpu_runtime_class.map(String::from)),
        }
    }

    pub fn run(&self, stage: Stage, policies: &PolicySet) -> Result<Admitted, FieldError> {
        let admission = Admission {
            policies,
            surroundings: &Tape { live: None, seen: self.seen.clone().into() },
            requester: self.requester.clone(),
            cluster: self.cluster.as_ref().map(|(scheduler_name, gpu_variable)| Cluster {
                scheduler_name,
                aliases: &self.scheduler_aliases,
                gpu_variable,
                gpu_runtime_class: self.gpu_runtime_class.as_deref(),
            }),
            notes: self.notes,
            dry_run: false,
            time: self.time,
            seed: self.seed,
        };
        let arrived = Admitted::new(self.object.clone(), Request::clone(&self.request))?;
        Ok(admission.with_canaries(stage, &arrived, false))
    }

    pub fn ended_as(&self, admitted: &Admitted) -> bool {
        self.steps == admitted.steps && self.digest == digest(admitted)
    }

    pub fn steps(&self) -> &[HookStep] {
        &self.steps
    }
}
