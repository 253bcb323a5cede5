//! A node's devices one by one, with who has them.

use super::DeviceState;
use crate::Node;

pub struct ListedDevice<'a> {
    /// `driver/pool/device`.
    pub name: String,
    pub is_in_use: bool,
    /// The keys of its taints.
    pub taints: Vec<&'a str>,
    /// Each as `namespace/name`, with the uids of the pods that it is reserved for.
    pub claims: Vec<(&'a str, &'a [String])>,
}

impl DeviceState {
    /// Those that only this node can use.
    pub fn list_on<'a>(&'a self, node: &'a Node) -> Vec<ListedDevice<'a>> {
        let mut all = Vec::new();
        for state in self.pools_for(node).filter(|state| !state.pool.spans_nodes()) {
            let (pool, usage) = (&*state.pool, self.usage_of(state));
            for at in pool.devices_for(node) {
                let name = &pool.contents().devices[at].name;
                let claim_of = |key: &'a String| {
                    let claim = self.claims.get(key)?;
                    let mut grants = claim.allocation.as_ref()?.grants.iter();
                    let has_it = grants.any(|grant| grant.pool == pool.id && grant.device == *name);
                    has_it.then_some((key.as_str(), claim.consumers.as_slice()))
                };
                all.push(ListedDevice {
                    name: pool.id.name_of(name),
                    is_in_use: !usage.devices[at].is_idle(),
                    taints: self
                        .taints_of(pool, at)
                        .into_iter()
                        .map(|own| own.key.as_str())
                        .collect(),
                    claims: state.claims.iter().filter_map(claim_of).collect(),
                });
            }
        }
        all
    }
}
