//! Kubernetes' formula for what a pod takes from a node.

use berth_engine::Resources;

use super::{ContainerRole, PodView, Quantities, Requirements};

impl Requirements {
    /// The requests, with a limit standing in wherever there is none.
    pub fn effective_requests(&self) -> Quantities {
        self.limits.clone().into_iter().chain(self.requests.clone()).collect()
    }
}

fn add(total: &mut Quantities, more: &Quantities) {
    for (name, amount) in more {
        let sum = total.entry(name.clone()).or_default();
        *sum = *sum + *amount;
    }
}

pub(super) fn raise(peak: &mut Quantities, other: Quantities) {
    for (name, amount) in other {
        let highest = peak.entry(name).or_default();
        *highest = amount.max(*highest);
    }
}

impl PodView {
    /// The most that the containers request at any moment of the pod's life.
    pub(super) fn container_requests(&self) -> Quantities {
        let (mut running, mut peak) = (Quantities::new(), Quantities::new());
        for (role, container) in self.containers() {
            let mut requests = container.resources.effective_requests();
            if role == ContainerRole::Init {
                // It runs beside the sidecars that come before it, and no others.
                add(&mut requests, &running);
                raise(&mut peak, requests);
            } else {
                add(&mut running, &requests);
            }
        }
        raise(&mut peak, running);
        peak
    }

    /// Sums exactly and rounds up once, at the end.
    pub fn requests(&self) -> Resources {
        let mut total = self.container_requests();
        for (name, limit) in &self.spec.resources.limits {
            // A pod-level limit stands in only where no container asks. Huge pages cannot be
            // overcommitted, so there it always does.
            if !total.contains_key(name) || name.starts_with("hugepages-") {
                total.insert(name.clone(), *limit);
            }
        }
        total.extend(self.spec.resources.requests.clone());
        add(&mut total, &self.spec.overhead);
        total.iter().map(|(name, amount)| (name.as_str(), amount.amount(name))).collect()
    }
}
