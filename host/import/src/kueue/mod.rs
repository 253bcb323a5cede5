//! Kueue's `Cohort`, `ClusterQueue`, `LocalQueue` and `ResourceFlavor`.

mod quota;

use std::collections::BTreeMap;
use std::iter::successors;

use berth_engine::Labels;
use berth_files::InputError;
use berth_quantity::Quantity;

use self::quota::{Flavors, Quotas};
use crate::draft::Draft;
use crate::foreign::Foreign;

const GROUP: &str = "kueue.x-k8s.io";

/// A ClusterQueue or a cohort.
#[derive(Default)]
struct Holder {
    draft: Draft,
    quotas: Quotas,
    is_cohort: bool,
    /// Whether its LocalQueues share it fairly. Each then needs a Tenant of its own.
    is_fair_within: bool,
}

fn of_kind<'a>(all: &'a mut [Foreign], kind: &'a str) -> impl Iterator<Item = &'a mut Foreign> {
    all.iter_mut().filter(move |object| object.group == GROUP && object.kind == kind)
}

pub(crate) fn drafts(all: &mut [Foreign]) -> Result<Vec<Draft>, InputError> {
    let mut flavors = Flavors::new();
    for flavor in of_kind(all, "ResourceFlavor") {
        flavors
            .insert(flavor.name.clone(), flavor.take::<Labels>("nodeLabels")?.unwrap_or_default());
    }
    let mut holders = Vec::new();
    for cohort in of_kind(all, "Cohort") {
        holders.push(Holder {
            is_cohort: true,
            ..holder(cohort, ["parentName", "parent"], &flavors)?
        });
    }
    for queue in of_kind(all, "ClusterQueue") {
        holders.push(cluster_queue(queue, &flavors)?);
    }
    add_implicit_cohorts(&mut holders);
    rename_cohorts(&mut holders);
    add_quotas_to_cohorts(&mut holders);
    let mut children = Vec::new();
    for queue in of_kind(all, "LocalQueue") {
        children.extend(local_queue(queue, &mut holders)?);
    }
    let finished = holders.into_iter().map(|Holder { mut draft, quotas, is_cohort, .. }| {
        quotas.write_to(&mut draft);
        if !is_cohort {
            quotas.keep_to_own_flavors(&mut draft, &flavors);
        }
        draft
    });
    Ok(finished.chain(children).collect())
}

fn weight(object: &mut Foreign) -> Result<Option<f64>, InputError> {
    Ok(object.take::<Quantity>("fairSharing.weight")?.map(|own| own.milli() as f64 / 1000.0))
}

/// The field for its parent has one name in each version of the API.
fn holder(
    object: &mut Foreign,
    parent: [&str; 2],
    flavors: &Flavors,
) -> Result<Holder, InputError> {
    let mut draft = Draft::of(object);
    let parent = object.take::<String>(parent[0])?.or(object.take(parent[1])?);
    draft.parent = parent.filter(|name| !name.is_empty());
    draft.weight = weight(object)?;
    Ok(Holder { draft, quotas: Quotas::take(object, flavors)?, ..Holder::default() })
}

fn cluster_queue(queue: &mut Foreign, flavors: &Flavors) -> Result<Holder, InputError> {
    let mut holder = holder(queue, ["cohortName", "cohort"], flavors)?;
    if holder.quotas.is_empty() {
        queue.note("it has no quota, so its Tenant has no limit");
    }
    holder.is_fair_within =
        queue.take_if("admissionScope.admissionMode", "UsageBasedAdmissionFairSharing");
    if holder.is_fair_within {
        queue.note("for past use to count, give berth --fair-share-half-life");
    }
    if !queue.take_if("preemption.withinClusterQueue", "LowerPriority") {
        queue.take_if("preemption.withinClusterQueue", "Never");
        queue.note("berth will preempt its pods for those of a higher priority");
    }
    if !queue.take_if("preemption.reclaimWithinCohort", "Any") {
        queue.take_if("preemption.reclaimWithinCohort", "Never");
        if holder.draft.parent.is_some() {
            queue.note("berth will reclaim its quota from borrowers of any priority");
        }
    }
    for (path, as_in_berth) in [
        ("queueingStrategy", "BestEffortFIFO"),
        ("stopPolicy", "None"),
        ("admissionScope.admissionMode", "NoAdmissionFairSharing"),
        ("preemption.borrowWithinCohort.policy", "Never"),
        ("flavorFungibility.whenCanBorrow", "TryNextFlavor"),
        ("flavorFungibility.whenCanPreempt", "TryNextFlavor"),
    ] {
        queue.take_if(path, as_in_berth);
    }
    Ok(holder)
}

/// Kueue needs no object for a cohort that has no settings.
fn add_implicit_cohorts(holders: &mut Vec<Holder>) {
    let mut named = BTreeMap::new();
    for Holder { draft, .. } in holders.iter() {
        named.extend(draft.parent.clone().map(|parent| (parent, draft.place.clone())));
    }
    for cohort in holders.iter().filter(|own| own.is_cohort) {
        named.remove(&cohort.draft.name);
    }
    let implicit = named.into_iter().map(|(name, place)| Holder {
        draft: Draft { name, place, ..Draft::default() },
        is_cohort: true,
        ..Holder::default()
    });
    holders.splice(..0, implicit);
}

/// A cohort may have the name of a ClusterQueue, and two Tenants cannot share one.
fn rename_cohorts(holders: &mut [Holder]) {
    let queues = holders.iter().filter(|own| !own.is_cohort);
    let taken = Vec::from_iter(queues.map(|own| own.draft.name.clone()));
    for Holder { draft, is_cohort, .. } in holders {
        let cohorts = draft.parent.iter_mut().chain(is_cohort.then_some(&mut draft.name));
        cohorts.filter(|name| taken.contains(name)).for_each(|name| name.push_str("-cohort"));
    }
}

/// A cohort's quota is on top of its members', while a parent's includes its children's.
fn add_quotas_to_cohorts(holders: &mut [Holder]) {
    let position = |name: &String| holders.iter().position(|own| own.draft.name == *name);
    let parents = Vec::from_iter(holders.iter().map(|own| position(own.draft.parent.as_ref()?)));
    let own_quotas = Vec::from_iter(holders.iter().map(|own| own.quotas.clone()));
    for (quotas, parent) in own_quotas.iter().zip(&parents) {
        // The bound ends a cycle, which the Tenants' status will report.
        for above in successors(*parent, |at| parents[*at]).take(parents.len()) {
            holders[above].quotas.add_nominal(quotas);
        }
    }
}

/// Gives the queue to its ClusterQueue's Tenant, or else returns a Tenant for it.
fn local_queue(queue: &mut Foreign, holders: &mut [Holder]) -> Result<Option<Draft>, InputError> {
    let wanted: String =
        queue.take("clusterQueue")?.ok_or_else(|| queue.error("spec.clusterQueue: is required"))?;
    queue.take_if("stopPolicy", "None");
    let Some(holder) = holders.iter_mut().find(|own| !own.is_cohort && own.draft.name == wanted)
    else {
        queue
            .note(format_args!("its ClusterQueue {wanted} is not in the input, so it is left out"));
        return Ok(None);
    };
    let name = (queue.name.clone(), Some(queue.namespace.clone()));
    if !holder.is_fair_within {
        holder.draft.queues.push(name);
        return Ok(None);
    }
    Ok(Some(Draft {
        name: format!("{}.{}", queue.namespace, queue.name),
        parent: Some(wanted),
        queues: vec![name],
        weight: weight(queue)?,
        ..Draft::of(queue)
    }))
}
