//! What berth keeps of a workload, and the gang that follows from it.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_engine::{
    GangSpec, Labels, Membership, Minimum, Pod, Subgroups, TimeLimits, TopologyRule, Units,
};
use berth_objects::json::text;
use berth_objects::{
    FieldError, GANG_ANNOTATION, GANG_SIZE_ANNOTATION, GangSize, MAX_GANG_SIZE, Metadata, PodView,
    deadline_of_workload, decode, membership, movable_mark, topology_rules,
};
use serde_json::Value;

use crate::replacement::replaces_evicted_pods;
use crate::{Blueprint, Role, Stage, WorkloadKind, WorkloadKinds};

const MAX_ROLES: usize = 256;
/// Kueue places the roles that share its value together.
const ROLE_GROUP_ANNOTATION: &str = "kueue.x-k8s.io/podset-group-name";

/// What a workload's own annotations ask for.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct GangAnnotations {
    pub size: Option<GangSize>,
    topology: Vec<TopologyRule>,
}

#[derive(Clone, Debug, PartialEq)]
struct RoleOutline {
    name: String,
    count: u32,
    minimum: u32,
    maximum: Option<u32>,
    stage: Stage,
    pods_per_replica: u32,
    /// For a later role.
    model: Option<Arc<Pod>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Outline {
    pub uid: String,
    /// Why berth cannot read it.
    pub problem: Option<FieldError>,
    /// The key of a CronJob or a TrainJob that made it.
    pub(crate) parent: Option<String>,
    pub(crate) queue: Option<String>,
    /// For its pods that have none of their own. It has no grace period.
    pub(crate) time: TimeLimits,
    pub(crate) movable_mark: Option<bool>,
    pub(crate) replaces_evicted_pods: bool,
    pub(crate) annotated: GangAnnotations,
    /// Whether it is a gang with no annotation.
    is_inferred: bool,
    /// Whether its templates name a PodGroup.
    pub(crate) names_a_group: bool,
    pub(crate) counts_successes: bool,
    /// Whether its operator may still create pods.
    pub(crate) is_active: bool,
    roles: Vec<RoleOutline>,
    min_available: Option<u32>,
    remaining: Option<u32>,
    units: Vec<Units>,
    topology: Vec<TopologyRule>,
}

impl Outline {
    pub fn new(
        kinds: &WorkloadKinds,
        kind: &WorkloadKind,
        object: &Value,
        blueprint: Result<Blueprint, FieldError>,
    ) -> Self {
        let mut outline = Self {
            uid: text(&object["metadata"]["uid"]),
            is_inferred: kinds.infers_gangs && !kind.is_native(),
            replaces_evicted_pods: replaces_evicted_pods(kind, object),
            ..Self::default()
        };
        outline.problem = outline.read(kinds, object, blueprint).err();
        outline
    }

    fn read(
        &mut self,
        kinds: &WorkloadKinds,
        object: &Value,
        blueprint: Result<Blueprint, FieldError>,
    ) -> Result<(), FieldError> {
        let metadata = Metadata::of(object)?;
        self.parent = kinds.parent_of(&metadata);
        self.queue = metadata.queue_name_with(&object["spec"]);
        self.movable_mark = movable_mark(&metadata.annotations);
        self.time.deadline_ms = deadline_of_workload(&object["spec"]);
        self.time.declared_ms = metadata.time_limit()?;
        // A size that is wrong must keep the pods waiting, as a right one would.
        let is_marked = [&metadata.annotations, &metadata.labels]
            .iter()
            .any(|all| all.contains_key(GANG_SIZE_ANNOTATION));
        self.annotated.size = is_marked.then_some(GangSize::All);
        if metadata.labels.contains_key(GANG_SIZE_ANNOTATION)
            && !metadata.annotations.contains_key(GANG_SIZE_ANNOTATION)
        {
            let problem = format!("write {GANG_SIZE_ANNOTATION} as an annotation");
            return Err(FieldError::new("metadata.labels", problem));
        }
        self.annotated.size = GangSize::of(&metadata.annotations)?;
        self.annotated.topology = topology_rules(&metadata.annotations, "")?;

        let blueprint = blueprint?;
        if blueprint.roles.len() > MAX_ROLES {
            return Err(FieldError::new("spec", format!("berth reads at most {MAX_ROLES} roles")));
        }
        self.counts_successes = blueprint.counts_successes;
        self.is_active = !blueprint.is_suspended && !blueprint.has_finished;
        (self.min_available, self.remaining) = (blueprint.min_available, blueprint.remaining);
        (self.units, self.topology) = (blueprint.units, blueprint.topology);
        self.read_roles(kinds, &metadata, &blueprint.roles)
    }

