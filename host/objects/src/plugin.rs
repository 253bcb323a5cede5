//! How a policy names its plugin.

use serde::{Deserialize, Serialize};

/// Hashes are lower-case hex.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(try_from = "Written", into = "Written")]
pub enum PluginRef {
    Bundled { name: String, pin: Option<String> },
    Pushed(String),
    Fetched { sha256: String, from: String },
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct Written {
    #[serde(skip_serializing_if = "Option::is_none")]
    bundled: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    sha256: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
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
