//! How each of Kubernetes' lists is merged, which follows from the name of its field.

use serde_json::Value;

pub enum List {
    Containers,
    /// Items are matched by the key, and each is kept or replaced whole. A mixture of two could be
    /// invalid, such as a volume with two sources.
    OfWholeItems(Key),
    /// Items are matched by the key, and merged field by field.
    OfMergedItems(Key),
    /// The list is one value, as `args` is.
    Atomic,
}

/// What tells the items of a list apart.
#[derive(Clone, Copy)]
pub enum Key {
    Field(&'static str),
    /// The same, for a path, in which a final slash means nothing.
    Path(&'static str),
    /// The number in this field, and the protocol.
    Port(&'static str),
    Toleration,
    WholeItem,
}

impl List {
    /// `items` are those in the settings, which decide for a list that is not known by name.
    pub fn of(field: &str, items: &[Value]) -> Self {
        let all_have =
            |key: &str| !items.is_empty() && items.iter().all(|item| !item[key].is_null());
        match field {
            "containers" | "initContainers" | "ephemeralContainers" => Self::Containers,
            "volumes" | "env" | "imagePullSecrets" | "resourceClaims" | "schedulingGates"
            | "sysctls" => Self::OfWholeItems(Key::Field("name")),
            "volumeMounts" => Self::OfWholeItems(Key::Path("mountPath")),
            "volumeDevices" => Self::OfWholeItems(Key::Path("devicePath")),
            "tolerations" => Self::OfWholeItems(Key::Toleration),
            "topologySpreadConstraints" => Self::OfWholeItems(Key::Field("topologyKey")),
            "hostAliases" => Self::OfWholeItems(Key::Field("ip")),
            "readinessGates" => Self::OfWholeItems(Key::Field("conditionType")),
            "resizePolicy" => Self::OfWholeItems(Key::Field("resourceName")),
            "envFrom" | "finalizers" => Self::OfWholeItems(Key::WholeItem),
            "ports" if all_have("containerPort") => Self::OfMergedItems(Key::Port("containerPort")),
            "ports" if all_have("port") => Self::OfMergedItems(Key::Port("port")),
            _ if all_have("name") => Self::OfMergedItems(Key::Field("name")),
            _ => Self::Atomic,
        }
    }
}

impl Key {
    /// Equal for two items that stand for the same thing, with or without the API server's defaults.
    pub fn identity(self, item: &Value) -> Value {
        let text_or = |field: &str, default: &str| -> Value {
            item[field].as_str().filter(|text| !text.is_empty()).unwrap_or(default).into()
        };
        match self {
            Self::Field(field) => item[field].clone(),
            Self::Path(field) => item[field].as_str().map(|path| path.trim_end_matches('/')).into(),
            Self::Port(field) => vec![item[field].clone(), text_or("protocol", "TCP")].into(),
            Self::Toleration => Value::from(vec![
                text_or("key", ""),
                text_or("operator", "Equal"),
                text_or("value", ""),
                text_or("effect", ""),
            ]),
            Self::WholeItem => item.clone(),
        }
    }

    /// What is wrong with an item of the settings that this key could not find again.
    pub fn check(self, item: &Value) -> Result<(), String> {
        match self {
            Self::Field(field) | Self::Path(field) if !item[field].is_string() => {
                Err(format!("write each item with its {field} as text, like {{{field}: ...}}"))
            }
            Self::Field(field) if item[field] == "*" => {
                Err(format!("only containers can be named \"*\"; write one item's {field}"))
            }
            Self::Port(field) if !item[field].is_number() && !item[field].is_string() => {
                Err(format!("write {field} as a number"))
            }
            Self::Toleration if !item.is_object() => {
                Err("write each item like {key: ..., operator: Exists}".into())
            }
            _ => Ok(()),
        }
    }
}
