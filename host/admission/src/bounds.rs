//! Keeps a new size within what the API server accepts and a node can hold.

use berth_engine::Resources;
use berth_objects::{NamespaceLimits, PodView, Qos, Quantities, Range, Requirements};
use berth_quantity::Quantity;

use crate::ClusterState;

/// For a sidecar that a quota wants an amount from, where nothing else gives one.
pub(crate) const FALLBACKS: [(&str, u64); 3] =
    [("cpu", 100), ("memory", 128 << 20), ("ephemeral-storage", 0)];

/// One container's request and limit of one resource.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Size {
    pub request: Option<u64>,
    pub limit: Option<u64>,
}

pub(crate) fn amount(all: &Quantities, resource: &str) -> Option<u64> {
    all.get(resource).map(|each| each.amount(resource))
}

impl Size {
    pub fn of(resources: &Requirements, resource: &str) -> Self {
        Self {
            request: amount(&resources.requests, resource),
            limit: amount(&resources.limits, resource),
        }
    }

    pub fn put(self, resources: &mut Requirements, resource: &str) {
        for (side, value) in
            [(&mut resources.requests, self.request), (&mut resources.limits, self.limit)]
        {
            side.remove(resource);
            side.extend(
                value.map(|value| (resource.to_owned(), Quantity::from_amount(resource, value))),
            );
        }
    }

    /// The nearest that a LimitRange allows. Too wide a ratio raises the request, which kills nobody.
    pub fn within(self, range: &Range, resource: &str) -> Self {
        let (min, max) = (amount(&range.min, resource), amount(&range.max, resource));
        let clamp = |value: u64| value.max(min.unwrap_or(0)).min(max.unwrap_or(u64::MAX));
        let limit = self.limit.map(clamp);
        let least = limit.zip(range.max_ratio.get(resource)).map(|(limit, ratio)| {
            (u128::from(limit) * 1000).div_ceil(ratio.milli().max(1000).into()) as u64
        });
        let request = self
            .request
            .map(|request| clamp(request).max(least.unwrap_or(0)).min(limit.unwrap_or(u64::MAX)));
        Self { request, limit }
    }
}

pub(crate) struct Bounds {
    pub limits: NamespaceLimits,
    /// Empty if no node is known that the pod may use, as before an autoscaler has made one.
    pub rooms: Vec<Resources>,
    /// Of the pod before anything was injected.
    pub qos: Qos,
}

impl Bounds {
    pub fn of(surroundings: &dyn ClusterState, view: &PodView, qos: Qos) -> Self {
        let pod = view.to_engine(String::new(), 0);
        Self {
            limits: surroundings.namespace(&pod.namespace).limits.clone(),
            rooms: surroundings.rooms(&pod),
            qos,
        }
    }

    /// The nearest to `wanted` that the container may have, and what kept it from being that.
    /// A part of `wanted` that is `None` stays as it is, unless the other part takes it along.
    pub fn fit(
        &self,
        view: &PodView,
        container: &str,
        resource: &str,
        had: Size,
        wanted: Size,
    ) -> (Size, Option<&'static str>) {
        let mut size =
            Size { request: wanted.request.or(had.request), limit: wanted.limit.or(had.limit) };
        let mut cause = None;
        let mut adjust = |size: &mut Size, to: Size, why| {
            if std::mem::replace(size, to) != to {
                cause = Some(why);
            }
        };
        let is_tied = match resource {
            "cpu" | "memory" => self.qos == Qos::Guaranteed && had.limit.is_some(),
            other => other != "ephemeral-storage",
        };
        if is_tied {
            let both = wanted.request.max(wanted.limit);
            size = Size { request: size.request.and(both), limit: both };
        }
        if size.limit.is_some() && size.request > size.limit {
            let to = Size { request: size.limit, ..size };
            adjust(&mut size, to, "its limit");
        }
        let to = size.within(&self.limits.container, resource);
        adjust(&mut size, to, "the namespace's LimitRange");
        let held = had.request.or(had.limit).unwrap_or(0);
        let most = self.headroom(view, resource).map(|more| held.saturating_add(more));
        if most.is_some() && size.request.or(size.limit) > most {
            let limit = if is_tied || size.request.is_none() { most } else { size.limit };
            let to = Size { request: size.request.and(most), limit };
            adjust(&mut size, to, "the largest node");
        }

        let mut after = view.clone();
        if let Some(own) = after.resources_mut(container) {
            size.put(own, resource);
        }
        let [before, after] =
            [(view, had), (&after, size)].map(|(view, size)| self.rules(view, resource, size));
        match before.into_iter().zip(after).find(|((_, before), (_, after))| after < before) {
            Some(((rule, _), _)) => (had, Some(rule)),
            None => (size, cause),
        }
    }

    /// How much more of a resource the pod can ask for and still fit a node.
    fn headroom(&self, view: &PodView, resource: &str) -> Option<u64> {
        let mut asked = view.requests();
        // A quota will have each container without a request given one.
        for (name, fallback) in
            FALLBACKS.into_iter().filter(|(name, _)| self.limits.requires("requests", name))
        {
            let lacking = view
                .containers()
                .filter(|(_, each)| !each.resources.effective_requests().contains_key(name));
            asked.add(name, fallback * lacking.count() as u64);
        }
        let rest: Resources = asked.iter().filter(|(name, _)| *name != resource).collect();
        let spare = |room: &Resources| {
            if rest.fits_in(room) {
                room.get(resource).saturating_sub(asked.get(resource))
            } else {
                0
            }
        };
        self.rooms.iter().map(spare).max()
    }

    /// How well the pod keeps each rule. A size may make none of them worse.
    fn rules(
        &self,
        view: &PodView,
        resource: &str,
        Size { request, limit }: Size,
    ) -> [(&'static str, u8); 5] {
        let total = Some(view.requests().get(resource)).filter(|total| *total > 0);
        let NamespaceLimits { container, pod, .. } = &self.limits;
        [
            (
                "the namespace's LimitRange",
                container.allows(resource, request.or(limit), limit).into(),
            ),
            (
                "the namespace's LimitRange for pods",
                pod.allows(resource, total, amount(&view.limits(), resource)).into(),
            ),
            ("the pod's own resources", view.is_within_own(resource).into()),
            (
                "a quota that spares BestEffort pods",
                (!self.limits.counts_all_but_best_effort || view.qos() == Qos::BestEffort).into(),
            ),
            ("the pod's QoS class", view.qos().min(self.qos) as u8),
        ]
    }
}
