//! What a plugin says about itself, and the facts that it is given.

use serde::{Deserialize, Serialize};

use super::types::{NodeId, Timestamp};

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Description {
    pub name: String,
    pub version: String,
    pub summary: String,
    pub settings_schema: Option<String>,
}

/// What the host should copy into an instance.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Needs {
    pub node_labels: Vec<String>,
    pub residents: bool,
    pub idle_hooks: Vec<String>,
    pub facts: Vec<String>,
}

/// What a reading is about.
#[derive(Clone, Debug, Serialize)]
pub enum Subject {
    Named(String),
    Node(NodeId),
    Gpu(NodeId, u32),
}

#[derive(Clone, Debug, Serialize)]
pub enum Value {
    Number(f64),
    Text(String),
}

#[derive(Clone, Debug, Serialize)]
pub struct Fact {
    pub name: String,
    pub read_at: Option<Timestamp>,
    pub readings: Vec<(Subject, Value)>,
}
