//! Exact decimal amounts, for privacy and money. No sum goes through a float.

use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::Value;

const PLACES: u32 = 24;
const ONE: u128 = 10u128.pow(PLACES);
const MAX: u128 = 100_000_000_000_000 * ONE;

/// From 0 to 10^14, with 24 places. Sums and differences stop at those ends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Decimal(u128);

impl Decimal {
    pub const ZERO: Self = Self(0);

    pub const fn whole(number: u32) -> Self {
        Self(number as u128 * ONE)
    }

    /// Times `numerator / denominator`, rounded down.
    pub fn scaled(self, numerator: u64, denominator: u64) -> Self {
        let (up, down) = (u128::from(numerator), u128::from(denominator.max(1)));
        Self((self.0 / down).saturating_mul(up).saturating_add(self.0 % down * up / down).min(MAX))
    }

    /// Rounded down to so many places.
    pub fn cut(self, places: u32) -> Self {
        Self(self.0 - self.0 % 10u128.pow(PLACES - places))
    }

    /// The least with nine places that is no smaller. Anything but a number gives the greatest.
    pub fn at_least(number: f64) -> Self {
        const BILLION: f64 = 1e9;
        if number.is_nan() {
            return Self(MAX);
        }
        let billionths = (number * BILLION).ceil() as u128;
        Self(billionths.saturating_mul(ONE / BILLION as u128).min(MAX))
    }

    pub fn nearest_float(self) -> f64 {
        self.to_string().parse().unwrap_or_default()
    }
}

impl Add for Decimal {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self((self.0 + other.0).min(MAX))
    }
}

impl Sub for Decimal {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl FromStr for Decimal {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let malformed =
            || format!("{text:.40?} is not a number of 0 or more; write one like 0.25 or 1e-5");
        let unsigned = text.trim().strip_prefix('+').unwrap_or(text.trim());
        let (number, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let digits = [whole, fraction].concat();
        if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
            return Err(malformed());
        }
        let (exponent, significant) =
            (exponent.parse::<i16>().map_err(|_| malformed())?, digits.trim_end_matches('0'));
        if significant.is_empty() {
            return Ok(Self::ZERO);
        }
        let shift =
            i64::from(PLACES) + i64::from(exponent) + whole.len() as i64 - significant.len() as i64;
        let shift = u32::try_from(shift)
            .map_err(|_| format!("{text:.40?} has more than {PLACES} decimal places"))?;
        let units = significant
            .parse::<u128>()
            .ok()
            .and_then(|own| own.checked_mul(10u128.checked_pow(shift)?));
        units
            .filter(|units| *units <= MAX)
            .map(Self)
            .ok_or_else(|| format!("{text:.40?} is above 1e14"))
    }
}

impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let padded = format!("{}.{:0width$}", self.0 / ONE, self.0 % ONE, width = PLACES as usize);
        f.write_str(padded.trim_end_matches('0').trim_end_matches('.'))
    }
}

impl Serialize for Decimal {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// A number without quotes counts as its shortest spelling, so 0.1 is a tenth.
impl<'de> Deserialize<'de> for Decimal {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::String(text) => text.parse(),
            other => other.to_string().parse(),
        }
        .map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_is_exact_and_the_rest_is_refused() {
        let read = |text: &str| text.parse::<Decimal>().ok().map(|own| own.to_string());
        for (text, plain) in [
            ("1.0", "1"),
            (" +.50 ", "0.5"),
            ("1E-5", "0.00001"),
            ("120e-1", "12"),
            ("0e99", "0"),
            ("100", "100"),
            ("1e14", "100000000000000"),
            ("1e-24", "0.000000000000000000000001"),
        ] {
            assert_eq!(read(text).as_deref(), Some(plain));
        }
        assert_eq!(
            ["", ".", "-1", "0,1", "1e", "1e-25", "1.1e14", "1e9999", "NaN", "1.2.3"].map(read),
            [const { None }; 10]
        );
        let tenth: Decimal = serde_json::from_str("0.1").unwrap();
        assert_eq!([tenth; 10].into_iter().fold(Decimal::ZERO, Add::add), Decimal::whole(1));
        assert_eq!(Decimal::whole(2).scaled(1, 3).cut(3).to_string(), "0.666");
        assert_eq!(Decimal(MAX).scaled(u64::MAX, 3) + Decimal(MAX), Decimal(MAX));
    }
}
