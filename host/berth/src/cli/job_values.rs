//! Parsers for the values of `berth run`'s flags.

use berth_objects::{Decimal, check_name, duration};
use berth_quantity::Quantity;
use berth_task_kinds::task::parse_indices;
use serde_json::{Value, json};

/// No process starts in less, so a smaller amount has lost its unit.
const LEAST_BYTES: u64 = 1 << 20;
/// A larger number has a unit that was meant for memory.
const MOST_CORES: u64 = 100_000;

pub type Pairs = Vec<(String, String)>;

#[derive(Clone)]
pub struct Indices {
    pub indices: String,
    pub parallelism: Option<u32>,
}

#[derive(Clone, Copy)]
pub struct Slicing {
    pub epochs: u32,
    pub epochs_each: u32,
}

#[derive(Clone)]
pub struct Mount {
    pub source: String,
    pub path: String,
    pub is_read_only: bool,
}

#[derive(Clone)]
pub enum Gpus {
    Whole(Quantity),
    /// As the annotation has it.
    Share(String),
}

pub(super) fn gpus(text: &str) -> Result<Gpus, &'static str> {
    match text.parse::<Quantity>() {
        Ok(count) if count.is_whole() && !text.contains(char::is_alphabetic) => {
            Ok(Gpus::Whole(count))
        }
        _ if berth_objects::parse_gpus(text).is_some() => Ok(Gpus::Share(text.trim().to_owned())),
        _ => Err(
            "write a whole number, a share like 0.5, an amount of memory like 20Gi, or shares like 2x0.5",
        ),
    }
}

/// In any letter case.
pub(super) fn one_of(
    known: &'static [&'static str],
) -> impl Fn(&str) -> Result<String, String> + Clone {
    move |text| {
        known
            .iter()
            .find(|each| each.eq_ignore_ascii_case(text.trim()))
            .map(ToString::to_string)
            .ok_or(format!("write one of {}", known.join(", ")))
    }
}

pub(super) fn pairs(text: &str) -> Result<Pairs, String> {
    let words = text
        .split(|c: char| c == ',' || c == ';' || c.is_whitespace())
        .filter(|word| !word.is_empty());
    let pair = |word: &str| match word.split_once('=') {
        Some((key, value)) if !key.is_empty() => Ok((key.to_owned(), value.to_owned())),
        _ => Err(format!("{word:?} is not KEY=VALUE; put no spaces round the '='")),
    };
    words.map(pair).collect()
}

pub(super) fn variable(text: &str) -> Result<(String, String), String> {
    match text.split_once('=') {
        Some(("", _)) => Err("write NAME=VALUE".into()),
        Some((name, value)) => Ok((name.into(), value.into())),
        None => std::env::var(text)
            .map(|value| (text.into(), value))
            .map_err(|_| format!("{text} is not set here; write NAME=VALUE")),
    }
}

/// An empty value comes from a shell's variable that is not set.
pub(super) fn not_empty(text: &str) -> Result<String, &'static str> {
    if text.trim().is_empty() {
        Err("it is empty; if it comes from a shell variable, check that the variable is set")
    } else {
        Ok(text.into())
    }
}

pub(super) fn bytes(text: &str) -> Result<Quantity, String> {
    let amount = text.parse::<Quantity>().map_err(|_| "write an amount like 16Gi or 512Mi")?;
    if amount.milli() > 0 && amount.units() < LEAST_BYTES {
        let number = text.trim().trim_end_matches(char::is_alphabetic);
        return Err(format!(
            "that is less than 1 MiB; give a unit, as in {number}Gi or {number}Mi"
        ));
    }
    Ok(amount)
}

pub(super) fn cores(text: &str) -> Result<Quantity, String> {
    let amount = text.parse::<Quantity>().map_err(|error| error.to_string())?;
    if amount.units() > MOST_CORES {
        return Err("no node has so many cores; write 4, 0.5 or 500m".into());
    }
    Ok(amount)
}

pub(super) fn significance(text: &str) -> Result<f64, &'static str> {
    let number = text.trim().parse::<f64>().ok();
    number.filter(|own| own.is_finite() && *own >= 0.0).ok_or("write a number of 0 or more")
}

pub(super) fn priority_class(text: &str) -> Result<String, &'static str> {
    if text.trim().parse::<i64>().is_ok() || check_name("", text).is_err() {
        return Err("name a PriorityClass; `berth get priorityclasses` lists them");
    }
    Ok(text.into())
}

/// In seconds.
pub(super) fn time_above_zero(text: &str) -> Result<u64, String> {
    let seconds = duration(text)?.div_ceil(1000);
    if seconds == 0 { Err("it must be above 0".into()) } else { Ok(seconds) }
}

pub(super) fn parameter(text: &str) -> Result<(String, String), String> {
    let is_a_name = |name: &str| !name.is_empty() && !name.contains(char::is_whitespace);
    let pair = text.trim_start_matches('-').split_once('=').filter(|(name, _)| is_a_name(name));
    pair.map(|(name, value)| (name.into(), value.into()))
        .ok_or("write NAME=VALUE, with no spaces before the '='".into())
}

