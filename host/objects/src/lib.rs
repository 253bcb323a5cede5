//! The edge where JSON, YAML and CSV become checked, typed values.
//!
//! Objects stay JSON, so that fields berth does not know survive. The types here are views of the
//! fields that it reads.

mod decode;
pub mod files;
mod kind;
mod meta;
mod node;
mod pod;
mod policy;
mod priority;
mod workload;

pub use decode::{FieldError, check_depth, decode};
pub use kind::Kind;
pub use meta::{LabelSelector, Metadata, Namespaces, check_label, check_name};
pub use node::{GPU_MODEL_LABEL, GPU_RESOURCE, MANAGED_GPUS_LABEL, machine_node, parse_node};
pub use pod::{
    Container, ContainerRole, GPUS_ANNOTATION, PodView, Quantities, Requirements, RestartPolicy,
};
pub use policy::{FailurePolicy, PluginRef, Policy, PolicySpec};
pub use priority::{PriorityClass, PriorityClasses};
pub use workload::{Replicas, Workload};

/// The group and version of berth's own resources.
pub const API_VERSION: &str = "berth.dev/v1";

pub const DEFAULT_NAMESPACE: &str = "default";
