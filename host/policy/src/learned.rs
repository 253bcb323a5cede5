//! What a plugin has saved, which outlives its instances.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(from = "Written", into = "Written")]
pub struct Learned {
    /// No plugin of another name is given the bytes.
    pub plugin: String,
    pub bytes: Vec<u8>,
}

/// Shared by the plugins that follow each other in one policy.
pub(crate) type Memory = Arc<Mutex<Option<Arc<Learned>>>>;

#[derive(Deserialize, Serialize)]
struct Written {
    plugin: String,
    base64: String,
}

impl From<Written> for Learned {
    fn from(Written { plugin, base64 }: Written) -> Self {
        Self { plugin, bytes: STANDARD.decode(base64).unwrap_or_default() }
    }
}

impl From<Learned> for Written {
    fn from(Learned { plugin, bytes }: Learned) -> Self {
        Self { plugin, base64: STANDARD.encode(bytes) }
    }
}
