//! Kubernetes' named formats, such as `format.dns1123Label().validate(name)`.

use super::{times, urls};
use crate::{Outcome, Value};

pub(super) const NAMES: &[&str] = &["format.named", "validate"];

const MAX_LABEL_BYTES: usize = 63;
const MAX_SUBDOMAIN_BYTES: usize = 253;

struct Format {
    name: &'static str,
    accepts: fn(&str) -> bool,
    /// Completes "it must be".
    rule: &'static str,
}

const FORMATS: [Format; 13] = [
    Format {
        name: "dns1123Label",
        accepts: is_label,
        rule: "up to 63 lower-case letters, digits and inner dashes",
    },
    Format {
        name: "dns1123LabelPrefix",
        accepts: |text| is_label(&completed(text)),
        rule: "up to 63 lower-case letters, digits and dashes, with no dash first",
    },
    Format {
        name: "dns1035Label",
        accepts: is_label_with_a_letter_first,
        rule: "up to 63 lower-case letters, digits and inner dashes, with a letter first",
    },
    Format {
        name: "dns1035LabelPrefix",
        accepts: |text| is_label_with_a_letter_first(&completed(text)),
        rule: "up to 63 lower-case letters, digits and dashes, with a letter first",
    },
    Format {
        name: "dns1123Subdomain",
        accepts: is_subdomain,
        rule: "a lower-case DNS name of up to 253 characters",
    },
    Format {
        name: "dns1123SubdomainPrefix",
        accepts: |text| is_subdomain(&completed(text)),
        rule: "the start of a lower-case DNS name of up to 253 characters",
    },
    Format {
        name: "qualifiedName",
        accepts: is_qualified_name,
        rule: "a name such as team or example.com/team",
    },
    Format {
        name: "labelValue",
        accepts: |text| text.is_empty() || is_name(text),
        rule: "up to 63 letters and digits, with dashes, dots or underscores between them",
    },
    Format { name: "uri", accepts: urls::is_url, rule: "an absolute URL or path" },
    Format { name: "uuid", accepts: is_uuid, rule: "a UUID" },
    Format { name: "byte", accepts: is_base64, rule: "base64" },
    Format {
        name: "date",
        accepts: |text| times::parse_date(text).is_some(),
        rule: "a date such as 2030-01-31",
    },
    Format {
        name: "datetime",
        accepts: |text| times::parse_timestamp(&text.to_ascii_uppercase()).is_some(),
        rule: "a time such as 2030-01-31T12:00:00Z",
    },
];

fn named(name: &str) -> Option<&'static Format> {
    FORMATS.iter().find(|format| format.name == name)
}

/// The format that a function such as `format.uuid` gives.
pub(super) fn of_function(name: &str) -> Option<Value> {
    Some(Value::Format(named(name.strip_prefix("format.")?)?.name))
}

pub(super) fn call(name: &str, arguments: &[Value]) -> Option<Outcome> {
    Some(Ok(match (name, arguments) {
        (_, []) => of_function(name)?,
        ("format.named", [Value::String(wanted)]) => {
            Value::optional(named(wanted).map(|format| Value::Format(format.name)))
        }
        ("validate", [Value::Format(format), Value::String(text)]) => {
            let Format { accepts, rule, .. } = named(format)?;
            let faults = || Value::list([Value::string(&format!("it must be {rule}"))]);
            Value::optional((!accepts(text)).then(faults))
        }
        _ => return None,
    }))
}

/// A prefix may end in a dash. Kubernetes judges it with a letter in place of its last two bytes.
fn completed(prefix: &str) -> String {
    let mut name = prefix.to_owned();
    if name.len() > 1 && name.ends_with('-') {
        name.pop();
        name.pop();
        name.push('a');
    }
    name
}

/// Letters and digits, with some marks between them.
fn is_word(text: &str, marks: &[char]) -> bool {
    !text.is_empty()
        && text.trim_matches(marks) == text
        && text.chars().all(|letter| letter.is_ascii_alphanumeric() || marks.contains(&letter))
}

fn is_lower_case_word(text: &str) -> bool {
    is_word(text, &['-']) && !text.contains(|letter: char| letter.is_ascii_uppercase())
}

fn is_label(text: &str) -> bool {
    text.len() <= MAX_LABEL_BYTES && is_lower_case_word(text)
}

fn is_label_with_a_letter_first(text: &str) -> bool {
    is_label(text) && text.starts_with(|first: char| first.is_ascii_alphabetic())
}

fn is_subdomain(text: &str) -> bool {
    text.len() <= MAX_SUBDOMAIN_BYTES && text.split('.').all(is_lower_case_word)
}

fn is_name(text: &str) -> bool {
    text.len() <= MAX_LABEL_BYTES && is_word(text, &['-', '_', '.'])
}

fn is_qualified_name(text: &str) -> bool {
    match text.split_once('/') {
        Some((domain, name)) => is_subdomain(domain) && is_name(name),
        None => is_name(text),
    }
}

/// Each dash may be left out.
fn is_uuid(text: &str) -> bool {
    let mut rest = text;
    for (at, length) in [8, 4, 4, 4, 12].into_iter().enumerate() {
        if at > 0 {
            rest = rest.strip_prefix('-').unwrap_or(rest);
        }
        match rest.split_at_checked(length) {
            Some((group, after)) if group.bytes().all(|own| own.is_ascii_hexdigit()) => {
                rest = after
            }
            _ => return false,
        }
    }
    rest.is_empty()
}

fn is_base64(text: &str) -> bool {
    let unpadded = text.strip_suffix("==").or(text.strip_suffix('=')).unwrap_or(text);
    !text.is_empty()
        && text.len().is_multiple_of(4)
        && unpadded.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+/".contains(&byte))
}
