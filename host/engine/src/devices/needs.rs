//! A pod's claims, as the engine finds them when the pod comes in. A back end hands the pod in again
//! after one of them, or a class, has changed.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::allocator::{MAX_DEVICES_OF_A_CLAIM, MAX_DEVICES_OF_A_POD};
use super::pool::all_select;
use super::{Ask, ClaimSpec, DeviceRequest, DeviceState, ResourceClaimRef, class_resource};
use crate::{Amounts, GPU_RESOURCE, Inventory, Pod, Resources, WHOLE_GPU_MILLI, stable_hash};

/// Kubernetes' limit on `reservedFor`.
pub(super) const MAX_CONSUMERS: usize = 256;
/// Leaves room in an object's name for what follows it.
const MAX_POD_NAME_BYTES: usize = 200;

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub struct DeviceNeeds {
    pub claims: Vec<Need>,
    /// What has been added to the pod's requests for them.
    pub(crate) counted: Resources,
    /// Whether pods on other nodes can bear on its devices, by a claim or a pool that they share.
    pub(crate) spans_nodes: bool,
    /// What its [`Pod::held`] says, if that is about a claim.
    problem: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Need {
    /// As in the pod's spec.
    pub name: String,
    /// The claim's `namespace/name`.
    pub key: String,
    /// The uid of the pod that it is made for. `None` for a claim that pods can share.
    pub(crate) owner: Option<String>,
    pub spec: Arc<ClaimSpec>,
    /// For the claim that berth makes for a pod's extended resources. Each request is named after
    /// its resource, and is left out on a node whose device plugin serves that.
    pub is_for_extended_resources: bool,
    /// Whether it has devices although the pod waits.
    pub(crate) is_allocated: bool,
    /// What its tenant is charged beyond the pod's requests.
    pub(crate) charge: Amounts,
}

/// Equal for pods that the same devices would serve.
pub(crate) type Likeness<'a> = Vec<(&'a ClaimSpec, Option<&'a str>)>;

impl Need {
    /// For a claim that does not exist.
    pub(super) fn of_class(class: &str, count: u32) -> Self {
        let ask = Ask { class: class.to_owned(), count: Some(count), ..Ask::default() };
        let requests = vec![DeviceRequest { name: String::new(), alternatives: vec![ask] }];
        Self {
            name: String::new(),
            key: String::new(),
            owner: Some(String::new()),
            spec: Arc::new(ClaimSpec { requests, constraints: Vec::new() }),
            is_for_extended_resources: false,
            is_allocated: false,
            charge: Amounts::default(),
        }
    }

    pub(crate) fn is_shared(&self) -> bool {
        self.owner.is_none()
    }

    /// A copy of a pod, such as a placeholder, would have claims of its own.
    pub(super) fn key_for(&self, uid: &str) -> Cow<'_, str> {
        match &self.owner {
            Some(owner) if owner != uid => format!("{} of {uid}", self.key).into(),
            _ => Cow::Borrowed(&self.key),
        }
    }
}

impl Pod {
    pub fn needs(&self) -> &[Need] {
        self.device_needs.as_ref().map_or(&[], |own| &own.claims)
    }

    /// Its GPUs in thousandths, with those of its own claims whose class serves `nvidia.com/gpu`.
    pub fn gpu_milli_with_claims(&self) -> u64 {
        let own = self.needs().iter().filter(|need| !need.is_shared());
        let claimed: u128 = own.map(|need| need.charge.get(GPU_RESOURCE)).sum();
        self.gpus.total_milli().saturating_add(claimed.try_into().unwrap_or(u64::MAX))
    }

    /// The names under which its claims are charged.
    pub(crate) fn device_resources(&self) -> impl Iterator<Item = &str> {
        let counted = self.device_needs.iter().flat_map(|own| own.counted.other());
        let charged = self.needs().iter().flat_map(|need| need.charge.iter());
        counted.map(|(name, _)| name).chain(charged.map(|(name, _)| name))
    }

    pub(crate) fn device_likeness(&self) -> Likeness<'_> {
        let is_particular = |need: &Need| need.is_shared() || need.is_allocated;
        let needs = self.needs().iter();
        needs.map(|need| (&*need.spec, is_particular(need).then_some(need.key.as_str()))).collect()
    }

    pub(crate) fn has_devices_beyond_its_node(&self) -> bool {
        self.device_needs.as_ref().is_some_and(|own| own.spans_nodes)
    }
}

