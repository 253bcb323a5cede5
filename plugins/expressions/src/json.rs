//! Values to and from JSON.

use serde_json::Value as Json;

use crate::Value;

impl Value {
    /// A whole number is an int, as in Kubernetes.
    pub fn from_json(json: &Json) -> Self {
        match json {
            Json::Null => Self::Null,
            Json::Bool(flag) => Self::Bool(*flag),
            Json::Number(number) => match number.as_i64() {
                Some(whole) => Self::Int(whole),
                None => Self::Double(number.as_f64().unwrap_or_default()),
            },
            Json::String(text) => Self::string(text),
            Json::Array(items) => Self::list(items.iter().map(Self::from_json)),
            Json::Object(fields) => {
                let entry =
                    |(key, value): (&String, _)| (Self::string(key), Self::from_json(value));
                Self::map(fields.iter().map(entry).collect())
            }
        }
    }
}
