//! CEL's values, and how they compare.

use std::cmp::Ordering;
use std::rc::Rc;

use semver::Version;

/// A value, or CEL's error.
pub type Outcome = Result<Value, String>;

const BYTES_FOR_EACH_STEP: usize = 16;

#[derive(Clone, Debug)]
pub enum Value {
    Null,
    Bool(bool),
    Int(i64),
    Uint(u64),
    Double(f64),
    String(Rc<str>),
    List(Rc<[Value]>),
    Map(Rc<Map>),
    Optional(Option<Rc<Value>>),
    /// In thousandths.
    Quantity(i128),
    Semver(Rc<Version>),
}

#[derive(Debug)]
pub struct Map {
    pub entries: Vec<(Value, Value)>,
    /// Kubernetes gives an empty map for a domain in which a device has nothing.
    pub has_every_key: bool,
}

impl Map {
    pub fn get(&self, key: &Value) -> Option<Value> {
        let found = self.entries.iter().find(|(own, _)| own == key).map(|(_, value)| value.clone());
        found.or_else(|| self.has_every_key.then(|| Value::map(Vec::new())))
    }
}

impl Value {
    pub fn string(text: &str) -> Self {
        Self::String(text.into())
    }

    pub fn list(items: impl IntoIterator<Item = Self>) -> Self {
        Self::List(items.into_iter().collect())
    }

    pub fn map(entries: Vec<(Self, Self)>) -> Self {
        Self::Map(Rc::new(Map { entries, has_every_key: false }))
    }

    pub fn optional(value: Option<Self>) -> Self {
        Self::Optional(value.map(Rc::new))
    }

    pub fn semver(text: &str) -> Outcome {
        let version = Version::parse(text).map_err(|_| format!("{text:?} is not a version"))?;
        Ok(Self::Semver(Rc::new(version)))
    }

    /// A position or a length, where none is -1.
    pub fn position(at: Option<usize>) -> Self {
        Self::Int(at.map_or(-1, |at| at as i64))
    }

    pub fn type_name(&self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Bool(_) => "bool",
            Self::Int(_) => "int",
            Self::Uint(_) => "uint",
            Self::Double(_) => "double",
            Self::String(_) => "string",
            Self::List(_) => "list",
            Self::Map(_) => "map",
            Self::Optional(_) => "optional",
            Self::Quantity(_) => "quantity",
            Self::Semver(_) => "semver",
        }
    }

    pub fn as_bool(&self) -> Result<bool, String> {
        match self {
            Self::Bool(flag) => Ok(*flag),
            other => Err(format!("a bool is needed, not {}", other.type_name())),
        }
    }

    /// What it costs to look at all of it.
    pub fn weight(&self) -> usize {
        1 + match self {
            Self::String(text) => text.len() / BYTES_FOR_EACH_STEP,
            Self::List(items) => items.iter().map(Self::weight).sum(),
            Self::Map(map) => {
                map.entries.iter().map(|(key, own)| key.weight() + own.weight()).sum()
            }
            Self::Optional(Some(value)) => value.weight(),
            _ => 0,
        }
    }

    /// `None` for values that have no order between them.
    pub fn compare(&self, other: &Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Bool(a), Self::Bool(b)) => Some(a.cmp(b)),
            (Self::String(a), Self::String(b)) => Some(a.cmp(b)),
            _ => match (self.as_integer(), other.as_integer()) {
                (Some(a), Some(b)) => Some(a.cmp(&b)),
                _ => self.as_double()?.partial_cmp(&other.as_double()?),
            },
        }
    }

    pub fn as_integer(&self) -> Option<i128> {
        match self {
            Self::Int(number) => Some((*number).into()),
            Self::Uint(number) => Some((*number).into()),
            _ => None,
        }
    }

    pub fn as_double(&self) -> Option<f64> {
        match self {
            Self::Double(number) => Some(*number),
            _ => self.as_integer().map(|number| number as f64),
        }
    }
}

impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Null, Self::Null) => true,
            (Self::List(a), Self::List(b)) => a == b,
            (Self::Map(a), Self::Map(b)) => {
                a.entries.len() == b.entries.len()
                    && a.entries.iter().all(|entry| b.entries.contains(entry))
            }
            (Self::Optional(a), Self::Optional(b)) => a == b,
            (Self::Quantity(a), Self::Quantity(b)) => a == b,
            (Self::Semver(a), Self::Semver(b)) => a.cmp_precedence(b).is_eq(),
            _ => self.compare(other) == Some(Ordering::Equal),
        }
    }
}
