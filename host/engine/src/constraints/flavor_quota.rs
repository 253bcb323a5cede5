//! The pod's tenant has quota for it on the node's flavors.

use super::{Constraint, Host, Rejection};
use crate::snapshot::Allowance;
use crate::{Inventory, Pod};

pub(super) struct FlavorQuota<'a> {
    pub inventory: &'a Inventory,
    pub allowance: Option<&'a Allowance>,
}

impl Constraint for FlavorQuota<'_> {
    fn check<'a>(&self, pod: &'a Pod, host: Host<'a, '_>) -> Result<(), Rejection<'a>> {
        let Some(allowance) = self.allowance else { return Ok(()) };
        let flavors = self.inventory.get(host.id).map_or(&[][..], |on| &on.flavors);
        Rejection::unless(
            allowance.allows(pod, flavors),
            "node(s) were of a flavor that it has no quota for",
        )
    }
}
