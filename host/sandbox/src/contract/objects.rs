//! What `mutate` and `validate-object` are shown, and what `mutate` answers.

use serde::{Deserialize, Serialize};

use super::admission::Requester;
use super::types::Context;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Operation {
    Create,
    Update,
    Delete,
}

/// An object of any kind on its way in, with the changes of earlier policies applied.
#[derive(Clone, Debug, Serialize)]
pub struct ObjectReview {
    pub context: Context,
    pub operation: Operation,
    pub group: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub workload: String,
    pub object_json: String,
    pub old_object_json: String,
    pub namespace_json: String,
    pub request_json: String,
    pub requester: Requester,
    pub dry_run: bool,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub enum Patch {
    /// RFC 6902.
    Json(String),
    /// RFC 7386.
    Merge(String),
}
