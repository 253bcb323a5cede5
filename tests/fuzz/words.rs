//! Quantities, decimals, times, indices, images, locations and maintenance windows. What is written
//! must read back.
#![no_main]

#[path = "../../plugins/maintenance/src/window.rs"]
mod window;

use std::fmt::{Debug, Display};
use std::str::FromStr;

use berth_objects::{Decimal, duration, parse_gpus};
use berth_policy_kinds::parse_sha256;
use berth_quantity::Quantity;
use berth_registry::{Location, Prefix};
use berth_sdk::Image;
use berth_task_kinds::task::parse_indices;

fn read_back<T: FromStr + Display + PartialEq + Debug>(text: &str) {
    if let Ok(value) = text.parse::<T>() {
        assert_eq!(value.to_string().parse().ok(), Some(value));
    }
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    read_back::<Quantity>(text);
    read_back::<Decimal>(text);
    _ = (duration(text), parse_sha256(text), parse_gpus(text), parse_indices(text));
    Image::parse(text).to_string();
    let (first, second) = text.split_once('\n').unwrap_or((text, text));
    if let (Ok(prefix), Ok(location)) = (first.parse::<Prefix>(), second.parse::<Location>()) {
        prefix.covers(&location);
    }
    if let Ok(window) = window::Window::try_from(first.to_owned()) {
        let now = second.parse().unwrap_or(jiff::Timestamp::UNIX_EPOCH);
        assert!(
            window
                .end_if_open(now, jiff::SignedDuration::from_mins(30))
                .is_none_or(|end| end > now)
        );
    }
});
