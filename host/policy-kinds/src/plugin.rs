//! How a policy names its plugin.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Which plugin runs. A hash is in hex.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(try_from = "Written", into = "Written")]
pub enum PluginRef {
    Bundled { name: String, pin: Option<String> },
    Pushed(String),
    Fetched { sha256: String, from: String },
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.bundled) ? !has(self.from) : has(self.sha256)",
    "message": "give bundled, or sha256 with or without from"
}]))]
struct Written {
    /// The name of a plugin that comes inside berth. `berth plugin bundled` lists them.
    #[serde(skip_serializing_if = "Option::is_none")]
    bundled: Option<String>,
    /// The plugin's SHA-256 hash, in hex. Beside `bundled`, it pins that version of the plugin
    /// across upgrades.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern("^(sha256:)?[0-9a-fA-F]{64}$"))]
    sha256: Option<String>,
    /// The oci:// or https:// URL from which berth fetches the plugin. Leave it out for a plugin
    /// that was pushed to the daemon or cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern("^(oci|https)://"))]
    from: Option<String>,
}

impl PluginRef {
    pub fn bundled(name: &str) -> Self {
        Self::Bundled { name: name.into(), pin: None }
    }

    pub fn sha256(&self) -> Option<&str> {
        match self {
            Self::Bundled { pin, .. } => pin.as_deref(),
            Self::Pushed(sha256) | Self::Fetched { sha256, .. } => Some(sha256),
        }
    }
}

pub fn parse_sha256(text: &str) -> Result<String, String> {
    let hex = text.trim().to_ascii_lowercase().replace("sha256:", "");
    let is_valid = hex.len() == 64 && hex.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_valid
        .then_some(hex)
        .ok_or_else(|| format!("{text:?} is not the 64 hex digits that `plugin push` prints"))
}

impl TryFrom<Written> for PluginRef {
    type Error = String;

    fn try_from(Written { bundled, sha256, from }: Written) -> Result<Self, String> {
        match (bundled, sha256.as_deref().map(parse_sha256).transpose()?, from) {
            (Some(name), pin, None) => Ok(Self::Bundled { name, pin }),
            (None, Some(sha256), None) => Ok(Self::Pushed(sha256)),
            (None, Some(sha256), Some(from)) => Ok(Self::Fetched { sha256, from }),
            _ => Err("give `bundled: NAME`, or `sha256: HEX` with or without `from`".into()),
        }
    }
}

impl From<PluginRef> for Written {
    fn from(reference: PluginRef) -> Self {
        let sha256 = reference.sha256().map(String::from);
        match reference {
            PluginRef::Bundled { name, .. } => Self { bundled: Some(name), sha256, from: None },
            PluginRef::Pushed(_) => Self { bundled: None, sha256, from: None },
            PluginRef::Fetched { from, .. } => Self { bundled: None, sha256, from: Some(from) },
        }
    }
}