impl Inventory {
    /// The pod with its [`DeviceNeeds`], in place of any that it had.
    pub(crate) fn with_needs(&self, mut pod: Arc<Pod>, is_waiting: bool) -> Arc<Pod> {
        let devices = self.devices();
        let has_extended =
            || pod.requests.other().any(|(name, _)| devices.class_for(name).is_some());
        if pod.resource_claims.is_empty() && pod.device_needs.is_none() && !has_extended() {
            return pod;
        }
        let own = Arc::make_mut(&mut pod);
        if let Some(earlier) = own.device_needs.take() {
            own.requests = own.requests.less(&earlier.counted);
            own.held.take_if(|reason| Some(&*reason) == earlier.problem.as_ref());
        }
        let mut needs = self.needs_of(own, is_waiting);
        needs.problem = needs.problem.filter(|_| is_waiting && own.held.is_none());
        own.held = own.held.take().or(needs.problem.clone());
        own.requests.add_all(&needs.counted);
        own.device_needs = (needs != DeviceNeeds::default()).then(|| Arc::new(needs));
        pod
    }

    fn needs_of(&self, pod: &Pod, is_waiting: bool) -> DeviceNeeds {
        let devices = self.devices();
        let mut needs = DeviceNeeds::default();
        let mut keys = HashSet::new();
        let written = pod.resource_claims.iter().map(|own| devices.need_for(pod, own, is_waiting));
        for found in written.chain(devices.need_for_extended_resources(pod).map(Ok)) {
            match found {
                Ok(need) if keys.insert(need.key.clone()) => needs.claims.push(need),
                Ok(_) => {}
                Err(problem) => drop(needs.problem.get_or_insert(problem)),
            }
        }
        if needs.claims.iter().map(|own| own.spec.requests.len()).sum::<usize>()
            > MAX_DEVICES_OF_A_POD
        {
            needs.problem =
                Some(format!("its claims have more than {MAX_DEVICES_OF_A_POD} requests"));
            if is_waiting {
                needs.claims.clear();
            }
        }
        for need in &mut needs.claims {
            need.is_allocated = is_waiting && devices.allocation_of(&need.key).is_some();
            if is_waiting && !need.is_allocated {
                needs.problem = needs.problem.take().or_else(|| devices.obstacle_to(need));
            }
            needs.spans_nodes |= need.is_shared() || devices.could_use_spanning_pools(need);
            if pod.held_slot.is_none() {
                self.charge_for(need, &mut needs.counted);
            }
        }
        needs
    }

    /// An exact count in the pod's own claim goes into `counted`. Any other charge goes into the need.
    fn charge_for(&self, need: &mut Need, counted: &mut Resources) {
        let devices = self.devices();
        for request in &need.spec.requests {
            for (class, count) in self.most_devices(&need.key, request) {
                let implicit = class_resource(class);
                let is_certain = matches!(request.alternatives[..], [Ask { count: Some(_), .. }]);
                let is_counted = is_certain && !need.is_shared() && !need.is_for_extended_resources;
                if is_counted {
                    counted.add(&implicit, count);
                }
                let extended =
                    devices.classes.get(class).and_then(|own| own.extended_resource.as_ref());
                let resources = (!is_counted).then_some(&implicit).into_iter().chain(extended);
                let unrequested = resources.filter(|resource| {
                    !(need.is_for_extended_resources && **resource == request.name)
                });
                need.charge.add(unrequested.map(|resource| {
                    let unit = if resource == GPU_RESOURCE { WHOLE_GPU_MILLI } else { 1 };
                    (resource.as_str(), u128::from(count) * u128::from(unit))
                }));
            }
        }
    }

    /// For each class, how many devices a request has, or else the most that it could get.
    fn most_devices<'a>(&self, key: &str, request: &'a DeviceRequest) -> BTreeMap<&'a str, u64> {
        let devices = self.devices();
        let mut most = BTreeMap::new();
        for ask in request.alternatives.iter().filter(|ask| !ask.is_admin) {
            let count = match (devices.allocation_of(key), ask.count) {
                (_, Some(count)) if request.alternatives.len() == 1 => count.into(),
                (Some(allocation), _) => {
                    allocation.grants.iter().filter(|grant| grant.request == ask.name).count()
                        as u64
                }
                (None, Some(count)) => count.into(),
                // As in a ResourceQuota. A node that has yet to come may have more than any today.
                (None, None) => MAX_DEVICES_OF_A_CLAIM as u64,
            };
            let known = most.entry(ask.class.as_str()).or_insert(0);
            *known = count.max(*known);
        }
        most
    }
}

