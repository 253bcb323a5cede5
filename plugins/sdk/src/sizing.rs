//! Conveniences for plugins that size from usage history.

use serde::Deserialize;

use crate::{Amount, Container, History, Requirements, Review, Run, Sizing};

/// A setting for whether a plugin's sizes take effect.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub enum Mode {
    /// Change the pod.
    #[default]
    Apply,
    /// Report the sizes, and leave the pod as it is.
    Recommend,
}

impl Review {
    /// Each container's history with `cpu` and with `memory`, except for a resource that the
    /// containers share through `spec.resources`.
    pub fn with_history<'a>(
        &'a self,
        usage: &'a [History],
    ) -> impl Iterator<Item = (&'a Container, &'static str, &'a [Run])> {
        let pod = &self.pod_resources;
        let known = self.containers.iter().filter_map(|container| {
            Some((container, &*usage.iter().find(|each| each.container == container.name)?.runs))
        });
        let all = known
            .flat_map(|(container, runs)| ["cpu", "memory"].map(|name| (container, name, runs)));
        all.filter(|(_, name, _)| pod.request(name).or(pod.limit(name)).is_none())
    }
}

impl Run {
    /// The most that it used of a resource, if that was measured; millicores for `cpu`.
    pub fn peak_of(&self, resource: &str) -> Option<u64> {
        crate::amount_of(&self.peak, resource)
    }

    /// A run with one reading, for tests.
    pub fn using(resource: &str, value: u64) -> Self {
        Self {
            ended_at: 0,
            duration_ms: 0,
            granted: Requirements { requests: Vec::new(), limits: Vec::new() },
            peak: vec![Amount { name: resource.into(), value }],
            out_of_memory: false,
        }
    }
}

impl Container {
    /// Its request, or the limit that Kubernetes takes for one.
    pub fn asks(&self, resource: &str) -> Option<u64> {
        self.resources.request(resource).or(self.resources.limit(resource))
    }

    /// Sets one request. A limit goes along if it equalled the request, or would be below it.
    pub fn resized(&self, resource: &str, value: u64, reason: String, mode: Mode) -> Sizing {
        let amount = Amount { name: resource.into(), value };
        let limit = self.resources.limit(resource);
        let follows =
            limit.is_some_and(|limit| limit < value || Some(limit) == self.asks(resource));
        let limits = Vec::from_iter(follows.then(|| amount.clone()));
        Sizing {
            container: self.name.clone(),
            resources: Requirements { requests: vec![amount], limits },
            reason,
            advice_only: mode == Mode::Recommend,
        }
    }
}
