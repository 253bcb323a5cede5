//! All that is declared of gangs apart from their pods, and the gang that each pod then has.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use berth_engine::{Change, GangSpec, Membership, Pod, TimeLimits};
use berth_objects::{PodGroup, PodGroupApi, PriorityClasses, movable_mark};

use crate::outline::GangAnnotations;
use crate::{Outline, PartOf};

/// What follows from a change of a workload or a PodGroup.
#[derive(Debug, Default)]
pub struct Effects {
    /// For the engine.
    pub changes: Vec<Change>,
    /// The keys of the workloads and PodGroups whose pods must be resolved again.
    pub stale: Vec<String>,
}

#[derive(Debug, Default)]
pub struct Declarations {
    /// By `namespace/Kind/name`.
    workloads: BTreeMap<String, Outline>,
    /// The keys of a workload's parent, and its own.
    children: BTreeSet<(String, String)>,
    /// For each workload and role, how many pods have gone to another scheduler.
    foreign_pods: BTreeMap<String, BTreeMap<String, u32>>,
    /// By `namespace/name`.
    groups: BTreeMap<String, BTreeMap<PodGroupApi, PodGroup>>,
}

impl Declarations {
    pub fn workload(&self, key: &str) -> Option<&Outline> {
        self.workloads.get(key)
    }

    pub fn set_workload(&mut self, key: &str, outline: Option<Outline>) -> Effects {
        let mut effects = Effects::default();
        if self.workloads.get(key) == outline.as_ref() {
            return effects;
        }
        let children = self.children.range((key.to_owned(), String::new())..);
        let children = children.take_while(|(parent, _)| parent == key).map(|(_, own)| own.clone());
        let children = Vec::from_iter(children);
        let keys = [vec![key.to_owned()], children.clone()].concat();
        let specs = Vec::from_iter(keys.iter().map(|key| self.spec(key)));

        let old = self.workloads.remove(key);
        let link = |outline: &Outline| Some((outline.parent.clone()?, key.to_owned()));
        if let Some(link) = old.as_ref().and_then(link) {
            self.children.remove(&link);
        }
        self.children.extend(outline.as_ref().and_then(link));
        if !old.zip(outline.as_ref()).is_some_and(|(old, new)| old.has_same_members_as(new)) {
            effects.stale.clone_from(&keys);
        }
        self.workloads.extend(outline.map(|outline| (key.to_owned(), outline)));

        for (key, before) in keys.into_iter().zip(specs) {
            let spec = self.spec(&key);
            if spec != before {
                effects.changes.push(Change::Gang(key, spec));
            }
        }
        effects
    }

    /// For a workload that is deleted while it has pods. They stay one gang, which gets no more.
    pub fn retire_workload(&mut self, key: &str) -> Effects {
        let mut outline = self.workloads.get(key).cloned();
        outline.iter_mut().for_each(|own| own.is_active = false);
        self.set_workload(key, outline)
    }

    /// For a pod of another scheduler that has come, or gone. Its gang does not wait for its role.
    pub fn count_foreign_pod(&mut self, part_of: &PartOf, has_come: bool) -> Option<Change> {
        let (key, role) = (&part_of.key, &part_of.identity.role);
        let roles = self.foreign_pods.entry(key.clone()).or_default();
        let before = roles.remove(role).unwrap_or(0);
        let count = if has_come { before + 1 } else { before.saturating_sub(1) };
        roles.extend((count > 0).then(|| (role.clone(), count)));
        if roles.is_empty() {
            self.foreign_pods.remove(key);
        }
        let has_changed = before.min(count) == 0 && self.workloads.contains_key(key);
        has_changed.then(|| Change::Gang(key.clone(), self.spec(key)))
    }