pub(super) fn grid_line(text: &str) -> Result<(String, Vec<String>), String> {
    let (name, list) = parameter(text)?;
    let values = list.split(|c: char| c == ',' || c.is_whitespace()).filter(|own| !own.is_empty());
    let values = Vec::from_iter(values.map(String::from));
    let is_cut = |value: &String| {
        ["[]", "{}", "()"]
            .iter()
            .any(|pair| value.matches(&pair[..1]).count() != value.matches(&pair[1..]).count())
    };
    if values.is_empty() {
        Err("write NAME=VALUE,VALUE".into())
    } else if values.iter().any(is_cut) {
        Err("a value cannot hold a comma or a space here; write spec.array.grid in a file, and give that with -f".into())
    } else {
        Ok((name, values))
    }
}

pub(super) fn indices(text: &str) -> Result<Indices, String> {
    let (indices, most) =
        text.split_once('%').map_or((text, None), |(all, most)| (all, Some(most)));
    let count = |most: &str| most.trim().parse().ok().filter(|count| *count > 0);
    let parallelism =
        most.map(|most| count(most).ok_or("after the %, write how many may run at once"));
    parse_indices(indices)?;
    Ok(Indices { indices: indices.into(), parallelism: parallelism.transpose()? })
}

pub(super) fn slicing(text: &str) -> Result<Slicing, &'static str> {
    let count = |number: &str| number.trim().parse().ok().filter(|count| *count > 0);
    let both = text.split_once('/').and_then(|(all, each)| count(all).zip(count(each)));
    both.map(|(epochs, epochs_each)| Slicing { epochs, epochs_each })
        .ok_or("write all epochs over those of one slice, as in 100/10")
}

/// `BUDGET/BLOCK=AMOUNTS`, with `@SLICE,SLICE` after it if it is not for all slices.
pub(super) fn demand(text: &str) -> Result<Value, String> {
    let parts = text.split_once('=').and_then(|(name, rest)| Some((name.split_once('/')?, rest)));
    let ((budget, block), rest) = parts.ok_or("write one like reviews/jan=0.1:1e-6")?;
    let mut demand = json!({"budget": budget, "block": block});
    let (amounts, slices) = rest.split_once('@').map_or((rest, None), |(a, b)| (a, Some(b)));
    if let Some(slices) = slices {
        demand["slices"] = json!(parse_indices(slices)?);
    }
    if !amounts.contains('=') {
        let (epsilon, delta) = amounts.split_once(':').unwrap_or((amounts, "0"));
        demand["epsilon"] = json!(epsilon.parse::<Decimal>()?);
        demand["delta"] = json!(delta.parse::<Decimal>()?);
        return Ok(demand);
    }
    for (name, value) in pairs(amounts)? {
        let (field, value) = match name.to_lowercase().as_str() {
            "noise" => ("noiseMultiplier", json!(fraction(&value)?)),
            "rate" => ("sampleRate", json!(fraction(&value)?)),
            "steps" => {
                ("steps", json!(value.parse::<u32>().map_err(|_| "steps is a whole number")?))
            }
            "delta" => ("delta", json!(value.parse::<Decimal>()?)),
            _ => return Err("write one like reviews/jan=noise=1.1,rate=256/60000,steps=234".into()),
        };
        demand[field] = value;
    }
    Ok(demand)
}

/// Such as `0.004` or `256/60000`.
fn fraction(text: &str) -> Result<f64, String> {
    let (above, below) = text.split_once('/').unwrap_or((text, "1"));
    let quotient = above.parse::<f64>().ok().zip(below.parse::<f64>().ok()).map(|(a, b)| a / b);
    quotient.filter(|own| own.is_finite()).ok_or(format!("{text:?} is not a number"))
}

pub(super) fn mount(text: &str) -> Result<Mount, String> {
    let rest = text.strip_suffix(":ro").or(text.strip_suffix(":rw")).unwrap_or(text);
    let (source, path) = rest.split_once(':').unwrap_or((rest, rest));
    let is_valid = !source.is_empty() && path.starts_with('/') && !path.contains(':');
    let mount =
        Mount { source: source.into(), path: path.into(), is_read_only: text.ends_with(":ro") };
    is_valid.then_some(mount).ok_or("write SOURCE:/PATH, with :ro after it to only read".into())
}

pub(super) fn host_mount(text: &str) -> Result<Mount, String> {
    Some(mount(text)?)
        .filter(|own| own.source.starts_with('/'))
        .ok_or("a path of the node begins with /".into())
}

pub(super) fn seconds_or_zero(text: &str) -> Result<u64, String> {
    if text == "0" { Ok(0) } else { time_above_zero(text).map_err(|why| why.to_string()) }
}

pub(super) fn parent(text: &str) -> Result<String, String> {
    if text.contains(',') {
        return Err("name one parent, and give the flag again for each further one".into());
    }
    not_empty(text).map_err(|why| why.to_string())
}
