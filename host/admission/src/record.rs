//! berth's notes on an admitted pod. They tell people what happened, and tell a second pass what
//! to leave alone.

use std::collections::{BTreeMap, BTreeSet};

use berth_engine::{Labels, PolicyRef};
use berth_objects::json::items;
use berth_objects::{
    ADMISSION_ANNOTATION, ASKED_ANNOTATION, CHANGED_BY_ANNOTATION, PodView, RESIZE_ANNOTATION,
    Requirements,
};
use berth_sandbox::Hook;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::json::map_at;
use crate::{Admitted, HOST, HookStep};

/// Admission writes all but the last, which it only takes off a new pod.
const KEYS: [&str; 4] =
    [ADMISSION_ANNOTATION, ASKED_ANNOTATION, CHANGED_BY_ANNOTATION, RESIZE_ANNOTATION];
/// The API server's limit on all of an object's annotations.
const MAX_ANNOTATION_BYTES: usize = 256 << 10;
const MAX_STEPS_BYTES: usize = 16 << 10;

/// Whether the notes that a pod arrives with are berth's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum Notes {
    Trusted,
    /// They are kept, and nothing is left out on their word.
    Unproven,
    /// Anyone can write an annotation, and none may skip a policy.
    Discarded,
}

impl Notes {
    /// The API server lists the fields that the requester wrote before it calls any webhook.
    pub(crate) fn in_review(pod: &Value) -> Self {
        let mut written = items(&pod["metadata"]["managedFields"])
            .map(|entry| &entry["fieldsV1"]["f:metadata"]["f:annotations"]);
        let is_forged =
            written.any(|keys| KEYS.iter().any(|key| keys.get(format!("f:{key}")).is_some()));
        match is_forged {
            true => Self::Discarded,
            // A requester can make it drop the whole list.
            false if pod["metadata"]["managedFields"][0].is_null() => Self::Unproven,
            false => Self::Trusted,
        }
    }
}

/// What the pod says that admission did to it.
pub fn steps_on(annotations: &Labels) -> Vec<HookStep> {
    annotations
        .get(ADMISSION_ANNOTATION)
        .and_then(|json| serde_json::from_str(json).ok())
        .unwrap_or_default()
}

pub(crate) struct AdmissionRecord {
    earlier: Vec<HookStep>,
    /// Whether the platform is known to have changed the pod in an earlier pass.
    pub has_the_platforms_changes: bool,
    /// The containers that have been through sizing, with what they had before.
    asked: BTreeMap<String, Requirements>,
    /// Those of them that an earlier pass saw.
    settled: BTreeSet<String>,
    /// Whether what an earlier pass injected is left as others have changed it since.
    stands: bool,
}

impl AdmissionRecord {
    /// Takes the notes off the pod, so that plugins see the same in every pass.
    pub fn take(admitted: &mut Admitted, notes: Notes) -> Self {
        let annotations = &mut admitted.view.metadata.annotations;
        let mut taken: Labels =
            KEYS.iter().filter_map(|key| annotations.remove_entry(*key)).collect();
        remove(&mut admitted.object);
        taken.retain(|_, _| notes != Notes::Discarded);
        let asked: BTreeMap<String, Requirements> = taken
            .get(ASKED_ANNOTATION)
            .and_then(|json| serde_json::from_str(json).ok())
            .unwrap_or_default();
        let earlier = steps_on(&taken);
        Self {
            has_the_platforms_changes: notes == Notes::Trusted
                && earlier.iter().any(HookStep::is_a_change_by_the_platform),
            earlier,
            settled: asked.keys().filter(|_| notes == Notes::Trusted).cloned().collect(),
            asked,
            stands: notes == Notes::Trusted,
        }
    }

    fn earlier_steps(&self, policy: &str, hook: Hook) -> impl Iterator<Item = &HookStep> {
        let answered = self.earlier.iter().filter(|step| step.failure.is_none());
        answered.filter(move |step| *step.by.policy == *policy && step.hook == hook.name())
    }

    pub fn has_injected(&self, policy: &str, change: &str) -> bool {
        self.stands
            && self
                .earlier_steps(policy, Hook::Inject)
                .any(|step| step.changes.iter().any(|line| line == change))
    }

    pub fn has_sized(&self, policy: &str, container: &str) -> bool {
        self.settled.contains(container) && self.earlier_steps(policy, Hook::Size).next().is_some()
    }

