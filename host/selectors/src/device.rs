//! What a selector sees of a device.

use std::collections::BTreeMap;

use berth_expressions::{Outcome, Value};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum Attribute {
    Bool(bool),
    Int(i64),
    String(String),
    Version(String),
}

/// A name is `domain/name`, or a bare one in the driver's domain.
pub struct Description<'a> {
    pub driver: &'a str,
    pub attributes: &'a BTreeMap<String, Attribute>,
    /// In thousandths.
    pub capacity: Vec<(&'a str, u64)>,
    pub allows_multiple_allocations: bool,
}

impl Attribute {
    fn to_value(&self) -> Outcome {
        Ok(match self {
            Self::Bool(flag) => Value::Bool(*flag),
            Self::Int(number) => Value::Int(*number),
            Self::String(text) => Value::string(text),
            Self::Version(text) => Value::semver(text)?,
        })
    }
}

impl Description<'_> {
    /// The variable `device`.
    pub(crate) fn to_value(&self) -> Outcome {
        let mut attributes = Vec::new();
        for (name, attribute) in self.attributes {
            attributes.push((name.as_str(), attribute.to_value()?));
        }
        let capacity = self.capacity.iter();
        let capacity = capacity.map(|(name, milli)| (*name, Value::Quantity((*milli).into())));
        let fields = [
            ("driver", Value::string(self.driver)),
            ("attributes", self.by_domain(attributes)),
            ("capacity", self.by_domain(capacity)),
            ("allowMultipleAllocations", Value::Bool(self.allows_multiple_allocations)),
        ];
        Ok(Value::map(fields.map(|(name, value)| (Value::string(name), value)).into()))
    }

    fn by_domain<'a>(&'a self, named: impl IntoIterator<Item = (&'a str, Value)>) -> Value {
        let mut domains: BTreeMap<&str, Vec<(Value, Value)>> = BTreeMap::new();
        for (qualified, value) in named {
            let (domain, name) = qualified.split_once('/').unwrap_or((self.driver, qualified));
            domains.entry(domain).or_default().push((Value::string(name), value));
        }
        let entries = domains.into_iter().map(|(name, own)| (Value::string(name), Value::map(own)));
        // Kubernetes gives an empty map for a domain in which a device has nothing.
        Value::map_with_every_key(entries.collect())
    }
}