    fn read_roles(
        &mut self,
        kinds: &WorkloadKinds,
        workload: &Metadata,
        roles: &[Role],
    ) -> Result<(), FieldError> {
        let mut templates = Vec::new();
        for role in roles.iter().filter(|role| role.stage != Stage::Outside) {
            let metadata: Metadata = decode(&role.template.0["metadata"])?;
            if !metadata.annotations.contains_key(GANG_ANNOTATION) {
                let size =
                    GangSize::of(&metadata.annotations).map_err(|error| error.under(&role.path))?;
                self.annotated.size = self.annotated.size.or(size);
            }
            templates.push((role, metadata));
        }
        if !self.is_gang(None) && self.parent.is_none() {
            return Ok(());
        }

        self.names_a_group = templates.iter().any(|(role, own)| names_a_group(role, own));
        keep_roles_of_this_gang(kinds, &mut templates);

        for (role, Metadata { annotations, .. }) in &templates {
            let fellows = roles_placed_with(annotations, &templates);
            for mut rule in
                topology_rules(annotations, &role.name).map_err(|error| error.under(&role.path))?
            {
                if !fellows.is_empty() {
                    rule.roles.clone_from(&fellows);
                }
                self.topology.push(rule);
            }
            self.roles.push(RoleOutline {
                name: role.name.clone(),
                count: role.count,
                minimum: role.minimum,
                maximum: role.maximum,
                stage: role.stage,
                pods_per_replica: role.pods_per_replica,
                model: (role.stage == Stage::Later).then(|| model(workload, role)).transpose()?,
            });
        }
        if self.roles.len() < roles.iter().filter(|role| role.stage != Stage::Outside).count() {
            self.ask_for_no_more_than_its_roles();
        }
        let size = self.spec(None).map_or(0, |spec| spec.minimum.count());
        if size > MAX_GANG_SIZE as usize {
            let problem =
                format!("its gang would need {size} pods, and the most is {MAX_GANG_SIZE}");
            return Err(FieldError::new("spec", problem));
        }
        Ok(())
    }

    fn ask_for_no_more_than_its_roles(&mut self) {
        let pods = self.roles.iter().map(|role| role.count).fold(0, u32::saturating_add);
        self.remaining = Some(self.remaining.map_or(pods, |remaining| remaining.min(pods)));
    }

    pub(crate) fn without_roles(&self, is_left_out: impl Fn(&str) -> bool) -> Self {
        let mut rest = self.clone();
        rest.roles.retain(|role| !is_left_out(&role.name));
        rest.ask_for_no_more_than_its_roles();
        rest
    }

    pub(crate) fn has_roles(&self) -> bool {
        !self.roles.is_empty()
    }

    pub(crate) fn is_gang(&self, inherited: Option<&GangAnnotations>) -> bool {
        self.is_inferred || self.size(inherited).is_some()
    }

    /// Whether its pods take a time limit from it, or whether they may be moved.
    pub fn has_a_limit_or_a_mark(&self) -> bool {
        self.time != TimeLimits::default() || self.movable_mark.is_some()
    }

    pub fn is_gang_by_itself(&self) -> bool {
        self.is_gang(None)
    }

    /// Also by the annotations of its parent.
    pub fn may_be_a_gang(&self) -> bool {
        self.is_gang(None) || self.parent.is_some()
    }

