//! The part of an input that was read from a cluster: its pods as they stand, its volumes and its devices.
//!
//! The API server has accepted all of this, so it is read as the daemon reads it and never refused.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use berth_engine::{ClaimRef, DeviceChange, StorageChange, Timestamp};
use berth_objects::devices::{DeviceKind, check_selectors};
use berth_objects::json::{text, time};
use berth_objects::{
    DaemonSets, FieldError, Holder, Kind, Metadata, PodView, PriorityClasses, RuntimeClass,
    Sighting, decode, storage,
};
use serde_json::Value;

/// When `berth snapshot` read a node. It also says that the input holds the whole cluster.
pub const SNAPSHOT_ANNOTATION: &str = "berth.dev/snapshot-at";
/// The plurals of the kinds that `berth snapshot` could not read, with commas between them.
pub const SNAPSHOT_LACKS_ANNOTATION: &str = "berth.dev/snapshot-lacks";

/// A kind that scheduling depends on, and that no other command works with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SupportingKind {
    RuntimeClass,
    Claim,
    Volume,
    StorageClass,
    CsiDriver,
    CsiNode,
    StorageCapacity,
    VolumeAttachment,
}

impl SupportingKind {
    pub const ALL: [Self; 8] = [
        Self::RuntimeClass,
        Self::Claim,
        Self::Volume,
        Self::StorageClass,
        Self::CsiDriver,
        Self::CsiNode,
        Self::StorageCapacity,
        Self::VolumeAttachment,
    ];

    /// Its `apiVersion`, its `kind` and its plural.
    pub fn names(self) -> (&'static str, &'static str, &'static str) {
        const STORAGE: &str = "storage.k8s.io/v1";
        match self {
            Self::RuntimeClass => ("node.k8s.io/v1", "RuntimeClass", "runtimeclasses"),
            Self::Claim => ("v1", "PersistentVolumeClaim", "persistentvolumeclaims"),
            Self::Volume => ("v1", "PersistentVolume", "persistentvolumes"),
            Self::StorageClass => (STORAGE, "StorageClass", "storageclasses"),
            Self::CsiDriver => (STORAGE, "CSIDriver", "csidrivers"),
            Self::CsiNode => (STORAGE, "CSINode", "csinodes"),
            Self::StorageCapacity => (STORAGE, "CSIStorageCapacity", "csistoragecapacities"),
            Self::VolumeAttachment => (STORAGE, "VolumeAttachment", "volumeattachments"),
        }
    }

    pub(super) fn of(object: &Value) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| {
            let (api_version, name, _) = kind.names();
            object["apiVersion"] == api_version && object["kind"] == name
        })
    }
}

/// Whether an object has a field that only a cluster writes.
pub(crate) fn is_stored(object: &Value) -> bool {
    let metadata = &object["metadata"];
    let written_by_a_cluster = [
        &metadata["uid"],
        &metadata["creationTimestamp"],
        &metadata["deletionTimestamp"],
        &object["status"]["phase"],
    ];
    written_by_a_cluster.iter().any(|field| field.is_string())
}

#[derive(Debug, Default)]
pub struct ClusterState {
    /// In file order.
    pub(super) pods: Vec<Value>,
    pub daemon_sets: DaemonSets,
    pub runtime_classes: BTreeMap<String, RuntimeClass>,
    pub(super) storage: Vec<StorageChange>,
    pub(super) devices: Vec<DeviceChange>,
    /// By `namespace/name`, each with whether it is stored, and not merely written in a manifest.
    claims: BTreeMap<String, bool>,
    pub(super) is_snapshot: bool,
    /// As in [`SNAPSHOT_LACKS_ANNOTATION`].
    lacking: String,
    lacks_storage: bool,
    /// The latest time that any object shows; 0 if none shows one.
    pub read_at: Timestamp,
}

impl ClusterState {
    /// Returns whether the object is used. Volumes that no cluster has bound say nothing yet.
    pub(super) fn add(&mut self, kind: SupportingKind, object: &Value) -> Result<bool, FieldError> {
        let metadata: Metadata =
            decode(&object["metadata"]).map_err(|error| error.under("metadata"))?;
        let (name, key) = (metadata.name.clone(), metadata.key());
        let change = match kind {
            SupportingKind::RuntimeClass => {
                self.runtime_classes.insert(name, decode(object)?);
                return Ok(true);
            }
            SupportingKind::Claim => {
                *self.claims.entry(key.clone()).or_default() |= is_stored(object);
                StorageChange::Claim(key, Some(storage::claim(object)))
            }
            SupportingKind::Volume => StorageChange::Volume(name, Some(storage::volume(object))),
            SupportingKind::StorageClass => {
                StorageChange::Class(name, Some(storage::class(object)))
            }
            SupportingKind::CsiDriver => StorageChange::Driver(name, Some(storage::driver(object))),
            SupportingKind::CsiNode => {
                StorageChange::AttachLimits(name, Some(storage::attach_limits(object)))
            }
            SupportingKind::StorageCapacity => {
                StorageChange::Capacity(key, Some(storage::capacity(object)))
            }
            SupportingKind::VolumeAttachment => {
                StorageChange::Attachment(name, Some(storage::attachment(object)))
            }
        };
        if is_stored(object) {
            self.storage.push(change);
        }
        Ok(is_stored(object))
    }

