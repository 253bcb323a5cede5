//! PodGroups give gangs their size, and their operators wait for a status.
//!
//! A PodGroup names no scheduler. It is berth's if its pods are. Before it has any, it is berth's
//! if its owner's templates say so, if it is marked so itself, or if the platform has said so.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::{Duration, Instant};

use berth_objects::json::{items, text};
use berth_objects::{FieldError, PodGroup, PodGroupApi, check_name};
use berth_workloads::WorkloadKinds;
use serde_json::{Value, json};

use super::update::Update;
use super::{Shared, State};
use crate::api::path;

/// As a label or an annotation of the PodGroup.
const SCHEDULER_KEY: &str = "berth.dev/scheduler";
const OVER_LIMIT: &str = "OverTenantLimit";
const TICK: Duration = Duration::from_secs(1);
const ASK_OWNER_AGAIN: Duration = Duration::from_secs(30);

/// The groups that one object declares, and the object if berth writes its status.
pub(super) struct Stored {
    groups: Vec<PodGroup>,
    object: Option<Value>,
}

impl Stored {
    pub fn parse(api: PodGroupApi, object: &Value) -> Option<Self> {
        let warn = |error: &FieldError| tracing::warn!(group = %object["metadata"]["name"], "ignoring a PodGroup that berth cannot read: {error}");
        let groups = api.parse(object).inspect_err(warn).ok()?;
        Some(Self { groups, object: api.needs_status().then(|| object.clone()) })
    }
}

#[derive(Default)]
pub(super) struct PodGroups(BTreeMap<PodGroupApi, BTreeMap<String, Stored>>);

pub(super) fn apply(shared: &Shared, state: &mut State, api: PodGroupApi, change: Update<Stored>) {
    let table = state.pod_groups.0.entry(api).or_default();
    for (key, stored) in change.each(table.keys()) {
        let table = state.pod_groups.0.entry(api).or_default();
        let old = table.remove(&key).into_iter().flat_map(|own| own.groups);
        let mut groups = BTreeMap::from_iter(old.map(|group| (group.key, None)));
        let new = stored.iter().flat_map(|own| &own.groups);
        groups.extend(new.map(|group| (group.key.clone(), Some(group.clone()))));
        table.extend(stored.map(|stored| (key, stored)));
        for (key, group) in groups {
            let effects = state.workloads.declarations.set_group(api, &key, group);
            state.take_effect(shared, effects);
        }
    }
}

#[derive(Clone, Copy, Default)]
struct Members {
    ours: u32,
    others: u32,
    bound: u32,
    succeeded: u32,
    failed: u32,
}

fn members(state: &State) -> HashMap<String, Members> {
    let mut all: HashMap<String, Members> = HashMap::new();
    for seen in state.pods.values().map(|tracked| &tracked.seen) {
        // A gang of berth's own annotations has no PodGroup, whatever its name.
        if let Some(gang) = seen.live.pod.gang.as_ref().filter(|gang| gang.size.is_none()) {
            let count =
                all.entry(format!("{}/{}", seen.live.pod.namespace, gang.name)).or_default();
            *if seen.live.pod.is_foreign { &mut count.others } else { &mut count.ours } += 1;
            count.bound += u32::from(seen.live.node.is_some() && !seen.live.pod.terminating);
        }
    }
    for (key, has_succeeded) in state.ended.values() {
        let Some(key) = key else { continue };
        let count = all.entry(key.clone()).or_default();
        *if *has_succeeded { &mut count.succeeded } else { &mut count.failed } += 1;
        count.ours += 1;
    }
    all
}

/// Keeps what others have written. `is_within_quota` is for a gang that has no pods yet.
fn status(
    api: PodGroupApi,
    group: &PodGroup,
    stored: &Value,
    count: Members,
    is_within_quota: bool,
) -> Value {
    let has_started = count.bound + count.succeeded >= group.spec.minimum.total;
    let is_admitted = count.ours > 0
        || is_within_quota
        || stored["phase"].as_str().is_some_and(|phase| phase != "Pending");
    let phase = match api {
        PodGroupApi::Volcano if has_started && count.bound == 0 => "Completed",
        PodGroupApi::SchedulerPlugins if has_started && count.bound == 0 => "Finished",
        _ if has_started => "Running",
        PodGroupApi::Volcano if is_admitted => "Inqueue",
        PodGroupApi::SchedulerPlugins
            if count.failed > 0 && count.ours == count.failed + count.succeeded =>
        {
            "Failed"
        }
        PodGroupApi::SchedulerPlugins if count.ours >= group.spec.minimum.total => "Scheduling",
        _ => "Pending",
    };
    let mut status = Value::Object(stored.as_object().cloned().unwrap_or_default());
    for (field, value) in [
        ("phase", json!(phase)),
        ("running", json!(count.bound)),
        ("succeeded", json!(count.succeeded)),
        ("failed", json!(count.failed)),
    ] {
        status[field] = value;
    }
    if api == PodGroupApi::Volcano {
        let others =
            items(&stored["conditions"]).filter(|each| each["reason"] != OVER_LIMIT).cloned();
        let own = json!({"type": "Unschedulable", "status": "True", "reason": OVER_LIMIT, "message": "its minResources would pass its tenant's limit"});
        let conditions = Vec::from_iter(others.chain((phase == "Pending").then_some(own)));
        if !conditions.is_empty() || stored["conditions"].is_array() {
            status["conditions"] = conditions.into();
        }
    }
    status
}

