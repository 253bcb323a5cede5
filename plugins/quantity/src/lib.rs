//! Kubernetes quantities such as `500m`, `1.5Gi` and `2e3`, shared by the host and the plugins.
//!
//! A quantity is a whole number of thousandths, which is the precision that the API server keeps.
//! No step goes through a float.
#![warn(missing_docs)]

use std::fmt;
use std::ops::Add;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// The greatest number of thousandths: Kubernetes holds a quantity's units in an `i64`.
const MAX_MILLI: u128 = i64::MAX as u128 * 1000;
const BINARY_SUFFIXES: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const MAX_TEXT_BYTES: usize = 64;

/// An amount of a resource that is not negative.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Quantity {
    milli: u128,
}

impl Quantity {
    /// From the unit that berth counts `resource` in: millicores for `cpu`, else whole units.
    pub fn from_amount(resource: &str, amount: u64) -> Self {
        Self { milli: u128::from(amount) * if resource == "cpu" { 1 } else { 1000 } }
    }

    /// In the unit that berth counts `resource` in, rounded up as kube-scheduler does.
    pub fn amount(self, resource: &str) -> u64 {
        if resource == "cpu" { self.milli() } else { self.units() }
    }

    /// Thousandths, or `i64::MAX` if there are more.
    pub fn milli(self) -> u64 {
        self.milli.min(i64::MAX as u128) as u64
    }

    /// Whole units, rounded up.
    pub fn units(self) -> u64 {
        self.milli.div_ceil(1000) as u64
    }

    /// For people to read: cores or millicores for `cpu`, else three digits or so in a binary unit.
    pub fn rounded(self, resource: &str) -> String {
        let bytes = self.units();
        match (bytes.max(1).ilog2() / 10) as usize {
            power @ 1.. if resource != "cpu" => {
                let tenths = ((u128::from(bytes) * 20) >> (10 * power)).div_ceil(2);
                let number = match tenths {
                    _ if tenths >= 1000 || tenths.is_multiple_of(10) => {
                        ((tenths + 5) / 10).to_string()
                    }
                    _ => format!("{}.{}", tenths / 10, tenths % 10),
                };
                number + BINARY_SUFFIXES[power - 1]
            }
            _ => self.to_string(),
        }
    }

    /// Whether it has no fraction.
    pub fn is_whole(self) -> bool {
        self.milli.is_multiple_of(1000)
    }
}

impl Add for Quantity {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { milli: (self.milli + other.milli).min(MAX_MILLI) }
    }
}

impl Serialize for Quantity {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl FromStr for Quantity {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.len() > MAX_TEXT_BYTES {
            return Err(format!("a quantity has at most {MAX_TEXT_BYTES} characters"));
        }
        let malformed = || format!("{text:?} is not a quantity; write one like 2, 500m or 1.5Gi");
        let trimmed = text.trim();
        let unsigned = trimmed.strip_prefix(['+', '-']).unwrap_or(trimmed);
        let number_end = unsigned.find(|c: char| !c.is_ascii_digit() && c != '.');
        let (number, suffix) = unsigned.split_at(number_end.unwrap_or(unsigned.len()));
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if (whole.is_empty() && fraction.is_empty()) || fraction.contains('.') {
            return Err(malformed());
        }
        let (factor, exponent) = scale(suffix).ok_or_else(malformed)?;
        let digits = whole.bytes().chain(fraction.bytes()).map(|digit| u128::from(digit - b'0'));
        let milli = scale_up(digits, factor, exponent + 3 - fraction.len() as i32)
            .filter(|milli| *milli <= MAX_MILLI)
            .ok_or_else(|| format!("{text:?} is too large; a quantity is below 2^63"))?;
        if milli > 0 && trimmed.starts_with('-') {
            return Err(format!("{text:?} is negative; an amount is 0 or more"));
        }
        Ok(Self { milli })
    }
}

/// A suffix as a factor and a power of ten.
fn scale(suffix: &str) -> Option<(u128, i32)> {
    if let Some(index) = BINARY_SUFFIXES.iter().position(|known| *known == suffix) {
        return Some((1 << (10 * (index + 1)), 0));
    }
    let decimal = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
    match decimal.iter().position(|known| *known == suffix) {
        Some(index) => Some((1, 3 * index as i32 - 9)),
        None => Some((1, suffix.strip_prefix(['e', 'E'])?.parse::<i16>().ok()?.into())),
    }
}