impl DeviceState {
    fn need_for(
        &self,
        pod: &Pod,
        own: &ResourceClaimRef,
        is_waiting: bool,
    ) -> Result<Need, String> {
        let key_of = |name: &str| format!("{}/{name}", pod.namespace);
        let need = |key: String, spec: &Arc<ClaimSpec>| Need {
            name: own.name.clone(),
            key,
            owner: own.template.as_ref().map(|_| pod.uid.clone()),
            spec: spec.clone(),
            is_for_extended_resources: false,
            is_allocated: false,
            charge: Amounts::default(),
        };
        let Some(name) = &own.claim else {
            let template = own.template.as_deref().unwrap_or_default();
            let spec = self.templates.get(&key_of(template));
            let spec =
                spec.ok_or_else(|| format!("resourceclaimtemplate {template:?} not found"))?;
            return Ok(need(format!("{}/{} of {}", pod.namespace, own.name, pod.uid), spec));
        };
        let fail = |problem: &str| Err(format!("resourceclaim {name:?} {problem}"));
        let Some(claim) = self.claims.get(&key_of(name)) else { return fail("not found") };
        if is_waiting && claim.deleting {
            return fail("is being deleted");
        }
        if is_waiting && own.template.is_some() && claim.controller_uid.as_ref() != Some(&pod.uid) {
            return fail("was not created for this pod");
        }
        Ok(need(key_of(name), &claim.spec))
    }

    fn need_for_extended_resources(&self, pod: &Pod) -> Option<Need> {
        let request = |(resource, count): (&str, u64)| {
            let ask = Ask {
                name: resource.to_owned(),
                class: self.class_for(resource)?.clone(),
                count: Some(count.try_into().unwrap_or(u32::MAX)),
                ..Ask::default()
            };
            Some(DeviceRequest { name: resource.to_owned(), alternatives: vec![ask] })
        };
        let requests = Vec::from_iter(pod.requests.other().filter_map(request));
        let name = &pod.name[..pod.name.floor_char_boundary(MAX_POD_NAME_BYTES)];
        let name = name.trim_end_matches(['.', '-']);
        let suffix = stable_hash(0, &pod.uid) as u32;
        (!requests.is_empty()).then(|| Need {
            name: "extended-resources".into(),
            key: format!("{}/{name}-extended-resources-{suffix:08x}", pod.namespace),
            owner: Some(pod.uid.clone()),
            spec: Arc::new(ClaimSpec { requests, constraints: Vec::new() }),
            is_for_extended_resources: true,
            is_allocated: false,
            charge: Amounts::default(),
        })
    }

    /// Why no node could serve the claim.
    fn obstacle_to(&self, need: &Need) -> Option<String> {
        let name = &need.name;
        if let Some(ask) = need.spec.asks().find(|ask| !self.classes.contains_key(&ask.class)) {
            return Some(format!("claim {name}: device class {} does not exist", ask.class));
        }
        let fewest = |request: &DeviceRequest| {
            request.alternatives.iter().map(|ask| ask.count.unwrap_or(1) as usize).min()
        };
        let count: usize = need.spec.requests.iter().filter_map(fewest).sum();
        (count > MAX_DEVICES_OF_A_CLAIM && !need.is_for_extended_resources).then(|| {
            format!("claim {name} asks for {count} devices, and a claim can have {MAX_DEVICES_OF_A_CLAIM}")
        })
    }

    fn could_use_spanning_pools(&self, need: &Need) -> bool {
        let mut pools = self.spanning_pools.iter().filter_map(|id| self.pools.get(id));
        pools.any(|state| {
            let mut classes = need.spec.asks().filter_map(|ask| self.classes.get(&ask.class));
            classes.any(|class| {
                let selections = state.pool.selections(&class.selectors);
                (0..state.pool.contents().devices.len())
                    .any(|at| all_select(&selections, at) == Ok(true))
            })
        })
    }
}
