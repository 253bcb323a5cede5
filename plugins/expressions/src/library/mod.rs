//! The functions of CEL and of Kubernetes' libraries. Each file returns `None` for a call that is
//! not its own.

mod conversions;
mod lists;
mod optionals;
mod quantities;
mod strings;
mod versions;

use std::cmp::Ordering;

pub(crate) use self::lists::sorted;
use crate::evaluation::Evaluation;
use crate::value::{Outcome, Value};

const NAMES: &str = "\
    add asApproximateFloat asInteger bool charAt compareTo contains distinct double dyn endsWith find \
    findAll first flatten hasValue indexOf int isGreaterThan isInteger isLessThan isQuantity isSemver \
    isSorted join last lastIndexOf lists.range lowerAscii major matches max min minor optional.none \
    optional.of optional.ofNonZeroValue or orValue patch quantity replace reverse semver sets.contains \
    sets.equivalent sets.intersects sign size slice sort split startsWith string sub substring sum trim \
    uint upperAscii value";

pub(crate) fn has(name: &str) -> bool {
    NAMES.split(' ').any(|known| known == name)
}

pub(crate) fn call(cost: &mut Evaluation, name: &str, arguments: &[Value]) -> Option<Outcome> {
    strings::call(cost, name, arguments)
        .or_else(|| quantities::call(name, arguments))
        .or_else(|| versions::call(name, arguments))
        .or_else(|| lists::call(cost, name, arguments))
        .or_else(|| optionals::call(name, arguments))
        .or_else(|| conversions::call(name, arguments))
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
