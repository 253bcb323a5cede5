//! The versions of `berth:plugin` that the host runs, and what an adapter for one must do.
//!
//! A released version never changes. To add one, copy the newest folder of `wit/`, write its
//! adapter in a module here, and list it in [`VERSIONS`]. A type that it changes moves out
//! of `common`, into every adapter. Generated types never leave an adapter.

mod v1_0_0;
mod v1_1_0;

use wasmtime::component::{Instance, InstancePre};

use crate::contract::admission::{Bounds, Change, History, Review, Sizing, Verdict};
use crate::contract::advice::{Advice, AdviceCall};
use crate::contract::devices::DeviceOffer;
use crate::contract::lifecycle::{Description, Fact, Needs};
use crate::contract::objects::{ObjectReview, Patch};
use crate::contract::placement::{Event, Member, NodesUpdate, Ranking};
use crate::contract::queue::{Balance, Group, Offer, Question};
use crate::contract::types::{Assignment, Context, NodeId, Pod, Refusal, WhatIf};
use crate::wasi::World;

pub(crate) type Store = wasmtime::Store<World>;

/// An error is a trap, or a call to a hook that the plugin does not export.
pub(crate) type Called<T> = wasmtime::Result<T>;

pub(crate) struct Version {
    pub number: &'static str,
    /// The interfaces of every version, and those that this one has besides. A plugin that exports
    /// another under this number is not asked through it.
    pub interfaces: [&'static [&'static str]; 2],
    pub find_exports: FindExports,
}

/// Takes a linked component, and the names of the interfaces that it exports.
type FindExports = fn(&InstancePre<World>, &[String]) -> wasmtime::Result<Box<dyn Exports>>;

/// Oldest first.
pub(crate) static VERSIONS: [Version; 2] = [v1_0_0::VERSION, v1_1_0::VERSION];

/// For a message.
pub(crate) fn supported() -> String {
    let names = VERSIONS.iter().map(|version| format!("berth:plugin@{}", version.number));
    names.collect::<Vec<_>>().join(", ")
}

/// Where a component's functions are. They are found once, for all of its instances.
pub(crate) trait Exports: Send + Sync {
    fn load(&self, store: &mut Store, instance: &Instance) -> wasmtime::Result<Box<dyn Guest>>;
}

/// One instance's functions, in the host's types.
///
/// A hook that a later version adds fails in older adapters. The host calls only the hooks that [`crate::Plugin::hooks`] lists.
pub(crate) trait Guest: Send {
    fn describe(&self, store: &mut Store) -> Called<Description>;

    fn configure(&self, store: &mut Store, settings: &str) -> Called<Result<Needs, String>>;

    fn refresh(&self, store: &mut Store, changed: Vec<Fact>) -> Called<()>;

    fn save(&self, store: &mut Store) -> Called<Vec<u8>>;

    fn restore(&self, store: &mut Store, saved: &[u8]) -> Called<Result<(), String>>;

    fn inject(&self, store: &mut Store, review: Review) -> Called<Result<Vec<Change>, String>>;

    fn size(
        &self,
        store: &mut Store,
        review: Review,
        usage: Vec<History>,
        bounds: Bounds,
    ) -> Called<Result<Vec<Sizing>, String>>;

    fn validate(&self, store: &mut Store, review: Review) -> Called<Verdict>;

    fn mutate(
        &self,
        store: &mut Store,
        review: ObjectReview,
    ) -> Called<Result<Option<Patch>, String>>;

    fn validate_object(&self, store: &mut Store, review: ObjectReview) -> Called<Verdict>;

    fn choose(
        &self,
        store: &mut Store,
        context: Context,
        question: Question,
        task_json: &str,
        offers: Vec<Offer>,
    ) -> Called<Result<Vec<u32>, Refusal>>;

    fn order(
        &self,
        store: &mut Store,
        context: Context,
        tenant: &str,
        waiting: Vec<Group>,
        balances: Vec<Balance>,
    ) -> Called<Vec<u32>>;

    fn update(&self, store: &mut Store, update: NodesUpdate) -> Called<()>;

    fn place(
        &self,
        store: &mut Store,
        context: Context,
        pod: Pod,
        candidates: &[NodeId],
        what_if: WhatIf,
    ) -> Called<Ranking>;

    fn place_group(
        &self,
        store: &mut Store,
        context: Context,
        members: Vec<Member>,
        placed: Vec<Assignment>,
        what_if: WhatIf,
    ) -> Called<Result<Vec<NodeId>, Refusal>>;

    fn rank_devices(
        &self,
        store: &mut Store,
        context: Context,
        pod: Pod,
        offer: DeviceOffer,
    ) -> Called<Vec<f64>>;

    fn advise(&self, store: &mut Store, context: Context, call: AdviceCall) -> Called<Advice>;

    fn observe(&self, store: &mut Store, context: Context, event: Event) -> Called<()>;
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    use super::*;

    /// The hash of each released version's files, joined in order of name.
    const RELEASED: [(&str, &str); 1] =
        [("1.0.0", "f5e1b34364195b8af5a6b8c7341d568bf96a3ec3194a2cf519e15c558018dac1")];

    #[test]
    fn a_released_version_is_still_run_and_its_files_have_not_changed() {
        for (number, released_hash) in RELEASED {
            assert!(VERSIONS.iter().any(|version| version.number == number));
            let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../wit").join(number);
            let entries = fs::read_dir(folder).expect("the version has a folder");
            let mut files: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
            files.sort();
            let joined: Vec<u8> = files.iter().flat_map(fs::read).flatten().collect();
            assert_eq!(
                crate::sha256_hex(&joined),
                released_hash,
                "wit/{number} is released; make the change in the next version"
            );
        }
    }
}