    /// A simulation resumes a suspended workload.
    pub fn take_as_active(&mut self) {
        self.is_active = true;
    }

    fn size(&self, inherited: Option<&GangAnnotations>) -> Option<GangSize> {
        self.annotated.size.or(inherited.and_then(|annotated| annotated.size))
    }

    /// About annotations that cannot do what their author meant.
    pub fn warning(&self) -> Option<String> {
        if !self.is_gang(None) && !self.annotated.topology.is_empty() {
            return Some(format!("only a gang keeps to a topology; add {GANG_SIZE_ANNOTATION}"));
        }
        let pods: u64 = self.lasting_roles().map(|role| u64::from(role.count)).sum();
        let needed = self.spec(None)?.minimum.count() as u64;
        (self.has_roles() && needed > pods)
            .then(|| format!("it cannot start, as it needs {needed} pods and makes only {pods}"))
    }

    pub(crate) fn pods_per_replica(&self, role: &str) -> u32 {
        self.roles
            .iter()
            .find(|each| each.name == role)
            .map_or(1, |own| own.pods_per_replica.max(1))
    }

    /// Whether its pods have the same memberships under the other outline.
    pub(crate) fn has_same_members_as(&self, other: &Self) -> bool {
        let essence = |outline: &Self| {
            let replicas = outline.roles.iter().filter(|role| role.pods_per_replica > 1);
            let replicas = Vec::from_iter(replicas.map(|role| role.pods_per_replica));
            (outline.is_gang(None), outline.names_a_group, replicas)
        };
        (&self.uid, &self.problem, &self.parent) == (&other.uid, &other.problem, &other.parent)
            && (&self.queue, self.time) == (&other.queue, other.time)
            && (self.movable_mark, self.replaces_evicted_pods)
                == (other.movable_mark, other.replaces_evicted_pods)
            && essence(self) == essence(other)
    }

    /// `None` if it is no gang.
    pub(crate) fn spec(&self, inherited: Option<&GangAnnotations>) -> Option<GangSpec> {
        if !self.is_gang(inherited) || self.problem.is_some() {
            return None;
        }
        let minimum = self.minimum(self.size(inherited));
        let most =
            self.lasting_roles().map(|role| role.maximum.map_or(usize::MAX, |most| most as usize));
        let preludes = self.roles.iter().filter(|role| role.stage == Stage::Prelude);
        let mut spec = GangSpec {
            is_elastic: most.fold(0, usize::saturating_add) > minimum.count(),
            is_inferred: true,
            minimum,
            later_roles: self.roles.iter().filter_map(|role| role.model.clone()).collect(),
            preludes: preludes.map(|role| (role.name.clone(), role.count)).collect(),
            units: self.units.clone(),
            topology: self.topology.clone(),
        };
        if !self.is_active {
            spec.later_roles.clear();
        }
        let annotated = inherited.into_iter().chain([&self.annotated]);
        spec.topology
            .extend(annotated.flat_map(|own| &own.topology).map(|rule| self.across_roles(rule)));
        Some(spec)
    }

    fn lasting_roles(&self) -> impl Iterator<Item = &RoleOutline> {
        self.roles.iter().filter(|role| role.stage != Stage::Prelude)
    }

    /// With a size of 3 for one driver and 8 later executors, it is 3 in all with 2 executors.
    fn minimum(&self, size: Option<GangSize>) -> Minimum {
        let of_roles = |least: fn(&RoleOutline) -> u32| {
            let roles = self.lasting_roles().map(|role| (role.name.clone(), least(role)));
            Minimum { total: 0, roles: roles.filter(|(_, least)| *least > 0).collect() }
        };
        let mut minimum = of_roles(|role| role.minimum);
        let total = match (size, self.min_available) {
            (Some(GangSize::All), _) => return of_roles(|role| role.count),
            (Some(GangSize::Pods(total)), _) | (None, Some(total)) => total,
            (None, None) => return minimum,
        };
        let total = total.min(self.remaining.unwrap_or(u32::MAX));
        if (total as usize) < minimum.count() {
            minimum.roles.clear();
        }
        minimum.total = total;

        // What the first stage cannot make up must be asked of the later roles by name.
        let in_stage = |stage: Stage| self.roles.iter().filter(move |role| role.stage == stage);
        let first = in_stage(Stage::First).map(|role| role.count);
        let later =
            in_stage(Stage::Later).filter_map(|role| minimum.roles.get(&role.name)).copied();
        let mut lacking = first.chain(later).fold(total, u32::saturating_sub);
        for role in in_stage(Stage::Later) {
            let least = minimum.roles.entry(role.name.clone()).or_default();
            let more = lacking.min(role.count.saturating_sub(*least));
            *least += more;
            lacking -= more;
        }
        minimum.roles.retain(|_, least| *least > 0);
        minimum
    }