    /// After a team's change, the platform's policies have the last word again.
    pub fn reopen(&mut self, hook: Hook, before: &PodView, after: &PodView) {
        self.stands &= hook == Hook::Size;
        let kept = |name: &String| {
            let [old, new] = [before, after].map(|view| {
                view.containers()
                    .find(|(_, each)| each.name == *name)
                    .map(|(_, each)| &each.resources)
            });
            old == new
        };
        self.settled.retain(kept);
    }

    pub fn note_asked(&mut self, view: &PodView) {
        for (_, container) in view.containers() {
            self.asked.entry(container.name.clone()).or_insert_with(|| container.resources.clone());
        }
    }

    pub fn write(self, admitted: &mut Admitted) {
        let mut steps = self.earlier;
        for step in
            admitted.steps.iter().filter(|step| step.recorded.is_none() && step.exception.is_none())
        {
            let is_news =
                !(steps.contains(step) || (step.changes.is_empty() && step.advice.is_empty()));
            let is_first = !steps.iter().any(|old| (&old.by, &old.hook) == (&step.by, &step.hook));
            // A second pass needs to know that a policy has sized the pod, even if it changed nothing.
            let matters = step.hook == Hook::Size.name() || step.failure.is_some();
            steps.extend((is_news || (is_first && matters)).then(|| step.clone()));
        }
        let changers =
            steps.iter().filter(|step| !step.changes.is_empty() && &*step.by.policy != HOST);
        let changers: BTreeSet<String> = changers
            .map(|HookStep { by: PolicyRef { policy, sha256 }, .. }| {
                format!("{policy}=sha256:{sha256}")
            })
            .collect();
        let notes = [
            (
                CHANGED_BY_ANNOTATION,
                (!changers.is_empty()).then(|| Vec::from_iter(changers).join(",")),
            ),
            (ASKED_ANNOTATION, (!self.asked.is_empty()).then(|| json!(self.asked).to_string())),
            (ADMISSION_ANNOTATION, (!steps.is_empty()).then(|| shortened(steps))),
        ];
        remove(&mut admitted.object);
        let annotations = &mut admitted.view.metadata.annotations;
        annotations.retain(|key, _| !KEYS.contains(&key.as_str()));
        let mut used: usize = annotations.iter().map(|(key, value)| key.len() + value.len()).sum();
        for (key, text) in notes.into_iter().filter_map(|(key, text)| Some((key, text?))) {
            used += key.len() + text.len();
            // A note is not worth the pod.
            if used <= MAX_ANNOTATION_BYTES
                && let Ok(written) = map_at(&mut admitted.object, &["metadata", "annotations"])
            {
                written.insert(key.into(), text.as_str().into());
                annotations.insert(key.into(), text);
            }
        }
    }
}

/// For any request but a pod's creation. These notes only tell people what happened, and a request that no
/// policy changes leaves them alone.
pub(crate) fn write_on_object(admitted: &mut Admitted) {
    if admitted.steps.iter().all(|step| step.changes.is_empty()) {
        return;
    }
    let [now, stored] = [&admitted.object, &admitted.request.old]
        .map(|each| &each["metadata"]["annotations"][ADMISSION_ANNOTATION]);
    // A pod's notes tell of its creation, which no update repeats.
    let are_outdated = now == stored && !admitted.writes_a_pod();
    let of_sizes = [ASKED_ANNOTATION, RESIZE_ANNOTATION]
        .map(|key| (key, admitted.view.metadata.annotations.get(key).cloned()));
    let mut record = AdmissionRecord::take(admitted, Notes::Unproven);
    if are_outdated {
        let has_changed_it_again = |old: &HookStep| {
            admitted
                .steps
                .iter()
                .any(|step| step.by.policy == old.by.policy && !step.changes.is_empty())
        };
        record.earlier.retain(|old| !has_changed_it_again(old));
    }
    record.write(admitted);
    for (key, text) in of_sizes {
        if let Some((text, written)) =
            text.zip(map_at(&mut admitted.object, &["metadata", "annotations"]).ok())
        {
            written.insert(key.into(), text.into());
        }
    }
}

pub(crate) fn remove(pod: &mut Value) {
    if let Some(annotations) =
        pod.pointer_mut("/metadata/annotations").and_then(Value::as_object_mut)
    {
        annotations.retain(|key, _| !KEYS.contains(&key.as_str()));
    }
}

/// Keeps fewer and fewer lines of each step until they fit.
fn shortened(mut steps: Vec<HookStep>) -> String {
    let mut lines = 1024;
    loop {
        let text = json!(steps).to_string();
        if text.len() <= MAX_STEPS_BYTES || lines == 1 {
            return text;
        }
        lines /= 2;
        for step in &mut steps {
            step.changes.truncate(lines);
            step.advice.truncate(lines);
        }
    }
}