struct Write {
    api: PodGroupApi,
    object: Value,
    status: Value,
    is_known_to_be_ours: bool,
}

/// `had_our_pods` keeps the uids of the PodGroups whose last pods were berth's.
fn outdated(shared: &Shared, state: &State, had_our_pods: &mut HashSet<String>) -> Vec<Write> {
    let all = state.pod_groups.0.iter().flat_map(|(api, table)| {
        table
            .values()
            .filter_map(move |each| Some((*api, (each.groups.first()?, each.object.as_ref()?))))
    });
    if state.acting_term().is_none() || all.clone().next().is_none() {
        return Vec::new();
    }
    let (members, ledger) = (members(state), state.scheduler.engine().inventory().quota());
    let earlier = std::mem::take(had_our_pods);
    let writes = all.filter_map(|(api, (group, object))| {
        let (metadata, count) =
            (&object["metadata"], members.get(&group.key).copied().unwrap_or_default());
        let namespace = metadata["namespace"].as_str()?;
        let tree = ledger.tree();
        let own = tree.resolve(
            namespace,
            group.queue.as_deref().unwrap_or_default(),
            &Default::default(),
        );
        let is_within_quota = tree.path(own).all(|id| {
            tree.branch(id).tenant.limit.first_passed(ledger.used(id), &group.demand).is_none()
        });
        let status = status(api, group, &object["status"], count, is_within_quota);
        let uid = text(&metadata["uid"]);
        let has_had_our_pods = count.others == 0 && (count.ours > 0 || earlier.contains(&uid));
        had_our_pods.extend(has_had_our_pods.then_some(uid));
        let is_known_to_be_ours = has_had_our_pods
            || shared.config.owns_pod_groups
            || (api == PodGroupApi::Volcano && shared.config.workload_kinds.answers_to("volcano"))
            || state.scheduler.tenants().of(namespace).require_berth
            || ["labels", "annotations"]
                .iter()
                .any(|field| metadata[field][SCHEDULER_KEY] == *shared.config.scheduler_name);
        let may_be_ours =
            count.others == 0 && (is_known_to_be_ours || metadata["ownerReferences"].is_array());
        (may_be_ours && status != object["status"]).then(|| Write {
            api,
            object: object.clone(),
            status,
            is_known_to_be_ours,
        })
    });
    writes.collect()
}

pub(super) async fn write_statuses(shared: &Shared) {
    // What each PodGroup's owner said and when, by the PodGroup's uid.
    let mut answers: HashMap<String, (bool, Instant)> = HashMap::new();
    let mut had_our_pods = HashSet::new();
    loop {
        tokio::time::sleep(TICK).await;
        answers.retain(|_, (_, at)| at.elapsed() < ASK_OWNER_AGAIN);
        let writes = outdated(shared, &shared.state.lock(), &mut had_our_pods);
        for Write { api, object, status, is_known_to_be_ours } in writes {
            let metadata = &object["metadata"];
            let [uid, namespace, name] =
                ["uid", "namespace", "name"].map(|field| text(&metadata[field]));
            if !is_known_to_be_ours && !answers.contains_key(&uid) {
                answers.insert(
                    uid.clone(),
                    (owner_names_berth(shared, metadata).await.is_some(), Instant::now()),
                );
            }
            if is_known_to_be_ours || answers[&uid].0 {
                let own = format!("{}/{name}", path(api.version(), &namespace, "podgroups"));
                shared.api.replace_status(&own, &metadata["resourceVersion"], &status).await;
            }
        }
    }
}

async fn owner_names_berth(shared: &Shared, metadata: &Value) -> Option<()> {
    fn names(json: &Value, kinds: &WorkloadKinds) -> bool {
        let mut inside =
            items(json).chain(json.as_object().into_iter().flat_map(|fields| fields.values()));
        json["schedulerName"].as_str().is_some_and(|name| kinds.answers_to(name))
            || inside.any(|each| names(each, kinds))
    }
    let owner = items(&metadata["ownerReferences"])
        .find(|each| each["controller"] == true)
        .or(metadata["ownerReferences"].get(0))?;
    let [version, kind, name] = ["apiVersion", "kind", "name"].map(|field| text(&owner[field]));
    let plural = format!("{}s", kind.to_lowercase());
    // The reference is its author's text, and goes into a path.
    version
        .split('/')
        .chain([&*plural, &name])
        .try_for_each(|part| check_name("", part))
        .ok()
        .filter(|()| version.matches('/').count() < 2)?;
    let object = shared
        .api
        .get(&format!("{}/{name}", path(&version, &text(&metadata["namespace"]), &plural)))
        .await
        .ok()?;
    names(&object["spec"], &shared.config.workload_kinds).then_some(())
}