    /// For a rule of the whole workload, whose subgroups count the ranks of one role after another.
    fn across_roles(&self, rule: &TopologyRule) -> TopologyRule {
        let mut rank_offsets = BTreeMap::new();
        let mut next: u32 = 0;
        for role in self.lasting_roles().filter(|_| matches!(rule.subgroups, Subgroups::OfSize(_)))
        {
            rank_offsets.insert(role.name.clone(), next);
            next = next.saturating_add(role.count);
        }
        TopologyRule { rank_offsets, ..rule.clone() }
    }
}

/// Whether the template names a PodGroup or the like. berth's own annotations name none.
fn names_a_group(role: &Role, template: &Metadata) -> bool {
    let fields = decode(&role.template.0["spec"]).unwrap_or_default();
    let mut without_size = template.clone();
    without_size.annotations.remove(GANG_SIZE_ANNOTATION);
    !template.annotations.contains_key(GANG_ANNOTATION)
        && membership(&without_size, &fields).is_ok_and(|own| own.is_some())
}

/// Drops the roles whose pods never reach this gang, which must not wait for them.
fn keep_roles_of_this_gang(kinds: &WorkloadKinds, templates: &mut Vec<(&Role, Metadata)>) {
    let names_berth = |(role, _): &(&Role, _)| kinds.answers_to(role.template.scheduler_name());
    // If no template names berth, a webhook may send all pods to it.
    if templates.iter().any(names_berth) {
        templates.retain(names_berth);
    }
    // If all name a PodGroup, it may be the operator's own, which the workload goes before.
    if !templates.iter().all(|(role, own)| names_a_group(role, own)) {
        templates.retain(|(role, own)| !names_a_group(role, own));
    }
    templates.retain(|(_, own)| !own.annotations.contains_key(GANG_ANNOTATION));
}

/// Empty if the role is placed by itself.
fn roles_placed_with(annotations: &Labels, all: &[(&Role, Metadata)]) -> Vec<String> {
    let Some(group) = annotations.get(ROLE_GROUP_ANNOTATION) else { return Vec::new() };
    let fellows =
        all.iter().filter(|(_, own)| own.annotations.get(ROLE_GROUP_ANNOTATION) == Some(group));
    fellows.map(|(role, _)| role.name.clone()).collect()
}

/// Stands for the role's pods until they exist. It has no volumes, as their claims may not exist either.
fn model(workload: &Metadata, role: &Role) -> Result<Arc<Pod>, FieldError> {
    let mut template = role.template.clone();
    if let Some(term) = &role.anti_affinity_term {
        template.require("podAntiAffinity", term.clone());
    }
    template.0["metadata"]["namespace"] = workload.namespace().into();
    template.0["metadata"]["ownerReferences"] = role.pod(0)["metadata"]["ownerReferences"].take();
    template.name(format!("{}-{}", workload.name, role.name).trim_end_matches('-').to_owned());
    let (view, _) = PodView::read(&template.0).map_err(|error| error.under(&role.path))?;
    let gang = Membership {
        role: role.name.clone(),
        rank: role.has_ranks.then_some(0),
        ..Membership::default()
    };
    Ok(Arc::new(Pod { gang: Some(gang), held: None, ..view.to_engine(String::new(), 0) }))
}
