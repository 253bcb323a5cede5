//! CEL's values, and how they compare.

use std::cmp::Ordering;
use std::net::IpAddr;
use std::rc::Rc;

use semver::Version;

use crate::library::{Cidr, Url};
use crate::map::Map;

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
    Bytes(Rc<[u8]>),
    List(Rc<[Value]>),
    Map(Rc<Map>),
    Optional(Option<Rc<Value>>),
    /// By the name that `type_name` gives.
    Type(&'static str),
    /// In nanoseconds since 1970, with the minutes ahead of UTC in which it is written.
    Timestamp(i128, i16),
    /// In nanoseconds.
    Duration(i64),
    /// In thousandths.
    Quantity(i128),
    /// A quantity of berth's dialect, which also serves as a double.
    Amount(i128),
    Semver(Rc<Version>),
    Url(Rc<Url>),
    Ip(IpAddr),
    Cidr(Cidr),
    /// A named format of strings, such as `dns1123Label`.
    Format(&'static str),
}

impl Value {
    pub fn string(text: &str) -> Self {
        Self::String(text.into())
    }

    pub fn list(items: impl IntoIterator<Item = Self>) -> Self {
        Self::List(items.into_iter().collect())
    }

    pub fn map(entries: Vec<(Self, Self)>) -> Self {
        Self::Map(Rc::new(Map::new(entries, false)))
    }

    /// A map in which a missing key gives an empty map.
    pub fn map_with_every_key(entries: Vec<(Self, Self)>) -> Self {
        Self::Map(Rc::new(Map::new(entries, true)))
    }

    pub fn optional(value: Option<Self>) -> Self {
        Self::Optional(value.map(Rc::new))
    }

    pub fn semver(text: &str) -> Outcome {
        let version = Version::parse(text).map_err(|_| format!("{text:?} is not a version"))?;
        Ok(Self::Semver(Rc::new(version)))
    }

    /// A position or a length, where none is -1.
    pub(crate) fn position(at: Option<usize>) -> Self {
        Self::Int(at.map_or(-1, |at| at as i64))
    }

    pub fn type_name(&self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Bool(_) => "bool",
            Self::Int(_) => "int",
            Self::Uint(_) => "uint",
            Self::Double(_) | Self::Amount(_) => "double",
            Self::String(_) => "string",
            Self::Bytes(_) => "bytes",
            Self::List(_) => "list",
            Self::Map(_) => "map",
            Self::Optional(_) => "optional",
            Self::Type(_) => "type",
            Self::Timestamp(..) => "timestamp",
            Self::Duration(_) => "duration",
            Self::Quantity(_) => "quantity",
            Self::Semver(_) => "semver",
            Self::Url(_) => "url",
            Self::Ip(_) => "ip",
            Self::Cidr(_) => "cidr",
            Self::Format(_) => "format",
        }
    }

    pub fn as_bool(&self) -> Result<bool, String> {
        match self {
            Self::Bool(flag) => Ok(*flag),
            other => Err(format!("a bool is needed, not {}", other.type_name())),
        }
    }

    /// What it costs to look at all of it.
    pub(crate) fn weight(&self) -> usize {
        1 + match self {
            Self::String(text) => text.len() / BYTES_FOR_EACH_STEP,
            Self::Bytes(bytes) => bytes.len() / BYTES_FOR_EACH_STEP,
            Self::Url(url) => url.length() / BYTES_FOR_EACH_STEP,
            Self::Semver(own) => (own.pre.len() + own.build.len()) / BYTES_FOR_EACH_STEP,
            Self::List(items) => items.iter().map(Self::weight).sum(),
            Self::Map(map) => {
                map.entries().iter().map(|(key, own)| key.weight() + own.weight()).sum()
            }
            Self::Optional(Some(value)) => value.weight(),
            _ => 0,
        }
    }

    /// `None` for values that have no order between them.
    pub(crate) fn compare(&self, other: &Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Bool(a), Self::Bool(b)) => Some(a.cmp(b)),
            (Self::String(a), Self::String(b)) => Some(a.cmp(b)),
            (Self::Bytes(a), Self::Bytes(b)) => Some(a.cmp(b)),
            (Self::Timestamp(a, _), Self::Timestamp(b, _)) => Some(a.cmp(b)),
            (Self::Duration(a), Self::Duration(b)) => Some(a.cmp(b)),
            _ => match (self.as_integer(), other.as_integer()) {
                (Some(a), Some(b)) => Some(a.cmp(&b)),
                _ => self.to_double()?.partial_cmp(&other.to_double()?),
            },
        }
    }

    pub(crate) fn as_integer(&self) -> Option<i128> {
        match self {
            Self::Int(number) => Some((*number).into()),
            Self::Uint(number) => Some((*number).into()),
            _ => None,
        }
    }

    pub(crate) fn as_double(&self) -> Option<f64> {
        match self {
            Self::Double(number) => Some(*number),
            // Dividing first keeps a large whole amount exact.
            Self::Amount(milli) if milli % 1000 == 0 => Some((milli / 1000) as f64),
            Self::Amount(milli) => Some(*milli as f64 / 1000.0),
            _ => None,
        }
    }

    /// Any number, as the nearest double.
    pub(crate) fn to_double(&self) -> Option<f64> {
        self.as_double().or_else(|| self.as_integer().map(|number| number as f64))
    }
}

impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Null, Self::Null) => true,
            (Self::List(a), Self::List(b)) => a == b,
            (Self::Map(a), Self::Map(b)) => a.entries() == b.entries(),
            (Self::Optional(a), Self::Optional(b)) => a == b,
            (Self::Type(a), Self::Type(b)) | (Self::Format(a), Self::Format(b)) => a == b,
            (Self::Quantity(a), Self::Quantity(b)) => a == b,
            (Self::Semver(a), Self::Semver(b)) => a.cmp_precedence(b).is_eq(),
            (Self::Url(a), Self::Url(b)) => a == b,
            (Self::Ip(a), Self::Ip(b)) => a == b,
            (Self::Cidr(a), Self::Cidr(b)) => a == b,
            _ => self.compare(other) == Some(Ordering::Equal),
        }
    }
}
