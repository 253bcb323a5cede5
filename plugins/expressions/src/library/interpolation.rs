//! `'%s has %d'.format([name, count])`, in the version that Kubernetes has.

use super::{digits, text_of};
use crate::evaluation::Evaluation;
use crate::{Outcome, Value};

const DEFAULT_PRECISION: usize = 6;
const MAX_PRECISION: usize = 100;

pub(super) fn format(cost: &mut Evaluation, template: &str, arguments: &[Value]) -> Outcome {
    let mut arguments = arguments.iter();
    let mut text = String::new();
    let mut rest = template;
    while let Some((plain, clause)) = rest.split_once('%') {
        cost.spend(1)?;
        text += plain;
        if let Some(after) = clause.strip_prefix('%') {
            text.push('%');
            rest = after;
            continue;
        }
        let (precision, after) = split_precision(clause)?;
        let mut letters = after.chars();
        let verb = letters.next().ok_or("the format ends within a clause; write %% for %")?;
        let argument = arguments.next().ok_or("the format has more clauses than arguments")?;
        let Some(written) = write(verb, precision, argument) else {
            return Err(format!("%{verb} cannot format this {}", argument.type_name()));
        };
        text += &written;
        rest = letters.as_str();
    }
    Ok(Value::string(&(text + rest)))
}

fn split_precision(clause: &str) -> Result<(usize, &str), String> {
    let Some(rest) = clause.strip_prefix('.') else { return Ok((DEFAULT_PRECISION, clause)) };
    let end = rest.find(|letter: char| !letter.is_ascii_digit()).unwrap_or(rest.len());
    match digits(&rest[..end]) {
        Some(precision @ 0..=MAX_PRECISION) => Ok((precision, &rest[end..])),
        _ => Err(format!("a format's precision is a number up to {MAX_PRECISION}")),
    }
}

fn write(verb: char, precision: usize, value: &Value) -> Option<String> {
    if let Some(number) = value.as_integer() {
        let sign = if number < 0 { "-" } else { "" };
        let size = number.unsigned_abs();
        return Some(match verb {
            's' | 'd' => number.to_string(),
            'b' => format!("{sign}{size:b}"),
            'o' => format!("{sign}{size:o}"),
            'x' => format!("{sign}{size:x}"),
            'X' => format!("{sign}{size:X}"),
            _ => return None,
        });
    }
    Some(match (verb, value) {
        ('s', Value::List(_) | Value::Map(_) | Value::Null | Value::Type(_)) => as_cel(value)?,
        ('s', _) => text_of(value)?,
        ('f', _) => fixed(value.as_double()?, precision),
        ('e', _) => format!("{:>precision$}", scientific(value.as_double()?)),
        ('b', Value::Bool(flag)) => u8::from(*flag).to_string(),
        ('x', Value::String(text)) => hexadecimal(text.as_bytes()),
        ('x', Value::Bytes(bytes)) => hexadecimal(bytes),
        ('X', _) => write('x', precision, value)?.to_ascii_uppercase(),
        _ => return None,
    })
}

fn hexadecimal(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// For readers of American English, so with a comma between thousands.
fn fixed(number: f64, precision: usize) -> String {
    if !number.is_finite() {
        return number.to_string().replace("inf", "∞");
    }
    let mut text = format!("{number:.precision$}");
    let first_digit = usize::from(text.starts_with('-'));
    let mut end = text.find('.').unwrap_or(text.len());
    while end > first_digit + 3 {
        end -= 3;
        text.insert(end, ',');
    }
    text
}

/// As in `1.500000×10⁰³`. Kubernetes takes this clause's precision for a width.
fn scientific(number: f64) -> String {
    const RAISED: [char; 10] = ['⁰', '¹', '²', '³', '⁴', '⁵', '⁶', '⁷', '⁸', '⁹'];
    let plain = format!("{number:.DEFAULT_PRECISION$e}");
    let Some((mantissa, exponent)) = plain.split_once('e') else { return fixed(number, 0) };
    let mut text = format!("{mantissa}×10");
    if exponent.starts_with('-') {
        text.push('⁻');
    }
    for digit in format!("{:0>2}", exponent.trim_start_matches('-')).chars() {
        text.extend(digit.to_digit(10).map(|digit| RAISED[digit as usize]));
    }
    text
}

/// Within a list or a map, a value is written as it would be in an expression.
fn as_cel(value: &Value) -> Option<String> {
    Some(match value {
        Value::Null => "null".into(),
        Value::Type(name) => (*name).into(),
        Value::String(text) => quote(text),
        Value::Bytes(_) => format!("b{}", quote(&text_of(value)?)),
        Value::Timestamp(..) | Value::Duration(_) => {
            format!("{}({})", value.type_name(), quote(&text_of(value)?))
        }
        Value::List(items) => {
            format!("[{}]", items.iter().map(as_cel).collect::<Option<Vec<_>>>()?.join(", "))
        }
        Value::Map(map) => {
            let mut entries = Vec::new();
            for (key, value) in map.entries() {
                entries.push(format!("{}:{}", as_cel(key)?, as_cel(value)?));
            }
            format!("{{{}}}", entries.join(", "))
        }
        _ => match value.as_double() {
            Some(number) => format!("{number:.DEFAULT_PRECISION$}"),
            None => text_of(value)?,
        },
    })
}

pub(super) fn quote(text: &str) -> String {
    let mut quoted = String::from('"');
    for letter in text.chars() {
        match letter {
            '\x07' => quoted += "\\a",
            '\x08' => quoted += "\\b",
            '\x0b' => quoted += "\\v",
            '\x0c' => quoted += "\\f",
            '\n' | '\r' | '\t' | '\\' | '"' => quoted.extend(letter.escape_default()),
            _ => quoted.push(letter),
        }
    }
    quoted + "\""
}
