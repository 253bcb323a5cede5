//! Whether a running pod may be given more.

use std::sync::Arc;

use super::{Resident, Snapshot};
use crate::workload::Workload;
use crate::{Amounts, Pod, Resources};

impl Snapshot {
    /// Why the pod cannot have `growth` beside what it has, if it cannot.
    pub fn obstacle_to_growth(&self, uid: &str, growth: &Resources) -> Option<String> {
        let Some(resident) = self.inventory.resident(uid) else {
            return Some("berth does not count it on a node".into());
        };
        let on = self.inventory.get(resident.node)?;
        if let Some((resource, _)) =
            growth.iter().find(|(name, more)| *more > on.load.free(&on.node, name))
        {
            return Some(format!("its node has too little {resource} free"));
        }
        if self.reservations.owners_on(resident.node).next().is_some() {
            return Some("its node is held for a waiting workload".into());
        }
        let mut grown = resident.clone();
        let mut pod = Pod::clone(&resident.pod);
        pod.requests.add_all(growth);
        grown.assignment.pod = Arc::new(pod);
        let demand = self.charge_beyond(&grown, resident);
        let claimant = self.claimant_under(&Workload::lone(resident.pod.clone()), None);
        let bounds = self.limits_of(&claimant, &[]);
        let passed = bounds.iter().find(|bound| bound.excess(&demand) > 0)?;
        Some(passed.explain(self.quota().tree(), &claimant, demand.get(passed.key)))
    }

    fn charge_beyond(&self, grown: &Resident, now: &Resident) -> Amounts {
        let mut more = Amounts::default();
        more.add(self.quota().charge(grown));
        more.subtract(self.quota().charge(now));
        more
    }
}
