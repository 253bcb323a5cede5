//! Times and lengths of time, as objects and flags spell them.

use berth_engine::Timestamp;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Written as in RFC 3339.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(pub Timestamp);

impl Time {
    /// `None` for a missing time, and for the 1970 of a container that never started.
    pub fn of(json: &serde_json::Value) -> Option<Self> {
        Some(Self(crate::json::time(json))).filter(|at| at.0 > 0)
    }

    pub fn plus(self, ms: u64) -> Self {
        Self(self.0.saturating_add(ms))
    }

    pub fn ms_since(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0)
    }
}

impl std::fmt::Display for Time {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let at = self.0.try_into().ok().and_then(|ms| jiff::Timestamp::from_millisecond(ms).ok());
        at.unwrap_or(jiff::Timestamp::MAX).fmt(f)
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let at = jiff::Timestamp::deserialize(deserializer).map_err(|error| {
            D::Error::custom(format!("{error}; write a time like 2027-04-01T00:00:00Z"))
        })?;
        Ok(Self(at.as_millisecond().max(0) as u64))
    }
}

/// In milliseconds.
pub fn duration(text: &str) -> Result<u64, String> {
    if text == "0" {
        return Ok(0);
    }
    let span = text
        .parse::<jiff::Span>()
        .ok()
        .and_then(|span| span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).ok());
    span.and_then(|span| span.as_millis().try_into().ok())
        .ok_or("write a time like 30s, 12h or 30d".into())
}

/// In the largest unit that leaves two digits or so.
pub fn rough_duration(seconds: u64) -> String {
    match seconds {
        0..120 => format!("{seconds}s"),
        120..7200 => format!("{}m", seconds / 60),
        7200..172_800 => format!("{}h", seconds / 3600),
        _ => format!("{}d", seconds / 86_400),
    }
}

/// As [`rough_duration`], but to the nearest unit: a wait of 2h59m must not read as 2h.
pub fn rounded_duration(seconds: u64) -> String {
    let half_a_unit = match seconds {
        0..120 => 0,
        120..7200 => 30,
        7200..172_800 => 1800,
        _ => 43_200,
    };
    rough_duration(seconds.saturating_add(half_a_unit))
}
