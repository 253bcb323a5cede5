//! The functions of CEL and of Kubernetes' libraries. Each file lists its names, and returns
//! `None` for a call that is not its own.

mod addresses;
mod conversions;
mod formats;
mod interpolation;
mod lists;
mod optionals;
mod quantities;
mod strings;
mod times;
mod urls;
mod versions;

use std::cmp::Ordering;

pub use self::addresses::Cidr;
pub(crate) use self::conversions::text_of;
pub(crate) use self::lists::sorted;
pub(crate) use self::times::timestamp;
pub use self::urls::Url;
use crate::evaluation::Evaluation;
use crate::{Outcome, Value};

const COMPARISONS: &[&str] = &["compareTo", "isGreaterThan", "isLessThan"];

fn names() -> impl Iterator<Item = &'static str> {
    let all = [
        strings::NAMES,
        lists::NAMES,
        optionals::NAMES,
        conversions::NAMES,
        quantities::NAMES,
        versions::NAMES,
        times::NAMES,
        urls::NAMES,
        addresses::NAMES,
        formats::NAMES,
        COMPARISONS,
    ];
    all.into_iter().flatten().copied()
}

pub(crate) fn has(name: &str) -> bool {
    names().any(|known| known == name) || formats::of_function(name).is_some()
}

pub(crate) fn has_namespace(namespace: &str) -> bool {
    names().filter_map(|name| name.split_once('.')).any(|(own, _)| own == namespace)
}

pub(crate) fn call(cost: &mut Evaluation, name: &str, arguments: &[Value]) -> Option<Outcome> {
    let dialect = cost.dialect();
    strings::call(cost, name, arguments)
        .or_else(|| quantities::call(dialect, name, arguments))
        .or_else(|| versions::call(name, arguments))
        .or_else(|| lists::call(cost, name, arguments))
        .or_else(|| optionals::call(name, arguments))
        .or_else(|| conversions::call(dialect, name, arguments))
        .or_else(|| times::call(name, arguments))
        .or_else(|| urls::call(name, arguments))
        .or_else(|| addresses::call(name, arguments))
        .or_else(|| formats::call(name, arguments))
}

/// The methods by which quantities, and versions, are compared.
fn comparison(name: &str, order: Ordering) -> Option<Outcome> {
    Some(Ok(match name {
        "compareTo" => Value::Int(order as i64),
        "isGreaterThan" => Value::Bool(order.is_gt()),
        "isLessThan" => Value::Bool(order.is_lt()),
        _ => return None,
    }))
}

/// The part from one index up to another.
fn range<T>(all: &[T], from: i64, to: i64) -> Result<&[T], String> {
    let bounds = usize::try_from(from).ok().zip(usize::try_from(to).ok());
    let part = bounds.and_then(|(from, to)| all.get(from..to));
    part.ok_or_else(|| format!("{from} to {to} is out of range"))
}

/// A number that is written with digits alone. Rust's `parse` would also take a sign.
fn digits<N: std::str::FromStr>(text: &str) -> Option<N> {
    if !text.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    text.parse().ok()
}
