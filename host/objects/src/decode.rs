//! Reads a typed view out of an object by Kubernetes' rules.
//!
//! A null field is an absent one. An unknown field is passed over, since it may be newer than
//! berth, unless it is a misspelling of a field that the view reads.

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{DeserializeOwned, Error as _, IntoDeserializer, Visitor};
use serde::{Deserializer, forward_to_deserialize_any};
use serde_json::{Error, Number, Value};

pub const MAX_DEPTH: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{path}{}{problem}", if .path.is_empty() { "" } else { ": " })]
pub struct FieldError {
    pub path: String,
    pub problem: String,
}

impl FieldError {
    pub fn new(path: impl Into<String>, problem: impl Into<String>) -> Self {
        Self { path: path.into(), problem: problem.into() }
    }

    /// The same error, for a value that sits at `parent`.
    pub fn under(self, parent: &str) -> Self {
        let parts = [parent, &self.path].into_iter().filter(|part| !part.is_empty());
        Self { path: parts.collect::<Vec<_>>().join("."), ..self }
    }
}

pub fn decode<T: DeserializeOwned>(json: &Value) -> Result<T, FieldError> {
    serde_path_to_error::deserialize(Json(json)).map_err(|error| {
        let path = error.path().to_string();
        FieldError::new(path.trim_start_matches('.'), error.into_inner().to_string())
    })
}

/// Keeps an object shallow enough to be read back from inside a list or a stored record.
pub fn check_depth(json: &Value) -> Result<(), FieldError> {
    fn within(json: &Value, levels: usize) -> bool {
        match json {
            Value::Array(items) => levels > 0 && items.iter().all(|item| within(item, levels - 1)),
            Value::Object(fields) => levels > 0 && fields.values().all(|v| within(v, levels - 1)),
            _ => true,
        }
    }
    let too_deep =
        || FieldError::new("", format!("it is nested more than {MAX_DEPTH} levels deep"));
    within(json, MAX_DEPTH).then_some(()).ok_or_else(too_deep)
}

/// The known name that `written` differs from only by case, separators or one slip of a key.
pub fn misspelling_of<'a>(written: &str, known: &[&'a str]) -> Option<&'a str> {
    if known.contains(&written) {
        return None;
    }
    fn letters(name: &str) -> impl Iterator<Item = char> {
        name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase)
    }
    let kinds = |name: &str| {
        name.bytes()
            .filter(u8::is_ascii_alphabetic)
            .fold(0u32, |set, letter| set | 1 << (letter & 31))
    };
    let (own_kinds, length) = (kinds(written), letters(written).count());
    // This runs on most fields of every pod, and one slip changes two kinds of letter at most.
    let mut near = known
        .iter()
        .copied()
        .filter(|name| length <= name.len() + 1 && (kinds(name) ^ own_kinds).count_ones() <= 2);
    near.find(|name| {
        strsim::osa_distance(
            &String::from_iter(letters(name)),
            &String::from_iter(letters(written)),
        ) <= usize::from(name.len() > 4)
    })
}

#[derive(Clone, Copy)]
struct Json<'a>(&'a Value);

/// serde would name a type of Rust's.
macro_rules! whole_numbers {
    ($($method:ident: $type:ty),*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            let problem = match self.0.as_number().and_then(Number::as_i128) {
                Some(number) if <$type>::try_from(number).is_ok() => {
                    return self.deserialize_any(visitor);
                }
                Some(number) if number > 0 => format!("{number} is too large"),
                Some(number) => format!("{number} is too small"),
                None => format!("expected a whole number, found {:.80}", self.0.to_string()),
            };
            Err(Error::custom(problem))
        }
    )*};
}

impl<'de> Deserializer<'de> for Json<'de> {
    type Error = Error;

    whole_numbers!(
        deserialize_u8: u8, deserialize_u16: u16, deserialize_u32: u32, deserialize_u64: u64,
        deserialize_i32: i32, deserialize_i64: i64
    );

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.0 {
            Value::Array(items) => visitor.visit_seq(SeqDeserializer::new(items.iter().map(Json))),
            Value::Object(fields) => {
                let present = fields.iter().filter(|(_, value)| !value.is_null());
                visitor.visit_map(MapDeserializer::new(present.map(|(k, v)| (k.as_str(), Json(v)))))
            }
            scalar => scalar.deserialize_any(visitor),
        }
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        known: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let Value::Object(fields) = self.0 else {
            return Err(Error::custom(format!(
                "expected fields such as `{}:`",
                known.join(":`, `")
            )));
        };
        for written in fields.keys() {
            if let Some(meant) = misspelling_of(written, known) {
                return Err(Error::custom(format!("unknown field {written:?}; write `{meant}`")));
            }
        }
        self.deserialize_any(visitor)
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.0 {
            Value::Bool(_) | Value::Number(_) => {
                Err(Error::custom(format!("expected text, found {}; put it in quotes", self.0)))
            }
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.0.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.0.deserialize_enum(name, variants, visitor)
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    forward_to_deserialize_any! {
        bool i8 i16 i128 u128 f32 f64 char str bytes byte_buf unit unit_struct
        newtype_struct seq tuple tuple_struct map identifier
    }
}

impl<'de> IntoDeserializer<'de, Error> for Json<'de> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

/// Reads `""` as absent, as the API server does for a field with a fixed set of values.
pub(crate) fn unless_empty<'de, D: Deserializer<'de>, T: DeserializeOwned>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    let text = <String as serde::Deserialize>::deserialize(deserializer)?;
    (!text.is_empty()).then(|| T::deserialize(text.into_deserializer())).transpose()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::Time;

    #[test]
    fn a_wrong_number_or_time_is_named_in_plain_words() {
        let problem = |json| decode::<u8>(&json).unwrap_err().problem;
        assert_eq!(problem(json!("10%")), "expected a whole number, found \"10%\"");
        assert_eq!(problem(json!(0.1)), "expected a whole number, found 0.1");
        assert_eq!([json!(256), json!(-1)].map(problem), ["256 is too large", "-1 is too small"]);
        assert_eq!(decode(&json!(u64::MAX)), Ok(u64::MAX));
        let problem = decode::<Time>(&json!("2027-04-01")).unwrap_err().problem;
        assert!(problem.ends_with("write a time like 2027-04-01T00:00:00Z"), "{problem}");
    }
}