/// `digits × factor × 10^exponent`, rounded up. Long multiplication keeps every digit exact.
fn scale_up(
    digits: impl DoubleEndedIterator<Item = u128>,
    factor: u128,
    mut exponent: i32,
) -> Option<u128> {
    let mut digits = digits.rev().peekable();
    let (mut total, mut carry, mut inexact) = (0u128, 0u128, false);
    while digits.peek().is_some() || carry > 0 {
        carry += digits.next().unwrap_or(0) * factor;
        match (carry % 10, u32::try_from(exponent)) {
            (0, _) => {}
            (digit, Ok(power)) => {
                total = total.checked_add(10u128.checked_pow(power)?.checked_mul(digit)?)?;
            }
            (_, Err(_)) => inexact = true,
        }
        carry /= 10;
        exponent += 1;
    }
    total.checked_add(inexact.into())
}

impl fmt::Display for Quantity {
    /// Writes an exact form, with the largest binary suffix or else `G` or `M`.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.is_whole() {
            return write!(f, "{}m", self.milli);
        }
        let units = self.units();
        match (units.trailing_zeros() / 10) as usize {
            0 | 1 if units.is_multiple_of(1_000_000_000) => write!(f, "{}G", units / 1_000_000_000),
            0 | 1 if units.is_multiple_of(1_000_000) => write!(f, "{}M", units / 1_000_000),
            steps @ 1..=6 if units > 0 => {
                write!(f, "{}{}", units >> (10 * steps), BINARY_SUFFIXES[steps - 1])
            }
            _ => write!(f, "{units}"),
        }
    }
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(TextOrNumber)
    }
}

struct TextOrNumber;

impl de::Visitor<'_> for TextOrNumber {
    type Value = Quantity;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a quantity like 2, 500m or 1.5Gi")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Quantity, E> {
        text.parse().map_err(E::custom)
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Quantity, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Quantity, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<Quantity, E> {
        self.visit_str(&format!("{number:e}"))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn parses_every_suffix_exactly() {
        for (text, milli) in [
            ("0", 0),
            ("-0", 0),
            ("100m", 100),
            ("0.1", 100),
            (".5", 500),
            ("+2.", 2000),
            ("1.1Gi", 1_181_116_006_400),
            ("0.001Ki", 1024),
            ("129M", 129_000_000_000),
            ("1E", 10u128.pow(21)),
            ("1E3", 1_000_000),
            ("12e-3", 12),
            ("1n", 1),
            ("1e-300", 1),
            ("0e300", 0),
            ("1.0000000000000000000000000000000000000000001", 1001),
            ("9007199254740993", 9_007_199_254_740_993_000),
        ] {
            assert_eq!(text.parse(), Ok(Quantity { milli }), "{text}");
        }
    }

    #[test]
    fn names_what_is_wrong() {
        for text in ["", "Gi", "1GB", "1gi", "1 Gi", "1K", "1.2.3", "1e", "1,5", "--1", "１"] {
            assert!(text.parse::<Quantity>().unwrap_err().contains("not a quantity"), "{text}");
        }
        assert!("-1".parse::<Quantity>().unwrap_err().contains("negative"));
        assert!("8Ei".parse::<Quantity>().unwrap_err().contains("too large"));
        assert!("1e999".parse::<Quantity>().unwrap_err().contains("too large"));
    }

    #[test]
    fn reads_bare_numbers() {
        let read: Vec<Quantity> = serde_json::from_str("[0.1, 2, 1e9]").unwrap();
        assert_eq!(read.iter().map(|q| q.milli()).collect::<Vec<_>>(), [100, 2000, 10u64.pow(12)]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn printing_then_parsing_is_the_identity(base in 0u128..1_000_000, shift in 0u32..42) {
            for milli in [base << shift, (base << shift) * 1000] {
                let quantity = Quantity { milli };
                prop_assert_eq!(quantity.to_string().parse(), Ok(quantity));
            }
        }

        #[test]
        fn any_accepted_text_is_in_range(text in "[-+]?[0-9.]{0,45}([eE]-?[0-9]{1,5}|[EGKm]i?)?") {
            prop_assert!(text.parse::<Quantity>().map_or(true, |q| q.milli <= MAX_MILLI));
        }
    }
}