    /// Unlike volumes, devices and claims count even if they are only written in a manifest.
    pub(super) fn add_device_object(
        &mut self,
        kind: DeviceKind,
        object: &Value,
    ) -> Result<(), FieldError> {
        let change = kind.parse(object)?;
        if !is_stored(object) {
            check_selectors(&change)?;
        }
        self.devices.push(change);
        Ok(())
    }

    pub(super) fn note_node(&mut self, node: &Value) {
        let annotations = &node["metadata"]["annotations"];
        let taken_at = time(&annotations[SNAPSHOT_ANNOTATION]);
        if taken_at == 0 {
            return;
        }
        let lacking = annotations[SNAPSHOT_LACKS_ANNOTATION].as_str().unwrap_or_default();
        let lacks = |plural: &str| lacking.split(',').any(|each| each == plural);
        self.is_snapshot = true;
        self.lacking = lacking.to_owned();
        self.daemon_sets.are_all_known = !lacks(Kind::DaemonSet.plural());
        self.lacks_storage = SupportingKind::ALL
            .into_iter()
            .any(|kind| kind != SupportingKind::RuntimeClass && lacks(kind.names().2));
        self.read_at = self.read_at.max(taken_at);
    }

    pub(super) fn warning(&self) -> Option<String> {
        let lacking = self.lacking.replace(',', ", ");
        (!lacking.is_empty()).then(|| {
            format!("the snapshot was taken without {lacking}, so the daemon may decide otherwise")
        })
    }

    pub(super) fn add_pod(&mut self, object: &Value, metadata: &Metadata) {
        let mut pod = object.clone();
        let own = &mut pod["metadata"];
        own["namespace"] = metadata.namespace().into();
        if metadata.uid.is_empty() {
            own["uid"] = format!("stored-{}", self.pods.len()).into();
        } else if metadata.uid.parse::<usize>().is_ok() {
            // A simulation numbers its new pods, and one of those would displace this one.
            own["uid"] = format!("numbered-{}", metadata.uid).into();
        }
        let grace_seconds =
            own.get("deletionGracePeriodSeconds").and_then(Value::as_u64).unwrap_or(0);
        let deleted_at = time(&object["metadata"]["deletionTimestamp"])
            .saturating_sub(grace_seconds.saturating_mul(1000));
        let created_at = time(&object["metadata"]["creationTimestamp"]);
        self.read_at = self.read_at.max(created_at).max(deleted_at);
        self.pods.push(pod);
    }

    /// Whether the rules about volumes apply to this claim. They do if the cluster has it, or if
    /// a snapshot shows that it does not and nothing is about to make it.
    pub fn volume_rules_apply_to(&self, claim: &ClaimRef, will_be_made: bool) -> bool {
        let is_stored = self.claims.get(&claim.key).copied();
        !self.lacks_storage && is_stored.unwrap_or(self.is_snapshot && !will_be_made)
    }

    /// As a daemon would see them. `resolve` gives each of berth's pods its gang.
    pub(super) fn sightings(
        &self,
        is_foreign: &dyn Fn(&str) -> bool,
        classes: &PriorityClasses,
        resolve: &dyn Fn(&Value, &mut Sighting),
    ) -> Vec<Sighting> {
        let mut uids = BTreeSet::new();
        let distinct = self.pods.iter().filter(|pod| uids.insert(text(&pod["metadata"]["uid"])));
        let sighting = |object: &Value| {
            let named = object["spec"]["schedulerName"].as_str();
            let is_foreign = named.is_some_and(is_foreign);
            let mut sighting = Sighting::parse(object, is_foreign)?;
            if let Sighting::Live(live) = &mut sighting {
                self.daemon_sets.check(live);
                if let Some(holder) = Holder::parse(object) {
                    holder.describe(live);
                }
                let pod = Arc::make_mut(&mut live.pod);
                pod.claims.retain(|claim| self.volume_rules_apply_to(claim, false));
                // The API server writes the priority, and a dump that was cut by hand may lack it.
                if object["spec"]["priority"].is_null() {
                    let (view, _) = PodView::read(object).ok()?;
                    pod.priority = classes.priority_of(&view).unwrap_or(0);
                    pod.never_preempts = classes.never_preempts(&view);
                }
            }
            if !is_foreign {
                resolve(object, &mut sighting);
            }
            Some(sighting)
        };
        let mut all = Vec::from_iter(distinct.filter_map(sighting));
        all.sort_by_cached_key(Sighting::arrival);
        all
    }
}
