//! `Sat,Sun 22:00-04:00 Europe/Berlin`, or `2027-01-02T22:00/2027-01-03T04:00 Europe/Berlin`.

use jiff::civil::{DateTime, Time};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;

const DAYS: [&str; 7] =
    ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

#[derive(Deserialize)]
#[serde(try_from = "String")]
pub enum Window {
    Once(Timestamp, Timestamp),
    /// It begins on these days, counted from Monday. An end that is not after the start is on the next.
    Weekly {
        days: Vec<i8>,
        start: Time,
        end: Time,
        zone: TimeZone,
    },
}

fn days(text: &str) -> Option<Vec<i8>> {
    let day = |word: &str| {
        DAYS.iter()
            .position(|name| word.len() >= 3 && name.starts_with(&word.to_lowercase()))
            .map(|at| at as i8)
    };
    let range = |part: &str| {
        let (first, last) = if part.eq_ignore_ascii_case("daily") {
            ("mon", "sun")
        } else {
            part.split_once('-').unwrap_or((part, part))
        };
        let (first, last) = (day(first)?, day(last)?);
        Some((first..=first + (last - first).rem_euclid(7)).map(|at| at % 7))
    };
    Some(text.split(',').map(range).collect::<Option<Vec<_>>>()?.into_iter().flatten().collect())
}

fn time(text: &str) -> Option<Time> {
    let (hour, minute) = text.split_once(':')?;
    Time::new(if text == "24:00" { 0 } else { hour.parse().ok()? }, minute.parse().ok()?, 0, 0).ok()
}

fn parse(words: &[&str], zone: TimeZone) -> Option<Window> {
    let moment = |text: &str| {
        zone.to_timestamp(text.parse::<DateTime>().ok().filter(|_| text.len() <= 19)?).ok()
    };
    match words {
        [span] if span.contains('/') => {
            let (start, end) = span.split_once('/')?;
            Some((moment(start)?, moment(end)?))
                .filter(|(start, end)| start < end)
                .map(|(start, end)| Window::Once(start, end))
        }
        [on @ .., hours] if on.len() <= 1 => {
            let (start, end) = hours.split_once('-')?;
            Some(Window::Weekly {
                days: days(on.first().unwrap_or(&"daily"))?,
                start: time(start)?,
                end: time(end)?,
                zone,
            })
        }
        _ => None,
    }
}

impl TryFrom<String> for Window {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let tight = text.replace('–', "-").replace(" - ", "-").replace(", ", ",");
        let mut words = Vec::from_iter(tight.split_whitespace());
        let wrong = || {
            format!(
                "write the window {text:?} like \"Sat,Sun 22:00-04:00 Europe/Berlin\" or \"2027-01-02T22:00/2027-01-03T04:00 UTC\""
            )
        };
        let zone =
            words.pop().filter(|word| word.starts_with(char::is_alphabetic)).ok_or_else(wrong)?;
        parse(
            &words,
            TimeZone::get(zone).map_err(|_| {
                format!("there is no time zone {zone:?}; write one like Europe/Berlin or UTC")
            })?,
        )
        .ok_or_else(wrong)
    }
}

impl Window {
    pub fn end_if_open(&self, now: Timestamp, lead: SignedDuration) -> Option<Timestamp> {
        let soon = now.checked_add(lead).unwrap_or(Timestamp::MAX);
        let open = |start: Timestamp, end: Timestamp| (start <= soon && now < end).then_some(end);
        match self {
            Self::Once(start, end) => open(*start, *end),
            Self::Weekly { days, start, end, zone } => {
                let dates = std::iter::successors(Some(zone.to_datetime(soon).date()), |date| {
                    date.yesterday().ok()
                });
                dates
                    .take(8)
                    .filter(|date| days.contains(&date.weekday().to_monday_zero_offset()))
                    .find_map(|date| {
                        let last = if end <= start { date.tomorrow().ok()? } else { date };
                        // Of an hour that comes twice, it covers both.
                        open(
                            zone.to_timestamp(date.to_datetime(*start)).ok()?,
                            zone.to_ambiguous_timestamp(last.to_datetime(*end)).later().ok()?,
                        )
                    })
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_follows_its_zone_over_midnight_and_over_a_change_of_the_clocks() {
        let nightly = "sat 22:00 - 04:00 europe/berlin";
        for (window, now, lead, end) in [
            (nightly, "2027-01-02T20:59:59Z", 0, ""),
            (nightly, "2027-01-02T20:30:00Z", 30, "2027-01-03T03:00:00Z"),
            (nightly, "2027-01-03T02:59:59Z", 0, "2027-01-03T03:00:00Z"),
            (nightly, "2027-01-03T03:00:00Z", 0, ""),
            (nightly, "2027-03-27T21:00:00Z", 0, "2027-03-28T02:00:00Z"),
            ("Sun 1:00-2:30 Europe/Berlin", "2027-10-31T01:15:00Z", 0, "2027-10-31T01:30:00Z"),
            (
                "Fri-Mon, Wednesday 00:00-24:00 Asia/Tokyo",
                "2027-01-04T14:59:00Z",
                0,
                "2027-01-04T15:00:00Z",
            ),
            ("Fri-Mon, Wednesday 00:00-24:00 Asia/Tokyo", "2027-01-04T15:00:00Z", 0, ""),
            (
                "2027-01-02T22:00/2027-01-03T04:00 America/New_York",
                "2027-01-03T03:00:00Z",
                0,
                "2027-01-03T09:00:00Z",
            ),
        ] {
            let found = Window::try_from(window.to_owned())
                .unwrap()
                .end_if_open(now.parse().unwrap(), SignedDuration::from_mins(lead));
            assert_eq!(found, end.parse().ok(), "{window} at {now}");
        }
        for wrong in [
            "",
            "Sat 22:00-04:00",
            "Sat 22:00-04:00 Berlin",
            "Sa 1:00-2:00 UTC",
            "25:00-26:00 UTC",
            "2027-01-03T00:00/2027-01-02T00:00 UTC",
        ] {
            assert!(Window::try_from(wrong.to_owned()).is_err(), "{wrong}");
        }
    }
}
