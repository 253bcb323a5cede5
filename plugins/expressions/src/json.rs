//! Values to and from JSON.

use berth_quantity::Quantity;
use serde_json::Value as Json;

use crate::{Value, library};

/// The host reads no JSON that is much deeper than this.
const MAX_DEPTH: usize = 100;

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

    /// A quantity, a time or an address becomes the text that an object would have for it.
    pub fn to_json(&self) -> Result<Json, String> {
        self.to_json_within(MAX_DEPTH)
    }

    fn to_json_within(&self, levels: usize) -> Result<Json, String> {
        let Some(levels) = levels.checked_sub(1) else {
            return Err(format!("the value is nested more than {MAX_DEPTH} levels deep"));
        };
        Ok(match self {
            Self::Null => Json::Null,
            Self::Bool(flag) => Json::from(*flag),
            Self::Int(number) => Json::from(*number),
            Self::Uint(number) => Json::from(*number),
            Self::Double(number) if number.is_finite() => Json::from(*number),
            Self::Double(number) => return Err(format!("JSON has no number {number}")),
            Self::Quantity(milli) | Self::Amount(milli) => {
                format!("{milli}m").parse::<Quantity>()?.to_string().into()
            }
            Self::List(items) => {
                let items = items.iter().map(|item| item.to_json_within(levels));
                Json::Array(items.collect::<Result<_, _>>()?)
            }
            Self::Map(map) => {
                let mut fields = serde_json::Map::new();
                for (key, value) in map.entries() {
                    let Self::String(name) = key else {
                        return Err(format!("a key in JSON is a string, not {}", key.type_name()));
                    };
                    fields.insert(name.to_string(), value.to_json_within(levels)?);
                }
                Json::Object(fields)
            }
            other => match library::text_of(other) {
                Some(text) => Json::String(text),
                None => return Err(format!("JSON has no {}", other.type_name())),
            },
        })
    }
}
