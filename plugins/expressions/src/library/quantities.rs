//! Kubernetes' library for quantities, exact to a thousandth.

use berth_quantity::Quantity;

use super::comparison;
use crate::operators::OVERFLOW;
use crate::value::{Outcome, Value};

pub(super) fn call(name: &str, arguments: &[Value]) -> Option<Outcome> {
    use Value::{Bool, Double, Int, Quantity, String};
    Some(match (name, arguments) {
        ("quantity", [String(text)]) => parse(text).map(Quantity),
        ("isQuantity", [String(text)]) => Ok(Bool(parse(text).is_ok())),
        ("sign", [Quantity(milli)]) => Ok(Int(milli.signum() as i64)),
        ("isInteger", [Quantity(milli)]) => Ok(Bool(whole(*milli).is_some())),
        ("asInteger", [Quantity(milli)]) => {
            whole(*milli).map(Int).ok_or_else(|| "the quantity is no integer".into())
        }
        ("asApproximateFloat", [Quantity(milli)]) => Ok(Double(*milli as f64 / 1000.0)),
        ("add" | "sub", [Quantity(milli), other]) => {
            let other = match other {
                Quantity(other) => *other,
                Int(units) => i128::from(*units) * 1000,
                _ => return None,
            };
            let sum =
                if name == "add" { milli.checked_add(other) } else { milli.checked_sub(other) };
            sum.map(Quantity).ok_or_else(|| OVERFLOW.into())
        }
        (_, [Quantity(a), Quantity(b)]) => return comparison(name, a.cmp(b)),
        _ => return None,
    })
}

fn parse(text: &str) -> Result<i128, String> {
    let (sign, unsigned) = text.strip_prefix('-').map_or((1, text), |rest| (-1, rest));
    let amount: Quantity = unsigned.parse()?;
    let milli =
        if amount.is_whole() { i128::from(amount.units()) * 1000 } else { amount.milli().into() };
    Ok(sign * milli)
}

fn whole(milli: i128) -> Option<i64> {
    (milli / 1000).try_into().ok().filter(|_| milli % 1000 == 0)
}