    pub fn set_group(&mut self, api: PodGroupApi, key: &str, group: Option<PodGroup>) -> Effects {
        let before = self.group(key).cloned();
        let of_this_name = self.groups.entry(key.to_owned()).or_default();
        of_this_name.remove(&api);
        of_this_name.extend(group.map(|group| (api, group)));
        if of_this_name.is_empty() {
            self.groups.remove(key);
        }
        if before.as_ref() == self.group(key) {
            return Effects::default();
        }
        // A pod takes no more than this from its group.
        let essence = |group: &PodGroup| {
            (
                group.priority_class.clone(),
                group.queue.clone(),
                group.has_owner,
                group.spec.topology.clone(),
            )
        };
        let are_pods_stale = before.as_ref().map(essence).unwrap_or_default()
            != self.group(key).map(essence).unwrap_or_default();
        Effects {
            changes: vec![Change::Gang(key.to_owned(), self.spec(key))],
            stale: Vec::from_iter(are_pods_stale.then(|| key.to_owned())),
        }
    }

    /// Of several APIs' groups of one name, the largest counts.
    fn group(&self, key: &str) -> Option<&PodGroup> {
        self.groups.get(key)?.values().max_by_key(|group| group.spec.minimum.count())
    }

    pub fn groups_with_a_priority(&self) -> impl Iterator<Item = &String> {
        let has_one =
            |key: &&String| self.group(key).is_some_and(|own| own.priority_class.is_some());
        self.groups.keys().filter(has_one)
    }

    fn inherited_by(&self, outline: &Outline) -> Option<&GangAnnotations> {
        self.workloads.get(outline.parent.as_ref()?).map(|parent| &parent.annotated)
    }

    /// By the key of a workload or a PodGroup.
    pub fn spec(&self, key: &str) -> Option<Arc<GangSpec>> {
        let Some(outline) = self.workloads.get(key) else {
            return self.group(key).map(|group| Arc::new(group.spec.clone()));
        };
        // Where every role has such pods, they are an earlier run's or another group's.
        let own_part = self
            .foreign_pods
            .get(key)
            .map(|roles| outline.without_roles(|role| roles.contains_key(role)))
            .filter(Outline::has_roles);
        own_part.as_ref().unwrap_or(outline).spec(self.inherited_by(outline)).map(Arc::new)
    }

    /// What a new engine must be told.
    pub fn describe(&self) -> impl Iterator<Item = Change> {
        let keys = self.workloads.keys().chain(self.groups.keys());
        keys.filter_map(|key| Some(Change::Gang(key.clone(), Some(self.spec(key)?))))
    }

    /// The key of the PodGroup that a pod names.
    pub fn group_named_by(namespace: &str, gang: Option<&Membership>) -> Option<String> {
        gang.filter(|own| own.size.is_none()).map(|own| format!("{namespace}/{}", own.name))
    }

    /// The key of a workload that bears on the pod, and that is not known.
    pub fn unknown_for<'a>(&'a self, part_of: &'a PartOf) -> Option<&'a str> {
        let Some(outline) = self.outline_of(part_of) else { return Some(&part_of.key) };
        outline.parent.as_deref().filter(|parent| !self.workloads.contains_key(*parent))
    }

    fn outline_of(&self, part_of: &PartOf) -> Option<&Outline> {
        let is_it =
            |own: &&Outline| own.uid.is_empty() || part_of.uid().is_none_or(|uid| uid == own.uid);
        self.workloads.get(&part_of.key).filter(is_it)
    }

    /// The workload that decides a pod's gang. A PodGroup that a team has written goes before it.
    fn workload_that_decides(
        &self,
        part_of: &PartOf,
        namespace: &str,
        written: Option<&Membership>,
    ) -> Option<&Outline> {
        let outline = self.outline_of(part_of).filter(|own| own.is_gang(self.inherited_by(own)))?;
        // A marker that the templates lack was added by the operator.
        if written.is_none() || !outline.names_a_group {
            return Some(outline);
        }
        let group = Self::group_named_by(namespace, written).and_then(|key| self.group(&key));
        let is_the_operators = group.is_some_and(|own| own.has_owner);
        is_the_operators.then_some(outline)
    }

    /// The pod as the engine is to see it: in its workload's gang and queue, and with its group's priority.
    pub fn resolve(
        &self,
        pod: &Arc<Pod>,
        part_of: Option<&PartOf>,
        classes: &PriorityClasses,
    ) -> Arc<Pod> {
        let mut pod = pod.clone();
        let group = Self::group_named_by(&pod.namespace, pod.gang.as_ref())
            .and_then(|key| self.group(&key));
        if let Some(part_of) = part_of
            && let Some(outline) =
                self.workload_that_decides(part_of, &pod.namespace, pod.gang.as_ref())
        {
            let pod = Arc::make_mut(&mut pod);
            let mut gang = membership(part_of, outline);
            let of_group = group.into_iter().flat_map(|own| &own.spec.topology);
            gang.topology.extend(of_group.filter(|rule| rule.roles.is_empty()).cloned());
            pod.gang = Some(gang);
            if let Some(problem) = &outline.problem {
                pod.held.get_or_insert(format!(
                    "berth cannot read its {}: {problem}",
                    name_in(&part_of.key)
                ));
            }
        }
        if let Some(class) = group.and_then(|own| classes.0.get(own.priority_class.as_ref()?))
            && class.is_for_teams()
            && class.value != pod.priority
        {
            let pod = Arc::make_mut(&mut pod);
            pod.priority = class.value;
            pod.never_preempts |= class.never_preempts();
        }
        if pod.queue.is_empty()
            && let Some(queue) = self.queue_of(part_of).or(group.and_then(|own| own.queue.as_ref()))
        {
            Arc::make_mut(&mut pod).queue.clone_from(queue);
        }
        for outline in self.outlines_above(part_of) {
            let time = TimeLimits {
                declared_ms: pod.time.declared_ms.or(outline.time.declared_ms),
                deadline_ms: pod.time.deadline_ms.into_iter().chain(outline.time.deadline_ms).min(),
                ..pod.time
            };
            if time != pod.time {
                Arc::make_mut(&mut pod).time = time;
            }
        }
        if let Some(is_movable) = self.is_movable(&pod, part_of).filter(|is| *is != pod.is_movable)
        {
            Arc::make_mut(&mut pod).is_movable = is_movable;
        }
        pod
    }

    /// `None` if the pod has no workload, or if neither it nor its workload has a mark.
    fn is_movable(&self, pod: &Pod, part_of: Option<&PartOf>) -> Option<bool> {
        let is_replaced = self.outlines_above(part_of).next()?.replaces_evicted_pods;
        let of_workload = self.outlines_above(part_of).find_map(|outline| outline.movable_mark);
        Some(movable_mark(&pod.annotations).or(of_workload)? && is_replaced)
    }

    /// A pod's workload, and the one that made that.
    fn outlines_above(&self, part_of: Option<&PartOf>) -> impl Iterator<Item = &Outline> {
        let own = part_of.and_then(|part_of| self.outline_of(part_of));
        own.into_iter().chain(own.and_then(|own| self.workloads.get(own.parent.as_ref()?)))
    }

    fn queue_of(&self, part_of: Option<&PartOf>) -> Option<&String> {
        self.outlines_above(part_of).find_map(|outline| outline.queue.as_ref())
    }

    /// The gang towards whose minimum a pod counts once it has succeeded.
    pub fn gang_of_success(
        &self,
        namespace: &str,
        written: Option<&Membership>,
        part_of: Option<&PartOf>,
    ) -> Option<Membership> {
        match part_of
            .and_then(|own| Some((own, self.workload_that_decides(own, namespace, written)?)))
        {
            Some((part_of, outline)) => {
                outline.counts_successes.then(|| membership(part_of, outline))
            }
            None => written.cloned(),
        }
    }
}

/// `Kind/name`.
fn name_in(key: &str) -> &str {
    key.split_once('/').map_or(key, |(_, name)| name)
}

fn membership(part_of: &PartOf, outline: &Outline) -> Membership {
    let identity = &part_of.identity;
    let name = name_in(&part_of.key);
    let each = outline.pods_per_replica(&identity.role);
    let rank = match identity.replica {
        Some(replica) => {
            identity.index.map(|index| replica.saturating_mul(each).saturating_add(index % each))
        }
        None => identity.index,
    };
    Membership {
        name: identity.group.as_ref().map_or(name.to_owned(), |group| format!("{name}/{group}")),
        size: None,
        role: identity.role.clone(),
        role_size: None,
        rank,
        topology: part_of.topology.clone(),
        owner: format!("{}/{}", outline.uid, identity.run),
        start: part_of.start,
    }
}
